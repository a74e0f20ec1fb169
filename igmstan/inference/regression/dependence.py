"""The design effect that a participant effect leaves.

Each trial's cards are taken as residuals from its cell's and its person's means. How they go
together covers a person's four choices. Added up along each predictor that varies within people,
they also cover differences between people in that predictor's effect, where the formula has no
slope for it.
"""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array, diags_array, hstack
from scipy.sparse.linalg import lsqr

from igmstan._support.arrays import Floats
from igmstan.inference.design_effect import basis_at_estimate, design_effect_for, largest_ratio
from igmstan.models.model import Model
from igmstan.selections.cards import CARDS_IN_PATTERN
from igmstan.selections.data import Selections
from .design import Design
from .units import Units, adder

# With fewer residual degrees of freedom, the trials are taken as they are.
_FEW_RESIDUALS = 20


def regression_design_effect(
    data: Selections, design: Design, given: float | None, model: Model
) -> float:
    """The user's number, or else the estimate under this design."""
    people, patterns = data.participants, data.patterns
    personal = [each.slope for each in design.varying if each.grouping == (design.person,)]
    complete = personal.count(()) == len(model.parameters)
    if given is not None or not complete or people is None or patterns is None:
        apart = [
            each.parameter
            for each in design.varying
            if not each.slope
            and design.person not in each.grouping
            and len(Units(data).levels(each.grouping)[1]) == len(data)
        ]
        return design_effect_for(data, given, model, own_parameters={*apart} == {*model.parameters})
    condition, person, pattern, times = people.canonical().T
    units, root = Units(data, design.person), np.sqrt(times)[:, None]
    rank = np.argsort(np.argsort(people.names))[units.who]
    unit = np.argsort(keys := units.condition * len(people.names) + rank)
    unit = unit[np.searchsorted(keys[unit], condition * len(people.names) + person)]
    coded = design.code({name: units.column(name) for name in design.predictors})

    def columns(term: tuple[str, ...]) -> Floats:
        return np.asarray(design.columns(term, coded, len(units))[unit])

    def spans(level: np.ndarray, values: Floats) -> list[csr_array]:
        return [csr_array((v, (np.arange(len(v)), level))) for v in (values * root).T]

    # A slope counts as modelled only if every parameter has it.
    slopes = sorted({(), *(k for k in personal if personal.count(k) == len(model.parameters))})
    own = [span for slope in slopes for span in spans(person, columns(slope))]
    others = {each.grouping for each in design.varying} - {(design.person,)}
    shared = [csr_array(design.matrix(coded, len(units))[unit] * root)]
    for grouping in sorted(others):
        shared += spans(units.levels(grouping)[0][unit], columns(()))
    explained = hstack([*own, *shared])
    df = data.trials - explained.shape[1]
    if df < _FEW_RESIDUALS:
        return design_effect_for(replace(data, participants=None), None, model)

    residuals = _residuals(explained, CARDS_IN_PATTERN[pattern] * root)
    variance = (residuals**2).sum(axis=0) / df
    varies = variance > 1e-6
    residuals *= varies / np.sqrt(np.where(varies, variance, 1))
    basis = basis_at_estimate(patterns.sum(axis=0, keepdims=True), model)

    def ratio(covariance: Floats, df: float | None = None) -> float:
        return float(
            largest_ratio(basis.swapaxes(1, 2) @ (covariance + np.diag(~varies)) @ basis, df)[0]
        )

    ratios = [ratio(residuals.T @ residuals / df)]
    for term in design.terms:
        within = _residuals(hstack(own), columns(term) * root)
        information = adder(person) @ (within**2).sum(axis=1)
        if information.sum() > 1e-6 * data.trials:
            scores = np.vstack([adder(person) @ (residuals * v[:, None]) for v in within.T])
            heads = information.sum() ** 2 / (information @ information)
            covariance = scores.T @ scores / information.sum() * heads / max(heads - 1, 1)
            ratios.append(ratio(covariance, heads - 1))
    # Rounded, so that the order of the rows in the sums cannot change a draw.
    return round(float(min(max(ratios), ratios[0] * np.bincount(person, times).max())), 4)


def _residuals(explained: csr_array, values: Floats) -> Floats:
    """Of least squares. The columns are scaled alike, which is all that the solver needs."""
    scaled = explained @ diags_array(np.maximum(explained.power(2).sum(axis=0), 1e-12) ** -0.5)
    fitted = [scaled @ lsqr(scaled, column, atol=1e-10, btol=1e-10)[0] for column in values.T]
    return np.asarray(values - np.column_stack(fitted))

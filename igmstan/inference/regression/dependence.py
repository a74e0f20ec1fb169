"""The design effect that a participant effect leaves.

Each trial's cards are taken as residuals from its cell's and its person's means. How they go
together covers a person's four choices. Added up along each predictor that varies within people,
they also cover differences between people in that predictor's effect, where the formula has no
slope for it.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np
from scipy.sparse import csr_array, diags_array, hstack
from scipy.sparse.linalg import lsqr
from scipy.special import chdtri

from igmstan._support.arrays import Floats, Ints
from igmstan.inference.design_effect import basis_at_estimate, design_effect_for, largest_ratio
from igmstan.models.model import Model
from igmstan.selections.cards import CARDS_IN_PATTERN
from igmstan.selections.data import Selections
from .design import Design
from .formula import Names
from .units import Units, adder, first_of, is_constant_within

# With fewer residual degrees of freedom, the trials are taken as they are.
_FEW_RESIDUALS = 20
# How often one contrast or group stands out by chance, and widens every interval for nothing.
_FALSE_ALARMS = 0.2


def regression_design_effect(
    data: Selections, design: Design, given: float | None, model: Model
) -> float:
    """The user's number, or else the estimate under this design."""
    if given is not None or data.patterns is None:
        return design_effect_for(data, given, model)
    intercepts = [each.grouping for each in design.varying if not each.slope]
    complete = sorted({k for k in intercepts if intercepts.count(k) == len(model.parameters)})
    if design.person and (design.person,) in complete:
        left = _left_by(data, design, (design.person,), model)
        return left or design_effect_for(replace(data, participants=None), None, model)
    impersonal = [grouping for grouping in complete if design.person not in grouping]
    apart = any(Units(data).is_each_condition(grouping) for grouping in impersonal)
    effect = design_effect_for(data, None, model, own_parameters=apart)
    # In trials that name nobody, any grouping may be the people under a name of the user's own.
    unnamed = data.participants is None and data.grouped_by is not None
    return max([effect, *(_left_by(data, design, k, model) for k in impersonal if k and unnamed)])


def _left_by(data: Selections, design: Design, people: Names, model: Model) -> float:
    """With the levels of the grouping `people` as the people; 0 if too few trials tell."""
    assert data.patterns is not None
    units = Units(data, design.person)
    unit, pattern, times = units.answers()
    person, root = units.levels(people)[0][unit], np.sqrt(times)[:, None]
    coded = design.code({name: units.column(name) for name in design.predictors})

    def columns(term: Names) -> Floats:
        return np.asarray(design.columns(term, coded, len(units))[unit] * root)

    def spans(level: Ints, term: Names) -> list[csr_array]:
        return [csr_array((v, (np.arange(len(v)), level))) for v in columns(term).T]

    # A slope counts as modelled only if every parameter has it.
    slopes = [each.slope for each in design.varying if each.grouping == people]
    slopes = sorted({slope for slope in slopes if slopes.count(slope) == len(model.parameters)})
    own = [span for slope in slopes for span in spans(person, slope)]
    shared = [csr_array(columns(term)) for term in [(), *design.terms]]
    for grouping in sorted({each.grouping for each in design.varying} - {people}):
        shared += spans(units.levels(grouping)[0][unit], ())
    explained = hstack([*own, *shared])
    if (df := data.trials - explained.shape[1]) < _FEW_RESIDUALS:
        return 0

    residuals = _residuals(explained, CARDS_IN_PATTERN[pattern] * root)
    variance = (residuals**2).sum(axis=0) / df
    varies = variance > 1e-6
    basis = basis_at_estimate(data.patterns.sum(axis=0, keepdims=True), model)[0]
    residuals = residuals * varies / np.sqrt(np.where(varies, variance, 1)) @ basis
    unseen = basis.T @ np.diag(~varies) @ basis
    by_trial = float(largest_ratio((residuals.T @ residuals / df + unseen)[None])[0])

    add, whole, parts = adder(person), [], []
    groups = [*_groups_of_people(units, design, units.levels(people)[0])]
    for term in design.terms:
        within = _residuals(hstack(own), columns(term))
        if (within**2).sum() < 1e-6 * data.trials:
            continue
        scores = np.stack([add @ (residuals * column[:, None]) for column in within.T], axis=1)
        whole.append(_sandwich(scores, add @ (within**2).sum(axis=1)))
        for weights in _contrasts(design, term):
            score, information = (weights @ scores)[:, None], add @ (within @ weights) ** 2
            parts += [_sandwich(score[kept], information[kept]) for kept in groups]
    effect = max([by_trial, *(largest_ratio(v[None] + unseen, n - 1)[0] for v, n in whole)])
    # People may differ in one contrast or one group alone, which a whole term would dilute. Each
    # such part is too noisy to count unless it stands out.
    if parts := [(covariance + unseen, heads - 1) for covariance, heads in parts if heads > 2.5]:
        covariances, dfs = map(np.array, zip(*parts, strict=True))
        chance = chdtri(dfs, _FALSE_ALARMS / 2 / len(parts)) / dfs
        stands_out = largest_ratio(covariances) > effect * chance
        effect = largest_ratio(covariances, dfs)[stands_out].max(initial=effect)
    # A model of the patterns already has how a trial's cards go together.
    # Rounded, so that the order of the rows in the sums cannot change a draw.
    effect = min(effect, by_trial * np.bincount(person, times).max())
    return round(float(effect / by_trial if model.family.multinomial else effect), 4)


def _sandwich(scores: Floats, information: Floats) -> tuple[Floats, float]:
    """The covariance of people's scores over the assumed, and their effective number."""
    if information.sum() < 1e-6:
        return np.eye(4), 0
    heads, flat = information.sum() ** 2 / (information @ information), scores.reshape(-1, 4)
    return flat.T @ flat / information.sum() * heads / max(heads - 1, 1), float(heads)


def _contrasts(design: Design, term: Names) -> list[Floats]:
    """The differences between a factor's levels, or else the term's coefficients, once each."""
    rows = [*design.reported(term).values()]
    if len(term) == 1 and len(rows) > 1:
        return [first - second for first, second in combinations(rows, 2)]
    signed = (row * np.sign(row[np.abs(row).argmax()]) for row in np.round(rows, 9))
    return [*np.unique([*signed], axis=0)]


def _groups_of_people(units: Units, design: Design, person: Ints) -> Iterator[Ints]:
    """Everyone, and those at each level and in each cell of the factors that are between people."""
    between = [k for k in design.factor_names if is_constant_within(units.levels((k,))[0], person)]
    yield np.arange(person.max() + 1)
    for names in dict.fromkeys([*zip(between), tuple(between)] if between else []):
        cell = units.levels(names)[0][first_of(person)]
        yield from (np.flatnonzero(cell == each) for each in np.unique(cell))


def _residuals(explained: csr_array, values: Floats) -> Floats:
    """Of least squares. The columns are scaled alike, which is all that the solver needs."""
    scaled = explained @ diags_array(np.maximum(explained.power(2).sum(axis=0), 1e-12) ** -0.5)
    fitted = [scaled @ lsqr(scaled, column, atol=1e-10, btol=1e-10)[0] for column in values.T]
    return np.asarray(values - np.column_stack(fitted))

"""Do groups differ? The four hypotheses, and the posterior of the differences."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from igmstan._support.arrays import Floats
from igmstan._support.cpus import single_threaded_blas
from igmstan._support.messages import issue_warnings
from igmstan._support.seeds import random_stream, resolve_seed
from igmstan._support.text import count_of
from igmstan.comparison.evidence import ratio_from_log
from igmstan.errors import AccuracyError, InputError
from igmstan.estimators.caveats import MISFIT_LEVEL, misfit_caveat
from igmstan.estimators.choice import make_estimator, options_of
from igmstan.estimators.estimator import announced
from igmstan.estimators.hierarchical import Hierarchical
from igmstan.fits.hierarchical import HierarchicalFit
from igmstan.inference.design_effect import as_separate_groups, design_effect_for
from igmstan.inference.draw_summaries import difference_table
from igmstan.inference.population import levels_of
from igmstan.inference.two_parameter.exact import exact_posterior, surface_for, weights_of
from igmstan.inference.two_parameter.quadrature.integrate import integrate, shared_evidence
from igmstan.inference.two_parameter.quadrature.joint import draw_logits
from igmstan.models.information_gain import information_gain_model
from igmstan.models.model import TwoParameterModel
from igmstan.models.priors import BetaPrior, Prior, resolve_prior
from igmstan.options import DEFAULT_EPSILON, DEFAULT_LEVEL, check_level, refuse_unused
from igmstan.selections.data import Selections
from igmstan.selections.inputs import Data, as_selections

MEANINGS = {
    "same": "no difference",
    "a_differs": "Pr(p) differs, and Pr(q) moves with it",
    "c_differs": "only Pr(q) differs",
    "both_differ": "Pr(p) and Pr(q) differ freely",
}
MAX_GROUPS = 50
_DIFFERENCE_DRAWS = 100_000
_MODERATED = {"a_differs": "a", "c_differs": "c", "both_differ": "ac"}
# These draws only shape the importance sampler's proposal. Fewer often fail R-hat by chance.
_PROPOSAL_DRAWS = 600


def compare_groups(
    data: Data,
    by: str,
    *,
    prior: str | BetaPrior = "uniform",
    sigma_scale: float = 1.0,
    factor_scale: float = 1.0,
    epsilon: float = DEFAULT_EPSILON,
    design_effect: float | None = None,
    seed: int | None = None,
) -> pd.DataFrame:
    """The evidence for each way in which the groups in column `by` could differ.

    With one condition in each group the answer is exact. With several, the group is a moderator in
    the hierarchical model, and the result's `attrs["seed"]` records the seed.

    Args:
        data, epsilon, seed: as in `fit_bayes`.
        by: the column that names the groups.
        prior: as in `fit_bayes`, when each group is one condition.
        sigma_scale, factor_scale: as in `fit_hierarchical`, when groups hold several.
        design_effect: shared by the hypotheses; by default estimated from trials or patterns.

    Returns:
        A row for each of four hypotheses. `bayes_factor` is against `same`, and
        `posterior_probability` takes them as equally likely beforehand.

    Example:
        >>> table = igm.compare_groups(igm.load_dataset("simulated_trials"), "condition")
        >>> table["posterior_probability"].idxmax()
        'c_differs'
    """
    groups = _grouped(data, by, prior, sigma_scale, factor_scale, epsilon, design_effect, seed)
    described = str(groups.prior)
    if groups.exact:
        log, error = _exact_evidence(groups).T
        issue_warnings([], _misfit_caveats(groups))
    else:
        log, error = np.array([_hierarchical_evidence(groups, name) for name in MEANINGS]).T
        described = (
            f"hierarchical: uniform (a0, b0), half-Normal(0, {sigma_scale:g}) spreads, "
            f"Normal(0, {factor_scale:g}) differences between logits"
        )
    table = {
        "meaning": list(MEANINGS.values()),
        "log_marginal_likelihood": log,
        "bayes_factor": ratio_from_log(log - log[0]),
        "posterior_probability": softmax(log),
        "numerical_error": error,
        "prior": described,
        "design_effect": groups.design_effect,
    }
    result = pd.DataFrame(table, index=pd.Index(list(MEANINGS), name="hypothesis"))
    result.attrs["design_effect"] = groups.design_effect
    if not groups.exact:
        result.attrs["seed"] = groups.seed
    return result


def group_differences(
    data: Data,
    by: str,
    *,
    prior: str | BetaPrior = "uniform",
    sigma_scale: float = 1.0,
    factor_scale: float = 1.0,
    epsilon: float = DEFAULT_EPSILON,
    design_effect: float | None = None,
    level: float = DEFAULT_LEVEL,
    seed: int | None = None,
) -> pd.DataFrame:
    """The posterior of each pair of groups' difference in a and in b, when both may differ.

    Args:
        data, by, prior, sigma_scale, factor_scale, epsilon, design_effect, seed: as in
            `compare_groups`.
        level: the probability of the equal-tailed intervals.

    Returns:
        A row for each pair and parameter, whose estimate is the median of the draws. `attrs`
        records the `seed` and the `design_effect`.

    Example:
        >>> table = igm.group_differences(igm.load_dataset("simulated_trials"), "condition", seed=1)
        >>> (table["upper"] < 0).tolist()
        [False, True]
    """
    level = check_level(level)
    groups = _grouped(data, by, prior, sigma_scale, factor_scale, epsilon, design_effect, seed)
    if groups.exact:
        draws = {}
        rows = np.argsort(groups.data.levels(groups.by)[0])
        for row, name in zip(rows, groups.names, strict=True):
            counts, n = groups.data[row].effective(groups.design_effect)
            integral = exact_posterior(groups.model, groups.prior, level, counts, n).integral
            random = random_stream(groups.seed, "group", name)
            draws[name] = groups.model.report(draw_logits(integral, _DIFFERENCE_DRAWS, random))
        table = difference_table(groups.model, draws, level)
        issue_warnings([], _misfit_caveats(groups))
    else:
        table = announced(groups.fit("both_differ", level=level)).contrasts().droplevel("moderator")
    table.attrs |= {"seed": groups.seed, "design_effect": groups.design_effect}
    return table


@dataclass(frozen=True)
class _Groups:
    """A comparison's checked data and options. `names` are in the user's order."""

    data: Selections
    by: str
    names: list[str]
    prior: Prior
    sigma_scale: float
    factor_scale: float
    model: TwoParameterModel
    design_effect: float
    seed: int

    @property
    def exact(self) -> bool:
        return len(self.names) == len(self.data)

    def fit(self, hypothesis: str, **options: Any) -> HierarchicalFit:
        """The hierarchical model, with the group as a moderator of what differs."""
        if hypothesis in _MODERATED:
            options |= {"moderators": self.by, "factors": self.by}
            options |= {"moderated": [*_MODERATED[hypothesis]], "factor_scale": self.factor_scale}
        options |= {"sigma_scale": self.sigma_scale, "design_effect": self.design_effect}
        return Hierarchical(options_of("hierarchical", options), self.model).fit(
            self.data, self.seed
        )


def _grouped(
    data: Data,
    by: str,
    prior: str | BetaPrior,
    sigma_scale: float,
    factor_scale: float,
    epsilon: float,
    design_effect: float | None,
    seed: int | None,
) -> _Groups:
    model, chosen, seed = information_gain_model(epsilon), resolve_prior(prior), resolve_seed(seed)
    selections = as_selections(data, None, [by])
    names = levels_of(selections, by)
    if not 2 <= len(names) <= MAX_GROUPS:
        raise InputError(
            f"Column {by!r} has {count_of(len(names), 'distinct value')}, and a comparison needs "
            f"from 2 to {MAX_GROUPS} groups."
        )
    if len(names) == len(selections):
        where = "when each group is one condition: `prior` sets the priors then"
        refuse_unused(compare_groups, where, sigma_scale=sigma_scale, factor_scale=factor_scale)
        effect = design_effect_for(as_separate_groups(selections), design_effect, model).value
    else:
        where = (
            "when groups hold several conditions, whose priors `sigma_scale` and `factor_scale` "
            f"set (reading the data with by={by!r} adds each group's conditions up)"
        )
        refuse_unused(compare_groups, where, prior=str(chosen))
        effect = design_effect_for(selections, design_effect, model).value
    return _Groups(selections, by, names, chosen, sigma_scale, factor_scale, model, effect, seed)


def _hierarchical_evidence(groups: _Groups, hypothesis: str) -> tuple[float, float]:
    """NaN, with a warning, for an estimate that is withheld."""
    fit = groups.fit(hypothesis, draws=_PROPOSAL_DRAWS)
    if not fit.diagnostics.converged:
        fit = groups.fit(hypothesis)
    issue_warnings(
        [f"{hypothesis}: {text}" for text in fit.complaints],
        fit.warnings[len(fit.complaints) :] if hypothesis == "both_differ" else [],
    )
    try:
        return fit.log_marginal_likelihood, fit.numerical_error
    except AccuracyError as error:
        issue_warnings([f"{hypothesis}: {error}"], [])
        return np.nan, np.nan


def _misfit_caveats(groups: _Groups) -> list[str]:
    """A comparison means little if no hypothesis can produce the data."""
    options = {"method": "exact", "prior": groups.prior, "design_effect": groups.design_effect}
    estimator = make_estimator("bayes", options, groups.model)
    p_values = estimator.solve(estimator.pool(groups.data, range(len(groups.data))))["p_value"]
    level = groups.data.levels(groups.by)[0]
    poor = [repr(groups.names[number]) for number in np.sort(level[p_values < MISFIT_LEVEL])]
    return [misfit_caveat(f"p < {MISFIT_LEVEL} in {', '.join(poor)}")] if poor else []


def _exact_evidence(groups: _Groups) -> Floats:
    """Each hypothesis's log marginal likelihood and its error."""
    each, totals = (d.effective(groups.design_effect) for d in (groups.data, groups.data.pooled()))
    counts, n = np.vstack([totals.counts, each.counts]), np.concatenate([totals.n, each.n])
    surface, weights = surface_for(groups.model, groups.prior), weights_of(counts, n)
    alone = np.empty((len(n), 2))
    with single_threaded_blas():
        for integral in integrate(
            surface, weights, groups.model.family.saturated_kernel(counts, n)
        ):
            alone[integral.lattice.rows] = np.column_stack([integral.log_total, integral.error])
        shared_c, shared_a = (shared_evidence(surface, weights[1:], axis) for axis in (1, 0))
    evidence = np.array([alone[0], shared_c, shared_a, alone[1:].sum(axis=0)])
    evidence[:, 0] += groups.model.family.log_coefficients(*each).sum()
    return evidence

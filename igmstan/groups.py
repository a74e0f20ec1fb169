"""Do groups differ? The four hypotheses, and the posterior of the differences."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from igmstan.arrays import Floats
from igmstan.cpus import single_threaded_blas
from igmstan.draw_summaries import difference_table
from igmstan.errors import AccuracyError, ConvergenceWarning, InputError
from igmstan.estimators.hierarchical import fit_hierarchical
from igmstan.evidence import ratio_from_log
from igmstan.exact import exact_columns, exact_posterior, surface_for, weights_of
from igmstan.fits.hierarchical import HierarchicalFit
from igmstan.flags import MISFIT_LEVEL, misfit_flag
from igmstan.formatting import count_of
from igmstan.hierarchy.design import levels_of
from igmstan.inputs import Data, as_selections
from igmstan.likelihood import log_coefficients, saturated_kernel
from igmstan.options import DEFAULT_EPSILON, DEFAULT_LEVEL, check_epsilon, check_level
from igmstan.parameters import natural_scale
from igmstan.priors import UNIFORM, BetaPrior, Prior, resolve_prior
from igmstan.quadrature.draws import draw_logits
from igmstan.quadrature.integrate import integrate
from igmstan.quadrature.shared import shared_evidence
from igmstan.seeds import random_stream, resolve_seed
from igmstan.selections import Selections
from igmstan.warn import issue_warnings, warnings_kept_in_fits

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
    seed: int | None = None,
) -> pd.DataFrame:
    """The evidence for each way in which the groups in column `by` could differ.

    With one condition in each group the answer is exact, under `prior`. With several, the group is
    a moderator in the hierarchical model, under `sigma_scale` and `factor_scale`, and
    `attrs["seed"]` records the seed. `bayes_factor` is against `same`, and
    `posterior_probability` takes the four hypotheses as equally likely beforehand.
    """
    epsilon, chosen, seed = check_epsilon(epsilon), resolve_prior(prior), resolve_seed(seed)
    selections, groups = _grouped(data, by, chosen, (sigma_scale, factor_scale))
    described = str(chosen)
    if len(groups) == len(selections):
        log, error = _exact_evidence(selections, epsilon, chosen).T
        issue_warnings([], _misfit_flags(selections, groups, epsilon, chosen))
    else:
        fit = partial(_fit_groups, selections, by, sigma_scale, factor_scale, epsilon, seed)
        log, error = np.array([_hierarchical_evidence(fit, name) for name in MEANINGS]).T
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
    }
    result = pd.DataFrame(table, index=pd.Index(list(MEANINGS), name="hypothesis"))
    if len(groups) < len(selections):
        result.attrs["seed"] = seed
    return result


def group_differences(
    data: Data,
    by: str,
    *,
    prior: str | BetaPrior = "uniform",
    sigma_scale: float = 1.0,
    factor_scale: float = 1.0,
    epsilon: float = DEFAULT_EPSILON,
    level: float = DEFAULT_LEVEL,
    seed: int | None = None,
) -> pd.DataFrame:
    """The posterior of each pair of groups' difference in a and in b, when both may differ.

    The estimate is the median of the draws. `attrs["seed"]` records the seed.
    """
    epsilon, chosen = check_epsilon(epsilon), resolve_prior(prior)
    level, seed = check_level(level), resolve_seed(seed)
    selections, groups = _grouped(data, by, chosen, (sigma_scale, factor_scale))
    if len(groups) < len(selections):
        scales = sigma_scale, factor_scale
        fit = _fit_groups(selections, by, *scales, epsilon, seed, "both_differ", level=level)
        table = fit.contrasts().droplevel("moderator")
    else:
        draws = {}
        for row, group in enumerate(groups):
            one = selections[row]
            integral = exact_posterior(one.counts, one.n, epsilon, chosen, level).integral
            logits = draw_logits(integral, _DIFFERENCE_DRAWS, random_stream(seed, "group", group))
            draws[group] = natural_scale(logits[:, 0], logits[:, 1], epsilon)
        table = difference_table(draws, level)
    table.attrs["seed"] = seed
    return table


def _grouped(
    data: Data, by: str, prior: Prior, scales: tuple[float, float]
) -> tuple[Selections, list[str]]:
    """The data, and the groups in order of appearance."""
    selections = as_selections(data, None, [by])
    groups = levels_of(by, selections.column(by))
    if not 2 <= len(groups) <= MAX_GROUPS:
        raise InputError(
            f"Column {by!r} has {count_of(len(groups), 'distinct value')}, and a comparison needs "
            f"from 2 to {MAX_GROUPS} groups."
        )
    if len(groups) < len(selections) and prior != UNIFORM:
        raise InputError(
            "Some groups hold several conditions, so the comparison is hierarchical, and its "
            "priors are set by sigma_scale and factor_scale. Leave prior out, or add up each "
            f"group's conditions by reading the data with by={by!r}."
        )
    if len(groups) == len(selections) and scales != (1, 1):
        raise InputError(
            "Each group is one condition, so sigma_scale and factor_scale do not apply. Use prior."
        )
    return selections, groups


def _fit_groups(
    data: Selections,
    by: str,
    sigma_scale: float,
    factor_scale: float,
    epsilon: float,
    seed: int,
    hypothesis: str,
    **options: Any,
) -> HierarchicalFit:
    moderators = [by] if hypothesis in _MODERATED else []
    return fit_hierarchical(
        data,
        moderators=moderators,
        factors=moderators,
        moderated=list(_MODERATED.get(hypothesis, "ac")),
        sigma_scale=sigma_scale,
        factor_scale=factor_scale,
        epsilon=epsilon,
        seed=seed,
        **options,
    )


def _hierarchical_evidence(
    fit_for: Callable[..., HierarchicalFit], hypothesis: str
) -> tuple[float, float]:
    """NaN, with a warning, for an estimate that is withheld."""
    with warnings_kept_in_fits():
        fit = fit_for(hypothesis, draws=_PROPOSAL_DRAWS)
        if not fit.diagnostics.converged:
            fit = fit_for(hypothesis)
    if hypothesis == "both_differ":
        issue_warnings([], list(fit.warnings))
    try:
        return fit.log_marginal_likelihood, fit.numerical_error
    except AccuracyError as error:
        warnings.warn(f"{hypothesis}: {error}", ConvergenceWarning, stacklevel=4)
        return np.nan, np.nan


def _misfit_flags(data: Selections, groups: list[str], epsilon: float, prior: Prior) -> list[str]:
    """A Bayes factor means little if no hypothesis can produce the data."""
    p_values = exact_columns(data.counts, data.n, epsilon, prior, DEFAULT_LEVEL)["p_value"]
    poor = [repr(g) for g, p in zip(groups, p_values, strict=True) if p < MISFIT_LEVEL]
    return [misfit_flag(f"p < {MISFIT_LEVEL} in {', '.join(poor)}")] if poor else []


def _exact_evidence(data: Selections, epsilon: float, prior: Prior) -> Floats:
    """Each hypothesis's log marginal likelihood and its error."""
    totals = data.pooled()
    counts, n = np.vstack([totals.counts, data.counts]), np.concatenate([totals.n, data.n])
    surface, weights = surface_for(epsilon, prior), weights_of(counts, n)
    alone = np.empty((len(n), 2))
    with single_threaded_blas():
        for integral in integrate(surface, weights, saturated_kernel(counts, n)):
            alone[integral.lattice.rows] = np.column_stack([integral.log_total, integral.error])
        shared_c, shared_a = (shared_evidence(surface, weights[1:], axis) for axis in (1, 0))
    evidence = np.array([alone[0], shared_c, shared_a, alone[1:].sum(axis=0)])
    evidence[:, 0] += log_coefficients(data.counts, data.n).sum()
    return evidence

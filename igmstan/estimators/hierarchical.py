"""The hierarchical Bayesian fit."""

from collections.abc import Sequence
from dataclasses import asdict, replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from igmstan.arrays import Floats
from igmstan.backend.programs import HIERARCHICAL
from igmstan.draw_summaries import describe_draws, marginal_modes
from igmstan.errors import InputError
from igmstan.estimators.stan_data import hierarchical_data
from igmstan.fits.fit import current_versions
from igmstan.fits.hierarchical import HierarchicalFit
from igmstan.flags import check_draws, identification_flags, predictive_flags
from igmstan.hierarchy.design import make_design
from igmstan.hierarchy.missed_modes import missed_mode_complaints
from igmstan.hierarchy.population import Population
from igmstan.inputs import Data, as_selections
from igmstan.mcmc import DEFAULT_TARGET, Request, run_chains
from igmstan.options import DEFAULT_EPSILON, DEFAULT_LEVEL, check_epsilon, check_level, check_number
from igmstan.parameters import b_from
from igmstan.reading.read import column_names
from igmstan.seeds import random_stream, resolve_seed
from igmstan.selections import Selections
from igmstan.table import table_for
from igmstan.warn import issue_warnings

MAX_CONDITIONS = 10_000
# The program's coordinates are already standardised, so warm-up has only a step size to find.
_WARMUP, _METRIC = 100, "unit"
# With this many conditions, even the lower target takes steps no longer than a small fit's.
_MANY_CONDITIONS, _TARGET_FOR_MANY = 500, 0.65
_POPULATION_VARIABLES = ("coefficients_a", "coefficients_c", "sigma_a", "sigma_c")
_HALF_NORMAL_SD = np.sqrt(1 - 2 / np.pi)


def fit_hierarchical(
    data: Data,
    n: ArrayLike | None = None,
    *,
    moderators: str | Sequence[str] = (),
    factors: str | Sequence[str] = (),
    moderated: str | Sequence[str] = ("a", "c"),
    sigma_scale: float = 1.0,
    factor_scale: float = 1.0,
    numeric_scale: float = 0.5,
    epsilon: float = DEFAULT_EPSILON,
    level: float = DEFAULT_LEVEL,
    chains: int = 4,
    warmup: int | None = None,
    draws: int | None = None,
    thin: int = 1,
    target_accept: float | None = None,
    seed: int | None = None,
) -> HierarchicalFit:
    """Give each condition its own a and b, drawn from a population.

    Args:
        data: Selections, a DataFrame, a file, or a row of four counts for each condition.
        n: each condition's number of participants, when `data` is counts.
        moderators: columns that predict logit a and logit c. Text is a factor.
        factors: moderators whose numbers are codes for levels.
        moderated: which of "a" and "c" the moderators predict.
        sigma_scale: the scale of the half-normal prior on the spreads of logit a and logit c.
        factor_scale: the prior SD of the difference between two levels, in logits.
        numeric_scale: the prior SD of the effect of one SD of a numeric moderator, in logits.
        epsilon: the rule's exception rate, Pr(not-q | p).
        level: the probability of the equal-tailed intervals.
        chains, warmup, draws, thin, target_accept: for NUTS; `draws` (1,000) counts those kept
            from each chain. A run that fails its checks is repeated, changing only options that
            were left unset.
        seed: the same seed gives the same result.
    """
    names = column_names(moderators)
    selections = as_selections(data, n, names)
    check_size(selections)
    design = make_design(
        selections,
        names,
        column_names(factors),
        column_names(moderated),
        factor_scale,
        numeric_scale,
    )
    epsilon, level, seed = check_epsilon(epsilon), check_level(level), resolve_seed(seed)
    sigma_scale = check_sigma_scale(sigma_scale)
    request = Request(chains, warmup, draws, thin, target_accept)
    target = _TARGET_FOR_MANY if len(selections) >= _MANY_CONDITIONS else DEFAULT_TARGET
    sampling = request.first(_WARMUP, _METRIC, 2 * len(selections), target)

    # Stan sees the rows sorted, so that their order in the file cannot change a single draw.
    order = np.lexsort(
        np.column_stack([design.matrix(selections), selections.counts, selections.n]).T
    )
    random = random_stream(seed, "hierarchical", selections[order].fingerprint)
    stan_data = hierarchical_data(selections[order], epsilon, sigma_scale, design, detail=False)

    def population_of(draws: dict[str, Floats]) -> Population:
        return Population(design, *(draws[name] for name in _POPULATION_VARIABLES))

    run = run_chains(
        HIERARCHICAL,
        stan_data,
        request,
        sampling,
        random,
        ("logit_a", "logit_c", *_POPULATION_VARIABLES),
        lambda draws: population_of(draws).named(epsilon),
    )
    population = population_of(run.draws)
    estimates = _population_table(run.monitored, epsilon, level).join(run.convergence)
    logit_a, logit_c = (
        run.draws.pop(name)[..., order.argsort()] for name in ("logit_a", "logit_c")
    )

    some = np.unravel_index(check_draws(population.sigma_a.size), population.sigma_a.shape)
    logits = np.stack([logit_a[some], logit_c[some]], axis=-1)
    log_odds = table_for(epsilon).log_odds(logits[..., 0], logits[..., 1])
    missed = missed_mode_complaints(selections, epsilon, population, logits, log_odds)
    prior_sds = {"a0": np.sqrt(1 / 18), "c0": np.sqrt(1 / 12)}
    prior_sds |= dict.fromkeys(["sigma_a", "sigma_c"], _HALF_NORMAL_SD * sigma_scale)
    flags = predictive_flags(selections, log_odds, random)
    flags += identification_flags({name: estimates["sd"][name] for name in prior_sds}, prior_sds)
    return HierarchicalFit(
        data=selections,
        settings={
            "epsilon": epsilon,
            "level": level,
            "sigma_scale": sigma_scale,
            "moderators": names,
            "factor_scale": float(factor_scale),
            "numeric_scale": float(numeric_scale),
            "estimate": "MAP",
            **asdict(run.diagnostics.attempts[-1].sampling),
        },
        seed=seed,
        estimates=estimates,
        warnings=issue_warnings(run.complaints + missed, flags),
        notes=tuple(run.notes),
        versions=current_versions(cmdstan=run.cmdstan_version),
        diagnostics=replace(run.diagnostics, converged=run.diagnostics.converged and not missed),
        logit_a=logit_a,
        logit_c=logit_c,
        sampler_statistics=run.sampler_statistics,
        population=population,
    )


def check_size(data: Selections) -> None:
    """Refuse too few or too many conditions for a hierarchical model."""
    if len(data) < 2:
        raise InputError(
            "A hierarchical fit needs at least 2 conditions, and the data have 1. Use the bayes "
            "or mle estimator (fit_bayes, fit_mle) for a single condition."
        )
    if len(data) > MAX_CONDITIONS:
        raise InputError(
            f"The data have {len(data):,} conditions, and a hierarchical fit takes at most "
            f"{MAX_CONDITIONS:,}. Fit a subset, or each by itself with fit_many."
        )


def check_sigma_scale(sigma_scale: object) -> float:
    """A wider prior reaches logits at which every probability is an edge."""
    return check_number("sigma_scale", sigma_scale, 0.001, 10, 1)


def _population_table(population: dict[str, Floats], epsilon: float, level: float) -> pd.DataFrame:
    draws = np.stack(list(population.values()))
    modes = marginal_modes(draws)
    modes[1] = b_from(modes[0], modes[2], epsilon)
    return pd.DataFrame({"estimate": modes, **describe_draws(draws, level)}, index=list(population))

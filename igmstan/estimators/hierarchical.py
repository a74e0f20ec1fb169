"""The hierarchical Bayesian fit."""

from dataclasses import asdict, replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from igmstan.arrays import Floats
from igmstan.backend.build import HIERARCHICAL
from igmstan.draw_summaries import describe_draws, marginal_modes
from igmstan.errors import InputError
from igmstan.estimators.missed_modes import missed_mode_complaints
from igmstan.estimators.stan_data import hierarchical_data
from igmstan.fits.fit import current_versions, issue_warnings
from igmstan.fits.hierarchical import POPULATION, HierarchicalFit
from igmstan.flags import check_draws, identification_flags, predictive_flags
from igmstan.inputs import Data, as_selections
from igmstan.mcmc import Request, run_chains
from igmstan.options import DEFAULT_EPSILON, DEFAULT_LEVEL, check_epsilon, check_level, check_number
from igmstan.parameters import b_from
from igmstan.seeds import random_stream, resolve_seed
from igmstan.selections import Selections
from igmstan.table import table_for

MAX_CONDITIONS = 10_000
# The program's coordinates are already standardised, so warm-up has only a step size to find.
_WARMUP, _METRIC = 100, "unit"
_HALF_NORMAL_SD = np.sqrt(1 - 2 / np.pi)


def fit_hierarchical(
    data: Data,
    n: ArrayLike | None = None,
    *,
    sigma_scale: float = 1.0,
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
        sigma_scale: the scale of the half-normal prior on the spreads of logit a and logit c.
        epsilon: the rule's exception rate, Pr(not-q | p).
        level: the probability of the equal-tailed intervals.
        chains, warmup, draws, thin, target_accept: for NUTS; `draws` (1,000) counts those kept
            from each chain. A run that fails its checks is repeated, changing only options that
            were left unset.
        seed: the same seed gives the same result.
    """
    selections = as_selections(data, n)
    check_size(selections)
    epsilon, level, seed = check_epsilon(epsilon), check_level(level), resolve_seed(seed)
    sigma_scale = check_sigma_scale(sigma_scale)
    request = Request(chains, warmup, draws, thin, target_accept)
    sampling = request.first(_WARMUP, _METRIC, 2 * len(selections))
    random = random_stream(seed, "hierarchical", selections.fingerprint)

    stan_data = hierarchical_data(selections, epsilon, sigma_scale, detail=False)
    kept = ("logit_a", "logit_c", "mu_a", "mu_c")
    run = run_chains(HIERARCHICAL, stan_data, request, sampling, random, POPULATION, kept)
    population = {name: run.draws[name] for name in POPULATION}
    estimates = _population_table(population, epsilon, level).join(run.convergence)

    logit_a, logit_c = run.draws["logit_a"], run.draws["logit_c"]
    some = check_draws(logit_a[..., 0].size)
    logits = np.stack([x.reshape(-1, len(selections))[some] for x in (logit_a, logit_c)], axis=-1)
    table = table_for(epsilon)
    log_odds = table.log_odds(logits[..., 0], logits[..., 1])
    centre, spread = (
        np.array([np.median(run.draws[f"{name}_{axis}"]) for axis in "ac"])
        for name in ("mu", "sigma")
    )
    missed = missed_mode_complaints(selections, table, logits, log_odds, centre, spread)
    prior_sds = {"a0": np.sqrt(1 / 18), "c0": np.sqrt(1 / 12)}
    prior_sds |= dict.fromkeys(["sigma_a", "sigma_c"], _HALF_NORMAL_SD * sigma_scale)
    flags = predictive_flags(selections, log_odds, random)
    flags += identification_flags(dict(zip(POPULATION, estimates["sd"], strict=True)), prior_sds)
    return HierarchicalFit(
        data=selections,
        settings={
            "epsilon": epsilon,
            "level": level,
            "sigma_scale": sigma_scale,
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

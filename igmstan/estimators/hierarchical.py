"""The hierarchical Bayesian fit."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from igmstan._support.arrays import Floats
from igmstan._support.messages import issue_warnings
from igmstan._support.seeds import random_stream, resolve_seed
from igmstan._support.text import column_names
from igmstan.backend.programs import HIERARCHICAL
from igmstan.backend.sampling import Sampling
from igmstan.errors import AccuracyError, InputError
from igmstan.estimators.caveats import (
    check_draws,
    identification_flags,
    predictive_flags,
    shared_people_flags,
)
from igmstan.estimators.stan_data import hierarchical_data
from igmstan.fits.fit import current_versions
from igmstan.fits.hierarchical import HierarchicalFit
from igmstan.inference.design_effect import design_effect_for
from igmstan.inference.draw_summaries import describe_draws, marginal_modes
from igmstan.inference.moderators import make_design
from igmstan.inference.nuts import DEFAULT_TARGET, Diagnostics, Request, run_chains
from igmstan.inference.population import Population
from igmstan.inference.two_parameter.importance import draw_population
from igmstan.inference.two_parameter.integrated import Likelihood
from igmstan.inference.two_parameter.missed_modes import conditions_with_missed_modes
from igmstan.models.information_gain import b_from
from igmstan.models.spline import table_for
from igmstan.options import (
    DEFAULT_EPSILON,
    DEFAULT_LEVEL,
    check_epsilon,
    check_level,
    check_number,
    refuse_unused,
)
from igmstan.selections.data import Selections
from igmstan.selections.inputs import Data, as_selections

MAX_CONDITIONS = 10_000
# The program's coordinates are already standardised, so warm-up has only a step size to find.
_WARMUP, _METRIC = 100, "unit"
# With this many conditions, even the lower target takes steps no longer than a small fit's.
_MANY_CONDITIONS, _TARGET_FOR_MANY = 500, 0.65
# With so few trials a condition no likelihood is near a normal, and those coordinates are rough.
_FEW_TRIALS, _WARMUP_FOR_FEW, _TARGET_FOR_FEW = 3, 300, 0.95
_POPULATION_VARIABLES = ("coefficients_a", "coefficients_c", "sigma_a", "sigma_c")
_HALF_NORMAL_SD = np.sqrt(1 - 2 / np.pi)
_REPLACED = (
    "In their place are draws by importance sampling of the population, with each condition "
    "integrated out by quadrature."
)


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
    design_effect: float | None = None,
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
        design_effect: what to divide the counts and n by, since answers go together. By default it
            is estimated from trials or patterns, and is 1 for card counts, as in the paper.
        level: the probability of the equal-tailed intervals.
        chains, warmup, draws, thin, target_accept: for NUTS; `draws` (1,000) counts those kept
            from each chain. A run that fails its checks is repeated, changing only options that
            were left unset. If chains miss a mode or still fail, importance sampling replaces them.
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
    refuse_unused_scales(design.kinds, moderated, factor_scale, numeric_scale)
    epsilon, level, seed = check_epsilon(epsilon), check_level(level), resolve_seed(seed)
    sigma_scale = check_sigma_scale(sigma_scale)
    request = Request(chains, warmup, draws, thin, target_accept)
    request.check_memory(2 * len(selections))

    # Stan sees the rows sorted, so that their order in the file cannot change a single draw.
    order = np.lexsort(
        np.column_stack([design.matrix(selections), selections.counts, selections.n]).T
    )
    ordered = selections[order]
    random = random_stream(seed, "hierarchical", ordered.counts_key)
    effect = design_effect_for(ordered, design_effect, epsilon)
    sampling = _first_run(request, selections.n / effect.value)
    stan_data = hierarchical_data(ordered, epsilon, effect.value, sigma_scale, design, detail=False)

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
    logits = [run.draws.pop(name)[..., order.argsort()] for name in ("logit_a", "logit_c")]
    some, log_odds = _for_checks(logits, epsilon)
    likelihood = Likelihood(selections, epsilon, effect.value)
    missed = conditions_with_missed_modes(likelihood, population, some, log_odds)

    notes, complaints, diagnostics = run.notes, run.complaints, run.diagnostics
    settings = {"method": "nuts", **asdict(diagnostics.attempts[-1].sampling)}
    if reason := run.lasting_failure or (missed and _missed_modes_text(missed)):
        likelihood, shape = replace(likelihood, data=ordered), (sampling.chains, sampling.draws)
        try:
            population, ess = draw_population(likelihood, sigma_scale, population, shape, random)
        except AccuracyError as error:
            complaints = [f"{reason} {error} Do not report these numbers."]
            diagnostics = replace(diagnostics, converged=False)
        else:
            logits = list(likelihood.draw_conditions(population, random)[..., order.argsort()])
            log_odds = _for_checks(logits, epsilon)[1]
            notes.append(f"{reason} {_REPLACED}")
            complaints = []
            diagnostics = Diagnostics.of_independent_draws(ess, diagnostics.attempts)
            settings = {"method": "importance", "chains": shape[0], "draws": shape[1]}

    from_chains = settings["method"] == "nuts"
    estimates = _population_table(population.named(epsilon), epsilon, level)
    prior_sds = {"a0": np.sqrt(1 / 18), "c0": np.sqrt(1 / 12)}
    prior_sds |= dict.fromkeys(["sigma_a", "sigma_c"], _HALF_NORMAL_SD * sigma_scale)
    flags = predictive_flags(selections, log_odds, effect.value, random)
    flags += shared_people_flags(selections, effect, epsilon)
    flags += identification_flags({name: estimates["sd"][name] for name in prior_sds}, prior_sds)
    return HierarchicalFit(
        data=selections,
        settings={
            "epsilon": epsilon,
            **effect.settings,
            "level": level,
            "sigma_scale": sigma_scale,
            "moderators": names,
            "factors": column_names(factors),
            "moderated": list(design.moderated),
            "factor_scale": float(factor_scale),
            "numeric_scale": float(numeric_scale),
            "estimate": "MAP",
            "spread_estimate": "median",
            **settings,
        },
        seed=seed,
        estimates=estimates.join(run.convergence) if from_chains else estimates,
        warnings=issue_warnings(complaints, flags),
        notes=tuple(notes),
        versions=current_versions(cmdstan=run.cmdstan_version),
        diagnostics=diagnostics,
        logit_a=logits[0],
        logit_c=logits[1],
        sampler_statistics=run.sampler_statistics if from_chains else {},
        population=population,
    )


def _first_run(request: Request, effective_n: Floats) -> Sampling:
    if effective_n.mean() < _FEW_TRIALS:
        return request.first(_WARMUP_FOR_FEW, "diag", _TARGET_FOR_FEW)
    target = _TARGET_FOR_MANY if len(effective_n) >= _MANY_CONDITIONS else DEFAULT_TARGET
    return request.first(_WARMUP, _METRIC, target)


def _for_checks(logits: list[Floats], epsilon: float) -> tuple[Floats, Floats]:
    """Some draws of each condition's logits, and their log odds."""
    shape = logits[0].shape[:2]
    some = np.unravel_index(check_draws(shape[0] * shape[1]), shape)
    x, y = (values[some] for values in logits)
    return np.stack([x, y], axis=-1), table_for(epsilon).log_odds(x, y)


def _missed_modes_text(labels: list[str]) -> str:
    return (
        "The chains missed a distant mode in these conditions, which fit badly: "
        f"{', '.join(map(repr, labels[:10]))}."
    )


def refuse_unused_scales(
    kinds: Collection[str],
    moderated: str | Sequence[str],
    factor_scale: float,
    numeric_scale: float,
) -> None:
    """`kinds` holds "factor" and "numeric" if some moderator is one."""
    if not kinds:
        predicted = sorted(set(column_names(moderated)))
        refuse_unused(fit_hierarchical, "without moderators", moderated=predicted)
    for kind, scale in (("factor", factor_scale), ("numeric", numeric_scale)):
        if kind not in kinds:
            where = f"without a {kind} moderator"
            refuse_unused(fit_hierarchical, where, **{f"{kind}_scale": scale})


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
    # A spread's mode is often zero, and so outside its interval.
    modes[3:5] = np.median(draws[3:5], axis=(1, 2))
    return pd.DataFrame({"estimate": modes, **describe_draws(draws, level)}, index=list(population))

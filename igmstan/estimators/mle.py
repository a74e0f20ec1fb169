"""Maximum likelihood."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit

from igmstan._support.arrays import Counts, Floats
from igmstan._support.cpus import single_threaded_blas
from igmstan._support.messages import issue_warnings
from igmstan._support.seeds import random_stream, resolve_seed
from igmstan._support.text import format_p
from igmstan.estimators.caveats import MISFIT_LEVEL, misfit_flag, pooling_flags
from igmstan.estimators.many import Columns, many_maxima
from igmstan.estimators.tables import summary_table
from igmstan.fits.mle import MLEFit
from igmstan.inference.design_effect import design_effect_for, resample_people
from igmstan.inference.two_parameter.maximum.estimates import maximum_likelihood, wald_interval
from igmstan.inference.two_parameter.maximum.search import DEFAULT_RESOLUTION
from igmstan.models.families import draw_counts
from igmstan.models.information_gain import PARAMETERS
from igmstan.models.spline import table_for
from igmstan.options import (
    DEFAULT_EPSILON,
    DEFAULT_LEVEL,
    check_choice,
    check_epsilon,
    check_level,
    check_number,
    check_whole,
)
from igmstan.selections.data import Selections
from igmstan.selections.inputs import Data, as_selections

_DEFAULT_REPLICATES = 2000
_FEWEST_TO_RESAMPLE = 20


def fit_mle(
    data: Data,
    n: ArrayLike | None = None,
    *,
    epsilon: float = DEFAULT_EPSILON,
    design_effect: float | None = None,
    interval: str = "profile",
    level: float = DEFAULT_LEVEL,
    bootstrap: int | None = None,
    grid_resolution: float = DEFAULT_RESOLUTION,
    seed: int | None = None,
) -> MLEFit:
    """Find the global maximum of the likelihood. Several conditions are pooled.

    Args:
        data: Selections, a DataFrame, a file, or counts for p, not-p, q, not-q.
        n: the number of participants, when `data` is counts.
        epsilon: the rule's exception rate, Pr(not-q | p).
        design_effect: what to divide the counts and n by, since answers go together. By default it
            is estimated from trials or patterns, and is 1 for card counts, as in the paper.
        interval: "profile", "wald" or "bootstrap". On an edge it is always "profile".
        level: the intervals' confidence.
        bootstrap: replicates for the bootstrap test of G² and for bootstrap intervals, which
            imply 2,000. It resamples people when the design effect is estimated from them.
        grid_resolution: the spacing of the grid of starting values.
        seed: for the bootstrap and `predictive()`.
    """
    selections = as_selections(data, n)
    totals = selections.pooled()
    epsilon, level, seed = check_epsilon(epsilon), check_level(level), resolve_seed(seed)
    bootstrap, resolution = check_interval_options(interval, bootstrap, grid_resolution)

    effect = design_effect_for(totals, design_effect, epsilon)
    table = table_for(epsilon)
    with single_threaded_blas():
        result = maximum_likelihood(table, *totals.effective(effect.value), resolution, level)
    estimates = summary_table(result, ["lower", "upper", "sd"])
    edge, g_squared = str(result["edge"][0]) or None, float(result["g_squared"][0])
    notes = []
    if interval != "profile" and estimates["sd"].isna().any():
        notes.append(f"No {interval} interval is valid on an edge, so these are profile intervals.")
        interval = "profile"
    units = totals.people if totals.people > 1 else totals.trials
    if interval == "bootstrap" and effect.estimated and units < _FEWEST_TO_RESAMPLE:
        notes.append(
            f"Resampling fewer than {_FEWEST_TO_RESAMPLE} people gives intervals that are too "
            "narrow, so these are profile intervals."
        )
        interval = "profile"
    if interval == "wald":
        centre, sd = estimates["estimate"].to_numpy(), estimates["sd"].to_numpy()
        estimates["lower"], estimates["upper"] = wald_interval(centre, sd, level)

    bootstrap_p = None
    if bootstrap:
        probabilities = expit(table.log_odds(result["logit_a"], result["logit_c"]))
        random = random_stream(seed, "bootstrap", totals.counts_key)

        def refit(counts: Counts, n: Counts) -> Columns:
            counts, n = (np.asarray(values / effect.value) for values in (counts, n))
            return many_maxima(counts, n, epsilon, resolution, None)

        if effect.estimated:
            resampled, sizes = resample_people(totals, bootstrap, random)
            replicates = refit(_moved_to(probabilities, resampled, sizes, totals, random), sizes)
        else:
            trials = totals.n.repeat(bootstrap)
            replicates = refit(draw_counts(trials, probabilities, effect.value, random), trials)
        as_bad = int((replicates["g_squared"] >= g_squared - 1e-6).sum())
        bootstrap_p = (as_bad + 1) / (bootstrap + 1)
        if interval == "bootstrap":
            replicates = refit(resampled, sizes) if effect.estimated else replicates
            estimates["lower"], estimates["upper"] = _percentile_intervals(replicates, level)

    flags = pooling_flags(selections, design_effect)
    flags += _shape_flags(edge, bool(result["tied"][0]), estimates)
    p_value = float(result["p_value"][0])
    if (calibrated := bootstrap_p or p_value) < MISFIT_LEVEL:
        flags.append(misfit_flag(f"G2 = {g_squared:.1f}, {format_p(calibrated)}"))
    return MLEFit(
        data=selections,
        settings={
            "epsilon": epsilon,
            **effect.settings,
            "interval": interval,
            "level": level,
            "bootstrap": bootstrap,
            "grid_resolution": resolution,
        },
        seed=seed,
        estimates=estimates,
        warnings=issue_warnings([], flags),
        notes=tuple(notes),
        log_likelihood=float(result["log_likelihood"][0]),
        g_squared=g_squared,
        p_value=p_value,
        bootstrap_p_value=bootstrap_p,
        edge=edge,
        logit_a=float(result["logit_a"][0]),
        logit_c=float(result["logit_c"][0]),
    )


def check_interval_options(
    interval: str, bootstrap: int | None, grid_resolution: float
) -> tuple[int | None, float]:
    """Return the number of bootstrap replicates and the grid's resolution."""
    check_choice("interval", interval, ("profile", "wald", "bootstrap"))
    resolution = check_number("grid_resolution", grid_resolution, 0.002, 0.1, DEFAULT_RESOLUTION)
    if bootstrap is not None:
        return check_whole("bootstrap", bootstrap, 100, 1_000_000), resolution
    return _DEFAULT_REPLICATES if interval == "bootstrap" else None, resolution


def _moved_to(
    probabilities: Floats,
    counts: Floats,
    n: Floats,
    totals: Selections,
    random: np.random.Generator,
) -> Floats:
    """Bootstrap samples given the fitted rates and variances: a test needs a model that is true."""
    rate = totals.counts / totals.n
    varies = (rate > 0) & (rate < 1)
    scale = np.sqrt(probabilities * (1 - probabilities) / np.where(varies, rate * (1 - rate), 1))
    moved = n[:, None] * probabilities + (counts - n[:, None] * rate) * scale
    # Resampling cannot vary a card that all or none selected.
    drawn = draw_counts(n.astype(np.int64), probabilities, 1, random)
    return np.where(varies, np.clip(moved, 0, n[:, None]), drawn)


def _percentile_intervals(replicates: Columns, level: float) -> tuple[Floats, Floats]:
    """A replicate that leaves a parameter unidentified counts against both ends."""
    values = np.array([replicates[name] for name in PARAMETERS])
    return (
        np.quantile(np.nan_to_num(values, nan=0), (1 - level) / 2, axis=1),
        np.quantile(np.nan_to_num(values, nan=1), (1 + level) / 2, axis=1),
    )


def _shape_flags(edge: str | None, tied: bool, estimates: pd.DataFrame) -> list[str]:
    flags = []
    if edge:
        flags.append(
            f"The maximum is on the edge of the parameter space ({edge}), so there is no standard "
            "error or Wald interval. Report the profile interval."
        )
    if unidentified := list(estimates.index[estimates["estimate"].isna()]):
        flags.append(
            f"On that edge {' and '.join(unidentified)} {'are' if len(unidentified) > 1 else 'is'} "
            "not identified: every value fits equally well, so no estimate is given."
        )
    if tied:
        flags.append(
            "The maximum is not unique: a distant point fits equally well. The estimate is one of "
            "them, and the profile intervals span both."
        )
    return flags

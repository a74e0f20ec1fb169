"""Maximum likelihood."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit

from igmstan.arrays import Floats
from igmstan.cpus import single_threaded_blas
from igmstan.estimators.many import Columns, many_maxima
from igmstan.estimators.tables import summary_table
from igmstan.fits.mle import MLEFit
from igmstan.flags import MISFIT_LEVEL, misfit_flag, pooling_flags
from igmstan.formatting import format_p
from igmstan.inputs import Data, as_selections
from igmstan.maximum.estimates import maximum_likelihood, wald_interval
from igmstan.maximum.search import DEFAULT_RESOLUTION
from igmstan.options import (
    DEFAULT_EPSILON,
    DEFAULT_LEVEL,
    check_choice,
    check_epsilon,
    check_level,
    check_number,
    check_whole,
)
from igmstan.parameters import PARAMETERS
from igmstan.seeds import random_stream, resolve_seed
from igmstan.table import table_for
from igmstan.warn import issue_warnings

_DEFAULT_REPLICATES = 2000


def fit_mle(
    data: Data,
    n: ArrayLike | None = None,
    *,
    epsilon: float = DEFAULT_EPSILON,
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
        interval: "profile", "wald" or "bootstrap". On an edge it is always "profile".
        level: the intervals' confidence.
        bootstrap: replicates for the bootstrap test of G² and for bootstrap intervals, which
            imply 2,000.
        grid_resolution: the spacing of the grid of starting values.
        seed: for the bootstrap and `predictive()`.
    """
    selections = as_selections(data, n)
    totals = selections.pooled()
    epsilon, level, seed = check_epsilon(epsilon), check_level(level), resolve_seed(seed)
    bootstrap, resolution = check_interval_options(interval, bootstrap, grid_resolution)

    table = table_for(epsilon)
    with single_threaded_blas():
        result = maximum_likelihood(table, totals.counts, totals.n, resolution, level)
    estimates = summary_table(result, ["lower", "upper", "sd"])
    edge, g_squared = str(result["edge"][0]) or None, float(result["g_squared"][0])
    notes = []
    if interval != "profile" and estimates["sd"].isna().any():
        notes.append(f"No {interval} interval is valid on an edge, so these are profile intervals.")
        interval = "profile"
    if interval == "wald":
        centre, sd = estimates["estimate"].to_numpy(), estimates["sd"].to_numpy()
        estimates["lower"], estimates["upper"] = wald_interval(centre, sd, level)

    bootstrap_p = None
    if bootstrap:
        probabilities = expit(table.log_odds(result["logit_a"], result["logit_c"]))
        random = random_stream(seed, "bootstrap", totals.fingerprint)
        counts = random.binomial(totals.n[0], probabilities, size=(bootstrap, 4))
        replicates = many_maxima(counts, totals.n.repeat(bootstrap), epsilon, resolution, None)
        as_bad = int((replicates["g_squared"] >= g_squared - 1e-6).sum())
        bootstrap_p = (as_bad + 1) / (bootstrap + 1)
        if interval == "bootstrap":
            estimates["lower"], estimates["upper"] = _percentile_intervals(replicates, level)

    flags = pooling_flags(selections) + _shape_flags(edge, bool(result["tied"][0]), estimates)
    p_value = float(result["p_value"][0])
    if (calibrated := bootstrap_p or p_value) < MISFIT_LEVEL:
        flags.append(misfit_flag(f"G2 = {g_squared:.1f}, {format_p(calibrated)}"))
    return MLEFit(
        data=selections,
        settings={
            "epsilon": epsilon,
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

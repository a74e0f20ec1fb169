"""Estimates and intervals from draws."""

from itertools import combinations

import numpy as np
import pandas as pd

from igmstan._support.arrays import Floats, Ints
from igmstan.models.model import Model

# A valley parts two modes if it is this far below the lower peak, and each side has this share.
_VALLEY, _LEAST_SHARE, _MOST_MODES, _BINS = 0.8, 0.05, 6, 100


def describe_draws(draws: Floats, level: float) -> dict[str, Floats]:
    """The equal-tailed interval, SD and mean of draws whose last two axes are chain and draw."""
    flat = draws.reshape(*draws.shape[:-2], -1)
    lower, upper = np.quantile(flat, [(1 - level) / 2, (1 + level) / 2], axis=-1)
    return {"lower": lower, "upper": upper, "sd": flat.std(axis=-1, ddof=1), "mean": flat.mean(-1)}


def marginal_modes(draws: Floats) -> Floats:
    """The peak of a kernel density for each row of draws, reflected at the extreme draws."""
    from scipy.ndimage import gaussian_filter1d

    modes = []
    for values in draws.reshape(len(draws), -1):
        low, lower_quartile, upper_quartile, high = np.quantile(values, [0, 0.25, 0.75, 1])
        spread = min(values.std(), (upper_quartile - lower_quartile) / 1.34)
        if spread == 0:
            modes.append(lower_quartile)
            continue
        # A mode needs more smoothing than a density: the rate is n^(-1/7), not n^(-1/5).
        bandwidth = 0.9 * spread * len(values) ** (-1 / 7)
        bins = int(min(25 * (high - low) / bandwidth, 20_000))
        counts, edges = np.histogram(values, bins)
        width = edges[1] - edges[0]
        peak = gaussian_filter1d(counts * 1.0, bandwidth / width, mode="reflect").argmax()
        modes.append(edges[peak] + width / 2)
    return np.array(modes)


def point_estimates(model: Model, draws: Floats) -> Floats:
    """For each row of draws. Only the information gain model's paper asks for modes."""
    return marginal_modes(draws) if model.uses_map else np.median(draws.reshape(len(draws), -1), 1)


def mode_of_each(draws: Floats, ess: float) -> Ints:
    """Each row's mode, numbered from 0 for the largest. Rows that one mode holds are all 0.

    The draws are cut at the deepest valley in any column's density, and each part is cut again.
    """
    mode, open_parts = np.zeros(len(draws), np.int64), [0]
    while open_parts and mode.max() + 1 < _MOST_MODES:
        own = np.flatnonzero(mode == (part := open_parts.pop(0)))
        least = _LEAST_SHARE * len(draws)
        valleys = [_valley(values, least, ess / len(draws)) for values in draws[own].T]
        depth, place = valleys[column := int(np.argmin([depth for depth, _ in valleys]))]
        if depth < _VALLEY:
            open_parts += [part, new := int(mode.max()) + 1]
            mode[own[draws[own, column] > place]] = new
    return np.argsort(np.argsort(-np.bincount(mode), kind="stable"))[mode]


def _valley(values: Floats, least: float, worth: float) -> tuple[float, float]:
    """The lowest ratio of a density to the lower of the peaks on its sides, and where that is.

    The ratio is raised by its noise, given that a draw is `worth` so many independent ones.
    """
    from scipy.ndimage import gaussian_filter1d

    low, high = np.quantile(values, [0.002, 0.998])
    counts, edges = np.histogram(values, _BINS, (low, high))
    # A smoothed bin is as precise as a count of 2√π × 3 bins.
    smooth = gaussian_filter1d(counts * worth, 3, mode="reflect") * 6 * np.sqrt(np.pi)
    peak = np.minimum(np.maximum.accumulate(smooth), np.maximum.accumulate(smooth[::-1])[::-1])
    below = np.cumsum(counts)
    ratio = (smooth + 2.5 * np.sqrt(smooth + peak + 1)) / np.maximum(peak, 1e-9)
    ratio[np.minimum(below, len(values) - below) < least] = np.inf
    return float(ratio.min()), float(edges[ratio.argmin() + 1])


def difference_table(model: Model, level: float, draws: Floats, groups: list[str]) -> pd.DataFrame:
    """Each group minus each later one. `draws` is by group, then by reported parameter."""
    rows = {}
    for (first, ours), (second, theirs) in combinations(zip(groups, draws, strict=True), 2):
        for name, difference in zip(model.main, ours - theirs, strict=False):
            quantiles = np.quantile(difference, [0.5, (1 - level) / 2, (1 + level) / 2])
            rows[first, second, name] = [*quantiles, difference.std(), (difference > 0).mean()]
    index = pd.MultiIndex.from_tuples(list(rows), names=["group", "minus", "parameter"])
    columns = ["estimate", "lower", "upper", "sd", "probability_positive"]
    return pd.DataFrame(list(rows.values()), index, columns)

"""Estimates and intervals from draws."""

from itertools import combinations

import numpy as np
import pandas as pd

from igmstan._support.arrays import Floats
from igmstan.models.model import Model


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

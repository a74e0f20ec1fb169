"""A fit's data beside its replicates, by G²."""

from typing import NamedTuple

import numpy as np

from igmstan._support.arrays import Floats
from .fit import Fit


class Comparison(NamedTuple):
    """Predictive p-values, and what they were made from.

    Attributes:
        p_value: of G² summed over the conditions.
        g_squared, excess: each condition's mean G², and how far that is above its replicates'.
        each, adjusted: its p-value among its own replicates, and among each one's worst condition.
        shares: by replicate, each cell's share of all trials.
    """

    p_value: float
    g_squared: Floats
    excess: Floats
    each: Floats
    adjusted: Floats
    shares: Floats


def compare_with_replicates(fit: Fit, size: int) -> Comparison:
    """Only sums over the replicates are kept, so memory does not grow with their number."""
    data, family = fit.data, fit.model.family
    sums, overall, shares = np.zeros((4, len(data))), 0, []
    for log_cells, replicated in fit.replicates(size):
        own = fit.refitted(log_cells, replicated)
        observed = family.g_squared(data.counts, data.n, log_cells) / fit.design_effect
        expected = family.g_squared(replicated, data.n, own) / fit.design_effect
        as_bad = [value >= observed - 1e-9 for value in (expected, expected.max(1, keepdims=True))]
        sums += [values.sum(axis=0) for values in (observed, observed - expected, *as_bad)]
        overall += int((expected.sum(axis=1) >= observed.sum(axis=1) - 1e-9).sum())
        moved = 0 if own is log_cells else (family.rates(log_cells) - family.rates(own))[:, 0]
        shares.append(replicated.sum(axis=1) / max(data.trials, 1) + moved)
    # The data count as one of the replicates, so that no p-value is 0.
    each, adjusted = (sums[2:] + 1) / (size + 1)
    p_value = float(overall + 1) / (size + 1)
    return Comparison(p_value, sums[0] / size, sums[1] / size, each, adjusted, np.vstack(shares))

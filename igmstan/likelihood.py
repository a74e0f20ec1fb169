"""Binomial arithmetic on the log odds that the table gives. The last axis is the cards."""

import numpy as np
from scipy.special import gammaln, xlogy

from igmstan.arrays import Floats, Ints


def log_none(log_odds: Floats) -> Floats:
    """Log probability that a person selects no card."""
    total = 1 + np.exp(log_odds)
    return np.asarray(-np.log(total[..., 0] * total[..., 1] * total[..., 2] * total[..., 3]))


def log_kernel(counts: Ints, n: Ints, log_odds: Floats) -> Floats:
    """The log likelihood without its binomial coefficients."""
    kernel: Floats = np.einsum("...i,...i", counts, log_odds) + n * log_none(log_odds)
    return kernel


def log_coefficients(counts: Ints, n: Ints) -> Floats:
    """What the kernel lacks."""
    misses = n[..., None] - counts
    total: Floats = 4 * gammaln(n + 1) - (gammaln(counts + 1) + gammaln(misses + 1)).sum(-1)
    return total


def saturated_kernel(counts: Ints, n: Ints) -> Floats:
    """The kernel when each card has its observed rate: no model can exceed it."""
    misses = n[..., None] - counts
    total: Floats = (xlogy(counts, counts) + xlogy(misses, misses)).sum(-1) - 4 * xlogy(n, n)
    return total


def g_squared(counts: Ints, n: Ints, log_odds: Floats) -> Floats:
    """The likelihood ratio statistic against the saturated model."""
    return 2 * (saturated_kernel(counts, n) - log_kernel(counts, n, log_odds))

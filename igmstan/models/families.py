"""Binomial arithmetic on the log odds that the table gives. The last axis is the cards."""

import numpy as np
from scipy.special import gammaln, xlogy

from igmstan._support.arrays import Counts, Floats, Ints


def log_none(log_odds: Floats) -> Floats:
    """Log probability that a person selects no card."""
    total = 1 + np.exp(log_odds)
    return np.asarray(-np.log(total[..., 0] * total[..., 1] * total[..., 2] * total[..., 3]))


def log_kernel(counts: Counts, n: Counts, log_odds: Floats) -> Floats:
    """The log likelihood without its binomial coefficients."""
    kernel: Floats = np.einsum("...i,...i", counts, log_odds) + n * log_none(log_odds)
    return kernel


def log_coefficients(counts: Counts, n: Counts) -> Floats:
    """The log binomial coefficients, which the kernel leaves out."""
    misses = n[..., None] - counts
    total: Floats = 4 * gammaln(n + 1) - (gammaln(counts + 1) + gammaln(misses + 1)).sum(-1)
    return total


def saturated_kernel(counts: Counts, n: Counts) -> Floats:
    """The kernel when each card has its observed rate: no model can exceed it."""
    misses = n[..., None] - counts
    total: Floats = (xlogy(counts, counts) + xlogy(misses, misses)).sum(-1) - 4 * xlogy(n, n)
    return total


def g_squared(counts: Counts, n: Counts, log_odds: Floats) -> Floats:
    """The likelihood ratio statistic against the saturated model."""
    return 2 * (saturated_kernel(counts, n) - log_kernel(counts, n, log_odds))


def draw_counts(
    n: Ints | int, probabilities: Floats, design_effect: float, random: np.random.Generator
) -> Ints:
    """Binomial counts, or beta-binomial ones whose variance is `design_effect` times as large.

    `n` lacks the cards' axis. Its variance can grow at most n times: to all or none.
    """
    trials = np.asarray(n)[..., None]
    if design_effect > 1:
        size = np.maximum((trials - design_effect) / (design_effect - 1), 1e-3)
        probabilities = random.beta(size * probabilities, size * (1 - probabilities))
    return np.asarray(random.binomial(trials, probabilities))

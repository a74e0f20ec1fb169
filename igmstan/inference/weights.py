"""What is done with importance weights, whatever they are of."""

import numpy as np
from scipy.special import softmax

from igmstan._support.arrays import Floats, Ints

WORST_PARETO_K = 0.7


def effective_size(weights: Floats) -> float:
    """Kish's, of weights that sum to 1."""
    return float(1 / (weights @ weights))


def error_of_mean(log_weights: Floats) -> float:
    """The standard error of the log of the mean weight."""
    return float(np.sqrt(max(1 / effective_size(softmax(log_weights)) - 1 / len(log_weights), 0)))


def pareto_k(log_weights: Floats) -> float:
    """The shape of their tail. Above WORST_PARETO_K, their mean and its error mislead."""
    from arviz_stats.base import array_stats

    # psislw takes log likelihoods, whose weights are their reciprocals.
    return float(array_stats.psislw(-log_weights[np.isfinite(log_weights)])[1])


def resampled(log_weights: Floats, size: int, random: np.random.Generator) -> Ints:
    """In random order. Evenly spaced picks repeat a point only as its weight requires."""
    picks = (np.arange(size) + random.random()) / size
    cumulative = np.cumsum(softmax(log_weights))
    return random.permutation(np.searchsorted(cumulative, picks * cumulative[-1]))

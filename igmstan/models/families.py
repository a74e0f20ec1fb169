"""Families: what is observed, and how its cells are distributed.

A model gives log cells: log odds for card counts, and log probabilities for a multinomial. In both,
the log likelihood is counts · log cells + n × a term for each trial, plus coefficients that do not
depend on the model. The part without the coefficients is the kernel. Cells are on the last axis.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from scipy.special import expit, gammaln, logit, softmax, xlogy

from igmstan._support.arrays import ArrayLike, Counts, Floats, Ints


class Family(ABC):
    """The likelihood's arithmetic, for arrays that broadcast."""

    multinomial: bool
    rates: Callable[[Floats], Floats]
    """From log cells to probabilities."""

    log_cells_of: Callable[[Floats], Floats]
    """The reverse."""

    @abstractmethod
    def _per_trial(self, log_cells: Floats) -> Floats: ...

    @abstractmethod
    def _outcomes(self, counts: Counts, n: Counts) -> tuple[list[Counts], int]:
        """The count of every outcome, and how many times over they add up to n."""

    @abstractmethod
    def draw(self, n: ArrayLike, log_cells: Floats, effect: float, random: Generator) -> Ints:
        """Counts whose variance is the design `effect` times that of independent trials."""

    def terms(self, log_cells: Floats) -> Floats:
        """What (counts, n) is multiplied by to give the kernel, so that it can be tabulated."""
        return np.concatenate([log_cells, self._per_trial(log_cells)[..., None]], axis=-1)

    def log_kernel(self, counts: Counts, n: Counts, log_cells: Floats) -> Floats:
        """The log likelihood without its coefficients."""
        kernel: Floats = np.einsum("...i,...i", counts, log_cells) + n * self._per_trial(log_cells)
        return kernel

    def log_coefficients(self, counts: Counts, n: Counts) -> Floats:
        """The log binomial or multinomial coefficients, which the kernel leaves out."""
        outcomes, times = self._outcomes(counts, n)
        return np.asarray(times * gammaln(n + 1) - sum(gammaln(k + 1).sum(-1) for k in outcomes))

    def saturated_kernel(self, counts: Counts, n: Counts) -> Floats:
        """The kernel when each cell has its observed rate: no model can exceed it."""
        outcomes, times = self._outcomes(counts, n)
        return np.asarray(np.sum(sum(xlogy(k, k) for k in outcomes), -1) - times * xlogy(n, n))

    def g_squared(self, counts: Counts, n: Counts, log_cells: Floats) -> Floats:
        """The likelihood ratio statistic against the saturated model."""
        return 2 * (self.saturated_kernel(counts, n) - self.log_kernel(counts, n, log_cells))


class _CardCounts(Family):
    """Four binomials."""

    multinomial, rates, log_cells_of = False, expit, logit

    def _per_trial(self, log_cells: Floats) -> Floats:
        """The log probability of selecting no card."""
        total = 1 + np.exp(log_cells)
        return np.asarray(-np.log(total[..., 0] * total[..., 1] * total[..., 2] * total[..., 3]))

    def _outcomes(self, counts: Counts, n: Counts) -> tuple[list[Counts], int]:
        return [counts, np.asarray(n[..., None] - counts)], 4

    def draw(self, n: ArrayLike, log_cells: Floats, effect: float, random: Generator) -> Ints:
        trials, rates = np.asarray(n)[..., None], expit(log_cells)
        if effect > 1:
            size = _concentration(trials, effect)
            rates = random.beta(size * rates, size * (1 - rates))
        return np.asarray(random.binomial(trials, rates))


class _Multinomial(Family):
    """Each trial falls in one cell."""

    multinomial, rates, log_cells_of = True, np.exp, np.log

    def _per_trial(self, log_cells: Floats) -> Floats:
        return np.zeros(log_cells.shape[:-1])

    def _outcomes(self, counts: Counts, n: Counts) -> tuple[list[Counts], int]:
        return [counts], 1

    def draw(self, n: ArrayLike, log_cells: Floats, effect: float, random: Generator) -> Ints:
        if effect > 1:
            # A Dirichlet draw by gammas, whose logs are taken in a form that cannot underflow.
            shapes = _concentration(np.asarray(n)[..., None], effect) * np.exp(log_cells)
            log_cells = np.log(random.gamma(shapes + 1)) - random.exponential(1 / (shapes + 1e-300))
        return np.asarray(random.multinomial(np.asarray(n), softmax(log_cells, axis=-1)))


def _concentration(trials: Ints, effect: float) -> Floats:
    """Of rates that vary by study. A count's variance grows at most n times: to all or none."""
    return np.asarray(np.maximum((trials - effect) / (effect - 1), 1e-3))


CARD_COUNTS, MULTINOMIAL = _CardCounts(), _Multinomial()

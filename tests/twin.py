"""The model as Appendix A of Stringer et al. states it, sharing no code with the product."""

import mpmath
import numpy as np
from scipy.special import expit, logsumexp, xlogy
from scipy.stats import binom


def _gains(a, c, epsilon, entropy):
    b = a * (1 - epsilon) + c * (1 - a)
    hidden_sides = [
        (1 - epsilon, b),
        (c, b),
        (a * (1 - epsilon) / b, a),
        (a * epsilon / (1 - b), a),
    ]
    return [entropy((x + y) / 2) - (entropy(x) + entropy(y)) / 2 for x, y in hidden_sides]


def precise_log_odds(logit_a, logit_c, epsilon):
    """In 250 digits, which is enough on the line c = 1 - epsilon and in the corners."""
    with mpmath.workdps(250):
        a, c = (1 / (1 + mpmath.exp(-mpmath.mpf(x))) for x in (logit_a, logit_c))
        gains = _gains(
            a, c, mpmath.mpf(epsilon), lambda p: -p * mpmath.log(p) - (1 - p) * mpmath.log(1 - p)
        )
        return [mpmath.mpf("-2.37") + mpmath.mpf("9.06") * gain / sum(gains) for gain in gains]


def probabilities(a, c, epsilon=0.1):
    """In doubles: keep away from c = 1 - epsilon and from the edges."""
    gains = _gains(a, c, epsilon, lambda p: -xlogy(p, p) - xlogy(1 - p, 1 - p))
    gains = np.stack(np.broadcast_arrays(*gains), axis=-1)
    return expit(-2.37 + 9.06 * gains / gains.sum(axis=-1, keepdims=True))


def log_likelihood(counts, n, a, c, epsilon=0.1):
    return binom.logpmf(counts, n, probabilities(a, c, epsilon)).sum(axis=-1)


class GridPosterior:
    """The posterior under the uniform prior, by the midpoint rule over a box of (a, c)."""

    def __init__(self, counts, n, a_range=(0, 1), c_range=(0, 1), size=700, log_prior=None):
        steps = (np.arange(size) + 0.5) / size
        self.a = (a_range[0] + np.ptp(a_range) * steps)[:, None]
        self.c = (c_range[0] + np.ptp(c_range) * steps)[None, :]
        self.b = 0.9 * self.a + self.c * (1 - self.a)
        self.log_lik = log_likelihood(counts, n, self.a, self.c)
        log_mass = self.log_lik + (
            log_prior(self.a, self.c) if log_prior else np.log(2 - 2 * self.a)
        )
        self.log_marginal = logsumexp(log_mass) + np.log(
            np.ptp(a_range) * np.ptp(c_range) / size**2
        )
        self.mass = np.exp(log_mass - logsumexp(log_mass))

    def values(self, name):
        return np.broadcast_to(getattr(self, name), self.mass.shape)

    def mean(self, name):
        return (self.mass * self.values(name)).sum()

    def sd(self, name):
        return np.sqrt((self.mass * (self.values(name) - self.mean(name)) ** 2).sum())

    def quantiles(self, name, levels):
        values, position = np.unique(self.values(name), return_inverse=True)
        mass = np.bincount(position.ravel(), self.mass.ravel())
        return np.interp(levels, np.cumsum(mass) - mass / 2, values)


def log_jeffreys(a, c, step=1e-6):
    """Log of the root of the determinant of Fisher's information in (a, c), at epsilon = 0.1."""
    theta = probabilities(a, c)
    da = (probabilities(a + step, c) - probabilities(a - step, c)) / (2 * step)
    dc = (probabilities(a, c + step) - probabilities(a, c - step)) / (2 * step)
    aa, ac, cc = ((x / (theta * (1 - theta))).sum(axis=-1) for x in (da * da, da * dc, dc * dc))
    return 0.5 * np.log(aa * cc - ac**2)


class GridHierarchy:
    """Each condition's likelihood given a population, by brute force on one wide grid of logits."""

    def __init__(self, counts, n):
        self.logits = np.arange(-9, 7, 0.04) + 0.013
        a, c = expit(self.logits)[:, None], expit(self.logits)[None, :]
        self.tables = [
            np.exp(log_likelihood(k, size, a, c)) for k, size in zip(counts, n, strict=True)
        ]

    def log_lik(self, mean_a, mean_c, sigma_a, sigma_c):
        """The means are by draw and condition, and so is the result."""

        def weights(mean, sigma):
            log = -0.5 * ((self.logits - mean[:, None]) / sigma[:, None]) ** 2
            return np.exp(log - logsumexp(log, axis=1, keepdims=True))

        return np.log([
            ((weights(mean_a[:, j], sigma_a) @ table) * weights(mean_c[:, j], sigma_c)).sum(axis=1)
            for j, table in enumerate(self.tables)
        ]).T  # fmt: skip

"""Importance sampling of the population alone, with each condition's a and c integrated out.

It gives the marginal likelihood, and the posterior when chains fail: no condition's modes are left
to cross. Each batch comes from a t distribution, and all are weighted against the mixture of them.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.special import logsumexp, softmax

from igmstan._support.arrays import Floats
from igmstan.errors import AccuracyError
from igmstan.inference.population import Population
from .integrated import Likelihood

_BATCH = 1500
_MOST_FOR_EVIDENCE, _FEWEST_FOR_DRAWS, _MOST_FOR_DRAWS = 16, 8, 40
_GOOD_ERROR, _WORST_ERROR, _WORST_PARETO_K = 0.025, 0.1, 0.7
_BATCHES_BEFORE_ADAPTING = 4
_LEAST_ESS = 1000
# The integrals over the conditions, which the sampling error does not show.
_ERROR_PER_CONDITION = 5e-5


@dataclass
class _Sample:
    """Points, which are the coefficients and the logs of the spreads, with their weights."""

    likelihood: Likelihood
    like: Population
    random: np.random.Generator
    proposals: list[Any] = field(default_factory=list)
    batches: list[Floats] = field(default_factory=list)
    log_targets: list[Floats] = field(default_factory=list)
    log_weights: Floats = field(default_factory=lambda: np.empty(0))

    @property
    def points(self) -> Floats:
        return np.concatenate(self.batches)

    def extend(self, points: Floats, weights: Floats | None = None) -> None:
        """Add a batch from the t distribution that has the shape of `points`."""
        from scipy.stats import multivariate_t

        mean, shape = np.average(points, 0, weights), np.cov(points.T, aweights=weights)
        self.proposals.append(multivariate_t(mean, shape, df=4 + len(mean)))
        self.batches.append(self.proposals[-1].rvs(_BATCH, random_state=self.random))
        self.log_targets.append(self._log_posterior(self.batches[-1]))
        mixture = logsumexp([proposal.logpdf(self.points) for proposal in self.proposals], axis=0)
        self.log_weights = np.concatenate(self.log_targets) - mixture + np.log(len(self.proposals))

    def _log_posterior(self, points: Floats) -> Floats:
        """Spreads far beyond both the prior and the draws hold no mass, and need vast lattices."""
        widest = max(6 * self.like.prior.sigma_scale, 2 * self.like.sigma.max(), 6)
        possible = points[:, -2:].max(axis=1) < np.log(widest)
        population = _unpacked(points[possible], self.like)
        log_density = np.full(len(points), -np.inf)
        log_density[possible] = self.likelihood.integrated(population).sum(axis=1)
        log_density[possible] += self.like.prior.log_density(population)
        return log_density

    def adapt(self) -> None:
        """Extend by turns over the whole posterior, and where the proposals so far are too thin."""
        power = 1.0 + len(self.proposals) % 2
        # Weights that rest on a few points cannot give a covariance, so they are flattened.
        enough = min(10 * self.batches[0].shape[1], np.isfinite(self.log_weights).sum() / 2)
        while _ess(weights := softmax(power * self.log_weights)) < enough:
            power *= 0.8
        self.extend(self.points, weights)

    @property
    def ess(self) -> float:
        return _ess(softmax(self.log_weights))

    @property
    def error(self) -> float:
        """The standard error of the log of the mean weight."""
        return float(np.sqrt(max(1 / self.ess - 1 / len(self.log_weights), 0)))

    @property
    def pareto_k(self) -> float:
        from arviz_stats.base import array_stats

        # psislw takes log likelihoods, whose weights are their reciprocals.
        return float(array_stats.psislw(-self.log_weights[np.isfinite(self.log_weights)])[1])


def log_marginal_likelihood(
    likelihood: Likelihood, posterior: Population, random: np.random.Generator
) -> tuple[float, float]:
    """The estimate and its standard error. The posterior's draws only shape the proposals."""
    sample = _Sample(likelihood, posterior, random)
    for number in range(_MOST_FOR_EVIDENCE):
        if number < _BATCHES_BEFORE_ADAPTING:
            sample.extend(_packed(posterior))
        else:
            sample.adapt()
        error, pareto_k = sample.error, sample.pareto_k
        if error <= _GOOD_ERROR and pareto_k <= _WORST_PARETO_K:
            break
    if not (error <= _WORST_ERROR and pareto_k <= _WORST_PARETO_K):
        raise AccuracyError(
            f"The marginal likelihood did not converge (error {error:.2f}, Pareto k "
            f"{pareto_k:.2f}), so it is withheld. Compare these models with compare_loo."
        )
    estimate = logsumexp(sample.log_weights) - np.log(len(sample.log_weights))
    return float(estimate), error + _ERROR_PER_CONDITION * len(likelihood.data)


def draw_population(
    likelihood: Likelihood, rough: Population, shape: tuple[int, int], random: np.random.Generator
) -> tuple[Population, float]:
    """Posterior draws in `shape`, and their effective number. `rough` is where to start looking."""
    size, sample = shape[0] * shape[1], _Sample(likelihood, rough, random)
    start, wide = _packed(rough), _packed(rough.prior.draw(1000, random))
    start[:, -2:] = np.maximum(start[:, -2:], wide[:, -2:].min())
    # Chains that stood still have no covariance, so a little of the prior's is added.
    start = start + 0.01 * random.choice(wide - wide.mean(axis=0), len(start))
    sample.extend(wide)
    for widening in (3, 1):
        sample.extend(start.mean(axis=0) + widening * (start - start.mean(axis=0)))
    while len(sample.batches) < _FEWEST_FOR_DRAWS or (
        len(sample.batches) < _MOST_FOR_DRAWS
        and not (sample.ess >= max(size, _LEAST_ESS) and sample.pareto_k <= _WORST_PARETO_K)
    ):
        sample.adapt()
    if not (sample.ess >= _LEAST_ESS and sample.pareto_k <= _WORST_PARETO_K):
        raise AccuracyError(
            f"Importance sampling did not converge either (ESS {sample.ess:.0f}, Pareto k "
            f"{sample.pareto_k:.2f})."
        )
    # Evenly spaced picks repeat a point no more often than its weight requires.
    picks = (np.arange(size) + random.random()) / size
    cumulative = np.cumsum(softmax(sample.log_weights))
    chosen = random.permutation(np.searchsorted(cumulative, picks * cumulative[-1]))
    points = sample.points[chosen].reshape(*shape, -1)
    return _unpacked(points, rough), _ess(np.bincount(chosen) / size)


def _ess(weights: Floats) -> float:
    """Kish's, of weights that sum to 1."""
    return float(1 / (weights @ weights))


def _packed(population: Population) -> Floats:
    used = population.prior.used
    packed = np.concatenate([population.coefficients[..., used], np.log(population.sigma)], -1)
    return packed.reshape(-1, packed.shape[-1])


def _unpacked(points: Floats, like: Population) -> Population:
    used = like.prior.used
    coefficients = np.zeros((*points.shape[:-1], *used.shape))
    coefficients[..., used] = points[..., :-2]
    return replace(like, coefficients=coefficients, sigma=np.exp(points[..., -2:].clip(-200)))

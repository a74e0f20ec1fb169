"""Importance sampling of a population alone, with its effects integrated out.

It gives marginal likelihoods and densities, and the posterior when chains fail: no condition's
modes are left to cross. Each batch comes from a t distribution, and all are weighted against the
mixture of them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from igmstan._support.arrays import Floats
from igmstan.errors import AccuracyError
from igmstan.inference.weights import (
    WORST_PARETO_K,
    effective_size,
    error_of_mean,
    pareto_k,
    resampled,
)
from .population import Population

LogDensity = Callable[[Floats], Floats]
_BATCH = 1500
_MOST_FOR_EVIDENCE, _FEWEST_FOR_DRAWS, _MOST_FOR_DRAWS = 16, 8, 40
GOOD_ERROR, _WORST_ERROR = 0.025, 0.1
_BATCHES_BEFORE_ADAPTING = 4
_LEAST_ESS = 1000


class Estimate(NamedTuple):
    """A logarithm, and its standard error."""

    log: float
    error: float


def log_posterior(likelihood: Callable[[Population], Floats], like: Population) -> LogDensity:
    """Of packed populations, times the marginal likelihood. `like` holds posterior draws."""
    prior = like.prior
    # Spreads far beyond both the prior and the draws hold no mass, and need vast lattices.
    widest = np.log(max(6 * prior.sigma_scale, 2 * like.sigma.max(initial=0), 6))

    def log_density(points: Floats) -> Floats:
        possible = (points[:, len(prior.moments[0]) :] < widest).all(axis=1)
        possible &= (np.abs(points) < 100).all(axis=1)
        result, kept = np.full(len(points), -np.inf), points[possible]
        if len(kept):
            result[possible] = likelihood(prior.unpacked(kept)) + prior.log_density(kept)
        return result

    return log_density


@dataclass
class _Sample:
    """Points with their weights."""

    log_density: LogDensity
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
        # The log of a spread that may be zero has a long tail, which every other batch reaches.
        df = 3 if len(self.proposals) % 2 else 4 + len(mean)
        self.proposals.append(multivariate_t(mean, np.atleast_2d(shape), df=df))
        self.add(self.proposals[-1:])

    def add(self, proposals: list[Any]) -> None:
        """A batch with equal shares from these."""
        size = _BATCH // len(proposals)
        self.batches.append(
            np.vstack([v.rvs(size, self.random).reshape(size, -1) for v in proposals])
        )
        self.log_targets.append(self.log_density(self.batches[-1]))
        mixture = logsumexp([proposal.logpdf(self.points) for proposal in self.proposals], axis=0)
        self.log_weights = np.concatenate(self.log_targets) - mixture + np.log(len(self.proposals))

    def adapt(self) -> None:
        """Extend by turns over the whole posterior, and where the proposals so far are too thin."""
        power = 1.0 + len(self.proposals) % 2
        # Weights that rest on a few points cannot give a covariance, so they are flattened.
        enough = min(10 * self.batches[0].shape[1], np.isfinite(self.log_weights).sum() / 2)
        while effective_size(weights := softmax(power * self.log_weights)) < enough:
            power *= 0.8
        self.extend(self.points, weights)

    @property
    def ess(self) -> float:
        return effective_size(softmax(self.log_weights))

    @property
    def error(self) -> float:
        return error_of_mean(self.log_weights)

    def has_reached(self, error: float) -> bool:
        if np.isfinite(self.log_weights).sum() < 4 * self.batches[0].shape[1] + 20:
            raise AccuracyError("Importance sampling found no mass, so the result is withheld.")
        return self.error <= error and self.pareto_k <= WORST_PARETO_K

    @property
    def pareto_k(self) -> float:
        return pareto_k(self.log_weights)


def log_integral(
    log_density: LogDensity,
    start: Floats,
    random: np.random.Generator,
    good_error: float = GOOD_ERROR,
    wide: Floats | None = None,
) -> Estimate:
    """`start` only shapes the proposals. It is near the mass, or else `wide` must find that."""
    sample = _Sample(log_density, random)
    for points in [start] * _BATCHES_BEFORE_ADAPTING if wide is None else [wide, start]:
        sample.extend(points)
        if settled := points is start and sample.has_reached(good_error):
            break
    if not settled:
        before = len(sample.batches)
        while len(sample.batches) < _MOST_FOR_EVIDENCE and not sample.has_reached(2 * good_error):
            sample.adapt()
        if len(sample.batches) > before:
            # A proposal that was fitted to some points lowers their weights, so new ones are drawn.
            sample = _Sample(log_density, random, sample.proposals)
        for _ in range(_MOST_FOR_EVIDENCE):
            sample.add(sample.proposals)
            if sample.has_reached(good_error):
                break
    error = sample.error
    if not sample.has_reached(_WORST_ERROR):
        raise AccuracyError(
            f"The marginal likelihood did not converge (error {error:.2f}, Pareto k "
            f"{sample.pareto_k:.2f}), so it is withheld. Compare these models with compare_loo."
        )
    return Estimate(float(logsumexp(sample.log_weights) - np.log(len(sample.log_weights))), error)


def draw_population(
    log_density: LogDensity,
    rough: Population,
    shape: tuple[int, int],
    random: np.random.Generator,
    others: Sequence[Floats] = (),
) -> tuple[Population, float]:
    """Posterior draws in `shape`, and their effective number.

    `rough` is where to start looking, and `others` are packed points around other modes.
    """
    size, sample = shape[0] * shape[1], _Sample(log_density, random)
    start, wide = rough.packed(), rough.prior.draw(1000, random).packed()
    spreads = np.s_[:, len(rough.prior.moments[0]) :]
    start[spreads] = np.maximum(start[spreads], wide[spreads].min(initial=0))
    # Chains that stood still have no covariance, so a little of the prior's is added.
    start = start + 0.01 * random.choice(wide - wide.mean(axis=0), len(start))
    for points in (wide, *others):
        sample.extend(points)
    for widening in (3, 1):
        sample.extend(start.mean(axis=0) + widening * (start - start.mean(axis=0)))
    while len(sample.batches) < _FEWEST_FOR_DRAWS or (
        len(sample.batches) < _MOST_FOR_DRAWS
        and not (sample.ess >= max(size, _LEAST_ESS) and sample.pareto_k <= WORST_PARETO_K)
    ):
        sample.adapt()
    if not (sample.ess >= _LEAST_ESS and sample.pareto_k <= WORST_PARETO_K):
        raise AccuracyError(
            f"Importance sampling did not converge either (ESS {sample.ess:.0f}, Pareto k "
            f"{sample.pareto_k:.2f})."
        )
    chosen = resampled(sample.log_weights, size, random)
    points = sample.points[chosen].reshape(*shape, -1)
    return rough.prior.unpacked(points), effective_size(np.bincount(chosen) / size)

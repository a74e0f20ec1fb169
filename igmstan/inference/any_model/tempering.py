"""A pooled posterior as weighted points, which gives every mode its mass.

Particles go from the prior to the posterior while the likelihood's power rises from 0 to 1, so they
are in every mode before the valleys form. They only shape a mixture. The result is a new importance
sample from that mixture, whose weights are right whatever the particles got wrong.

Points are the parameters' probits. A uniform prior is a standard normal there, so a posterior that
reaches an edge has a normal's tail, and not a logit's long one.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logsumexp, ndtr, ndtri, softmax

from igmstan._support.arrays import Floats
from igmstan.inference.weights import (
    WORST_PARETO_K,
    effective_size,
    error_of_mean,
    pareto_k,
    resampled,
)
from igmstan.models.model import Model
from igmstan.models.priors import draw_beta, log_beta
from .mixture import Mixture

_PARTICLES, _BATCH, _MOST_BATCHES, _MOST_REFITS = 1500, 6000, 60, 8
_COMPONENTS, _MOST_COMPONENTS = 6, 40
# Each rise in the power keeps this share of the particles effective.
_KEPT_SHARE, _MOVED_SHARE, _MOST_SWEEPS = 0.35, 0.6, 6
_GOOD_SHARE, LEAST_ESS = 0.15, 400
# The proposal's share of the prior, which bounds every weight.
_DEFENCE = 0.02
# A mixture from a lower power reaches the small modes and tails that the last one has lost.
_HALFWAY, _WIDE_SHARE = 0.6, 0.2
_FARTHEST = 30.0


class Weighted(NamedTuple):
    """Logits by point, with the logs of weights whose mean is the integral of the kernel."""

    theta: Floats
    log_weights: Floats

    @property
    def ess(self) -> float:
        return effective_size(softmax(self.log_weights))

    @property
    def log_total(self) -> float:
        return float(logsumexp(self.log_weights) - np.log(len(self.log_weights)))

    @property
    def is_reliable(self) -> bool:
        """Weights that are all but equal have a tail of no size, whatever its shape."""
        largest = float(softmax(self.log_weights).max())
        return self.ess >= LEAST_ESS and (
            largest < 1e-3 or pareto_k(self.log_weights) <= WORST_PARETO_K
        )

    @property
    def error(self) -> float:
        return error_of_mean(self.log_weights)


def _logits(probits: Floats) -> Floats:
    smaller = ndtr(-np.abs(probits).clip(max=_FARTHEST))
    return np.asarray(np.copysign(np.log(1 / smaller - 1), probits))


def _probits(theta: Floats) -> Floats:
    return np.asarray(np.copysign(ndtri(expit(-np.abs(theta).clip(max=300))), theta))


@dataclass(frozen=True)
class _Target:
    model: Model
    shapes: Floats
    counts: Floats
    n: Floats
    random: np.random.Generator

    def from_prior(self, size: int) -> Floats:
        return _probits(draw_beta(self.shapes, size, self.random))

    def evaluate(self, points: Floats) -> Floats:
        """The log prior and the log kernel, as two rows."""
        theta = _logits(points)
        prior = -0.5 * (np.einsum("ni,ni->n", points, points) + points.shape[1] * np.log(2 * np.pi))
        if (self.shapes != 1).any():
            prior += log_beta(theta, self.shapes) - log_beta(theta, np.ones_like(self.shapes))
        prior[np.abs(points).max(axis=1) > _FARTHEST] = -1e300
        kernel = self.model.family.log_kernel(self.counts, self.n, self.model.log_cells(theta))
        return np.stack([prior, kernel])

    def sample(self, mixture: Mixture, size: int) -> tuple[Floats, Floats]:
        """New points and their log weights."""
        few = round(_DEFENCE * size)
        points = np.vstack([self.from_prior(few), mixture.draw(size - few, self.random)])
        prior, kernel = self.evaluate(points)
        own = mixture.log_density(points) + np.log1p(-few / size)
        return points, prior + kernel - np.logaddexp(own, prior + np.log(few / size))


def weighted_posterior(
    model: Model,
    shapes: Floats,
    counts: Floats,
    n: Floats,
    peaks: Floats,
    ess: float,
    random: np.random.Generator,
) -> Weighted:
    """For one row of counts, until `ess` is reached. `peaks` are the likelihood's, in logits."""
    target = _Target(model, shapes, counts, n, random)
    inside = np.log(n + 2)
    # A single fit can afford more care than a row of a table, and its small modes show in its SDs.
    care = int(np.clip(ess // 2500, 1, 3))
    mixture, wide = _tempered(target, _probits(peaks.clip(-inside, inside)), care * _PARTICLES)
    for refit in range(1, _MOST_REFITS + 1):
        points, log_weights = target.sample(
            mixture.joined(wide, 2 * _WIDE_SHARE), _BATCH * min(refit + 1, 4)
        )
        share = effective_size(softmax(log_weights)) / len(points)
        # A few huge weights would each take a component to themselves.
        capped = np.minimum(log_weights, np.sort(log_weights)[-int(np.sqrt(len(points)))])
        most = min(_COMPONENTS * (refit + 1), _MOST_COMPONENTS)
        # Flattened weights give a small mode enough points for a component of its own.
        wide = wide.refitted(points, softmax(capped / 2), _COMPONENTS, 2)
        mixture = mixture.refitted(points, softmax(capped), most, 4)
        if refit >= care and share * refit >= _GOOD_SHARE:
            break
    batches = []
    for _ in range(_MOST_BATCHES + int(ess) // 200):
        batches.append(target.sample(mixture.joined(wide, _WIDE_SHARE), _BATCH))
        found = Weighted(np.empty(0), np.concatenate([weights for _, weights in batches]))
        if len(batches) >= 2 * care and found.ess >= ess and found.is_reliable:
            break
    return found._replace(theta=_logits(np.vstack([points for points, _ in batches])))


def _tempered(target: _Target, peaks: Floats, size: int) -> tuple[Mixture, Mixture]:
    """The mixture that fits the particles at the end, and the one from about halfway."""
    random, power = target.random, 0.0
    values = target.evaluate(points := target.from_prior(size))
    at_peaks, mixture = (
        target.evaluate(peaks),
        Mixture.around(points, np.full(len(points), 1 / len(points))),
    )
    while power < 1:
        if power <= _HALFWAY:
            wide = mixture
        rise = _largest_rise(values[1], 1 - power)
        power = 1 if rise == 1 - power else power + rise
        mixture = mixture.refitted(points, softmax(rise * values[1]), _COMPONENTS, 3)
        chosen = resampled(rise * values[1], size, random)
        points, values = points[chosen], values[:, chosen]
        if power < 1:
            # A narrow peak may be the highest, and yet hold no particle when the valleys form.
            points[: len(peaks)], values[:, : len(peaks)] = peaks, at_peaks
            _move(target, mixture, power, points, values)
    return mixture, wide


def _largest_rise(kernel: Floats, most: float) -> float:
    rises = most * 0.7 ** np.arange(70)
    for first in range(0, len(rises), 10):
        weights = np.exp(np.outer(own := rises[first : first + 10], kernel - kernel.max()))
        enough = weights.sum(axis=1) ** 2 >= _KEPT_SHARE * len(kernel) * (weights**2).sum(axis=1)
        if enough.any():
            break
    return float(own[enough.argmax() if enough.any() else -1])


def _move(target: _Target, mixture: Mixture, power: float, points: Floats, values: Floats) -> None:
    """Metropolis steps, in place: to a point of the mixture, and by a gap between particles."""
    random, (size, width) = target.random, points.shape
    moved = np.zeros(size, bool)

    def step(proposed: Floats, correction: Floats | float) -> Floats:
        new = target.evaluate(proposed)
        taken = -random.exponential(size=size) < np.array([1, power]) @ (new - values) + correction
        points[taken], values[:, taken] = proposed[taken], new[:, taken]
        return np.asarray(taken)

    for _ in range(_MOST_SWEEPS):
        proposed = random.permutation(mixture.draw(size, random))
        moved |= step(proposed, mixture.log_density(points) - mixture.log_density(proposed)) > 0
        gaps = points[random.permutation(size)] - points[random.permutation(size)]
        step(points + gaps * 10 ** random.uniform(-1.2, 0.2, (size, 1)) / np.sqrt(width), 0)
        if moved.mean() >= _MOVED_SHARE:
            break

"""A mixture of t distributions that is fitted to weighted points, to propose more of them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import gammaln

from igmstan._support.arrays import Floats
from igmstan.inference.weights import effective_size

_DF = 14
# A component with fewer effective points than this for each dimension has no reliable shape.
_POINTS_A_DIMENSION = 12


@dataclass(frozen=True)
class Mixture:
    """`roots` are the Cholesky factors of the components' shapes."""

    shares: Floats
    means: Floats
    roots: Floats

    @cached_property
    def _whitening(self) -> tuple[Floats, Floats]:
        inverse = np.linalg.inv(self.roots).astype(float)
        return inverse.reshape(-1, inverse.shape[-1]), (inverse @ self.means[..., None]).reshape(
            -1, 1
        )

    def _distances(self, points: Floats) -> Floats:
        """Squared and standardised, by component and point."""
        turn, shift = self._whitening
        standard = (turn @ points.T - shift).reshape(*self.means.shape, -1)
        return np.asarray(np.einsum("kdn,kdn->kn", standard, standard))

    def _log_terms(self, distances: Floats) -> Floats:
        size = self.means.shape[1]
        constant = gammaln((_DF + size) / 2) - gammaln(_DF / 2) - size / 2 * np.log(_DF * np.pi)
        heights = np.log(self.shares) - np.log(np.einsum("kii->ki", self.roots)).sum(axis=1)
        return np.asarray(
            (constant + heights)[:, None] - (_DF + size) / 2 * np.log1p(distances / _DF)
        )

    def log_density(self, points: Floats) -> Floats:
        terms = self._log_terms(self._distances(points))
        top = terms.max(axis=0)
        return np.asarray(top + np.log(np.exp(terms - top).sum(axis=0)))

    def draw(self, size: int, random: np.random.Generator) -> Floats:
        """Component after component, and so not in random order."""
        z = random.standard_normal((size, self.means.shape[1]))
        z /= np.sqrt(random.chisquare(_DF, (size, 1)) / _DF)
        parts = np.split(z, np.cumsum(random.multinomial(size, self.shares))[:-1])
        own = zip(parts, self.means, self.roots, strict=True)
        return np.vstack([mean + part @ root.T for part, mean, root in own])

    def joined(self, other: "Mixture", share: float) -> "Mixture":
        """With `share` of its mass given to another."""
        shares = np.append((1 - share) * self.shares, share * other.shares)
        return Mixture(
            shares, np.vstack([self.means, other.means]), np.vstack([self.roots, other.roots])
        )

    @classmethod
    def around(cls, points: Floats, weights: Floats) -> "Mixture":
        """With one component."""
        return cls._of_parts(points, weights[None], weights[None])

    @classmethod
    def _of_parts(cls, points: Floats, parts: Floats, trust: Floats) -> "Mixture":
        """`parts` are the points' weights in each component. In `trust`, outliers have less."""
        shares, means = parts.sum(axis=1), trust @ points / trust.sum(axis=1, keepdims=True)
        shapes = np.empty((*means.shape, means.shape[1]))
        for number, (mean, own) in enumerate(zip(means, trust, strict=True)):
            off = points - mean
            shapes[number] = (off.T * own) @ off / shares[number]
        # A few points leave a shape too thin in some direction.
        few = means.shape[1] * (parts**2).sum(axis=1) / shares**2
        np.einsum("kii->ki", shapes)[:] *= 1 + 1e-9 + 0.02 * few[:, None]
        return cls(
            shares / shares.sum(),
            means,
            np.asarray(np.linalg.cholesky(shapes + 1e-14 * np.eye(means.shape[1])), float),
        )

    def refitted(self, points: Floats, weights: Floats, most: int, rounds: int) -> "Mixture":
        """By expectation–maximisation, with up to `most` components. `weights` sum to 1."""
        size, mixture = points.shape[1], self
        least = _POINTS_A_DIMENSION * size / effective_size(weights)
        for number in range(rounds):
            if number < rounds - 1:
                mixture = mixture._split(most, 3 * least)
            terms = mixture._log_terms(distances := mixture._distances(points))
            parts = np.exp(terms - terms.max(axis=0))
            parts *= weights / parts.sum(axis=0)
            held = parts.sum(axis=1)
            kept = held >= min(least / 3, held.max())
            trust = parts[kept] * (_DF + size) / (_DF + distances[kept])
            mixture = self._of_parts(points, parts[kept], trust)
        return mixture

    def _split(self, most: int, least_share: float) -> "Mixture":
        """With the largest components halved along their longest axes."""
        order = np.argsort(-self.shares)[: max(most - len(self.shares), 0)]
        chosen = order[self.shares[order] > least_share]
        axes, lengths, _ = np.linalg.svd(self.roots[chosen])
        shares, means, steps = (
            self.shares.copy(),
            self.means.copy(),
            0.7 * axes[..., 0] * lengths[:, :1],
        )
        shares[chosen] /= 2
        means[chosen] -= steps
        return Mixture(
            np.append(shares, shares[chosen]),
            np.vstack([means, means[chosen] + 2 * steps]),
            np.vstack([self.roots, self.roots[chosen]]),
        )

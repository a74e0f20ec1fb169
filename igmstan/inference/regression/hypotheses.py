"""Bayes factors for restrictions on a formula's coefficients."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from igmstan._support.arrays import ArrayLike, Bools, Floats
from igmstan.inference.nuts import convergence_table
from .formula import Names
from .importance import GOOD_ERROR, Estimate, LogDensity, log_integral
from .population import Population, log_normal
from .restrictions import Restrictions

_PRIOR_DRAWS, _PARTS = 50_000, 8
_STEP, _NEWTON_STEPS, _SOLVED = 1e-5, 40, 1e-8


@dataclass(frozen=True)
class BayesFactor:
    """The evidence for one model over another. `float()` gives its `value`.

    Attributes:
        log: its natural logarithm, which never overflows.
        numerical_error: of `log`.
    """

    log: float
    numerical_error: float

    @property
    def value(self) -> float:
        return float(ratio_from_log(self.log))

    def __float__(self) -> float:
        return self.value

    def __repr__(self) -> str:
        return f"Bayes factor {self.value:.4g} (log {self.log:.4f} +- {self.numerical_error:.1g})"


def ratio_from_log(log_ratio: ArrayLike) -> np.ndarray:
    """Infinite past the largest float."""
    with np.errstate(over="ignore"):
        return np.asarray(np.exp(np.asarray(log_ratio)))


@dataclass(frozen=True)
class Hypothesis:
    """The evidence for a restriction, against no restriction.

    Attributes:
        prior_probability, posterior_probability: that the orders hold. With an equality they are
            those of the hypothesis, if it and no restriction are equally likely beforehand.
        numerical_error: of the Bayes factor's logarithm.
        upper_bound: if no draw obeyed the orders, a 95% limit for the Bayes factor; else None.
    """

    text: str
    prior_probability: float
    posterior_probability: float
    bayes_factor: float
    numerical_error: float
    upper_bound: float | None = None

    def __repr__(self) -> str:
        factor = f"{self.bayes_factor:.4g} (error of its log {self.numerical_error:.1g})"
        if self.upper_bound is not None:
            factor = f"below {self.upper_bound:.1g}, since no draw obeys it,"
        return (
            f"{self.text}\nBayes factor {factor} against no restriction. Probability "
            f"{self.prior_probability:.3g} before the data, and "
            f"{self.posterior_probability:.4g} after."
        )


class Posterior(NamedTuple):
    """Draws, and a function for their density times the marginal likelihood, with that number."""

    population: Population
    log_density: LogDensity
    evidence: Estimate
    good_error: float


def weigh(
    restrictions: Restrictions,
    population: Population,
    posterior: Callable[[], Posterior],
    random: np.random.Generator,
) -> Hypothesis:
    """Orders need only draws, so `posterior` is called only for an equality."""
    prior, text = population.prior, restrictions.text
    if not restrictions.equalities:
        parts = [restrictions.hold(prior.draw(_PRIOR_DRAWS, random)) for _ in range(_PARTS)]
        _check_possible(restrictions, before := float(np.mean(parts)))
        after, ess = _share(restrictions.hold(population))
        if not after:
            return Hypothesis(text, before, 0.0, 0.0, np.inf, 3 / ess / before)
        variance = (
            max(1 - after, 1 / ess) / after / ess + (1 - before) / before / _PRIOR_DRAWS / _PARTS
        )
        return Hypothesis(text, before, after, after / before, float(variance**0.5))

    def holds(points: Floats) -> Bools:
        return restrictions.hold(prior.unpacked(points))

    wide, differences = prior.draw(_PRIOR_DRAWS, random).packed(), restrictions.differences
    # With no effects all cells are equal, so that is where an equality that follows shows.
    alike = population.packed().mean(axis=0) * (np.arange(wide.shape[1]) < len(prior.used))
    sizes = np.linalg.svd(_slopes(differences, alike), compute_uv=False)
    if (sizes > 1e-6).sum() < len(restrictions.equalities):
        raise restrictions.refusal(
            "has an equality that always holds under this formula, or that follows from the "
            "others. Leave it out, or add the term that lets the two differ."
        )
    surface = _Surface(differences, wide)
    _check_possible(restrictions, holds(surface.points(surface.start)[0]).mean())
    at_first = surface.log_density(prior.log_density, holds, random, GOOD_ERROR / 2)
    log, error = _density_at_zero(posterior(), differences, holds, random)
    log, error = log - at_first.log, float(np.hypot(error, at_first.error))
    return Hypothesis(text, 0.5, float(expit(log)), float(ratio_from_log(log)), error)


def _check_possible(restrictions: Restrictions, prior_share: float) -> None:
    if prior_share < 2e-4:
        raise restrictions.refusal(
            "is impossible under this formula, or has a prior probability below 0.0002. Check its "
            "directions, and that the formula lets these cells differ."
        )


def _share(holds: Bools) -> tuple[float, float]:
    """Of the draws, and their effective number."""
    if holds.all() or not holds.any():
        return float(holds.mean()), holds.size / 4
    return float(holds.mean()), min(
        float(convergence_table(holds.astype(float))["ess_bulk"]), holds.size
    )


def term_evidence(
    posterior: Posterior, term: Names, parameters: Names, random: np.random.Generator
) -> BayesFactor:
    """For a term against none: the prior over the posterior density of its coefficients at zero."""
    prior = posterior.population.prior
    own = np.zeros_like(prior.used)
    own[:, prior.design.places[term]] = np.isin(prior.model.parameters, parameters)[:, None]
    places = np.flatnonzero(own.T[prior.used.T])
    before = log_normal(np.zeros(1), prior.normal_sd[places - len(own)]).sum()
    log, error = _density_at_zero(posterior, lambda points: points[:, places], None, random)
    return BayesFactor(float(before - log), error)


def _density_at_zero(
    posterior: Posterior,
    differences: LogDensity,
    holds: Callable[[Floats], Bools] | None,
    random: np.random.Generator,
) -> Estimate:
    """By integration, since zero may lie far from every draw."""
    population, evidence = posterior.population, posterior.evidence
    surface = _Surface(differences, population.packed())
    # Forcing cells together can make a new mode, which only wide proposals find.
    wide = population.prior.draw(1000, random).packed() @ surface.along
    found = surface.log_density(posterior.log_density, holds, random, posterior.good_error, wide)
    return Estimate(found.log - evidence.log, float(np.hypot(found.error, evidence.error)))


def _slopes(differences: LogDensity, point: Floats) -> Floats:
    steps = _STEP * np.eye(len(point))
    return np.asarray((differences(point + steps) - differences(point - steps)).T / (2 * _STEP))


class _Surface:
    """Where all the differences are zero.

    Its coordinates are those `along` its tangent at the draws' mean. Newton's method finds the
    rest, `across` it. The density of the differences at zero is then the integral over those
    coordinates of the density, divided by the determinant of the differences' slopes across.
    """

    def __init__(self, differences: LogDensity, draws: Floats) -> None:
        self.differences, off = differences, differences(draws)
        basis = np.linalg.svd(_slopes(differences, draws.mean(axis=0)))[2].T
        self.across, self.along = np.hsplit(basis, [off.shape[1]])
        # What the draws would be at zero, if they were normal.
        gain = np.linalg.lstsq(off - off.mean(axis=0), draws - draws.mean(axis=0))[0]
        moved = (draws - off @ gain)[:4000]
        self.start, self.offset = moved @ self.along, moved.mean(axis=0) @ self.across

    def points(self, coordinates: Floats) -> tuple[Floats, Floats]:
        """And the logs of those determinants, which are infinite where no point was found."""
        points = coordinates @ self.along.T + self.across @ self.offset
        for _ in range(_NEWTON_STEPS):
            off = self.differences(points)
            slopes = np.dstack([self.differences(points + _STEP * v) - off for v in self.across.T])
            solved = np.abs(off).max(axis=1) < _SOLVED
            if solved.all():
                break
            step = (np.linalg.pinv(slopes / _STEP) @ off[..., None])[..., 0]
            step /= np.maximum(np.linalg.norm(step, axis=1, keepdims=True) / 2, 1)
            points = points - step * ~solved[:, None] @ self.across.T
        sizes = np.linalg.slogdet(slopes / _STEP)[1]
        return points, np.where(solved & np.isfinite(sizes), sizes, np.inf)

    def log_density(
        self,
        log_density: LogDensity,
        holds: Callable[[Floats], Bools] | None,
        random: np.random.Generator,
        good_error: float,
        wide: Floats | None = None,
    ) -> Estimate:
        """Of the differences at zero, counting only the points where `holds`."""

        def on_surface(coordinates: Floats) -> Floats:
            points, sizes = self.points(coordinates)
            kept, result = np.isfinite(sizes), np.full(len(points), -np.inf)
            kept &= holds(points) if holds else True
            result[kept] = log_density(points[kept]) - sizes[kept]
            return result

        start = self.start
        if holds and (obey := holds(self.points(start)[0])).sum() > 10 * start.shape[1]:
            start = start[obey]
        return log_integral(on_surface, start, random, good_error, wide)

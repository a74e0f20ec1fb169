"""The quadrature engine for a user's own multinomial model with two parameters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit, gammaln, log_expit, xlogy

from igmstan._support.arrays import Floats, Ints
from igmstan._support.seeds import random_stream, resolve_seed
from igmstan._support.text import format_table
from igmstan.errors import AccuracyError, InputError
from igmstan.inference.two_parameter.exact import tail_probabilities
from igmstan.inference.two_parameter.quadrature.draws import draw_logits
from igmstan.inference.two_parameter.quadrature.fisher import log_root_information
from igmstan.inference.two_parameter.quadrature.integrate import Integral, integrate
from igmstan.inference.two_parameter.quadrature.joint import REGION_LEVELS, Posterior, Region
from igmstan.inference.two_parameter.quadrature.lattice import SMOOTH
from igmstan.inference.two_parameter.quadrature.surface import Surface
from igmstan.models.domain import Domain
from igmstan.options import DEFAULT_LEVEL, check_choice, check_level, check_whole
from igmstan.selections.data import MAX_N, as_numbers, check_whole_counts

Cells = Callable[[Floats, Floats], Sequence[ArrayLike]]
_DOMAINS = {"square": Domain(None), "triangle": Domain(1.0)}
# Nearer to an edge than this logit, a formula such as 1 - x has too few digits left.
_REACH = 30.0
_SLOPE_REACH = 20.0
_STEP = 1e-3
_ROUNDED_ZERO = 1e-30
# How fast the density grows towards an edge is measured between these logits.
_NEAR, _NEARER = 11.0, 13.0


@dataclass(frozen=True, repr=False)
class MultinomialFit:
    """The exact posterior of a user's model."""

    counts: Ints
    prior: str
    names: tuple[str, str]
    level: float
    _posterior: Posterior = field(repr=False)

    def summary(self) -> pd.DataFrame:
        """A row for each parameter: its median as the estimate, lower, upper, sd and mean."""
        summaries = self._posterior.summaries
        lower, upper, median = summaries.quantiles[0, :2].T
        columns = {"estimate": median, "lower": lower, "upper": upper}
        columns |= {"sd": summaries.sd[0, :2], "mean": summaries.mean[0, :2]}
        return pd.DataFrame(columns, index=pd.Index(self.names, name="parameter"))

    @property
    def log_marginal_likelihood(self) -> float:
        """With the multinomial coefficient. An improper prior has none."""
        if self.prior == "haldane":
            raise InputError(
                "Haldane's prior is improper: its scale is arbitrary, so it gives no marginal "
                "likelihood and no Bayes factor. Use 'uniform' or 'jeffreys' for those."
            )
        coefficient = gammaln(self.counts.sum() + 1) - gammaln(self.counts + 1).sum()
        return self._posterior.log_total + float(coefficient)

    @property
    def numerical_error(self) -> float:
        """A cautious estimate of the log marginal likelihood's error."""
        return self._posterior.error

    def density(self, first: ArrayLike, second: ArrayLike) -> Floats:
        """The joint posterior density; 0 outside the domain."""
        return self._posterior.density(first, second)

    def joint_mode(self) -> tuple[float, float]:
        """Where the joint density is highest. One that grows without bound is refused."""
        if _grows_towards_an_edge(self._posterior):
            raise InputError(
                f"Under the prior '{self.prior}' the density is unbounded at an edge, so no joint "
                "mode exists. Use summary() or regions()."
            )
        return self._posterior.joint_mode()

    def regions(self, levels: Sequence[float] = REGION_LEVELS) -> dict[float, Region]:
        """Joint highest-density regions, by level."""
        return self._posterior.regions(levels)

    def draws(self, draws: int = 4000, *, seed: int | None = None) -> pd.DataFrame:
        """Independent draws of the two parameters."""
        size = check_whole("draws", draws, 1, 10_000_000)
        random = random_stream(resolve_seed(seed), "multinomial")
        x, y = draw_logits(self._posterior.integral, size, random).T
        second = self._posterior.surface.domain.second(x, y)[0]
        return pd.DataFrame(np.column_stack([expit(x), second]), columns=list(self.names))

    def __repr__(self) -> str:
        table = format_table(self.summary()).rename_axis(None).to_string()
        return (
            f"Multinomial model: counts {self.counts.tolist()}, {self.prior} prior\n\n{table}\n\n"
            f"Estimates are medians, with {100 * self.level:g}% equal-tailed intervals."
        )


def fit_multinomial(
    cells: Cells,
    counts: ArrayLike,
    *,
    prior: str = "uniform",
    domain: str = "square",
    names: tuple[str, str] = ("theta1", "theta2"),
    level: float = DEFAULT_LEVEL,
) -> MultinomialFit:
    """Find the exact posterior of a multinomial model whose two parameters are rates.

    Args:
        cells: from two arrays of parameter values to a list with each cell's probability. It must
            be smooth, and the probabilities must sum to 1.
        counts: the observed count of each cell.
        prior: "uniform", "jeffreys" or "haldane".
        domain: "square" if each parameter is free in (0, 1); "triangle" if their sum is below 1.
        names: the parameters' names.
        level: the probability of the equal-tailed intervals.
    """
    observed = as_numbers("counts", counts)
    if observed.ndim != 1 or len(observed) < 2:
        raise InputError("counts must be a list with a count for each of two or more cells.")
    check_whole_counts(observed[:, None], ["the count"], lambda cell: f"Cell {cell + 1}")
    check_whole("The total count", int(observed.sum()), 0, MAX_N)
    check_choice("prior", prior, ("uniform", "jeffreys", "haldane"))
    model = _Model(cells, _DOMAINS[check_choice("domain", domain, _DOMAINS)], len(observed))
    model.check(observed)
    level = check_level(level)

    weights = np.append(observed, 1)
    ceiling = xlogy(observed, observed / max(observed.sum(), 1)).sum()
    surface = model.surface(prior)
    if prior == "haldane":
        _refuse_if_improper(*integrate(surface, weights[None], np.array([ceiling])))
    posterior = Posterior(surface, weights, ceiling, tail_probabilities(level, median=True))
    model.refuse_if_floored(posterior.integral, observed)
    return MultinomialFit(observed.astype(np.int64), prior, names, level, posterior)


def _grows_towards_an_edge(posterior: Posterior) -> bool:
    """Near an edge or a corner each cell and the prior go as a power of the distance from it."""
    surface = posterior.surface
    directions = np.array([(i, j) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j])
    starts = np.array([(x, y) for x in (-1.3, 0.2, 1.1) for y in (-0.9, 0.3, 1.4)])

    def log_terms(distance: float) -> Floats:
        x, y = (starts + distance * directions[:, None]).T
        terms = surface.terms(x, y)
        terms[..., -1] -= surface.domain.log_jacobian(x, y)
        return terms

    powers = (log_terms(_NEARER) - log_terms(_NEAR)) / (_NEARER - _NEAR)
    # A cell that levels off has the power 0, however large the count that multiplies it.
    return bool((np.where(np.abs(powers) < 0.02, 0, powers) @ posterior.weights > 0.02).any())


def _refuse_if_improper(integral: Integral) -> None:
    if (integral.margins * (np.abs(integral.lattice.logits) > _REACH)).sum() > 1e-6:
        raise InputError(
            "With Haldane's prior this posterior is improper: the likelihood does not fall to zero "
            "on every edge. Use 'uniform' or 'jeffreys'."
        )


@dataclass(frozen=True)
class _Model:
    cells: Cells
    domain: Domain
    size: int

    def probabilities(self, x: Floats, y: Floats) -> Floats:
        x, y = np.broadcast_arrays(np.clip(x, -_REACH, _REACH), np.clip(y, -_REACH, _REACH))
        values = self.cells(expit(x), self.domain.second(x, y)[0])
        return np.stack([np.broadcast_to(cell, x.shape) for cell in values], axis=-1, dtype=float)

    def check(self, counts: Floats) -> None:
        x, y = (axis.ravel() for axis in np.meshgrid(*[np.linspace(-4, 4, 9)] * 2))
        values = self.probabilities(x, y)
        if values.shape[-1] != self.size:
            raise InputError(f"cells returns {values.shape[-1]} cells for {self.size} counts.")
        valid = (values >= -1e-12).all(axis=1) & (np.abs(values.sum(axis=1) - 1) < 1e-9)
        if not valid.all():
            at = valid.argmin()
            raise InputError(
                f"At ({expit(x[at]):.3g}, {self.domain.second(x, y)[0][at]:.3g}) cells returns "
                f"{values[at].round(4).tolist()}, but probabilities must be 0 or more and sum to "
                "1. If the two parameters must sum to less than 1, pass domain='triangle'."
            )
        if (impossible := (counts > 0) & np.isinf(self._smallest)).any():
            cell = impossible.argmax()
            raise InputError(
                f"Cell {cell + 1} has a count of {counts[cell]:.0f}, but its probability is 0 "
                "everywhere. The model cannot produce these data, so it has no posterior."
            )

    @cached_property
    def _smallest(self) -> Floats:
        """Each cell's smallest positive probability, out to the edges."""
        values = self.probabilities(*np.meshgrid(*[np.linspace(-_REACH, _REACH, 121)] * 2))
        smallest: Floats = np.where(values > 0, values, np.inf).min(axis=(0, 1))
        return smallest

    def refuse_if_floored(self, integral: Integral, counts: Floats) -> None:
        """The stand-in for a zero must not have shaped the posterior."""
        logits = integral.lattice.logits
        values = self.probabilities(logits[:, 0, :, None], logits[:, 1, None, :])
        if integral.mass[(values[..., counts > 0] <= 0).any(axis=-1)].sum() > 1e-6:
            raise AccuracyError(
                "Where this posterior lies, a cell with a count has a probability too small to "
                "compute, so there is no answer."
            )

    def surface(self, prior: str) -> Surface:
        """The normalised prior, unless it is Haldane's."""
        if prior == "haldane":
            return self._surface(self._log_haldane)
        log_prior = self._log_jeffreys if prior == "jeffreys" else self.domain.log_jacobian
        if log_prior(*np.meshgrid([-1.3, 0.2, 1.1], [-0.9, 0.3, 1.4])).max() < -15:
            raise InputError(
                "The cells do not identify both parameters, so Jeffreys' prior does not exist."
            )
        no_data = np.eye(self.size + 1)[-1:]
        (whole,) = integrate(self._surface(log_prior), no_data, np.zeros(1), SMOOTH / 4)
        return self._surface(lambda x, y: log_prior(x, y) - whole.log_total[0])

    def _surface(self, log_prior: Callable[[Floats, Floats], Floats]) -> Surface:
        def terms(x: Floats, y: Floats) -> Floats:
            # A zero is a rounded difference or an underflow, and needs a logarithm all the same.
            values = self.probabilities(x, y)
            stand_in = np.minimum(self._smallest, _ROUNDED_ZERO)
            log_cells = np.log(np.where(values > 0, values, stand_in))
            return np.concatenate([log_cells, log_prior(x, y)[..., None]], axis=-1)

        return Surface(terms, self.domain)

    def _log_haldane(self, x: Floats, y: Floats) -> Floats:
        second, complement = self.domain.second(x, y)
        rates = log_expit(x) + log_expit(-x) + np.log(second) + np.log(complement)
        return self.domain.log_jacobian(x, y) - rates

    def _log_jeffreys(self, x: Floats, y: Floats) -> Floats:
        """The slope of a cell over its root is twice the slope of its root."""
        near_x, near_y = (np.clip(z, -_SLOPE_REACH, _SLOPE_REACH) for z in (x, y))

        def root(dx: float, dy: float) -> Floats:
            return np.sqrt(np.maximum(self.probabilities(near_x + dx, near_y + dy), 0))

        slopes = (root(_STEP, 0) - root(-_STEP, 0), root(0, _STEP) - root(0, -_STEP))
        inside = log_root_information(slopes[0] / _STEP, slopes[1] / _STEP)
        # Further out it falls as it does for a plain rate.
        return np.asarray(inside - (np.abs(x - near_x) + np.abs(y - near_y)) / 2)

"""Each condition's likelihood with its own a and c integrated out.

One lattice for each condition, wide enough for every draw of the population, turns each draw's
integral into (weights along a) · lattice · (weights along c).
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from igmstan._support.arrays import Floats, Ints
from igmstan._support.cpus import available_cpus, single_threaded_blas
from igmstan.inference.regression.modes import POOR_FIT
from igmstan.inference.regression.population import Population
from igmstan.models.model import Model, TwoParameterModel, two_parameter
from igmstan.selections.data import Selections
from .quadrature.integrate import SMOOTH, Integral, integrate
from .quadrature.lattice import SIDE, Surface, node_logits

# The trapezoid rule needs a normal at least this many cells wide.
_NARROWEST = 0.97
_WEIGHTS_AT_ONCE = 60_000
_CONDITIONS_AT_ONCE = 32
# Of the log of each condition's integral, which no sampling error shows.
ERROR_PER_CONDITION = 5e-5


@lru_cache(maxsize=2)
def _surface(model: TwoParameterModel) -> Surface:
    """The normal prior is in the weights, so all conditions and fits share one surface."""

    def terms(x: Floats, y: Floats) -> Floats:
        theta = np.stack(np.broadcast_arrays(x, y), axis=-1)
        # Both signs, since the engine's weights must not be negative.
        normal = [theta, -theta, -(theta**2) / 2, np.zeros_like(theta[..., :1])]
        return np.concatenate([model.family.terms(model.log_cells(theta)), *normal], axis=-1)

    return Surface(terms, model.domain)


def under_normal_priors(
    model: Model, counts: Floats, n: Floats, mean: Floats, sd: Floats, smooth: float = SMOOTH
) -> Iterator[Integral]:
    """Integrate each likelihood times exp(x·mean/sd² − x²/2sd²) over both logits."""
    surface, pull = _surface(two_parameter(model, "Integrating the conditions out")), mean / sd**2
    prior = [np.maximum(pull, 0), np.maximum(-pull, 0), sd**-2.0, np.ones(len(n))]
    ceiling = model.family.saturated_kernel(counts, n) + (pull * mean).sum(axis=1) / 2
    return integrate(surface, np.column_stack([counts, n, *prior]), ceiling, smooth)


@dataclass(frozen=True)
class Likelihood:
    """The data as a hierarchical model sees them, with their design's `matrix`."""

    data: Selections
    matrix: Floats
    design_effect: float

    def integrated(self, population: Population) -> Floats:
        """log p(a condition's counts | population), by the population's axes and then condition."""
        by_condition = self._for_each(
            population, lambda rows, grid, *normal: [grid.integrals(*normal)] * len(rows)
        ).T
        family = population.model.family
        by_condition += family.log_coefficients(*self.data.effective(self.design_effect))
        return by_condition.reshape(*population.sigma.shape[:-1], -1)

    def total(self, population: Population) -> Floats:
        """The same for all conditions."""
        return np.asarray(self.integrated(population).sum(axis=-1))

    def draw_conditions(self, population: Population, random: np.random.Generator) -> Floats:
        """Logits by the population's axes, condition and parameter."""
        streams = random.spawn(len(self.data))
        by_condition = self._for_each(
            population,
            lambda rows, grid, *normal: [grid.draws(*normal, streams[row]) for row in rows],
            fine=True,
        )
        return np.moveaxis(by_condition, -1, 0).reshape(*population.sigma.shape[:-1], -1, 2)

    def _for_each(
        self,
        population: Population,
        task: Callable[[Ints, "_Grid", Floats, Floats], list[Floats]],
        *,
        fine: bool = False,
    ) -> Floats:
        """`task` gets alike conditions' rows and grid, and means and SDs by parameter and draw."""
        data = self.data
        table = np.c_[*data.effective(self.design_effect), self.matrix]
        distinct, kind = np.unique(table, axis=0, return_inverse=True)
        alike = np.split(np.argsort(kind, kind="stable"), np.cumsum(np.bincount(kind)))
        counts, sizes, design = np.hsplit(distinct, [len(data.cells), len(data.cells) + 1])
        n, sigmas = sizes[:, 0], np.ascontiguousarray(population.sigma.reshape(-1, 2).T)
        chunks = np.array_split(np.arange(len(n)), -(-len(n) // _CONDITIONS_AT_ONCE))

        def means_at(rows: Ints) -> Floats:
            means = population.means(design[rows]).reshape(-1, len(rows), 2)
            return np.ascontiguousarray(np.moveaxis(means, 0, -1))

        centre, reach = np.empty((2, len(n), 2))
        for rows in chunks:
            centre[rows] = np.median(means := means_at(rows), axis=2)
            reach[rows] = np.quantile(np.hypot(means - centre[rows, :, None], sigmas), 0.99, axis=2)
        # A normal narrower than the cells needs the likelihood between nodes, so finer cells.
        vanishing = (np.quantile(sigmas, 0.05, axis=1) < 0.55 * reach.max(axis=0)).any()
        smooth = SMOOTH / (6 if vanishing or fine else 1.5)
        results: dict[int, Floats] = {}

        def fill(rows: Ints) -> None:
            means = means_at(rows)
            for integral in under_normal_priors(
                population.model, counts[rows], n[rows], centre[rows], reach[rows], smooth
            ):
                for owner, place in enumerate(integral.lattice.rows):
                    row = rows[place]
                    grid = _Grid(integral, owner, centre[row], reach[row])
                    found = task(alike[row], grid, means[place], sigmas)
                    results.update(zip(alike[row], found, strict=True))

        population.model.log_cells(centre[:1])  # makes any table, before the threads start
        with single_threaded_blas(), ThreadPoolExecutor(available_cpus()) as pool:
            list(pool.map(fill, chunks))
        return np.array([results.pop(row) for row in range(len(data))])


class _Axis(NamedTuple):
    """Nodes, their cells' widths, and the log of the wide normal that shaped the lattice."""

    logits: Floats
    widths: Floats
    wide: Floats


class _Grid:
    """One condition's lattice as a matrix, in which each draw's normal replaces the wide one."""

    def __init__(self, integral: Integral, owner: int, centre: Floats, reach: Floats) -> None:
        lattice = integral.lattice
        own = lattice.owner == owner
        self.axes, places = [], []
        for axis in (0, 1):
            strips, strip = np.unique(lattice.block[own, axis], return_inverse=True)
            level = lattice.level[owner, axis, None]
            logits, widths = (values.ravel() for values in node_logits(level, strips))
            wide = logits * (centre[axis] - logits / 2) / reach[axis] ** 2
            self.axes.append(_Axis(logits, widths, wide))
            places.append(SIDE * strip[:, None] + np.arange(SIDE))
        rows, columns = np.broadcast_arrays(places[0][:, :, None], places[1][:, None, :])
        sparse = csr_array((integral.mass[own].ravel(), (rows.ravel(), columns.ravel())))
        # A long diagonal ridge would not fit in a dense matrix.
        self.mass = sparse.toarray() if np.prod(sparse.shape) < 20 * sparse.nnz else sparse
        self.log_total = float(integral.log_total[owner])

    def _in_parts(self, means: Floats, sigmas: Floats) -> Iterator[list["_Normal"]]:
        step = max(_WEIGHTS_AT_ONCE // max(self.mass.shape), 1)
        for start in range(0, means.shape[1], step):
            part = slice(start, start + step)
            yield [_Normal(own, means[k, part], sigmas[k, part]) for k, own in enumerate(self.axes)]

    def integrals(self, means: Floats, sigmas: Floats) -> Floats:
        """The log of the kernel's integral under each draw's normal."""
        parts = []
        for a, c in self._in_parts(means, sigmas):
            total = np.einsum("ij,ij->i", a.narrowed_weights() @ self.mass, c.narrowed_weights())
            parts.append(np.log(np.maximum(total, 1e-300)) + a.log_scale + c.log_scale)
        return np.asarray(np.concatenate(parts) + self.log_total)

    def draws(self, means: Floats, sigmas: Floats, random: np.random.Generator) -> Floats:
        """A point for each draw's normal: a node along a, and then one along c given that."""
        parts = []
        for a, c in self._in_parts(means, sigmas):
            row = _pick(a.weights * (c.weights @ self.mass.T), random)
            chosen = np.arange(self.mass.shape[0]) == row[:, None]
            column = _pick(c.weights * (chosen * 1.0 @ self.mass), random)
            parts.append([a.within(row, random), c.within(column, random)])
        return np.concatenate(parts, axis=1, dtype=np.float32)


def _pick(weights: Floats, random: np.random.Generator) -> Ints:
    """A column of each row, in proportion to its weight."""
    cumulative = np.cumsum(weights, axis=1)
    return np.asarray((cumulative < random.random((len(weights), 1)) * cumulative[:, -1:]).sum(1))


class _Normal:
    """Each draw's normal density over the wide one, by draw and node, without `log_scale`.

    A normal narrower than a cell is widened to `sd`, since the nodes would miss it.
    """

    def __init__(self, axis: _Axis, mean: Floats, sigma: Floats) -> None:
        self.axis, self.mean, self.sigma = axis, mean, sigma
        self.sd = np.maximum(sigma, _NARROWEST * np.interp(mean, axis.logits, axis.widths))
        self._squares = np.subtract.outer(mean, axis.logits)
        self._squares *= (1 / self.sd)[:, None]
        np.square(self._squares, out=self._squares)
        log_weights = -0.5 * self._squares
        log_weights -= axis.wide
        top = log_weights.max(axis=1)
        log_weights -= top[:, None]
        self.weights = np.exp(np.maximum(log_weights, -300, out=log_weights), out=log_weights)
        self.log_scale = top - np.log(self.sd * np.sqrt(2 * np.pi))

    def narrowed_weights(self) -> Floats:
        """For an integral: Hermite terms take the added variance out again."""
        narrow, weights = self.sd > self.sigma, self.weights
        s, added = self._squares[narrow], (1 - (self.sigma / self.sd) ** 2)[narrow, None]
        sixth = (((s - 15) * s + 45) * s - 15) / 48
        fourth = ((s - 6) * s + 3) / 8
        weights[narrow] *= 1 - added * ((s - 1) / 2 - added * (fourth - added * sixth))
        return weights

    def within(self, node: Ints, random: np.random.Generator) -> Floats:
        """A point in each node's cell. Where the normal was widened, the point is pulled back."""
        width = self.axis.widths[node]
        point = self.axis.logits[node] + width * (random.random(len(node)) - 0.5)
        widened, spread = self.sd > self.sigma, np.hypot(self.sd, width / 12**0.5)
        shrinkage = np.where(widened, self.sigma / spread, 1)
        return np.asarray(self.mean + (point - self.mean) * shrinkage)


_FAR_IN_SDS = 6
_MISSED_MASS = 0.002
# A missed mode would have widened the spreads, so they are taken from high in their posterior.
_SPREAD_QUANTILE = 0.9


def conditions_with_missed_modes(
    likelihood: Likelihood, population: Population, logits: Floats, misfit: Floats
) -> list[str]:
    """R-hat cannot see a mode that every chain missed. Quadrature at a fixed population can.

    `logits` is by draw, condition and parameter, and `misfit` is each condition's mean G².
    """
    data, suspects = likelihood.data, np.flatnonzero(misfit > POOR_FIT)
    if not suspects.size:
        return []
    centre = np.median(population.means(likelihood.matrix[suspects]), axis=(0, 1))
    spread = np.quantile(population.sigma, _SPREAD_QUANTILE, axis=(0, 1))
    counts, n = (values[suspects] for values in data.effective(likelihood.design_effect))
    mean, sd = logits.mean(axis=0, dtype=float), logits.std(axis=0, dtype=float)
    missed = []
    with single_threaded_blas():
        for integral in under_normal_priors(
            population.model, counts, n, centre, np.broadcast_to(spread, centre.shape)
        ):
            lattice = integral.lattice
            rows = suspects[lattice.rows][lattice.owner]
            far = np.abs(lattice.logits - mean[rows, :, None]) > _FAR_IN_SDS * sd[rows, :, None]
            far_mass = lattice.total((integral.margins * far).sum(axis=2)).max(axis=1)
            missed += list(suspects[lattice.rows][far_mass > _MISSED_MASS])
    return [data.distinct_labels[row] for row in sorted(missed)]

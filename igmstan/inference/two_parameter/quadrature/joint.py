"""One data set's exact joint posterior: its density, mode, regions and independent draws."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import expit

from igmstan._support.arrays import ArrayLike, Bools, Floats
from igmstan._support.cpus import single_threaded_blas
from igmstan.options import check_level
from .integrate import SMOOTH, Integral, integrate
from .lattice import SIDE, Surface, warp
from .summaries import summarise

REGION_LEVELS = (0.5, 0.9, 0.95, 0.99)
_OUTLINE_NODES = 400
# How fast the density grows towards an edge is measured between these logits.
_NEAR, _NEARER = 11.0, 13.0


def log_joint_density(
    surface: Surface, weights: Floats, log_total: Floats | float, x: Floats, y: Floats
) -> Floats:
    """Of the model's two parameters, at logits. There may be a row of `weights` for each point."""
    on_logits: Floats = np.einsum("...i,...i", surface.terms(x, y), weights) - log_total
    return on_logits - surface.domain.log_jacobian(x, y)


class Posterior:
    """`summaries` has one row. `log_total` lacks the likelihood's constant."""

    def __init__(
        self, surface: Surface, weights: Floats, ceiling: float, probabilities: Floats
    ) -> None:
        self.surface, self.weights, self.ceiling = surface, weights, np.array([ceiling])
        with single_threaded_blas():
            *_, last = summarise(surface, weights[None], self.ceiling, probabilities)
        _, self.summaries, self.integral = last
        self.log_total = float(self.integral.log_total[0])

    def _log_density(self, x: Floats, y: Floats) -> Floats:
        return log_joint_density(self.surface, self.weights, self.log_total, x, y)

    def _at_nodes(self, integral: Integral) -> tuple[Floats, Floats, Floats]:
        logits = integral.lattice.logits
        x, y = np.broadcast_arrays(logits[:, 0, :, None], logits[:, 1, None, :])
        return x.ravel(), y.ravel(), self._log_density(x, y).ravel()

    def density(self, first: ArrayLike, second: ArrayLike) -> Floats:
        """The joint density of the model's two parameters; 0 outside its domain."""
        points = np.broadcast_arrays(np.asarray(first, float), np.asarray(second, float))
        x, y = self.surface.domain.logits(*points)
        inside = np.isfinite(x) & np.isfinite(y)
        log_density = self._log_density(np.where(inside, x, 0), np.where(inside, y, 0))
        return np.exp(np.where(inside, log_density, -np.inf))

    def grows_towards_an_edge(self) -> bool:
        """Near an edge or a corner each cell and the prior go as a power of the distance to it."""
        directions = np.array([(i, j) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j])
        starts = np.array([(x, y) for x in (-1.3, 0.2, 1.1) for y in (-0.9, 0.3, 1.4)])

        def log_terms(distance: float) -> Floats:
            x, y = (starts + distance * directions[:, None]).T
            terms = self.surface.terms(x, y)
            terms[..., -1] -= self.surface.domain.log_jacobian(x, y)
            return terms

        powers = (log_terms(_NEARER) - log_terms(_NEAR)) / (_NEARER - _NEAR)
        # A cell that levels off has the power 0, however large the count that multiplies it.
        return bool((np.where(np.abs(powers) < 0.02, 0, powers) @ self.weights > 0.02).any())

    def joint_mode(self) -> tuple[float, float]:
        """Where the density is highest, from the best node of each of several distant areas."""
        from scipy.optimize import minimize

        def depth(at: Floats) -> float:
            return -float(self._log_density(*np.clip(at, -150, 150)[:, None])[0])

        x, y, log_density = self._at_nodes(self.integral)
        nodes, peaks = np.column_stack([x, y]), []
        step = np.sqrt(np.cov(nodes.T, aweights=self.integral.mass.ravel(), ddof=0).diagonal())
        for _ in range(3):
            start = nodes[log_density.argmax()]
            simplex = start + np.vstack([[0, 0], np.diag(step / 10)])
            options: Any = {"initial_simplex": simplex, "xatol": 1e-5, "fatol": 1e-9}
            peaks.append(minimize(depth, start, method="Nelder-Mead", options=options))
            log_density[(np.abs(nodes - start) < step).all(axis=1)] = -np.inf
        best_x, best_y = min(peaks, key=lambda peak: peak.fun).x[:, None]
        return expit(best_x).item(), self.surface.domain.second(best_x, best_y)[0].item()

    def regions(self, levels: Sequence[float]) -> dict[float, "Region"]:
        """Highest-density regions, from a lattice fine enough to place them within about 0.002."""
        from contourpy import contour_generator

        levels = [check_level(level) for level in levels]
        fine = self.integral
        for finer in (16, 256):
            if (fine.mass**2).sum() > 2e-4:
                (fine,) = integrate(self.surface, self.weights[None], self.ceiling, SMOOTH / finer)
        x, y, log_density = self._at_nodes(fine)
        order = np.argsort(-log_density)
        mass = fine.mass.ravel()[order]
        thresholds = np.interp(levels, np.cumsum(mass) - mass / 2, log_density[order])

        near = log_density > thresholds.min() - 3
        lines = [np.unique(logits[near]) for logits in (x, y)]
        spaced = (np.quantile(line, np.linspace(0, 1, _OUTLINE_NODES)) for line in lines)
        grid_x, grid_y = np.meshgrid(*spaced)
        height = self._log_density(grid_x, grid_y)
        second = self.surface.domain.second(grid_x, grid_y)[0]
        contours = contour_generator(expit(grid_x), second, height, fill_type="OuterOffset")
        regions = {}
        for level, threshold in zip(levels, thresholds, strict=True):
            filled = contours.filled(threshold, np.inf)
            rings = [np.split(points, ends[1:-1]) for points, ends in zip(*filled, strict=True)]
            outlines = [ring for piece in rings for ring in piece]
            regions[level] = Region(level, float(np.exp(threshold)), outlines, self)
        return regions


@dataclass(frozen=True)
class Region:
    """The smallest area that holds `level` of the joint posterior.

    Attributes:
        density: the joint density on its boundary.
        outlines: closed curves, each an array of points with a column for each parameter.
    """

    level: float
    density: float
    outlines: list[Floats] = field(repr=False)
    _posterior: Posterior = field(repr=False)

    def contains(self, first: ArrayLike, second: ArrayLike) -> Bools:
        """Whether points, such as (a, b), are in the region."""
        return self._posterior.density(first, second) >= self.density


# Cells that bend more sharply than this hold no mass to speak of.
_SHARPEST = 2.0


def draw_logits(integral: Integral, size: int, random: np.random.Generator) -> Floats:
    """`size` × 2 logits from a single posterior.

    Within a cell the log density is taken as its node's quadratic: a tilted draw, then rejection.
    Uniform jitter would add a twelfth of the cell's squared width to the variance.
    """
    slopes = np.gradient(integral.log_mass, axis=(1, 2), edge_order=2)
    xx, xy = np.gradient(slopes[0], axis=(1, 2), edge_order=2)
    yy = np.gradient(slopes[1], axis=2, edge_order=2)
    bends = np.clip(np.stack([xx, xy, yy]).reshape(3, -1), -_SHARPEST, _SHARPEST)
    tilt = np.clip(np.reshape(slopes, (2, -1)), -12, 12)
    tilt[np.abs(tilt) < 1e-5] = 1e-5
    ceiling = (np.maximum(bends[0], 0) + 2 * np.abs(bends[1]) + np.maximum(bends[2], 0)) / 8
    weight = integral.mass.ravel() * (np.sinh(tilt / 2) / tilt).prod(axis=0) * np.exp(ceiling)
    cumulative, rise = np.cumsum(weight), np.expm1(tilt)

    accepted, wanted = [], size
    while wanted > 0:
        uniform = random.random((4, int(1.15 * wanted) + 20))
        node = np.searchsorted(cumulative, uniform[0] * cumulative[-1])
        offset = np.log(1 + uniform[1:3] * rise.take(node, axis=1)) / tilt.take(node, axis=1) - 0.5
        dx, dy = offset
        xx, xy, yy = bends.take(node, axis=1)
        kept = np.log(1 - uniform[3]) < (xx * dx**2 + yy * dy**2) / 2 + xy * dx * dy - ceiling[node]
        block, *within = np.unravel_index(node, integral.mass.shape)
        position = SIDE * integral.lattice.block[block] + (np.array(within) + 0.5 + offset).T
        accepted.append(position[kept])
        wanted -= int(kept.sum())
    return warp(np.concatenate(accepted)[:size], integral.lattice.level[0])[0]

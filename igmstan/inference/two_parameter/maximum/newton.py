"""Newton's method in two dimensions, for many independent problems side by side."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from igmstan._support.arrays import Counts, Floats, Ints
from igmstan.models.families import CARD_COUNTS
from igmstan.models.spline import Table

_LONGEST_STEP = 4.0
_SHORTEST_STEP = 1e-10
_MOST_STEPS = 3000


class Expansion(NamedTuple):
    """A function at points: value (P), gradient (P × 2), and Hessian as xx, xy, yy (P × 3)."""

    value: Floats
    gradient: Floats
    hessian: Floats


def _outer(u: Floats) -> Floats:
    """The outer product of gradients with themselves, laid out like a Hessian."""
    return u[:, [0, 0, 1]] * u[:, [0, 1, 1]]


def inverse_form(hessian: Floats, u: Floats) -> Floats:
    """uᵀ (−H)⁻¹ u: the variance of a function with gradient u. NaN unless H is at a maximum."""
    xx, xy, yy = -hessian.T
    determinant = xx * yy - xy**2
    numerator = yy * u[:, 0] ** 2 - 2 * xy * u[:, 0] * u[:, 1] + xx * u[:, 1] ** 2
    form: Floats = numerator / np.where((xx > 0) & (determinant > 0), determinant, np.nan)
    return form


def expand_log_kernel(table: Table, counts: Counts, n: Counts, points: Floats) -> Expansion:
    """The log kernel of each data set at its own (logit a, logit c)."""
    derivatives = table.derivatives(points[:, 0], points[:, 1], 2)
    log_odds = derivatives[:, 0, 0]
    probability = expit(log_odds)
    expected = n[:, None] * probability
    slopes = derivatives[:, [1, 0], [0, 1]]
    residual, information = counts - expected, expected * (1 - probability)
    return Expansion(
        CARD_COUNTS.log_kernel(counts, n, log_odds),
        np.einsum("pik,pk->pi", slopes, residual),
        np.einsum("pik,pk->pi", derivatives[:, [2, 1, 0], [0, 1, 2]], residual)
        - np.einsum("pik,pk->pi", _outer(slopes), information),
    )


def climb(
    objective: Callable[[Floats, Ints], Expansion], start: Floats, tolerance: float
) -> tuple[Floats, Floats]:
    """Return local maxima and their values. `objective` takes points and their problems' numbers.

    A problem ends when a step promises less than `tolerance`.
    """
    points = start.copy()
    active = np.arange(len(points))
    here = objective(points, active)
    radius = np.ones(len(points))
    for _ in range(_MOST_STEPS):
        step, length, promise = _step(here.gradient[active], here.hessian[active], radius[active])
        going = (promise > tolerance) & (length > _SHORTEST_STEP)
        active, step, length = active[going], step[going], length[going]
        if not active.size:
            break
        trial = objective(points[active] + step, active)
        better = trial.value > here.value[active]
        moved = active[better]
        points[moved] += step[better]
        for kept, new in zip(here, trial, strict=True):
            kept[moved] = new[better]
        radius[active] = np.where(better, np.minimum(3 * radius[active], _LONGEST_STEP), length / 3)
    return points, here.value


def _step(gradient: Floats, hessian: Floats, radius: Floats) -> tuple[Floats, Floats, Floats]:
    """Go uphill along each principal axis, so that saddles and flat ridges do not stall."""
    xx, xy, yy = hessian.T
    angle = 0.5 * np.arctan2(2 * xy, xx - yy)
    cos, sin = np.cos(angle), np.sin(angle)
    axes = np.stack([cos, sin, -sin, cos], axis=1).reshape(-1, 2, 2)
    curvature = (xx + yy)[:, None] / 2 + np.hypot((xx - yy) / 2, xy)[:, None] * [1, -1]
    slope = np.einsum("pij,pj->pi", axes, gradient)
    newton = slope / (np.abs(curvature) + 1e-200)
    along = np.clip(newton, -radius[:, None], radius[:, None])
    step = np.einsum("pij,pi->pj", axes, along)
    return step, np.abs(along).max(axis=1), (slope * along).sum(axis=1)

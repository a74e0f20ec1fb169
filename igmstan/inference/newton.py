"""Newton's method within a trust region, for many small problems at once."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from igmstan._support.arrays import Floats, Ints

_LONGEST_STEP = 4.0
_SHORTEST_STEP = 1e-10
# A curvature below this share of the largest is rounding error.
FLAT = 1e-9


class Expansion(NamedTuple):
    """A function's value, gradient and Hessian at points. With two axes that is xx, xy and yy."""

    value: Floats
    gradient: Floats
    hessian: Floats


def climb(
    objective: Callable[[Floats, Ints], Expansion],
    start: Floats,
    tolerance: float,
    most_steps: int = 3000,
) -> tuple[Floats, Floats]:
    """Return local maxima and their values. `objective` takes points and their problems' numbers.

    A problem ends when a step promises less than `tolerance`.
    """
    points = start.copy()
    active = np.arange(len(points))
    here = objective(points, active)
    radius = np.ones(len(points))
    propose = _step if here.hessian.ndim == 2 else _step_in_many
    for _ in range(most_steps):
        step, length, promise = propose(here.gradient[active], here.hessian[active], radius[active])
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


def _step_in_many(
    gradient: Floats, hessian: Floats, radius: Floats
) -> tuple[Floats, Floats, Floats]:
    """The same with a full Hessian. It also leaves a saddle that has no slope, as an edge is."""
    curvature, axes = np.linalg.eigh(hessian)
    slope, reach = np.einsum("pij,pi->pj", axes, gradient), radius[:, None]
    flat = FLAT * np.abs(curvature).max(axis=1, keepdims=True) + 1e-7
    rising = np.where(curvature > 1000 * flat, curvature, 0)
    pushed = slope + np.copysign(rising * reach / 8, slope)
    along = np.clip(pushed / (np.abs(curvature) + flat), -reach, reach)
    promise = (slope * along + rising * along**2).sum(axis=1)
    return np.einsum("pij,pj->pi", axes, along), np.abs(along).max(axis=1), promise

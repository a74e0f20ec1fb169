"""Profile likelihood intervals: how far a, b and c range over the likelihood region.

Each end is pushed outward against a logarithmic barrier, so it never leaves the region, and it
runs off to infinity when the region touches an edge.
"""

import numpy as np
from scipy.special import chdtri, expit

from igmstan.arrays import Floats, Ints
from igmstan.maximum.newton import Expansion, climb, expand_log_kernel, inverse_form, outer
from igmstan.maximum.search import Maxima
from igmstan.parameters import PARAMETERS, b_and_complement
from igmstan.table import Table

# The barrier stops this share of the drop short of the boundary; a straight line does the rest.
_LAST_GAP = 0.01
_MOST_STAGES = 20


def expand_logits(points: Floats, parameter: Ints, epsilon: float) -> Expansion:
    """The logit of a, b or c (`parameter` 0, 1 or 2) at each (logit a, logit c)."""
    x, y = points.T
    a, not_a, c, not_c = expit(x), expit(-x), expit(y), expit(-y)
    b, not_b = b_and_complement(x, y, epsilon)
    da, dc = a * not_a / (b * not_b), c * not_c
    slope = np.column_stack([da * (not_c - epsilon), not_a * dc / (b * not_b)])
    bend = np.column_stack([slope[:, 0] * (not_a - a), -da * dc, slope[:, 1] * (not_c - c)])
    is_b = (parameter == 1)[:, None]
    return Expansion(
        np.choose(parameter, [x, np.log(b / not_b), y]),
        np.where(is_b, slope, parameter[:, None] == [0, 2]),
        is_b * (bend + (b - not_b)[:, None] * outer(slope)),
    )


def profile_intervals(
    table: Table, counts: Ints, n: Ints, maxima: Maxima, level: float
) -> dict[str, Floats]:
    """(lower, upper) of each parameter. A region in several pieces gives the range of them all."""
    drop = float(chdtri(1, 1 - level)) / 2
    floor = maxima.log_kernel - drop
    inside = (floor + 0.1 * drop)[:, None]
    grid_owner, node = np.nonzero(maxima.node_values > inside)
    peak_owner, slot = np.nonzero(maxima.peak_values > inside)
    owner = np.concatenate([grid_owner, peak_owner])
    points = np.concatenate([maxima.nodes[node], maxima.peaks[peak_owner, slot]])

    intervals = {}
    # b goes last: where its gradient vanishes, the ends of a and c are its only good starts.
    for parameters in ([0, 2], [1]):
        data_set, parameter, side = (
            index.ravel() for index in np.meshgrid(range(len(n)), parameters, [-1, 1])
        )
        start = np.concatenate([_outermost(owner, points, p, table.epsilon) for p in parameters])
        ends, reached = _push(
            table, counts[data_set], n[data_set], floor[data_set], drop, start, parameter, side
        )
        for number in parameters:
            intervals[PARAMETERS[number]] = ends[parameter == number].reshape(-1, 2)
        owner, points = np.concatenate([owner, data_set]), np.concatenate([points, reached])
    return intervals


def _outermost(owner: Ints, points: Floats, parameter: int, epsilon: float) -> Floats:
    """Each data set's points with the lowest and then the highest value of a parameter."""
    x, y = points.T
    value = (
        np.divide(*b_and_complement(x, y, epsilon)) if parameter == 1 else (x, y)[parameter // 2]
    )
    order = np.lexsort((value, owner))
    last = np.cumsum(np.bincount(owner)) - 1
    first = np.concatenate([[0], last[:-1] + 1])
    return np.asarray(points[order[np.column_stack([first, last]).ravel()]])


def _push(
    table: Table,
    counts: Ints,
    n: Ints,
    floor: Floats,
    drop: float,
    start: Floats,
    parameter: Ints,
    side: Ints,
) -> tuple[Floats, Floats]:
    """Return each end on the natural scale, and the last point on the way to it."""
    points = start.copy()
    edge = table.reach_a
    active = np.arange(len(n))
    likelihood = expand_log_kernel(table, counts, n, points)
    target = expand_logits(points, parameter, table.epsilon)
    standard_error = np.sqrt(inverse_form(likelihood.hessian, target.gradient))
    force = 2 / np.clip(np.nan_to_num(standard_error, nan=1), 1e-6, 1)

    def barrier(at: Floats, chosen: Ints) -> Expansion:
        rows = active[chosen]
        at = np.clip(at, -4 * edge, 4 * edge)
        likelihood = expand_log_kernel(table, counts[rows], n[rows], at)
        target = expand_logits(at, parameter[rows], table.epsilon)
        gap = likelihood.value - floor[rows]
        safe_gap = np.where(gap > 0, gap, 1)[:, None]
        pull = (side[rows] * force[rows])[:, None]
        slope = likelihood.gradient / safe_gap
        return Expansion(
            np.where(gap > 0, pull[:, 0] * target.value + np.log(safe_gap[:, 0]), -np.inf),
            (pull * target.gradient + slope) * (side[rows] * target.value < edge)[:, None],
            pull * target.hessian + likelihood.hessian / safe_gap - outer(slope),
        )

    ends = np.empty(len(n))
    for _ in range(_MOST_STAGES):
        points[active] = np.clip(climb(barrier, points[active], 0.02)[0], -4 * edge, 4 * edge)
        likelihood = expand_log_kernel(table, counts[active], n[active], points[active])
        target = expand_logits(points[active], parameter[active], table.epsilon)
        gap = likelihood.value - floor[active]
        ends[active] = target.value + side[active] / force[active]
        going = (gap > 1.5 * _LAST_GAP * drop) & (side[active] * target.value < edge)
        active = active[going]
        if not active.size:
            break
        force[active] *= np.minimum(gap[going] / (_LAST_GAP * drop), 10)
    return np.where(side * ends >= edge, side > 0, expit(ends)), points

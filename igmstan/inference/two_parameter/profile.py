"""Profile likelihood intervals: how far a, b and c range over the likelihood region.

The profile of a parameter is the highest log likelihood on the line where that parameter is fixed.
By Wilks's theorem, twice its fall from the maximum is χ² on 1 df. So an interval ends where the
root of that deviance equals the normal quantile z. The root is nearly linear in the parameter's
logit, which is why secants on it find the end in a few steps.

An end is followed outward along the ridge that it starts on. The whole line just beyond it is then
searched, since the region can have a second arm, and the end moves on if one is found.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, log_expit, ndtri

from igmstan._support.arrays import Counts, Floats, Ints
from igmstan.errors import AccuracyError
from igmstan.models.families import CARD_COUNTS
from igmstan.models.model import Domain
from igmstan.models.spline import Table

from .search import Expansion, Maxima, climb

_STEP = 2e-3
_PEAK_TOLERANCE = 2e-5
_GRID = 1.2 * np.sinh(np.linspace(-4, 4, 21))
# A corner's ridge crosses a line about where the two logits are equally far out.
_AROUND_RIDGE = np.array([-4.0, 0, 4])


def line_through(points: Floats, parameter: Ints, epsilon: float) -> tuple[Floats, Floats]:
    """The parameter's logit at each (logit a, logit c), and the point's place along its line."""
    x, y = points[..., 0], points[..., 1]
    b, not_b = Domain(epsilon).second(x, y)
    along_b = x + np.maximum(np.log1p(-epsilon) - log_expit(y), np.log(epsilon) - log_expit(-y))
    return np.choose(parameter, [x, np.log(b / not_b), y]), np.choose(parameter, [y, along_b, x])


def _on_b_line(logit_b: Floats, along: Floats, epsilon: float) -> tuple[Floats, Floats]:
    """`along` is the logit of a's share of the largest a that this b allows."""
    b, not_b = expit(logit_b), expit(-logit_b)
    largest = np.minimum(b / (1 - epsilon), not_b / epsilon)
    unused, room = largest * expit(-np.clip(along, -200, 200)), not_b - epsilon
    # (1 - a) c and (1 - a) (1 - c), in a form that does not cancel near an edge.
    below = np.maximum(-room, 0) / epsilon + unused * (1 - epsilon)
    above = np.maximum(room, 0) / (1 - epsilon) + unused * epsilon
    return np.log(largest / (below + above)) + log_expit(along), np.log(below / above)


@dataclass(frozen=True)
class Lines:
    """Lines on which a, b or c is constant, with a data set for each.

    A line is given by the logit of its `parameter` (0, 1 or 2), and a point on it by `along`.
    """

    table: Table
    counts: Counts
    n: Counts
    parameter: Ints

    def __getitem__(self, rows: Ints) -> "Lines":
        return Lines(self.table, self.counts[rows], self.n[rows], self.parameter[rows])

    def _log_kernel(self, logit: Floats, along: Floats) -> Floats:
        """`along` has several points for each line."""
        is_a, is_b = (self.parameter == 0)[:, None], self.parameter == 1
        x, y = np.where(is_a, logit[:, None], along), np.where(is_a, along, logit[:, None])
        x[is_b], y[is_b] = _on_b_line(logit[is_b, None], along[is_b], self.table.epsilon)
        return CARD_COUNTS.log_kernel(
            self.counts[:, None], self.n[:, None], self.table.log_odds(x, y)
        )

    def nearest_peak(self, logit: Floats, start: Floats) -> tuple[Floats, Floats]:
        """The place and the log kernel of the peak uphill of `start`."""

        def objective(points: Floats, rows: Ints) -> Expansion:
            around = points[:, :1] + [-_STEP, 0, _STEP]
            before, at, after = self[rows]._log_kernel(logit[rows], around).T
            gradient, hessian = np.zeros((len(rows), 2)), np.zeros((len(rows), 3))
            gradient[:, 0] = (after - before) / (2 * _STEP)
            hessian[:, 0] = (after - 2 * at + before) / _STEP**2
            return Expansion(at, gradient, hessian)

        peaks, values = climb(objective, np.column_stack([start, start]), _PEAK_TOLERANCE)
        return peaks[:, 0], values

    def highest_peak(self, logit: Floats) -> tuple[Floats, Floats]:
        """The same for the highest peak on the whole line."""
        size = np.abs(logit)[:, None]
        grid = np.broadcast_to(_GRID, (len(logit), len(_GRID)))
        along = np.sort(np.hstack([grid, _AROUND_RIDGE - size, _AROUND_RIDGE + size]))
        values = self._log_kernel(logit, along)
        padded = np.pad(values, [(0, 0), (1, 1)], constant_values=-np.inf)
        line, node = np.nonzero((values > padded[:, :-2]) & (values >= padded[:, 2:]))
        peaks, heights = self[line].nearest_peak(logit[line], along[line, node])
        best = np.lexsort((heights, line))[np.cumsum(np.bincount(line)) - 1]
        return peaks[best], heights[best]


# On the scale of the root of the deviance, which runs like a z-score.
_TOLERANCE = 2e-4
_MOST_STEPS, _MOST_ARMS = 200, 20


def profile_intervals(
    table: Table, counts: Counts, n: Counts, maxima: Maxima, logit_sd: Floats, level: float
) -> Floats:
    """Ends by data set, parameter and side. A region in several pieces gives the range of them all.

    `logit_sd`, by data set and parameter, only sets the first step, and may be NaN.
    """
    z = float(ndtri((1 + level) / 2))
    data_set, parameter, upper = np.indices((len(n), 3, 2)).reshape(3, -1)
    side, top = 2 * upper - 1, maxima.log_kernel[data_set]
    lines = Lines(table, counts[data_set], n[data_set], parameter)

    # Every piece of the region holds a peak, so start from the outermost peak inside it.
    logits, alongs = line_through(maxima.peaks[data_set], parameter[:, None], table.epsilon)
    roots = _root_deviance(top[:, None], maxima.peak_values[data_set])
    outermost = np.where(roots < z, side[:, None] * logits, -np.inf).argmax(axis=1)
    logit, along, root = (
        values[np.arange(len(top)), outermost] for values in (logits, alongs, roots)
    )
    step = np.fmin(z * logit_sd[data_set, parameter], 1)

    going = np.arange(len(top))
    for _ in range(_MOST_ARMS):
        start = (logit[going], along[going], root[going], step[going])
        logit[going] = _follow(lines[going], top[going], side[going], z, *start)
        going = going[np.isfinite(logit[going])]
        if going.size:
            along[going], heights = lines[going].highest_peak(logit[going])
            root[going] = _root_deviance(top[going], heights)
            going = going[root[going] < z - 10 * _TOLERANCE]
        if not going.size:
            return np.asarray(expit(logit).reshape(-1, 3, 2))
    raise AccuracyError("A profile interval could not be found.")


def _root_deviance(top: Floats, log_kernel: Floats) -> Floats:
    root: Floats = np.sqrt(2 * np.maximum(top - log_kernel, 0))
    return root


def _follow(
    lines: Lines,
    top: Floats,
    side: Ints,
    z: float,
    logit: Floats,
    along: Floats,
    root: Floats,
    step: Floats,
) -> Floats:
    """From inside the region to its boundary; infinite where the region reaches an edge."""
    inside, inside_root = side * logit, root
    outside, outside_root = np.full_like(top, np.inf), np.full_like(top, np.inf)
    ends, rows = np.empty_like(top), np.arange(len(top))
    trial = inside + step
    for number in range(_MOST_STEPS):
        peak, height = lines[rows].nearest_peak(side[rows] * trial, along)
        root = _root_deviance(top[rows], height)
        within, moved, rise = root < z, trial - inside, root - inside_root
        inside, inside_root = np.where(within, [trial, root], [inside, inside_root])
        outside, outside_root = np.where(within, [outside, outside_root], [trial, root])
        along = np.where(within, peak, along)

        # Until the boundary is bracketed, aim a little past it; then by secants, kept off the ends.
        bracketed = np.isfinite(outside)
        width = np.where(bracketed, outside - inside, 0)
        share = (z - inside_root) / (outside_root - inside_root)
        struggling = number > 5
        margin = 0.5 if struggling and number % 2 else 1e-3
        ahead = moved * np.clip(
            1.05 * (z - root) / np.maximum(rise, 1e-9), 2 if struggling else 1e-3, 4
        )
        at_edge = inside >= lines.table.reach_a
        done = (
            at_edge
            | (np.abs(root - z) < _TOLERANCE)
            | (bracketed & (width < 1e-13 + 1e-7 * step[rows]))
        )
        crossing = np.where(bracketed, inside + share * width, inside)
        ends[rows[done]] = np.where(at_edge, np.inf, crossing)[done]
        trial = inside + np.where(bracketed, np.clip(share, margin, 1 - margin) * width, ahead)
        state = np.array([inside, inside_root, outside, outside_root, along, trial])[:, ~done]
        inside, inside_root, outside, outside_root, along, trial = state
        rows = rows[~done]
        if not rows.size:
            return side * ends
    raise AccuracyError("A profile interval could not be found.")

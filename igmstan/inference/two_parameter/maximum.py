"""Maximum likelihood estimates with their profile intervals, a row for each data set."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import expit, log_expit, ndtri

from igmstan._support.arrays import Columns, Counts, Floats, Ints
from igmstan._support.cpus import in_chunks
from igmstan.inference.newton import Expansion, climb
from igmstan.inference.profile import profile_ends, root_deviance
from igmstan.models.families import CARD_COUNTS
from igmstan.models.information_gain import InformationGain
from igmstan.models.model import Domain
from igmstan.models.spline import Table
from .search import EDGES, INTERIOR, Maxima, expand_log_kernel, find_maxima

_STEP = 2e-3
_PEAK_TOLERANCE = 2e-5
_GRID = 1.2 * np.sinh(np.linspace(-4, 4, 21))
# A corner's ridge crosses a line about where the two logits are equally far out.
_AROUND_RIDGE = np.array([-4.0, 0, 4])


def tabulated_maxima(
    model: InformationGain, resolution: float, level: float | None, counts: Counts, n: Counts
) -> Columns:
    """Columns of results, in bounded memory. With `level` None there are no intervals."""
    chunk = min(int(2_000_000 / (1 / resolution + 20 + 5 * model.table.shift) ** 2), 1024)
    return in_chunks(partial(_maxima, model, resolution, level), counts, n, chunk)


def _maxima(
    model: InformationGain, resolution: float, level: float | None, counts: Counts, n: Counts
) -> Columns:
    """On an edge there is no standard error, and a parameter that is not identified is NaN."""
    table = model.table
    maxima = find_maxima(table, counts, n, resolution)
    interior = maxima.edge == INTERIOR
    estimates = np.column_stack(list(model.report(maxima.point).values()))
    estimates[estimates < 1e-40] = 0
    estimates[maxima.edge == 0, 1:] = estimates[maxima.edge == 1, 2] = np.nan

    hessian = expand_log_kernel(table, counts, n, maxima.point).hessian
    slopes = _logit_slopes(maxima.point, table.epsilon)
    variances = np.column_stack([_inverse_form(hessian, slope) for slope in slopes])
    logit_sd = np.sqrt(np.where(interior[:, None], variances, np.nan))
    ends = profile_intervals(table, counts, n, maxima, logit_sd, level) if level else None
    columns = Columns()
    for number, name in enumerate(model.reported):
        estimate = columns[name] = estimates[:, number]
        if ends is not None:
            columns[f"{name}_lower"] = np.fmin(ends[:, number, 0], estimate)
            columns[f"{name}_upper"] = np.fmax(ends[:, number, 1], estimate)
        columns[f"{name}_sd"] = logit_sd[:, number] * estimate * (1 - estimate)
    return columns | {
        "_log_kernel": maxima.log_kernel,
        "edge": np.array([*EDGES, ""])[maxima.edge],
        "tied": maxima.tied,
        "_logits": maxima.point,
    }


def _logit_slopes(points: Floats, epsilon: float) -> list[Floats]:
    """The gradients of logit a, logit b and logit c at each (logit a, logit c)."""
    x, y = points.T
    b, not_b = Domain(epsilon).second(x, y)
    of_b = np.column_stack([expit(x) * (expit(-y) - epsilon), expit(y) * expit(-y)])
    of_a, of_c = (np.broadcast_to(unit, points.shape) for unit in np.eye(2))
    return [of_a, of_b * (expit(-x) / (b * not_b))[:, None], of_c]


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

    @property
    def reach(self) -> float:
        return self.table.reach_a

    def _log_kernel(self, logit: Floats, along: Floats) -> Floats:
        """`along` has several points for each line."""
        is_a, is_b = (self.parameter == 0)[:, None], self.parameter == 1
        x, y = np.where(is_a, logit[:, None], along), np.where(is_a, along, logit[:, None])
        x[is_b], y[is_b] = _on_b_line(logit[is_b, None], along[is_b], self.table.epsilon)
        log_odds = self.table.log_odds(x, y)
        return CARD_COUNTS.log_kernel(self.counts[:, None], self.n[:, None], log_odds)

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
    roots = root_deviance(top[:, None], maxima.peak_values[data_set])
    outermost = np.where(roots < z, side[:, None] * logits, -np.inf).argmax(axis=1)
    logit, along, root = (v[np.arange(len(top)), outermost] for v in (logits, alongs, roots))
    step = np.fmin(z * logit_sd[data_set, parameter], 1)

    ends = profile_ends(lines, top, side, z, logit, along, root, step)
    return np.asarray(expit(ends).reshape(-1, 3, 2))


def _inverse_form(hessian: Floats, u: Floats) -> Floats:
    """uᵀ (−H)⁻¹ u: the variance of a function with gradient u. NaN unless H is at a maximum."""
    xx, xy, yy = -hessian.T
    determinant = xx * yy - xy**2
    numerator = yy * u[:, 0] ** 2 - 2 * xy * u[:, 0] * u[:, 1] + xx * u[:, 1] ** 2
    form: Floats = numerator / np.where((xx > 0) & (determinant > 0), determinant, np.nan)
    return form

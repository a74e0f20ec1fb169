"""Lines on which a, b or c is constant, and the highest likelihood along them.

A line is given by `parameter` (0, 1 or 2 for a, b or c) and that parameter's logit. A point on it
is given by `along`, which is a logit too.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, log_expit

from igmstan._support.arrays import Counts, Floats, Ints
from igmstan.inference.two_parameter.maximum.newton import Expansion, climb
from igmstan.models.families import CARD_COUNTS
from igmstan.models.model import Domain
from igmstan.models.spline import Table

_STEP = 2e-3
_TOLERANCE = 2e-5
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
    """A data set and a parameter for each line."""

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

        peaks, values = climb(objective, np.column_stack([start, start]), _TOLERANCE)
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

"""The model's log odds over (logit a, logit c): tabulated by Stan, read through a spline.

Everything in Python takes its probabilities from here, so the formula stays in Stan alone.
"""

import io
import math
from collections.abc import Callable
from contextlib import suppress
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from igmstan._support.arrays import ArrayLike, Floats, Ints
from igmstan._support.files import BLANK, is_intact, with_checksum, written_atomically
from igmstan.backend.cache import cache_folder, cache_key

# Saved fits hold excerpts, so the degree, spacing, reach and margin are part of their format.
# An error in the log odds is multiplied by n, up to 10^7. A high degree is the cheap way to 1e-10.
_DEGREE = 9
_SPACING = 0.2
# Ratios below exp(-30) between a and c, or of a to an edge, no longer move the log odds.
_REACH = 30
# Nodes beyond the range that is read, which take up the spline's end effects.
_MARGIN = 20
_POINTS_AT_ONCE = 1024


@cache
def _basis_polynomials() -> Floats:
    """The uniform B-splines on one cell and their two derivatives, by power, order and spline."""
    k = _DEGREE
    values = np.array([
        [
            math.comb(k, power)
            * sum((-1) ** (s - j) * math.comb(k + 1, s - j) * (k - s) ** (k - power)
                  for s in range(j, k + 1))
            / math.factorial(k)
            for j in range(k + 1)
        ]
        for power in range(k + 1)
    ])  # fmt: skip
    differentiate = np.diag(np.arange(1, k + 1) / _SPACING, 1)
    return np.stack([values, differentiate @ values, differentiate @ differentiate @ values], 1)


def _shift(epsilon: float) -> int:
    """An extreme epsilon moves the model's features outward by its logarithm."""
    return max(0, math.ceil(-math.log(min(epsilon, 1 - epsilon)) - 2.5))


class Table:
    """The four log odds for one epsilon. An excerpt's `coefficients` start at `origin`."""

    def __init__(self, epsilon: float, coefficients: Floats, origin: ArrayLike = (0, 0)) -> None:
        self.epsilon, self.shift = epsilon, _shift(epsilon)
        self.reach_a = float(_REACH + self.shift)
        self.reach_c = 2 * self.reach_a
        self._coefficients, self._origin = coefficients, np.asarray(origin)
        rows = coefficients.reshape(len(coefficients), -1)
        self._patches = sliding_window_view(rows, (_DEGREE + 1, 4 * (_DEGREE + 1)))[:, ::4]

    def excerpt(self, logit_a: Floats, logit_c: Floats) -> tuple[Floats, Ints]:
        """The coefficients that these points need, and their origin."""
        # Folding moves logit c towards 0.
        ends = [[logit_a.min(), min(logit_c.min(), 0)], [logit_a.max(), max(logit_c.max(), 0)]]
        reach = np.array([self.reach_a, self.reach_c])
        nodes = self._weights((np.clip(ends, -reach, reach) + reach).ravel(), 0)[0]
        first, last = nodes.reshape(2, 2)
        return self._coefficients[tuple(map(slice, first, last + _DEGREE + 1, strict=True))], first

    def fold(self, logit_a: Floats, logit_c: Floats) -> tuple[Floats, Floats]:
        """A point inside the table with the same log odds.

        As a vanishes, only its ratios to c and 1 − c matter, so both logits move in step.
        """
        beyond = np.maximum(-self.reach_a - logit_a, 0)
        size = np.clip(np.abs(logit_c) - beyond, 0, self.reach_c)
        return np.clip(logit_a, -self.reach_a, self.reach_a), np.copysign(size, logit_c)

    def log_odds(self, logit_a: Floats, logit_c: Floats) -> Floats:
        """Log odds of selection, with the cards on a new last axis."""
        return self.derivatives(logit_a, logit_c, 0)[..., 0, 0, :]

    def derivatives(self, logit_a: Floats, logit_c: Floats, order: int) -> Floats:
        """[..., i, j, card] is the i-th derivative along logit a and the j-th along logit c.

        Outside the table they are those at the folded point.
        """
        x, y = self.fold(*np.broadcast_arrays(logit_a, logit_c))
        shape, x, y = x.shape, x.ravel(), y.ravel()
        result = np.empty((x.size, order + 1, order + 1, 4))
        # SciPy's splines stop at degree 5, or work through each derivative by itself.
        for start in range(0, x.size, _POINTS_AT_ONCE):
            part = slice(start, start + _POINTS_AT_ONCE)
            row, along_a = self._weights(x[part] + self.reach_a, order)
            column, along_c = self._weights(y[part] + self.reach_c, order)
            patches = self._patches[row - self._origin[0], column - self._origin[1]]
            strips = (along_a @ patches).reshape(len(row), order + 1, -1, 4)
            result[part] = along_c[:, None] @ strips
        return result.reshape(*shape, order + 1, order + 1, 4)

    def _weights(self, distance: Floats, order: int) -> tuple[np.ndarray, Floats]:
        within, cell = np.modf(distance / _SPACING)
        powers = np.ones((_DEGREE + 1, len(within)))
        for power in range(_DEGREE):
            np.multiply(powers[power], within, out=powers[power + 1])
        weights = powers.T @ _basis_polynomials()[:, : order + 1].reshape(_DEGREE + 1, -1)
        first = cell.astype(np.intp) + _MARGIN - (_DEGREE - 1) // 2
        return first, weights.reshape(len(cell), order + 1, -1)


def cached_table(epsilon: float, source: object, evaluate: Callable[[Floats], Floats]) -> Table:
    """The whole table, from the disk or else from `evaluate`, which `source` identifies."""
    reach = _REACH + _shift(epsilon)
    path = cache_folder() / "tables" / f"{cache_key(source, _DEGREE, _SPACING, _MARGIN, reach)}.npy"
    with suppress(OSError):
        if is_intact(content := path.read_bytes()):
            return Table(epsilon, np.load(io.BytesIO(content)))
    from scipy.interpolate import make_interp_spline

    halves = [round(side / _SPACING) + _MARGIN for side in (reach, 2 * reach)]
    axes = [np.round(np.arange(-half, half + 1) * _SPACING, 6) for half in halves]
    values = evaluate(np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1))
    for nodes in axes:
        # Away from the ends the knots are the nodes, and coefficient i is centred on node i.
        values = np.swapaxes(make_interp_spline(nodes, values, k=_DEGREE).c, 0, 1)
    coefficients, saved = np.ascontiguousarray(values), io.BytesIO()
    np.save(saved, coefficients)
    # A read-only or full cache only costs the next process a few seconds.
    with suppress(OSError), written_atomically(path) as partial:
        partial.write_bytes(with_checksum(saved, BLANK))
    return Table(epsilon, coefficients)

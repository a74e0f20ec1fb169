"""The global maximum of many likelihoods: a grid, Newton's method from its peaks, the edges."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.special import expit, logit

from igmstan._support.arrays import Bools, Counts, Floats, Ints
from igmstan.inference.newton import Expansion, climb
from igmstan.models.families import CARD_COUNTS
from igmstan.models.model import FAR_LOGIT
from igmstan.models.spline import Table


def _outer(u: Floats) -> Floats:
    """The outer product of gradients with themselves, laid out like a Hessian."""
    return u[:, [0, 0, 1]] * u[:, [0, 1, 1]]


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


EDGES = ("a = 0", "a = 1", "a = 0, c = 0", "a = 0, c = 1", "c = 0", "c = 1")
INTERIOR = -1
DEFAULT_RESOLUTION = 0.05
_STARTS = 10
# The paper's grid stops at .05, but with large n or an extreme pattern the maximum is far beyond.
_OUTER_LOGITS = np.array([3.6, 4.3, 5, 6, 7, 8, 9.5, 11, 13, 16])
_FAR = FAR_LOGIT / 2


@dataclass(frozen=True)
class Maxima:
    """Each data set's maximum, and the other peaks that the search found.

    Attributes:
        point: (logit a, logit c); a maximum on an edge is a point far out in its direction.
        log_kernel: the maximum's value.
        edge: its position in EDGES, or INTERIOR.
        tied: whether a distant point fits equally well.
        peaks, peak_values: the local maxima (data sets × starts), padded with −∞.
    """

    point: Floats
    log_kernel: Floats
    edge: Ints
    tied: Bools
    peaks: Floats
    peak_values: Floats


@lru_cache(maxsize=8)
def _grid(table: Table, resolution: float) -> tuple[Floats, Floats]:
    """Nodes (size × size × 2), and the terms whose product with (counts, n) is the log kernel."""
    inner = logit(np.linspace(0, 1, round(1 / resolution) + 1)[1:-1])
    # An extreme epsilon has features further out, where the grid must then be dense too.
    outer = np.concatenate([_OUTER_LOGITS, np.arange(7.5, 7.5 + 2 * table.shift, 0.75)])
    axis = np.unique(np.concatenate([-outer, inner, outer]))
    nodes = np.stack(np.meshgrid(axis, axis, indexing="ij"), axis=-1)
    log_odds = table.log_odds(nodes[..., 0], nodes[..., 1]).reshape(-1, 4)
    return nodes, np.ascontiguousarray(CARD_COUNTS.terms(log_odds).T)


def find_maxima(table: Table, counts: Counts, n: Counts, resolution: float) -> Maxima:
    """Maximise the likelihood of each row of `counts`."""
    grid, terms = _grid(table, resolution)
    nodes = grid.reshape(-1, 2)
    node_values = np.column_stack([counts, n]) @ terms
    owner, slot, node = _best_local_maxima(node_values.reshape(len(n), *grid.shape[:2]))

    peaks = np.zeros((len(n), _STARTS, 2))
    peak_values = np.full((len(n), _STARTS), -np.inf)
    peaks[owner, slot], peak_values[owner, slot] = climb(
        lambda points, rows: expand_log_kernel(table, counts[owner[rows]], n[owner[rows]], points),
        nodes[node],
        tolerance=1e-9,
    )
    everyone = np.arange(len(n))
    best, value = peaks[everyone, peak_values.argmax(axis=1)], peak_values.max(axis=1)

    # An optimiser on the logit scale only approaches an edge, so ask whether the edge is as good.
    limits = _limits(best)
    limit_values = CARD_COUNTS.log_kernel(
        counts[:, None], n[:, None], table.log_odds(limits[..., 0], limits[..., 1])
    )
    as_good_as = (value - 1e-7 - 2e-10 * n)[:, None]
    reached = limit_values >= as_good_as
    edge = np.where(reached.any(axis=1), reached.argmax(axis=1), INTERIOR)
    point = np.where((edge == INTERIOR)[:, None], best, limits[everyone, edge])

    # On a = 0 and a = 1 the value is the same for every c, which is not a tie worth reporting.
    apart = np.abs(np.tanh(peaks / 2) - np.tanh(point / 2)[:, None]) > 0.02
    apart[(edge == 0) | (edge == 1), :, 1] = False
    tied = (apart.any(axis=2) & (peak_values >= as_good_as)).any(axis=1)
    value = np.maximum(value, limit_values.max(axis=1))
    return Maxima(point, value, edge, tied, peaks, peak_values)


def _best_local_maxima(values: Floats) -> tuple[Ints, Ints, Ints]:
    """For each start: its data set, its rank within that data set, and its node."""
    highest = np.pad(values, [(0, 0), (1, 1), (1, 1)], "edge")
    highest = np.maximum(np.maximum(highest[:, :-2], highest[:, 2:]), highest[:, 1:-1])
    highest = np.maximum(np.maximum(highest[..., :-2], highest[..., 2:]), highest[..., 1:-1])
    flat = values.reshape(len(values), -1)
    owner, node = np.nonzero(flat == highest.reshape(flat.shape))
    node = node[np.lexsort((-flat[owner, node], owner))]
    rank = np.arange(len(owner)) - np.searchsorted(owner, owner)
    kept = rank < _STARTS
    return owner[kept], rank[kept], node[kept]


def _limits(points: Floats) -> Floats:
    """Where each point goes on each of EDGES. A corner keeps the ratio of a to c or 1 − c."""
    x, y = points.T
    far, middle = np.full_like(x, _FAR), np.zeros_like(x)
    along_a = [(-far, middle), (far, middle)]
    corners = [(x - far, y - far), (x - far, y + far)]
    along_c = [(x, -far - np.abs(x)), (x, far + np.abs(x))]
    return np.moveaxis(np.array([*along_a, *corners, *along_c]), -1, 0)

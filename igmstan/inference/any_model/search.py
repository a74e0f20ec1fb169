"""The peaks of many likelihoods, from many starts.

A parameter p has the coordinate u, with p = (1 + sin(u / 2)) / 2. Near the middle u is the logit.
The edges are at u = ±π, where the likelihood is smooth and level, so Newton's method reaches a
maximum on an edge as quickly as any other.
"""

from functools import cache
from itertools import combinations

import numpy as np

from igmstan._support.arrays import Counts, Floats, Ints
from igmstan.inference.newton import Expansion, climb
from igmstan.models.model import Model
from igmstan.models.tree import Tree

EDGE = np.pi
_NEAREST, _STEP = 1e-7, 1e-3
_EM_ROUNDS, _MOST_STEPS = (12, 30), 120
_POINTS_AT_ONCE = 512


def _root_odds(u: Floats) -> Floats:
    """√(p / (1 − p)), with the sign that it has beyond an edge."""
    tangent = np.tan((EDGE + u) / 4)
    return np.asarray(np.copysign(np.abs(tangent).clip(_NEAREST, 1 / _NEAREST), tangent))


def logits_at(u: Floats) -> Floats:
    return np.asarray(2 * np.log(np.abs(_root_odds(u))))


def rates_at(u: Floats) -> Floats:
    return np.asarray((1 + np.sin(u / 2)) / 2)


def coordinates_of(rates: Floats) -> Floats:
    return np.asarray(2 * np.arcsin(2 * rates - 1))


def expand(model: Model, counts: Counts, n: Counts, u: Floats) -> Expansion:
    """The log kernel of each data set at its own point."""
    if not isinstance(model, Tree):
        return _by_differences(model, counts, n, u)
    starts = range(0, len(u), _POINTS_AT_ONCE)
    own = (slice(start, start + _POINTS_AT_ONCE) for start in starts)
    parts = [_of_tree(model, counts[part], u[part]) for part in own]
    return Expansion(*map(np.concatenate, zip(*parts, strict=True)))


def _of_tree(tree: Tree, counts: Counts, u: Floats) -> Expansion:
    """By Louis's identity: the curvature if each answer's branch were known, plus its variance."""
    root = _root_odds(u)
    rests = 1 / (1 + root**2)
    rates = root**2 * rests
    cells, branches, allocated = tree.allocated(rates, rests, counts)
    scores = tree.up / (2 * root[:, None]) - tree.down * (root[:, None] / 2)
    by_cell = tree.member.T @ (scores * branches[..., None]) / cells[..., None]
    hessian = (scores * allocated[..., None]).swapaxes(1, 2) @ scores
    hessian -= (by_cell * counts[..., None]).swapaxes(1, 2) @ by_cell
    up, down = allocated @ tree.up, allocated @ tree.down
    np.einsum("pii->pi", hessian)[:] -= (up / rates + down / rests) / 8
    return Expansion((counts * np.log(cells)).sum(axis=1), (up / root - down * root) / 2, hessian)


@cache
def _stencil(size: int) -> tuple[Floats, Floats]:
    """Steps along each axis and each pair, and the matrix from values there to derivatives."""
    axes = np.eye(size)
    half = np.array([*axes, *(first + second for first, second in combinations(axes, 2))])
    steps = _STEP * np.vstack([half, -half])
    products = (steps[:, :, None] * steps[:, None]).reshape(len(steps), -1) / 2
    inverses = [np.linalg.pinv(terms) for terms in (steps, products)]
    return np.vstack([np.zeros(size), steps]), np.vstack(inverses).T


def _by_differences(model: Model, counts: Counts, n: Counts, u: Floats) -> Expansion:
    steps, to_derivatives = _stencil(size := u.shape[1])
    log_cells = model.log_cells(logits_at(u[:, None] + steps))
    values = model.family.log_kernel(counts[:, None], n[:, None], log_cells)
    found = (values[:, 1:] - values[:, :1]) @ to_derivatives
    return Expansion(values[:, 0], found[:, :size], found[:, size:].reshape(-1, size, size))


def nearest_peaks(
    model: Model,
    counts: Counts,
    n: Counts,
    u: Floats,
    held: Ints | None = None,
    tolerance: float = 1e-9,
) -> tuple[Floats, Floats]:
    """Uphill from a point for each data set. `held` is a parameter that stays where it is."""
    free = np.arange(u.shape[1]) != (np.full(len(u), -1) if held is None else held)[:, None]

    def objective(points: Floats, rows: Ints) -> Expansion:
        (value, gradient, hessian), own = expand(model, counts[rows], n[rows], points), free[rows]
        return Expansion(value, gradient * own, hessian * own[:, None] * own[..., None])

    peaks, values = climb(objective, u, tolerance, _MOST_STEPS)
    return coordinates_of(rates_at(peaks)), values


@cache
def spread_starts(size: int, number: int) -> Floats:
    """The same for every data set, so that no maximum depends on a seed."""
    return np.random.default_rng(0).uniform(-0.85 * EDGE, 0.85 * EDGE, (number, size))


def best_peaks(
    model: Model,
    counts: Counts,
    n: Counts,
    starts: Floats,
    kept: int,
    held: Ints | None = None,
    tolerance: float = 1e-9,
) -> tuple[Floats, Floats]:
    """Peaks and their log kernels, by data set and then from the highest down.

    `starts` is by data set and start. Only the `kept` most promising of them go all the way.
    """
    rows, each = np.arange(len(n))[:, None], len(starts[0])
    if isinstance(model, Tree):
        for rounds, left in zip(_EM_ROUNDS, (max(each // 3, kept), kept), strict=True):
            starts, values = _after_em(model, counts, starts, rounds, held)
            starts = starts[rows, _promising(starts, values, left)]
    else:
        log_cells = model.log_cells(logits_at(starts))
        values = model.family.log_kernel(counts[:, None], n[:, None], log_cells)
        starts = starts[rows, _promising(starts, values, kept)]
    owner = rows.repeat(starts.shape[1])
    flat, own = starts.reshape(len(owner), -1), None if held is None else held[owner]
    peaks, values = nearest_peaks(model, counts[owner], n[owner], flat, own, tolerance)
    order = np.argsort(-(values := values.reshape(len(n), -1)), axis=1)
    return peaks.reshape(starts.shape)[rows, order], values[rows, order]


def _promising(points: Floats, values: Floats, size: int) -> Ints:
    """The highest of each data set, then in turn the highest that is far from those before it."""
    rates, rows, merit, chosen = rates_at(points), np.arange(len(values)), values.copy(), []
    for _ in range(min(size, values.shape[1])):
        chosen.append(best := merit.argmax(axis=1))
        merit -= 1e9 * (np.abs(rates - rates[rows, best][:, None]).max(axis=2) < 0.15)
        merit[rows, best] = -np.inf
    return np.column_stack(chosen)


def _after_em(
    tree: Tree, counts: Counts, starts: Floats, rounds: int, held: Ints | None
) -> tuple[Floats, Floats]:
    """Expectation–maximisation finds a peak's foot for a tenth of the cost of Newton's method."""
    size, each, width = starts.shape
    points, values = np.empty_like(starts), np.empty((size, each))
    for first in range(0, size, step := max(_POINTS_AT_ONCE // each, 1)):
        part = slice(first, first + step)
        rates, own = rates_at(starts[part]).reshape(-1, width), counts[part].repeat(each, axis=0)
        free = held is None or np.arange(width) != held[part].repeat(each)[:, None]
        for _ in range(rounds):
            rates = rates.clip(1e-12, 1 - 1e-12)
            cells, _, allocated = tree.allocated(rates, 1 - rates, own)
            up, both = allocated @ tree.up, allocated @ (tree.up + tree.down)
            np.divide(up, both, out=rates, where=free & (both > 0))
        points[part] = coordinates_of(rates.clip(0, 1)).reshape(-1, each, width)
        values[part] = (own * np.log(cells)).sum(axis=1).reshape(-1, each)
    return points, values


def start_count(model: Model) -> int:
    return 20 + 28 * len(model.parameters)


def all_peaks(
    model: Model, counts: Counts, n: Counts, near: Floats | None = None
) -> tuple[Floats, Floats]:
    """`best_peaks` for a search of the whole space. With the rates `near` it needs fewer starts."""
    size = len(model.parameters)
    number, kept = (start_count(model), 4 + 2 * size) if near is None else (4 * size, 4)
    starts = spread_starts(size, number)
    if near is not None:
        starts = np.vstack([coordinates_of(near.clip(0.02, 0.98)), starts])
    return best_peaks(model, counts, n, np.broadcast_to(starts, (len(n), *starts.shape)), kept)

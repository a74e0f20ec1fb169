"""Where a population of a model with many parameters may be centred: starts for the mode search."""

import numpy as np
from scipy.special import expit

from igmstan._support.arrays import Counts, Floats, Ints
from igmstan.inference.any_model.search import all_peaks, logits_at, spread_starts
from igmstan.models.model import Model
from igmstan.models.tree import Tree

_STARTS, _MOST_ROWS, _MOST_KEPT = 32, 120, 6
_ROUNDS, _MOST_CHECKS, _SETTLED = 25, 30, 0.002
# Of the logits around the centre, while searching, and the centre's own prior precision.
_VARIANCE, _CENTRE_PRECISION = 0.6, 0.3
# Centres whose probabilities are all this near are one.
_SAME, ALIKE = 0.04, 0.15


def likely_centres(model: Model, counts: Counts, n: Counts, vary: bool) -> tuple[Floats, Floats]:
    """Distinct logits with rough log masses, the best first. The rows may `vary` around them."""
    total = n.sum(keepdims=True)
    peaks, scores = (values[0] for values in all_peaks(model, counts.sum(axis=0)[None], total))
    centres = logits_at(peaks).clip(-(inside := min(np.log(total[0] + 2), 4)), inside)
    if vary and isinstance(model, Tree):
        spread = logits_at(spread_starts(len(model.parameters), _STARTS))
        some = np.argsort(n, kind="stable")[:: -(-len(n) // _MOST_ROWS)]
        starts = np.vstack([centres[_distinct(centres, scores, ALIKE)], spread])
        centres, scores = _settled(model, counts[some], starts)
    elif vary:
        # Pooling overstates how far the peaks differ.
        scores = scores / len(n)
    kept = _distinct(centres, scores, ALIKE)[:_MOST_KEPT]
    return centres[kept], scores[kept]


def _distinct(centres: Floats, scores: Floats, near: float) -> Ints:
    """Those that are not `near` a better one, the best first."""
    rates = expit(centres[order := np.argsort(-scores, kind="stable")])
    alike = np.abs(rates[:, None] - rates).max(axis=2) < near
    return np.asarray(order[~np.tril(alike, -1).any(axis=1)])


def _settled(tree: Tree, counts: Counts, centres: Floats) -> tuple[Floats, Floats]:
    """Expectation–maximisation for each row's logits and their centre, from each start.

    Given the branches' expected counts, each logit has a binomial likelihood, which is taken as
    normal with the precision `w` and the linear term `h`.
    """
    theta, found = centres[:, None].repeat(len(counts), axis=1), []
    for check in range(1, _MOST_CHECKS + 1):
        before, repeated = expit(centres), np.tile(counts, (len(theta), 1))
        for _ in range(_ROUNDS):
            rates = expit(theta)
            flat = rates.reshape(len(repeated), -1)
            cells, _, allocated = tree.allocated(flat, 1 - flat, repeated)
            up, both = (
                (allocated @ v).reshape(theta.shape) for v in (tree.up, tree.up + tree.down)
            )
            w = both * (rates * (1 - rates) + 0.01)
            h, left = up - both * rates + w * theta, 1 / (1 + w * _VARIANCE)
            centres = (h * left).sum(axis=1) / ((w * left).sum(axis=1) + _CENTRE_PRECISION)
            theta += ((h * _VARIANCE + centres[:, None]) * left - theta).clip(-1, 1)
            theta = theta.clip(-20, 20)
        twice = (np.log(left) - (theta - centres[:, None]) ** 2 / _VARIANCE).sum(axis=(1, 2))
        twice -= _CENTRE_PRECISION * (centres**2).sum(axis=1)
        scores = (repeated * np.log(cells)).reshape(len(theta), -1).sum(axis=1) + twice / 2
        done = (np.abs(expit(centres) - before).max(axis=1) < _SETTLED) | (check == _MOST_CHECKS)
        found.append((centres[done], scores[done]))
        going = _distinct(centres, scores, _SAME)
        if not len(going := going[~done[going]]):
            break
        theta, centres = theta[going], centres[going]
    return np.vstack([own for own, _ in found]), np.concatenate([own for _, own in found])

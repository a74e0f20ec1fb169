"""A model and prior as the engine sees them, and the lattice's geometry."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from scipy.sparse import csr_array

from igmstan._support.arrays import Floats, Ints
from igmstan.models.model import Domain

SIDE = 8
FIRST_BLOCKS = 10
FINEST_LEVEL = 20
_HALF_WIDTH = 5.0
_CELL_AT_LEVEL = 2 * _HALF_WIDTH / (FIRST_BLOCKS * SIDE) / 2.0 ** np.arange(FINEST_LEVEL + 1)
_REMEMBERED_BLOCKS = 8000


def warp(position: Floats, level: Ints) -> tuple[Floats, Floats]:
    """The logit at a position counted in cells along an axis, and the cell's width there.

    The logit is 2 sinh(u) for evenly spaced u, so 80 cells reach logits of ±148.
    """
    cell = _CELL_AT_LEVEL[level]
    growth = np.exp(position * cell - _HALF_WIDTH)
    decay = 1 / growth
    return growth - decay, (growth + decay) * cell


def node_logits(level: Ints, block: Ints) -> tuple[Floats, Floats]:
    """Logits and cell widths of the nodes of blocks, with the 8 nodes on a new last axis."""
    return warp(SIDE * block[..., None] + np.arange(0.5, SIDE), level[..., None])


def distinct_blocks(level: Ints, block: Ints) -> tuple[Ints, Ints, Ints]:
    """Keys of the distinct blocks, a row that holds each, and each row's place among them."""
    numbers = (FIRST_BLOCKS << level) + block
    keys = (numbers[:, 0] << 32) + numbers[:, 1]
    return np.unique(keys, return_index=True, return_inverse=True)


@dataclass(frozen=True, eq=False)
class Surface:
    """A model with two parameters: `first` and `inner`, both between 0 and 1.

    Attributes:
        terms: from the two logits to terms on a new last axis. The last term is the log prior
            density of the logits, whose weight is 1.
        domain: where the model's own second parameter lies, given the first.
    """

    terms: Callable[[Floats, Floats], Floats]
    domain: Domain
    _blocks: dict[int, Floats] = field(default_factory=dict)

    def evaluate(self, weights: Floats, level: Ints, block: Ints) -> tuple[Floats, Floats, Floats]:
        """Evaluate a block for each row of `weights`.

        Returns the nodes' log masses, a bound on how far the log mass can rise between nodes,
        and a bound on the log prior mass of a cell anywhere in the block.
        """
        keys, example, place = distinct_blocks(level, block)
        tables = self._tables(keys.tolist(), level[example], block[example])
        size = weights.shape[1]
        columns = (place[:, None] * size + np.arange(size)).ravel()
        chooser = csr_array(
            (weights.ravel(), columns, np.arange(0, weights.size + 1, size)),
            shape=(len(weights), len(tables) * size),
        )
        products = chooser @ tables.reshape(-1, SIDE**2 + 2)
        return products[:, :-2].reshape(-1, SIDE, SIDE), products[:, -2], tables[place, -1, -1]

    def _tables(self, keys: list[int], level: Ints, block: Ints) -> Floats:
        tables = [self._blocks.get(key) for key in keys]
        missing = [place for place, table in enumerate(tables) if table is None]
        if missing:
            if len(self._blocks) > _REMEMBERED_BLOCKS:
                self._blocks.clear()
            remember = len(missing) <= _REMEMBERED_BLOCKS
            for place, table in zip(
                missing, self._tabulate(level[missing], block[missing]), strict=True
            ):
                tables[place] = table
                if remember:
                    self._blocks[keys[place]] = table
        return np.array(tables)

    def _tabulate(self, level: Ints, block: Ints) -> Floats:
        """For each block and term: its 64 values, its roughness and its upper bound."""
        logits, widths = node_logits(level, block)
        terms = np.moveaxis(self.terms(logits[:, 0, :, None], logits[:, 1, None, :]), -1, 1)
        terms[:, -1] += np.log(widths[:, 0, :, None] * widths[:, 1, None, :])
        # A smooth function rises at most an eighth of its second difference; allow twice that.
        roughness = _largest_differences(terms, 2) / 4
        flat = terms.reshape(*terms.shape[:2], -1)
        bound = flat.max(axis=2) + _largest_differences(terms, 1) / 2 + roughness
        return np.concatenate([flat, roughness[..., None], bound[..., None]], axis=2)


def _largest_differences(terms: Floats, order: int) -> Floats:
    along_first, along_inner = (np.abs(np.diff(terms, order, axis)) for axis in (2, 3))
    total: Floats = along_first.max(axis=(2, 3)) + along_inner.max(axis=(2, 3))
    return total

"""The lattice: its geometry, a model and prior tabulated on it, and the steps that refine it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from igmstan._support.arrays import Bools, Floats, Ints
from igmstan.errors import AccuracyError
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

    def evaluate(self, weights: Floats, lattice: "Lattice") -> tuple[Floats, Floats, Floats]:
        """Evaluate a block for each row of `weights`.

        Returns the nodes' log masses, a bound on how far the log mass can rise between nodes,
        and a bound on the log prior mass of a cell anywhere in the block.
        """
        keys, example, place = distinct_blocks(lattice.block_level, lattice.block)
        tables = self._tables(keys.tolist(), lattice.block_level[example], lattice.block[example])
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
            made = self._tabulate(level[missing], block[missing])
            for place, table in zip(missing, made, strict=True):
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


_MOST_BLOCKS = 200_000


@dataclass(frozen=True)
class Lattice:
    """Blocks in order of their owner. Every owner has at least one.

    Attributes:
        rows: for each owner, its row in the caller's data.
        level: for each owner, how often its cells were halved along each axis.
        owner: for each block, its owner.
        block: for each block, its number along each axis.
    """

    rows: Ints
    level: Ints
    owner: Ints
    block: Ints

    @classmethod
    def coarsest(cls, owners: int) -> "Lattice":
        blocks = np.indices((FIRST_BLOCKS, FIRST_BLOCKS)).reshape(2, -1).T
        rows = np.arange(owners)
        level = np.zeros((owners, 2), dtype=np.int64)
        return cls(rows, level, rows.repeat(len(blocks)), np.tile(blocks, (owners, 1)))

    @cached_property
    def starts(self) -> Ints:
        return np.searchsorted(self.owner, np.arange(len(self.rows)))

    @cached_property
    def block_level(self) -> Ints:
        return self.level[self.owner]

    @cached_property
    def logits(self) -> Floats:
        """By block, axis and node."""
        return node_logits(self.block_level, self.block)[0]

    def total(self, by_block: Floats) -> Floats:
        """Sum over each owner's blocks."""
        return np.add.reduceat(by_block, self.starts)

    def largest(self, by_block: Floats) -> Floats:
        """Maximum over each owner's blocks."""
        return np.maximum.reduceat(by_block, self.starts)

    def with_blocks(self, kept: Bools) -> "Lattice":
        return replace(self, owner=self.owner[kept], block=self.block[kept])

    def with_owners(self, kept: Bools) -> "Lattice":
        blocks = kept[self.owner]
        renumbered = (np.cumsum(kept) - 1)[self.owner[blocks]]
        return Lattice(self.rows[kept], self.level[kept], renumbered, self.block[blocks])

    def refined(self, halvings: Ints) -> "Lattice":
        """Halve each owner's cells so many times along each axis."""
        level = self.level + halvings
        parts = (1 << halvings)[self.owner]
        children = parts[:, 0] * parts[:, 1]
        most = np.add.reduceat(children, self.starts).max()
        if level.max() > FINEST_LEVEL or most > _MOST_BLOCKS:
            raise AccuracyError(
                "The quadrature cannot resolve this posterior, so it gives no answer. The model's "
                "probabilities may jump or have a kink, or the prior may be extremely narrow."
            )
        parent = np.arange(len(children)).repeat(children)
        child = np.arange(len(parent)) - (np.cumsum(children) - children)[parent]
        within = np.column_stack(np.divmod(child, parts[parent, 1]))
        return Lattice(self.rows, level, self.owner[parent], (self.block * parts)[parent] + within)

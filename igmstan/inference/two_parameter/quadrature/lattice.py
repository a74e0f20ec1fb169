"""The blocks that hold the mass of several integrands, and the steps that refine them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from igmstan._support.arrays import Bools, Floats, Ints
from igmstan.errors import AccuracyError
from igmstan.inference.two_parameter.quadrature.surface import (
    FINEST_LEVEL,
    FIRST_BLOCKS,
    SIDE,
    node_logits,
)

# Mass is dropped only where it is certainly below exp(-DEPTH) of the total.
DEPTH = 15.0
# The largest second difference of the log mass at a peak: cells of 0.77 SD.
SMOOTH = 0.6
_MOST_BLOCKS = 200_000
_WITHIN_A_ROW = np.isin(np.arange(1, SIDE**2 - 1) % SIDE, (0, SIDE - 1), invert=True) * 1.0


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
        if (
            level.max() > FINEST_LEVEL
            or np.add.reduceat(children, self.starts).max() > _MOST_BLOCKS
        ):
            raise AccuracyError(
                "The quadrature cannot resolve this posterior, so it gives no answer. The model's "
                "probabilities may jump or have a kink, or the prior may be extremely narrow."
            )
        parent = np.arange(len(children)).repeat(children)
        child = np.arange(len(parent)) - (np.cumsum(children) - children)[parent]
        within = np.column_stack(np.divmod(child, parts[parent, 1]))
        return Lattice(self.rows, level, self.owner[parent], (self.block * parts)[parent] + within)


def may_matter(depth: Floats, slack: Floats, margin: Floats | float = 0.0) -> Bools:
    """Whether a block whose best node is `depth` below the top can still hide real mass.

    Near a peak the root of the depth changes no faster than the root of the curvature.
    """
    return np.sqrt(depth) <= np.sqrt(DEPTH + margin) + np.sqrt(slack)


def allowed_bend(depth: Floats, smooth: float) -> Floats:
    """The second difference that a node may have. Far down, rounding noise must pass.

    A narrow peak hidden between nodes never does: it bends by twice their depth or more.
    """
    return np.maximum(smooth * (1 + depth), 1.5 * (depth - 6))


def roughness(log_mass: Floats, depth: Floats, smooth: float) -> Floats:
    """For each block and axis, the largest second difference over what its depth allows."""
    flat = log_mass.reshape(len(log_mass), SIDE**2)
    allowed = allowed_bend(depth.reshape(flat.shape), smooth)
    largest = []
    for stride in (SIDE, 1):
        before, middle, after = slice(-2 * stride), slice(stride, -stride), slice(2 * stride, None)
        second = flat[:, before] + flat[:, after] - 2 * flat[:, middle]
        # The highest of the three nodes decides, since a peak can sit on a block's border.
        second /= np.minimum(np.minimum(allowed[:, before], allowed[:, after]), allowed[:, middle])
        if stride == 1:
            second *= _WITHIN_A_ROW
        largest.append(np.abs(second, out=second).max(axis=1))
    return np.column_stack(largest)


def halvings_for(rough: Floats) -> Ints:
    """A halving divides second differences by four. Two at a time save passes."""
    return (rough > 1).astype(np.int64) + (rough > 4)

"""Refines a lattice for each data set until its integral can be trusted."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from igmstan._support.arrays import Floats
from igmstan.inference.two_parameter.quadrature.lattice import (
    DEPTH,
    SMOOTH,
    Lattice,
    halvings_for,
    may_matter,
    roughness,
)
from igmstan.inference.two_parameter.quadrature.surface import SIDE, Surface

# The most that dropping every other node may change the log of the integral.
TOLERANCE = 1e-3
# A generous allowance for the mass in dropped blocks.
TRUNCATION = 30 * np.exp(-DEPTH)
_BLOCKS_AT_ONCE = 13_000
# From a block's 64 masses to its sums along each axis.
_TO_MARGINS = np.hstack([np.eye(SIDE).repeat(SIDE, axis=0), np.tile(np.eye(SIDE), (SIDE, 1))])
ALTERNATING = (-1.0) ** np.arange(SIDE)


@dataclass(frozen=True)
class Integral:
    """Resolved posteriors.

    Attributes:
        log_mass: of each node, by block; each owner's masses sum to 1.
        mass: the same, exponentiated.
        margins: the masses summed to each axis, by block, axis and node.
        log_total: for each owner, the log of the integral.
        error: for each owner, a cautious estimate of the error of `log_total`.
    """

    lattice: Lattice
    log_mass: Floats
    mass: Floats
    margins: Floats
    log_total: Floats
    error: Floats


def integrate(
    surface: Surface, weights: Floats, ceiling: Floats, smooth: float = SMOOTH
) -> Iterator[Integral]:
    """Integrate exp(weights · terms) for each row, and yield the rows in groups as they finish.

    `ceiling` bounds each row's log likelihood. A row's result does not depend on the other rows.
    """
    pending = [Lattice.coarsest(len(weights))]
    while pending:
        lattice = pending.pop()
        if len(lattice.owner) > _BLOCKS_AT_ONCE and len(lattice.rows) > 1:
            first_half = np.arange(len(lattice.rows)) < len(lattice.rows) // 2
            pending += [lattice.with_owners(first_half), lattice.with_owners(~first_half)]
            continue
        lattice, log_mass, top = _evaluate_and_prune(surface, lattice, weights, ceiling)
        halvings = halvings_for(lattice.largest(roughness(log_mass, -log_mass, smooth)))

        smooth_enough = halvings.max(axis=1) == 0
        if smooth_enough.any():
            blocks = smooth_enough[lattice.owner]
            integral, axis_errors = _sum(
                lattice.with_owners(smooth_enough), log_mass[blocks], top[smooth_enough]
            )
            halvings[smooth_enough] = axis_errors > TOLERANCE / 2 - TRUNCATION
            done = halvings[smooth_enough].max(axis=1) == 0
            if done.any():
                yield integral if done.all() else _some_of(integral, done)
        unfinished = halvings.max(axis=1) > 0
        if unfinished.any():
            pending.append(lattice.with_owners(unfinished).refined(halvings[unfinished]))


def _evaluate_and_prune(
    surface: Surface, lattice: Lattice, weights: Floats, ceiling: Floats
) -> tuple[Lattice, Floats, Floats]:
    """The blocks that may matter, their log masses below their owner's top, and those tops."""
    rows = lattice.rows[lattice.owner]
    log_mass, slack, most_prior = surface.evaluate(
        weights[rows], lattice.block_level, lattice.block
    )
    best = log_mass.max(axis=(1, 2))
    top = lattice.largest(best)
    depth = top[lattice.owner] - best
    # A peak narrower than its cell holds less mass than its node suggests.
    margin = np.log1p(lattice.largest(np.where(depth == 0, slack, 0)))[lattice.owner]
    reachable = ceiling[rows] + most_prior > top[lattice.owner] - DEPTH - margin
    kept = may_matter(depth, slack, margin) & reachable
    lattice = lattice.with_blocks(kept)
    return lattice, log_mass[kept] - top[lattice.owner, None, None], top


def _sum(lattice: Lattice, log_mass: Floats, top: Floats) -> tuple[Integral, Floats]:
    mass = np.exp(np.maximum(log_mass, -100))
    margins = (mass.reshape(-1, SIDE**2) @ _TO_MARGINS).reshape(-1, 2, SIDE)
    total = lattice.total(margins[:, 0].sum(axis=1))
    by_block = total[lattice.owner, None, None]
    mass /= by_block
    margins /= by_block
    axis_errors = np.abs(lattice.total(margins @ ALTERNATING))
    error = axis_errors.sum(axis=1) + TRUNCATION
    log_mass = log_mass - np.log(by_block)
    return Integral(lattice, log_mass, mass, margins, top + np.log(total), error), axis_errors


def _some_of(whole: Integral, kept: np.ndarray) -> Integral:
    blocks = kept[whole.lattice.owner]
    by_block = (array[blocks] for array in (whole.log_mass, whole.mass, whole.margins))
    log_mass, mass, margins = by_block
    lattice = whole.lattice.with_owners(kept)
    return Integral(lattice, log_mass, mass, margins, whole.log_total[kept], whole.error[kept])

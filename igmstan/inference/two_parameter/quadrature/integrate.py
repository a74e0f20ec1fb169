"""Refines a lattice for each data set until its integral can be trusted."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from igmstan._support.arrays import Bools, Floats, Ints
from .lattice import SIDE, Lattice, Surface

# Mass is dropped only where it is certainly below exp(-DEPTH) of the total.
DEPTH = 15.0
# The largest second difference of the log mass at a peak: cells of 0.77 SD.
SMOOTH = 0.6
_WITHIN_A_ROW = np.isin(np.arange(1, SIDE**2 - 1) % SIDE, (0, SIDE - 1), invert=True) * 1.0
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
            smooth_part = lattice.with_owners(smooth_enough)
            integral, axis_errors = _sum(smooth_part, log_mass[blocks], top[smooth_enough])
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
    log_mass, slack, most_prior = surface.evaluate(weights[rows], lattice)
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


def shared_evidence(surface: Surface, weights: Floats, axis: int) -> tuple[float, float]:
    """Log evidence and its error when groups, a row of `weights` each, share a parameter.

    Let s be shared, t each group's own, and π(s, t) = π(s) π(t | s) the prior. The evidence of G
    groups is ∫ π(s) ∏ ∫ L(s, t) π(t | s) dt ds. Summing a group's lattice over t gives
    m(s) = π(s) ∫ L π(t | s) dt, and a group with no data gives π(s) itself. So the integrand is
    ∏ m(s) × π(s)^(1 − G): each marginal raised to its `power`.

    Groups that disagree meet far in their own tails, so their own lattices would not do. All are
    refined together, and a node's depth is that within its strip plus the strip's in the product.
    """
    no_data = np.eye(weights.shape[1])[-1]
    power = np.append(np.ones(len(weights)), 1 - len(weights))
    weights = np.vstack([weights, no_data])
    lattice = Lattice.coarsest(len(weights))
    while True:
        log_mass, slack, _ = surface.evaluate(weights[lattice.owner], lattice)
        log_mass = np.swapaxes(log_mass, 1, 1 + axis)
        strips, strip = np.unique(lattice.block[:, axis], return_inverse=True)
        place = (lattice.owner, strip)

        # By group, strip of blocks, and node along the shared axis.
        best = log_mass.max(axis=2)
        top = np.full((len(weights), len(strips), SIDE), -np.inf)
        np.maximum.at(top, place, best)
        own_depth = top[place][..., None] - log_mass
        mass = np.exp(-np.minimum(own_depth, 100))
        marginal, alternating = np.zeros_like(top), np.zeros_like(top)
        np.add.at(marginal, place, mass.sum(axis=2))
        np.add.at(alternating, place, mass @ ALTERNATING)
        joint = np.tensordot(power, top + np.log(marginal), 1)
        depth = joint.max() - joint

        # An alternating sum is what the integral would change by if every other node were dropped.
        share = np.exp(-depth) / np.exp(-depth).sum()
        own_errors = np.abs(power) * np.abs((alternating / marginal * share).sum(axis=(1, 2)))
        shared_error = abs((share @ ALTERNATING).sum())
        rough = lattice.largest(roughness(log_mass, own_depth + depth[strip, :, None], SMOOTH))
        shallowest = sliding_window_view(depth, 3, axis=1).min(axis=2)
        joint_rough = (np.abs(np.diff(joint, 2)) / allowed_bend(shallowest, SMOOTH)).max()
        halvings = halvings_for(rough)
        halvings[:, 0] = halvings_for(np.maximum(rough[:, 0], joint_rough)).max()
        if not halvings.any():
            halvings[:, 0] = shared_error > TOLERANCE / 10
            halvings[:, 1] = own_errors > TOLERANCE / 10 / len(weights)
        if not halvings.any():
            error = shared_error + own_errors.sum() + len(weights) * TRUNCATION
            return float(joint.max() - np.log(share.max())), float(error)

        strip_slack = np.zeros(top.shape[:2])
        np.maximum.at(strip_slack, place, slack)
        total_slack = np.abs(power) @ strip_slack
        kept = may_matter(depth.min(axis=1), total_slack, np.log1p(total_slack))[strip]
        kept &= may_matter(own_depth.min(axis=(1, 2)), slack, np.log1p(slack))
        lattice = lattice.with_blocks(kept).refined(halvings[:, [axis, 1 - axis]])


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

"""The evidence when several groups share one parameter and each has its own copy of the other.

Let s be shared, t be each group's own, and π(s, t) = π(s) π(t | s) be the prior. The evidence of G
groups is ∫ π(s) ∏ ∫ L(s, t) π(t | s) dt ds. Summing a group's lattice over t gives
m(s) = π(s) ∫ L π(t | s) dt, and a group with no data gives π(s) itself. So the integrand is
∏ m(s) × π(s)^(1 − G): each marginal raised to its `power`.

Groups that disagree meet far in their own tails, so each one's own lattice would not do. All are
refined together, and a node's depth is that within its strip plus the strip's in the product.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from igmstan._support.arrays import Floats
from igmstan.inference.two_parameter.quadrature.integrate import ALTERNATING, TOLERANCE, TRUNCATION
from igmstan.inference.two_parameter.quadrature.lattice import (
    SMOOTH,
    Lattice,
    allowed_bend,
    halvings_for,
    may_matter,
    roughness,
)
from igmstan.inference.two_parameter.quadrature.surface import SIDE, Surface


def shared_evidence(surface: Surface, weights: Floats, axis: int) -> tuple[float, float]:
    """Log of the integral and its error, with a row of `weights` for each group."""
    no_data = np.eye(weights.shape[1])[-1]
    power = np.append(np.ones(len(weights)), 1 - len(weights))
    weights = np.vstack([weights, no_data])
    lattice = Lattice.coarsest(len(weights))
    while True:
        log_mass, slack, _ = surface.evaluate(
            weights[lattice.owner], lattice.block_level, lattice.block
        )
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

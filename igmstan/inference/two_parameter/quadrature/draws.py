"""Independent draws from a resolved posterior."""

import numpy as np

from igmstan._support.arrays import Floats
from igmstan.inference.two_parameter.quadrature.integrate import Integral
from igmstan.inference.two_parameter.quadrature.surface import SIDE, warp

# Cells that bend more sharply than this hold no mass to speak of.
_SHARPEST = 2.0


def draw_logits(integral: Integral, size: int, random: np.random.Generator) -> Floats:
    """`size` × 2 logits from a single posterior.

    Within a cell the log density is taken as its node's quadratic: a tilted draw, then rejection.
    Uniform jitter would add a twelfth of the cell's squared width to the variance.
    """
    slopes = np.gradient(integral.log_mass, axis=(1, 2), edge_order=2)
    xx, xy = np.gradient(slopes[0], axis=(1, 2), edge_order=2)
    yy = np.gradient(slopes[1], axis=2, edge_order=2)
    bends = np.clip(np.stack([xx, xy, yy]).reshape(3, -1), -_SHARPEST, _SHARPEST)
    tilt = np.clip(np.reshape(slopes, (2, -1)), -12, 12)
    tilt[np.abs(tilt) < 1e-5] = 1e-5
    ceiling = (np.maximum(bends[0], 0) + 2 * np.abs(bends[1]) + np.maximum(bends[2], 0)) / 8
    weight = integral.mass.ravel() * (np.sinh(tilt / 2) / tilt).prod(axis=0) * np.exp(ceiling)
    cumulative, rise = np.cumsum(weight), np.expm1(tilt)

    accepted, wanted = [], size
    while wanted > 0:
        uniform = random.random((4, int(1.15 * wanted) + 20))
        node = np.searchsorted(cumulative, uniform[0] * cumulative[-1])
        offset = np.log(1 + uniform[1:3] * rise.take(node, axis=1)) / tilt.take(node, axis=1) - 0.5
        dx, dy = offset
        xx, xy, yy = bends.take(node, axis=1)
        kept = np.log(1 - uniform[3]) < (xx * dx**2 + yy * dy**2) / 2 + xy * dx * dy - ceiling[node]
        block, *within = np.unravel_index(node, integral.mass.shape)
        position = SIDE * integral.lattice.block[block] + (np.array(within) + 0.5 + offset).T
        accepted.append(position[kept])
        wanted -= int(kept.sum())
    return warp(np.concatenate(accepted)[:size], integral.lattice.level[0])[0]

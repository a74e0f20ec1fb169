"""Quantiles and modes of the marginal posterior along one axis of the lattice."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import expit

from igmstan.arrays import Floats
from igmstan.quadrature.integrate import Integral
from igmstan.quadrature.surface import SIDE, warp

_PARTS = 8
_STENCIL = np.arange(-3, 4)
# Lagrange weights from seven neighbouring nodes to the parts of the middle node's cell. They
# interpolate the log of the marginal, which is nearly a parabola.
_TO_PARTS = np.linalg.solve(
    np.vander(_STENCIL).T, np.vander((np.arange(_PARTS) + 0.5) / _PARTS - 0.5, len(_STENCIL)).T
)
_FLOOR = 1e-14
# Deeper than this the marginal lacks dropped blocks, so its density cannot place a mode.
_TRUSTED_DEPTH = 12


def axis_summary(integral: Integral, axis: int, probabilities: Floats) -> tuple[Floats, Floats]:
    """Each owner's quantiles, and its mode on the natural scale."""
    lattice = integral.lattice
    keys, strip = np.unique((lattice.owner << 32) + lattice.block[:, axis], return_inverse=True)
    nodes = (strip[:, None] * SIDE + np.arange(SIDE)).ravel()
    marginal = np.bincount(nodes, integral.margins[:, axis].ravel())

    # Strips with a gap between them, or another owner, meet where the mass is negligible.
    padded = np.pad(np.log(np.maximum(marginal, _FLOOR)), _STENCIL[-1], mode="edge")
    log_mass = (sliding_window_view(padded, len(_STENCIL)) @ _TO_PARTS).ravel()
    per_strip = SIDE * _PARTS
    owner = (keys >> 32).repeat(per_strip)
    position = ((keys & 0xFFFFFFFF)[:, None] * SIDE + np.arange(0.5, per_strip) / _PARTS).ravel()
    level = lattice.level[:, axis]
    owners = np.arange(len(level))
    starts = np.searchsorted(owner, owners)

    mass = np.exp(log_mass)
    mass /= np.add.reduceat(mass, starts)[owner]
    cumulative = np.cumsum(mass)
    wanted = owners[:, None] + probabilities
    part = np.searchsorted(cumulative, wanted)
    inside = 0.5 - (cumulative[part] - wanted) / mass[part]
    quantiles = expit(warp(position[part] + inside / _PARTS, level[:, None])[0])

    logit, width = warp(position, level[owner])
    odds = np.exp(logit)
    log_density = log_mass + np.log((odds + 2 + 1 / odds) / width)
    trusted = log_mass > np.maximum.reduceat(log_mass, starts)[owner] - _TRUSTED_DEPTH
    candidates = np.where(trusted, log_density, -np.inf)
    peaks = np.flatnonzero(candidates == np.maximum.reduceat(candidates, starts)[owner])
    peak = peaks[np.searchsorted(owner[peaks], owners)]
    before, at, after = (log_density.take(peak + step, mode="clip") for step in (-1, 0, 1))
    shift = np.clip((after - before) / np.maximum(2 * (2 * at - before - after), 1e-30), -0.5, 0.5)
    return quantiles, expit(warp(position[peak] + shift / _PARTS, level)[0])

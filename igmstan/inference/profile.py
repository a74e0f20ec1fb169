"""The ends of profile likelihood intervals, for many at once.

The profile of a parameter is the highest log likelihood on the line where that parameter is fixed.
By Wilks's theorem, twice its fall from the maximum is χ² on 1 df. So an interval ends where the
root of that deviance equals the normal quantile z. The root is nearly linear in the parameter's
coordinate, which is why secants on it find the end in a few steps.

An end is followed outward along the ridge that it starts on. The whole line just beyond it is then
searched, since the region can have a second arm, and the end moves on if one is found.
"""

from typing import Protocol, Self

import numpy as np

from igmstan._support.arrays import Floats, Ints
from igmstan.errors import AccuracyError

_MOST_STEPS, _MOST_ARMS = 200, 20


class Lines(Protocol):
    """For each end: the points at which its parameter has one value, with its data set."""

    @property
    def reach(self) -> float:
        """The coordinate's size at an edge."""

    def __getitem__(self, rows: Ints) -> Self: ...

    def nearest_peak(self, value: Floats, start: Floats, /) -> tuple[Floats, Floats]:
        """The place and the log kernel of the peak uphill of `start`."""

    def highest_peak(self, value: Floats, /) -> tuple[Floats, Floats]:
        """The same for the highest peak on the whole line."""


def profile_ends(
    lines: Lines, top: Floats, side: Ints, z: float, *start: Floats, tolerance: float = 2e-4
) -> Floats:
    """Each end's coordinate, which is infinite at an edge. `tolerance` is on the scale of `z`.

    `start` is a point inside the region: its coordinate, its place on that line, the root of its
    deviance, and the first step to take from it.
    """
    (value, along, root), going = start[:3], np.arange(len(top))
    for _ in range(_MOST_ARMS):
        own = (values[going] for values in start)
        value[going] = _follow(lines[going], top[going], side[going], z, tolerance, *own)
        going = going[np.isfinite(value[going])]
        if going.size:
            along[going], heights = lines[going].highest_peak(value[going])
            root[going] = root_deviance(top[going], heights)
            going = going[root[going] < z - 10 * tolerance]
        if not going.size:
            return value
    raise AccuracyError("A profile interval could not be found.")


def root_deviance(top: Floats, log_kernel: Floats) -> Floats:
    root: Floats = np.sqrt(2 * np.maximum(top - log_kernel, 0))
    return root


def _follow(
    lines: Lines, top: Floats, side: Ints, z: float, tolerance: float, *start: Floats
) -> Floats:
    """From inside the region to its boundary; infinite where the region reaches an edge."""
    logit, along, root, step = start
    inside, inside_root = side * logit, root
    outside, outside_root = np.full_like(top, np.inf), np.full_like(top, np.inf)
    ends, rows = np.empty_like(top), np.arange(len(top))
    trial = inside + step
    for number in range(_MOST_STEPS):
        peak, height = lines[rows].nearest_peak(side[rows] * trial, along)
        root = root_deviance(top[rows], height)
        within, moved, rise = root < z, trial - inside, root - inside_root
        inside, inside_root = np.where(within, [trial, root], [inside, inside_root])
        outside, outside_root = np.where(within, [outside, outside_root], [trial, root])
        along = np.where(within, peak.T, along.T).T

        # Until the boundary is bracketed, aim a little past it; then by secants, kept off the ends.
        bracketed = np.isfinite(outside)
        width = np.where(bracketed, outside - inside, 0)
        share = (z - inside_root) / (outside_root - inside_root)
        struggling = number > 5
        margin = 0.5 if struggling and number % 2 else 1e-3
        least = 2 if struggling else 1e-3
        ahead = moved * np.clip(1.05 * (z - root) / np.maximum(rise, 1e-9), least, 4)
        at_edge = inside >= lines.reach
        pinched = bracketed & (width < 1e-13 + 1e-7 * step[rows])
        done = at_edge | pinched | (np.abs(root - z) < tolerance)
        crossing = np.where(bracketed, inside + share * width, inside)
        ends[rows[done]] = np.where(at_edge, np.inf, crossing)[done]
        trial = inside + np.where(bracketed, np.clip(share, margin, 1 - margin) * width, ahead)
        state = np.array([inside, inside_root, outside, outside_root, trial])[:, ~done]
        inside, inside_root, outside, outside_root, trial = state
        rows, along = rows[~done], along[~done]
        if not rows.size:
            return side * ends
    raise AccuracyError("A profile interval could not be found.")

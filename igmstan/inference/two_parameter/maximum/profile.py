"""Profile likelihood intervals: how far a, b and c range over the likelihood region.

The profile of a parameter is the highest log likelihood on the line where that parameter is fixed.
By Wilks's theorem, twice its fall from the maximum is χ² on 1 df. So an interval ends where the
root of that deviance equals the normal quantile z. The root is nearly linear in the parameter's
logit, which is why secants on it find the end in a few steps.

An end is followed outward along the ridge that it starts on. The whole line just beyond it is then
searched, since the region can have a second arm, and the end moves on if one is found.
"""

import numpy as np
from scipy.special import expit, ndtri

from igmstan._support.arrays import Counts, Floats, Ints
from igmstan.errors import AccuracyError
from igmstan.inference.two_parameter.maximum.levels import Lines, line_through
from igmstan.inference.two_parameter.maximum.search import Maxima
from igmstan.models.spline import Table

# On the scale of the root of the deviance, which runs like a z-score.
_TOLERANCE = 2e-4
_MOST_STEPS, _MOST_ARMS = 200, 20


def profile_intervals(
    table: Table, counts: Counts, n: Counts, maxima: Maxima, logit_sd: Floats, level: float
) -> Floats:
    """Ends by data set, parameter and side. A region in several pieces gives the range of them all.

    `logit_sd`, by data set and parameter, only sets the first step, and may be NaN.
    """
    z = float(ndtri((1 + level) / 2))
    data_set, parameter, upper = np.indices((len(n), 3, 2)).reshape(3, -1)
    side, top = 2 * upper - 1, maxima.log_kernel[data_set]
    lines = Lines(table, counts[data_set], n[data_set], parameter)

    # Every piece of the region holds a peak, so start from the outermost peak inside it.
    logits, alongs = line_through(maxima.peaks[data_set], parameter[:, None], table.epsilon)
    roots = _root_deviance(top[:, None], maxima.peak_values[data_set])
    outermost = np.where(roots < z, side[:, None] * logits, -np.inf).argmax(axis=1)
    logit, along, root = (
        values[np.arange(len(top)), outermost] for values in (logits, alongs, roots)
    )
    step = np.fmin(z * logit_sd[data_set, parameter], 1)

    going = np.arange(len(top))
    for _ in range(_MOST_ARMS):
        start = (logit[going], along[going], root[going], step[going])
        logit[going] = _follow(lines[going], top[going], side[going], z, *start)
        going = going[np.isfinite(logit[going])]
        if going.size:
            along[going], heights = lines[going].highest_peak(logit[going])
            root[going] = _root_deviance(top[going], heights)
            going = going[root[going] < z - 10 * _TOLERANCE]
        if not going.size:
            return np.asarray(expit(logit).reshape(-1, 3, 2))
    raise AccuracyError("A profile interval could not be found.")


def _root_deviance(top: Floats, log_kernel: Floats) -> Floats:
    root: Floats = np.sqrt(2 * np.maximum(top - log_kernel, 0))
    return root


def _follow(
    lines: Lines,
    top: Floats,
    side: Ints,
    z: float,
    logit: Floats,
    along: Floats,
    root: Floats,
    step: Floats,
) -> Floats:
    """From inside the region to its boundary; infinite where the region reaches an edge."""
    inside, inside_root = side * logit, root
    outside, outside_root = np.full_like(top, np.inf), np.full_like(top, np.inf)
    ends, rows = np.empty_like(top), np.arange(len(top))
    trial = inside + step
    for number in range(_MOST_STEPS):
        peak, height = lines[rows].nearest_peak(side[rows] * trial, along)
        root = _root_deviance(top[rows], height)
        within, moved, rise = root < z, trial - inside, root - inside_root
        inside, inside_root = np.where(within, [trial, root], [inside, inside_root])
        outside, outside_root = np.where(within, [outside, outside_root], [trial, root])
        along = np.where(within, peak, along)

        # Until the boundary is bracketed, aim a little past it; then by secants, kept off the ends.
        bracketed = np.isfinite(outside)
        width = np.where(bracketed, outside - inside, 0)
        share = (z - inside_root) / (outside_root - inside_root)
        struggling = number > 5
        margin = 0.5 if struggling and number % 2 else 1e-3
        ahead = moved * np.clip(
            1.05 * (z - root) / np.maximum(rise, 1e-9), 2 if struggling else 1e-3, 4
        )
        at_edge = inside >= lines.table.reach_a
        done = (
            at_edge
            | (np.abs(root - z) < _TOLERANCE)
            | (bracketed & (width < 1e-13 + 1e-7 * step[rows]))
        )
        crossing = np.where(bracketed, inside + share * width, inside)
        ends[rows[done]] = np.where(at_edge, np.inf, crossing)[done]
        trial = inside + np.where(bracketed, np.clip(share, margin, 1 - margin) * width, ahead)
        state = np.array([inside, inside_root, outside, outside_root, along, trial])[:, ~done]
        inside, inside_root, outside, outside_root, along, trial = state
        rows = rows[~done]
        if not rows.size:
            return side * ends
    raise AccuracyError("A profile interval could not be found.")

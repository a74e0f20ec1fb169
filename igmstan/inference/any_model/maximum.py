"""The global maximum with its edges, its unidentified parameters and its profile intervals."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import expit, ndtri

from igmstan._support.arrays import Bools, Columns, Counts, Floats, Ints
from igmstan._support.cpus import in_chunks
from igmstan.inference.profile import profile_ends, root_deviance
from igmstan.models.model import Model
from igmstan.models.tree import Tree
from .search import (
    EDGE,
    all_peaks,
    best_peaks,
    coordinates_of,
    expand,
    logits_at,
    nearest_peaks,
    rates_at,
    spread_starts,
)

# Log kernels that differ by less than this, and rounding, are equal.
_EQUAL = 2e-6
# A peak this near to the maximum is inside its 95% intervals.
_NEARLY = 1.92
_PROFILE_TOLERANCE, _PEAK_TOLERANCE = 2e-3, 1e-4
# How far a parameter is moved to see whether the others can make up for it.
_NUDGE = 0.06
_NEAR_A_CORNER = 4.5


def searched_maxima(
    model: Model, level: float | None, counts: Counts, n: Counts, near: Floats | None = None
) -> Columns:
    """Columns of results. Replicates give the logits that they are `near`."""
    # Any other model takes a run of Stan for each step, which many data sets can share.
    chunk = (8 if level else 25 if near is None else 200) * (1 if isinstance(model, Tree) else 20)
    return in_chunks(partial(_maxima, model, level, near), counts, n, chunk)


def _maxima(
    model: Model, level: float | None, near: Floats | None, counts: Counts, n: Counts
) -> Columns:
    peaks, values = all_peaks(model, counts, n, None if near is None else expit(near))
    best, top = peaks[:, 0], values[:, 0]
    equal = top - _EQUAL - 1e-11 * n
    hessian = expand(model, counts, n, best).hessian
    loose = _unidentified(model, counts, n, best, hessian, equal)
    gaps, as_high = np.abs(rates_at(peaks) - rates_at(best)[:, None]), values >= equal[:, None]
    differs = np.asarray(((gaps > 0.02) & as_high[..., None]).any(axis=1))
    # A level ridge may branch, and free a parameter that is fixed at this point of it.
    loose |= differs & (ridge := np.asarray(loose.any(axis=1)))[:, None]
    if level:
        loose |= _free_elsewhere(model, counts, n, best, equal, ridge[:, None] & ~loose)
    close = np.asarray((gaps > 0.2).any(axis=2) & (values > top[:, None] - _NEARLY))

    on_edge = _on_edges(model, counts, n, best, equal) & ~loose
    estimates = np.where(on_edge, best > 0, np.where(loose, np.nan, rates_at(best)))

    regular = ~(on_edge | loose).any(axis=1)
    sd = np.full(best.shape, np.nan)
    variances = np.einsum("pii->pi", np.linalg.pinv(-hessian[regular], hermitian=True))
    sd[regular] = np.sqrt(np.where(variances > 0, variances, np.nan))
    ends = _intervals(model, counts, n, peaks, values, sd, level) if level else None
    columns = Columns()
    for number, name in enumerate(model.parameters):
        estimate = columns[name] = estimates[:, number]
        if ends is not None:
            columns[f"{name}_lower"] = np.fmin(ends[:, number, 0], estimate)
            columns[f"{name}_upper"] = np.fmax(ends[:, number, 1], estimate)
        columns[f"{name}_sd"] = sd[:, number] * np.cos(best[:, number] / 2) / 4
    edges = [
        ", ".join(f"{model.parameters[k]} = {row[k]:.0f}" for k in np.flatnonzero(own))
        for row, own in zip(estimates, on_edge, strict=True)
    ]
    return columns | {
        "_log_kernel": top,
        "edge": np.array(edges),
        "tied": np.asarray(differs.any(axis=1) & ~ridge),
        "second_peak": np.asarray(close.any(axis=1) & ~differs.any(axis=1) & regular),
        "_logits": logits_at(best),
    }


def _on_edges(model: Model, counts: Counts, n: Counts, best: Floats, equal: Floats) -> Bools:
    """Newton's method stops just short of an edge, so ask whether the edge is as good.

    In a corner only the parameters' ratios may matter, so all that are near one also move in step.
    """
    theta, size = logits_at(best), best.shape[1]
    alone = np.where(np.eye(size), logits_at(np.copysign(EDGE, best))[:, None], theta[:, None])
    near = np.abs(theta) > _NEAR_A_CORNER
    moved = np.hstack([alone, (theta + near * np.copysign(_NEAR_A_CORNER, theta))[:, None]])
    values = model.family.log_kernel(counts[:, None], n[:, None], model.log_cells(moved))
    reached = values >= equal[:, None]
    return np.asarray(reached[:, :-1] | (reached[:, -1:] & near))


def _unidentified(
    model: Model, counts: Counts, n: Counts, best: Floats, hessian: Floats, equal: Floats
) -> Bools:
    """Whether the likelihood is as high with a parameter a little to one side, given the others.

    The Hessian alone cannot tell: at the end of a level ridge it may be curved, or not.
    """
    curvature, axes = np.linalg.eigh(hessian)
    variance = np.einsum("pij,pj->pi", axes**2, 1 / (np.abs(curvature) + 1e-12))
    near_edge = np.abs(best) > EDGE - 0.05
    # The end of a ridge has a parameter on an edge, and some slight curvature in the others.
    suspect = variance > np.where(near_edge.any(axis=1, keepdims=True), 3, 30)
    row, parameter = (places.repeat(2) for places in np.nonzero(suspect))
    loose = np.zeros(best.shape, bool)
    if len(row):
        here = rates_at(best[row, parameter])
        wanted = here + np.resize([-_NUDGE, _NUDGE], len(row)) * np.sqrt(here * (1 - here) + 0.02)
        possible = (wanted > 0) & (wanted < 1)
        row, parameter, wanted = row[possible], parameter[possible], wanted[possible]
        start = best[row].clip(0.2 - EDGE, EDGE - 0.2)
        start[np.arange(len(row)), parameter] = coordinates_of(wanted)
        heights = nearest_peaks(model, counts[row], n[row], start, parameter, 1e-8)[1]
        level = heights >= equal[row]
        loose[row[level], parameter[level]] = True
    return loose


def _free_elsewhere(
    model: Model, counts: Counts, n: Counts, best: Floats, equal: Floats, asked: Bools
) -> Bools:
    """Whether any distant point fits as well with an `asked` parameter at another value."""
    (row, parameter), free = np.nonzero(asked), np.zeros(best.shape, bool)
    if len(row):
        lines, here = _Lines(model, counts[row], n[row], parameter), best[row, parameter]
        heights = lines.highest_peak(here - np.copysign(1.5, here), 1e-9)[1]
        free[row, parameter] = heights >= equal[row]
    return free


@dataclass(frozen=True)
class _Lines:
    """Where one `parameter` is fixed, with a data set for each."""

    model: Model
    counts: Counts
    n: Counts
    parameter: Ints
    reach = EDGE

    def __getitem__(self, rows: Ints) -> "_Lines":
        return _Lines(self.model, self.counts[rows], self.n[rows], self.parameter[rows])

    def _through(self, value: Floats, points: Floats) -> Floats:
        fixed = np.arange(points.shape[-1]) == self.parameter[:, None, None]
        return np.where(fixed, value.clip(-EDGE, EDGE)[:, None, None], points)

    def nearest_peak(self, value: Floats, start: Floats) -> tuple[Floats, Floats]:
        inside = self._through(value, start.clip(0.03 - EDGE, EDGE - 0.03)[:, None])[:, 0]
        return nearest_peaks(
            self.model, self.counts, self.n, inside, self.parameter, _PEAK_TOLERANCE
        )

    def highest_peak(
        self, value: Floats, tolerance: float = _PEAK_TOLERANCE
    ) -> tuple[Floats, Floats]:
        size = len(self.model.parameters)
        starts = self._through(value, spread_starts(size, 4 + 2 * size))
        peaks, heights = best_peaks(
            self.model, self.counts, self.n, starts, 2, self.parameter, tolerance
        )
        return peaks[:, 0], heights[:, 0]


def _intervals(
    model: Model, counts: Counts, n: Counts, peaks: Floats, values: Floats, sd: Floats, level: float
) -> Floats:
    """Ends by data set, parameter and side. A region in several pieces gives their range."""
    z = float(ndtri((1 + level) / 2))
    data_set, parameter, upper = np.indices((*sd.shape, 2)).reshape(3, -1)
    side, top, each = 2 * upper - 1, values[data_set, 0], np.arange(len(upper))
    # Every piece of the region holds a peak, so start from the outermost peak inside it.
    roots, own = root_deviance(top[:, None], values[data_set]), peaks[data_set, :, parameter]
    outermost = np.where(roots < z, side[:, None] * own, -np.inf).argmax(axis=1)
    step = np.fmin(z * sd[data_set, parameter], 12 / np.sqrt(n[data_set] + 100))
    start = own[each, outermost], peaks[data_set, outermost], roots[each, outermost], step
    lines = _Lines(model, counts[data_set], n[data_set], parameter)
    ends = profile_ends(lines, top, side, z, *start, tolerance=_PROFILE_TOLERANCE)
    return rates_at(ends.clip(-EDGE, EDGE)).reshape(*sd.shape, 2)

"""Posterior summaries from the quadrature itself, refined until they meet their accuracy.

Along an axis of the lattice, the marginal is interpolated. The second parameter's level lines cut
across the lattice, so there each node is spread by a kernel about one cell wide, whose first seven
moments vanish. That removes the lattice's staircase without widening the distribution.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import expit, ndtr, ndtri

from igmstan._support.arrays import Bools, Floats, Ints
from igmstan.errors import AccuracyError
from .integrate import SMOOTH, Integral, integrate
from .lattice import SIDE, Surface, distinct_blocks, node_logits, warp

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


_BANDWIDTH = 0.85
_REACH, _ENTRIES_PER_UNIT = 7, 512
_LIGHTEST_NODE = 2e-8
_MOST_STEPS = 200


def _kernel_table() -> tuple[Floats, Floats]:
    z = (np.arange(2 * _REACH * _ENTRIES_PER_UNIT + 1) + 0.5) / _ENTRIES_PER_UNIT - _REACH
    normal = np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
    cumulative = ndtr(z) + normal * (z**5 - 16 * z**3 + 57 * z) / 48
    density = normal * (105 - 105 * z**2 + 21 * z**4 - z**6) / 48
    # The ends stand for every node further off. Near a = 1 the kernels are so narrow that any
    # density left there would swamp the true one.
    density[[0, -1]] = 0
    return cumulative, density


_CUMULATIVE, _DENSITY = _kernel_table()


def cell_spans(logit: Floats) -> Floats:
    """How much a function, given by block, changes across each node's cell."""
    along_first, along_inner = np.gradient(logit, axis=(1, 2), edge_order=2)
    spans: Floats = np.hypot(along_first, along_inner) + 1e-14
    return spans


def derived_quantiles(
    integral: Integral, logit: Floats, span: Floats, probabilities: Floats, allowed: Floats
) -> tuple[Floats, Bools]:
    """Each owner's quantiles of expit(logit), and whether a wider kernel keeps within `allowed`."""
    heavy = integral.mass > _LIGHTEST_NODE
    sizes = integral.lattice.total(heavy.sum(axis=(1, 2), dtype=float)).astype(np.intp)
    starts = np.cumsum(sizes) - sizes
    mass, value = integral.mass[heavy], logit[heavy]
    sharpness = 1 / (_BANDWIDTH * span[heavy])
    mass /= np.add.reduceat(mass, starts).repeat(sizes)
    mean = np.add.reduceat(mass * value, starts)
    sd = np.sqrt(np.add.reduceat(mass * (value - mean.repeat(sizes)) ** 2, starts))

    quantiles, accurate = [], np.ones(len(sizes), dtype=bool)
    for probability in probabilities:
        solver = _Solver(sizes, mass, value, sharpness)
        quantile, density = solver.solve(probability, mean, sd)
        quantiles.append(expit(quantile))
        wider = _Solver(sizes, mass, value, sharpness / 1.15)
        moved = quantile + (probability - wider.distribution(quantile)[0]) / density
        close = np.abs(expit(moved) - quantiles[-1]) <= allowed
        if not close.all():
            # One Newton step misjudges a spike, such as the one at b = 1 − ε when a is near 1.
            close |= np.abs(expit(wider.solve(probability, mean, sd)[0]) - quantiles[-1]) <= allowed
        accurate &= close
    return np.column_stack(quantiles), accurate


class _Solver:
    """Finds a quantile of each owner's nodes, dropping the owners as they finish."""

    def __init__(self, sizes: np.ndarray, mass: Floats, value: Floats, sharpness: Floats) -> None:
        self.sizes, self.mass, self.value, self.sharpness = sizes, mass, value, sharpness

    def distribution(self, at: Floats) -> tuple[Floats, Floats]:
        """The cumulative probability and the density."""
        z = at.repeat(self.sizes) - self.value
        z *= self.sharpness
        np.clip(z, -_REACH, _REACH, out=z)
        entry = ((z + _REACH) * _ENTRIES_PER_UNIT).astype(np.intp)
        starts = np.cumsum(self.sizes) - self.sizes
        cumulative = np.add.reduceat(self.mass * _CUMULATIVE.take(entry), starts)
        density = np.add.reduceat(self.mass * self.sharpness * _DENSITY.take(entry), starts)
        return np.clip(cumulative, 1e-9, 1 - 1e-9), np.maximum(density, 1e-100)

    def solve(self, probability: float, mean: Floats, sd: Floats) -> tuple[Floats, Floats]:
        """Newton's method on the normal score, inside a bracket. Returns the density there too."""
        score = ndtri(probability)
        low, high = mean - 2 * sd / np.sqrt(probability), mean + 2 * sd / np.sqrt(1 - probability)
        at, active = mean + score * sd, np.arange(len(mean))
        answer, slope = np.empty_like(mean), np.empty_like(mean)
        for number in range(_MOST_STEPS):
            cumulative, density = self.distribution(at)
            z = ndtri(cumulative)
            low, high = np.where(z < score, at, low), np.where(z < score, high, at)
            at = at + (score - z) * np.exp(-(z**2) / 2) / (np.sqrt(2 * np.pi) * density)
            # Newton can cycle on a distribution with steps, so later it alternates with bisection.
            bracketed = (at >= low) & (at <= high) & (number < 6 or number % 2 == 0)
            at = np.where(bracketed, at, (low + high) / 2)
            answer[active], slope[active] = at, density
            going = ~(bracketed & (np.abs(score - z) < 0.01)) & (high - low > 1e-4 * sd[active])
            if not going.any():
                return answer, slope
            if not going.all():
                nodes = going.repeat(self.sizes)
                self.sizes, self.mass = self.sizes[going], self.mass[nodes]
                self.value, self.sharpness = self.value[nodes], self.sharpness[nodes]
                at, low, high, active = at[going], low[going], high[going], active[going]
        raise AccuracyError("The quadrature could not find an interval's end.")


# Promised for means, interval ends and modes: the smaller of the two.
SHARE_OF_SD, ABSOLUTE_ERROR = 0.02, 1e-3
_MOST_ROUNDS = 5


@dataclass(frozen=True)
class Summaries:
    """Arrays by data set. Those by parameter run over first, second and inner.

    Attributes:
        quantiles: by data set, parameter and probability.
        mode: the marginal modes of first and inner; for second, its value at those two.
        correlation: of first with second.
        peak: the logits of the heaviest node.
    """

    mean: Floats
    sd: Floats
    quantiles: Floats
    mode: Floats
    correlation: Floats
    log_total: Floats
    error: Floats
    peak: Floats


def summarise(
    surface: Surface, weights: Floats, ceiling: Floats, probabilities: Floats
) -> Iterator[tuple[Ints, Summaries, Integral]]:
    """Yield rows of `weights` with their summaries. A row's last result is the one to keep."""
    rows = np.arange(len(weights))
    for attempt in range(_MOST_ROUNDS):
        doubtful = []
        for integral in integrate(surface, weights[rows], ceiling[rows], SMOOTH / 4**attempt):
            summaries, accurate = _summaries(surface, integral, probabilities)
            finished = rows[integral.lattice.rows]
            doubtful.append(finished[~accurate])
            yield finished, summaries, integral
        rows = np.concatenate(doubtful)
        if not rows.size:
            return
    raise AccuracyError("The quadrature could not reach its accuracy, so it gives no answer.")


def _summaries(
    surface: Surface, integral: Integral, probabilities: Floats
) -> tuple[Summaries, Bools]:
    lattice = integral.lattice
    _, example, place = distinct_blocks(lattice.block_level, lattice.block)
    logits = node_logits(lattice.block_level[example], lattice.block[example])[0]
    second, complement = surface.domain.second(logits[:, 0, :, None], logits[:, 1, None, :])
    second_logit = np.log(second / complement)

    axes = expit(logits)[place]
    axis_mean = lattice.total(np.einsum("pan,pan->pa", integral.margins, axes))
    axes -= axis_mean[lattice.owner, :, None]
    axis_variance = lattice.total(np.einsum("pan,pan->pa", integral.margins, axes**2))
    centred = second[place]
    second_mean = lattice.total(np.einsum("pij,pij->p", integral.mass, centred))
    centred -= second_mean[lattice.owner, None, None]
    weighted = integral.mass * centred
    second_variance = lattice.total(np.einsum("pij,pij->p", weighted, centred))
    covariance = lattice.total(np.einsum("pij,pi->p", weighted, axes[:, 0]))
    sd = np.sqrt(np.insert(axis_variance, 1, second_variance, axis=1))

    (first_quantiles, first_mode), (inner_quantiles, inner_mode) = (
        axis_summary(integral, axis, probabilities) for axis in (0, 1)
    )
    # At worst the bias grows as the kernel's variance, and a wider kernel adds a third to it.
    allowed = np.minimum(SHARE_OF_SD * sd[:, 1], ABSOLUTE_ERROR) / 3
    second_quantiles, accurate = derived_quantiles(
        integral, second_logit[place], cell_spans(second_logit)[place], probabilities, allowed
    )
    modes = np.column_stack([first_mode, inner_mode])
    mode_logits = np.log(modes) - np.log1p(-np.minimum(modes, 1 - 1e-16))
    modes = np.insert(modes, 1, surface.domain.second(*mode_logits.T)[0], axis=1)
    # The lattice only approaches a mode that is on an edge.
    modes = np.where(np.minimum(modes, 1 - modes) < 1e-4 * sd, np.round(modes), modes)

    mean = np.insert(axis_mean, 1, second_mean, axis=1)
    quantiles = np.stack([first_quantiles, second_quantiles, inner_quantiles], axis=1)
    correlation, masses = covariance / (sd[:, 0] * sd[:, 1]), integral.mass.reshape(-1, SIDE**2)
    block = np.lexsort((-masses.max(axis=1), lattice.owner))[lattice.starts]
    node = np.column_stack(np.divmod(masses[block].argmax(axis=1), SIDE))
    rest = integral.log_total, integral.error, logits[place[block, None], [0, 1], node]
    return Summaries(mean, sd, quantiles, modes, correlation, *rest), accurate

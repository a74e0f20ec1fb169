"""Posterior summaries from the quadrature itself, refined until they meet their accuracy."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from igmstan._support.arrays import Bools, Floats, Ints
from igmstan.errors import AccuracyError
from igmstan.inference.two_parameter.quadrature.integrate import Integral, integrate
from igmstan.inference.two_parameter.quadrature.lattice import SMOOTH
from igmstan.inference.two_parameter.quadrature.quantiles import (
    axis_summary,
    cell_spans,
    derived_quantiles,
)
from igmstan.inference.two_parameter.quadrature.surface import Surface, distinct_blocks, node_logits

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
    """

    mean: Floats
    sd: Floats
    quantiles: Floats
    mode: Floats
    correlation: Floats
    log_total: Floats
    error: Floats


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

    summaries = Summaries(
        mean=np.insert(axis_mean, 1, second_mean, axis=1),
        sd=sd,
        quantiles=np.stack([first_quantiles, second_quantiles, inner_quantiles], axis=1),
        mode=modes,
        correlation=covariance / (sd[:, 0] * sd[:, 1]),
        log_total=integral.log_total,
        error=integral.error,
    )
    return summaries, accurate

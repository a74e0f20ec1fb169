"""A normal approximation to a formula's posterior. It sets speeds, and never a result.

The method is expectation propagation. Each row's likelihood has a normal stand-in. Given the
spreads, the coefficients and effects are then jointly normal. A pass weights points from each row's
normal by its likelihood over its stand-in, and moves the stand-in towards their moments. Then it
moves each spread to its own posterior.

With more than two parameters such weights rest on too few points. The stand-in is then the
likelihood's mean slope over those points, with Fisher's information for the log cells' mean slopes.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import expit, ndtri, softmax

from igmstan._support.arrays import Floats
from .arrow import Arrow, Normal, Sites

_MOST_PASSES, _SETTLED, _POINTS = 150, 0.03, 20
# The share of a full update that a pass makes, and the most that it moves a row's η.
_DAMPING, _LONGEST_STEP = 0.8, 1.0
# With a trial or two for each effect, a spread can outrun the stand-ins and never come back. One
# that gets this wide starts again, in short steps of its log.
_RUNAWAY, _WARY_RISE = 3.0, 0.1
# A free link is held back by this precision at first, until the rows have found their places.
_FIRST_HOLD, _LONGEST_LINK_STEP = 1e4, 0.4


@dataclass(frozen=True)
class Approximation:
    """`log_spread` has the mean, SD and skewness of each spread's logarithm."""

    sites: Sites
    normal: Normal
    log_spread: Floats


def approximate(
    arrow: Arrow, start: Sites | None = None, link: Floats | float = 0, *, wary: bool = False
) -> Approximation:
    """From the prior, or from other stand-ins, until nothing moves."""
    sites = start or arrow.flat_sites
    first = min(np.log(arrow.prior.sigma_scale), 0) - 0.5
    log_spread = np.tile([first, 0.6, 0], (len(arrow.prior.design.varying), 1))
    normal = Normal(
        arrow, sites, np.exp(log_spread[:, 0]), hold := _FIRST_HOLD * arrow.prior.free_link, link
    )
    for number in range(_MOST_PASSES):
        if len(arrow.prior.used) <= 2:
            wanted, tempered = _moved_sites(normal, sites)
        else:
            # Shrinking steps settle a row that would swing between two modes of its own.
            wanted, tempered = (
                _linearised_sites(normal, sites, _DAMPING / (1 + (number / 12) ** 2)),
                False,
            )
        last, before, share = normal, log_spread, 1.0
        log_spread, hold = _spread_posteriors(normal, log_spread), hold * (1 if tempered else 0.5)
        if wary:
            rise = _WARY_RISE / (1 + (number / 40) ** 2)
            log_spread[:, 0] = before[:, 0] + (log_spread - before)[:, 0].clip(-3 * rise, rise)
        elif (np.exp(log_spread[:, 0]) > _RUNAWAY * max(arrow.prior.sigma_scale, 1)).any():
            return approximate(arrow, start, link, wary=True)
        for _ in range(_MOST_PASSES):
            pairs = zip(sites, wanted, strict=True)
            trial = Sites(*(old + share * (new - old) for old, new in pairs))
            normal = Normal(arrow, trial, np.exp(log_spread[:, 0]), hold, last.link)
            step = np.abs(normal.eta - last.eta).max()
            if not normal.is_proper or np.abs(normal.link - last.link).sum() > _LONGEST_LINK_STEP:
                hold = 2 * hold + 1
            elif step <= _LONGEST_STEP or (share := share / 2) < 0.01:
                break
        sites, moved = trial, np.abs(normal.mean - last.mean) / np.sqrt(normal.variance)
        changes = [moved, np.log(normal.variance / last.variance) / 4]
        changes.append((log_spread - before)[:, 0] / log_spread[:, 1] / 2)
        if not tempered and hold < 0.1 and np.quantile(np.abs(np.hstack(changes)), 0.98) < _SETTLED:
            break
    return Approximation(sites, normal, log_spread)


@cache
def standard_points(size: int, number: int | None = None) -> Floats:
    """Evenly spread points whose mean, covariance and skewness are those of a standard normal."""
    # Powers of this root are the steps of the R_d sequence, which suits any number of points.
    root = max(np.roots([1, *[0] * (size - 1), -1, -1]).real)
    half = ndtri(
        (
            0.5
            + np.outer(
                np.arange(1, (number or 8 * size**2) // 2 + 1), root ** -np.arange(1, size + 1)
            )
        )
        % 1
    )
    points = np.vstack([half, -half])
    return np.asarray(points @ np.linalg.inv(np.linalg.cholesky(points.T @ points / len(points))).T)


def _moved_sites(normal: Normal, sites: Sites) -> tuple[Sites, bool]:
    """One update of all rows, and whether most had to be tempered, as they are at the start."""
    arrow, size = normal.arrow, len(normal.arrow.prior.used)
    mean, link, z = normal.eta[:, :size, None], normal.link, standard_points(size)
    # In coordinates in which each row's logits, given any link, are a standard normal.
    root = np.linalg.cholesky(normal.logits_cov() + 1e-12 * np.eye(size))
    turned, squares = root.swapaxes(1, 2), (z[:, :, None] * z[:, None]).reshape(len(z), -1)
    w = turned @ sites.w[:, :size, :size] @ root
    h = turned @ (sites.h[..., None] - sites.w @ normal.eta[..., None])[:, :size]
    log_cells = arrow.log_cells(mean.swapaxes(1, 2) + z @ turned, link)
    excess = arrow.log_kernel(log_cells) - h[..., 0] @ z.T + w.reshape(len(w), -1) @ squares.T / 2
    power = _DAMPING / np.maximum(excess.std(axis=1, keepdims=True), 1)
    weights = softmax(power * excess, axis=1)
    centre = (weights @ z)[..., None]
    precision = np.linalg.inv((weights @ squares).reshape(w.shape) - centre * centre.swapaxes(1, 2))
    # A flat or bimodal likelihood can widen a normal, which no stand-in may do.
    sizes, directions = np.linalg.eigh(wanted := w + precision - np.eye(size))
    w, back = (
        directions * np.maximum(sizes, 0)[:, None] @ directions.swapaxes(1, 2),
        np.linalg.inv(root),
    )
    slope = back.swapaxes(1, 2) @ (h + (precision + w - wanted) @ centre)
    w = back.swapaxes(1, 2) @ w @ back
    if link.size:
        # The link is known far better than a row's logits, so points would lose it in their error.
        score, information = _link_derivatives(arrow, log_cells, link)
        typical = weights[:, None] @ score
        off = (score - typical) * weights[..., None]
        along = precision @ z.T @ off
        unexplained = off.swapaxes(1, 2) @ (score - typical - z @ along)
        own, cross = (
            np.einsum("un,unij->uij", weights, information) - unexplained,
            back.swapaxes(1, 2) @ along,
        )
        w = np.block([[w, -cross], [-cross.swapaxes(1, 2), own]])
        slope = np.hstack([slope, typical.swapaxes(1, 2) - along.swapaxes(1, 2) @ centre])
    return Sites((slope + w @ normal.eta[..., None])[..., 0], w), bool(np.median(power) < _DAMPING)


def _linearised_sites(normal: Normal, sites: Sites, share: float) -> Sites:
    """For many parameters: a `share` of one update of all rows."""
    arrow, size = normal.arrow, len(normal.arrow.prior.used)
    family, rows, z = arrow.prior.model.family, arrow.rows, standard_points(size, _POINTS * size)
    root = np.linalg.cholesky(normal.logits_cov() + 1e-12 * np.eye(size))
    log_cells = arrow.log_cells(normal.eta[:, None] + z @ root.swapaxes(1, 2), normal.link)
    slopes = np.linalg.solve(root.swapaxes(1, 2), z.T @ log_cells / len(z))
    slope = np.linalg.solve(
        root.swapaxes(1, 2), (arrow.log_kernel(log_cells) @ z / len(z))[..., None]
    )
    rates = family.rates(log_cells).mean(axis=1)
    # Halfway to the observed counts, or a cell that fits badly would have too little curvature.
    expected = (rows.n[:, None] * rates + rows.counts) / 2
    w = (
        slopes
        * (expected if family.multinomial else expected * (1 - rates))[:, None]
        @ slopes.swapaxes(1, 2)
    )
    wanted = (slope + w @ normal.eta[..., None])[..., 0], w
    return Sites(*(old + share * (new - old) for old, new in zip(sites, wanted, strict=True)))


def _link_derivatives(arrow: Arrow, log_odds: Floats, link: Floats) -> tuple[Floats, Floats]:
    """The score and Fisher's information of the intercept and the log slope, by row and point."""
    rates, rows = expit(log_odds), arrow.rows
    moves = np.stack([np.ones_like(rates), log_odds - arrow.prior.model.link[0] - link[0]], axis=-2)
    expected = rows.n[:, None, None] * rates
    score = (moves @ (rows.counts[:, None] - expected)[..., None])[..., 0]
    return score, moves * (expected * (1 - rates))[..., None, :] @ moves.swapaxes(-1, -2)


def _spread_posteriors(normal: Normal, last: Floats) -> Floats:
    """Without its prior, an effect's normal is an observation h / w with variance 1 / w.

    Under a spread σ that has the variance σ² + 1 / w. Taking a term's effects as independent gives
    σ's likelihood the right slope, and about the right curvature.
    """
    arrow, result = normal.arrow, np.empty_like(last)
    mean, variance = normal.mean[arrow.fixed :], normal.variance[arrow.fixed :]
    for spread, (centre, sd, _) in enumerate(last):
        own = arrow.rows.spread_of_effect == spread
        h, w = mean[own] / variance[own], np.maximum(1 / variance[own] - np.exp(-2 * centre), 0)
        grid = centre + sd * np.linspace(-4.5, 4.5, 31)
        square = np.exp(2 * grid)[:, None]
        each = h**2 * square / (1 + square * w) - np.log1p(square * w)
        weights = softmax((each.sum(axis=1) - square[:, 0] / arrow.prior.sigma_scale**2) / 2 + grid)
        off = grid - weights @ grid
        # Mass that is piled at an end of the grid lies beyond it, so the next grid must not shrink.
        piled = abs(weights @ grid - centre) > 3.5 * sd
        width = min(max(np.sqrt(weights @ off**2), 1.5 * sd if piled else sd / 3), 1.2)
        result[spread] = (
            centre + np.clip(weights @ grid - centre, -1, 1),
            width,
            weights @ (off / width) ** 3,
        )
    return result

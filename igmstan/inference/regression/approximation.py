"""A normal approximation to a formula's posterior. It sets speeds, and never a result.

The method is expectation propagation. Each row's likelihood has a stand-in, exp(h·η − ηᵀWη / 2),
where η is its logits and any free link. Given the spreads, the coefficients and effects are then
jointly normal. A pass weights points from each row's normal by its likelihood over its stand-in,
and moves the stand-in towards their moments. Then it moves each spread to its own posterior.

The effects of one grouping are `local`: given all the rest, which is `shared`, its levels are
independent. So the precision matrix has the shape of an arrow, and only its head is dense.
"""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri, softmax

from igmstan._support.arrays import Floats, Ints
from .population import PopulationPrior
from .units import Rows, adder, is_constant_within

_MOST_PASSES, _SETTLED = 150, 0.03
# The share of a full update that a pass makes, and the most that it moves a row's η.
_DAMPING, _LONGEST_STEP = 0.8, 1.0
# A free link is held back by this precision at first, until the rows have found their places.
_FIRST_HOLD, _LONGEST_LINK_STEP = 1e4, 0.4
_MOST_SHARED, _MOST_ENTRIES = 2500, 25_000_000


class Sites(NamedTuple):
    """Each row's stand-in."""

    h: Floats
    w: Floats


class Arrow:
    """How η follows from x, which is the coefficients, any link, and the effects.

    A row's η is `on_shared` · x[shared] + `on_local` · x[local[group]]. Effects are local if each
    belongs to one `group`. A group with fewer than others is padded with −1.
    """

    def __init__(self, rows: Rows, prior: PopulationPrior, group: Ints) -> None:
        self.rows, self.prior, self.group, self.add = rows, prior, group, adder(group)
        self.fixed, owner = len(prior.moments[0]), np.full(len(rows.spread_of_effect), -1)
        for block, level in zip(rows.blocks, rows.level, strict=True):
            if is_constant_within(group, level):
                owner[block.effects.start + level] = group
        owner = np.concatenate([np.full(self.fixed, -1), owner])
        place = pd.Series(owner).groupby(owner).cumcount().to_numpy()
        self.shared, inside = np.flatnonzero(owner < 0), np.flatnonzero(owner >= 0)
        self.local = np.full((group.max() + 1, place[inside].max(initial=-1) + 1), -1)
        self.local[owner[inside], place[inside]] = inside

        size, each = len(prior.used) + 2 * prior.free_link, np.arange(len(rows))
        widths = len(self.shared), self.local.shape[1]
        entries = sum(widths) * (len(rows) * (size + widths[1]))
        self.fits_in_memory = sum(widths) <= _MOST_SHARED and entries <= _MOST_ENTRIES
        if not self.fits_in_memory:
            return
        self.on_shared, self.on_local = (np.zeros((len(rows), size, width)) for width in widths)
        column, parameter = np.nonzero(prior.used.T)
        self.on_shared[:, parameter, np.arange(len(column))] = rows.matrix[:, column]
        self.on_shared[:, len(prior.used) :, len(column) : self.fixed] = np.eye(2 * prior.free_link)
        for block, level, weight in zip(rows.blocks, rows.level, rows.weight, strict=True):
            effect = self.fixed + block.effects.start + level
            side = self.on_shared if owner[effect[0]] < 0 else self.on_local
            side[each, block.parameter, place[effect]] = weight

    @classmethod
    def finest(cls, rows: Rows, prior: PopulationPrior) -> "Arrow":
        """With the grouping that has the most levels as the local one."""
        levels = max(rows.level, key=np.max, default=np.zeros(len(rows), np.int64))
        return cls(rows, prior, levels)

    @property
    def flat_sites(self) -> Sites:
        rows, size = self.on_shared.shape[:2]
        return Sites(np.zeros((rows, size)), np.zeros((rows, size, size)))

    def prior_precision(self, sigma: Floats) -> Floats:
        """Of x, and then a 1 for the padding. `sigma` may have axes before its last."""
        fixed = np.broadcast_to(1 / self.prior.moments[1], (*sigma.shape[:-1], self.fixed))
        effects = sigma[..., self.rows.spread_of_effect] ** -2.0
        return np.concatenate([fixed, effects, np.ones_like(fixed[..., :1])], axis=-1)

    def information(self, sites: Sites) -> "Information":
        """What the stand-ins say of x."""
        shared, local, (groups, width) = self.on_shared, self.on_local, self.local.shape
        weighted, turned, size = sites.w @ shared, local.swapaxes(1, 2), len(self.shared)
        flat = shared.reshape(-1, size)
        return Information(
            flat.T @ sites.h.ravel(),
            flat.T @ weighted.reshape(-1, size),
            self.add @ (turned @ sites.h[..., None])[..., 0],
            (self.add @ (turned @ sites.w @ local).reshape(len(local), -1)).reshape(
                groups, width, width
            ),
            (self.add @ (turned @ weighted).reshape(len(local), -1)).reshape(groups, width, size),
        )

    def log_cells(self, theta: Floats, link: Floats) -> Floats:
        model = self.prior.model
        return model.relinked(model.log_cells(theta), link.clip(-30, 2.5))

    def log_kernel(self, log_cells: Floats) -> Floats:
        """The last axes of `log_cells` are the row, a point, and the cell."""
        observed = self.rows.counts[:, None], self.rows.n[:, None]
        return self.prior.model.family.log_kernel(*observed, log_cells)

    def log_likelihood(self, eta: Floats) -> Floats:
        return self.log_kernel(self.log_cells(*np.split(eta, [len(self.prior.used)], axis=-1)))


class Information(NamedTuple):
    """The linear and quadratic parts of x's log likelihood, in the arrow's pieces."""

    h_shared: Floats
    w_shared: Floats
    h_local: Floats
    w_local: Floats
    w_cross: Floats


def with_diagonal(matrices: Floats, added: Floats) -> Floats:
    return np.asarray(matrices + added[..., None] * np.eye(added.shape[-1]))


class Normal:
    """The posterior of x, given stand-ins and spreads.

    Given the shared numbers, a group's local ones have `local_cov`, and move by `response`.
    `hold` is an added precision that keeps a free link near `held`.
    """

    def __init__(
        self, arrow: Arrow, sites: Sites, sigma: Floats, hold: float = 0, held: Floats | float = 0
    ) -> None:
        known, precision = arrow.information(sites), arrow.prior_precision(sigma)
        self.arrow, self.sigma, size = arrow, sigma, len(arrow.shared)
        self.local_cov = np.linalg.inv(with_diagonal(known.w_local, precision[arrow.local]))
        self.response = -self.local_cov @ known.w_cross
        response = self.response.reshape(-1, size)
        head = known.w_shared + known.w_cross.reshape(-1, size).T @ response
        link = slice(arrow.fixed - 2 * arrow.prior.free_link, arrow.fixed)
        precision[link] += hold
        head = with_diagonal(head, precision[arrow.shared])
        # Only a link's stand-ins may curve upward, and their sum must not.
        self.is_proper = not arrow.prior.free_link or np.linalg.eigvalsh(head)[0] > 0
        self.shared_cov = np.linalg.inv(head)
        pull = known.h_shared + known.h_local.ravel() @ response
        pull[: arrow.fixed] += np.divide(*arrow.prior.moments)
        pull[link] += hold * held
        shared = self.shared_cov @ pull
        self.link = shared[link]
        local = (self.local_cov @ known.h_local[..., None])[..., 0] + self.response @ shared
        self.mean, self.variance = np.zeros((2, len(precision) - 1))
        self.mean[arrow.shared], self.mean[arrow.local] = shared, local
        self.variance[arrow.shared] = np.diag(self.shared_cov)
        carried = (response @ self.shared_cov * response).sum(axis=1).reshape(local.shape)
        self.variance[arrow.local] = np.einsum("lii->li", self.local_cov) + carried
        self.eta = arrow.on_shared @ shared + (arrow.on_local @ local[arrow.group, :, None])[..., 0]

    def eta_cov(self) -> Floats:
        local, group = self.arrow.on_local, self.arrow.group
        total = self.arrow.on_shared + local @ self.response[group]
        carried = (total.reshape(-1, total.shape[-1]) @ self.shared_cov).reshape(total.shape)
        own = local @ self.local_cov[group] @ local.swapaxes(1, 2)
        return np.asarray(carried @ total.swapaxes(1, 2) + own)

    def logits_cov(self) -> Floats:
        """Each row's, given any link."""
        cov, size = self.eta_cov(), len(self.arrow.prior.used)
        cross = cov[:, size:, :size]
        return (
            cov[:, :size, :size]
            - cross.swapaxes(1, 2) @ np.linalg.inv(cov[0, size:, size:]) @ cross
        )


@dataclass(frozen=True)
class Approximation:
    """`log_spread` has the mean, SD and skewness of each spread's logarithm."""

    sites: Sites
    normal: Normal
    log_spread: Floats


def approximate(
    arrow: Arrow, start: Sites | None = None, link: Floats | float = 0
) -> Approximation:
    """From the prior, or from other stand-ins, until nothing moves."""
    sites = start or arrow.flat_sites
    first = min(np.log(arrow.prior.sigma_scale), 0) - 0.5
    log_spread = np.tile([first, 0.6, 0], (len(arrow.prior.design.varying), 1))
    normal = Normal(
        arrow, sites, np.exp(log_spread[:, 0]), hold := _FIRST_HOLD * arrow.prior.free_link, link
    )
    for _ in range(_MOST_PASSES):
        wanted, tempered = _moved_sites(normal, sites)
        last, before, share = normal, log_spread, 1.0
        log_spread, hold = _spread_posteriors(normal, log_spread), hold * (1 if tempered else 0.5)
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

"""The joint normal of a formula's coefficients and effects, when each row's likelihood is normal.

The effects of one grouping are `local`: given all the rest, which is `shared`, its levels are
independent. So the precision matrix has the shape of an arrow, and only its head is dense.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from igmstan._support.arrays import Floats, Ints
from .population import PopulationPrior
from .units import Rows, adder, is_constant_within

_MOST_SHARED, _MOST_ENTRIES = 2500, 25_000_000


class Sites(NamedTuple):
    """Each row's stand-in exp(h·η − ηᵀWη / 2), where η is its logits and any free link."""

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
        return np.asarray(
            cov[:, :size, :size]
            - cross.swapaxes(1, 2) @ np.linalg.inv(cov[0, size:, size:]) @ cross
        )

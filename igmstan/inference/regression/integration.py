"""The likelihood with effects integrated out, for any formula and any model.

A group's local effects are integrated on a shifted lattice, laid over their normal approximation
with logistic tails. A random shift makes that an unbiased estimate. Shifting the lattice onto a
posterior draw makes its reciprocal unbiased, which is what leaving the group out needs.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property
from typing import Any

import numpy as np
from scipy.special import expit, logit, logsumexp

from igmstan._support.arrays import Floats, Ints
from igmstan._support.cpus import available_cpus, single_threaded_blas
from igmstan._support.seeds import random_stream
from igmstan.errors import AccuracyError
from .arrow import Arrow, Sites, with_diagonal
from .modes import main_mode
from .population import Population, PopulationPrior, log_normal
from .units import Rows, added_up

# A logistic of this scale is a little wider than a standard normal everywhere.
_SCALE = 0.62
_DISCOUNT, _FEW_TRIALS = 0.45, 30
_VALUES_AT_ONCE = 60_000
_MOST_WORK_A_DRAW = 600_000


class Integrator:
    """`rows` are merged. The groups are the finest grouping's levels, or else `group`."""

    def __init__(self, rows: Rows, prior: PopulationPrior, group: Ints | None = None) -> None:
        finest = Arrow.finest(rows, prior)
        self.arrow = arrow = finest if group is None else Arrow(rows, prior, group)
        self.lattice = _lattice(arrow.local.shape[1], len(arrow.local) > 300)
        self.work = len(rows) * len(self.lattice)
        if not (finest.fits_in_memory and arrow.fits_in_memory) or self.work > _MOST_WORK_A_DRAW:
            raise AccuracyError("This design has too many rows or effects to integrate them out.")
        with single_threaded_blas():
            # With no effects there is nothing to approximate.
            sites = main_mode(finest).sites if rows.blocks else finest.flat_sites
        # Few trials' likelihood levels off, so a narrow proposal would have rare, huge weights.
        kept = 1 - _DISCOUNT / (1 + (finest.add @ rows.n)[finest.group, None] / _FEW_TRIALS)
        self.known = arrow.information(Sites(kept * sites.h, kept[..., None] * sites.w))

    @cached_property
    def _proposal(self) -> Any:
        """For the shared effects, standardised. A likelihood that levels off needs heavy tails."""
        from scipy.stats import multivariate_t

        size = len(self.arrow.shared) - self.arrow.fixed
        return multivariate_t(np.zeros(size), 1.05 * np.eye(size), df=5 + size // 2)

    def total(self, population: Population) -> Floats:
        """The log kernel of all rows, with every effect integrated out, for each draw."""
        return self._in_parts(self._total, population)

    def by_group(self, population: Population) -> Floats:
        """By posterior draw and group, given the effects that groups share."""
        return self._in_parts(self._by_group, population)

    def _in_parts(self, task: Callable[[Population], Floats], population: Population) -> Floats:
        size, values = int(np.prod(population.shape)), self.work + self.known.w_cross.size // 8
        parts = np.array_split(np.arange(size), np.clip(size * values // _VALUES_AT_ONCE, 1, size))
        task(population.at(parts[0][:1]))  # makes any table, before the threads start
        with single_threaded_blas(), ThreadPoolExecutor(available_cpus()) as pool:
            return np.concatenate([*pool.map(task, map(population.at, parts))])

    def _local_roots(self, precision: Floats) -> Floats:
        """R with R Rᵀ each group's conditional covariance, by draw and group."""
        own = with_diagonal(self.known.w_local, precision[:, self.arrow.local])
        return np.linalg.inv(np.linalg.cholesky(own)).swapaxes(2, 3)

    def _total(self, population: Population) -> Floats:
        # The draws are random already, so they seed their own shifts in whatever thread.
        random = random_stream(0, population.coefficients.tobytes().hex())
        arrow, known, fixed = self.arrow, self.known, self.arrow.fixed
        precision = arrow.prior_precision(population.sigma.clip(1e-6))
        roots, shared = self._local_roots(precision), population.packed()[:, :fixed]
        weight, size, more = np.zeros(len(shared)), len(shared), len(arrow.shared) - fixed
        if more:
            # One draw of the shared effects, from their normal with the local ones integrated out.
            turned, own = roots.swapaxes(2, 3), precision[:, arrow.shared[fixed:]]
            cross = (turned @ known.w_cross[..., fixed:]).reshape(size, -1, more)
            left = known.h_local - np.einsum("ldg,sg->sld", known.w_cross[..., :fixed], shared)
            pull = known.h_shared[fixed:] - shared @ known.w_shared[:fixed, fixed:]
            pull -= np.einsum("sie,si->se", cross, (turned @ left[..., None]).reshape(size, -1))
            head = with_diagonal(known.w_shared[fixed:, fixed:] - cross.swapaxes(1, 2) @ cross, own)
            root = np.linalg.inv(np.linalg.cholesky(head)).swapaxes(1, 2)
            z = self._proposal.rvs(size, random).reshape(size, more)
            effects = (root @ (root.swapaxes(1, 2) @ pull[..., None] + z[..., None]))[..., 0]
            each = log_normal(effects, own**-0.5) + np.log(np.einsum("sii->si", root))
            weight += each.sum(axis=1) - self._proposal.logpdf(z)
            shared = np.hstack([shared, effects])
        shift, means = random.random(roots.shape[:3]), self._local_means(shared, roots)
        weight += self._integrals(shared, means, roots, precision, shift).sum(axis=1)
        return weight

    def _by_group(self, population: Population) -> Floats:
        arrow, fixed = self.arrow, population.packed()[:, : self.arrow.fixed]
        x = np.hstack([fixed, population.effects, np.zeros((len(fixed), 1))])
        precision, shared = arrow.prior_precision(population.sigma), x[:, arrow.shared]
        means = self._local_means(shared, roots := self._local_roots(precision))
        z = np.linalg.solve(roots, (x[:, arrow.local] - means)[..., None])[..., 0]
        return self._integrals(shared, means, roots, precision, expit(z / _SCALE))

    def _local_means(self, shared: Floats, roots: Floats) -> Floats:
        left = self.known.h_local - np.einsum("ldg,sg->sld", self.known.w_cross, shared)
        return np.asarray((roots @ (roots.swapaxes(2, 3) @ left[..., None]))[..., 0])

    def _integrals(
        self, shared: Floats, means: Floats, roots: Floats, precision: Floats, shift: Floats
    ) -> Floats:
        """The axes are the draw, the group or row, the lattice's point, and the number."""
        arrow, real = self.arrow, (self.arrow.local >= 0)[:, None]
        unit = ((shift[:, :, None] + self.lattice) % 1).clip(1e-15, 1 - 1e-15)
        local = means[:, :, None] + _SCALE * logit(unit) @ roots.swapaxes(2, 3)
        each = log_normal(local, precision[:, arrow.local[:, None]] ** -0.5)
        each += np.log(np.einsum("slii->sli", roots)[:, :, None] * _SCALE / (unit * (1 - unit)))
        eta = np.einsum("ukg,sg->suk", arrow.on_shared, shared, optimize=True)[:, :, None]
        eta = eta + local[:, arrow.group] @ arrow.on_local.swapaxes(1, 2)
        terms = added_up(arrow.add, arrow.log_likelihood(eta)) + (each * real).sum(axis=-1)
        return np.asarray(logsumexp(terms, axis=-1) - np.log(len(self.lattice)))


@cache
def _lattice(dimensions: int, many_groups: bool) -> Floats:
    """The Korobov lattice with the least error for smooth periodic functions (the criterion P₂).

    Every group's error adds to the total's, so many groups need more points.
    """
    sizes = {0: (1, 1), 1: (7, 11), 2: (13, 29), 3: (31, 61), 4: (47, 97)}
    size = sizes.get(dimensions, (127, 251))[many_groups]
    steps = [[pow(a, power, size) for power in range(dimensions)] for a in range(1, size + 1)]
    points = np.arange(size)[:, None] * np.reshape(steps, (size, 1, dimensions)) % size / size
    errors = (1 + 6 * (points**2 - points + 1 / 6)).prod(axis=2).sum(axis=1)
    return np.asarray(points[errors.argmin()])

"""Finds distant modes, which chains that start together never see and R-hat cannot show."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import vstack
from scipy.special import expit

from igmstan._support.arrays import Bools, Floats
from igmstan.models.model import TwoParameterModel
from .approximation import Approximation, approximate, standard_points
from .arrow import Arrow, Sites
from .centres import ALIKE, likely_centres
from .population import Population
from .units import adder

# Only counts whose G² is this large have rival modes with a valley too deep to cross.
POOR_FIT = 30
# A mode this far below the best in log mass holds under 0.2% of it.
_NEGLIGIBLE = 6.5
_FAR_IN_SDS, _APART, _CROSSINGS = 6, 2.5, 100
_SEARCHED, _WIDTH, _MOST_SEARCHES, _MOST_TRIED = 3000, 3.0, 100, 12
# With many parameters the approximate masses are less sure, by this much for each row's logit.
_DOUBT_A_LOGIT, _FIRST_PRECISION, _MOST_CELLS = 0.25, 3.0, 12
_ON_THE_WAY = np.array([0.25, 0.5, 0.75])[:, None, None]


def modes_of(arrow: Arrow) -> list[Approximation]:
    """Those that hold a share of the posterior, with the largest first."""
    if not isinstance(arrow.prior.model, TwoParameterModel):
        return _modes_from_centres(arrow)
    first = approximate(arrow)
    found, starts = [(_log_mass(first), first)], _other_starts(first)
    for _ in range(_MOST_TRIED):
        if (start := next(starts, None)) is None:
            break
        rival = approximate(arrow, start, found[0][1].normal.link)
        if all(_gaps(rival, known).max() > _FAR_IN_SDS for _, known in found):
            found.append((_log_mass(rival), rival))
            found.sort(key=lambda pair: -pair[0])
            starts = _other_starts(rival) if found[0][1] is rival else starts
    return [mode for mass, mode in found if mass > found[0][0] - _NEGLIGIBLE]


def main_mode(arrow: Arrow) -> Approximation:
    """With two parameters only misfit makes others, and then there is nothing to integrate."""
    return (
        approximate(arrow)
        if isinstance(arrow.prior.model, TwoParameterModel)
        else modes_of(arrow)[0]
    )


def _modes_from_centres(arrow: Arrow) -> list[Approximation]:
    """Modes of such a model need no misfit, and move whole populations: all rows, or a cell's."""
    rows, model, size = arrow.rows, arrow.prior.model, len(arrow.prior.used)
    doubt = _NEGLIGIBLE + _DOUBT_A_LOGIT * size * len(rows)
    cell = np.unique(rows.matrix, axis=0, return_inverse=True)[1]
    sets = [
        cell >= 0,
        *(cell == each for each in range(cell.max() + 1) if 0 < cell.max() < _MOST_CELLS),
    ]
    found: list[tuple[float, Approximation]] = []
    for own in sets:
        centres, scores = likely_centres(model, rows.counts[own], rows.n[own], bool(rows.blocks))
        for centre in centres[scores > scores[0] - 2 * doubt]:
            h, w = (values.copy() for values in (found[0][1].sites if found else arrow.flat_sites))
            if (
                found
                and np.abs(expit(found[0][1].normal.eta[own].mean(0)) - expit(centre)).max() < ALIKE
            ):
                continue
            w[own], h[own] = _FIRST_PRECISION * np.eye(size), _FIRST_PRECISION * centre
            mode = approximate(arrow, Sites(h, w))
            mass, same = (
                _log_mass(mode),
                [_coefficient_gaps(mode, known).max() < _APART for _, known in found],
            )
            if all(mass > other for (other, _), alike in zip(found, same, strict=True) if alike):
                found = [pair for pair, alike in zip(found, same, strict=True) if not alike]
                found = sorted([*found, (mass, mode)], key=lambda pair: -pair[0])
    return [mode for mass, mode in found if mass > found[0][0] - doubt]


def _coefficient_gaps(one: Approximation, other: Approximation) -> Floats:
    """In the SDs of their differences. Single rows have modes too, which chains do cross."""
    ours, theirs = one.normal, other.normal
    gaps = np.abs(ours.mean - theirs.mean) / np.sqrt(ours.variance + theirs.variance)
    return np.asarray(gaps[: ours.arrow.fixed])


def _gaps(one: Approximation, other: Approximation) -> Floats:
    """Between each row's logits, in the SDs of the narrower."""
    variances = (np.einsum("uii->ui", mode.normal.eta_cov()) for mode in (one, other))
    gaps = np.abs(one.normal.eta - other.normal.eta) / np.sqrt(np.minimum(*variances))
    return np.asarray(gaps[:, : len(one.normal.arrow.prior.used)])


def is_nearer(rival: Approximation, main: Approximation, population: Population) -> Bools:
    """For each draw, whether it is in the rival mode, judged where the two differ most."""
    rows, size = main.normal.arrow.rows, len(main.normal.arrow.prior.used)
    if size > 2:
        gaps = _coefficient_gaps(main, rival)
        found = population.packed()[:, (place := gaps.argmax())].reshape(population.shape)
        there, here = (np.abs(found - mode.normal.mean[place]) for mode in (rival, main))
    else:
        row, parameter = np.unravel_index(_gaps(main, rival).argmax(), (len(rows), size))
        found = population.logits(rows.only(slice(row, row + 1)))[..., 0, parameter]
        there, here = (np.abs(found - mode.normal.eta[row, parameter]) for mode in (rival, main))
    return np.asarray(there < here)


def is_crossed(main: Approximation, rival: Approximation, population: Population) -> bool:
    """Whether the chains went back and forth often, which gives both modes their weight."""
    return bool(np.diff(is_nearer(rival, main, population)).sum() >= _CROSSINGS)


def _log_mass(mode: Approximation) -> float:
    """The variational lower bound, up to a constant."""
    normal, arrow, size = mode.normal, mode.normal.arrow, mode.normal.eta.shape[1]
    roots = np.linalg.cholesky(normal.eta_cov() + 1e-12 * np.eye(size))
    points = normal.eta[:, None] + standard_points(size) @ roots.swapaxes(1, 2)
    precision, off = arrow.prior_precision(normal.sigma)[:-1], normal.mean.copy()
    off[: arrow.fixed] -= arrow.prior.moments[0]
    twice = (np.log(precision) - precision * (off**2 + normal.variance)).sum()
    twice += np.linalg.slogdet(normal.shared_cov)[1] + np.linalg.slogdet(normal.local_cov)[1].sum()
    twice -= ((normal.sigma / arrow.prior.sigma_scale) ** 2).sum()
    spreads = np.log(normal.sigma * mode.log_spread[:, 1]).sum()
    return float(arrow.log_likelihood(points).mean(axis=1).sum() + twice / 2 + spreads)


def _other_starts(mode: Approximation) -> Iterator[Sites]:
    """Stand-ins that move badly fitting counts to a peak beyond a valley, the most promising first.

    The counts are those of all rows, of the rows that share their fixed terms, and of each row.
    """
    normal, arrow = mode.normal, mode.normal.arrow
    rows, model, size = arrow.rows, arrow.prior.model, len(arrow.prior.used)
    family, theta, each = model.family, normal.eta[:, :size], np.arange(len(rows))

    def log_cells(points: Floats) -> Floats:
        return arrow.log_cells(points, normal.link)

    cell = np.unique(rows.matrix, axis=0, return_inverse=True)[1]
    sets = [group for group in (0 * each, cell) if group.max() < each.max()]
    members = vstack([adder(group) for group in [*sets[: 1 + cell.any()], each]]).tocsr()
    counts, n = members @ rows.counts, members @ rows.n
    rates = members @ (rows.n[:, None] * family.rates(log_cells(theta))) / n[:, None]
    misfit = family.g_squared(counts, n, family.log_cells_of(rates))
    if not len(poor := np.flatnonzero(misfit > POOR_FIT)):
        return
    points = _WIDTH * standard_points(size, _SEARCHED)
    terms, candidates = family.terms(log_cells(points)), []
    # What the other rows say of a single row holds it back.
    others = (
        np.linalg.inv(normal.logits_cov() + 1e-12 * np.eye(size)) - mode.sites.w[:, :size, :size]
    )
    for number in poor[np.argsort(-misfit[poor])][:_MOST_SEARCHES]:
        own, numbers = members[[number]].indices, np.append(counts[number], n[number])
        here = np.average(theta[own], 0, rows.n[own])
        heights, steps = terms @ numbers, points - here
        cost = (steps @ others[own[0]] * steps).sum(axis=1) / 2 * (len(own) == 1)
        gain = heights - cost - family.terms(log_cells(here)) @ numbers
        # The points are too coarse to hit a sharp peak, so a lower one is worth a try.
        far = np.flatnonzero((np.abs(steps).max(axis=1) > 1) & (gain > -20 - misfit[number] / 4))
        path = family.terms(log_cells(here + _ON_THE_WAY * steps[far])) @ numbers
        if len(beyond := far[path.min(axis=0) < heights[far] - 3]):
            best = beyond[gain[beyond].argmax()]
            candidates.append((gain[best], own, steps[best]))
    for _, own, step in sorted(candidates, key=lambda candidate: -candidate[0]):
        h, w, eta = mode.sites.h.copy(), mode.sites.w.copy(), normal.eta[own]
        eta[:, :size] += step
        w[own] = (rows.n[own, None, None] + 30 * len(rows) / len(own)) * np.eye(eta.shape[1])
        h[own] = (w[own] @ eta[..., None])[..., 0]
        yield Sites(h, w)

"""The design effect: how much less the data know than independent choices would.

A person's four choices go together, and so do a person's trials. Let R be the covariance of the
four standardised counts when people are the units: the identity, if the likelihood is right. Let
A be two orthonormal columns that span the ways in which the parameters move those counts. Then the
likelihood takes a trial's score to have the identity as its covariance, and it really has AᵀRA.
The largest eigenvalue of that is the most by which the variance of any estimate is understated.

R is standardised by the observed rates, so misfit is not taken for dependence.
"""

from dataclasses import replace
from functools import lru_cache

import numpy as np
from scipy.special import expit, logit, ndtri, stdtrit

from igmstan._support.arrays import Floats, Ints
from igmstan.models.information_gain import InformationGain
from igmstan.models.model import Model
from igmstan.options import check_design_effect
from igmstan.selections.cards import CARDS_IN_PATTERN, Participants, Totals
from igmstan.selections.data import PatternCounts, Selections

# Conditions with fewer units than this are taken together, to estimate R.
_FEW_PEOPLE, _FEW_TRIALS = 5, 3
# Where a t distribution is matched: beyond the ends of an interval, as Bayes factors need.
_FAR_TAIL = 0.995
_GRID = 40
_ROWS_AT_ONCE = 2000
_PAIRS = np.einsum("pi,pj->pij", CARDS_IN_PATTERN, CARDS_IN_PATTERN).reshape(16, 16) * 1.0
_NOBODY = Totals(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0), np.empty((0, 4)))


def design_effect_for(
    data: Selections, given: float | None, model: Model, *, own_parameters: bool = True
) -> float:
    """The user's number, or else the estimate. Each condition may have `own_parameters`."""
    if data.patterns is None or given is not None or len(data) == 1:
        return float(each_effect(data, given, model)[0])
    if isinstance(data, PatternCounts):
        return pattern_effect(data.participants, own_parameters)
    return _shared_effect(data.patterns, data.participants, model, own_parameters)


def is_estimated(data: Selections, given: float | None) -> bool:
    """Whether the design effect comes from the data, which takes their patterns.

    A model of the patterns already has how the cards go together, so only trials can add to that.
    """
    shows = data.repeated if isinstance(data, PatternCounts) else data.patterns is not None
    return check_design_effect(given) is None and shows


def as_separate_groups(data: Selections) -> Selections:
    """The data as if nobody were in two conditions.

    What a person brings to both of two groups cancels in their difference, so it is left out.
    """
    return replace(data, participants=data.participants and data.participants.by_condition())


def each_effect(data: Selections, given: float | None, model: Model) -> Floats:
    """The design effect of each condition, taken by itself."""
    patterns, participants = data.patterns, data.participants
    if patterns is None or not is_estimated(data, given):
        return np.full(len(data), float(given or 1))
    if isinstance(data, PatternCounts) and participants:
        each = (participants.in_conditions(row) for row in np.arange(len(data))[:, None])
        return np.array([pattern_effect(own, True) for own in each])
    basis = basis_at_estimate(patterns, model)
    by_trial = largest_ratio(_Cells(patterns, _NOBODY).projected(basis))
    if participants is None or not participants.repeated:
        return by_trial
    people = participants.totals()
    # The fit of a single person describes that person, so their trials are its units.
    people = _rows(people, np.bincount(people.condition)[people.condition] > 1)
    cells = _Cells(patterns, people)
    most_trials = np.ones(len(patterns))
    np.maximum.at(most_trials, people.condition, people.trials)
    by_person = largest_ratio(cells.projected(basis), cells.df)
    return np.clip(by_person, by_trial, most_trials * by_trial)


def _shared_effect(
    patterns: Ints, participants: Participants | None, model: Model, own_parameters: bool
) -> float:
    """One design effect that serves both for the conditions' mean and for their differences."""

    def largest(cells: _Cells, *, by_person: bool) -> float:
        basis = basis_at_estimate(cells.patterns, model)
        each, ratios = cells.projected(basis), []
        for weight in cells.weightings:
            mean = np.average(each, 0, weight) + cells.across(basis, weight)
            df = cells.shared_df(weight) if by_person else None
            ratios.append(largest_ratio(mean[None], df)[0])
        return float(max(ratios))

    by_trial = largest(_shared_cells(patterns, None), by_person=False)
    if participants is None or not participants.repeated:
        return by_trial
    by_person = largest(_shared_cells(patterns, participants, own_parameters), by_person=True)
    most_trials = np.bincount(participants.person, participants.times).max()
    return float(np.clip(by_person, by_trial, most_trials * by_trial))


def pattern_effect(who: Participants | None, own_parameters: bool) -> float:
    """The most by which repeated trials multiply the variance of any sum of pattern counts."""
    if who is None or not who.repeated or len(who.names) < 2:
        return 1.0
    people = who.totals(PatternCounts.cells_in_pattern)
    cell = np.where(
        (heads := np.bincount(people.condition)) < _FEW_PEOPLE, -1, np.arange(len(heads))
    )
    alone = (heads[people.condition] == 1) & (np.bincount(people.person)[people.person] == 1)
    if not len((people := _rows(people, ~(alone & own_parameters))).person):
        return 1.0
    cell, trials = np.unique(cell[people.condition], return_inverse=True)[1], people.trials[:, None]
    # A pattern that few people gave tells only of them, so those are taken together.
    common = (people.counts > 0).sum(axis=0) >= _FEW_PEOPLE
    counts = np.column_stack([people.counts[:, common], people.counts[:, ~common].sum(axis=1)])
    n = (totals := _add_up(cell, counts, 1)).sum(axis=1, keepdims=True)
    residuals = (counts - trials * (totals / n)[cell]) * np.sqrt(
        n[cell] / np.maximum(n[cell] - trials, 1)
    )
    variances, axes = np.linalg.eigh(np.diag(totals.sum(axis=0)) - totals.T @ (totals / n))
    scores = residuals @ axes[:, variances > 1e-6] / np.sqrt(variances[variances > 1e-6])
    most_trials = np.bincount(people.person, people.trials).max()
    if not scores.size or len(np.unique(people.person)) < _FEW_PEOPLE:
        return float(most_trials)
    # Within conditions for their differences, and across them for their mean.
    largest = max(
        np.linalg.norm(own, 2) ** 2 for own in (scores, _add_up(people.person, scores, 1))
    )
    return round(float(np.clip(largest, 1, most_trials)), 4)


def card_effects(data: Selections) -> tuple[Floats, float]:
    """What repeated trials multiply each card's variance by, and the estimate's df."""
    assert data.patterns is not None
    cells = _shared_cells(data.patterns, as_separate_groups(data).participants)
    variances = np.einsum("cii->ci", cells.covariance())
    effects = [np.average(variances, 0, weight) for weight in cells.weightings]
    return np.maximum(np.max(effects, axis=0), 1), min(map(cells.shared_df, cells.weightings))


def resample_people(
    totals: Selections, size: int, random: np.random.Generator
) -> tuple[Floats, Floats]:
    """The counts and n of `size` bootstrap samples of the people in a single condition.

    A few people vary less than their population, so the samples are spread as Student's t is.
    """
    assert totals.patterns is not None
    if totals.participants is not None and totals.people > 1:
        people = totals.participants.totals()
        each = np.column_stack([people.trials, people.counts])
        kinds, copies = np.unique(each, axis=0, return_counts=True)
    else:
        given = totals.patterns[0] > 0
        kinds = np.column_stack([np.ones(16), CARDS_IN_PATTERN])[given]
        copies = totals.patterns[0, given]
    parts = np.diff([*range(0, size, _ROWS_AT_ONCE), size])
    heads = copies.sum()
    drawn = np.vstack([random.multinomial(heads, copies / heads, part) @ kinds for part in parts])
    n, expected = drawn[:, :1], drawn[:, :1] * totals.counts / totals.n
    df = max(totals.trials**2 / float(copies @ kinds[:, 0] ** 2) - 1, 1.0)
    wider = np.sqrt(1 + 1 / df) * stdtrit(df, 0.975) / ndtri(0.975)
    return np.clip(expected + wider * (drawn[:, 1:] - expected), 0, n), n[:, 0]


def _rows(people: Totals, kept: np.ndarray) -> Totals:
    return Totals(*(column[kept] for column in people))


def _shared_cells(
    patterns: Ints, participants: Participants | None, own_parameters: bool = True
) -> "_Cells":
    """Each condition as a cell, and the small ones together as one."""
    small = patterns.sum(axis=1) < _FEW_TRIALS
    by_person = np.zeros(len(patterns), dtype=bool)
    if participants is not None and len(participants.names) > 1:
        totals = participants.totals()
        heads = np.bincount(totals.condition, minlength=len(patterns))
        # A condition that is one person, who is in no other, has that person's effect as its own.
        alone = (heads[totals.condition] == 1) & (np.bincount(totals.person)[totals.person] == 1)
        by_person[totals.condition[~(alone & own_parameters)]] = True
        small = np.where(by_person, heads < _FEW_PEOPLE, small)
    _, cell = np.unique(np.where(small, -1, np.arange(len(small))), return_inverse=True)
    people = _NOBODY
    if participants is not None and by_person.any():
        kept = np.flatnonzero(by_person)
        people = participants.in_conditions(kept).merged(cell[kept]).totals()
    return _Cells(
        _add_up(cell, patterns, int(cell.max()) + 1),
        people,
        _add_up(cell, patterns * ~by_person[:, None], int(cell.max()) + 1),
    )


def _add_up(group: Ints, rows: np.ndarray, size: int) -> Floats:
    return np.column_stack([np.bincount(group, column, size) for column in rows.T])


def _outer(rows: Floats, other: Floats) -> Floats:
    return rows[:, :, None] * other[:, None, :]


class _Cells:
    """Sets of answers that share their card rates. A unit is one of `people`, or a single trial.

    `singles` are the patterns of those trials; by default, all in a cell that has no `people`.
    """

    def __init__(self, patterns: np.ndarray, people: Totals, singles: Floats | None = None) -> None:
        self.patterns, self.people, size = patterns, people, len(patterns)
        if singles is None:
            singles = patterns * (np.bincount(people.condition, minlength=size) == 0)[:, None]
        self.singles = singles
        self.n = np.maximum(patterns.sum(axis=1), 1.0)
        self.rate = patterns @ CARDS_IN_PATTERN / self.n[:, None]
        self.varies = (self.rate > 0) & (self.rate < 1)
        self.scale = self.varies / np.sqrt(np.where(self.varies, self.rate * (1 - self.rate), 1))
        squares = singles.sum(axis=1) + np.bincount(people.condition, people.trials**2, size)
        self.unit_size = np.maximum(squares / self.n, 1)
        self.df = np.maximum(self.n / self.unit_size - 1, 0)

    def _residuals(self) -> Floats:
        """Each person's, standardised, and enlarged by what their own trials pulled the rate."""
        people, n = self.people, self.n[self.people.condition]
        expected = people.trials[:, None] * self.rate[people.condition]
        enlarged = np.sqrt((n - 1) / np.maximum(n - people.trials, 1))[:, None]
        return np.asarray((people.counts - expected) * self.scale[people.condition] * enlarged)

    def covariance(self) -> Floats:
        """R for each cell."""
        counts, trials = self.singles @ CARDS_IN_PATTERN, self.singles.sum(axis=1, keepdims=True)
        products = (self.singles @ _PAIRS).reshape(-1, 4, 4) - _outer(self.rate, counts)
        products -= _outer(counts - trials * self.rate, self.rate)
        products *= _outer(self.scale, self.scale)
        residuals = self._residuals()
        by_person = _outer(residuals, residuals).reshape(-1, 16)
        products += _add_up(self.people.condition, by_person, len(self.n)).reshape(-1, 4, 4)
        covariance: Floats = products / self.n[:, None, None]
        # A card that all or none select shows no variance. It takes that of the other cards, and
        # if there are none, a person's trials count as one.
        diagonal, varying = np.einsum("cii->ci", covariance), self.varies.sum(axis=1)
        typical = np.where(varying, diagonal.sum(axis=1) / np.maximum(varying, 1), self.unit_size)
        diagonal += ~self.varies * typical[:, None]
        return covariance

    def projected(self, basis: Floats) -> Floats:
        """Each cell's R in its own basis."""
        return np.asarray(basis.swapaxes(1, 2) @ self.covariance() @ basis)

    def across(self, basis: Floats, weight: Floats) -> Floats:
        """What people who are in several cells add to that weighted mean of the cells' R."""
        weighted = basis * np.sqrt(weight / weight.sum() / self.n)[:, None, None]
        scores = np.einsum("pi,pij->pj", self._residuals(), weighted[self.people.condition])
        by_person = _add_up(self.people.person, scores, 1)
        return np.asarray(by_person.T @ by_person - scores.T @ scores)

    @property
    def weightings(self) -> list[Floats]:
        """Of the cells' R, one for each kind of estimate that must not be overconfident.

        Large cells matter in a total, and small ones in a difference. The cells whose people gave
        the most trials may be a group of their own.
        """
        informative = (self.df > 0) | (self.df.max() == 0)
        people = self.people
        in_all = np.bincount(people.person, people.trials)[people.person]
        load = np.bincount(people.condition, people.trials * in_all, len(self.n))
        load = informative * (self.singles.sum(1) + load) / self.n
        return [informative * self.n, informative / self.n, (load >= load.max() / 2) * self.n]

    def shared_df(self, weight: Floats) -> float:
        """Satterthwaite's degrees of freedom of a weighted mean of the cells' R."""
        share, counted = weight / weight.sum(), weight > 0
        df = 1 / (share**2 / np.maximum(self.df, 1)).sum()
        people = len(np.unique(self.people.person[counted[self.people.condition]]))
        return float(np.clip(people + self.singles[counted].sum() - 1, 1, max(df, 1)))


def largest_ratio(projected: Floats, df: Floats | float | None = None) -> Floats:
    """The design effect from R in the basis. `df` is given if people's variances were estimated."""
    first, second, third, fourth = np.einsum("cii->ic", projected)
    mean = (first + second) / 2
    squared_gap = ((first - second) / 2) ** 2 + projected[:, 0, 1] ** 2
    # The two directions that the model cannot follow decide G², so they must be covered too.
    misfit = (third + fourth) / 2
    caution: Floats | float = 1.0
    if df is not None:
        df = np.maximum(df, 1)
        # Noise alone adds 2 mean² / df to the squared gap; to stay cautious, half is taken off.
        # And few people tell a variance poorly, which is allowed for as Student's t does.
        squared_gap = np.maximum(squared_gap - mean**2 / df, 0)
        caution = (stdtrit(df, _FAR_TAIL) / ndtri(_FAR_TAIL)) ** 2
    return np.asarray(np.maximum(caution * np.maximum(mean + np.sqrt(squared_gap), misfit), 1))


def basis_at_estimate(patterns: np.ndarray, model: Model) -> Floats:
    """For each row, A and then two unit columns at right angles to it.

    The best point of a coarse grid serves as the estimate. A turns slowly, and is undefined on
    the edges, where a true maximum often lies. Another model may move the counts in any way, so
    its A is the pair of directions in which they vary most.
    """
    if not isinstance(model, InformationGain):
        return np.linalg.eigh(_Cells(patterns, _NOBODY).covariance())[1][..., ::-1]
    terms, bases = _grid(model)
    numbers = patterns @ np.column_stack([CARDS_IN_PATTERN, np.ones(16)])
    starts = range(0, len(numbers), _ROWS_AT_ONCE)
    best = [(numbers[start : start + _ROWS_AT_ONCE] @ terms).argmax(axis=1) for start in starts]
    return np.asarray(bases[np.concatenate(best)])


@lru_cache(maxsize=8)
def _grid(model: InformationGain) -> tuple[Floats, Floats]:
    """The terms whose product with (counts, n) is each point's log kernel, and its basis."""
    axis = logit((np.arange(_GRID) + 0.5) / _GRID)
    derivatives = model.table.derivatives(axis.repeat(_GRID), np.tile(axis, _GRID), 1)
    log_odds = derivatives[:, 0, 0]
    sd = np.sqrt(expit(log_odds) * expit(-log_odds))
    along = (derivatives[:, [1, 0], [0, 1]] * sd[:, None]).swapaxes(1, 2)
    basis, _, turn = np.linalg.svd(along)
    # The orthonormal pair that is nearest to the slopes, so that cells can be averaged.
    basis[..., :2] = basis[..., :2] @ turn
    return np.ascontiguousarray(model.family.terms(log_odds).T), basis

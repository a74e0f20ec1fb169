"""The model assumes that a person chooses each card independently of the others. Do they?"""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import xlogy

from igmstan._support.arrays import Floats, Ints
from igmstan._support.seeds import random_stream, resolve_seed
from igmstan._support.text import format_p
from igmstan.errors import InputError
from igmstan.options import check_whole
from igmstan.selections.cards import CARDS, CARDS_IN_PATTERN
from igmstan.selections.data import Selections, make_selections
from igmstan.selections.reading.read import Data, as_selections

CANNOT_BE_TESTED = (
    "The model assumes that cards are chosen independently. Card counts alone cannot test that: "
    "it needs a row for each trial, or the counts of the 16 patterns."
)
_PAIRS = list(combinations(range(4), 2))
# From 16 patterns to each pair's table: neither card, the second, the first, both.
_TO_PAIRS = np.hstack([np.eye(4)[CARDS_IN_PATTERN[:, pair] @ [2, 1]] for pair in _PAIRS])


@dataclass(frozen=True, repr=False)
class Independence:
    """G² tests whose p-values come from shuffling each card among a condition's people.

    Attributes:
        g_squared, df, p_value: summed over the conditions.
        conditions: the same for each condition.
        pairs: for each pair of cards, G², its p-value times six, and the Mantel–Haenszel odds
            ratio, which is above 1 if the two cards go together.
        one_trial_each: whether people answered several times, so that one trial of each was drawn.
    """

    g_squared: float
    df: int
    p_value: float
    conditions: pd.DataFrame
    pairs: pd.DataFrame
    seed: int
    one_trial_each: bool = False

    def __repr__(self) -> str:
        test = (
            f"G2 = {self.g_squared:.1f} on {self.df:,} df, {format_p(self.p_value)} by permutation"
        ) + ", on one random trial of each person" * self.one_trial_each
        if self.p_value >= 0.05:
            return f"No dependence between the choices of cards was detected ({test})."
        at_fault = self.pairs.query("p_value < 0.05").sort_values("g_squared", ascending=False)
        named = ", ".join(
            f"{pair} ({'together' if ratio > 1 else 'apart'}, odds ratio {ratio:.2f})"
            for pair, ratio in at_fault["odds_ratio"].items()
        )
        return (
            f"Cards are not chosen independently, though the model assumes so ({test}). Pairs at "
            f"fault: {named or 'no single pair'}."
        )


def independence_test(
    data: Data, *, permutations: int = 2000, seed: int | None = None
) -> Independence:
    """Test the independence of the four choices.

    Args:
        data: trials or patterns, in any form that `fit_bayes` takes.
        permutations, seed: for the shuffles that give the p-values.

    Returns: the overall test, and those of each condition and each pair of cards.

    >>> igm.independence_test(igm.load_dataset("simulated_trials"), seed=1).df
    22
    """
    table = as_selections(data, None)
    if table.patterns is None:
        raise InputError(CANNOT_BE_TESTED)
    permutations, seed = check_whole("permutations", permutations, 200, 10**6), resolve_seed(seed)
    random = random_stream(seed, "independence", table.counts_key)
    if repeated := table.repeated:
        table = _one_trial_each(table, random)
    assert table.patterns is not None

    # The first row is the data's own, so it counts among those at least as extreme.
    total = np.zeros((permutations + 1, 1 + len(_PAIRS)))
    rows = []
    for counts, n, patterns in zip(table.counts, table.n, table.patterns, strict=True):
        tables = np.vstack([patterns, _shuffled(counts, n, permutations if n > 1 else 0, random)])
        statistics = _g_squared(tables, counts, n)
        total += statistics
        rows.append((statistics[0, 0], 11, _p_values(statistics)[0]))

    cells = (table.patterns @ _TO_PAIRS).reshape(len(table), -1, 4).T
    weights = 1 / table.n
    with np.errstate(divide="ignore", invalid="ignore"):
        odds_ratio = (cells[0] * cells[3]) @ weights / ((cells[1] * cells[2]) @ weights)
    p_values = _p_values(total)
    index = pd.Index([f"{CARDS[i]} and {CARDS[j]}" for i, j in _PAIRS], name="pair")
    corrected = np.minimum(len(_PAIRS) * p_values[1:], 1)
    pairs = pd.DataFrame({"g_squared": total[0, 1:], "p_value": corrected}, index)
    pairs["odds_ratio"] = odds_ratio
    index = pd.Index(table.distinct_labels, name="condition")
    conditions = pd.DataFrame(rows, index, ["g_squared", "df", "p_value"])
    overall = float(total[0, 0]), 11 * len(rows), float(p_values[0])
    return Independence(*overall, conditions, pairs, seed, repeated)


def _one_trial_each(data: Selections, random: np.random.Generator) -> Selections:
    """Shuffling needs exchangeable answers, and a person's trials are alike."""
    assert data.participants is not None
    condition, person, pattern, times = data.participants.canonical().T
    order = np.lexsort((random.exponential(1 / times), person))
    first = order[np.diff(person[order], prepend=-1) > 0]
    rows, place = np.unique(condition[first], return_inverse=True)
    patterns = np.bincount(16 * place + pattern[first], minlength=16 * len(rows)).reshape(-1, 16)
    labels = [data.distinct_labels[row] for row in rows]
    drawn = make_selections(patterns @ CARDS_IN_PATTERN, patterns.sum(axis=1), labels)
    return replace(drawn, patterns=patterns)


def _shuffled(counts: Ints, n: int, size: int, random: np.random.Generator) -> Ints:
    """Pattern counts with the data's card counts, as if each card were dealt out at random."""
    groups = [np.full(size, n)]
    for count in counts:
        selections, people, split = np.full(size, count), np.full(size, n), []
        for group in groups:
            people = people - group
            selected = random.hypergeometric(group, people, selections)
            selections = selections - selected
            split += [group - selected, selected]
        groups = split
    return np.column_stack(groups)


def _g_squared(tables: Ints, counts: Ints, n: Ints) -> Floats:
    """For each table of patterns: G² of all four cards, and then of each pair."""
    pairs = (tables @ _TO_PAIRS).reshape(len(tables), -1, 4)
    joint = np.column_stack([xlogy(tables, tables / n).sum(1), xlogy(pairs, pairs / n).sum(2)])
    by_card = xlogy(counts, counts / n) + xlogy(n - counts, 1 - counts / n)
    independent = [by_card.sum(), *(by_card[i] + by_card[j] for i, j in _PAIRS)]
    statistics: Floats = np.maximum(2 * (joint - independent), 0)
    return statistics


def _p_values(statistics: Floats) -> Floats:
    shares: Floats = (statistics >= statistics[0] * (1 - 1e-9) - 1e-9).mean(axis=0)
    return shares

"""The four cards, the 16 ways to choose among them, and who gave which."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from igmstan._support.arrays import Counts, Floats, Ints

CARDS = ("p", "not_p", "q", "not_q")
PATTERNS = tuple(f"{number:04b}" for number in range(16))
# Which cards each of the answers 0000 to 1111 selects.
CARDS_IN_PATTERN = (np.arange(16)[:, None] >> np.arange(3, -1, -1)) & 1


class Totals(NamedTuple):
    """A row for each person in each condition: how many trials, and how often each card."""

    condition: Ints
    person: Ints
    trials: Floats
    counts: Floats


@dataclass(frozen=True, eq=False)
class Participants:
    """Rows that each say: in `condition`, `person` gave the answer `pattern`, `times` times.

    `condition` is a position in the data, `person` one in `names`, and `pattern` is from 0 to 15.
    `column` is the source's name for who answered.
    """

    condition: Ints
    person: Ints
    pattern: Ints
    times: Ints
    names: tuple[str, ...]
    column: str = ""

    def __post_init__(self) -> None:
        for array in (self.condition, self.person, self.pattern, self.times):
            array.setflags(write=False)

    @classmethod
    def of(
        cls,
        condition: Ints,
        person: Ints,
        pattern: Ints,
        times: Counts,
        names: Sequence[str],
        column: str = "",
    ) -> "Participants":
        """Without the rows that stand for no trial, and the names that no row is left for."""
        held = times > 0
        person, used = pd.factorize(person[held])
        kept = tuple(names[number] for number in used.tolist())
        return cls(
            condition[held], person, pattern[held], times[held].astype(np.int64), kept, column
        )

    @property
    def repeated(self) -> bool:
        """Whether anyone answered more than once."""
        return len(self.names) < int(self.times.sum())

    def patterns(self, conditions: int) -> Ints:
        """How often each answer was given in each condition."""
        cells = np.bincount(16 * self.condition + self.pattern, self.times, 16 * conditions)
        return cells.reshape(-1, 16).astype(np.int64)

    def in_conditions(self, kept: Ints) -> "Participants":
        """The answers in some conditions, which are numbered by their place in `kept`."""
        place, row = _rows_in(self.condition, kept)
        answers = self.person[row], self.pattern[row], self.times[row]
        return self.of(place, *answers, self.names, self.column)

    @property
    def cross_conditions(self) -> bool:
        """Whether there are several people, and one of them answered in several conditions."""
        return 1 < len(self.names) < len(self._pairs()[1])

    def merged(self, into: Ints) -> "Participants":
        """With each condition's answers moved to the condition that `into` gives for it."""
        return replace(self, condition=into[self.condition])

    def _pairs(self) -> tuple[Ints, Ints]:
        """Each row's place among the distinct pairs of condition and person, and their keys."""
        return pd.factorize(self.condition * len(self.names) + self.person)

    def by_condition(self) -> "Participants":
        """As if each condition had people of its own."""
        person, keys = self._pairs()
        names = tuple(self.names[number] for number in (keys % len(self.names)).tolist())
        return replace(self, person=person, names=names)

    def totals(self, cells: Ints = CARDS_IN_PATTERN) -> Totals:
        """Each person's trials added up within each condition, to each pattern's `cells`."""
        row, keys = self._pairs()
        counts = [np.bincount(row, self.times * cell[self.pattern]) for cell in cells.T]
        condition, person = np.divmod(keys, len(self.names))
        trials = np.bincount(row, self.times).astype(float)
        return Totals(condition, person, trials, np.column_stack(counts))

    def canonical(self) -> Ints:
        """Rows of condition, person, pattern and times that do not depend on the file's order."""
        rank = np.argsort(np.argsort(self.names))[self.person]
        keys = (self.condition * len(self.names) + rank) * 16 + self.pattern
        distinct, row = np.unique(keys, return_inverse=True)
        parts = np.unravel_index(distinct, (self.condition.max() + 1, len(self.names), 16))
        return np.column_stack([*parts, np.bincount(row, self.times).astype(np.int64)])


@dataclass(frozen=True, eq=False)
class Varying:
    """Columns that vary within a condition, so that it can be split by them later.

    In `condition`, the columns' `row` gave the answer `pattern`, `times` times. If people are
    named, these answers are in the order of the participants'.
    """

    condition: Ints
    row: Ints
    pattern: Ints
    times: Ints
    columns: Mapping[str, pd.Series]

    def in_conditions(self, kept: Ints) -> "Varying":
        place, own = _rows_in(self.condition, kept)
        return Varying(place, self.row[own], self.pattern[own], self.times[own], self.columns)


def _rows_in(condition: Ints, kept: Ints) -> tuple[Ints, Ints]:
    """The rows of some conditions, each with its condition's place in `kept`."""
    rows = pd.DataFrame({"condition": condition}).reset_index(names="row")
    found = pd.DataFrame({"condition": kept}).reset_index(names="place").merge(rows)
    return found["place"].to_numpy(), found["row"].to_numpy()

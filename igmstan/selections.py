"""Card counts for each condition, checked once so that everything later can trust them."""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from igmstan.arrays import Bools, Floats, Ints
from igmstan.errors import InputError, RowError
from igmstan.formatting import count_of
from igmstan.parameters import CARDS

MAX_N = 10_000_000
MAX_CONDITIONS = 2_000_000


@dataclass(frozen=True, eq=False, repr=False)
class Selections:
    """How many people selected each card in each condition.

    Get one from `read_selections`, `load_dataset` or `simulate`. `data[rows]` picks conditions by
    position or by a mask.

    Attributes:
        counts: conditions × 4, in the order p, not-p, q, not-q.
        n: people in each condition.
        labels: each condition's name, as text.
        columns: the table's other columns, a row for each condition.
        patterns: conditions × 16 counts of the answers 0000 to 1111, if the source had them.
        layout: "counts", "trials", "patterns" or "frequencies": the form of the source.
        notes: how the source was read, or where it came from.
    """

    counts: Ints
    n: Ints
    labels: tuple[str, ...]
    columns: pd.DataFrame
    patterns: Ints | None = None
    layout: str = "counts"
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for array in (self.counts, self.n, self.patterns):
            if array is not None:
                array.setflags(write=False)

    def __len__(self) -> int:
        return len(self.n)

    def __getitem__(self, rows: Any) -> "Selections":
        kept = np.atleast_1d(np.arange(len(self))[rows])
        if not kept.size:
            raise InputError("That choice of rows leaves no condition.")
        return Selections(
            self.counts[kept],
            self.n[kept],
            tuple(self.labels[row] for row in kept),
            self.columns.iloc[kept].reset_index(drop=True),
            None if self.patterns is None else self.patterns[kept],
            self.layout,
            self.notes,
        )

    @cached_property
    def distinct_labels(self) -> list[str]:
        """The labels, with the row's number added to any that several rows share."""
        labels = list(self.labels)
        while len(uses := Counter(labels)) < len(labels):
            labels = [
                f"{label} (row {row})" if uses[label] > 1 else label
                for row, label in enumerate(labels, 1)
            ]
        return labels

    @cached_property
    def fingerprint(self) -> str:
        """SHA-256 of the counts and n."""
        numbers = np.column_stack([self.n, self.counts]).astype("<i8")
        return hashlib.sha256(numbers.tobytes()).hexdigest()

    def pooled(self) -> "Selections":
        """All conditions added up into one."""
        if len(self) == 1:
            return self
        totals = self.counts.sum(axis=0), self.n.sum()
        return make_selections(*totals, ["all"], name_row=lambda _: "All conditions together")

    @property
    def _label_name(self) -> str:
        """Grouping by other columns leaves the file's own `condition` among `columns`."""
        taken = "condition" in (str(name).casefold() for name in self.columns)
        return "label" if taken else "condition"

    def column(self, name: str) -> pd.Series:
        """One of `columns`, or the labels. It must have a value in every row."""
        available = {self._label_name: pd.Series(self.labels), **dict(self.columns.items())}
        alike = [key for key in available if str(key).casefold() == str(name).casefold()]
        if name not in available and len(alike) != 1:
            raise InputError(
                f"The data have no column {name!r}; choose from {', '.join(map(repr, available))}. "
                "A column that varies between trials is kept only if they are grouped by it."
            )
        values = available[name if name in available else alike[0]]
        if values.isna().any():
            row = int(values.isna().to_numpy().argmax())
            raise InputError(
                f"Row {row + 1} (condition {self.labels[row]!r}): {name} is missing, or varied "
                "between rows that were added up. Fill it in, group by it, or leave the row out."
            )
        return values

    def to_frame(self) -> pd.DataFrame:
        """A row for each condition, in the layout of the plain file."""
        numbers = pd.DataFrame(np.column_stack([self.n, self.counts]), columns=["n", *CARDS])
        labels = pd.DataFrame({self._label_name: self.labels})
        return pd.concat([labels, self.columns, numbers], axis=1)

    def describe(self) -> str:
        """The size of the data, in words."""
        return f"{count_of(len(self), 'condition')}, {count_of(self.n.sum(), 'participant')}"

    def __repr__(self) -> str:
        table = self.to_frame().to_string(index=False, max_rows=10)
        return "\n".join([f"Selections from {self.layout}: {self.describe()}", table, *self.notes])


def make_selections(
    counts: ArrayLike,
    n: ArrayLike,
    labels: Sequence[str] | None = None,
    columns: pd.DataFrame | None = None,
    *,
    name_row: Callable[[int], str] | None = None,
) -> Selections:
    """Check counts and n. `name_row` says where a row came from, for error messages."""
    cards = np.atleast_2d(as_numbers("counts", counts))
    if cards.ndim != 2 or cards.shape[1] != 4 or not len(cards):
        raise InputError(
            f"counts has shape {np.shape(counts)}, but each condition needs four counts, in the "
            "order p, not-p, q, not-q. Give four numbers, or a row of four for each condition."
        )
    if len(cards) > MAX_CONDITIONS:
        raise InputError(
            f"There are {len(cards):,} conditions, and the limit is {MAX_CONDITIONS:,}. Split them."
        )
    people = as_numbers("n", n)
    if people.shape not in ((), (len(cards),)):
        raise InputError(
            f"n has {count_of(people.size, 'value')} for {count_of(len(cards), 'condition')}. "
            "Give one n for each condition, or a single number for all."
        )
    people = np.broadcast_to(people, len(cards))
    name_row = name_row or (lambda row: f"Row {row + 1}")
    check_whole_counts(people[:, None], ["n"], name_row)
    _check_sizes(people, name_row)
    check_whole_counts(cards, CARDS, name_row)
    if (excess := cards > people[:, None]).any():
        row, card = np.argwhere(excess)[0]
        hint = ", not percentages" if cards.max() <= 100 else ""
        raise RowError(
            f"{name_row(row)}: {CARDS[card]} is {cards[row, card]:.0f}, more than "
            f"n = {people[row]:.0f}. Give the number of people who selected the card{hint}, and "
            "as n the number who did the task."
        )
    return Selections(
        cards.astype(np.int64),
        people.astype(np.int64),
        tuple(map(str, range(1, len(cards) + 1)) if labels is None else labels),
        pd.DataFrame(index=range(len(cards))) if columns is None else columns,
    )


def as_numbers(name: str, values: ArrayLike) -> Floats:
    """Floats, with NaN for a masked value."""
    try:
        return np.ma.filled(np.ma.asarray(values, dtype=float), np.nan)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(
            f"{name} must be numbers, with four counts for each condition: {error}"
        ) from error


def check_whole_counts(
    values: Floats, names: Sequence[str], name_row: Callable[[int], str]
) -> None:
    """Refuse the first value in a table of counts that is not a count."""

    def refuse(bad: Bools, problem: str) -> None:
        if bad.any():
            row, column = np.argwhere(bad)[0]
            found = problem.format(value=f"{values[row, column]:.10g}")
            raise RowError(f"{name_row(row)}: {names[column]} is {found}")

    refuse(np.isnan(values), "missing. Fill in the count (0 for nobody), or remove the row.")
    refuse((values < 0) | np.isinf(values), "{value}. Give a count of people, 0 or more.")
    fractional = values != np.round(values)
    refuse(
        fractional & (values.max(axis=1, keepdims=True) <= 1),
        "{value}, which looks like a proportion. Give counts of people: multiply by n.",
    )
    refuse(fractional, "{value}, not a whole number. Give counts of people, not percentages.")


def _check_sizes(n: Floats, name_row: Callable[[int], str]) -> None:
    if (n == 0).any():
        raise RowError(
            f"{name_row(int(n.argmin()))}: n is 0. A condition needs at least one participant: "
            "correct n, or remove the row."
        )
    if (n > MAX_N).any():
        raise RowError(
            f"{name_row(int(n.argmax()))}: n is {n.max():,.0f}, and the limit is {MAX_N:,}. "
            "Check the value, or fit the data in parts."
        )

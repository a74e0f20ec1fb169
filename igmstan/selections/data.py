"""Card counts for each condition, checked once so that everything later can trust them."""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from igmstan._support.arrays import ArrayLike, Bools, Counts, Floats, Ints
from igmstan._support.text import clean_text, count_of, listing, numbered
from igmstan.errors import InputError, RowError
from .cards import CARDS, CARDS_IN_PATTERN, PATTERNS, Participants, Varying

MAX_N = 10_000_000
MAX_CONDITIONS = 2_000_000
VARYING = "These vary within a condition"
KEEP_NA = "If NA is a level of its own, read the file with keep_na=True (--keep-na)."


class Effective(NamedTuple):
    """Counts and n, divided by a design effect."""

    counts: Floats
    n: Floats


@dataclass(frozen=True, eq=False, repr=False)
class Selections:
    """How often each card was selected in each condition.

    Get one from `read_selections`, `load_dataset` or `simulate`. `data[rows]` picks conditions by
    position or by a mask.

    Attributes:
        counts: conditions × 4, in the order p, not-p, q, not-q.
        n: trials in each condition. They are people, unless `participants` shows otherwise.
        labels: each condition's name, as text.
        columns: the table's other columns, a row for each condition.
        patterns: conditions × 16 counts of the answers 0000 to 1111, if the source had them.
        layout: "counts", "trials", "patterns" or "frequencies": the form of the source.
        notes: how the source was read, or where it came from.
        participants: who gave each answer, if the source said.
        grouped_by: the columns by which trials were added up to conditions; None if rows were
            conditions already.
        varying: the columns that vary within a condition, for `split`.
    """

    counts: Ints
    n: Ints
    labels: tuple[str, ...]
    columns: pd.DataFrame
    patterns: Ints | None = None
    layout: str = "counts"
    notes: tuple[str, ...] = ()
    participants: Participants | None = None
    grouped_by: tuple[str, ...] | None = None
    varying: Varying | None = None
    cell_kind: ClassVar[str] = "card"
    cells_in_pattern: ClassVar[Ints] = CARDS_IN_PATTERN

    def __post_init__(self) -> None:
        counts, n = checked_counts(self.counts, self.n)
        if not len(self.labels) == len(self.columns) == len(n):
            raise InputError(f"labels and columns need a row for each of the {len(n)} conditions.")
        arrays = {"counts": counts, "n": n}
        if self.patterns is not None:
            arrays["patterns"] = _checked_patterns(self.patterns, counts, n)
        for name, array in arrays.items():
            array.setflags(write=False)
            object.__setattr__(self, name, array)
        who = self.participants
        if who is not None and not np.array_equal(who.patterns(len(n)), arrays.get("patterns", ())):
            raise InputError("The participants' answers do not add up to the patterns.")

    def __len__(self) -> int:
        return len(self.n)

    def __getitem__(self, rows: Any) -> "Selections":
        kept = np.atleast_1d(np.arange(len(self))[rows])
        if not kept.size:
            raise InputError("That choice of rows leaves no condition.")
        return type(self)(
            self.counts[kept],
            self.n[kept],
            tuple(self.labels[row] for row in kept),
            self.columns.iloc[kept].reset_index(drop=True),
            None if self.patterns is None else self.patterns[kept],
            self.layout,
            self.notes,
            self.participants and self.participants.in_conditions(kept),
            self.grouped_by,
            self.varying and self.varying.in_conditions(kept),
        )

    def split(self, names: Sequence[str]) -> "Selections":
        """With each condition divided by those of `names` that vary within conditions."""
        answers, own = self.varying, [str(name) for name in self.columns]
        matches = (_matching(name, [*answers.columns, *own]) for name in names) if answers else ()
        found = [k for k in dict.fromkeys(matches) if k and answers and k in answers.columns]
        # One that an earlier split has made constant is among the columns by now.
        found = [k for k in found if k not in own or self.columns[k].isna().all()]
        if not answers or not found:
            return self
        table = pd.DataFrame({k: answers.columns[k].array[answers.row] for k in found})
        keys = [answers.condition, *(pd.factorize(table[name])[0] for name in found)]
        part = np.asarray(table.groupby(keys, sort=False).ngroup(), np.int64)
        first = np.unique(part, return_index=True)[1]
        old, table = answers.condition[first], table.iloc[first].reset_index(drop=True)
        cells = np.bincount(16 * part + answers.pattern, answers.times, 16 * len(first))
        patterns = cells.reshape(-1, 16).astype(np.int64)
        labels = pd.DataFrame({self._label_name: np.array(self.labels, dtype=object)[old]})
        texts = table.astype(object).map(clean_text)
        columns = self.columns.iloc[old].reset_index(drop=True).drop(columns=found, errors="ignore")
        if self.grouped_by != ():
            texts = pd.concat([labels, texts], axis=1)
            # The old conditions remain a column.
            columns = columns.join(labels) if self._label_name == "condition" else columns
        return type(self)(
            patterns @ self.cells_in_pattern,
            patterns.sum(axis=1),
            tuple(map(" / ".join, texts.to_numpy())),
            columns.join(table),
            patterns,
            self.layout,
            tuple(note for note in self.notes if not note.startswith(VARYING)),
            self.participants and replace(self.participants, condition=part),
            (*(("condition",) if self.grouped_by is None else self.grouped_by), *found),
            replace(answers, condition=part),
        )

    def counted_as(self, kind: type["Selections"]) -> "Selections":
        """The same answers as card counts (Selections) or as PatternCounts."""
        if self.patterns is None or type(self) is kind:
            return self
        parts = {field.name: getattr(self, field.name) for field in fields(self)}
        parts["counts"] = self.patterns @ kind.cells_in_pattern
        return kind(**parts)

    def names_people(self, name: str) -> bool:
        """Whether `name` stands for who answered: by the source's name for that, or by ours."""
        if self.participants is None:
            return False
        usual = ["participant"] * (not self._has("participant"))
        return name.casefold() in (self.participants.column.casefold(), *usual)

    def _has(self, name: str) -> bool:
        others = [*self.columns, *(self.varying.columns if self.varying else ())]
        return _matching(name, others) is not None

    @property
    def name_of_each(self) -> str:
        """The name in a formula that tells all conditions apart."""
        own = (
            pd.Series(self.labels)
            if self._label_name == "condition"
            else self.columns[_matching("condition", [*self.columns])]
        )
        return "condition" if own.nunique() == len(self) else "row"

    @property
    def cells(self) -> tuple[str, ...]:
        """The names of the columns of `counts`."""
        return CARDS

    @property
    def trials(self) -> int:
        """How many answers there are."""
        return int(self.n.sum())

    @property
    def people(self) -> int:
        """How many people gave them."""
        return len(self.participants.names) if self.participants else self.trials

    @property
    def people_in_each(self) -> Ints:
        """How many answered in each condition."""
        who = self.participants
        return np.bincount(who.totals().condition) if who and who.repeated else self.n

    @property
    def repeated(self) -> bool:
        """Whether anyone answered more than once."""
        return self.participants is not None and self.participants.repeated

    @property
    def what_goes_together(self) -> str:
        """The dependence that these data can show, in words."""
        return "each person's four choices" + " and trials" * (self.repeated and self.people > 1)

    def effective(self, design_effect: float | Floats) -> Effective:
        """The numbers that enter the likelihood."""
        return Effective(self.counts / np.reshape(design_effect, (-1, 1)), self.n / design_effect)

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
    def counts_key(self) -> str:
        """SHA-256 of the counts and n alone, from which random streams start."""
        return _digest(np.column_stack([self.n, self.counts]))

    @cached_property
    def fingerprint(self) -> str:
        """SHA-256 of the counts and n, with any patterns and which of them one person gave."""
        patterns = [] if self.patterns is None else [self.patterns]
        people = [self.participants.canonical()] if self.participants and self.repeated else []
        return _digest(np.column_stack([self.n, self.counts]), *patterns, *people)

    def pooled(self, starts: ArrayLike = (0,)) -> "Selections":
        """All conditions added up into one, or into one for each run that begins at `starts`."""
        if len(first := np.asarray(starts)) == len(self):
            return self
        counts, n = (np.add.reduceat(values, first) for values in (self.counts, self.n))
        _check_sizes(n, lambda _: "All conditions together")
        run = np.searchsorted(first, np.arange(len(self)), side="right") - 1
        return type(self)(
            counts,
            n,
            ("all",) * len(n),
            pd.DataFrame(index=range(len(n))),
            None if self.patterns is None else np.add.reduceat(self.patterns, first),
            self.layout,
            participants=self.participants and self.participants.merged(run),
        )

    @property
    def _label_name(self) -> str:
        """Grouping by other columns leaves the file's own `condition` among `columns`."""
        taken = "condition" in (str(name).casefold() for name in self.columns)
        return "label" if taken else "condition"

    def column(self, name: str) -> pd.Series:
        """One of `columns`, the labels, or "row" for the numbers. It must have no gap."""
        available = {self._label_name: pd.Series(self.labels), **dict(self.columns.items())}
        if name == "row" and not self._has(name):
            return pd.Series(numbered(len(self)))
        if (key := _matching(name, [*available])) is None:
            varying = [
                k for k in (self.varying.columns if self.varying else ()) if k not in available
            ]
            raise InputError(
                f"{name!r} varies within the conditions. Use data.split([{name!r}])."
                if _matching(name, varying)
                else f"The data have no column {name!r}; choose from "
                f"{listing([*available, *varying], 40)}."
            )
        values = available[key]
        if values.isna().any():
            row = int(values.isna().to_numpy().argmax())
            raise InputError(
                f"Row {row + 1} (condition {self.labels[row]!r}): {name} is missing, or varied "
                "between rows that were added up. Fill it in, group by it, or leave the row out. "
                f"{KEEP_NA}"
            )
        return values

    def levels(self, name: str) -> tuple[Ints, list[str]]:
        """Each condition's level in a column, and the levels as text.

        Their order is a Categorical's own, and otherwise that in which they first appear.
        """
        values = self.column(name)
        codes, found = pd.factorize(values, sort=isinstance(values.dtype, pd.CategoricalDtype))
        merged, texts = pd.factorize(np.array([*map(clean_text, found)], dtype=object))
        return merged[codes], texts.tolist()

    def to_frame(self) -> pd.DataFrame:
        """A row for each condition, in the layout of the plain file.

        When people answered several times, `people` stands beside n, which counts their trials.
        """
        numbers = pd.DataFrame(np.column_stack([self.n, self.counts]), columns=["n", *self.cells])
        if self.repeated:
            name = "people" if "people" not in self.columns else "people who answered"
            numbers.insert(0, name, self.people_in_each)
        labels = pd.DataFrame({self._label_name: self.labels})
        return pd.concat([labels, self.columns, numbers], axis=1)

    def describe(self) -> str:
        """The size of the data, in words."""
        trials = f", {count_of(self.trials, 'trial')}" if self.repeated else ""
        return f"{count_of(len(self), 'condition')}, {count_of(self.people, 'participant')}{trials}"

    def __repr__(self) -> str:
        table = self.to_frame().to_string(index=False, max_rows=10)
        return "\n".join([f"Selections from {self.layout}: {self.describe()}", table, *self.notes])


class CellCounts(Selections):
    """Counts of a multinomial's numbered cells, in place of the four cards."""

    cell_kind = "cell"

    def __post_init__(self) -> None:
        self.counts.setflags(write=False)

    @property
    def cells(self) -> tuple[str, ...]:
        return numbered(self.counts.shape[1])


class PatternCounts(CellCounts):
    """Checked Selections as a model of the 16 patterns sees them: `counts` are `patterns`."""

    cell_kind, cells_in_pattern = "pattern", np.eye(16, dtype=np.int64)

    @property
    def cells(self) -> tuple[str, ...]:
        return PATTERNS

    @property
    def what_goes_together(self) -> str:
        return "each person's trials"


def _matching(name: object, keys: Sequence[Any]) -> Any:
    """The key that is `name`, or else the only one that is it in another case; else None."""
    alike = {key for key in keys if str(key).casefold() == str(name).casefold()}
    return name if name in keys else alike.pop() if len(alike) == 1 else None


def _digest(*arrays: Ints) -> str:
    return hashlib.sha256(b"".join(array.astype("<i8").tobytes() for array in arrays)).hexdigest()


def make_selections(
    counts: ArrayLike,
    n: ArrayLike,
    labels: Sequence[str] | None = None,
    columns: pd.DataFrame | None = None,
    *,
    name_row: Callable[[int], str] | None = None,
) -> Selections:
    """Selections from counts and n, with numbers as the labels unless others are given."""
    cards, people = checked_counts(counts, n, name_row)
    return Selections(
        cards,
        people,
        numbered(len(cards)) if labels is None else tuple(labels),
        pd.DataFrame(index=range(len(cards))) if columns is None else columns,
    )


def checked_counts(
    counts: ArrayLike, n: ArrayLike, name_row: Callable[[int], str] | None = None
) -> tuple[Ints, Ints]:
    """Counts and n, a row for each condition. `name_row` says where a bad row came from."""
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
        row, card = np.argwhere(excess)[0].tolist()
        hint = ", not percentages" if cards.max() <= 100 else ""
        raise RowError(
            f"{name_row(row)}: {CARDS[card]} is {cards[row, card]:.0f}, more than "
            f"n = {people[row]:.0f}. Give the number of people who selected the card{hint}, and "
            "as n the number who did the task."
        )
    return cards.astype(np.int64), people.astype(np.int64)


def _checked_patterns(patterns: ArrayLike, counts: Ints, n: Ints) -> Ints:
    cells = as_numbers("patterns", patterns)
    if cells.shape != (len(n), 16):
        raise InputError(f"patterns has shape {cells.shape}, but needs 16 for each condition.")
    check_whole_counts(cells, ["a pattern's count"] * 16, lambda row: f"Row {row + 1}")
    if (differs := (cells.sum(axis=1) != n) | (cells @ CARDS_IN_PATTERN != counts).any(1)).any():
        raise RowError(f"Row {differs.argmax() + 1}: the patterns do not give its counts and n.")
    return cells.astype(np.int64)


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
    with np.errstate(invalid="ignore"):
        if (values.astype(np.uint16) == values).all():  # the usual case, in one pass
            return

    def refuse(bad: Bools, problem: str) -> None:
        if bad.any():
            row, column = np.argwhere(bad)[0].tolist()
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


def _check_sizes(n: Counts, name_row: Callable[[int], str]) -> None:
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

"""Tells the three layouts apart by their columns, and reads each into Selections."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from igmstan.arrays import Floats, Ints
from igmstan.errors import InputError, RowError
from igmstan.formatting import count_of
from igmstan.parameters import CARDS, CARDS_IN_PATTERN
from igmstan.reading.headers import PATTERNS, Naming
from igmstan.reading.numbers import parse_number
from igmstan.reading.sheet import Column, Sheet
from igmstan.reading.totals import refuse_totals_row
from igmstan.reading.trials import answers_from_cards, answers_from_list, is_yes_or_no
from igmstan.selections import (
    MAX_CONDITIONS,
    Selections,
    check_whole_counts,
    make_selections,
)

LAYOUTS = ("counts", "trials", "patterns")


@dataclass(frozen=True)
class Reading:
    """How to read a sheet.

    Attributes:
        by: the columns whose values define the conditions; None for the layout's default.
        apart: columns that a later analysis needs, so trials that differ in them are not merged.
        within: a column that splits the sheet into data sets, each with its own totals.
    """

    naming: Naming
    layout: str | None
    by: Sequence[str] | None
    apart: Sequence[str]
    keep_totals: bool
    within: str | None = None


class _Columns:
    """A sheet's columns, sorted into those that the layout uses and the others."""

    def __init__(self, sheet: Sheet, reading: Reading) -> None:
        self.sheet = sheet
        meanings = reading.naming.meanings([column.name for column in sheet.columns])
        self._meant: dict[str | None, list[Column]] = {}
        for meaning, column in zip(meanings, sheet.columns, strict=True):
            self._meant.setdefault(meaning, []).append(column)
        self._taken: set[int] = set()
        for name, uses in Counter(column.name for column in sheet.columns).items():
            if uses > 1:
                raise InputError(
                    f"{sheet.name} has {uses} columns named {name!r} in its header. Remove or "
                    "rename the duplicate."
                )

    def has(self, *meanings: str) -> bool:
        return all(meaning in self._meant for meaning in meanings)

    def take(self, meaning: str) -> Column:
        found = self._meant.get(meaning, [])
        if len(found) > 1:
            raise InputError(
                f"{self.sheet.name} has duplicate columns for {meaning}: {found[0].name!r} and "
                f"{found[1].name!r}. Remove or rename one of them."
            )
        if not found:
            advice = {
                "n": "Add one with each condition's number of participants, or name it with "
                "the option `n_column`",
                "chosen": "Name the column of chosen cards with the option `chosen`",
            }.get(meaning, "Add it, or map your names to roles with the option `cards`")
            if meaning in PATTERNS:
                advice = "All 16 patterns need a column, even if it holds only zeros"
            raise InputError(
                f"{self.sheet.name} has no column for {meaning}; its columns are "
                f"{self.sheet.listing}. {advice}."
            )
        self._taken.add(id(found[0]))
        return found[0]

    def others(self) -> list[Column]:
        return [column for column in self.sheet.columns if id(column) not in self._taken]


def layout_of(sheet: Sheet, reading: Reading) -> str:
    """The layout that the user named, or else the one that the columns show."""
    return reading.layout or _detect(_Columns(sheet, reading), reading.naming)


def read_layout(sheet: Sheet, reading: Reading) -> Selections:
    """Read a sheet in whichever layout its columns show."""
    columns = _Columns(sheet, reading)
    layout = layout_of(sheet, reading)
    label = columns.take("condition") if columns.has("condition") else None
    by = None if reading.by is None else [sheet.named(name) for name in reading.by]
    notes = list(sheet.notes)
    if layout == "trials":
        if by is None:
            by = [*filter(None, [label]), *map(sheet.named, reading.apart)]
        answers = _answers(columns, reading.naming)
        group, first = _groups(sheet, by)
        patterns = np.bincount(16 * group + answers, minlength=16 * len(first)).reshape(-1, 16)
        numbers = np.column_stack([patterns.sum(axis=1), patterns @ CARDS_IN_PATTERN, patterns])
    else:
        numbers = _pattern_numbers(columns) if layout == "patterns" else _count_numbers(columns)
        make_selections(numbers[:, 1:5], numbers[:, 0], [], name_row=sheet.name_row)
        if not reading.keep_totals:
            ids = [sheet.named(reading.within)] if reading.within else []
            labels = [c for c in (label, *columns.others()) if c and c.name != reading.within]
            refuse_totals_row(sheet, numbers, labels, _groups(sheet, ids)[0])
        group = first = np.arange(len(sheet))
        if by is not None:
            group, first = _groups(sheet, by)
            numbers = pd.DataFrame(numbers).groupby(group).sum().to_numpy()
        if layout == "patterns":
            notes.append("A pattern's digits were read as p, not-p, q, not-q.")

    kept = {}
    for column in columns.others():
        if (column.codes[first][group] == column.codes).all():
            kept[column.name] = sheet.values(column, first)
    if varying := [repr(column.name) for column in columns.others() if column.name not in kept]:
        notes.append(
            f"Not kept, since they vary within a condition: {', '.join(varying)}. The option `by` "
            "makes a condition of each value."
        )
    naming = [c for c in ([label] if by is None else by) if c and c.name != reading.within]
    names = _labels(naming, first, by is not None)
    selections = make_selections(
        numbers[:, 1:5],
        numbers[:, 0],
        names,
        pd.DataFrame(kept, index=range(len(first))),
        name_row=lambda row: f"{sheet.name}, condition {names[row]!r}",
    )
    all_patterns = None if layout == "counts" else numbers[:, 5:].astype(np.int64)
    return replace(selections, patterns=all_patterns, layout=layout, notes=tuple(notes))


def _detect(columns: _Columns, naming: Naming) -> str:
    sheet = columns.sheet
    if sum(map(columns.has, PATTERNS)) > 4 and (columns.has(*PATTERNS) or not columns.has(*CARDS)):
        return "patterns"
    if naming.chosen or (columns.has("chosen") and not any(map(columns.has, CARDS))):
        return "trials"
    if not any(map(columns.has, CARDS)):
        raise InputError(
            f"{sheet.name} has no columns for the cards; its columns are {sheet.listing}. It "
            "needs p, not_p, q and not_q (the option `cards` maps other names), or a list of "
            "chosen cards (name it with `chosen`), or the 16 patterns 0000 to 1111. If the header "
            "was not split into columns, give the option `delimiter`."
        )
    cards = [columns.take(card) for card in CARDS]
    if not columns.has("n") and not naming.n:
        return "trials"
    if all(map(is_yes_or_no, cards)):
        n = columns.take("n")
        largest = max(parse_number(n.texts[code], sheet.decimal) or 0 for code in n.used)
        if largest > (1 if len(sheet) > 3 else 4):
            raise InputError(
                f"{sheet.name} can be read in two ways: its cards hold only 0 and 1, as trials "
                "and proportions do, but it has a column n, as counts do. Give the option "
                "`layout`: 'trials', or 'counts' if each number is a count of people."
            )
    return "counts"


def _answers(columns: _Columns, naming: Naming) -> Ints:
    if naming.chosen or not any(map(columns.has, CARDS)):
        return answers_from_list(columns.sheet, columns.take("chosen"), naming.cards)
    return answers_from_cards(columns.sheet, [columns.take(card) for card in CARDS])


def _read_counts(columns: _Columns, meanings: Sequence[str]) -> Floats:
    chosen = [columns.take(meaning) for meaning in meanings]
    return np.column_stack([columns.sheet.counts(column) for column in chosen])


def _count_numbers(columns: _Columns) -> Floats:
    return _read_counts(columns, ["n", *CARDS])


def _pattern_numbers(columns: _Columns) -> Floats:
    sheet = columns.sheet
    patterns = _read_counts(columns, PATTERNS)
    check_whole_counts(patterns, [f"pattern {name}" for name in PATTERNS], sheet.name_row)
    numbers = np.column_stack([patterns.sum(axis=1), patterns @ CARDS_IN_PATTERN, patterns])
    for position, meaning in enumerate(["n", *CARDS]):
        if columns.has(meaning):
            stated = _read_counts(columns, [meaning])[:, 0]
            if (differs := stated != numbers[:, position]).any():
                row = int(differs.argmax())
                raise RowError(
                    f"{sheet.name_row(row)}: {meaning} is {stated[row]:g}, but the patterns give "
                    f"{numbers[row, position]:g}. Patterns must be counts, not percentages, with "
                    "digits in the order p, not-p, q, not-q. Correct the row, or remove the column."
                )
    return numbers


def _groups(sheet: Sheet, by: Sequence[Column]) -> tuple[Ints, Ints]:
    """Each row's condition, in order of appearance, and each condition's first row."""
    group = np.zeros(len(sheet), dtype=np.int64)
    for column in by:
        if (blank := column.texts.index("")) in column.used:
            advice = "Fill it in on every row (merged cells leave gaps), or remove the row."
            raise sheet.refusal(column, blank, f". {advice}")
        group = pd.factorize(group * len(column.texts) + column.codes)[0]
    first = np.flatnonzero(np.diff(np.maximum.accumulate(group), prepend=-1))
    if len(first) > MAX_CONDITIONS:
        raise InputError(
            f"{sheet.name} has {count_of(len(first), 'condition')}, and the limit is "
            f"{MAX_CONDITIONS:,}. Split the file."
        )
    return group, first


def _labels(columns: Sequence[Column], first: Ints, grouped: bool) -> list[str]:
    distinct = {id(column): column for column in columns}.values()
    parts = [np.array(column.texts, dtype=object)[column.codes[first]] for column in distinct]
    if not parts:
        return ["all"] * len(first) if grouped else [str(row + 1) for row in first]
    return [" / ".join(texts) or str(row) for row, texts in enumerate(zip(*parts, strict=True), 1)]

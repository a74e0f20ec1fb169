"""Reads each layout into Selections."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from igmstan.arrays import Floats, Ints
from igmstan.errors import InputError, RowError
from igmstan.formatting import count_of
from igmstan.parameters import CARDS, CARDS_IN_PATTERN
from igmstan.reading.columns import Columns, detect_layout
from igmstan.reading.headers import PATTERNS, Naming
from igmstan.reading.sheet import Column, Sheet
from igmstan.reading.totals import refuse_totals_row
from igmstan.reading.trials import answers_from_cards, answers_from_list
from igmstan.selections import (
    MAX_CONDITIONS,
    Selections,
    check_whole_counts,
    make_selections,
)

LAYOUTS = ("counts", "trials", "patterns", "frequencies")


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


def layout_of(sheet: Sheet, reading: Reading) -> str:
    """The layout that the user named, or else the one that the columns show."""
    return reading.layout or detect_layout(sheet, reading.naming)


def read_layout(sheet: Sheet, reading: Reading) -> Selections:
    """Read a sheet in whichever layout its columns show."""
    columns = Columns(sheet, reading.naming)
    layout = layout_of(sheet, reading)
    label = columns.take("condition") if columns.has("condition") else None
    by = None if reading.by is None else [sheet.named(name) for name in reading.by]
    notes = list(sheet.notes)
    if layout in ("trials", "frequencies"):
        if by is None:
            by = [*filter(None, [label]), *map(sheet.named, reading.apart)]
        answers = _answers(columns, reading.naming)
        people = _frequencies(columns) if layout == "frequencies" else None
        group, first = _groups(sheet, by)
        patterns = np.bincount(16 * group + answers, people, 16 * len(first)).reshape(-1, 16)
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

    naming = [c for c in ([label] if by is None else by) if c and c.name != reading.within]
    names = _labels(naming, first, by is not None)
    # Unless the file's `condition` became the labels, it is a column like any other.
    relabelled = [label] if label and {id(column) for column in naming} != {id(label)} else []
    kept, varying = _by_condition(sheet, [*relabelled, *columns.others()], label, group, first)
    if varying:
        notes.append(
            f"Not kept, since they vary within a condition: {', '.join(varying)}. The option `by` "
            "makes a condition of each value."
        )
    selections = make_selections(
        numbers[:, 1:5],
        numbers[:, 0],
        names,
        pd.DataFrame(kept, index=range(len(first))),
        name_row=lambda row: f"{sheet.name}, condition {names[row]!r}",
    )
    all_patterns = None if layout == "counts" else numbers[:, 5:].astype(np.int64)
    return replace(selections, patterns=all_patterns, layout=layout, notes=tuple(notes))


def _by_condition(
    sheet: Sheet, others: Sequence[Column], label: Column | None, group: Ints, first: Ints
) -> tuple[dict[str, pd.Series], list[str]]:
    """The columns that have one value in each condition, and the quoted names of the rest."""
    kept, varying = {}, []
    for column in others:
        if (column.codes[first][group] == column.codes).all():
            kept[column.name] = sheet.values(column, first)
            continue
        varying.append(repr(column.name))
        if column is label:  # so that the new labels are not taken for it
            kept[column.name] = pd.Series(np.nan, range(len(first)))
    return kept, varying


def _answers(columns: Columns, naming: Naming) -> Ints:
    if naming.chosen or not any(map(columns.has, CARDS)):
        return answers_from_list(columns.sheet, columns.take("chosen"), naming.cards)
    return answers_from_cards(columns.sheet, [columns.take(card) for card in CARDS])


def _frequencies(columns: Columns) -> Floats:
    column = columns.take_frequency()
    people = columns.sheet.counts(column)
    check_whole_counts(people[:, None], [column.name], columns.sheet.name_row)
    return people


def _read_counts(columns: Columns, meanings: Sequence[str]) -> Floats:
    chosen = [columns.take(meaning) for meaning in meanings]
    return np.column_stack([columns.sheet.counts(column) for column in chosen])


def _count_numbers(columns: Columns) -> Floats:
    return _read_counts(columns, ["n", *CARDS])


def _pattern_numbers(columns: Columns) -> Floats:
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

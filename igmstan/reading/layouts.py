"""Reads each layout into Selections."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from igmstan.arrays import Floats, Ints
from igmstan.errors import InputError, RowError
from igmstan.formatting import count_of
from igmstan.parameters import CARDS, CARDS_IN_PATTERN
from igmstan.participants import Participants
from igmstan.reading.columns import Columns
from igmstan.reading.headers import PATTERNS, Naming
from igmstan.reading.people import (
    NAME_THE_PERSON,
    Named,
    counts_note,
    participant_columns,
    repeats_note,
    with_a_persons_name,
)
from igmstan.reading.sheet import Column, Sheet
from igmstan.reading.totals import refuse_totals_row
from igmstan.reading.trials import answers_from_cards, answers_from_list
from igmstan.selections import (
    MAX_CONDITIONS,
    Selections,
    check_whole_counts,
    checked_counts,
)

LAYOUTS = ("counts", "trials", "patterns", "frequencies")
_FILL_IN = "Fill it in on every row (merged cells leave gaps), or remove the row."


@dataclass(frozen=True)
class Reading:
    """How to read a sheet.

    Attributes:
        by: the columns whose values define the conditions; None for the layout's default.
        apart: columns that a later analysis needs, so trials that differ in them are not merged.
        participant: the columns that say who answered; None to find them, and False for none.
        within: a column that splits the sheet into data sets, each with its own totals.
    """

    naming: Naming
    layout: str
    by: Sequence[str] | None
    apart: Sequence[str]
    keep_totals: bool
    participant: Named
    within: str | None = None


def read_layout(sheet: Sheet, reading: Reading) -> Selections:
    """Read a sheet's conditions, and who answered in them."""
    columns, layout = Columns(sheet, reading.naming), reading.layout
    label = columns.take("condition") if columns.has("condition") else None
    by = None if reading.by is None else [sheet.named(name) for name in reading.by]
    notes = list(sheet.notes)
    if layout in ("trials", "frequencies"):
        if by is None:
            by = [*filter(None, [label]), *map(sheet.named, reading.apart)]
        row, answers = np.arange(len(sheet)), _answers(columns, reading.naming)
        times = _frequencies(columns) if layout == "frequencies" else np.ones(len(sheet))
        group, first = _conditions(sheet, by)
        patterns = np.bincount(16 * group + answers, times, 16 * len(first)).reshape(-1, 16)
        numbers = np.column_stack([patterns.sum(axis=1), patterns @ CARDS_IN_PATTERN, patterns])
    else:
        numbers = _pattern_numbers(columns) if layout == "patterns" else _count_numbers(columns)
        checked_counts(numbers[:, 1:5], numbers[:, 0], sheet.name_row)
        if not reading.keep_totals:
            ids = [sheet.named(reading.within)] if reading.within else []
            labels = [c for c in (label, *columns.others()) if c and c.name != reading.within]
            refuse_totals_row(sheet, numbers, labels, _groups(sheet, ids)[0])
        row, answers = np.nonzero(numbers[:, 5:])
        times = numbers[:, 5:][row, answers]
        group = first = np.arange(len(sheet))
        if by is not None:
            group, first = _conditions(sheet, by)
            numbers = pd.DataFrame(numbers).groupby(group).sum().to_numpy()
        if layout == "patterns":
            notes.append("A pattern's digits were read as p, not-p, q, not-q.")

    naming = [c for c in ([label] if by is None else by) if c and c.name != reading.within]
    names = _labels(naming, first, by is not None)
    if layout == "counts":
        who = []
        notes += map(counts_note, with_a_persons_name(columns.others())[:1])
    else:
        who = _who_answered(columns, reading, layout)
    # Unless the file's `condition` became the labels, it is a column like any other.
    relabelled = [label] if label and {id(column) for column in naming} != {id(label)} else []
    kept, varying = _by_condition(sheet, [*relabelled, *columns.others()], label, group, first)
    if varying := [name for name in varying if name not in [repr(c.name) for c in who]]:
        advice = "The option `by` makes a condition of each value."
        if layout == "trials" and not who and reading.participant is None:
            advice += " If one says who answered, name it with `participant`."
        notes.append(
            f"Not kept, since they vary within a condition: {', '.join(varying)}. {advice}"
        )
    counts, n = checked_counts(
        numbers[:, 1:5], numbers[:, 0], lambda row: f"{sheet.name}, condition {names[row]!r}"
    )
    participants = None
    if who:
        person, example = _groups(sheet, who, NAME_THE_PERSON)
        people = _labels(who, example, True)
        participants = Participants.of(group[row], person[row], answers, times, people)
        if reading.participant is None and participants.repeated:
            notes.append(repeats_note(who[0]))
    return Selections(
        counts,
        n,
        tuple(names),
        pd.DataFrame(kept, index=range(len(first))),
        None if layout == "counts" else numbers[:, 5:].astype(np.int64),
        layout,
        tuple(notes),
        participants,
    )


def _who_answered(columns: Columns, reading: Reading, layout: str) -> list[Column]:
    others = [column for column in columns.others() if column.name != reading.within]
    return participant_columns(
        columns.sheet, others, reading.participant, trials=layout == "trials"
    )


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
    if columns.lists_cards:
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


def _groups(sheet: Sheet, by: Sequence[Column], advice: str = _FILL_IN) -> tuple[Ints, Ints]:
    """Each row's group, in order of appearance, and each group's first row."""
    group = np.zeros(len(sheet), dtype=np.int64)
    for column in by:
        if (column.codes == (blank := column.texts.index(""))).any():
            raise sheet.refusal(column, blank, f". {advice}")
        group = pd.factorize(group * len(column.texts) + column.codes)[0]
    return group, np.flatnonzero(np.diff(np.maximum.accumulate(group), prepend=-1))


def _conditions(sheet: Sheet, by: Sequence[Column]) -> tuple[Ints, Ints]:
    group, first = _groups(sheet, by)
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
    if len(parts) == 1 and parts[0].all():
        return list(parts[0])
    return [" / ".join(texts) or str(row) for row, texts in enumerate(zip(*parts, strict=True), 1)]

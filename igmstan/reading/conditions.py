"""From a sheet's answers or card counts to checked conditions."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from igmstan.arrays import Floats, Ints
from igmstan.errors import InputError
from igmstan.formatting import count_of, listing
from igmstan.parameters import CARDS, CARDS_IN_PATTERN
from igmstan.participants import Participants
from igmstan.reading.answers import read_answers
from igmstan.reading.card_maps import Faces
from igmstan.reading.cells import MISSING
from igmstan.reading.columns import Columns, Reading
from igmstan.reading.grids import ROW_NAMES
from igmstan.reading.names import name_key
from igmstan.reading.people import who_answered, with_a_persons_name
from igmstan.reading.sheet import ITEM, Sheet
from igmstan.reading.totals import refuse_totals_row
from igmstan.selections import KEEP_NA, MAX_CONDITIONS, Selections, checked_counts

_FILL_IN = "Fill it in, or leave out the rows that lack it."
_NO_VALUE = MISSING - {""}


def read_conditions(sheet: Sheet, reading: Reading) -> Selections:
    """Read a sheet's conditions, and who answered in them."""
    columns, layout = Columns(sheet, reading), str(reading.layout)
    label, row_is_condition = columns.label_column, layout in ("counts", "patterns")
    if layout == "counts":
        answers, used = None, [columns.one("n"), *columns.all(CARDS)]
    else:
        answers = read_answers(columns)
        sheet, used = answers.sheet, answers.columns
    others = [name for name in sheet.names if name not in used]
    reading.cards.refuse_negated_rules(sheet, others)
    if row_is_condition and not label and ROW_NAMES in others:
        label = ROW_NAMES

    def numbers_in(group: Ints) -> Floats:
        """n, the card counts and any patterns, added up in each group of rows."""
        if answers is None:
            return pd.DataFrame(counts).groupby(group).sum().to_numpy()
        cell = 16 * group[answers.row] + answers.pattern
        patterns = np.bincount(cell, answers.times, 16 * (group.max() + 1)).reshape(-1, 16)
        return np.column_stack([patterns.sum(axis=1), patterns @ CARDS_IN_PATTERN, patterns])

    group = first = np.arange(len(sheet))
    if row_is_condition:
        counts = numbers = numbers_in(group) if answers else _card_counts(columns)
        checked_counts(numbers[:, 1:5], numbers[:, 0], sheet.name_row)
        if not reading.keep_totals:
            _refuse_totals(sheet, reading, numbers, [*filter(None, [label]), *others])

    by = _grouping(sheet, reading, label, row_is_condition)
    if by is not None:
        group, first = _conditions(sheet, by)
        numbers = numbers_in(group)
    naming = [*filter(None, [label, ITEM * sheet.stacked])] if by is None else by
    naming = [name for name in dict.fromkeys(naming) if name != reading.within]
    conditions = sheet.take(first)
    labels = _labels(conditions, naming, grouped=by is not None)
    cards, n = checked_counts(
        numbers[:, 1:5], numbers[:, 0], lambda row: f"{sheet.name}, condition {labels[row]!r}"
    )

    trials = layout in ("trials", "cards")
    people = answers and who_answered(sheet, reading, trials)
    notes, participants = [*sheet.notes, *_label_notes(conditions, reading, label)], None
    if answers and people:
        condition, person = group[answers.row], people.person[answers.row]
        participants = Participants.of(
            condition, person, answers.pattern, answers.times, people.names
        )
        notes += [people.assumed] * (participants.repeated and bool(people.assumed))
    if not answers:
        notes += map(_counts_note, with_a_persons_name(others)[:1])

    if label and naming == [label] and not _has_own_order(conditions, label):
        others.remove(label)
    kept, varying = _constant_columns(sheet, reading, others, label, group, first)
    known = [*(people.columns if people else ()), sheet.file_column]
    if varying := [name for name in varying if name not in known]:
        advice = "The option `by` makes a condition of each value."
        if trials and not people and reading.participant is None:
            advice += " If one says who answered, name it with `participant`."
        notes.append(f"Not kept, since they vary within a condition: {listing(varying)}. {advice}")
    patterns = numbers[:, 5:].astype(np.int64) if answers else None
    return Selections(cards, n, tuple(labels), kept, patterns, layout, tuple(notes), participants)


def _card_counts(columns: Columns) -> Floats:
    def read(part: Sheet, faces: Faces) -> Floats:
        own = Columns(part, columns.reading, faces)
        return np.column_stack([part.counts(own.one(meaning)) for meaning in ("n", *CARDS)])

    return columns.reading.cards.read(columns.sheet, read)


def _refuse_totals(sheet: Sheet, reading: Reading, numbers: Floats, labels: list[str]) -> None:
    tables = [*filter(None, [reading.within, sheet.file_column, ITEM * sheet.stacked])]
    labels = [name for name in dict.fromkeys(labels) if name not in tables]
    refuse_totals_row(sheet, numbers, labels, sheet.groups(tables)[0])


def _grouping(
    sheet: Sheet, reading: Reading, label: str | None, row_is_condition: bool
) -> list[str] | None:
    """The columns whose values define the conditions. They and the moderators must have values."""
    by = None if reading.by is None else [*map(sheet.named, reading.by)]
    if by is None and not row_is_condition:
        by = [*filter(None, [label, ITEM * sheet.stacked]), *map(sheet.named, reading.moderators)]
    asked = [*(reading.by or ()), *reading.moderators]
    asked = sheet.with_names([*map(name_key, asked)])
    for name in dict.fromkeys([*asked, *(by or ())]):
        if name in (by or ()) and (blank := sheet.holds(name, [""])).any():
            raise sheet.refusal(name, blank, f". {_FILL_IN}")
        if name in asked and not reading.keep_na and (absent := sheet.holds(name, _NO_VALUE)).any():
            raise sheet.refusal(name, absent, f", a missing value. {_FILL_IN} {KEEP_NA}")
    return by


def _conditions(sheet: Sheet, by: Sequence[str]) -> tuple[Ints, Ints]:
    """Each row's condition, and each one's first row. A Categorical's levels set their order."""
    group, first = sheet.groups(by)
    if len(first) > MAX_CONDITIONS:
        raise InputError(
            f"{sheet.name} has {count_of(len(first), 'condition')}, and the limit is "
            f"{MAX_CONDITIONS:,}. Split the file."
        )
    conditions = sheet.take(first)
    if not any(_has_own_order(conditions, name) for name in by):
        return group, first
    order = np.lexsort([_ranks(conditions, name) for name in reversed(by)])
    return np.argsort(order)[group], first[order]


def _ranks(sheet: Sheet, name: str) -> Ints:
    own = sheet.originals.get(name)
    if own is not None and isinstance(own.dtype, pd.CategoricalDtype):
        return np.asarray(own.cat.codes, np.int64)[sheet.cells.index]
    return sheet.groups([name])[0]


def _has_own_order(sheet: Sheet, name: str) -> bool:
    """Whether a Categorical's levels do not simply follow the rows."""
    return name in sheet.originals and bool((np.diff(pd.unique(_ranks(sheet, name))) < 0).any())


def _labels(conditions: Sheet, names: Sequence[str], grouped: bool) -> list[str]:
    if grouped and not names:
        return ["all"] * len(conditions)
    labels = conditions.labels(names) if names else [""] * len(conditions)
    return labels if all(labels) else [own or str(row) for row, own in enumerate(labels, 1)]


def _constant_columns(
    sheet: Sheet, reading: Reading, names: list[str], label: str | None, group: Ints, first: Ints
) -> tuple[pd.DataFrame, list[str]]:
    """The columns that have one value in each condition, and the names of the rest."""
    kept, varying, conditions = {}, [], sheet.take(first)
    for name in names:
        if name == reading.within:  # a data set's name is text, whatever it looks like
            kept[name] = pd.Series(conditions.labels([name]), dtype=object)
        elif (conditions.codes(name)[group] == sheet.codes(name)).all():
            kept[name] = conditions.values(name, reading.keep_na)
        else:
            varying.append(name)
            if name == label:  # so that the new labels are not taken for it
                kept[name] = pd.Series(np.nan, range(len(first)))
    return pd.DataFrame(kept, index=range(len(first))), varying


def _label_notes(conditions: Sheet, reading: Reading, label: str | None) -> list[str]:
    """NA is a usual label in this field, for a rule with a negated antecedent."""
    if not label or reading.keep_na or not (absent := conditions.holds(label, _NO_VALUE)).any():
        return []
    row = int(absent.argmax())
    text = conditions.cells[label].iloc[row]
    return [f"{conditions.name_row(row)}: {text!r} was read as a label, not as a missing value."]


def _counts_note(name: str) -> str:
    return (
        f"Card counts do not keep who answered, so {name!r} is an ordinary column and every "
        "trial counts as another person's. Read a row for each trial, or give `design_effect`."
    )

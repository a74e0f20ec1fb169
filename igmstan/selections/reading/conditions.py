"""From a sheet's answers or card counts to checked conditions, with no totals row among them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from igmstan._support.arrays import Floats, Ints
from igmstan._support.text import count_of, listing
from igmstan.errors import InputError, RowError
from igmstan.selections.cards import Participants, Varying
from igmstan.selections.data import KEEP_NA, MAX_CONDITIONS, VARYING, Selections, checked_counts
from .answers import Answers, CardCounts, read_answers
from .columns import Columns, Reading
from .grids import ROW_NAMES
from .people import who_answered, with_a_persons_name
from .sheet import ITEM, Sheet
from .spellings import ERRORS, MISSING, name_key

_FILL_IN = "Fill it in, or leave out the rows that lack it."
_NO_VALUE = MISSING - {""}


def read_conditions(sheet: Sheet, reading: Reading) -> Selections:
    """Read a sheet's conditions, and who answered in them."""
    columns = Columns(sheet, reading)
    answers = read_answers(columns)
    sheet, label, layout = answers.sheet, columns.label_column, str(reading.layout)
    others = [name for name in sheet.names if name not in answers.columns]
    reading.cards.refuse_negated_rules(sheet, others)

    group = first = np.arange(len(sheet))
    if not reading.grouped:
        label = label or (ROW_NAMES if ROW_NAMES in others else None)
        numbers = answers.added_up(group)
        checked_counts(numbers[:, 1:5], numbers[:, 0], sheet.name_row)
        if not reading.keep_totals:
            _refuse_totals(sheet, reading, numbers, _present(label, *others))
    # The columns of a wide table may also be one trial's first, second and third card.
    apart = sheet.stacked and (reading.trial is None or ITEM in reading.trial)
    naming = _present(label, ITEM if apart else None)
    if label and (failed := sheet.holds(label, ERRORS)).any():
        raise sheet.refusal(label, failed, f", a missing value. {_FILL_IN}")
    if (by := _grouping(sheet, reading, naming)) is not None:
        group, first = _conditions(sheet, by)
        numbers, naming = answers.added_up(group), by

    conditions, naming = sheet.take(first), [n for n in _present(*naming) if n != reading.within]
    labels = _labels(conditions, naming, grouped=by is not None)
    counts, n = checked_counts(
        numbers[:, 1:5], numbers[:, 0], lambda row: f"{sheet.name}, condition {labels[row]!r}"
    )
    if label and naming == [label] and not _has_own_order(conditions, label):
        others.remove(label)
    kept, varying = _constant_columns(sheet, reading, others, label, group, first)
    participants, notes = _participants(answers, reading, group, varying)
    return Selections(
        counts,
        n,
        tuple(labels),
        kept,
        numbers[:, 5:].astype(np.int64) if isinstance(answers, Answers) else None,
        layout,
        (*sheet.notes, *_label_notes(conditions, reading, label), *notes),
        participants,
        tuple(naming) if reading.grouped else None,
        _varying(answers, group, varying, reading.keep_na),
    )


@dataclass(frozen=True)
class _LazyColumns(Mapping[str, pd.Series]):
    """Most are never asked for, and a column of times is slow to turn into numbers."""

    sheet: Sheet
    keep_na: bool

    def __getitem__(self, name: str) -> pd.Series:
        return self.sheet.values(name, self.keep_na)

    def __contains__(self, name: object) -> bool:
        return name in self.sheet.cells

    def __iter__(self) -> Iterator[str]:
        return iter(self.sheet.names)

    def __len__(self) -> int:
        return len(self.sheet.names)


def _varying(
    answers: Answers | CardCounts, group: Ints, names: list[str], keep_na: bool
) -> Varying | None:
    if isinstance(answers, CardCounts) or not names:
        return None
    sheet, held = answers.sheet, answers.times > 0
    originals = {name: own.copy() for name, own in sheet.originals.items() if name in names}
    # Without the source's own `place`, which cannot be pickled.
    place = partial("{}, a row".format, sheet.name)
    own = Sheet(sheet.name, sheet.cells[names], place, sheet.decimal, originals=originals)
    row, times = answers.row[held], answers.times[held].astype(np.int64)
    return Varying(group[row], row, answers.pattern[held], times, _LazyColumns(own, keep_na))


def _present(*names: str | None) -> list[str]:
    return [name for name in dict.fromkeys(names) if name]


def _participants(
    answers: Answers | CardCounts, reading: Reading, group: Ints, varying: list[str]
) -> tuple[Participants | None, list[str]]:
    """Who answered, and notes on that and on the `varying` columns that remain unused."""
    sheet, participants, notes = answers.sheet, None, list[str]()
    used = [sheet.file_column]
    if isinstance(answers, CardCounts):
        notes += map(_counts_note, with_a_persons_name(sheet.names)[:1])
    elif people := who_answered(sheet, reading):
        where = group[answers.row], people.person[answers.row]
        named = people.names, people.columns[0] if len(people.columns) == 1 else ""
        participants = Participants.of(*where, answers.pattern, answers.times, *named)
        notes += _present(people.assumed if participants.repeated else None)
        used += people.columns
    if varying := [name for name in varying if name not in used]:
        advice = "A formula or a moderator can use them, and the option `by` groups by them."
        if reading.of_trials and not participants and reading.participant is None:
            advice += " If one says who answered, name it with `participant`."
        notes.append(f"{VARYING}: {listing(varying)}. {advice}")
    return participants, notes


def _refuse_totals(sheet: Sheet, reading: Reading, numbers: Floats, labels: list[str]) -> None:
    tables = _present(reading.within, sheet.file_column, ITEM if sheet.stacked else None)
    labels = [name for name in labels if name not in tables]
    refuse_totals_row(sheet, numbers, labels, sheet.groups(tables)[0])


def _grouping(sheet: Sheet, reading: Reading, usual: list[str]) -> list[str] | None:
    """The columns whose values define the conditions. They and the moderators must have values."""
    by = None if reading.by is None else [*map(sheet.named, reading.by)]
    if by is None and reading.grouped:
        by = [*usual, *map(sheet.named, reading.moderators)]
    asked = sheet.with_names([*map(name_key, [*(reading.by or ()), *reading.moderators])])
    for name in _present(*asked, *(by or ())):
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
    table = pd.DataFrame(kept, index=range(len(first)))
    if (np.diff(first) < 0).any():  # a Categorical has moved the rows, and other levels must stay
        for name in table.select_dtypes(["object", "string"]).columns:
            levels = table[name].iloc[np.argsort(first)].dropna().unique()
            table[name] = pd.Categorical(table[name], levels)
    return table, varying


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


_TOTAL = r"(?:grand ?|sub-? ?)?(?:totals?|totaal|totale|sum|summe|suma|somme|gesamt|overall)"
_NAME = re.compile(rf"(?i){_TOTAL}:?")
_WORDS = re.compile(f"{_TOTAL}|all|pooled")
_HINT = re.compile(rf"(?i)\b(?:{_WORDS.pattern})\b")
# Below this n, one condition can equal the sum of the others by chance.
_BEYOND_CHANCE = 10


def refuse_totals_row(sheet: Sheet, numbers: Floats, labels: list[str], dataset: Ints) -> None:
    """`numbers` has n in its first column, and then counts. `dataset` numbers each row's."""
    rows = np.bincount(dataset)[dataset]
    if rows.max() < 2:
        return
    named = np.zeros(len(numbers), dtype=bool)
    hinted = np.zeros(len(numbers), dtype=bool)
    for column in labels:
        # One quick search of the whole column spares most columns a search of every label.
        if not _WORDS.search("\n".join(texts := sheet.texts(column)).lower()):
            continue
        found = [*filter(_HINT.search, texts)]
        hinted |= sheet.holds(column, found)
        for text in filter(_NAME.fullmatch, found):
            # A word that several rows share may be a moderator's level.
            here = sheet.holds(column, [text])
            named |= here & (np.bincount(dataset, here)[dataset] == 1) & (rows > 1)

    if labels and not (unlabelled := sheet.holds(labels[0], [""])).all():
        hinted |= unlabelled & (numbers[:, 0] >= _BEYOND_CHANCE) & (rows > 1)

    sums_others = np.ones(len(numbers), dtype=bool)
    for counts in numbers.T:
        if sums_others.any():
            sums_others &= 2 * counts == np.bincount(dataset, counts)[dataset]
    suspects = named | (sums_others & (hinted | ((numbers[:, 0] >= _BEYOND_CHANCE) & (rows > 2))))
    if hinted.any():
        # A subtotal is the sum of an unbroken run of rows just above it.
        running = np.vstack([np.zeros_like(numbers[0]), np.cumsum(numbers, axis=0)])
        start = np.searchsorted(running[:, 0], running[:-1, 0] - numbers[:, 0])
        suspects |= hinted & (running[:-1] - running[start] == numbers).all(axis=1)
    if suspects.any():
        raise RowError(
            f"{sheet.name_row(int(suspects.argmax()))} looks like a totals row, which would count "
            "everyone twice. Remove it, or give the option `keep_totals` if it is a real condition."
        )

"""Brings every layout to one tidy table of answers, or to card counts where it has no more."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from igmstan._support.arrays import Floats, Ints
from igmstan._support.text import count_of, listing
from igmstan.errors import InputError, RowError
from igmstan.selections.cards import CARDS, CARDS_IN_PATTERN, PATTERNS
from igmstan.selections.data import check_whole_counts
from .card_maps import Faces
from .columns import TICKS_NOTE, Columns, Reading, refuse_gaps
from .lists import BITS, BLANK, answer_in, digits_in
from .people import who_answered
from .sheet import ITEM, Sheet
from .spellings import parse_number

TRIAL_NAMES = ["trial", "trialno", "trialnr", "trialnum", "trialnumber", "trialid", "trialindex"]
TRIAL_NAMES += ["item", "rule", "task", "problem", "block", "session", "condition"]
_DIGIT_ORDER = "A pattern's digits were read as p, not-p, q, not-q."
_BLANK_ADVICE = (
    "Give the option `blank`: 'none' if that means that no card was chosen, or 'skip' if such a "
    "row is no response, or no trial. If both occur, fill in those with no card first."
)


@dataclass(frozen=True)
class Answers:
    """The sheet's `row` gave the answer `pattern`, from 0 to 15, `times` times.

    `columns` are those that the answers were read from.
    """

    sheet: Sheet
    row: Ints
    pattern: Ints
    times: Floats
    columns: list[str]

    def added_up(self, group: Ints) -> Floats:
        """n, the four card counts and the 16 patterns, in each `group` of the sheet's rows."""
        cell = 16 * group[self.row] + self.pattern
        patterns = np.bincount(cell, self.times, 16 * (group.max() + 1)).reshape(-1, 16)
        return np.column_stack([patterns.sum(axis=1), patterns @ CARDS_IN_PATTERN, patterns])


@dataclass(frozen=True)
class CardCounts:
    """Each row's n and four card counts, which do not tell who gave which answer."""

    sheet: Sheet
    numbers: Floats
    columns: list[str]

    def added_up(self, group: Ints) -> Floats:
        return np.column_stack([np.bincount(group, own) for own in self.numbers.T])


def read_answers(columns: Columns) -> Answers | CardCounts:
    """Read the layout that `columns.reading` gives."""
    layout = columns.reading.layout
    if layout == "counts":
        return _card_counts(columns)
    if layout == "patterns" or columns.form == "patterns":
        return _from_pattern_columns(columns)
    if layout == "cards":
        return _from_card_rows(columns)
    if columns.form == "cards":
        used = columns.all(CARDS)
        sheet, pattern = _from_cards(columns)
    else:
        used = [columns.list_column]
        sheet, pattern = _from_list(columns, used[0])
    times = np.ones(len(sheet))
    if layout == "frequencies":
        used.append(columns.frequency_column)
        times = sheet.counts(used[-1])
        check_whole_counts(times[:, None], used[-1:], sheet.name_row)
    return Answers(sheet, np.arange(len(sheet)), pattern, times, used)


def _card_counts(columns: Columns) -> CardCounts:
    def read(part: Sheet, faces: Faces) -> Floats:
        own = Columns(part, columns.reading, faces)
        return np.column_stack([part.counts(own.one(meaning)) for meaning in ("n", *CARDS)])

    numbers = columns.reading.cards.read(columns.sheet, read)
    return CardCounts(columns.sheet, numbers, columns.all(["n", *CARDS]))


def _settle_blanks(
    sheet: Sheet, reading: Reading, pattern: Ints, used: list[str]
) -> tuple[Sheet, Ints]:
    """Only the user knows what a blank answer means."""
    if not (blank := pattern == BLANK).any():
        return sheet, pattern
    if reading.blank is None:
        row = sheet.name_row(int(blank.argmax()))
        raise RowError(f"{row}: the answer in {listing(used)} is blank. {_BLANK_ADVICE}")
    rows = count_of(int(blank.sum()), "row")
    if reading.blank == "none":
        return sheet.noting(f"Read {rows} with a blank answer as no card."), pattern.clip(0)
    if blank.all():
        raise RowError(f"{sheet.name}: every answer in {listing(used)} is blank.")
    return sheet.take(~blank).noting(f"Left out {rows} with a blank answer."), pattern[~blank]


def _refuse_empty_row(sheet: Sheet, reading: Reading, used: list[str]) -> None:
    """Where a table holds nothing but answers, an empty row may be one of them."""
    others = [name for name in sheet.names if name not in (*used, sheet.file_column, ITEM)]
    if (
        sheet.empty_row
        and reading.blank != "skip"
        and all(sheet.holds(n, [""]).any() for n in others)
    ):
        raise InputError(
            f"{sheet.empty_row} is empty, which may be an answer with no card. If it is, add a "
            "column that numbers the rows. If not, give the option `blank` as 'skip'."
        )


def _from_list(columns: Columns, name: str) -> tuple[Sheet, Ints]:
    sheet, reading = columns.sheet, columns.reading
    _refuse_empty_row(sheet, reading, [name])
    texts = [] if reading.cards.faces else sheet.texts(name)
    # 10 may be a pattern that has lost its zeros, or just a code.
    enough = 2 if name in columns.all(["pattern"]) else len(CARDS)
    has_digits = any(len(digits_in(text)) >= enough for text in texts)

    def read(part: Sheet, faces: Faces) -> Ints:
        if faces and (absent := [card for card in CARDS if card not in faces.values()]):
            raise InputError(f"cards has no face for {', '.join(absent)}. Give all four a face.")

        def answer(text: str) -> int:
            digits = has_digits and digits_in(text)
            return int(digits, 2) if digits else answer_in(text, faces)

        return part.parse(name, answer, int)

    # A row with no answer, such as one of instructions, needs no map.
    pattern, held = np.full(len(sheet), BLANK), ~sheet.holds(name, [""])
    if held.any():
        pattern[held] = reading.cards.read(sheet.take(held), read)
    return _settle_blanks(sheet.noting(_DIGIT_ORDER, when=has_digits), reading, pattern, [name])


def _from_cards(columns: Columns) -> tuple[Sheet, Ints]:
    sheet, reading, used = columns.sheet, columns.reading, columns.all(CARDS)
    if (marking := columns.marking).ticks:
        _refuse_empty_row(sheet := sheet.noting(TICKS_NOTE), reading, used)

    def read(part: Sheet, faces: Faces) -> Ints:
        names = [*map(Columns(part, reading, faces).one, CARDS)]
        marks = np.array([marking.read(part, name) for name in names])
        answered = np.asarray(marking.answered(marks).any(axis=0))
        for name, own in zip(names, marks, strict=True):
            refuse_gaps(part, name, own, answered)
        return np.where(answered, np.array([*BITS.values()]) @ (marks == 1), BLANK)

    return _settle_blanks(sheet, reading, reading.cards.read(sheet, read), used)


def _from_card_rows(columns: Columns) -> Answers:
    """A row for each of a trial's four cards, with a mark; or one for each card that was chosen."""
    reading = columns.reading
    card, mark = columns.card_and_mark or (columns.list_column, None)
    used = [columns.sheet.sound(name) for name in (card, mark) if name]
    sheet, bit = _from_list(columns, card)
    if (several := (np.bitwise_count(bit) > 1) | ((bit == 0) & bool(mark))).any():
        raise sheet.refusal(card, several, ", but in the layout 'cards' a row names one card.")
    trial, first, keys = _trials(sheet, reading)
    advice = (
        f"A trial is the rows that agree in {listing(keys)}. The option `trial` names the columns "
        "that tell one person's trials apart."
    )
    size = np.bincount(trial)
    again = pd.Series(16 * trial + bit).duplicated().to_numpy() | ((bit == 0) & (size[trial] > 1))
    if again.any():
        problem = (
            ", but that trial already has this card, or none. A second click may undo the first."
        )
        raise sheet.refusal(card, again, f"{problem} {advice}")
    if mark is None:
        if reading.trial is None:
            _refuse_guessed_trials(sheet, card, trial, len(keys) > 1, advice)
        if (size == len(CARDS)).mean() > 0.5 and len(sheet.names) > 2:
            raise InputError(
                f"In {sheet.name} most trials have a row for all four cards, so some column must "
                f"say which were selected. Name it with `chosen`: {listing(sheet.names, 40)}."
            )
        note = "Each row was read as a chosen card. A trial with no card needs a row with 'none'."
        pattern = np.bincount(trial, bit).astype(np.int64)[trial]
        sheet = sheet.noting(note)
    else:
        if (short := size[trial] < len(CARDS)).any():
            raise sheet.refusal(card, short, f", and that trial lacks some other card. {advice}")
        marking = columns.marking
        marks = marking.read(sheet, mark)
        answered = np.bincount(trial, marking.answered(marks))[trial] > 0
        refuse_gaps(sheet, mark, marks, answered)
        selected = np.bincount(trial, bit * (marks == 1)).astype(np.int64)
        pattern = np.where(answered, selected[trial], BLANK)
        sheet = sheet.noting(TICKS_NOTE, when=marking.ticks)
    # Every row holds its trial's answer, and the first one counts.
    times = first[trial] == np.arange(len(sheet))
    times = times[pattern != BLANK] if reading.blank == "skip" else times
    sheet, pattern = _settle_blanks(sheet, reading, pattern, used[-1:])
    return Answers(sheet, np.arange(len(sheet)), pattern, times * 1.0, used)


def _trials(sheet: Sheet, reading: Reading) -> tuple[Ints, Ints, list[str]]:
    """Each row's trial, each trial's first row, and the columns that make a trial."""
    people = who_answered(sheet, reading)
    if people is None and not reading.trial:
        raise InputError(
            f"{sheet.name} does not say which rows make up a trial. Name the column of people with "
            f"the option `participant`, or of trials with `trial`: {listing(sheet.names, 40)}."
        )
    usual = sheet.with_names(TRIAL_NAMES) if reading.trial is None else reading.trial
    apart = [*usual, *(reading.by or ()), *reading.moderators, *reading.cards.by]
    keys = [*map(sheet.named, apart), *filter(None, [sheet.file_column])]
    trial, first = sheet.groups([*keys, people.person] if people else keys)
    return trial, first, list(dict.fromkeys([*(people.columns if people else ()), *keys]))


def _refuse_guessed_trials(sheet: Sheet, card: str, trial: Ints, split: bool, advice: str) -> None:
    """Clicks cannot show a wrong grouping by a missing card, as a row for each card does."""
    trials = trial.max() + 1
    if split and trials == len(sheet) > 1:
        raise InputError(f"In {sheet.name} every row would be a trial of its own. {advice}")
    for name in sheet.names:
        texts = sheet.texts(name)
        # Times and places differ from click to click, and so does all that goes with the card.
        if len(texts) > 2 and (2 * len(texts) > len(sheet) or any(map(parse_number, texts))):
            continue
        varies = len(sheet.groups([trial, name])[1]) > trials
        if varies and len(sheet.groups([card, name])[1]) > len(sheet.texts(card)):
            raise InputError(
                f"In {sheet.name}, {name!r} changes within a trial. {advice} Give it even if they "
                f"are these, or name {name!r} with `chosen` if it says which cards were selected."
            )


def _from_pattern_columns(columns: Columns) -> Answers:
    sheet = columns.sheet
    if missing := [pattern for pattern in PATTERNS if not columns.has(pattern)]:
        raise InputError(
            f"{sheet.name} has no column for {', '.join(missing)}. All 16 patterns need one, with "
            "zeros only if nobody gave that answer."
        )
    used = [*map(columns.one, PATTERNS)]
    patterns = np.array([*map(sheet.counts, used)]).T
    check_whole_counts(patterns, [f"pattern {name}" for name in PATTERNS], sheet.name_row)
    for meaning, weights in zip(["n", *CARDS], [np.ones(16), *CARDS_IN_PATTERN.T], strict=True):
        if columns.has(meaning):
            used.append(columns.one(meaning))
            stated, given = sheet.counts(used[-1]), patterns @ weights
            if (differs := stated != given).any():
                row = int(differs.argmax())
                raise RowError(
                    f"{sheet.name_row(row)}: {meaning} is {stated[row]:g}, but the patterns give "
                    f"{given[row]:g}. Patterns must be counts, not percentages, with digits in the "
                    "order p, not-p, q, not-q. Correct the row, or remove the column."
                )
    held = np.flatnonzero(cells := patterns.ravel())
    return Answers(sheet.noting(_DIGIT_ORDER), held // 16, held % 16, cells[held], used)

"""The layout that a sheet's columns show. A sheet that two would read differently is refused."""

import numpy as np
import pandas as pd

from igmstan._support.arrays import Ints
from igmstan._support.text import listing
from igmstan.errors import InputError
from igmstan.selections.cards import CARDS, PATTERNS
from .answers import TRIAL_NAMES
from .columns import Columns, Reading
from .grids import SAMPLE_ROWS
from .lists import answer_in
from .people import participant_columns, with_a_persons_name
from .sheet import Sheet
from .spellings import MISSING, CellError, parse_number

LAYOUTS = ("counts", "trials", "patterns", "frequencies", "cards")
# How far 16 rounded percentages can sum from 100, in practice.
_ROUNDING = 3
_FEW_ROWS = 3
# Two people agree about one time in five, so this many pairs seldom all differ.
_PAIRS_BEYOND_CHANCE = 10


def detect_layout(columns: Columns) -> str:
    """One of LAYOUTS."""
    sheet, reading = columns.sheet, columns.reading
    if columns.form == "patterns":
        sample = sheet.take(slice(SAMPLE_ROWS))
        totals = np.nansum([*map(sample.numbers, columns.all(PATTERNS))], axis=0)
        if not columns.has("n") and (np.abs(totals - 100) <= _ROUNDING).all():
            raise InputError(
                f"In {sheet.name} every row's patterns add up to about 100, as percentages do. "
                "Give counts of people. If they are counts, add a column n, or give the option "
                "`layout` as 'patterns'."
            )
        return "trials" if len(sheet) > 1 and (totals == 1).all() else "patterns"
    if columns.form == "list":
        if columns.card_and_mark:
            return "cards"
        if not columns.lists and not reading.chosen:
            raise InputError(
                f"{sheet.name} has no columns for the cards; its columns are "
                f"{listing(sheet.names, 40)}. It needs p, not_p, q and not_q (the option `cards` "
                "maps other names), or a list of chosen cards (name it with `chosen`), or the 16 "
                "patterns 0000 to 1111. If the header was not split into columns, give the option "
                "`delimiter`."
            )
        _refuse_clicks(columns)
        return "frequencies" if reading.n_column else _trials(columns, [columns.list_column])
    cards = columns.all(CARDS) if reading.cards.by else [*map(columns.one, CARDS)]
    marks = all(columns.marks(name).all() for name in cards)
    if not columns.has("n") and not reading.n_column:
        readable = marks or columns.marking.by_face
        return _trials(columns, cards) if readable else "trials"
    if marks and (sheet.numbers(columns.one("n")) > (1 if len(sheet) > _FEW_ROWS else 4)).any():
        raise InputError(
            f"{sheet.name} can be read in several ways: its cards hold only 0 and 1, as trials "
            "and proportions do, but it has a column n, as counts do. Give the option `layout`: "
            "'frequencies' if n people gave each row's answer, 'trials' if each row is one "
            "person, or 'counts' if each card's number is a count of people."
        )
    return "counts"


def _people_or_files(sheet: Sheet, reading: Reading, trials: bool) -> list[str]:
    return participant_columns(sheet, reading, trials) or [*filter(None, [sheet.file_column])]


def _refuse_clicks(columns: Columns) -> None:
    sheet, name, reading = columns.sheet, columns.list_column, columns.reading

    def cards_in(text: str) -> int:
        try:
            return max(answer_in(text, reading.cards.faces), 0).bit_count()
        except CellError:
            return len(CARDS)  # reading will report the cell

    if any(cards_in(text) > 1 for text in sheet.texts(name)):
        return
    sheet = sheet.take(sheet.parse(name, cards_in, bool))
    # An `id` with no repeats may number the clicks, so it settles the doubt only in a few rows.
    who = _people_or_files(sheet, reading, trials=len(sheet) <= _FEW_ROWS)
    doubt = len(sheet.groups(who)[1]) < len(sheet) if who and len(sheet) else len(sheet) > _FEW_ROWS
    if doubt or (sheet.stacked and len(sheet) > 1):
        raise InputError(
            f"In {sheet.name} each row of {name!r} names a single card, so rows may be clicks or "
            "trials. Give the option `layout`: 'cards' if a trial's rows together are its answer, "
            "or 'trials' if each row is a whole answer. A table of how many chose each card needs "
            "a column for each, and n."
        )


def _trials(columns: Columns, answers: list[str]) -> str:
    """The layout is trials, unless a column may say how many people gave each row's answer."""
    sheet = columns.sheet
    if columns.has("n") or columns.has("frequency"):
        not_one = np.abs(sheet.numbers(columns.frequency_column) - 1) > 0
        counted, naming = [columns.frequency_column] if not_one.any() else [], ""
    else:
        counted = _possible_frequencies(sheet.take(slice(SAMPLE_ROWS)), columns, answers)
        naming = " (name it with `n_column`)"
    if counted:
        raise InputError(
            f"{sheet.name} can be read in two ways. Give the option `layout`: 'frequencies' if "
            f"{' or '.join(map(repr, counted[:3]))} says how many people gave each row's answer"
            f"{naming}, or 'trials' if each row is one person."
        )
    return "trials"


def _possible_frequencies(sheet: Sheet, columns: Columns, answers: list[str]) -> list[str]:
    """The columns of numbers beside answers that each stand just once in their group."""
    who = _people_or_files(sheet, columns.reading, trials=False)
    if who and 3 * len(sheet.groups(who)[1]) > len(sheet):
        return []  # a person's two answers often differ
    ids = [*with_a_persons_name(sheet.names), *sheet.with_names(["id", *TRIAL_NAMES])]
    answer = sheet.groups(answers)[0]
    others = [name for name in sheet.names if name not in (*answers, *who)]
    numeric = [name for name in others if name not in ids and _holds_amounts(sheet, name)]
    # A column that only names the answer makes no groups.
    others = [name for name in others if len(sheet.groups([answer, name])[1]) > answer.max() + 1]
    others.sort(key=lambda name: (name in numeric, len(sheet.texts(name))))
    # An id speaks for trials, though it may number the rows of any table.
    found, least_pairs = [], _PAIRS_BEYOND_CHANCE if sheet.with_names(["id", "responseid"]) else 1
    for name in numeric:
        group = _groups_without_repeats(sheet, answer, who, [n for n in others if n != name])
        if group is not None and (np.bincount(group) - 1)[group].sum() / 2 >= least_pairs:
            numbers = pd.Series(sheet.parse(name, _amount)).fillna(0)
            steps = numbers.groupby(group).diff().dropna()
            # An age is constant in its group, and a row's number counts up from the start.
            if steps.any() and not (numbers.min() <= 1 and (steps == 1).all()):
                found.append(name)
    return found


def _amount(text: str) -> float | None:
    return 0 if text in ("-", "–") else parse_number(text.rstrip("% "))


def _holds_amounts(sheet: Sheet, name: str) -> bool:
    """Counts, or the percentages or proportions that some tables give in their place."""
    amounts = {_amount(text) for text in sheet.texts(name) if text not in MISSING}
    return all(own is not None and 0 <= own < np.inf for own in amounts) and not amounts <= {0, 1}


def _groups_without_repeats(
    sheet: Sheet, answer: Ints, who: list[str], others: list[str]
) -> Ints | None:
    """Split the rows by one column after another. Enough splitting would part any repeats."""
    group, most = sheet.groups(who)[0], len(sheet) * 3 / 4
    for key in [group, *map(sheet.codes, others)]:
        finer, first = sheet.groups([group, key])
        if len(first) <= most:
            if len(sheet.groups([finer, answer])[1]) == len(sheet):
                return finer
            group, most = finer, most if key is group else len(sheet) / 2
    return None

"""A sheet's columns by their meaning, and the layout that they show."""

from collections import Counter

import numpy as np

from igmstan.arrays import Floats
from igmstan.errors import InputError
from igmstan.parameters import CARDS
from igmstan.reading.headers import PATTERNS, Naming
from igmstan.reading.numbers import parse_number
from igmstan.reading.sheet import Column, Sheet
from igmstan.reading.trials import is_yes_or_no

# How far 16 rounded percentages can sum from 100, in practice.
_ROUNDING = 3


class Columns:
    """A sheet's columns, sorted into those that the layout uses and the others."""

    def __init__(self, sheet: Sheet, naming: Naming) -> None:
        self.sheet, self.naming = sheet, naming
        meanings = naming.meanings([column.name for column in sheet.columns])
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

    @property
    def lists_cards(self) -> bool:
        """Whether a row's answer is a list in one column, and not a column for each card."""
        return bool(self.naming.chosen) or not any(map(self.has, CARDS))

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

    def take_frequency(self) -> Column:
        """The column that says how many people gave each row's answer."""
        by_name = self.has("frequency") and not self.has("n") and not self.naming.n
        return self.take("frequency" if by_name else "n")

    def others(self) -> list[Column]:
        return [column for column in self.sheet.columns if id(column) not in self._taken]


def detect_layout(sheet: Sheet, naming: Naming) -> str:
    """A sheet that two layouts would read differently is refused."""
    columns = Columns(sheet, naming)
    if sum(map(columns.has, PATTERNS)) > 4 and (columns.has(*PATTERNS) or not columns.has(*CARDS)):
        _refuse_percentages(columns)
        return "patterns"
    if naming.chosen or (columns.has("chosen") and not any(map(columns.has, CARDS))):
        return "frequencies" if naming.n else _trials_unless_counted(columns)
    if not any(map(columns.has, CARDS)):
        raise InputError(
            f"{sheet.name} has no columns for the cards; its columns are {sheet.listing}. It "
            "needs p, not_p, q and not_q (the option `cards` maps other names), or a list of "
            "chosen cards (name it with `chosen`), or the 16 patterns 0000 to 1111. If the header "
            "was not split into columns, give the option `delimiter`."
        )
    cards = [columns.take(card) for card in CARDS]
    has_n, binary = columns.has("n") or naming.n, all(map(is_yes_or_no, cards))
    if not has_n:
        return _trials_unless_counted(columns) if binary else "trials"
    if binary and _numbers(sheet, columns.take("n")).max() > (1 if len(sheet) > 3 else 4):
        raise InputError(
            f"{sheet.name} can be read in several ways: its cards hold only 0 and 1, as trials "
            "and proportions do, but it has a column n, as counts do. Give the option `layout`: "
            "'frequencies' if n people gave each row's answer, 'trials' if each row is one "
            "person, or 'counts' if each card's number is a count of people."
        )
    return "counts"


def _numbers(sheet: Sheet, column: Column) -> Floats:
    """0 for a cell that holds no number: reading reports those."""
    lookup = np.zeros(len(column.texts))
    for code in column.used:
        lookup[code] = parse_number(column.texts[code], sheet.decimal) or 0
    return lookup[column.codes]


def _trials_unless_counted(columns: Columns) -> str:
    if columns.has("n") or columns.has("frequency"):
        counted = columns.take_frequency()
        if _numbers(columns.sheet, counted).max() > 1:
            raise InputError(
                f"{columns.sheet.name} can be read in two ways. Give the option `layout`: "
                f"'frequencies' if {counted.name!r} says how many people gave each row's answer, "
                "or 'trials' if each row is one person."
            )
    return "trials"


def _refuse_percentages(columns: Columns) -> None:
    if columns.has("n"):
        return
    totals = sum(_numbers(columns.sheet, columns.take(pattern)) for pattern in PATTERNS)
    if (np.abs(totals - 100) <= _ROUNDING).all():
        raise InputError(
            f"In {columns.sheet.name} every row's patterns add up to about 100, as percentages do. "
            "Give counts of people. If they are counts, add a column n, or give the option "
            "`layout` as 'patterns'."
        )

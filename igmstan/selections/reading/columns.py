"""A sheet's columns by their meaning, and how they mark a card: yes or no, or by ticks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from igmstan._support.arrays import Bools, Floats
from igmstan._support.text import listing
from igmstan.errors import InputError
from igmstan.selections.cards import CARDS, PATTERNS
from .card_maps import CardMaps, Faces
from .grids import SAMPLE_ROWS
from .lists import role_of
from .sheet import ITEM, Sheet
from .spellings import (
    BLANKS,
    ERRORS,
    MISSING,
    TICKS,
    CellError,
    Naming,
    parse_number,
    yes_or_no,
)

TICKS_NOTE = "The cards hold only ticks and blanks, so a blank was read as not selected."


@dataclass(frozen=True)
class Marking:
    """How a file's cells mark a card.

    Attributes:
        unticked: what an unticked box holds, "" or R's NA; None if the cells say yes or no.
        by_face: whether a ticked box holds the card's own face, as in Qualtrics.
    """

    unticked: str | None
    by_face: bool = False

    @property
    def ticks(self) -> bool:
        return self.unticked is not None

    def read(self, sheet: Sheet, name: str) -> Floats:
        """1 for a selected card, 0 for another, and NaN where the cell does not say."""
        return sheet.parse(name, self._mark)

    def answered(self, marks: Floats) -> Bools:
        """The marks which show that someone responded. An unticked box does not."""
        return np.asarray(marks == 1 if self.ticks else ~np.isnan(marks))

    def _mark(self, text: str) -> float:
        if text in BLANKS:
            return 0 if text == self.unticked else np.nan
        if self.by_face or (self.ticks and text in TICKS):
            return 1
        if (selected := yes_or_no(text)) is not None:
            return selected
        advice = "Correct the cell."
        if (parse_number(text) or 0) > 0:
            advice = (
                "Recode it, or remove a totals row. If the rows are conditions, give counts of "
                "people and a column n (the option `n_column` names another)."
            )
        raise CellError(f", but a trial takes 0/1, TRUE/FALSE or yes/no. {advice}")


def marking_of(sheet: Sheet, names: list[str]) -> Marking:
    """A tick is a word for yes, a sign such as x, or the card's own face."""
    texts = {text for name in names for text in sheet.texts(name)}
    filled, blanks = texts - BLANKS, texts & BLANKS
    if not blanks or any(yes_or_no(text) == 0 for text in filled):
        return Marking(None)
    by_face = not filled & ERRORS and _own_faces(sheet, names)
    ticked = any(text in TICKS or yes_or_no(text) for text in filled)
    return Marking(min(blanks, key=len) if by_face or ticked else None, by_face)


def _own_faces(sheet: Sheet, names: list[str]) -> bool:
    """Whether in each item every card has one text, which no other card has."""
    items = [ITEM] if sheet.stacked else []
    faces = [
        (tuple(item), name, text)
        for name in names
        for *item, text in sheet.take(sheet.groups([*items, name])[1]).cells[[*items, name]].values
        if text not in BLANKS
    ]
    cards, texts = ({(face[0], face[part]) for face in faces} for part in (1, 2))
    # Numbers alone may be counts with a gap, unless they number the cards.
    in_order = all(text == str(names.index(name) + 1) for _, name, text in faces)
    worded = any(text[0].isalpha() for _, _, text in faces)
    return len(faces) == len(cards) == len(texts) > 2 and (worded or in_order)


def refuse_gaps(sheet: Sheet, name: str, marks: Floats, answered: Bools) -> None:
    """Part of an answer cannot be missing."""
    if (gaps := np.isnan(marks) & answered).any():
        advice = ", while other cards of that answer are given. Fill it in: 0 if not selected."
        raise sheet.refusal(name, gaps, advice)


_MARK_NAMES = ["chosen", "selected", "selection", "choice", "response", "answer", "value"]
_MARK_NAMES += ["turned", "flipped", "clicked", "checked", "ticked", "picked"]
_ADVICE = {
    "n": "Add one with the number of participants, or name it with the option `n_column`",
    "chosen": "Name the column of chosen cards with the option `chosen`",
}


@dataclass(frozen=True)
class Reading:
    """The checked options of `read_selections` that say what a sheet's columns mean.

    `within` is a column that splits the sheet into a batch's data sets. Their `marking` is that
    of the whole sheet, since a few rows with no 0 would look like ticks and blanks.
    """

    cards: CardMaps
    chosen: Sequence[str]
    n_column: str | None
    layout: str | None
    by: Sequence[str] | None
    moderators: Sequence[str]
    participant: Sequence[str] | Literal[False] | None
    trial: Sequence[str] | None
    blank: str | None
    keep_totals: bool
    keep_na: bool
    within: str | None = None
    marking: Marking | None = None

    @property
    def grouped(self) -> bool:
        """Whether rows are grouped into conditions, and are not conditions themselves."""
        return self.layout not in ("counts", "patterns")

    @property
    def of_trials(self) -> bool:
        """Whether a row belongs to one person's trial."""
        return self.layout in ("trials", "cards")

    def naming(self, faces: Faces | None = None) -> Naming:
        """With one map's faces, or by default with all."""
        return Naming(self.cards.faces if faces is None else faces, self.n_column, self.chosen)


class Columns:
    """Finds the columns that hold the answers."""

    def __init__(self, sheet: Sheet, reading: Reading, faces: Faces | None = None) -> None:
        self.sheet, self.reading = sheet, reading
        self._meant: dict[str | None, list[str]] = {}
        meanings = reading.naming(faces).meanings(sheet.names)
        for meaning, name in zip(meanings, sheet.names, strict=True):
            self._meant.setdefault(meaning, []).append(name)

    def has(self, meaning: str) -> bool:
        return meaning in self._meant

    def all(self, meanings: Sequence[str]) -> list[str]:
        return [name for meaning in meanings for name in self._meant.get(meaning, [])]

    def one(self, meaning: str) -> str:
        """The column with a meaning."""
        found, name = self.all([meaning]), self.sheet.name
        if len(found) > 1:
            raise InputError(
                f"{name} has duplicate columns for {meaning}: {found[0]!r} and {found[1]!r}. "
                "Remove or rename one of them."
            )
        if not found:
            advice = "Add it, or map your names to roles with the option `cards`"
            raise InputError(
                f"{name} has no column for {meaning}; its columns are "
                f"{listing(self.sheet.names, 40)}. {_ADVICE.get(meaning, advice)}. If the header "
                "was split wrongly, give the option `delimiter`."
            )
        return found[0] if meaning == "condition" else self.sheet.sound(found[0])

    @cached_property
    def form(self) -> str:
        """Whether an answer is spread over 16 "patterns" or four "cards", or is one "list"."""
        patterns, cards = sum(map(self.has, PATTERNS)), len(self.all(CARDS))
        if patterns == len(PATTERNS) or (patterns > 4 and cards < len(CARDS)):
            return "patterns"
        return "list" if self.reading.chosen or not cards or (self.lists and cards < 2) else "cards"

    @property
    def lists(self) -> bool:
        return any(map(self.has, ("chosen", "pattern", "card")))

    @property
    def list_column(self) -> str:
        usual = () if self.reading.chosen else ("chosen", "pattern", "card")
        return self.one(next(filter(self.has, usual), "chosen"))

    @property
    def frequency_column(self) -> str:
        """It says how many people gave each row's answer."""
        by_name = self.has("frequency") and not self.has("n") and not self.reading.n_column
        return self.one("frequency" if by_name else "n")

    @property
    def label_column(self) -> str | None:
        return self.one("condition") if self.has("condition") else None

    @cached_property
    def marking(self) -> Marking:
        if self.reading.marking:
            return self.reading.marking
        long = self.form == "list" and self.card_and_mark
        return marking_of(self.sheet, [long[1]] if long else self.all(CARDS))

    def marks(self, name: str) -> Bools:
        """The rows in which a column says no more than that a card was or was not selected."""
        return self.sheet.parse(
            name, lambda text: text in MISSING or text in TICKS or yes_or_no(text) is not None, bool
        )

    def single_cards(self, name: str) -> Bools:
        """The rows in which a column names one card."""
        return self.sheet.parse(name, lambda text: role_of(text, self.reading.cards.faces), bool)

    @cached_property
    def card_and_mark(self) -> tuple[str, str] | None:
        """With a row for each card: the columns that name it, and say whether it was selected.

        Most rows decide, so that a stray cell is reported as one.
        """
        sample = Columns(self.sheet.take(slice(SAMPLE_ROWS)), self.reading)
        named = self.all(["chosen"])

        def mostly(rows: Callable[[str], Bools], names: Sequence[str], kinds: int) -> list[str]:
            varied = [name for name in names if len(sample.sheet.texts(name)) >= kinds]
            filled = {name: ~sample.sheet.holds(name, MISSING) for name in varied}
            return [k for k in varied if 2 * rows(k)[filled[k]].sum() > filled[k].sum()]

        listed = mostly(sample.single_cards, named, 3)
        marks = mostly(sample.marks, [name for name in named if name not in listed], 2)
        if named and not listed and not marks:
            # Beside a column of cards, two other words can only be marks that we do not know.
            beside = mostly(sample.single_cards, self.all(["card"]), 4)
            return (beside[0], named[0]) if beside and len(self.sheet.texts(named[0])) < 3 else None
        marks = marks or mostly(sample.marks, self.sheet.with_names(_MARK_NAMES), 2)
        others = [name for name in self.sheet.names if name not in marks]
        cards = marks and (listed or self.all(["card"]) or mostly(sample.single_cards, others, 4))
        if cards and len(marks + cards) > 2:
            raise InputError(
                f"{self.sheet.name} seems to have a row for each card, but {listing(cards)} may "
                f"name it, and {listing(marks)} may say whether it was selected. Call the first "
                "column `card`, and name the second with the option `chosen`."
            )
        return (cards[0], marks[0]) if cards else None

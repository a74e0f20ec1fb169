"""A sheet's columns by their meaning."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from igmstan.errors import InputError
from igmstan.formatting import listing
from igmstan.parameters import CARDS
from igmstan.reading.card_maps import CardMaps, Faces
from igmstan.reading.cells import BLANKS, MISSING, TICKS, yes_or_no
from igmstan.reading.lists import role_of
from igmstan.reading.names import PATTERNS, Naming
from igmstan.reading.sheet import Sheet

_MARK_NAMES = ("chosen", "selected", "selection", "choice", "response", "answer", "value")
_MARK_NAMES += ("turned", "flipped", "clicked", "checked", "ticked", "picked")  # type: ignore[assignment]
_ADVICE = {
    "n": "Add one with the number of participants, or name it with the option `n_column`",
    "chosen": "Name the column of chosen cards with the option `chosen`",
}


@dataclass(frozen=True)
class Reading:
    """The checked options of `read_selections` that say what a sheet's columns mean.

    `within` is a column that splits the sheet into a batch's data sets.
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
        """The column with a meaning, which every file must have."""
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
                f"{listing(self.sheet.names, 40)}. {_ADVICE.get(meaning, advice)}."
            )
        if found[0] in self.sheet.lacking:
            raise InputError(
                f"{self.sheet.lacking[found[0]]} has no column {found[0]!r}, as other files do. "
                "Add it, or leave the file out if it holds no answers."
            )
        return found[0]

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

    def are_marks(self, name: str) -> bool:
        """Whether a column says only that a card was or was not selected."""
        texts = [text for text in self.sheet.texts(name) if text not in MISSING]
        return all(text in TICKS or yes_or_no(text) is not None for text in texts)

    def are_single_cards(self, name: str) -> bool:
        """Whether a column names cards, and never two in one cell."""
        texts = [t for t in self.sheet.texts(name) if t not in BLANKS and t.casefold() != "none"]
        return bool(texts) and all(role_of(text, self.reading.cards.faces) for text in texts)

    @cached_property
    def card_and_mark(self) -> tuple[str, str] | None:
        """With a row for each card: the columns that name it, and say whether it was selected."""
        named = self.all(["chosen"])
        cards = [*filter(self.are_single_cards, [*named, *self.all(["card"])])]
        marks = [*filter(self._vary_as_marks, named)] or [
            *filter(self._vary_as_marks, self.sheet.with_names(_MARK_NAMES))
        ]
        if not marks or (named and named[0] not in (*cards, *marks)):
            return None
        cards = [name for name in cards if name not in marks] or [
            name
            for name in self.sheet.names
            if name not in marks and self.are_single_cards(name) and len(self.sheet.texts(name)) > 3
        ]
        if cards and len(marks) > 1:
            raise InputError(
                f"In {self.sheet.name} each of {listing(marks)} could say whether the card was "
                "selected. Name the right one with the option `chosen`."
            )
        if len(cards) > 1:
            raise InputError(
                f"In {self.sheet.name} each of {listing(cards)} could name the row's card. Call "
                "the right one `card`, and no other."
            )
        return (cards[0], marks[0]) if cards else None

    def _vary_as_marks(self, name: str) -> bool:
        return len(self.sheet.texts(name)) > 1 and self.are_marks(name)

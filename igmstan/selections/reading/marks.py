"""Columns that say whether a card was selected: as yes or no, or as ticks among blanks."""

from dataclasses import dataclass

import numpy as np

from igmstan._support.arrays import Bools, Floats
from igmstan.selections.reading.cells import (
    BLANKS,
    ERRORS,
    TICKS,
    CellError,
    parse_number,
    yes_or_no,
)
from igmstan.selections.reading.sheet import ITEM, Sheet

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

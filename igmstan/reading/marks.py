"""Columns that say whether a card was selected: as yes or no, or as ticks among blanks."""

from dataclasses import dataclass

import numpy as np

from igmstan.arrays import Bools, Floats
from igmstan.reading.cells import BLANKS, ERRORS, CellError, parse_number, yes_or_no
from igmstan.reading.sheet import ITEM, Sheet

TICKS_NOTE = "The cards hold only ticks and blanks, so a blank was read as not selected."


@dataclass(frozen=True)
class Marking:
    """`unticked` is what an unticked box holds, "" or R's NA; None if the cells say yes or no."""

    unticked: str | None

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
        if (selected := 1 if self.ticks else yes_or_no(text)) is not None:
            return selected
        advice = "Correct the cell."
        if (parse_number(text) or 0) > 0:
            advice = (
                "Remove a totals row. If the rows are conditions, give counts of people and a "
                "column n (the option `n_column` names another)."
            )
        raise CellError(f", but a trial takes 0/1, TRUE/FALSE or yes/no. {advice}")


def marking_of(sheet: Sheet, names: list[str]) -> Marking:
    """A tick is a word for yes, or any one text for each card, such as x or the card's face."""
    texts = {text for name in names for text in sheet.texts(name)}
    filled, blanks = texts - BLANKS, texts & BLANKS
    says_no = any(yes_or_no(text) == 0 or text[0] in "-?" for text in filled)
    if not blanks or says_no or filled & ERRORS:
        return Marking(None)
    ticks = all(map(yes_or_no, filled)) or _one_text_each(sheet, names)
    return Marking(min(blanks, key=len) if ticks else None)


def _one_text_each(sheet: Sheet, names: list[str]) -> bool:
    items = [ITEM] if sheet.stacked else []
    for name in names:
        kinds = sheet.cells[[*items, name]].iloc[sheet.groups([*items, name])[1]].to_numpy()
        ticks = {(*item, text.casefold()) for *item, text in kinds if text not in BLANKS}
        if len(ticks) > len({tick[:-1] for tick in ticks}):
            return False
    # One row of counts with a gap would look the same, and so would codes such as 1 and 2.
    held = np.array([~sheet.holds(name, BLANKS) for name in names])
    partly_blank = len(names) == 1 or (held.any(axis=0) & ~held.all(axis=0)).any()
    return bool(partly_blank and held.any(axis=0).sum() > 1)


def refuse_gaps(sheet: Sheet, name: str, marks: Floats, answered: Bools) -> None:
    """Part of an answer cannot be missing."""
    if (gaps := np.isnan(marks) & answered).any():
        advice = ", while other cards of that answer are given. Fill it in: 0 if not selected."
        raise sheet.refusal(name, gaps, advice)

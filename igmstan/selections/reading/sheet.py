"""A table of named text columns, whose errors name the place in the user's file."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from igmstan._support.arrays import Bools, Floats, Ints
from igmstan._support.text import listing
from igmstan.errors import InputError, RowError
from .spellings import MISSING, NOT_CALCULATED, CellError, is_ambiguous, name_key, parse_number

ITEM = "item"
_DECIMAL_ADVICE = (
    ", which could be a decimal or a number of thousands. Give the option `decimal` ('.' or ',')."
)


@dataclass(frozen=True)
class Sheet:
    """A table on its way to Selections.

    Attributes:
        cells: Categorical columns of clean text. The index has each row's position in the source.
        place: where such a position is, as in "study.csv, line 7".
        decimal: the decimal mark, if it is known.
        originals: a DataFrame's own columns, whose types are kept.
        file_column: for several files, the column with their names.
        flaws: why a column cannot give answers or counts, though it may give labels.
        empty_row: the place of the first row that was dropped since it held nothing.
        stacked: whether a row of the source became a row for each `ITEM`.
    """

    name: str
    cells: pd.DataFrame
    place: Callable[[int], str]
    decimal: str | None = "."
    notes: tuple[str, ...] = ()
    originals: Mapping[str, pd.Series] = field(default_factory=dict)
    file_column: str | None = None
    flaws: Mapping[str, str] = field(default_factory=dict)
    empty_row: str | None = None
    stacked: bool = False

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def names(self) -> list[str]:
        return list(self.cells.columns)

    def named(self, name: str) -> str:
        """The column that a user names, as the header spells it."""
        found = [name] if name in self.cells else self.with_names([name_key(name)])
        if len(found) != 1:
            raise InputError(
                f"{self.name} has no column {name!r}; choose from {listing(self.names, 40)}."
            )
        return found[0]

    def with_names(self, keys: Sequence[str]) -> list[str]:
        """The columns whose `name_key` is one of these."""
        return [name for name in self.names if name_key(name) in keys]

    def sound(self, name: str) -> str:
        """The name of a column that has no flaw."""
        if name in self.flaws:
            raise InputError(self.flaws[name])
        return name

    def take(self, rows: Ints | Bools | slice) -> "Sheet":
        """Some rows, which keep their place in the file."""
        return replace(self, cells=self.cells.iloc[rows])

    def noting(self, *notes: str, when: bool = True) -> "Sheet":
        return replace(self, notes=(*self.notes, *notes)) if when else self

    def name_row(self, row: int) -> str:
        item = f", item {self.cells[ITEM].iloc[row]!r}" if self.stacked else ""
        return self.place(int(self.cells.index[row])) + item

    def refusal(self, name: str, rows: Bools, problem: str) -> RowError:
        """An error about the first of `rows`. `problem` continues "line 7: p is 'x'"."""
        text = self.cells[name].iloc[row := int(rows.argmax())]
        said = f"{text[:60]!r}{problem}" if text else f"missing{problem}"
        if text == NOT_CALCULATED:
            said = "a formula with no stored value. Open the workbook in Excel, and save it."
        return RowError(f"{self.name_row(row)}: {name} is {said}")

    def codes(self, name: str) -> Ints:
        """A number for each row, which rows with the same text share."""
        return np.asarray(self.cells[name].cat.codes, np.int64)

    def texts(self, name: str) -> list[str]:
        """A column's distinct texts, in order of appearance."""
        column = self.cells[name].cat
        return list(column.categories[pd.unique(column.codes.to_numpy())].tolist())

    def holds(self, name: str, texts: frozenset[str] | Sequence[str]) -> Bools:
        return np.asarray(self.cells[name].array.isin(list(texts)))

    def parse(self, name: str, meaning: Callable[[str], Any], dtype: type = float) -> np.ndarray:
        """Each row's `meaning`, which is found once for each text and may raise a CellError."""
        column, meanings = pd.Categorical(self.cells[name]), list[Any]()
        used = pd.unique(column.codes)
        try:
            meanings.extend(map(meaning, column.categories[used]))
        except CellError as error:
            raise self.refusal(name, column.codes == used[len(meanings)], str(error)) from None
        lookup: np.ndarray = np.empty(len(column.categories), dtype)
        lookup[used] = meanings
        return np.asarray(lookup.take(column.codes))

    def groups(self, by: Sequence[str | Ints]) -> tuple[Ints, Ints]:
        """Each row's group, in order of appearance, and each group's first row."""
        group = np.zeros(len(self), dtype=np.int64)
        for key in by:
            codes = self.codes(key) if isinstance(key, str) else key
            group = pd.factorize(group * (codes.max() + 1) + codes)[0]
        return group, np.flatnonzero(np.diff(np.maximum.accumulate(group), prepend=-1))

    def labels(self, names: Sequence[str]) -> list[str]:
        """Each row's texts in some columns, joined."""
        columns = [self.cells[name].to_numpy().tolist() for name in names]
        return columns[0] if len(names) == 1 else [*map(" / ".join, zip(*columns, strict=True))]

    def numbers(self, name: str) -> Floats:
        """NaN for a cell that holds no number."""
        return self.parse(name, lambda text: parse_number(text, self.decimal))

    def counts(self, name: str) -> Floats:
        """A column that must hold numbers; NaN where a cell is empty."""

        def count(text: str) -> float | None:
            if self.decimal is None and is_ambiguous(text):
                raise CellError(_DECIMAL_ADVICE)
            if text.endswith("%"):
                raise CellError(", a percentage. Give counts of people.")
            if (number := parse_number(text, self.decimal)) is None and text:
                advice = "Give a count of people, or remove the row if it is not a condition."
                raise CellError(f", not a number. {advice}")
            return number

        return self.parse(name, count)

    def values(self, name: str, keep_na: bool) -> pd.Series:
        """Any other column: numbers if all are numbers, and otherwise text."""
        missing = self.holds(name, [""] if keep_na else MISSING)
        if name in self.originals:
            return self.originals[name].iloc[self.cells.index].mask(missing).reset_index(drop=True)
        if not self._is_numeric(name):
            return pd.Series(np.where(missing, None, self.cells[name].to_numpy()))  # type: ignore[call-overload]
        numbers = self.numbers(name)
        return pd.Series(numbers.astype(np.int64 if (numbers % 1 == 0).all() else float))

    def _is_numeric(self, name: str) -> bool:
        given, numbers = [text for text in self.texts(name) if text not in MISSING], set()
        for text in given:
            number = parse_number(text, self.decimal)
            # 007 is a label, and so is an identifier too long for a float.
            if number is None or re.match(r"0\d", text) or abs(number) > 2**53:
                return False
            numbers.add(number)
        marked = [text for text in given if "." in text or "," in text]
        if not self.decimal and 0 < len(marked) < len(given) and all(map(is_ambiguous, marked)):
            raise self.refusal(name, self.holds(name, marked), _DECIMAL_ADVICE)
        # Labels such as 1.1 and 1.10 must not merge.
        return 0 < len(numbers) == len({text.removesuffix(".0") for text in given})

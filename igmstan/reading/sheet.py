"""A table of named text columns, whose errors name the place in the user's file."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from igmstan.arrays import Floats, Ints
from igmstan.errors import InputError, RowError
from igmstan.formatting import count_of
from igmstan.reading.cells import MAX_CELLS, Cells, clean_text, distinct_texts
from igmstan.reading.headers import Naming, name_key
from igmstan.reading.numbers import is_ambiguous, parse_number

_HEADER_SEARCH_ROWS = 100
_MISSING_NUMBERS = ("", "na", "n/a", "nan", "#n/a", "null", ".")
_DECIMAL_ADVICE = (
    "which could be a decimal or a number of thousands. Give the option `decimal` ('.' or ',')."
)


@dataclass(frozen=True)
class Column:
    """Each row's text is `texts[codes[row]]`. A DataFrame's column also keeps its own values."""

    name: str
    codes: Ints
    texts: list[str]
    original: pd.Series | None = None

    def first_row(self, code: int) -> int:
        return int((self.codes == code).argmax())

    @cached_property
    def used(self) -> list[int]:
        """The codes that occur, in order of appearance."""
        return list(map(int, pd.unique(self.codes)))


@dataclass(frozen=True)
class Sheet:
    """`name_row` says where a row is, as in "study.csv, line 7"."""

    name: str
    columns: list[Column]
    name_row: Callable[[int], str]
    decimal: str | None
    notes: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.columns[0].codes)

    @property
    def listing(self) -> str:
        """The columns' names, for a message."""
        return ", ".join(repr(column.name[:40]) for column in self.columns[:25])

    def named(self, name: str) -> Column:
        """The column that a user names."""
        found = [column for column in self.columns if column.name == name]
        found = found or [c for c in self.columns if name_key(c.name) == name_key(name)]
        if len(found) != 1:
            raise InputError(f"{self.name} has no column {name!r}; choose from {self.listing}.")
        return found[0]

    def subset(self, rows: Ints) -> "Sheet":
        """Some rows, which keep their place in the file."""
        columns = [
            replace(
                c,
                codes=c.codes[rows],
                original=None if c.original is None else c.original.iloc[rows],
            )
            for c in self.columns
        ]
        return replace(self, columns=columns, name_row=lambda row: self.name_row(int(rows[row])))

    def refusal(self, column: Column, code: int, problem: str) -> InputError:
        """An error about the first cell that holds a text."""
        text = column.texts[code]
        shown = repr(text[:60]) if text else "missing"
        return RowError(
            f"{self.name_row(column.first_row(code))}: {column.name} is {shown}{problem}"
        )

    def counts(self, column: Column) -> Floats:
        """A column that must hold numbers; NaN where a cell is empty."""
        numbers = np.full(len(column.texts), np.nan)
        for code in column.used:
            text = column.texts[code]
            if self.decimal is None and is_ambiguous(text):
                raise self.refusal(column, code, f", {_DECIMAL_ADVICE}")
            if (number := parse_number(text, self.decimal)) is not None:
                numbers[code] = number
            elif text.endswith("%"):
                raise self.refusal(column, code, ", a percentage. Give counts of people.")
            elif text:
                advice = "Give a count of people, or remove the row if it is not a condition."
                raise self.refusal(column, code, f", not a number. {advice}")
        return numbers[column.codes]

    def values(self, column: Column, rows: Ints) -> pd.Series:
        """Any other column at `rows`: numbers if all are numbers, and otherwise text."""
        if column.original is not None:
            return column.original.iloc[rows].reset_index(drop=True)
        codes, used = pd.factorize(column.codes[rows])
        texts = [column.texts[code] for code in used]
        numbers = self._as_numbers(column, texts)
        if numbers is None:
            return pd.Series(np.array([text or None for text in texts], dtype=object)[codes])
        whole = bool((numbers == np.round(numbers)).all())
        return pd.Series(numbers[codes].astype(np.int64 if whole else float))

    def _as_numbers(self, column: Column, texts: list[str]) -> Floats | None:
        given = [text for text in texts if text.lower() not in _MISSING_NUMBERS]
        parsed = {}
        for text in given:
            number = parse_number(text, self.decimal)
            # 007 is a label, and so is an identifier too long for a float.
            if number is None or re.match(r"0\d", text) or abs(number) > 2**53:
                return None
            parsed[text] = number
        marked = [text for text in given if "." in text or "," in text]
        if not self.decimal and 0 < len(marked) < len(given) and all(map(is_ambiguous, marked)):
            raise self.refusal(column, column.texts.index(marked[0]), f", {_DECIMAL_ADVICE}")
        # Labels such as 1.1 and 1.10 must not merge.
        if not given or len(set(parsed.values())) < len({t.removesuffix(".0") for t in given}):
            return None
        return np.array([parsed.get(text, np.nan) for text in texts])


def sheet_from_frame(frame: pd.DataFrame) -> Sheet:
    """A named or text index is read as columns, or as the conditions' labels."""
    if any(frame.index.names):
        frame = frame.reset_index(drop=set(frame.index.names) <= set(frame.columns))
    elif frame.index.inferred_type == "string" and "condition" not in frame.columns:
        frame = frame.rename_axis("condition").reset_index()
    if frame.empty:
        raise InputError("The table is empty. Give a row for each condition or trial.")
    columns = []
    for name, values in frame.items():
        hashable = values.map(_list_as_json) if values.dtype == object else values
        columns.append(Column(clean_text(name), *distinct_texts(*pd.factorize(hashable)), values))
    index = frame.index

    def name_row(row: int) -> str:
        return f"Row {row + 1}" + ("" if index[row] == row else f" (index {index[row]})")

    return Sheet("The table", columns, name_row, ".", ())


def _list_as_json(value: object) -> object:
    is_list = isinstance(value, list | tuple | set | np.ndarray)
    return json.dumps([*map(clean_text, value)]) if is_list else value  # type: ignore[call-overload]


def find_header(cells: Cells, naming: Naming) -> tuple[int, int]:
    """The line that looks most like a header, and how much it does. Ties go to the widest."""
    best = (-1, 0, 0)
    start = 0
    for _ in range(_HEADER_SEARCH_ROWS):
        if start == len(cells.line):
            break
        end = int(np.searchsorted(cells.line, cells.line[start], side="right"))
        fit = min(naming.fit([cells.texts[code] for code in cells.code[start:end]]), 4)
        best = max(best, (fit, end - start, -int(cells.line[start])))
        if fit == 4:
            break
        start = end
    return -best[2], best[0]


def sheet_from_cells(path: Path, cells: Cells, header_line: int, decimal: str | None) -> Sheet:
    """The table below a header. Empty rows and columns go; nothing else does."""
    name = str(path) if cells.sheet is None else f"{path}, sheet {cells.sheet!r}"
    unit = "line" if cells.sheet is None else "row"
    start, end = np.searchsorted(cells.line, [header_line, header_line + 1])
    if end == len(cells.line):
        what = "has a header but no data" if end else "is empty"
        raise InputError(
            f"{name} {what}. It needs a header, then a row for each condition or trial."
        )
    names = {int(cells.column[cell]): cells.texts[cells.code[cell]] for cell in range(start, end)}
    line, place, code = cells.line[end:], cells.column[end:], cells.code[end:]
    if (beyond := place > max(names)).any():
        cell = beyond.argmax()
        raise InputError(
            f"{name}, {unit} {line[cell]}: {cells.texts[code[cell]][:60]!r} stands beyond the last "
            f"column of the header ({unit} {header_line}). Name every column, quote labels that "
            "hold the separator, and move remarks out of the table. If the separator was "
            "misjudged, give the option `delimiter`."
        )
    new_row = np.diff(line, prepend=0) > 0
    lines, row = line[new_row], np.cumsum(new_row) - 1
    places = sorted(names.keys() | set(np.flatnonzero(np.bincount(place)).tolist()))
    if len(places) * len(lines) > MAX_CELLS:
        raise InputError(f"{name} has more than {MAX_CELLS:,} cells, which is the limit.")
    grid = np.full((len(places), len(lines)), cells.texts.index(""))
    grid[np.searchsorted(places, place), row] = code
    columns = [
        Column(names.get(at, f"column {at + 1}"), codes, cells.texts)
        for at, codes in zip(places, grid, strict=True)
    ]

    notes = list(cells.notes)
    if above := len(np.unique(cells.line[:start])):
        notes.append(f"Skipped {count_of(above, unit)} above the header ({unit} {header_line}).")
    if len(columns) == 1 and (gaps := np.flatnonzero(np.diff(lines, prepend=header_line) > 1)).size:
        raise InputError(
            f"{name}, {unit} {lines[gaps[0]] - 1}: the response is missing. Remove the {unit}, or "
            "write 'none' if no card was chosen."
        )
    return Sheet(
        name, columns, lambda at: f"{name}, {unit} {lines[at]}", decimal or cells.decimal, (*notes,)
    )

"""A file's cells as they stand, and where the table starts among them."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from igmstan._support.arrays import Ints
from igmstan._support.text import count_of
from igmstan.errors import InputError
from igmstan.selections.cards import CARDS, PATTERNS
from .spellings import MISSING, TICKS, Naming, parse_number, yes_or_no

MAX_FILE_BYTES = 200_000_000
MAX_CELLS = 100_000_000
ROW_NAMES = "column 1"
# Enough to tell what kind of column or table this is.
SAMPLE_ROWS = 20_000
_HEADER_SEARCH_ROWS = 100


@dataclass(frozen=True)
class Grid:
    """Rows of one width, whose cells are `texts[codes]`. The code of an empty cell is 0.

    Attributes:
        sheet: the worksheet's name; None for a text file.
        lines: each row's line or row number, from 1.
        decimal: the decimal mark, if the format settles it.
        hidden: whether Excel hides the worksheet.
        merged: for each column, the last row that took its text from a cell merged over it.
    """

    path: Path
    sheet: str | None
    codes: Ints
    texts: np.ndarray
    lines: Ints
    decimal: str | None = "."
    notes: tuple[str, ...] = ()
    hidden: bool = False
    merged: Mapping[int, int] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return str(self.path) if self.sheet is None else f"{self.path}, sheet {self.sheet!r}"

    @property
    def unit(self) -> str:
        return "line" if self.sheet is None else "row"


def check_size(name: object, cells: int) -> None:
    """Refuse a table before it is built."""
    if cells > MAX_CELLS:
        raise InputError(f"{name} has more than {MAX_CELLS:,} cells, which is the limit.")


def encode(flat: list[str], start: int) -> tuple[np.ndarray, list[str]]:
    """The codes of some cells, with 0 for an empty one, and the texts for codes from `start` on."""
    codes, distinct = pd.factorize(np.fromiter(flat, dtype=object, count=len(flat)))
    texts = [*map(str.strip, distinct)]
    filled = np.fromiter(map(bool, texts), bool)
    numbers = np.arange(start, start + len(texts), dtype=np.int32) * filled
    return numbers[codes], texts


def find_header(grid: Grid, naming: Naming) -> tuple[int, bool]:
    """The header's row, and whether it names the answers.

    Titles are narrower than the table. So the header is the first wide row, unless another row
    names the answers in a way that no row of data can.
    """
    top, widths = grid.texts[grid.codes[:_HEADER_SEARCH_ROWS]], _widths(grid)
    filled = np.sort(widths[widths > 0])
    usual = max(filled[len(filled) // 2], min(filled[-1], 2))
    ranks = []
    for number, width in enumerate(widths):
        ranks.append((_names_answers(top, number, naming), width >= usual))
        if all(ranks[-1]):
            break
    return ranks.index(max(ranks)), max(ranks)[0]


def _widths(grid: Grid) -> Ints:
    """How far each of the first rows reaches."""
    held = grid.codes[:_HEADER_SEARCH_ROWS] > 0
    return np.asarray((held * np.arange(1, held.shape[1] + 1)).max(axis=1))


def _names_answers(rows: np.ndarray, number: int, naming: Naming) -> bool:
    meanings = naming.meanings(names := rows[number].tolist())
    for place, meaning in enumerate(meanings):
        # A word that its column repeats is a value, and not the column's name.
        whole_answer = meaning in ("chosen", "pattern", "card")
        if whole_answer and (rows[:, place] == rows[number, place]).sum() == 1:
            return True
    cards = [at for at, name in enumerate(names) if meanings[at] in CARDS or naming.card_in(name)]
    # A trial may show the four faces too, but no numbers or ticks stand under them.
    below = {*rows[number + 1 : number + 4, cards].ravel()} - MISSING
    counted = all(t in TICKS or yes_or_no(t) is not None or parse_number(t) for t in below)
    return (
        bool(len({names[at] for at in cards}) >= 4 and below and counted)
        or len({*meanings} & {*PATTERNS}) > 8
    )


def table_in(grid: Grid, naming: Naming) -> tuple[Grid, dict[str, int]]:
    """The rows below the header, and the place of each of their columns by name."""
    if not grid.codes[:_HEADER_SEARCH_ROWS].any():
        raise InputError(f"{grid.name} is empty, or its first {_HEADER_SEARCH_ROWS} rows are.")
    header, recognised = find_header(grid, naming)
    codes, lines, unit = grid.codes[header + 1 :], grid.lines[header + 1 :], grid.unit
    if not codes.any():
        raise InputError(
            f"{grid.name} has a header but no data. It needs a row for each condition or trial."
        )
    widths, place = _widths(grid), f"{unit} {grid.lines[header]}"
    names = grid.texts[grid.codes[header, : widths[header]]].tolist()
    if not recognised:
        _refuse_numbers_as_names(f"{grid.name} has no header: {place}", names)
    if (beyond := codes[:, len(names) :]).any():
        row, column = np.argwhere(beyond)[0]
        raise InputError(
            f"{grid.name}, {unit} {lines[row]}: {grid.texts[beyond[row, column]][:60]!r} stands "
            f"beyond the last column of the header ({place}). Name every column, quote labels that "
            "hold the separator, and move remarks out of the table. From R, use write.csv. If "
            "the separator was misjudged, give the option `delimiter`."
        )
    refuse_duplicate_names(grid.name, [*filter(None, names)])
    columns = {
        name or f"column {at + 1}": at
        for at, name in enumerate(names)
        if name or codes[:, at].any()
    }
    # R and pandas number the rows in a first column with no name.
    if not names[0] and codes[:, 0].any():
        first = grid.texts[codes[codes[:, 0] > 0, 0][:SAMPLE_ROWS]]
        if all(map(str.isdigit, first)) and len(set(first)) == len(first):
            del columns[ROW_NAMES]
    above = int(np.count_nonzero(widths[:header]))
    skipped = [f"Skipped {count_of(above, unit)} above the header ({place})."] * bool(above)
    return replace(grid, codes=codes, lines=lines, notes=(*grid.notes, *skipped)), columns


def _refuse_numbers_as_names(where: str, names: list[str]) -> None:
    numbers = [number for number in map(parse_number, names) if number is not None]
    if len(numbers) >= max(len(names) - 1, 4) and not all(name in PATTERNS for name in names):
        proportions = sum(0 < number < 1 for number in numbers) > 1
        raise InputError(
            f"{where} holds numbers. Add a row that names the columns, such as n, p, not_p, q and "
            "not_q; if these are their names, map them to roles with the option `cards`."
            + " The numbers also look like proportions: give counts of people, and n."
            * proportions
        )


def refuse_duplicate_names(table: str, names: list[str]) -> None:
    """Columns are told apart by name alone."""
    for name, uses in Counter(names).most_common(1):
        if uses > 1:
            raise InputError(
                f"{table} has {uses} columns named {name!r} in its header. Remove or rename the "
                "duplicate."
            )

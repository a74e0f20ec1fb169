"""A file's cells as they stand, and where the table starts among them."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from igmstan.arrays import Ints
from igmstan.errors import InputError
from igmstan.formatting import clean_text, count_of
from igmstan.parameters import CARDS
from igmstan.reading.cells import MISSING, TICKS, parse_number, yes_or_no
from igmstan.reading.names import PATTERNS, Naming

MAX_FILE_BYTES = 200_000_000
MAX_CELLS = 100_000_000
_HEADER_SEARCH_ROWS = 100
_SAMPLE_ROWS = 20


@dataclass(frozen=True)
class Grid:
    """Rows of uncleaned text, padded to one width.

    Attributes:
        sheet: the worksheet's name; None for a text file.
        lines: each row's line or row number, from 1.
        decimal: the decimal mark, if the format settles it.
        hidden: whether Excel hides the worksheet.
    """

    path: Path
    sheet: str | None
    cells: np.ndarray
    lines: Ints
    decimal: str | None = "."
    notes: tuple[str, ...] = ()
    hidden: bool = False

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


def padded(path: Path, flat: list[str], lengths: Ints) -> np.ndarray:
    """Rows of these `lengths`, from all their cells in one list."""
    width = lengths.max(initial=1)
    check_size(path, len(lengths) * width)
    cells = np.fromiter(flat, dtype=object, count=len(flat))
    if len(flat) == len(lengths) * width:
        return cells.reshape(-1, width)
    grid = np.full((len(lengths), width), "", dtype=object)
    grid[np.arange(width) < lengths[:, None]] = cells
    return grid


def find_header(grid: Grid, naming: Naming) -> tuple[int, bool]:
    """The header's row, and whether it names the answers.

    Titles are narrower than the table. So the header is the first wide row, unless another row
    names the answers in a way that no row of data can.
    """
    top = grid.cells[:_HEADER_SEARCH_ROWS]
    widths = [width for row in top[:_SAMPLE_ROWS] if (width := _width(row))] or [0]
    usual = max(sorted(widths)[len(widths) // 2], min(max(widths), 2))
    ranks = []
    for number, row in enumerate(top):
        ranks.append((_names_answers(top, number, naming), _width(row) >= usual))
        if all(ranks[-1]):
            break
    best = max(ranks, default=(False, False))
    return ranks.index(best) if ranks else 0, best[0]


def _width(row: np.ndarray) -> int:
    return next((len(row) - back for back, cell in enumerate(row[::-1]) if cell.strip()), 0)


def _names_answers(rows: np.ndarray, number: int, naming: Naming) -> bool:
    meanings = naming.meanings([*map(clean_text, rows[number])])
    for place, meaning in enumerate(meanings):
        # A word that its column repeats is a value, and not the column's name.
        if meaning in ("chosen", "pattern", "card") and (
            (rows[:, place] == rows[number, place]).sum() == 1
        ):
            return True
    cards = [place for place, meaning in enumerate(meanings) if meaning in CARDS]
    # A trial may show the four faces too, but no numbers or ticks stand under them.
    below = {*map(clean_text, rows[number + 1 : number + 4, cards].ravel())} - MISSING
    counted = all(t in TICKS or yes_or_no(t) is not None or parse_number(t) for t in below)
    return bool(len(cards) >= 4 and below and counted) or len({*meanings} & {*PATTERNS}) > 8


def table_in(grid: Grid, naming: Naming) -> tuple[Grid, dict[str, np.ndarray]]:
    """The rows below the header, and their columns by name."""
    header, recognised = find_header(grid, naming)
    cells, lines, unit = grid.cells[header + 1 :], grid.lines[header + 1 :], grid.unit
    if not any(map(_width, cells)):
        what = "has a header but no data" if any(map(_width, grid.cells)) else "is empty"
        raise InputError(
            f"{grid.name} {what}. It needs a header, then a row for each condition or trial."
        )
    names = [*map(clean_text, grid.cells[header, : _width(grid.cells[header])])]
    place = f"{unit} {grid.lines[header]}"
    if not recognised:
        _refuse_numbers_as_names(f"{grid.name} has no header: {place}", names)
    for row, column in np.argwhere(cells[:, len(names) :] != ""):
        if stray := clean_text(cells[row, len(names) + column]):
            raise InputError(
                f"{grid.name}, {unit} {lines[row]}: {stray[:60]!r} stands beyond the last column "
                f"of the header ({place}). Name every column, quote labels that hold the "
                "separator, and move remarks out of the table. If the separator was misjudged, "
                "give the option `delimiter`."
            )
    refuse_duplicate_names(grid.name, [*filter(None, names)])
    columns = {
        name or f"column {at + 1}": cells[:, at]
        for at, name in enumerate(names)
        if name or ("".join(cells[:, at]).strip() and not (at == 0 and _numbers_rows(cells[:, 0])))
    }
    above = sum(_width(row) > 0 for row in grid.cells[:header])
    skipped = [f"Skipped {count_of(above, unit)} above the header ({place})."] * (above > 0)
    return replace(grid, cells=cells, lines=lines, notes=(*grid.notes, *skipped)), columns


def _numbers_rows(column: np.ndarray) -> bool:
    """Whether a column holds the row numbers that R and pandas write."""
    return all(map(str.isdigit, column)) and len(set(column)) == len(column)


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

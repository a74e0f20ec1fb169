"""From the bytes of an xlsx workbook to a grid for each sheet, as Excel shows it."""

import io
import warnings
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import openpyxl

# openpyxl's streaming interface hides hidden rows, merged cells and formulas, and its full one
# holds an object for every cell. This parser, which both are built on, gives all in one pass.
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

from igmstan._support.text import clean_text, count_of, listing
from igmstan.errors import InputError
from .grids import Grid, check_size, encode
from .spellings import NOT_CALCULATED

MAX_UNPACKED_BYTES = 500_000_000


def workbook_grids(path: Path, content: bytes) -> list[Grid]:
    """Hidden sheets too, since the user may ask for one."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
            if unpacked > MAX_UNPACKED_BYTES:
                raise InputError(
                    f"{path} unpacks to {unpacked // 10**6:,} MB, and the limit is "
                    f"{MAX_UNPACKED_BYTES // 10**6} MB. Save the sheet with the data as CSV."
                )
            # Programs that cannot calculate set this, and some store 0 as every formula's value.
            never_calculated = b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml")
        with warnings.catch_warnings(action="ignore"):  # openpyxl's remarks on styles
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True)
            return [_as_shown(path, sheet, never_calculated) for sheet in book.worksheets]
    except InputError:
        raise
    except Exception as error:  # a damaged archive fails in many ways
        raise InputError(
            f"{path} is not a readable xlsx workbook ({error}). It may be damaged, have a "
            "password, or be a text file with the wrong ending. Save it again as xlsx or CSV."
        ) from error


class _Parser(WorkSheetParser):
    """Gives each cell's text, and marks a formula that has no stored value."""

    never_calculated = False

    def parse_cell(self, element: Any) -> Any:
        cell = super().parse_cell(element)
        value = cell["value"]
        unstored = value is None and element.get("t") != "str"
        absent = unstored or (value == 0 and self.never_calculated)
        is_formula = absent and element.find(FORMULA_TAG) is not None
        return cell["column"] - 1, NOT_CALCULATED if is_formula else clean_text(value)


def _as_shown(path: Path, sheet: Any, never_calculated: bool) -> Grid:
    book = sheet.parent
    formats = book.epoch, book._date_formats, book._timedelta_formats
    with sheet._get_source() as source:
        parser: Any = _Parser(source, sheet._shared_strings, True, *formats)
        parser.never_calculated = never_calculated
        held = [(line, *cell) for line, row in parser.parse() for cell in row if cell[1]]
    line, column, text = np.array(held or [(1, 0, "")], dtype=object).T
    lines, row = np.unique(line.astype(np.int64), return_inverse=True)
    check_size(path, len(lines) * (column.max() + 1))
    codes = np.zeros((len(lines), column.max() + 1), dtype=np.int32)
    codes[row, column.astype(np.int64)], found = encode(text.tolist(), 1)

    # A cell that is merged down over several rows speaks for each of them.
    filled: dict[int, int] = {}
    for merged in parser.merged_cells.mergeCell if parser.merged_cells else ():
        top, end = np.searchsorted(lines, [merged.min_row, merged.max_row + 1])
        if top + 1 < end and merged.min_col <= codes.shape[1]:
            codes[top:end, merged.min_col - 1] = codes[top, merged.min_col - 1]
            filled[merged.min_col - 1] = max(lines[end - 1], filled.get(merged.min_col - 1, 0))

    sizes = parser.row_dimensions.items()
    hidden = np.isin(lines, [int(n) for n, row in sizes if row.get("hidden") in ("1", "true")])
    note = (
        f"Left out {count_of(hidden.sum(), 'row')} that Excel hides or filters out: "
        f"{listing(lines[hidden].tolist())}. Show them in Excel if they should count."
    )
    # One empty row stands for each run of them, since it may be an answer with no card.
    gaps = np.flatnonzero(np.diff(lines) > 1) + 1
    shown = np.insert(~hidden, gaps, True)
    codes, lines = np.insert(codes, gaps, 0, axis=0), np.insert(lines, gaps, lines[gaps] - 1)
    texts = np.array(["", *found], dtype=object)
    notes, visible = (note,) * bool(hidden.any()), sheet.sheet_state == "visible"
    return Grid(
        path, sheet.title, codes[shown], texts, lines[shown], ".", notes, not visible, filled
    )

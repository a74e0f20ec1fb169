"""`read_selections`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import pandas as pd

from igmstan.errors import InputError
from igmstan.options import check_choice, refuse_unused
from igmstan.reading.cells import clean_text, read_cells
from igmstan.reading.columns import Columns, detect_layout
from igmstan.reading.headers import Naming, card_roles, name_key
from igmstan.reading.layouts import LAYOUTS, Reading, read_layout
from igmstan.reading.sheet import Sheet, find_header, sheet_from_cells, sheet_from_frame
from igmstan.selections import Selections


def read_selections(
    source: str | os.PathLike[str] | pd.DataFrame,
    *,
    by: str | Sequence[str] | None = None,
    moderators: str | Sequence[str] = (),
    participant: str | Sequence[str] | Literal[False] | None = None,
    cards: Mapping[str, str] | None = None,
    chosen: str | None = None,
    n_column: str | None = None,
    layout: str | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
    keep_totals: bool = False,
) -> Selections:
    """Read counts, trials or 16 pattern counts from a CSV, TSV or xlsx file, or a DataFrame.

    Args:
        by: the columns whose values define the conditions; rows that agree in them are added up.
            By default each row of counts or patterns is a condition, and trials are grouped by
            the column `condition` if there is one.
        moderators: columns that a later analysis needs. Without `by`, trials that differ in them
            become different conditions.
        participant: the column that says who answered, or several that say it together. The
            usual names are found without it; False takes every trial as another person's.
        cards: your column names or card faces, each with its role, as in {"A": "p", …}.
        chosen: the column that lists each trial's chosen cards.
        n_column: the column with each condition's number of participants, if it is not `n`.
        layout: "counts", "trials", "patterns", or "frequencies" for a row for each answer with the
            number who gave it; needed when the columns leave it open.
        sheet: the worksheet, when several hold data.
        decimal: "." or ",", when a number such as 1.234 could be read in two ways.
        delimiter, encoding: for a text file, in place of detection.
        keep_totals: accept a row that looks like the sum of others.
    """
    table, reading = open_source(
        source,
        by=by,
        moderators=moderators,
        participant=participant,
        cards=cards,
        chosen=chosen,
        n_column=n_column,
        layout=layout,
        sheet=sheet,
        decimal=decimal,
        delimiter=delimiter,
        encoding=encoding,
        keep_totals=keep_totals,
    )
    return read_layout(table, reading)


def open_source(
    source: str | os.PathLike[str] | pd.DataFrame,
    *,
    by: str | Sequence[str] | None = None,
    moderators: str | Sequence[str] = (),
    participant: str | Sequence[str] | Literal[False] | None = None,
    cards: Mapping[str, str] | None = None,
    chosen: str | None = None,
    n_column: str | None = None,
    layout: str | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
    keep_totals: bool = False,
) -> tuple[Sheet, Reading]:
    """The first half of `read_selections`: the table, and how to read it."""
    if layout is not None:
        check_choice("layout", layout, LAYOUTS)
    if decimal is not None:
        check_choice("decimal", decimal, (".", ","))
    if delimiter is not None and (not isinstance(delimiter, str) or len(delimiter) != 1):
        raise InputError(f"delimiter is {delimiter!r}, but must be one character, such as ';'.")
    naming = Naming(card_roles(cards), n_column, chosen)
    if isinstance(source, pd.DataFrame):
        for_files = {"sheet": sheet, "decimal": decimal, "delimiter": delimiter}
        refuse_unused(read_selections, "on a DataFrame", encoding=encoding, **for_files)
        table = sheet_from_frame(source)
    elif isinstance(source, str | os.PathLike):
        table = _file_sheet(Path(source).expanduser(), naming, sheet, decimal, delimiter, encoding)
    else:
        raise InputError(f"Give a file's path or a DataFrame, not a {type(source).__name__}.")
    groups = None if by is None else column_names(by)
    who = participant if participant is None or participant is False else column_names(participant)
    layout = layout or detect_layout(table, naming)
    reading = Reading(naming, layout, groups, column_names(moderators), keep_totals, who)
    _refuse_unused_in_layout(table, reading)
    return table, reading


def _refuse_unused_in_layout(sheet: Sheet, reading: Reading) -> None:
    naming, layout = reading.naming, reading.layout
    unused: dict[str, object] = {}
    if layout in ("counts", "patterns"):
        unused["chosen"] = naming.chosen
    if layout == "counts":
        unused["participant"] = reading.participant or None
    if layout == "trials":
        unused["n_column"] = naming.n
    refuse_unused(read_selections, f"on a table of {layout}", **unused)
    columns = Columns(sheet, naming)
    named = {name_key(column.name) for column in sheet.columns} & set(map(name_key, naming.cards))
    if not named and not (layout in ("trials", "frequencies") and columns.lists_cards):
        refuse_unused(read_selections, "when no column has its names", cards=naming.cards or None)


def column_names(names: str | Sequence[str]) -> list[str]:
    """One name or several, as a list."""
    return [clean_text(name) for name in ([names] if isinstance(names, str | int) else names)]


def _file_sheet(
    path: Path,
    naming: Naming,
    wanted: str | None,
    decimal: str | None,
    delimiter: str | None,
    encoding: str | None,
) -> Sheet:
    sheets = read_cells(path, encoding, delimiter)
    if sheets[0].sheet is None:
        refuse_unused(read_selections, f"on {path}, which is not a workbook", sheet=wanted)
    else:
        for_text = {"decimal": decimal, "delimiter": delimiter, "encoding": encoding}
        refuse_unused(read_selections, f"on {path}, which is a workbook", **for_text)
    if wanted is not None:
        check_choice("sheet", wanted, [str(cells.sheet) for cells in sheets])
        sheets = [cells for cells in sheets if cells.sheet == wanted]
    headers = [find_header(cells, naming) for cells in sheets]
    readable = [cells.sheet for cells, (_, fit) in zip(sheets, headers, strict=True) if fit == 4]
    if len(readable) > 1:
        raise InputError(
            f"{path} has data on several sheets: {', '.join(map(repr, readable))}. Choose one "
            "with the option `sheet`."
        )
    best = max(range(len(sheets)), key=lambda number: headers[number][1])
    table = sheet_from_cells(path, sheets[best], headers[best][0], decimal)
    if len(sheets) > 1:
        return replace(table, notes=(*table.notes, f"Read the sheet {sheets[best].sheet!r}."))
    return table

"""From a file, several files, a folder or a DataFrame to one sheet."""

import json
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from igmstan._support.arrays import Ints
from igmstan._support.text import clean_text, listing
from igmstan.errors import InputError
from igmstan.options import check_choice
from .grids import MAX_FILE_BYTES, Grid, check_size, find_header, refuse_duplicate_names, table_in
from .sheet import Sheet
from .spellings import Naming, as_texts, name_key
from .text_files import text_grid

FilePath = str | os.PathLike[str]
MAX_BYTES_TOGETHER = 1_000_000_000
WORKBOOKS = (".xlsx", ".xlsm")
_DATA_FILES = (".csv", ".tsv", ".txt", *WORKBOOKS)
_OTHER_FORMATS = {".xls", ".xlsb", ".ods", ".numbers", ".sav", ".dta", ".rds", ".rdata", ".parquet"}
_OTHER_FORMATS |= {".json", ".pdf", ".docx", ".zip", ".gz", ".nc"}


@dataclass(frozen=True)
class FileOptions:
    """What the user says of a file, in place of detection."""

    sheet: str | None = None
    decimal: str | None = None
    delimiter: str | None = None
    encoding: str | None = None


def files_in(folder: Path) -> tuple[list[Path], list[str]]:
    """A folder's data files, and a note on the rest."""
    visible = sorted(path for path in folder.iterdir() if not path.name.startswith((".", "~$")))
    files = [path for path in visible if path.suffix.lower() in _DATA_FILES]
    if not files:
        raise InputError(f"{folder} holds no file that ends in {', '.join(_DATA_FILES)}.")
    rest = [path.name for path in visible if path.suffix.lower() not in _DATA_FILES]
    note = f"Skipped what is no data file: {listing(rest, 3)}."
    return files, [note] * bool(rest)


def files_of(sources: Sequence[FilePath]) -> tuple[list[Path], list[str]]:
    """The files that these files and folders come to, and notes on what was skipped."""
    files, notes = [], []
    for path in (Path(source).expanduser() for source in sources):
        found, skipped = files_in(path) if path.is_dir() else ([path], [])
        files += found
        notes += skipped
    stems = Counter(os.path.splitext(os.path.abspath(path))[0] for path in files)  # noqa: PTH100, PTH122
    if twice := [stem for stem, uses in stems.items() if uses > 1]:
        raise InputError(
            f"{twice[0]} is there twice, or with two endings, which would count its answers twice. "
            "Give each file once."
        )
    if len(files) > 1 and sum(p.stat().st_size for p in files if p.exists()) > MAX_BYTES_TOGETHER:
        raise InputError(
            f"The files are over the limit of {MAX_BYTES_TOGETHER // 10**9} GB in all."
        )
    return files, notes


def sheet_from_files(
    name: str, paths: Sequence[Path], naming: Naming, options: FileOptions, several: bool
) -> Sheet:
    """The files' rows one after another, matched by column. Empty rows go; nothing else does."""
    grids, tables, spellings, delimiters = [], [], dict[str, str](), dict[str, str]()
    for path in paths:
        grid, columns = table_in(_grid_of(path, naming, options, delimiters), naming)
        # "Not P" in one file is "not_p" in another.
        names = [spellings.get(name_key(own), own) for own in columns]
        names = names if len(set(names)) == len(names) else list(columns)
        spellings |= {name_key(own): own for own in names}
        grids.append(grid)
        tables.append(dict(zip(names, columns.values(), strict=True)))
    sizes = [len(grid.lines) for grid in grids]
    file, lines = np.repeat(range(len(grids)), sizes), np.concatenate([g.lines for g in grids])
    names = list(dict.fromkeys(own for table in tables for own in table))
    check_size(name, len(lines) * len(names))
    starts = np.cumsum([0, *(len(grid.texts) for grid in grids)])[file].astype(np.int32)
    codes, flaws = {}, dict[str, str]()
    for own in names:
        parts = []
        for grid, table in zip(grids, tables, strict=True):
            parts.append(grid.codes[:, table[own]] if own in table else [0] * len(grid.lines))
            if flaw := _flaw(grid, own, table.get(own)):
                flaws.setdefault(own, flaw)
        codes[own] = starts + np.concatenate(parts)
    places = [f"{grid.name}, {grid.unit}" for grid in grids]
    decimals = {options.decimal or grid.decimal for grid in grids}
    sheet = Sheet(
        name if several else grids[0].name,
        _as_categoricals(codes, np.concatenate([grid.texts for grid in grids])),
        lambda row: f"{places[file[row]]} {lines[row]}",
        decimals.pop() if len(decimals) == 1 else None,
        _notes_of(grids),
        flaws=flaws,
    )
    if (empty := (sheet.cells == "").all(axis=1).to_numpy()).any():
        sheet = replace(sheet.take(~empty), empty_row=sheet.name_row(int(empty.argmax())))
    if several:
        unique = len({path.name for path in paths}) == len(paths)
        labels = as_texts(np.array([p.name if unique else str(p) for p in paths], dtype=object))
        column = "source file" if sheet.with_names(["file"]) else "file"
        with_files = sheet.cells.assign(**{column: labels[file[sheet.cells.index]]})
        sheet = replace(sheet, cells=with_files, file_column=column)
    return sheet


def _as_categoricals(codes: Mapping[str, Ints], texts: np.ndarray) -> pd.DataFrame:
    """`texts` has repeats, and texts that no column uses, such as a million row names."""
    used, merged = np.zeros(len(texts), dtype=bool), np.zeros(len(texts), dtype=np.int32)
    for column in codes.values():
        used[column] = True
    used[0] = True
    merged[used], distinct = pd.factorize(texts[used])
    kind = pd.CategoricalDtype(pd.Index(distinct, dtype=object))
    cells = {k: pd.Categorical.from_codes(merged[own], dtype=kind) for k, own in codes.items()}
    return pd.DataFrame(cells, copy=False)


def _flaw(grid: Grid, name: str, place: int | None) -> str | None:
    if place is None:
        return (
            f"{grid.name} has no column {name!r}, as other files do. Add it, or leave the file out "
            "if it holds no answers."
        )
    if grid.merged.get(place, 0) >= grid.lines[0]:
        return (
            f"{grid.name}, row {grid.merged[place]}: {name} is merged with the row above, and "
            "would be counted twice. Give each row its own value, or join the rows."
        )
    return None


def _notes_of(grids: Sequence[Grid]) -> tuple[str, ...]:
    files: dict[str, list[str]] = {}
    for grid in grids:
        for note in grid.notes:
            files.setdefault(note, []).append(grid.path.name)
    return tuple(
        note if len(names) == len(grids) else f"In {listing(names, 3)}: {note}"
        for note, names in files.items()
    )


def _grid_of(path: Path, naming: Naming, options: FileOptions, delimiters: dict[str, str]) -> Grid:
    content = _content(path)
    if path.suffix.lower() not in WORKBOOKS:
        return text_grid(path, content, options.encoding, options.delimiter, delimiters)
    from .workbooks import workbook_grids

    grids = {str(grid.sheet): grid for grid in workbook_grids(path, content)}
    if options.sheet is not None:
        return grids[check_choice("sheet", options.sheet, grids)]
    shown = [name for name, grid in grids.items() if not grid.hidden and grid.codes.any()]
    found = [name for name in shown if find_header(grids[name], naming)[1]] or shown
    hidden = [name for name, grid in grids.items() if grid.hidden]
    not_read = f" Hidden, and not read: {listing(hidden)}." * bool(hidden)
    if len(found) != 1:
        what = (
            f"has data on several sheets: {listing(found)}" if found else "shows only empty sheets"
        )
        raise InputError(f"{path} {what}. Choose one with the option `sheet`.{not_read}")
    note = [f"Read the sheet {found[0]!r}.{not_read}"] * (len(grids) > 1)
    return replace(grids[found[0]], notes=(*grids[found[0]].notes, *note))


def _content(path: Path) -> bytes:
    if (suffix := path.suffix.lower()) in _OTHER_FORMATS:
        raise InputError(
            f"{path} is a {suffix} file, which cannot be read. Save it as CSV or xlsx."
        )
    try:
        with path.open("rb") as file:
            # A pipe has no size, so the limit is put on reading too.
            size = path.stat().st_size
            content = b"" if size > MAX_FILE_BYTES else file.read(size or MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if max(size, len(content)) > MAX_FILE_BYTES:
        raise InputError(
            f"{path} is over the limit of {MAX_FILE_BYTES // 10**6} MB. Keep only the columns that "
            "the model needs, or split the file."
        )
    return content


def sheet_from_frame(frame: pd.DataFrame) -> Sheet:
    """A named or text index is read as columns, or as the conditions' labels."""
    if any(frame.index.names):
        new = [at for at, name in enumerate(frame.index.names) if name not in frame.columns]
        frame = frame.reset_index(new).reset_index(drop=True)
    elif frame.index.inferred_type == "string" and "condition" not in frame.columns:
        frame = frame.rename_axis("condition").reset_index()
    if frame.empty:
        raise InputError("The table is empty. Give a row for each condition or trial.")
    refuse_duplicate_names("The table", [*map(clean_text, frame.columns)])
    originals = {clean_text(name): values for name, values in frame.items()}
    cells = {name: as_texts(_hashable(values)) for name, values in originals.items()}
    index = frame.index

    def place(row: int) -> str:
        return f"Row {row + 1}" + ("" if index[row] == row else f" (index {index[row]})")

    return Sheet("The table", pd.DataFrame(cells), place, originals=originals)


def _hashable(values: pd.Series) -> pd.Series:
    """Only a column that can hold lists needs a look at every row."""
    can_hold_lists = values.dtype == object or values.dtype.type in (list, dict)
    return values.astype(object).map(_as_json) if can_hold_lists else values


def _as_json(value: object) -> object:
    if isinstance(value, list | tuple | set | frozenset | np.ndarray):
        return json.dumps([*value], default=clean_text)
    return json.dumps(value, default=clean_text) if isinstance(value, dict) else value

"""From the bytes of a CSV or TSV file to a grid."""

import csv
import io
import re
from pathlib import Path

import numpy as np

from igmstan.arrays import Ints
from igmstan.errors import InputError
from igmstan.reading.grids import MAX_FILE_BYTES, Grid, padded

_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "mac-roman"]
_ENCODINGS += ["cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp932", "cp949", "gb18030"]
_BRACKETED = re.compile(r"\[[^][\r\n]*\]|\{[^{}\r\n]*\}")


def text_grid(path: Path, content: bytes, encoding: str | None, delimiter: str | None) -> Grid:
    text, notes = _decoded(path, content, encoding)
    delimiter = delimiter or _delimiter(path, text)
    csv.field_size_limit(MAX_FILE_BYTES)  # experiment software logs whole pages in one cell
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ", strict=True)
    # One flat list, since a list for each of a million rows would keep the garbage collector busy.
    flat: list[str] = []
    starts, ends = [1], [0]
    try:
        for row in reader:
            flat += row
            starts.append(reader.line_num + 1)
            ends.append(len(flat))
    except csv.Error as error:
        line = re.split(r"\r\n?|\n", text, maxsplit=starts[-1])[starts[-1] - 1]
        mark = re.escape(delimiter)
        unquoted = re.sub(rf'(?<![^{mark}]) *"(?:[^"]|"")*"(?![^{mark}])', "", line)
        cell = next((cell for cell in unquoted.split(delimiter) if '"' in cell), line)
        raise InputError(
            f"{path}, line {starts[-1]}: the quotation marks of the cell {cell[:60]} do not pair "
            "up. Close or remove them; a mark inside a quoted cell is written twice."
        ) from error
    lengths = np.diff(ends)
    cells = padded(path, flat, lengths)
    if _has_row_names(cells, lengths, quoted=text.startswith('"')):
        cells[0] = np.roll(cells[0], 1)
    return Grid(path, None, cells, np.array(starts[:-1]), "." if delimiter == "," else None, notes)


def _decoded(path: Path, content: bytes, encoding: str | None) -> tuple[str, tuple[str, ...]]:
    import chardet

    used = encoding or chardet.detect(
        content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS
    ).get("encoding")
    try:
        text = content.decode(used or "").removeprefix("\ufeff").rstrip(" \r\n")
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{path} is not text{f' in {used}' if used else ''}. Save it as CSV (UTF-8), give a "
            "workbook the ending .xlsx, or name its encoding with the option `encoding`."
        ) from error
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(
            f"{path}, line {line} holds a NUL character, so the file is damaged or is not text. "
            "Save it again as CSV."
        )
    if not text:
        raise InputError(f"{path} is empty.")
    guessed = not encoding and not content.isascii() and not str(used).lower().startswith("utf")
    note = f"The text was read as {used}. If labels look wrong, give the option `encoding`."
    return text, (note,) * guessed


def _delimiter(path: Path, text: str) -> str:
    import clevercsv

    # The commas and quotation marks in a list of cards say nothing about the file's dialect.
    sample = _BRACKETED.sub("list", text[:20_000])[:4000]
    # R separates by spaces, but then in its header too.
    candidates = [*",;\t|", *" " * bool(re.match(r"[^\r\n]* \S", sample))]
    dialect = clevercsv.Detector().detect(sample, delimiters=candidates)
    if dialect is None:
        raise InputError(f"Cannot tell what separates the cells of {path}. Give `delimiter`.")
    return str(dialect.delimiter or "\x1f")  # a file of one column has none


def _has_row_names(cells: np.ndarray, lengths: Ints, quoted: bool) -> bool:
    """R's write.table starts each row with a name, and gives that column no place in the header."""
    body = cells[1:][lengths[1:] > 0]
    if lengths[0] + 1 != cells.shape[1] or not np.isin(lengths[1:], (0, lengths[0] + 1)).all():
        return False
    names = body[:, 0].tolist()
    distinct = len(set(names)) == len(names) and any(body[:, -1])
    return distinct and (quoted or names == [*map(str, range(1, len(names) + 1))])

"""From the bytes of a CSV or TSV file to a grid."""

import csv
import io
import re
import unicodedata
from array import array
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from igmstan._support.arrays import Ints
from igmstan.errors import InputError
from .grids import MAX_FILE_BYTES, SAMPLE_ROWS, Grid, check_size, encode

_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
_ENCODINGS += ["cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp932", "cp949", "gb18030"]
_ENCODINGS += ["mac-roman"]
_SAMPLE = 4000
_ROWS_AT_ONCE = 1000
_ENCLOSED = re.compile(
    r'(?<![^,;|\s])"(?:[^"\r\n]|"")*+"(?![^,;|\s])|\[[^][\r\n]*\]|\{[^{}\r\n]*\}'
)


def text_grid(
    path: Path, content: bytes, encoding: str | None, delimiter: str | None, known: dict[str, str]
) -> Grid:
    """`known` keeps the delimiter of each first line, which a folder's files usually share."""
    text, notes = decoded(path, content, encoding)
    opening = re.split("[\r\n]", text[:_SAMPLE], maxsplit=1)[0]
    delimiter = delimiter or known.get(opening) or _delimiter(path, text)
    if delimiter in opening:
        known[opening] = delimiter
    csv.field_size_limit(MAX_FILE_BYTES)  # experiment software logs whole pages in one cell
    # StringIO would take four bytes for each character.
    lines = io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", newline="")
    # With spaces as R writes them, two in a row enclose an empty cell.
    style: Any = {"escapechar": "\\"} if delimiter == " " else {"skipinitialspace": True}
    reader = csv.reader(lines, delimiter=delimiter, strict=True, **style)
    texts, parts, starts, sizes = [""], list[Ints](), array("q", [1]), array("q")
    try:
        # Some rows at a time, so that their strings stay in the processor's cache.
        while len(sizes) == len(parts) * _ROWS_AT_ONCE:
            flat: list[str] = []
            for row in islice(reader, _ROWS_AT_ONCE):
                flat += row
                starts.append(reader.line_num + 1)
                sizes.append(len(row))
            part, found = encode(flat, len(texts))
            parts.append(part)
            texts += found
    except csv.Error as error:
        line = re.split(r"\r\n?|\n", text, maxsplit=starts[-1])[starts[-1] - 1]
        raise InputError(
            f"{path}, line {starts[-1]}: the quotation marks of the cell "
            f"{_badly_quoted(line, delimiter)[:60]} do not pair up. Close or remove them; a mark "
            "inside a quoted cell is written twice (in R, qmethod='double')."
        ) from error
    lengths = np.array(sizes)
    check_size(path, len(lengths) * lengths.max())
    codes = np.zeros((len(lengths), lengths.max()), dtype=np.int32)
    codes[np.arange(lengths.max()) < lengths[:, None]] = np.concatenate(parts)
    decimal = "." if delimiter == "," else None
    grid = Grid(path, None, codes, np.array(texts, object), np.array(starts)[:-1], decimal, notes)
    if _has_row_names(grid, lengths, delimiter, quoted=text.startswith('"')):
        codes[0] = np.roll(codes[0], 1)
        note = "The header is one cell short, so each row's first cell was read as R's row name."
        grid = replace(grid, notes=(*notes, note))
    # In a file of one column, an empty line may be an answer.
    written = (lengths > 0) | (lengths.max() == 1)
    return grid if written.all() else replace(grid, codes=codes[written], lines=grid.lines[written])


def _badly_quoted(line: str, delimiter: str) -> str:
    mark = re.escape(delimiter)
    rest = re.sub(rf'(?<![^{mark}]) *"(?:[^"]|"")*"(?![^{mark}])', "", line)
    return next((cell for cell in rest.split(delimiter) if '"' in cell), line)


def decoded(path: Path, content: bytes, encoding: str | None) -> tuple[str, tuple[str, ...]]:
    import chardet

    used = encoding or chardet.detect(
        content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS
    ).get("encoding")
    try:
        text = content.decode(used or "").removeprefix("\ufeff")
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
    if not (text := text.rstrip("\r\n")):
        raise InputError(f"{path} is empty.")
    guessed = not encoding and not content.isascii() and not str(used).lower().startswith("utf")
    note = f"The text was read as {used}. If labels look wrong, give the option `encoding`."
    return unicodedata.normalize("NFC", text), (note,) * guessed


def _delimiter(path: Path, text: str) -> str:
    import clevercsv

    # What stands inside a list of cards or a quoted cell says nothing about the file's dialect.
    sample = _ENCLOSED.sub("cell", text[: 5 * _SAMPLE])[:_SAMPLE]
    # Of the programs that separate by spaces, only R is likely to call its file CSV.
    spaces = text.startswith('"') or path.suffix.lower() not in (".csv", ".tsv")
    candidates = list(",;\t| " if spaces else ",;\t|")
    dialect = clevercsv.Detector().detect(sample, delimiters=candidates)
    if dialect is None:
        raise InputError(f"Cannot tell what separates the cells of {path}. Give `delimiter`.")
    return str(dialect.delimiter or "\x1f")  # a file of one column has none


def _has_row_names(grid: Grid, lengths: Ints, delimiter: str, quoted: bool) -> bool:
    """R's write.table starts each row with a name, and gives that column no place in the header."""
    held = grid.codes[:SAMPLE_ROWS] > 0
    rows = np.flatnonzero(held[1:].any(axis=1)) + 1
    # A spreadsheet gives an unnamed last column an empty cell in the header.
    if not held[0].any() or set(lengths[rows]) != {lengths[0] + 1}:
        return False
    if not held[:, np.flatnonzero(held[0])[-1] + 1].any():
        return False
    names: list[str] = grid.texts[grid.codes[rows, 0]].tolist()
    if quoted or delimiter == " ":
        return len(set(names)) == len(names)
    return delimiter == "\t" and names == [*map(str, range(1, len(names) + 1))]

"""From a CSV, TSV or xlsx file to the text of its cells, each with its place in the file."""

import csv
import io
import unicodedata
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from igmstan.arrays import Ints
from igmstan.errors import InputError

MAX_FILE_BYTES = 200_000_000
MAX_UNPACKED_BYTES = 500_000_000
MAX_CELLS = 100_000_000
_OTHER_FORMATS = {".xls", ".xlsb", ".ods", ".numbers", ".sav", ".dta", ".rds", ".rdata", ".parquet"}
_OTHER_FORMATS |= {".json", ".pdf", ".docx", ".zip", ".gz", ".nc"}
_DELIMITERS = [",", ";", "\t", "|"]
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "mac-roman"]
_ENCODINGS += ["cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp932", "cp949", "gb18030"]


@dataclass(frozen=True)
class Cells:
    """The cells that hold something, in reading order.

    Attributes:
        sheet: the worksheet's name; None for a text file.
        line, column: each cell's place; lines count from 1.
        code, texts: each cell's text is `texts[code]`.
        decimal: the decimal mark, if the format settles it.
    """

    sheet: str | None
    line: Ints
    column: Ints
    code: Ints
    texts: list[str]
    decimal: str | None
    notes: tuple[str, ...] = ()


def clean_text(value: object) -> str:
    """A cell as text: unpadded, in one Unicode form, and 12 for a number stored as 12.0."""
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value).strip()
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return "" if value is None else clean_text(str(value))


def distinct_texts(codes: Ints, values: Iterable[object]) -> tuple[Ints, list[str]]:
    """Clean factorised values and merge those that become equal. Code −1 becomes the first, ""."""
    merged, texts = pd.factorize(np.array(["", *map(clean_text, values)], dtype=object))
    return merged[codes + 1], texts.tolist()


def read_cells(path: Path, encoding: str | None, delimiter: str | None) -> list[Cells]:
    """The cells of a text file, or of each sheet of a workbook."""
    suffix = path.suffix.lower()
    if suffix in _OTHER_FORMATS:
        raise InputError(
            f"{path} is a {suffix} file, which cannot be read. Save it as CSV or xlsx."
        )
    try:
        with path.open("rb") as file:
            too_large = path.stat().st_size > MAX_FILE_BYTES
            content = b"" if too_large else file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if too_large or len(content) > MAX_FILE_BYTES:
        raise InputError(
            f"{path} is over the limit of {MAX_FILE_BYTES // 10**6} MB. Keep only the columns that "
            "the model needs, or split the file."
        )
    if suffix in (".xlsx", ".xlsm"):
        return _workbook_cells(path, content)
    return [_text_cells(path, content, encoding, delimiter)]


def _text_cells(path: Path, content: bytes, encoding: str | None, delimiter: str | None) -> Cells:
    import chardet
    import clevercsv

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
    if delimiter is None:
        dialect = clevercsv.Detector().detect(text[:4000], delimiters=_DELIMITERS)
        delimiter = dialect.delimiter if dialect and dialect.delimiter else ","
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True
    )

    def rows() -> Iterator[tuple[int, list[str]]]:
        line = 1
        try:
            for row in reader:
                yield line, row
                line = reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"{path}, line {line}: {error}. Check that line's quotation marks."
            ) from error

    guessed = not encoding and not content.isascii() and not str(used).lower().startswith("utf")
    note = f"The text was read as {used}. If labels look wrong, give the option `encoding`."
    return _collect(path, None, rows(), "." if delimiter == "," else None, (note,) * guessed)


def _workbook_cells(path: Path, content: bytes) -> list[Cells]:
    import openpyxl

    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        if unpacked > MAX_UNPACKED_BYTES:
            raise InputError(
                f"{path} unpacks to {unpacked // 10**6:,} MB, and the limit is "
                f"{MAX_UNPACKED_BYTES // 10**6} MB. Save the sheet with the data as CSV."
            )
        sheets = []
        with warnings.catch_warnings(action="ignore"):  # openpyxl's remarks on styles
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # some programs misstate them
                rows = enumerate(sheet.iter_rows(values_only=True), 1)
                texts = ((line, [*map(clean_text, row)]) for line, row in rows)
                sheets.append(_collect(path, sheet.title, texts, "."))
    except InputError:
        raise
    except Exception as error:  # a damaged archive fails in many ways
        raise InputError(
            f"{path} is not a readable xlsx workbook ({error}). It may be damaged, have a "
            "password, or be a text file with the wrong ending. Save it again as xlsx or CSV."
        ) from error
    return sheets


def _collect(
    path: Path,
    sheet: str | None,
    rows: Iterable[tuple[int, Sequence[str]]],
    decimal: str | None,
    notes: tuple[str, ...] = (),
) -> Cells:
    # One flat list, since a list for each of a million rows would keep the garbage collector busy.
    flat: list[str] = []
    lines, ends = [], []
    for line, row in rows:
        flat += row
        lines.append(line)
        ends.append(len(flat))
        if ends[-1] > MAX_CELLS:
            raise InputError(f"{path} has more than {MAX_CELLS:,} cells, which is the limit.")
    lengths = np.diff([0, *ends]).astype(np.int64)
    code, texts = distinct_texts(*pd.factorize(np.array(flat, dtype=object)))
    column = np.arange(len(flat)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    held = code != texts.index("")
    cell_lines = np.repeat(np.array(lines, dtype=np.int64), lengths)
    return Cells(sheet, cell_lines[held], column[held], code[held], texts, decimal, notes)

"""Leaves out rows: Qualtrics' extra headers, and those that `where` rejects."""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from igmstan._support.text import clean_text, count_of, listing
from igmstan.errors import InputError
from igmstan.selections.reading.cells import ERRORS
from igmstan.selections.reading.names import name_key
from igmstan.selections.reading.sheet import Sheet

# Qualtrics' second header row spells out these two names.
_QUALTRICS_TITLES = {"responseid": "Response ID", "startdate": "Start Date"}


def without_qualtrics_headers(sheet: Sheet) -> Sheet:
    """Below the names Qualtrics writes the questions, and in a CSV file then its own ids."""
    first = sheet.cells.iloc[:2, 0]
    has_ids = any(re.match(r"\{\W*ImportId", text) for text in first)
    ids = np.zeros(len(sheet), dtype=bool)
    if has_ids:
        ids = sheet.parse(sheet.names[0], lambda text: "ImportId" in text, bool)
    extra = ids | np.append(ids[1:], False)
    for name in sheet.with_names(list(_QUALTRICS_TITLES)):
        extra |= sheet.holds(name, [_QUALTRICS_TITLES[name_key(name)]])
    if extra.all():
        raise InputError(f"{sheet.name} has Qualtrics' header but no data.")
    if not extra.any():
        return sheet
    note = f"Skipped Qualtrics' {count_of(extra.sum(), 'extra header row')}."
    return replace(sheet.take(~extra), originals={}).noting(note)


def rows_where(sheet: Sheet, where: Mapping[str, object]) -> Sheet:
    """The rows that have, in each of these columns, its value or one of its values."""
    if not isinstance(where, Mapping):
        raise InputError("where must map columns to values, as in {'phase': 'test'}.")
    kept = np.ones(len(sheet), dtype=bool)
    for name, wanted in where.items():
        column = sheet.named(clean_text(name))
        if sheet.file_column:
            sheet.sound(column)
        if (failed := sheet.holds(column, ERRORS)).any():
            raise sheet.refusal(column, failed, ", so `where` cannot decide. Correct the cell.")
        values = wanted if isinstance(wanted, list | tuple | set) else [wanted]
        held, found = sheet.texts(column), []
        for value in map(clean_text, values):
            if not (alike := [text for text in held if _plain(text) == _plain(value)]):
                raise InputError(f"No row has {value!r} as {column}; it holds {listing(held)}.")
            found += alike
        kept &= sheet.holds(column, found)
    if not kept.any():
        raise InputError(f"No row of {sheet.name} has all the values in `where`.")
    return sheet.take(kept).noting(f"`where` kept {kept.sum():,} of {count_of(len(sheet), 'row')}.")


def _plain(text: str) -> str:
    """Programs write one value as True or TRUE, and as 1 or 1.0."""
    return text.casefold().removesuffix(".0")

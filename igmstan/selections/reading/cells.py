"""What the text of one cell says: a number, yes or no, or nothing."""

import re
import unicodedata

import numpy as np
import pandas as pd

from igmstan._support.text import clean_text

# Stands for a workbook's formula whose value was never stored.
NOT_CALCULATED = "#NOT CALCULATED"
_NO_VALUE = ("", "NA", "N/A", "NaN", "<NA>", "NULL", ".")
BLANKS = frozenset([*_NO_VALUE, *map(str.lower, _NO_VALUE)])
_EXCEL_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!")
ERRORS = frozenset([*_EXCEL_ERRORS, "#CALC!", NOT_CALCULATED])
MISSING = BLANKS | ERRORS
TICKS = frozenset("xX✓✔☑√")
_WORDS = dict.fromkeys(["true", "t", "yes", "y", "on", "checked", "selected"], 1)
_WORDS |= dict.fromkeys(["false", "f", "no", "n", "off", "unchecked", "not selected"], 0)

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_SPACED = re.compile(r"[+-]?\d{1,3}([ '\u2019]\d{3})+([.,]\d+)?")
_EITHER_MARK = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = {
    ".": re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?"),
    ",": re.compile(r"[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?"),
}


class CellError(ValueError):
    """What is wrong with a cell. The message continues the sentence "line 7: p is 'x'"."""


def as_texts(values: np.ndarray | pd.Series) -> pd.Categorical:
    """A column as clean text, with "" for a missing value. Each distinct value is cleaned once."""
    codes, distinct = pd.factorize(values)
    merged, texts = pd.factorize(np.array([*map(clean_text, distinct), ""], dtype=object))
    return pd.Categorical.from_codes(merged[codes], pd.Index(texts, dtype=object))


def is_ambiguous(text: str) -> bool:
    """Whether the mark in a number such as 1.234 could be a decimal or a thousands mark."""
    return bool(_EITHER_MARK.fullmatch(text))


def parse_number(text: str, decimal: str | None = None) -> float | None:
    """The number in a cell, or None. With no `decimal` given, a lone mark is a decimal mark."""
    if text.isascii() and text.isdigit():
        return float(text)
    text = unicodedata.normalize("NFKC", text).replace("\u2212", "-")
    if _SPACED.fullmatch(text):
        text = re.sub(r"[ '\u2019]", "", text)
    for mark, grouped in _GROUPED.items():
        if grouped.fullmatch(text) and (decimal == mark or not is_ambiguous(text)):
            text = text.replace("," if mark == "." else ".", "")
            break
    text = text.replace(",", ".")
    return float(text) if _NUMBER.fullmatch(text) else None


def yes_or_no(text: str) -> int | None:
    """1 or 0, if the cell says that a card was or was not selected."""
    value = _WORDS.get(text.casefold(), parse_number(text))
    return int(value == 1) if value in (0, 1) else None

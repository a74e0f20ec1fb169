"""What a cell says (a number, yes or no, or nothing), and what a column's name means.

Cards are matched by name, never by position.
"""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import pandas as pd

from igmstan._support.text import clean_text
from igmstan.selections.cards import CARDS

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


_LONGEST_NAME = 500
CARD_NAMES = {
    **dict.fromkeys(["p", "ta"], "p"),
    **dict.fromkeys(["notp", "nonp", "fa"], "not_p"),
    **dict.fromkeys(["q", "tc"], "q"),
    **dict.fromkeys(["notq", "nonq", "fc"], "not_q"),
}
_USUAL = {
    "n": "n",
    "condition": "condition",
    **CARD_NAMES,
    **dict.fromkeys(["count", "counts", "freq", "frequency"], "frequency"),
    **dict.fromkeys(["people", "participants"], "frequency"),
    **dict.fromkeys(["chosen", "selected", "selection", "cards"], "chosen"),
    **dict.fromkeys(["chosencards", "selectedcards"], "chosen"),
    **dict.fromkeys(["pattern", "patterns", "answerpattern", "responsepattern"], "pattern"),
    **dict.fromkeys(["card", "face", "cardtype", "cardname"], "card"),
}
_JOINT = re.compile(r" - | ?[\[(]|_+|[\s.:-]|(?<=[a-zA-Z])(?=\d)|(?<=[a-z\d])(?=[A-Z])")
_PATTERN = re.compile(r"[xX]?'?([01]{1,4})(?:\.0)?|.*([01]{4})\D*")


@lru_cache(maxsize=10_000, typed=True)
def name_key(name: str) -> str:
    """A name without its case, spacing and punctuation, and with "not" for ¬, ~ and !."""
    text = unicodedata.normalize("NFKC", clean_text(name)).casefold()
    return re.sub(r"[\s_.\-\u2010-\u2015\u2212]", "", re.sub(r"^[¬~∼!\-\u2212]", "not", text))  # noqa: RUF001


def halves(name: str) -> list[tuple[str, str]]:
    """Every way to read a name as an item and a part: parts at the end first, and long ones."""
    cuts = [(name[: j.start()], name[j.end() :].rstrip("])")) for j in _JOINT.finditer(name)]
    return [half for half in [*cuts, *(cut[::-1] for cut in reversed(cuts))] if all(half)]


@dataclass(frozen=True)
class Naming:
    """The user's names, where they are not the usual ones. `faces` gives each card's role."""

    faces: Mapping[str, str]
    n: str | None = None
    chosen: Sequence[str] = ()

    @cached_property
    def _explicit(self) -> dict[str, str]:
        named = {**self.faces, **dict.fromkeys(self.chosen, "chosen")}
        return {name_key(k): v for k, v in (named | ({self.n: "n"} if self.n else {})).items()}

    def meaning(self, name: str) -> str | None:
        """A card's role, a pattern, or one of the meanings in `_USUAL`."""
        if meaning := self._explicit.get(key := name_key(name)) or _USUAL.get(key):
            return meaning
        pattern = _PATTERN.fullmatch(name)
        return (pattern[1] or pattern[2]).zfill(4) if pattern else None

    def card_in(self, name: str) -> tuple[str, str] | None:
        """The item and the card in a name such as beer_not_p."""
        if len(name) > _LONGEST_NAME:
            return None
        return next((half for half in halves(name) if self.meaning(half[1]) in CARDS), None)

    def meanings(self, names: Sequence[str]) -> list[str | None]:
        """Of a header's columns. A usual name gives way to the one that the user gave."""
        # pandas and R rename the second of two like columns to "p.1".
        plain = [stem if (stem := re.sub(r"\.\d$", "", name)) in names else name for name in names]
        given = [self._explicit.get(name_key(name)) for name in plain]
        settled = {*given, "n" if self.n else None, "chosen" if self.chosen else None}
        return [
            own or (None if meaning in settled else meaning)
            for own, meaning in zip(given, map(self.meaning, plain), strict=True)
        ]

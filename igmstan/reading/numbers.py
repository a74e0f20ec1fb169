"""Numbers as people write them."""

import re
import unicodedata

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_SPACED = re.compile(r"[+-]?\d{1,3}([ '\u2019]\d{3})+([.,]\d+)?")
_EITHER_MARK = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = {
    ".": re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?"),
    ",": re.compile(r"[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?"),
}


def is_ambiguous(text: str) -> bool:
    """Whether the mark in a number such as 1.234 could be a decimal or a thousands mark."""
    return bool(_EITHER_MARK.fullmatch(text))


def parse_number(text: str, decimal: str | None) -> float | None:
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

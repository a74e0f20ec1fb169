"""Values, numbers and lists as text."""

import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

_PLACES = {"r_hat": 3, "ess_bulk": 0, "ess_tail": 0, "df": 0, "g_squared": 1, "chi_squared": 1}


def clean_text(value: object) -> str:
    """A cell as text: unpadded, in one Unicode form, and 12 for a number stored as 12.0."""
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value).strip()
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return "" if value is None else clean_text(str(value))


def count_of(number: int, noun: str) -> str:
    """As in "1 condition" and "1,200 conditions"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listing(items: Sequence[object], most: int = 10) -> str:
    """As in "'a', 'b' and 7 more"."""
    shown = ", ".join(repr(item[:40] if isinstance(item, str) else item) for item in items[:most])
    return f"{shown} and {len(items) - most:,} more" if len(items) > most else shown


def format_p(p_value: float, relation: str = "=") -> str:
    """As in "p = 0.117" and "p < 0.001"."""
    return "p < 0.001" if p_value < 0.001 else f"p {relation} {p_value:.3f}"


def format_table(table: pd.DataFrame) -> pd.DataFrame:
    """Three decimals, or more when an interval is narrow. A missing number is a dash."""
    widths = table["upper"] - table["lower"] if "upper" in table else pd.Series(dtype=float)
    width = widths[widths > 0].min()
    decimals = int(np.clip(np.ceil(1 - np.log10(width)), 3, 9)) if width > 0 else 3

    def as_text(column: pd.Series) -> pd.Series:
        name = str(column.name)
        if name.endswith("p_value"):
            return column.map(lambda p: format_p(p).removeprefix("p = ").removeprefix("p "))
        return column.map(f"{{:.{_PLACES.get(name, decimals)}f}}".format)

    return table.apply(as_text).mask(table.isna(), "-")


def column_names(names: str | Iterable[str]) -> list[str]:
    """One name or several, as a list."""
    return [clean_text(name) for name in ([names] if isinstance(names, str | int) else names)]


def numbered(size: int) -> tuple[str, ...]:
    """Labels from "1" up."""
    return tuple(map(str, range(1, size + 1)))

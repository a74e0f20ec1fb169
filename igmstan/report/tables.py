"""`format_estimates`: a table for a manuscript."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Literal, overload

import numpy as np
import pandas as pd

from igmstan._support.text import column_names
from igmstan.errors import InputError
from igmstan.fits.fit import Fit
from igmstan.options import check_choice, check_whole

Markup = Literal["markdown", "latex", "html"]
MISSING = "–"
_ENDS = ["estimate", "lower", "upper"]
_LATEX_SIGNS = {"−": "$-$", MISSING: "--"}
_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    # At the start of a row, [ or * would be taken for an argument of the \\ before it.
    | {sign: f"{{{sign}}}" for sign in "[]*"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": "$|$"}
    | _LATEX_SIGNS
)


@overload
def format_estimates(
    table: Fit | pd.DataFrame,
    to: None = None,
    *,
    parameters: str | Sequence[str] | None = None,
    decimals: int = 2,
) -> pd.DataFrame: ...
@overload
def format_estimates(
    table: Fit | pd.DataFrame,
    to: Markup,
    *,
    parameters: str | Sequence[str] | None = None,
    decimals: int = 2,
) -> str: ...
def format_estimates(
    table: Fit | pd.DataFrame,
    to: Markup | None = None,
    *,
    parameters: str | Sequence[str] | None = None,
    decimals: int = 2,
) -> pd.DataFrame | str:
    """Estimates with their intervals, as in "0.26 [0.24, 0.27]".

    Args:
        table: a fit, or a table from `summary`, `levels`, `contrasts`, `effects`, `conditions`,
            `group_differences`, `fit_many` or `sensitivity`; also sorted or filtered.
        to: "markdown", "latex" (for the booktabs package) or "html" (which Word opens as a table)
            gives that text, with labels escaped.
        parameters: those to show, in order; by default all.
        decimals: the digits after the point.

    Returns: a table of text, unless `to` is given. Parameters are its columns, or the rows of a
        summary.

    >>> igm.format_estimates(igm.fit_mle([754, 137, 522, 215], 845)).loc["a", "estimate"]
    '0.26 [0.24, 0.27]'
    """
    decimals = check_whole("decimals", decimals, 0, 12)
    if to is not None:
        check_choice("to", to, ("markdown", "latex", "html"))
    long = _long(table.summary() if isinstance(table, Fit) else table)
    texts = [_cell(row, decimals) for row in long[_ENDS].to_numpy(float)]
    index, names = long.index, [*dict.fromkeys(long.index.get_level_values(-1))]
    if index.names[-1] != "parameter":
        if parameters is not None:
            raise InputError("The option `parameters` has no effect on a table without them.")
    elif parameters is not None:
        names = [
            check_choice("parameters", k, names) for k in dict.fromkeys(column_names(parameters))
        ]
        if not names:
            raise InputError("parameters is empty. Name some, or leave it out.")

    if index.nlevels > 1 and index.names[-1] == "parameter":
        rows: dict[Any, dict[str, str]] = {}
        seen = Counter[object]()
        for key, text in zip(index, texts, strict=True):
            # Rows that share a label stay apart, as in `fit_many` of conditions with one name.
            seen[key] += 1
            if key[-1] in names:
                rows.setdefault((*key[:-1], seen[key]), {})[key[-1]] = text
        cells = [[row.get(name, MISSING) for name in names] for row in rows.values()]
        result = pd.DataFrame(cells, _labels((key[:-1] for key in rows), index.names[:-1]), names)
    else:
        result = pd.DataFrame({"estimate": texts}, _labels(_keys(index), index.names))
        result = result if parameters is None else result.loc[names]
    return result if to is None else _marked_up(result, to)


def _long(table: object) -> pd.DataFrame:
    """With a row for each estimate, also from columns such as a, a_lower and a_upper."""
    if isinstance(table, pd.DataFrame) and len(table):
        if set(_ENDS) <= set(table.columns):
            return table
        if names := [k for k in table if {f"{k}_lower", f"{k}_upper"} <= set(table.columns)]:
            numbers = table[[f"{k}{end}" for k in names for end in ("", "_lower", "_upper")]]
            keys = [(*key, name) for key in _keys(table.index) for name in names]
            index = pd.MultiIndex.from_tuples(keys, names=[*table.index.names, "parameter"])
            return pd.DataFrame(numbers.to_numpy(float).reshape(-1, 3), index, _ENDS)
    raise InputError(
        "Give a fit, or a table with rows of estimate, lower and upper, such as that of summary(), "
        "levels(), contrasts() or effects()."
    )


def _keys(index: pd.Index) -> list[tuple[Any, ...]]:
    return [*index] if isinstance(index, pd.MultiIndex) else [(key,) for key in index]


def _cell(numbers: Iterable[float], decimals: int) -> str:
    # The z drops the sign of a number that rounds to zero.
    texts = [MISSING if np.isnan(v) else f"{v:z.{decimals}f}".replace("-", "−") for v in numbers]
    return MISSING if set(texts) == {MISSING} else "{} [{}, {}]".format(*texts)


def _labels(keys: Iterable[tuple[Any, ...]], names: Sequence[Any]) -> pd.Index:
    """A difference's two groups become one label."""
    rows, names = [*keys], [*names]
    if names[-2:] == ["group", "minus"]:
        rows, names = [(*k[:-2], f"{k[-2]} − {k[-1]}") for k in rows], [*names[:-2], "difference"]
    index = pd.MultiIndex.from_tuples(rows, names=names)
    return index if index.nlevels > 1 else index.get_level_values(0)


def _marked_up(table: pd.DataFrame, to: Markup) -> str:
    def label(value: object) -> str:
        text = " ".join(("" if value is None else str(value)).split())
        if to == "markdown":
            return re.sub(r"([\\`*_\[\]<>|&$~^@])", r"\\\1", text)
        return text.translate(_LATEX) if to == "latex" else text

    labels, cells = _keys(table.index), table.to_numpy()
    signs = str.maketrans(_LATEX_SIGNS if to == "latex" else {})
    rows = [
        [*map(label, own), *(text.translate(signs) for text in texts)]
        for own, texts in zip(labels, cells, strict=True)
    ]
    header: list[str] = []
    for name in map(label, [*table.index.names, *table.columns]):
        while name in header:  # pandas needs distinct names, and a predictor may be called b
            name += " "
        header.append(name)
    flat, sides = pd.DataFrame(rows, columns=header), ["left"] * table.index.nlevels
    sides += ["right"] * table.shape[1]
    if to == "markdown":
        return flat.to_markdown(index=False, disable_numparse=True, colalign=sides)
    if to == "latex":
        return flat.to_latex(index=False, escape=False, column_format="".join(k[0] for k in sides))
    # As ASCII, since Word guesses the encoding of a file that declares none.
    return flat.to_html(index=False, border=0).encode("ascii", "xmlcharrefreplace").decode()

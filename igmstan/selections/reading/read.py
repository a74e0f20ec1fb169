"""`read_selections`, and the other forms in which an estimator takes its data."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, cast

import numpy as np
import pandas as pd

from igmstan._support.arrays import ArrayLike
from igmstan._support.text import column_names, count_of
from igmstan.errors import InputError
from igmstan.options import check_choice, refuse_unused
from igmstan.selections.data import Selections, make_selections
from .card_maps import Cards, card_maps
from .columns import Columns, Reading
from .conditions import read_conditions
from .layouts import LAYOUTS, detect_layout
from .reshaping import name_whole_answers, rows_where, stack_items, without_qualtrics_headers
from .sheet import Sheet
from .sources import WORKBOOKS, FileOptions, FilePath, files_of, sheet_from_files, sheet_from_frame
from .spellings import Naming, name_key

Source = FilePath | Sequence[FilePath] | pd.DataFrame
Names = str | Sequence[str]


def read_selections(
    source: Source,
    *,
    by: Names | None = None,
    moderators: Names = (),
    participant: Names | Literal[False] | None = None,
    trial: Names | None = None,
    cards: Cards | None = None,
    cards_by: Names | None = None,
    chosen: Names | None = None,
    n_column: str | None = None,
    layout: str | None = None,
    where: Mapping[str, object] | None = None,
    blank: str | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
    keep_totals: bool = False,
    keep_na: bool = False,
) -> Selections:
    """Read a CSV, TSV or xlsx file, a list or a folder of them, or a DataFrame, as one data set.

    Args:
        source: the file, files, folder or DataFrame.
        by: the columns whose values define the conditions; rows that agree in them are added up.
            By default each row of counts or patterns is a condition, and trials are grouped by
            the column `condition` if there is one.
        moderators: columns that a later analysis needs. Without `by`, trials that differ in them
            become different conditions.
        participant: the column that says who answered, or several that say it together. The
            usual names are found without it; False takes every trial as another person's.
        trial: in the layout "cards", the columns that tell one person's trials apart.
        cards: your column names or card faces, each with its role, as in {"A": "p", …}. Where
            roles vary, a dict of such maps, or a file or DataFrame with a row for each map.
        cards_by: the column whose values are the keys of a dict of maps.
        chosen: the column that lists each trial's chosen cards, or one column for each item.
        n_column: the column with the number of participants, if it is not `n`.
        layout: what a row is, when the columns leave it open: a condition's "counts" or
            "patterns", one of the "trials" or "cards", or an answer with its "frequencies".
        where: keep only the rows with these values, as in {"phase": "test"}.
        blank: what a blank answer means: "none" for no card, or "skip" for no response.
        sheet: the worksheet, when several hold data.
        decimal: "." or ",", when a number such as 1.234 could be read in two ways.
        delimiter, encoding: for a text file, in place of detection.
        keep_totals: accept a row that looks like the sum of others.
        keep_na: take NA in a column of text as a level, and not as a missing value.

    Returns: checked counts for each condition, with any patterns and who gave them.

    >>> trials = pd.DataFrame({"p": [1, 1], "not_p": [0, 0], "q": [1, 0], "not_q": [0, 1]})
    >>> igm.read_selections(trials).counts.tolist()
    [[2, 0, 1, 1]]
    """
    return read_conditions(*open_source(**locals()))


def open_source(source: Source, **options: Any) -> tuple[Sheet, Reading]:
    """The first half of `read_selections`: the table, and how to read it."""
    defaults = read_selections.__kwdefaults__ or {}
    for name in options:
        check_choice("An option for reading", name, defaults)
    given = defaults | options
    for name, choices in {"layout": LAYOUTS, "decimal": ".,", "blank": ("none", "skip")}.items():
        if given[name] is not None:
            check_choice(name, given[name], list(choices))

    def names(option: str) -> Any:
        value = given[option]
        plain = value is None or (value is False and option == "participant")
        return value if plain else column_names(value)

    reading = Reading(
        card_maps(given["cards"], names("cards_by") or ()),
        names("chosen") or (),
        moderators=names("moderators") or (),
        **{name: names(name) for name in ("by", "participant", "trial")},
        **{name: given[name] for name in ("n_column", "layout", "blank", "keep_totals", "keep_na")},
    )
    for_files = {name: given[name] for name in ("sheet", "decimal", "delimiter", "encoding")}
    sheet = without_qualtrics_headers(_sheet_of(source, reading.naming(), for_files))
    sheet = stack_items(sheet, reading)
    if (whole := name_whole_answers(sheet, reading)) is not sheet:
        sheet, reading = whole, replace(reading, cards=card_maps(None, ()))  # the faces are used up
    if given["where"]:
        sheet = rows_where(sheet, given["where"])
    reading = replace(reading, layout=reading.layout or detect_layout(Columns(sheet, reading)))
    _refuse_unused_in_layout(Columns(sheet, reading))
    return sheet, reading


def _sheet_of(source: Source, naming: Naming, options: dict[str, Any]) -> Sheet:
    delimiter = options["delimiter"]
    if delimiter is not None and (not isinstance(delimiter, str) or len(delimiter) != 1):
        raise InputError(f"delimiter is {delimiter!r}, but must be one character, such as ';'.")
    if isinstance(source, pd.DataFrame):
        refuse_unused(read_selections, "on a DataFrame", **options)
        return sheet_from_frame(source)
    sources = [source] if isinstance(source, str | os.PathLike) else source
    if not _is_paths(sources):
        raise InputError(
            "Give the path of a file or a folder, a list of paths, or a DataFrame, not "
            f"{'an empty' if isinstance(source, list) and not source else 'a'} "
            f"{type(source).__name__}."
        )
    paths, notes = files_of(sources)
    name = str(sources[0]) if len(sources) == 1 else f"The set of {count_of(len(paths), 'file')}"
    workbooks = [path.suffix.lower() in WORKBOOKS for path in paths]
    if not any(workbooks):
        refuse_unused(read_selections, f"on {name}, which is no workbook", sheet=options["sheet"])
    if all(workbooks):
        for_text = {key: value for key, value in options.items() if key != "sheet"}
        refuse_unused(read_selections, f"on {name}, which is a workbook", **for_text)
    several = paths != [Path(sources[0]).expanduser()]
    sheet = sheet_from_files(name, paths, naming, FileOptions(**options), several)
    return sheet.noting(f"Read {count_of(len(paths), 'file')}.", *notes, when=several)


def _refuse_unused_in_layout(columns: Columns) -> None:
    reading, layout = columns.reading, columns.reading.layout
    unused: dict[str, object] = {} if layout == "cards" else {"trial": reading.trial}
    if not reading.grouped:
        unused |= {"chosen": reading.chosen or None, "blank": reading.blank}
    if layout == "counts":
        unused["participant"] = reading.participant or None
    if reading.of_trials:
        unused["n_column"] = reading.n_column
    refuse_unused(read_selections, f"on a table of {layout}", **unused)
    faces = reading.cards.faces
    named = columns.sheet.with_names([*map(name_key, faces)])
    if not named and (columns.form != "list" or not reading.grouped):
        refuse_unused(read_selections, "when no column has its names", cards=faces or None)


type Data = Selections | Source | Mapping[str, ArrayLike] | ArrayLike


def as_selections(data: Data, n: ArrayLike | None, moderators: Sequence[str] = ()) -> Selections:
    """Selections from any of those forms. `moderators` are columns that the caller will need."""
    if isinstance(data, Selections | str | os.PathLike) or (n is None and _is_paths(data)):
        if n is not None:
            raise InputError("These data already have their n. Leave n out; options go by keyword.")
        if isinstance(data, Selections):
            return data.counted_as(Selections).split(moderators)
        return read_selections(cast(Source, data), moderators=moderators)
    # Named counts are matched by name: their order may not be ours.
    if isinstance(data, Mapping) or (isinstance(data, pd.Series) and data.index.dtype.kind == "O"):
        try:
            data = pd.DataFrame({name: np.ravel(values) for name, values in data.items()})
        except ValueError as error:
            raise InputError(f"Each card needs a count for each condition: {error}") from error
    if isinstance(data, pd.DataFrame) and data.columns.dtype.kind not in "iu":
        if n is None:
            return read_selections(data, moderators=moderators)
        if "n" in data or np.shape(n) not in ((), (len(data),)):
            raise InputError("Give n once, with one value or a value for each row of the table.")
        return read_selections(data.assign(n=np.asarray(n)), layout="counts")
    if n is None:
        raise InputError(
            "Counts need n, the number of participants, as in fit_mle([754, 137, 522, 215], 845)."
        )
    return make_selections(cast(ArrayLike, data), n)


def _is_paths(source: object) -> bool:
    """Whether this is a list of files' paths."""
    is_list = isinstance(source, list | tuple) and len(source) > 0
    return is_list and all(isinstance(item, str | os.PathLike) for item in source)  # type: ignore[attr-defined]

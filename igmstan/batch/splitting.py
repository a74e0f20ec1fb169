"""From a long table or a folder of files to data sets. A bad one is kept, with its reason."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from igmstan._support.arrays import Ints
from igmstan._support.messages import announce
from igmstan._support.text import clean_text
from igmstan.errors import InputError, RowError, UnusedOptionError
from igmstan.options import unused_options_allowed
from igmstan.selections.cards import CARDS, PATTERNS, Participants
from igmstan.selections.data import Selections
from igmstan.selections.reading.columns import Columns, Reading
from igmstan.selections.reading.conditions import read_conditions
from igmstan.selections.reading.read import open_source, read_selections
from igmstan.selections.reading.sheet import Sheet
from igmstan.selections.reading.sources import files_in
from igmstan.selections.reading.spellings import parse_number

Source = Selections | pd.DataFrame | str | os.PathLike[str]
# A moderator may be a number in one data set and text in another, so each kind has its column.
_NUMBERS, _TEXTS = "column:", "text:"


@dataclass(frozen=True)
class Needs:
    """The columns that the fits will use.

    Attributes:
        moderators: those that the reader groups trials by.
        formula: for a fit with a formula, its columns, by which conditions are split afterwards.
        truths: whether to keep every column whose name starts with `true_`.
    """

    moderators: Sequence[str]
    formula: Sequence[str] | None = None
    truths: bool = False

    def arranged(self, data: Selections) -> Selections:
        """Split as the estimator would, since a plan keeps no single trials."""
        names = [k for k in self.formula or () if k in self.moderators or not data.names_people(k)]
        data = data.split(names)
        present = {str(name).casefold() for name in data.columns}
        for name in names:
            if name.casefold() not in present:
                data.column(name)  # refuses any but the conditions' labels
        return data

    def kept(self, data: Selections) -> list[str]:
        names = [*self.moderators]
        if self.formula is not None:
            names += [*self.formula, *(data.grouped_by or ())]
        wanted = {name.casefold() for name in names}
        truths = [k for k in data.columns if self.truths and str(k).startswith("true_")]
        return [k for k in data.columns.columns if str(k).casefold() in wanted or k in truths]


@dataclass(frozen=True)
class DataSets:
    """Data sets as flat tables.

    Attributes:
        index: a row for each: `dataset`, its `start` and `stop` in `rows`, any `problem`, and
            its `origin`: what else decides its formula, as JSON.
        rows: a row for each condition.
        answers: where people are named, how many `times` each `person` gave each `pattern`, in
            order of the condition's `row`. `place` is where the person first did so in that row.
    """

    index: pd.DataFrame
    rows: pd.DataFrame
    answers: pd.DataFrame = field(default_factory=lambda: _answers([], np.empty(0, np.int64)))

    def alike(self, numbers: pd.Index) -> list[Ints]:
        """Data sets apart by whether they have patterns and people, as files in a folder may."""
        index = self.index.loc[numbers]
        patterned = self.rows.iloc[index["start"]].filter(PATTERNS).notna().any(axis=1).to_numpy()
        first, last = np.searchsorted(self.answers["row"], [index["start"], index["stop"]])
        kind = 1 * patterned + (last > first)
        return [numbers.to_numpy()[kind == each] for each in np.unique(kind)]

    @property
    def has_patterns(self) -> bool:
        return PATTERNS[0] in self.rows

    @property
    def has_truths(self) -> bool:
        return any(str(name).partition(":")[2].startswith("true_") for name in self.rows)

    def moderator_kinds(self, moderators: Sequence[str], factors: Sequence[str]) -> set[str]:
        """Whether some data set has a "factor" among these, and whether some has a "numeric"."""
        stored, kinds = {str(name).casefold() for name in self.rows}, set()
        for name in moderators:
            numeric = name not in factors and f"{_NUMBERS}{name}".casefold() in stored
            if numeric:
                kinds.add("numeric")
            if not numeric or f"{_TEXTS}{name}".casefold() in stored:
                kinds.add("factor")
        return kinds

    def selections(self, numbers: Sequence[int] | Ints) -> tuple[Selections, Ints]:
        """The conditions of data sets that are alike and in order, and where each set starts."""
        first, last = (self.index[name].to_numpy()[numbers] for name in ("start", "stop"))
        starts = np.cumsum(last - first) - (last - first)
        places = np.arange((last - first).sum()) + (first - starts).repeat(last - first)
        rows = self.rows.iloc[places].reset_index(drop=True)
        answers = self.answers[slice(*np.searchsorted(self.answers["row"], [first[0], last[-1]]))]
        answers, who = answers[answers["row"].isin(places)], None
        # Plans before format 3 have no origin and no places.
        origin = json.loads(self.index["origin"][numbers[0]]) if "origin" in self.index else {}
        if len(answers):
            answers = answers.sort_values("place", kind="stable") if origin else answers
            person, names = pd.factorize(answers["person"])
            row, pattern, times = (answers[name].to_numpy() for name in ("row", "pattern", "times"))
            named = names.tolist(), origin.get("person", "")
            who = Participants.of(places.searchsorted(row), person, pattern, times, *named)
        others = rows.filter(regex=f"^({_NUMBERS}|{_TEXTS})").dropna(axis=1, how="all")
        others = others.rename(columns=lambda name: name.partition(":")[2])
        if who and origin.get("participant_is_other") and "participant" not in others:
            others["participant"] = np.nan  # so that the name does not come to stand for people
        patterns = rows.filter(PATTERNS).dropna(axis=1)
        data = Selections(
            rows[list(CARDS)].to_numpy(np.int64),
            rows["n"].to_numpy(np.int64),
            tuple(rows["condition"]),
            others,
            patterns.to_numpy(np.int64) if patterns.size else None,
            "patterns" if patterns.size else "counts",
            participants=who,
            grouped_by=None if (by := origin.get("grouped_by")) is None else tuple(by),
        )
        return data, starts


def is_folder(source: Source) -> bool:
    """Whether each data set has a file of its own."""
    return isinstance(source, str | os.PathLike) and Path(source).expanduser().is_dir()


def read_datasets(
    source: Source, column: str, needed: Needs, reading: Mapping[str, Any]
) -> DataSets:
    """`reading` goes to `read_selections`."""
    if isinstance(source, Selections):
        source = needed.arranged(source.split([column]))
        names = np.array([*map(clean_text, source.column(column))], dtype=object)
        return _assemble(list(dict.fromkeys(names)), [(source, names)], {}, needed)
    if not isinstance(source, pd.DataFrame) and is_folder(source):
        return _from_folder(Path(source).expanduser(), needed, reading)

    sheet, how = open_source(source, moderators=needed.moderators, **reading)
    ids, *_ = map(sheet.named, [column, *needed.moderators])
    if (blank := sheet.holds(ids, [""])).any():
        raise sheet.refusal(ids, blank, ". Name the data set on every row.")
    number, names = sheet.groups([ids])[0], np.array(sheet.texts(ids), dtype=object)
    by = None if how.by is None else [*how.by, ids]
    marking = Columns(sheet, how).marking if how.grouped else None
    how = replace(how, by=by, moderators=[*how.moderators, ids], within=ids, marking=marking)
    problems: dict[str, str] = {}
    parts = []
    for part in _readable_parts(sheet, how, needed, number, names, problems):
        parts.append((part, part.columns[ids].to_numpy(object)))
    _announce_notes(parts)
    return _assemble(list(names), parts, problems, needed)


def _readable_parts(
    sheet: Sheet,
    how: Reading,
    needed: Needs,
    number: np.ndarray,
    names: np.ndarray,
    problems: dict[str, str],
) -> Iterator[Selections]:
    """Read all at once. On an error or a doubt read each half by itself, down to one data set."""
    low, high = number.min(), number.max()
    try:
        part = needed.arranged(read_conditions(sheet, how))
        used = dict.fromkeys([*map(sheet.named, how.moderators), *needed.kept(part)])
        moderators = [name for name in used if name != how.within]
        if low == high or not _numbers_among_text(part, moderators):
            yield part
            return
    except RowError as error:
        if low == high:
            problems[names[low]] = str(error)
            return
    for half in (number <= (low + high) // 2, number > (low + high) // 2):
        rows = np.flatnonzero(half)
        yield from _readable_parts(sheet.take(rows), how, needed, number[rows], names, problems)


def _numbers_among_text(data: Selections, names: list[str]) -> bool:
    """Whether one data set's text may have turned the others' numeric moderator into a factor."""
    texts = data.columns.filter(names).select_dtypes(exclude="number").to_numpy().ravel()
    return any(parse_number(clean_text(text), None) is not None for text in pd.unique(texts))


def _from_folder(folder: Path, needed: Needs, reading: Mapping[str, Any]) -> DataSets:
    files, notes = files_in(folder)
    for note in notes:
        announce(note)
    parts, problems, unused = [], {}, []
    for path in files:
        try:
            try:
                data = read_selections(path, moderators=needed.moderators, **reading)
            except UnusedOptionError as error:
                # An option for text files may serve a folder that holds workbooks too.
                unused.append(error)
                with unused_options_allowed():
                    data = read_selections(path, moderators=needed.moderators, **reading)
            data = needed.arranged(data)
            parts.append((data, np.full(len(data), path.name, dtype=object)))
        except InputError as error:
            problems[path.name] = str(error).replace(str(path), path.name)
    if len(unused) == len(files) and len({error.option for error in unused}) == 1:
        raise unused[0]
    _announce_notes(parts)
    return _assemble([path.name for path in files], parts, problems, needed)


def _announce_notes(parts: list[tuple[Selections, np.ndarray]]) -> None:
    for note in dict.fromkeys(note for data, _ in parts for note in data.notes):
        announce(note)


def _assemble(
    names: list[str],
    parts: list[tuple[Selections, np.ndarray]],
    problems: dict[str, str],
    needed: Needs,
) -> DataSets:
    empty = pd.DataFrame(columns=["condition", "n", *CARDS])
    rows = pd.concat([_flat(data, needed) for data, _ in parts] or [empty], ignore_index=True)
    for name in rows.columns[rows.dtypes == "object"]:
        rows[name] = rows[name].map(clean_text, na_action="ignore").astype("string")
    owner = pd.Index(names).get_indexer(pd.Index(np.concatenate([[], *(own for _, own in parts)])))
    sizes = np.bincount(owner, minlength=len(names))
    stops = np.cumsum(sizes)
    index = pd.DataFrame({"dataset": names, "start": stops - sizes, "stop": stops})
    index["problem"] = [
        problems.get(name, "" if size else "Every answer is blank.")
        for name, size in zip(names, sizes, strict=True)
    ]
    origins = {
        name: text for data, own in parts for text in [_origin(data, needed)] for name in set(own)
    }
    index["origin"] = [origins.get(name, "{}") for name in names]
    order = np.argsort(owner, kind="stable")
    answers = _answers([data for data, _ in parts], np.argsort(order))
    return DataSets(index, rows.iloc[order].reset_index(drop=True), answers)


def _origin(data: Selections, needed: Needs) -> str:
    """Pooled fits take no notice of it."""
    if needed.formula is None:
        return "{}"
    origin: dict[str, object] = {"grouped_by": data.grouped_by}
    if who := data.participants:
        origin |= {
            "person": who.column,
            "participant_is_other": not data.names_people("participant"),
        }
    return json.dumps(origin)


def _answers(parts: list[Selections], place: Ints) -> pd.DataFrame:
    """`place` has the row that each condition of the parts ends up in."""
    kinds = {"row": "int64", "person": "string", "pattern": "int64", "times": "int64"}
    kinds["place"] = "int64"
    tables, start = [pd.DataFrame(columns=list(kinds)).astype(kinds)], 0
    for data in parts:
        if who := data.participants:
            condition, person, pattern, times = who.canonical().T
            rank, size = np.argsort(np.argsort(who.names))[who.person], len(who.names)
            pairs, first = np.unique(who.condition * size + rank, return_index=True)
            columns = [place[start + condition], np.sort(who.names)[person], pattern, times]
            columns.append(first[pairs.searchsorted(condition * size + person)])
            tables.append(pd.DataFrame(dict(zip(kinds, columns, strict=True))).astype(kinds))
        start += len(data)
    return pd.concat(tables).sort_values("row", kind="stable").reset_index(drop=True)


def _flat(data: Selections, needed: Needs) -> pd.DataFrame:
    others = data.columns[needed.kept(data)]
    names = [(_NUMBERS if v.dtype.kind in "iuf" else _TEXTS) + str(k) for k, v in others.items()]
    tables = [replace(data, columns=others.set_axis(names, axis=1), participants=None).to_frame()]
    if data.patterns is not None:
        tables.append(pd.DataFrame(data.patterns, columns=list(PATTERNS)))
    return pd.concat(tables, axis=1)

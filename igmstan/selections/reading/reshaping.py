"""Brings a sheet to a row for each answer: drops extra rows, and stacks or renames columns."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np
from pandas.api.types import union_categoricals

from igmstan._support.text import clean_text, count_of, listing
from igmstan.errors import InputError
from igmstan.selections.cards import CARDS, PATTERNS
from .columns import Columns, Reading
from .grids import check_size
from .lists import answer_in
from .sheet import ITEM, Sheet
from .spellings import ERRORS, CellError, as_texts, halves, name_key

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


# For each item, the column that holds each part of it.
Blocks = dict[str, dict[str, str]]


def stack_items(sheet: Sheet, reading: Reading) -> Sheet:
    """Turn abs_p … beer_not_q into a row for each item. Other sheets stay as they are."""
    blocks = _blocks(Columns(sheet, reading))
    if len(blocks) < 2:
        renamed = {name: part for block in blocks.values() for part, name in block.items()}
        return _renamed(sheet, renamed) if renamed else sheet
    if sheet.with_names([ITEM]):
        raise InputError(f"{sheet.name} has a block of columns for each item. Rename `{ITEM}`.")
    used = {name for block in blocks.values() for name in block.values()}
    for part, names in _further_parts(sheet, blocks, used).items():
        used |= set(names.values())
        for item, name in names.items():
            blocks[item][part] = name

    parts = dict.fromkeys(part for block in blocks.values() for part in block)
    shared = sheet.cells.drop(columns=[*used, *parts], errors="ignore")
    check_size(sheet.name, len(sheet) * len(blocks) * (len(parts) + shared.shape[1]))
    row, block = np.divmod(np.arange(len(sheet) * len(blocks)), len(blocks))
    absent = as_texts(np.full(len(sheet), "", dtype=object))
    stacked = {ITEM: as_texts(np.array(list(blocks), dtype=object))[block]}
    for part in parts:
        pieces = [sheet.cells[own[part]] if part in own else absent for own in blocks.values()]
        stacked[part] = union_categoricals(pieces)[block * len(sheet) + row]
    return replace(
        sheet.noting(f"Each row was read as one for each item: {listing(list(blocks))}."),
        cells=shared.iloc[row].assign(**stacked),
        originals={name: own for name, own in sheet.originals.items() if name in shared},
        flaws=_flaws_of(sheet, {name: part for b in blocks.values() for part, name in b.items()}),
        stacked=True,
    )


def _flaws_of(sheet: Sheet, new_names: dict[str, str]) -> dict[str, str]:
    return {new_names.get(name, name): flaw for name, flaw in sheet.flaws.items()}


def _renamed(sheet: Sheet, names: dict[str, str]) -> Sheet:
    return replace(sheet, cells=sheet.cells.rename(columns=names), flaws=_flaws_of(sheet, names))


def _blocks(columns: Columns) -> Blocks:
    sheet, reading = columns.sheet, columns.reading
    naming, faces = reading.naming(), reading.cards.faces
    if len(reading.chosen) > 1:
        return {name: {reading.chosen[0]: sheet.named(name)} for name in reading.chosen}

    def part_named(name: str) -> str:
        """One name for a card in all blocks. With several maps, its role is not yet known."""
        if reading.cards.by:
            return next((face for face in faces if name_key(face) == name_key(name)), name)
        role = str(naming.meaning(name))
        return next((face for face in faces if faces[face] == role), role)

    cards: Blocks = {}
    lists: Blocks = {}
    mapped = [name for name in columns.all(CARDS) if name_key(name) in map(name_key, faces)]
    if len(mapped) > len(CARDS) and not reading.cards.by and not reading.chosen:
        # The user has given a role to each of Q1_1 … Q2_4.
        for name in mapped:
            stems = [item for item, _ in halves(name) if name.startswith(item)]
            cards.setdefault(max(stems, key=len, default=name), {})[part_named(name)] = name
    elif columns.form != "patterns" and not columns.has("chosen") and not columns.has("pattern"):
        for name in (name for name in sheet.names if name not in columns.all(CARDS)):
            if not reading.chosen and (half := naming.card_in(name)):
                block = cards.setdefault(half[0], {})
                if block.setdefault(part_named(half[1]), name) != name and columns.form == "list":
                    raise InputError(f"{sheet.name} has two columns for {half[1]} in {half[0]!r}.")
            for item, part in halves(name):
                if (meaning := naming.meaning(part)) in ("chosen", "pattern"):
                    lists.setdefault(item, {})[next(iter(reading.chosen), meaning)] = name
        if columns.form == "cards":
            _refuse_unnamed_block(columns, cards)
            return {}
    whole = {item: block for item, block in cards.items() if len(block) >= len(CARDS)}
    for item, block in cards.items():
        if whole and item not in whole and len(block) > 1:
            raise InputError(
                f"{sheet.name} has only {listing(list(block.values()))} for the item {item!r}. "
                "Each item needs a column for all four cards."
            )
    return whole or (lists if len(lists) > 1 else {})


def _refuse_unnamed_block(columns: Columns, blocks: Blocks) -> None:
    """The plain cards may be the answer itself, or only the first of several items."""
    for block in () if columns.reading.cards.faces else blocks.values():
        names = list(block.values())
        if len(names) == len(CARDS) and all(columns.marks(name).all() for name in names):
            raise InputError(
                f"{columns.sheet.name} has {listing(names)} beside the plain cards. If those are "
                "another item's, give the plain ones an item's name too. If not, name the plain "
                "ones in the option `cards`."
            )


def _further_parts(sheet: Sheet, blocks: Blocks, used: set[str]) -> Blocks:
    """Such as abs_rt and beer_rt: for each part that every item has, the items' columns."""
    found: Blocks = {}
    for name in sheet.names:
        for item, part in halves(name):
            if item in blocks and name not in used and part != ITEM:
                found.setdefault(part, {})[item] = name
    return {part: names for part, names in found.items() if len(names) == len(blocks)}


def name_whole_answers(sheet: Sheet, reading: Reading) -> Sheet:
    """Give columns such as p, p_q and p_notq, which count whole answers, their patterns' names."""
    columns, answers = Columns(sheet, reading), {}
    settled = sheet.stacked or columns.lists or columns.form == "patterns"
    if settled or reading.layout not in (None, "patterns"):
        return sheet
    for name in sheet.names:
        with suppress(CellError):
            if (answer := answer_in(name, reading.cards.faces)) >= 0:
                answers[name] = PATTERNS[answer]
    several = [name for name, pattern in answers.items() if pattern.count("1") > 1]
    four_cards = len(columns.all(CARDS)) == len(CARDS)
    if len(several) < (2 if four_cards else 1):
        return sheet
    if four_cards and all(columns.marks(name).all() for name in answers):
        return sheet  # trials, with columns that score them
    if missing := len(PATTERNS) - len(set(answers.values())):
        otherwise = " If these hold each card's count, give the option `layout` as 'counts'."
        raise InputError(
            f"In {sheet.name} the columns {listing(list(answers), 16)} are whole answers, and "
            f"{missing} of the 16 are missing. Without the people who gave those, the counts would "
            f"be biased. Give all 16, or each card's count and n.{otherwise if four_cards else ''}"
        )
    if len(answers) > len(PATTERNS):
        raise InputError(f"{sheet.name} has two columns for one answer. Remove one of them.")
    return _renamed(sheet, answers)

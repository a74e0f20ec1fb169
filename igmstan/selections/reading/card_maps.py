"""The option `cards`: which face has which role, on all rows or by the value of a column."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from igmstan._support.text import clean_text, listing
from igmstan.errors import InputError
from igmstan.selections.cards import CARDS
from .sheet import Sheet
from .sources import FileOptions, FilePath, sheet_from_files, sheet_from_frame
from .spellings import CARD_NAMES, Naming, name_key

Faces = Mapping[str, str]
Cards = Mapping[Any, Any] | pd.DataFrame | FilePath
_EXAMPLE = "such as {'A': 'p', 'K': 'not_p', '2': 'q', '7': 'not_q'}"
_MOST_RULES = 100


@dataclass(frozen=True)
class CardMaps:
    """A map from faces to roles for each combination of values in the columns `by`."""

    by: Sequence[str]
    maps: Mapping[tuple[str, ...], Faces]

    @cached_property
    def faces(self) -> Faces:
        """Every face, with one of its roles."""
        return {face: role for own in self.maps.values() for face, role in own.items()}

    def read(self, sheet: Sheet, reader: Callable[[Sheet, Faces], np.ndarray]) -> np.ndarray:
        """Give `reader` the rows of each map, and put its results in the order of the rows."""
        if not self.by:
            return reader(sheet, self.faces)
        by = [*map(sheet.named, self.by)]
        group, first = sheet.groups(by)
        kinds: dict[tuple[tuple[str, str], ...], list[int]] = {}
        for number, values in enumerate(sheet.cells[by].iloc[first].itertuples(False, None)):
            if (key := _key(values)) not in self.maps:
                known = listing([" / ".join(values) for values in self.maps])
                problem = f", which has no map in `cards`. There are maps for {known}."
                raise sheet.refusal(by[-1], group == number, problem)
            kinds.setdefault(tuple(self.maps[key].items()), []).append(number)
        rows = [np.flatnonzero(np.isin(group, numbers)) for numbers in kinds.values()]
        parts = [reader(sheet.take(own), dict(kind)) for own, kind in zip(rows, kinds, strict=True)]
        return np.concatenate(parts)[np.argsort(np.concatenate(rows), kind="stable")]

    def refuse_negated_rules(self, sheet: Sheet, names: Sequence[str]) -> None:
        """One map cannot be right for both "if E then 4" and "if E then not 4"."""
        for name in names if self.faces and not self.by else ():
            if not re.search("rule|condition|item", name_key(name)):
                continue
            rules = sheet.texts(name)[:_MOST_RULES]
            for face in self.faces:
                mention = re.compile(rf"(\bno[tn]?[ -](?:an? )?|[¬~])?\b{re.escape(face)}\b")
                kinds = {bool(found[1]): rule for rule in rules if (found := mention.search(rule))}
                if len(kinds) == 2:
                    raise InputError(
                        f"In {sheet.name}, {name} has both {kinds[False]!r} and {kinds[True]!r}, "
                        f"so the role of {face!r} differs between them. Give `cards` a map for "
                        f"each {name}: a small file with the columns {name}, {', '.join(CARDS)}, "
                        "or in Python a dict of maps, with `cards_by`."
                    )


def card_maps(cards: Cards | None, by: Sequence[str]) -> CardMaps:
    """Check the options `cards` and `cards_by`."""
    nested = isinstance(cards, Mapping) and any(isinstance(own, Mapping) for own in cards.values())
    if nested != bool(by):
        raise InputError(
            "`cards_by` and a dict of maps go together, as in cards_by='rule' with "
            "cards={'if E then 4': {'E': 'p', …}, …}. A table of maps names its own columns."
        )
    if isinstance(cards, pd.DataFrame):
        return _from_table(sheet_from_frame(cards))
    if isinstance(cards, str | os.PathLike):
        path = Path(cards).expanduser()
        return _from_table(sheet_from_files(str(path), [path], Naming({}), FileOptions(), False))
    if not cards or not nested:
        return CardMaps((), {(): _checked({} if cards is None else cards)})
    keys = [key if isinstance(key, tuple) else (key,) for key in cards]
    pairs = zip(keys, cards.values(), strict=True)
    return CardMaps(by, {_key(key): _checked(own) for key, own in pairs})


def _key(values: Sequence[object]) -> tuple[str, ...]:
    return tuple(" ".join(clean_text(value).split()) for value in values)


def _checked(faces: object) -> Faces:
    if not isinstance(faces, Mapping):
        raise InputError(f"cards must map your names to roles, {_EXAMPLE}.")
    for name, role in faces.items():
        if name_key(str(role)) not in CARD_NAMES:
            raise InputError(
                f"cards gives {name!r} the role {role!r}, but the roles are {', '.join(CARDS)}. "
                f"Your name comes first and the role second, {_EXAMPLE}."
            )
    return {clean_text(name): CARD_NAMES[name_key(role)] for name, role in faces.items()}


def _from_table(table: Sheet) -> CardMaps:
    roles = {name: CARD_NAMES[name_key(name)] for name in table.with_names(list(CARD_NAMES))}
    if sorted(roles.values()) != sorted(CARDS):
        raise InputError(
            f"{table.name} has the columns {listing(table.names)}, but a table of cards needs "
            f"{', '.join(CARDS)} with the faces, beside the data's column that they vary by."
        )
    by = [name for name in table.names if name not in roles]
    maps: dict[tuple[str, ...], Faces] = {}
    for number, row in enumerate(table.cells.to_dict("records")):
        key, faces = _key([row[name] for name in by]), {row[name]: r for name, r in roles.items()}
        if len(faces) < len(CARDS) or "" in faces or maps.setdefault(key, faces) != faces:
            raise InputError(
                f"{table.name_row(number)} needs four different faces, and no other row may give "
                f"different ones for the same {' and '.join(by) or 'data'}."
            )
    return CardMaps(by, maps)

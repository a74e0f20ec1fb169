"""Each trial's answer as a number from 0 to 15, whose binary digits are p, not-p, q, not-q."""

import json
import re
from collections.abc import Mapping, Sequence

import numpy as np

from igmstan.arrays import Ints
from igmstan.errors import InputError
from igmstan.parameters import CARDS
from igmstan.reading.cells import clean_text
from igmstan.reading.headers import card_roles
from igmstan.reading.numbers import parse_number
from igmstan.reading.sheet import Column, Sheet

_WORDS = dict.fromkeys(["true", "t", "yes", "y"], 1) | dict.fromkeys(["false", "f", "no", "n"], 0)
_BITS = {card: 8 >> position for position, card in enumerate(CARDS)}


def _selected(text: str) -> int | None:
    value = _WORDS.get(text.casefold(), parse_number(text, None))
    return int(value) if value in (0, 1) and value is not None else None


def is_yes_or_no(column: Column) -> bool:
    """Whether every cell that holds something says that a card was or was not selected."""
    texts = (column.texts[code] for code in column.used)
    return all(_selected(text) is not None for text in texts if text)


def answers_from_cards(sheet: Sheet, cards: Sequence[Column]) -> Ints:
    """From a column for each card."""
    answers = np.zeros(len(sheet), dtype=np.int64)
    for column, bit in zip(cards, _BITS.values(), strict=True):
        lookup = np.zeros(len(column.texts), dtype=np.int64)
        for code in column.used:
            if (selected := _selected(column.texts[code])) is None:
                advice = "Fill in the response, or remove the row."
                if parse_number(column.texts[code], None):
                    advice = (
                        "Remove a totals row. If the rows are conditions, give counts of people "
                        "and a column n (the option `n_column` names another)."
                    )
                raise sheet.refusal(
                    column, code, f", but a trial takes 0/1, TRUE/FALSE or yes/no. {advice}"
                )
            lookup[code] = selected * bit
        answers += lookup[column.codes]
    return answers


def answers_from_list(sheet: Sheet, column: Column, faces: Mapping[str, str]) -> Ints:
    """From one column that lists the chosen cards."""
    if faces and (absent := [card for card in CARDS if card not in faces.values()]):
        raise InputError(f"cards has no face for {', '.join(absent)}. Give all four cards a face.")
    lookup = np.zeros(len(column.texts), dtype=np.int64)
    for code in column.used:
        if not column.texts[code]:
            advice = "Remove the row, or write 'none' if no card was chosen."
            raise sheet.refusal(column, code, f". {advice}")
        for face in _listed(column.texts[code], faces):
            if (role := _role(face, faces)) is None:
                raise sheet.refusal(
                    column,
                    code,
                    f", and {face!r} is not a known card. Give the option `cards` every face with "
                    "its role, such as A=p, K=not_p, 2=q, 7=not_q.",
                )
            if lookup[code] & _BITS[role]:
                raise sheet.refusal(column, code, f", which lists {role} twice. Correct the cell.")
            lookup[code] += _BITS[role]
    return lookup[column.codes]


def _role(face: str, faces: Mapping[str, str]) -> str | None:
    if not faces:
        try:
            return card_roles({face: face})[face]
        except InputError:
            return None
    alike = {role for name, role in faces.items() if name.casefold() == face.casefold()}
    return faces.get(face) or (alike.pop() if len(alike) == 1 else None)


def _listed(text: str, faces: Mapping[str, str]) -> list[str]:
    if _role(text, faces):
        return [text]
    if text.casefold() == "none":
        return []
    if text.startswith("[") and text.endswith("]"):
        try:
            return [*map(clean_text, json.loads(text))]
        except ValueError:
            text = re.sub(r"['\"]", "", text[1:-1])  # as Python prints a list
    parts = [part.strip() for part in re.split(r"[,;|]", text) if part.strip()]
    return [face for part in parts for face in ([part] if _role(part, faces) else part.split())]

"""A whole answer in one cell, as a number from 0 to 15 whose bits are p, not-p, q, not-q."""

import ast
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from igmstan._support.text import clean_text
from igmstan.selections.cards import CARDS
from .spellings import BLANKS, CARD_NAMES, CellError, name_key, yes_or_no

BLANK = -1
_MOST_BRACKETS = 100
BITS = {card: 8 >> position for position, card in enumerate(CARDS)}
# As Python, NumPy and R print a collection.
_WRAPPED = re.compile(r"(?:frozenset\()?(?:set|list|c|character)?[\[{(](.*?)[\]})]\)?", re.DOTALL)
_SEPARATORS = re.compile(r"[,;|+&/\n]|\band\b")
_DIGITS = re.compile(r"[xX']?([01]{1,4})(?:[.,]0+)?|\W*([01](?:\W+[01]){3})\W*")


def role_of(face: str, faces: Mapping[str, str]) -> str | None:
    """With no `faces` given, the cards go by their usual names."""
    if not faces:
        return CARD_NAMES.get(name_key(face))
    alike = {role for name, role in faces.items() if name.casefold() == face.casefold()}
    return faces.get(face) or (alike.pop() if len(alike) == 1 else None)


def digits_in(text: str) -> str:
    """The digits of a pattern such as 1010 or [1, 0, 1, 0], of which leading zeros may be lost."""
    found = _DIGITS.fullmatch(text)
    return re.sub(r"\D", "", found[1] or found[2]) if found else ""


def answer_in(text: str, faces: Mapping[str, str]) -> int:
    """The answer that a list of cards gives, or BLANK."""
    if text in BLANKS and not role_of(text, faces):
        if text.isalpha() and any(_readings(text, faces)):
            raise CellError(", which may be cards or a missing answer. Separate the cards.")
        return BLANK
    roles = _roles_in(text, faces)
    for role in roles:
        if roles.count(role) > 1:
            raise CellError(
                f", which lists {role} twice. Correct it: a second click may undo the first."
            )
    return sum(BITS[role] for role in roles)


def _roles_in(value: object, faces: Mapping[str, str]) -> list[str]:
    if isinstance(value, dict):
        return _roles_in(_chosen_in(value, faces), faces)
    if isinstance(value, list):
        return [role for item in value for role in _roles_in(item, faces)]
    text = clean_text(value)
    if role := role_of(text, faces):
        return [role]
    if text.casefold() in ("none", "character(0)"):
        return []
    if wrapped := _WRAPPED.fullmatch(text):
        return _roles_in(_unwrapped(text, wrapped[1]), faces)
    parts = [part.strip() for part in _SEPARATORS.split(text) if part.strip()]
    words = [word for part in parts for word in ([part] if role_of(part, faces) else part.split())]
    roles = [role_of(word, faces) for word in words]
    if roles and all(roles):
        return [*filter(None, roles)]
    readings = {tuple(sorted(reading)) for reading in _readings(text, faces) if reading}
    if len(readings) == 1:
        return [*readings.pop()]
    if readings:
        raise CellError(", which can be split into cards in several ways. Put commas between them.")
    unknown = words[roles.index(None)] if roles else text
    raise CellError(
        f", and {unknown[:60]!r} is not a known card. Give the option `cards` every face with its "
        "role, such as A=p, K=not_p, 2=q, 7=not_q. If the row is no trial, select the trials with "
        "the option `where`."
    )


def _unwrapped(text: str, inside: str) -> object:
    """JSON, a dict as Python prints it, or else the text between the brackets."""
    if sum(map(text.count, "[{(")) > _MOST_BRACKETS:
        raise CellError(", which is not a list of cards.")
    for parse in (json.loads, ast.literal_eval) if ":" in inside else (json.loads,):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(text)
    return re.sub(r"['\"]", " ", inside).strip(" ,") or []


def _chosen_in(record: dict[object, object], faces: Mapping[str, str]) -> object:
    """From {"value": "E", "checked": true}, {"E": true, "K": false} or jsPsych's {"Q0": ["E"]}."""
    marks = {clean_text(key): yes_or_no(clean_text(value)) for key, value in record.items()}
    if "value" in record and marks.get("checked") is not None:
        return [record["value"]] if marks["checked"] else []
    if all(role_of(key, faces) and mark is not None for key, mark in marks.items()):
        return [key for key, mark in marks.items() if mark]
    lists = [value for value in record.values() if isinstance(value, list) or len(record) == 1]
    if len(lists) != 1:
        raise CellError(
            ", which does not hold just one list. Give each question a column, or select the "
            "trials with the option `where`."
        )
    return lists[0]


def _readings(text: str, faces: Mapping[str, str]) -> Iterator[tuple[str, ...]]:
    """Every way to cut a text such as E4 or p_notq into four cards or fewer."""
    spellings = {face: role for face in map(str.casefold, faces) if (role := role_of(face, faces))}
    text = text.casefold()
    if not faces:
        spellings, text = CARD_NAMES, re.sub(r"(no[tn])[\s_.-]+|[¬~!]", "not", text)

    def cut(rest: str, most: int) -> Iterator[tuple[str, ...]]:
        if not (rest := rest.lstrip(" ,;|+&/_")):
            yield ()
        for spelling, role in spellings.items() if most and rest else ():
            if rest.startswith(spelling):
                yield from ((role, *others) for others in cut(rest[len(spelling) :], most - 1))

    return cut(text, len(CARDS))

"""What a column's name means. Cards are matched by name, never by position."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from igmstan.errors import InputError
from igmstan.parameters import CARDS
from igmstan.reading.cells import clean_text

PATTERNS = tuple(f"{number:04b}" for number in range(16))
_CARD_NAMES = {
    **dict.fromkeys(["p", "ta"], "p"),
    **dict.fromkeys(["notp", "nonp", "fa"], "not_p"),
    **dict.fromkeys(["q", "tc"], "q"),
    **dict.fromkeys(["notq", "nonq", "fc"], "not_q"),
}
_FREQUENCY_NAMES = ("count", "counts", "freq", "frequency", "people", "participants")
_CHOSEN_NAMES = ("chosen", "selected", "selection", "cards", "chosencards", "selectedcards")


def name_key(name: object) -> str:
    """A name without its case, spacing and punctuation, and with "not" for ¬, ~ and !."""
    text = unicodedata.normalize("NFKC", clean_text(name)).casefold()
    return re.sub(r"[\s_.\-\u2010-\u2015\u2212]", "", re.sub(r"^[¬~∼!\-\u2212]", "not", text))  # noqa: RUF001


def card_roles(cards: Mapping[str, str] | None) -> dict[str, str]:
    """Check a user's mapping from column names or card faces to roles."""
    if cards is None:
        return {}
    example = "such as {'A': 'p', 'K': 'not_p', '2': 'q', '7': 'not_q'}"
    if not isinstance(cards, Mapping):
        raise InputError(f"cards must map your names to roles, {example}.")
    for name, role in cards.items():
        if name_key(role) not in _CARD_NAMES:
            raise InputError(
                f"cards gives {name!r} the role {role!r}, but the roles are {', '.join(CARDS)}. "
                f"Your name comes first and the role second, {example}."
            )
    return {clean_text(name): _CARD_NAMES[name_key(role)] for name, role in cards.items()}


@dataclass(frozen=True)
class Naming:
    """The user's names for the columns, where they are not the usual ones."""

    cards: dict[str, str]
    n: str | None
    chosen: str | None

    def meanings(self, names: Sequence[str]) -> list[str | None]:
        """Each column's meaning: a card, a pattern, "n", "frequency", "condition" or "chosen"."""
        explicit = {name_key(name): role for name, role in self.cards.items()}
        explicit |= {
            name_key(name): m for m, name in (("n", self.n), ("chosen", self.chosen)) if name
        }
        # pandas and R rename the second of two like columns to "p.1".
        plain = [re.sub(r"\.\d+$", "", name) for name in names]
        keys = [name_key(p if p in names else name) for p, name in zip(plain, names, strict=True)]
        settled = {explicit[key] for key in keys if key in explicit}
        settled |= {meaning for meaning, name in (("n", self.n), ("chosen", self.chosen)) if name}
        usual = [_usual_meaning(key, name) for key, name in zip(keys, names, strict=True)]
        return [
            explicit.get(key, None if meaning in settled else meaning)
            for key, meaning in zip(keys, usual, strict=True)
        ]

    def fit(self, names: Sequence[str]) -> int:
        """How much a row looks like a header; 4 or more is enough to read a table by."""
        meanings = set(self.meanings(names))
        cards, patterns = len(meanings & set(CARDS)), len(meanings & set(PATTERNS))
        return max(cards, 4 * ("chosen" in meanings), patterns // 4)


def _usual_meaning(key: str, name: str) -> str | None:
    if pattern := re.fullmatch(r"[xX]?'?([01]{1,4})(\.0)?", name):
        return pattern[1].zfill(4)
    if key in _CHOSEN_NAMES:
        return "chosen"
    if key in _FREQUENCY_NAMES:
        return "frequency"
    return key if key in ("n", "condition") else _CARD_NAMES.get(key)

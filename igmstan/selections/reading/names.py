"""What a column's name means. Cards are matched by name, never by position."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from igmstan._support.text import clean_text
from igmstan.selections.cards import CARDS

_LONGEST_NAME = 500
PATTERNS = tuple(f"{number:04b}" for number in range(16))
CARD_NAMES = {
    **dict.fromkeys(["p", "ta"], "p"),
    **dict.fromkeys(["notp", "nonp", "fa"], "not_p"),
    **dict.fromkeys(["q", "tc"], "q"),
    **dict.fromkeys(["notq", "nonq", "fc"], "not_q"),
}
_USUAL = {
    "n": "n",
    "condition": "condition",
    **CARD_NAMES,
    **dict.fromkeys(["count", "counts", "freq", "frequency"], "frequency"),
    **dict.fromkeys(["people", "participants"], "frequency"),
    **dict.fromkeys(["chosen", "selected", "selection", "cards"], "chosen"),
    **dict.fromkeys(["chosencards", "selectedcards"], "chosen"),
    **dict.fromkeys(["pattern", "patterns", "answerpattern", "responsepattern"], "pattern"),
    **dict.fromkeys(["card", "face", "cardtype", "cardname"], "card"),
}
_JOINT = re.compile(r" - | ?[\[(]|_+|[\s.:-]|(?<=[a-zA-Z])(?=\d)|(?<=[a-z\d])(?=[A-Z])")
_PATTERN = re.compile(r"[xX]?'?([01]{1,4})(?:\.0)?|.*([01]{4})\D*")


@lru_cache(maxsize=10_000, typed=True)
def name_key(name: str) -> str:
    """A name without its case, spacing and punctuation, and with "not" for ¬, ~ and !."""
    text = unicodedata.normalize("NFKC", clean_text(name)).casefold()
    return re.sub(r"[\s_.\-\u2010-\u2015\u2212]", "", re.sub(r"^[¬~∼!\-\u2212]", "not", text))  # noqa: RUF001


def halves(name: str) -> list[tuple[str, str]]:
    """Every way to read a name as an item and a part: parts at the end first, and long ones."""
    cuts = [(name[: j.start()], name[j.end() :].rstrip("])")) for j in _JOINT.finditer(name)]
    return [half for half in [*cuts, *(cut[::-1] for cut in reversed(cuts))] if all(half)]


@dataclass(frozen=True)
class Naming:
    """The user's names, where they are not the usual ones. `faces` gives each card's role."""

    faces: Mapping[str, str]
    n: str | None = None
    chosen: Sequence[str] = ()

    @cached_property
    def _explicit(self) -> dict[str, str]:
        named = {**self.faces, **dict.fromkeys(self.chosen, "chosen")}
        return {name_key(k): v for k, v in (named | ({self.n: "n"} if self.n else {})).items()}

    def meaning(self, name: str) -> str | None:
        """A card's role, a pattern, or one of the meanings in `_USUAL`."""
        if meaning := self._explicit.get(key := name_key(name)) or _USUAL.get(key):
            return meaning
        pattern = _PATTERN.fullmatch(name)
        return (pattern[1] or pattern[2]).zfill(4) if pattern else None

    def card_in(self, name: str) -> tuple[str, str] | None:
        """The item and the card in a name such as beer_not_p."""
        if len(name) > _LONGEST_NAME:
            return None
        return next((half for half in halves(name) if self.meaning(half[1]) in CARDS), None)

    def meanings(self, names: Sequence[str]) -> list[str | None]:
        """Of a header's columns. A usual name gives way to the one that the user gave."""
        # pandas and R rename the second of two like columns to "p.1".
        plain = [stem if (stem := re.sub(r"\.\d$", "", name)) in names else name for name in names]
        given = [self._explicit.get(name_key(name)) for name in plain]
        settled = {*given, "n" if self.n else None, "chosen" if self.chosen else None}
        return [
            own or (None if meaning in settled else meaning)
            for own, meaning in zip(given, map(self.meaning, plain), strict=True)
        ]

"""The trees that come with igmstan, from their parts: inference, guessing and a filter."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from igmstan.selections.cards import CARDS

CITATION = "Klauer, Stahl & Erdfelder, 2007"
Equations = list[tuple[str, str]]
_MEANINGS = {
    "a": "reasons from the rule",
    "c": "reads the rule as a one-way conditional",
    "x": "applies a biconditional in both directions",
    "d": "reasons forward, from the p side",
    "s": "takes the starting term as sufficient",
    "s_f": "takes the starting term as sufficient, reasoning forward",
    "s_b": "does so reasoning backward",
    "s_fb": "does so reasoning in both directions",
    "i": "reasons from visible faces alone",
    **{
        f"g_{card}": f"selects {card.replace('_', '-')} when deciding card by card"
        for card in CARDS
    },
    **{f"r_{card}": f"keeps {card.replace('_', '-')} on second thought" for card in CARDS},
}


class Rival(NamedTuple):
    """`equations` pair a pattern with a branch's product."""

    title: str
    parameters: list[str]
    equations: Equations


def glossary(parameters: list[str]) -> str:
    """What the parameters of these trees mean."""
    each = "; ".join(f"{name}, {_MEANINGS[name]}" for name in parameters)
    return f"Each parameter is the probability that a person does this: {each}."


def _inference(forward: str, backward: str, both: str) -> Iterator[tuple[str, str]]:
    """Each reading selects some cards from their visible faces, and more with the hidden ones."""
    readings = {
        f"c*d*{forward}": ("1000", "1001"),
        f"c*d*(1-{forward})": ("0100", "0110"),
        f"c*(1-d)*{backward}": ("0010", "0110"),
        f"c*(1-d)*(1-{backward})": ("0001", "1001"),
        f"(1-c)*x*{both}": ("1010", "1111"),
        f"(1-c)*x*(1-{both})": ("0101", "1111"),
        "(1-c)*(1-x)*d": ("1100", "1111"),
        "(1-c)*(1-x)*(1-d)": ("0011", "1111"),
    }
    for reading, (visible, hidden_too) in readings.items():
        yield from ((visible, f"{reading}*i"), (hidden_too, f"{reading}*(1-i)"))


def _card_by_card(stem: str, offered: str = "1111") -> Iterator[tuple[str, str]]:
    """Each card of the pattern `offered` is selected by itself, at its own rate."""
    for bits in product(*("01" if bit == "1" else "0" for bit in offered)):
        own = zip(CARDS, bits, offered, strict=True)
        factors = (
            f"{stem}_{k}" if bit == "1" else f"(1-{stem}_{k})" for k, bit, on in own if on == "1"
        )
        yield "".join(bits), "*".join(factors)


def _rivals() -> Iterator[tuple[str, Rival]]:
    guesses, kept = ([f"{stem}_{card}" for card in CARDS] for stem in "gr")
    yield "independence", Rival("independence model", guesses, [*_card_by_card("g")])
    for end, adjective, s in (
        ("", "", ["s"] * 3),
        ("_relaxed", "relaxed ", ["s_f", "s_b", "s_fb"]),
    ):
        names, inference = ["c", "x", "d", *dict.fromkeys(s), "i"], [*_inference(*s)]
        mixed = [(pattern, f"a*{branch}") for pattern, branch in inference]
        mixed += [(pattern, f"(1-a)*{branch}") for pattern, branch in _card_by_card("g")]
        title = f"{adjective}inference-guessing model"
        yield f"inference_guessing{end}", Rival(title, ["a", *names, *guesses], mixed)
        filtered = [
            (pattern, f"{branch}*{second_thought}")
            for offered, branch in inference
            for pattern, second_thought in _card_by_card("r", offered)
        ]
        title = f"{adjective}heuristic-analytic model"
        yield f"heuristic_analytic{end}", Rival(title, [*names, *kept], filtered)


RIVALS = dict(_rivals())

"""A hypothesis's text as comparisons between cells. It is parsed, and never evaluated."""

import re
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.special import logit

from igmstan._support.arrays import Bools, Floats
from igmstan._support.text import clean_text, listing
from igmstan.errors import InputError
from .design import Numeric
from .population import Population, PopulationPrior

_QUOTED = r"""`[^`]*`|"[^"]*"|'[^']*'"""
_TOKEN = re.compile(
    rf"""\s*(?:(?P<relation>[<>!=]=|[<>=])|(?P<sign>[-+−])|(?P<joint>[,;&]|and\b)
    |(?P<number>\d+\.?\d*|\.\d+)
    |(?P<name>[^\W\d]\w*)(?:\s*\[(?P<cell>(?:(?<=[\[=,\s])(?:{_QUOTED})|[^\]])*+)\])?)\s*""",
    re.VERBOSE,
)
_PAIR = re.compile(rf"\s*({_QUOTED}|[^=,]+?)\s*==?\s*({_QUOTED}|[^,]+?)\s*(?:,|$)")
_EXAMPLE = "Write it like 'b[content=deontic] > b[content=abstract]'."
_LONGEST = 5000


@dataclass(frozen=True)
class _Part:
    """`factor` times a quantity at a row of the design; with no name, the number `factor`."""

    factor: float
    name: str = ""
    row: Floats | None = None

    def of(self, population: Population) -> Floats:
        if self.row is None:
            return np.full(population.shape, self.factor)
        return self.factor * population.model.report(population.means(self.row))[self.name][..., 0]


Side = list[_Part]


class Restrictions:
    """`orders` are pairs whose first side is the larger, and `equalities` are pairs of cells."""

    def __init__(self, text: str, prior: PopulationPrior) -> None:
        if not isinstance(text, str) or len(text) > _LONGEST:
            raise InputError(f"A hypothesis is text of up to {_LONGEST:,} characters. {_EXAMPLE}")
        self.text, self.prior = text.strip(), prior
        self.orders: list[tuple[Side, Side]] = []
        self.equalities: list[tuple[_Part, _Part]] = []
        for sides, relations in self._chains():
            for (left, right), relation in zip(pairwise(sides), relations, strict=True):
                if relation[0] in "<>":
                    self.orders.append((left, right) if relation[0] == ">" else (right, left))
                elif relation != "!=":  # which restricts nothing
                    self.equalities.append((self._single(left), self._single(right)))
        if not self.orders and not self.equalities:
            raise self.refusal("restricts nothing. Use <, > or =.")

    def refusal(self, problem: str) -> InputError:
        return InputError(f"The hypothesis {self.text[:200]!r} {problem}")

    def hold(self, population: Population) -> Bools:
        """Whether each draw obeys all the orders."""
        holds = np.ones(population.shape, dtype=bool)
        for pair in self.orders:
            larger, smaller = (sum(part.of(population) for part in side) for side in pair)
            holds &= larger > smaller + 1e-13
        return holds

    def differences(self, points: Floats) -> Floats:
        """Of each equality's logits, for packed populations.

        On the natural scale a difference's prior density at zero can be infinite.
        """
        population = self.prior.unpacked(points)
        pairs = np.array([[part.of(population) for part in pair] for pair in self.equalities])
        left, right = logit(pairs.clip(1e-300, 1 - 1e-16)).swapaxes(0, 1)
        return np.asarray((left - right).T)

    def _single(self, side: Side) -> _Part:
        part, *more = side
        if more or not (part.factor == 1 if part.name else 0 < part.factor < 1):
            raise self.refusal(
                "has an equality that is not between single quantities, or with a number between "
                "0 and 1. To test an interaction, use terms()."
            )
        return part

    def _chains(self) -> list[tuple[list[Side], list[str]]]:
        chains: list[tuple[list[Side], list[str]]] = [([[]], [])]
        at, sign, wants_value = 0, 1.0, True
        while at < len(self.text):
            token, (sides, relations) = _TOKEN.match(self.text, at), chains[-1]
            is_value = bool(token and (token["number"] or token["name"]))
            if not token or (is_value != wants_value and not token["sign"]):
                raise self.refusal(
                    f"cannot be read from {self.text[at : at + 20]!r} on. {_EXAMPLE}"
                )
            if token["sign"]:
                sign *= 1 if token["sign"] == "+" else -1
            elif is_value:
                sides[-1].append(self._part(token, sign))
                sign = 1.0
            elif token["relation"]:
                sides.append([])
                relations.append(token["relation"])
            else:
                chains.append(([[]], []))
            at, wants_value = token.end(), not is_value
        if wants_value or not all(relations for _, relations in chains):
            raise self.refusal(f"has a comparison that is not complete. {_EXAMPLE}")
        return chains

    def _part(self, token: re.Match[str], sign: float) -> _Part:
        if token["number"]:
            return _Part(sign * float(token["number"]))
        names, design = self.prior.model.reported, self.prior.design
        if token["name"] not in names:
            raise self.refusal(f"has {token['name']!r}; choose from {listing(names)}. {_EXAMPLE}")
        values, cell, at = dict[str, list[object]](), (token["cell"] or "").strip(), 0
        while at < len(cell):
            if not (pair := _PAIR.match(cell, at)):
                raise self.refusal(
                    f"has [{cell}], where pairs such as [age=child, content=abstract] belong. Put "
                    "quotes around a name or a level that holds a comma or a bracket."
                )
            name, value = (t[1:-1] if re.fullmatch(_QUOTED, t) else t for t in pair.groups())
            predictor, at = design.predictor(name), pair.end()
            if predictor.name in values:
                raise self.refusal(f"gives {name!r} twice in [{cell}].")
            is_number = re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", value)
            numeric = isinstance(predictor, Numeric) and is_number
            values[predictor.name] = [float(value) if numeric else clean_text(value)]
        return _Part(sign, token["name"], design.matrix(design.code(values), 1))

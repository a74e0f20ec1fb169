"""A formula's text as names. Nothing in it is ever evaluated."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

from igmstan._support.text import clean_text, listing
from igmstan.errors import InputError

Names = tuple[str, ...]
FormulaText = str | Sequence[str] | Mapping[str, str]
_EXAMPLE = "Write it like 'age * content + (1 | participant)', with `backticks` around odd names."
_FACTOR_CALLS = ("C", "factor")
# A product of k names has 2^k terms, which the parser would write out.
_LONGEST, _MOST_PRODUCTS = 2000, 12


class Varies(NamedTuple):
    """A `slope`, or with none the intercept, differs between the levels of `grouping`.

    An empty grouping has a level for each condition.
    """

    grouping: Names
    slope: Names
    parameter: str


@dataclass(frozen=True)
class Formula:
    """`terms` maps each fixed term to its parameters. `each` is the name of the empty grouping."""

    terms: Mapping[Names, Names]
    varying: tuple[Varies, ...] = ()
    factors: Names = ()
    each: str = "condition"

    @property
    def predictors(self) -> list[str]:
        terms = [*self.terms, *(each.slope for each in self.varying)]
        return list(dict.fromkeys(name for term in terms for name in term))

    @property
    def columns(self) -> list[str]:
        """The predictors, and then the columns that only group."""
        groups = (name for each in self.varying for name in each.grouping)
        return list(dict.fromkeys([*self.predictors, *groups]))

    def text(self, parameter: str) -> str:
        """One parameter's side, with products written out."""
        fixed = [_written(term) for term, predicted in self.terms.items() if parameter in predicted]
        slopes: dict[Names, list[str]] = {}
        for grouping, slope, own in self.varying:
            if own == parameter:
                slopes.setdefault(grouping, []).append(_written(slope) or "1")
        groups = [f"({' + '.join(v)} | {_written(k) or self.each})" for k, v in slopes.items()]
        return " + ".join([*(fixed or ["1"]), *groups])


def _written(term: Names) -> str:
    return ":".join(name if re.fullmatch(r"[^\W\d_][\w.]*", name) else f"`{name}`" for name in term)


def parse_formula(formula: object, parameters: Sequence[str]) -> Formula:
    """One text for all parameters, or one for each: as a dict, or as texts such as "c ~ age"."""
    if isinstance(formula, Mapping):
        formula = [f"{name} ~ {text}" for name, text in formula.items()]
    texts = (
        re.split(r";(?=(?:[^`]*`[^`]*`)*[^`]*$)", formula) if isinstance(formula, str) else formula
    )
    if (
        not isinstance(texts, list | tuple)
        or not texts
        or not all(isinstance(t, str) for t in texts)
    ):
        raise InputError(f"formula is {formula!r}, but must be text. {_EXAMPLE}")
    sides = [_Side(text) for text in texts]
    if len(sides) == 1 and sides[0].response is None:
        return _joined(dict.fromkeys(parameters, sides[0]))
    named = {side.response: side for side in sides}
    if len(named) != len(sides) or set(named) != set(parameters):
        example = "; ".join(f"{name} ~ 1" for name in parameters[:-1])
        raise InputError(
            f"Give one formula with nothing before a '~', or exactly one for each of "
            f"{listing(parameters)}, as in '{example}; {parameters[-1]} ~ content'. The "
            "model's other quantities follow from those."
        )
    return _joined({name: named[name] for name in parameters})


class _Side:
    """One text's response, its fixed terms, and its pairs of a grouping and a slope."""

    def __init__(self, text: str) -> None:
        self.text, self.factors = text, list[str]()
        parsed = self._parsed()
        self.response = parsed.response and parsed.response.term.name
        self.fixed = [self._names(term) for term in parsed.common_terms]
        self.varying = [(self._names(t.factor), self._names(t.expr)) for t in parsed.group_terms]
        self._check_complete(self.fixed, "")
        for grouping in dict.fromkeys(grouping for grouping, _ in self.varying):
            slopes = [slope for own, slope in self.varying if own == grouping]
            self._check_complete(slopes, f" within {_written(grouping)}")

    def _refusal(self, problem: str) -> InputError:
        return InputError(f"The formula {self.text[:200]!r} {problem}")

    def _parsed(self) -> Any:
        from formulae.parser import Parser
        from formulae.resolver import Resolver
        from formulae.scanner import Scanner
        from formulae.terms import Model

        if len(self.text) > _LONGEST or self.text.count("*") > _MOST_PRODUCTS:
            raise self._refusal(f"has over {_LONGEST:,} characters or {_MOST_PRODUCTS} products.")
        # Effects are always independent, which lme4 writes with two bars.
        text = re.sub(r"(`[^`]*`)|(\|)\||^\s*~", r"\1\2", self.text)
        try:
            parser = Parser(Scanner(text).scan())
            tree = parser.parse()
            described, slip = Resolver(tree).resolve(), _slip_in(tree)
        except Exception as error:  # formulae raises many kinds, with no common base
            raise self._refusal(f"cannot be read ({error}). {_EXAMPLE}") from error
        if not parser.at_end():  # it would drop the rest without a word
            raise self._refusal(f"cannot be read from {parser.peek().lexeme!r} on. {_EXAMPLE}")
        if slip:
            raise self._refusal(slip)
        return described if isinstance(described, Model) else Model(described)

    def _names(self, term: Any) -> Names:
        return tuple(map(self._name, getattr(term, "components", ())))

    def _name(self, part: Any) -> str:
        call = getattr(part, "call", None)
        if call is None and isinstance(part.name, str) and part.reference is None:
            return clean_text(part.name)
        if call and call.callee in _FACTOR_CALLS and len(call.args) == 1 and not call.kwargs:
            self.factors.append(clean_text(str(call.args[0])))
            return self.factors[-1]
        raise self._refusal(
            f"has {str(part.name)!r}, which is not a column's name. Work it out as a column of the "
            "data. The only function is C(column), for numbers that are codes."
        )

    def _check_complete(self, terms: list[Names], where: str) -> None:
        """R would code such a formula in another way, so it is refused rather than guessed at."""
        present = {frozenset(term) for term in terms}
        for term in terms or [("",)]:
            for part in combinations(term, len(term) - 1) if term else ():
                if frozenset(part) not in present:
                    raise self._refusal(
                        f"has {_written(term)} without {_written(part)}{where}. Join the names by "
                        "'*'."
                        if part
                        else f"leaves out the intercept{where}, which is always needed."
                    )


def _slip_in(node: Any) -> str | None:
    """Operations that formulae would take for doing nothing, which nobody means."""
    from formulae.resolver import Resolver

    def terms(side: Any) -> set[str]:
        found = Resolver(side).resolve()
        return {term.name for term in getattr(found, "terms", [found])}

    if hasattr(node, "expression"):
        return _slip_in(node.expression)
    if not hasattr(node, "left"):
        return None
    kind, left, right = node.operator.kind, node.left, node.right
    if kind == "MINUS" and not terms(right) <= terms(left):
        return "takes away a term that it does not have. Write its names in the same order."
    if kind == "STAR_STAR" and len(terms(left)) < 2:
        return "has a power of one name. Work it out as a column of the data."
    if kind in ("STAR", "COLON") and terms(left) == terms(right):
        return "has a product of something with itself. For pairs write (x + y)**2."
    return _slip_in(left) or _slip_in(right)


def _joined(sides: Mapping[str, _Side]) -> Formula:
    spelling: dict[frozenset[str], Names] = {}

    def usual(term: Names) -> Names:
        """x:y and y:x are one term."""
        return spelling.setdefault(frozenset(term), term)

    terms: dict[Names, dict[str, None]] = {}
    varying: dict[tuple[Names, Names], dict[str, None]] = {}
    for parameter, side in sides.items():
        for term in filter(None, side.fixed):
            terms.setdefault(usual(term), {})[parameter] = None
        for grouping, slope in side.varying:
            varying.setdefault((usual(grouping), usual(slope)), {})[parameter] = None
    return Formula(
        {term: tuple(terms[term]) for term in sorted(terms, key=len)},
        tuple(Varies(*pair, name) for pair, names in varying.items() for name in names),
        tuple(dict.fromkeys(name for side in sides.values() for name in side.factors)),
    )

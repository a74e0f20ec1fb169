"""A formula with its predictors coded as columns of numbers."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
import pandas as pd

from igmstan._support.arrays import Floats
from igmstan._support.text import clean_text, listing
from igmstan.errors import InputError
from igmstan.options import check_choice, check_number
from .formula import Formula, Names, Varies

# Each predictor's columns. One that is left out is at its centre, where they are all zero.
Coded = Mapping[str, Floats]


@dataclass(frozen=True)
class Factor:
    """Coded by orthonormal sum-to-zero contrasts, so that no level is special."""

    name: str
    levels: tuple[str, ...]
    prior_sd: float

    @property
    def width(self) -> int:
        return len(self.levels) - 1

    @property
    def reported(self) -> dict[str, Floats]:
        """Each level's departure from the mean of the levels, as weights on the columns."""
        return {f"{self.name}={level}": row for level, row in self.points.items()}

    @property
    def points(self) -> dict[str, Floats]:
        """Each level's row of the design."""
        from scipy.linalg import helmert

        # By the alphabet, so that a seed gives the same draws in whatever order the levels come.
        rows = dict(zip(sorted(self.levels), helmert(len(self.levels)).T, strict=True))
        return {level: rows[level] for level in self.levels}

    def columns(self, values: Sequence[object]) -> Floats:
        points = self.points
        return np.array([points[check_choice(self.name, clean_text(v), points)] for v in values])


@dataclass(frozen=True)
class Numeric:
    """Standardised, so its coefficient is the change in a logit for one SD."""

    name: str
    mean: float
    sd: float
    prior_sd: float

    @property
    def width(self) -> int:
        return 1

    @property
    def reported(self) -> dict[str, Floats]:
        return {self.name: np.ones(1)}

    @property
    def points(self) -> dict[str, Floats]:
        return {f"{self.mean + z * self.sd:.4g} (mean {z:+d} SD)": z * np.ones(1) for z in (1, -1)}

    def columns(self, values: Sequence[object]) -> Floats:
        numbers = [check_number(self.name, value, -1e300, 1e300, self.mean) for value in values]
        return np.asarray((np.array(numbers)[:, None] - self.mean) / self.sd)


@dataclass(frozen=True)
class Design:
    """`person` is the formula's name for the data's participants, if it has one."""

    formula: Formula
    predictors: Mapping[str, Factor | Numeric]
    person: str | None = None

    @property
    def terms(self) -> Mapping[Names, Names]:
        return self.formula.terms

    @property
    def varying(self) -> tuple[Varies, ...]:
        return self.formula.varying

    @property
    def groupings(self) -> dict[str, Names]:
        """By name, as in "study:condition"."""
        return {":".join(each.grouping) or "condition": each.grouping for each in self.varying}

    @property
    def fixed_names(self) -> list[str]:
        """The predictors that have a fixed effect."""
        return [term[0] for term in self.terms if len(term) == 1]

    @property
    def factor_names(self) -> list[str]:
        return [name for name in self.fixed_names if isinstance(self.predictors[name], Factor)]

    @property
    def kinds(self) -> set[str]:
        return {"factor" if name in self.factor_names else "numeric" for name in self.fixed_names}

    def width(self, term: Names) -> int:
        return math.prod(self.predictors[name].width for name in term)

    @cached_property
    def places(self) -> dict[Names, slice]:
        """Of each fixed term's columns in the matrix, whose first column is the intercept."""
        ends = np.cumsum([1, *map(self.width, self.terms)]).tolist()
        return {term: slice(*ends[i : i + 2]) for i, term in enumerate(self.terms)}

    @property
    def prior_sd(self) -> Floats:
        """Of each column's coefficient, after the intercept. In a product, a number's holds."""
        own = ([self.predictors[name] for name in term] for term in self.terms)
        sds = [max(parts, key=lambda part: isinstance(part, Numeric)).prior_sd for parts in own]
        return np.repeat(sds, [*map(self.width, self.terms)]).astype(float)

    def predictor(self, name: object) -> Factor | Numeric:
        """The one that a user names."""
        if not isinstance(name, str) or clean_text(name) not in self.predictors:
            choices = (
                f"choose from {listing([*self.predictors])}" if self.predictors else "it has none"
            )
            raise InputError(f"{name!r} is not one of this fit's predictors; {choices}.")
        return self.predictors[clean_text(name)]

    def code(self, values: Mapping[str, Sequence[object] | pd.Series]) -> dict[str, Floats]:
        """From some predictors' values in each row."""
        coded = {}
        for name, column in values.items():
            predictor = self.predictor(name)
            codes, distinct = pd.factorize(pd.Series(column, dtype=object), use_na_sentinel=False)
            coded[predictor.name] = predictor.columns(distinct.tolist())[codes]
        return coded

    def columns(self, term: Names, coded: Coded, rows: int) -> Floats:
        """Products of its predictors' columns. Those of no predictor are the intercept."""
        result = np.ones((rows, 1))
        for name in term:
            own = coded[name] if name in coded else np.zeros((rows, self.predictors[name].width))
            result = (result[:, :, None] * own[:, None, :]).reshape(rows, -1)
        return result

    def matrix(self, coded: Coded, rows: int) -> Floats:
        """The intercept, and then the fixed terms."""
        return np.hstack([self.columns(term, coded, rows) for term in [(), *self.terms]])

    def reported(self, term: Names) -> dict[str, Floats]:
        """The coefficients that users see, as weights on the term's columns."""
        cells = product(*(self.predictors[name].reported.items() for name in term))
        return {
            ":".join(label for label, _ in cell): np.ravel(
                [*map(math.prod, product(*(w for _, w in cell)))]
            )
            * 1.0
            for cell in cells
        }

    def cells(
        self, names: Sequence[str], at: Mapping[str, object], most: int
    ) -> tuple[list[tuple[str, ...]], dict[str, Floats]]:
        """Every combination of some predictors' points, and their codes.

        `at` gives the values of one of them in place of its usual points, or holds another at one.
        """
        points = {self.predictor(name).name: self.predictor(name).points for name in names}
        if len(points) < len(names):
            raise InputError(f"Name each predictor once, and not {listing(names)}.")
        for name, given in at.items():
            values, predictor = (
                np.array(given, dtype=object, ndmin=1).tolist(),
                self.predictor(name),
            )
            if not values or (predictor.name not in points and len(values) > 1):
                raise InputError(
                    f"at gives {name!r} {len(values)} values. Give it one, or name it."
                )
            rows = predictor.columns(values)
            points[predictor.name] = dict(zip(map(clean_text, values), rows, strict=True))
        if math.prod(map(len, points.values())) > most:
            raise InputError(f"{listing(names)} have over {most:,} combinations. Name fewer.")
        cells = list(product(*points.values()))
        coded = {
            k: np.array([v[cell[i]] for cell in cells]) for i, (k, v) in enumerate(points.items())
        }
        return [cell[: len(names)] for cell in cells], coded


def spread_name(varies: Varies) -> str:
    """As in sigma_a, sigma_a[participant] and sigma_c[content|participant]."""
    label = "|".join(filter(None, [":".join(varies.slope), ":".join(varies.grouping)]))
    return f"sigma_{varies.parameter}" + f"[{label}]" * bool(label)

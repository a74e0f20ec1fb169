"""The hierarchical structure: its moderators' design, a population's draws, and their prior."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from igmstan._support.arrays import Bools, Floats
from igmstan._support.text import clean_text
from igmstan.errors import InputError
from igmstan.models.model import Model
from igmstan.models.priors import draw_beta, log_beta
from igmstan.options import check_choice, check_number
from igmstan.selections.data import Selections

MAX_COEFFICIENTS = 50
_COLLINEAR = 1e-6


@dataclass(frozen=True)
class Factor:
    """Coded by orthonormal sum-to-zero contrasts, so that no level is special."""

    name: str
    levels: tuple[str, ...]
    prior_sd: float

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
    """The moderators, and `moderated`: the parameters that they predict."""

    terms: tuple[Factor | Numeric, ...] = ()
    moderated: tuple[str, ...] = ()

    def _widths(self) -> list[int]:
        return [len(next(iter(term.points.values()))) for term in self.terms]

    @property
    def factor_names(self) -> list[str]:
        return [term.name for term in self.terms if isinstance(term, Factor)]

    @property
    def kinds(self) -> set[str]:
        return {"factor" if isinstance(term, Factor) else "numeric" for term in self.terms}

    @property
    def prior_sd(self) -> Floats:
        """Of each column's coefficient."""
        return np.repeat([term.prior_sd for term in self.terms], self._widths()).astype(float)

    def matrix(self, data: Selections) -> Floats:
        """A row for each condition."""
        parts = (term.columns(data.column(term.name).tolist()) for term in self.terms)
        return np.hstack([np.empty((len(data), 0)), *parts])

    def row(self, values: Mapping[str, object]) -> Floats:
        """The row of a new condition, which must give every moderator a value."""
        names = [term.name for term in self.terms]
        if set(values) != set(names):
            raise InputError(
                f"moderators has {list(values)}, but this fit needs a value for each of {names}."
            )
        return np.hstack([[], *(term.columns([values[term.name]])[0] for term in self.terms)])

    def _placed(self, term: Factor | Numeric, own: Floats) -> Floats:
        parts = zip(self.terms, self._widths(), strict=True)
        return np.hstack([own if other is term else np.zeros(width) for other, width in parts])

    def reported(self) -> dict[str, Floats]:
        """The coefficients that users see, as weights on all columns."""
        return {k: self._placed(t, row) for t in self.terms for k, row in t.reported.items()}

    def points(self, term: Factor | Numeric) -> dict[str, Floats]:
        """The row at each level of one moderator, with the others at their centre."""
        return {level: self._placed(term, row) for level, row in term.points.items()}


def levels_of(data: Selections, name: str) -> list[str]:
    """A column's levels, in the user's order. One that is typed in two ways is refused."""
    levels: dict[str, str] = {}
    for level in data.levels(name)[1]:
        if (first := levels.setdefault(level.casefold(), level)) != level:
            raise InputError(
                f"{name} has both {first!r} and {level!r}. Spell them alike if they are one "
                "level, or give them clearly different names."
            )
    return list(levels.values())


def make_design(
    data: Selections,
    moderators: Sequence[str],
    factors: Sequence[str],
    moderated: Sequence[str],
    factor_scale: float,
    numeric_scale: float,
) -> Design:
    """Check the moderators. Text is a factor, and so is any column named in `factors`."""
    terms: list[Factor | Numeric] = []
    for name in moderators:
        values = data.column(name)
        if values.nunique() < 2:
            raise InputError(
                f"The moderator {name!r} is {clean_text(values.iloc[0])!r} in every condition, so "
                "it can explain nothing. Leave it out."
            )
        if name in factors or values.dtype.kind not in "iuf":
            levels = tuple(levels_of(data, name))
            # Two levels' rows are √2 apart, so their difference has SD factor_scale.
            terms.append(Factor(name, levels, factor_scale / 2**0.5))
        elif not np.isfinite(numbers := np.sort(values.to_numpy(float))).all():
            raise InputError(f"The moderator {name!r} has an infinite value. Correct it.")
        else:
            terms.append(Numeric(name, numbers.mean(), numbers.std(ddof=1), numeric_scale))
        _check_newest(data, terms, values)
    return Design(tuple(terms), tuple(moderated))


def _check_newest(data: Selections, terms: list[Factor | Numeric], values: pd.Series) -> None:
    name = terms[-1].name
    width = sum(len(term.levels) - 1 if isinstance(term, Factor) else 1 for term in terms)
    if width > (most := min(MAX_COEFFICIENTS, len(data) - 2)):
        raise InputError(
            f"With {name!r} ({values.nunique():,} distinct values) the moderators need {width:,} "
            f"coefficients, and {len(data):,} conditions allow at most {most}. Use fewer "
            "moderators or levels; if it should be numeric, check it for text."
        )
    matrix = Design(tuple(terms)).matrix(data)
    sizes = np.linalg.svd(matrix - matrix.mean(axis=0), compute_uv=False)
    if sizes[-1] < _COLLINEAR * sizes[0]:
        others = " and ".join(repr(term.name) for term in terms[:-1])
        raise InputError(
            f"The moderator {name!r} is collinear with {others}: it can be worked out from them, "
            "or they from it, so their effects cannot be told apart. Leave one out."
        )


@dataclass(frozen=True)
class Population:
    """Each condition's logits are normal around a regression on the design.

    Attributes:
        coefficients: the last axes are the parameter, and then its centre's logit and the design's
            columns. One that is not used is 0.
        sigma: the spreads, with the parameter on the last axis.
    """

    prior: "PopulationPrior"
    coefficients: Floats
    sigma: Floats

    @property
    def model(self) -> Model:
        return self.prior.model

    @property
    def design(self) -> Design:
        return self.prior.design

    def means(self, rows: Floats) -> Floats:
        """The logits' means at rows of the design. The last axes are the row and the parameter."""
        with_intercept = np.column_stack([np.ones(len(rows)), rows])
        return np.asarray(np.swapaxes(self.coefficients @ with_intercept.T, -1, -2))

    def draw_conditions(self, rows: Floats, random: np.random.Generator) -> Floats:
        """Logits of new conditions at those rows."""
        means, sigma = (np.moveaxis(v, -1, 0) for v in (self.means(rows), self.sigma[..., None, :]))
        return np.moveaxis(random.normal(means, sigma), 0, -1)

    def main(self) -> dict[str, Floats]:
        """The centre, as in a0, and the spreads, as in sigma_a."""
        centre = self.model.report(self.coefficients[..., 0])
        spreads = {f"sigma_{k}": self.sigma[..., i] for i, k in enumerate(self.model.parameters)}
        return {f"{name}0": draws for name, draws in centre.items()} | spreads

    def effects(self) -> dict[str, Floats]:
        """Such as beta_a, where they exist, with the reported coefficients on the last axis."""
        weights = np.array(list(self.design.reported().values()))
        return {
            f"beta_{name}": self.coefficients[..., number, 1:] @ weights.T
            for number, name in enumerate(self.model.parameters)
            if self.design.terms and name in self.design.moderated
        }

    def named(self) -> dict[str, Floats]:
        """Every row of the summary."""
        effects = {
            f"{name}[{label}]": draws[..., number]
            for name, draws in self.effects().items()
            for number, label in enumerate(self.design.reported())
        }
        return self.main() | effects


@dataclass(frozen=True)
class PopulationPrior:
    """The hierarchical prior, as igm_population_lp has it for the sampler.

    The centre has the model's uniform prior, effects are normal, and spreads are half-normal.
    """

    model: Model
    design: Design
    sigma_scale: float

    @property
    def used(self) -> Bools:
        """For each parameter: whether it has a centre (always), and then each column's effect."""
        moderated, width = self.design.moderated, len(self.design.prior_sd)
        return np.array([[True, *[name in moderated] * width] for name in self.model.parameters])

    @cached_property
    def _distributions(self) -> tuple[Any, Any]:
        from scipy import stats

        return stats.norm(0, self.design.prior_sd), stats.halfnorm(0, self.sigma_scale)

    def draw(self, size: int, random: np.random.Generator) -> Population:
        """Populations from the prior."""
        (effect, spread), shape = self._distributions, (size, len(self.model.parameters))
        centres = draw_beta(self.model.uniform, size, random)
        effects = effect.rvs((*shape, len(self.design.prior_sd)), random)
        coefficients = np.dstack([centres, effects]) * self.used
        return Population(self, coefficients, spread.rvs(shape[::-1], random).T)

    def log_density(self, population: Population) -> Floats:
        """Of the coefficients and the logs of the spreads."""
        (effect, spread), coefficients = self._distributions, population.coefficients
        total = log_beta(coefficients[..., 0], self.model.uniform)
        total += effect.logpdf(coefficients[..., 1:])[..., self.used[:, 1:]].sum(axis=-1)
        spreads = spread.logpdf(population.sigma) + np.log(population.sigma)
        return np.asarray(total + spreads.sum(axis=-1))

    def sds(self) -> dict[str, float]:
        """The SD of each parameter's centre, and then of its spread."""
        from scipy import stats

        names, centres = self.model.parameters, stats.beta.std(*np.transpose(self.model.uniform))
        spreads = dict.fromkeys((f"sigma_{name}" for name in names), self._distributions[1].std())
        return {f"{name}0": sd for name, sd in zip(names, centres, strict=True)} | spreads

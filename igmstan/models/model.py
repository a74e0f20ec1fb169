"""What the rest of the package knows of a model: its family, its names, and its cells."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, log_expit, logit

from igmstan._support.arrays import ArrayLike, Floats, Ints
from igmstan._support.files import STAN_FOLDER
from igmstan._support.text import column_names, listing
from igmstan.backend.programs import Program, load_program
from igmstan.backend.sampling import evaluate
from igmstan.errors import InputError
from igmstan.selections.cards import CARDS_IN_PATTERN, PATTERNS
from igmstan.selections.data import PatternCounts, Selections, make_selections
from .families import Family

# A logit this large is an edge to any precision that matters, and exp() of it is still finite.
FAR_LOGIT = 250.0
Arrays = Mapping[str, np.ndarray]
# Names of a fit's other results, and those that netCDF refuses.
_TAKEN = re.compile(
    "|_.*|.*/.*|chain|draw|correlation|method|estimate|misfit|edge|tied|multimodal|g_squared|aic|bic"
    "|(bootstrap_|heterogeneity_)?p_value|design_effect|weakly_identified|numerical_error|unconverged"
    "|log_(marginal_)?likelihood|condition|conditions|pattern|card|counts|warnings|status|reason"
    "|second_peak|dataset|seed|file|igmstan|formula|n|share"
)


class Model:
    """Parameters, each between 0 and 1, give the cells of a family. Their logits are `theta`.

    A subclass sets these, and overrides `derive` if it reports more than its parameters.

    Attributes:
        name: what a user calls it.
        title, citation, glossary: words for the report.
        meanings: axis labels for its parameters.
        stan_file: a file or text that defines `model_log_cells`, for the programs in stan/generic.
        constants: that function's second argument.
        link: the intercept and slope, if its log cells are a line in something else.
        uses_map: whether an estimate is the marginal mode, and not the median.
    """

    name: str
    title: str
    citation = glossary = ""
    family: Family
    cells: tuple[str, ...]
    parameters: tuple[str, ...]
    meanings: Mapping[str, str] = {}
    stan_file: Path | str
    constants: tuple[float, ...] = ()
    link: tuple[float, ...] = ()
    uses_map = False

    @property
    def settings(self) -> dict[str, Any]:
        """What a fit's settings say of it."""
        return {"model": self.name}

    @property
    def record(self) -> dict[str, Any]:
        """For files: its key in MODELS as `name`, and the keywords that make it again."""
        return {"name": self.name, **self.settings}

    @property
    def facts(self) -> list[str]:
        """The lines that a printed fit has on it."""
        cited = f"Model: {self.title}" + f" ({self.citation})" * bool(self.citation)
        return [f"{cited}. {self.glossary}".strip()] if self.citation or self.glossary else []

    def selections(self, counts: Ints, n: Ints, columns: pd.DataFrame | None = None) -> Selections:
        """Data as a user has them, from simulated counts of this model's cells."""
        if self.cells != PATTERNS:
            return make_selections(counts, n, columns=columns)
        cards = make_selections(counts @ CARDS_IN_PATTERN, n, columns=columns)
        return replace(cards, patterns=counts, layout="patterns")

    def observed(self, data: Selections) -> Selections:
        """The data with this model's cells as their counts."""
        if self.cells != PATTERNS:
            return data.counted_as(Selections)
        if data.patterns is None:
            raise InputError(
                f"The {self.title} needs the 16 answer patterns, and these data have only the four "
                "card counts. Give each person's answer, or a count for each of 0000 to 1111."
            )
        return data.counted_as(PatternCounts)

    @property
    def fixed(self) -> str:
        """Its constants in words, as in "epsilon = 0.1"."""
        return ""

    @property
    def uniform(self) -> list[tuple[float, float]]:
        """The shapes of each parameter's Beta prior under the prior "uniform"."""
        return [(1.0, 1.0)] * len(self.parameters)

    def derive(self, rates: Floats) -> dict[str, Floats]:
        """What a fit reports, by name, from the parameters on the last axis."""
        return dict(zip(self.parameters, np.moveaxis(rates, -1, 0), strict=True))

    def logits_from(self, values: Mapping[str, ArrayLike]) -> Floats:
        """theta of a user's values for the `main` parameters, which broadcast."""
        if set(values) != set(self.main):
            raise InputError(
                f"The {self.title} needs a value for each of {listing(self.main, 20)}, and was "
                f"given {listing([*values], 20) or 'none'}."
            )
        return self.logits_of(*(values[name] for name in self.main))

    def logits_of(self, *values: ArrayLike) -> Floats:
        """The same in their order."""
        try:
            rates = np.stack(np.broadcast_arrays(*(np.asarray(v, float) for v in values)), axis=-1)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"Parameters must be numbers, or arrays that broadcast: {error}"
            ) from error
        if not (possible := (rates >= 0) & (rates <= 1)).all():
            at = tuple(np.argwhere(~possible)[0])
            raise InputError(f"{self.main[at[-1]]} is {rates[at]:g}, but must be from 0 to 1.")
        return np.asarray(logit(rates).clip(-FAR_LOGIT, FAR_LOGIT))

    def report(self, theta: Floats) -> dict[str, Floats]:
        """The same from their logits."""
        return self.derive(expit(theta))

    @cached_property
    def reported(self) -> tuple[str, ...]:
        """The names of what is reported."""
        return tuple(self.report(np.zeros(len(self.parameters))))

    @property
    def main(self) -> tuple[str, ...]:
        """The first of them, which determine the rest. Contrasts and figures show these."""
        return self.reported[: len(self.parameters)]

    @property
    def free_cells(self) -> int:
        """The saturated model's parameters, in one condition."""
        return len(self.cells) - self.family.multinomial

    def program(self, name: str) -> Program:
        """The generic program "evaluate", "pooled" or "regression" with this model in it."""
        path = STAN_FOLDER / "generic" / f"{name}.stan"
        return load_program(path, self.stan_file, optimised=name != "evaluate")

    @property
    def stan_data(self) -> dict[str, object]:
        """What all those programs need to know of it."""
        sizes = {"P": len(self.parameters), "C": len(self.cells), "M": len(self.constants)}
        multinomial = int(self.family.multinomial)
        return {**sizes, "constants": [*self.constants], "multinomial": multinomial}

    def evaluate(self, theta: Floats, *, gains: bool = False) -> Floats:
        """Log cells straight from Stan."""
        rows = theta.reshape(-1, theta.shape[-1])
        data = {**self.stan_data, "N": len(rows), "theta": rows, "gains": int(gains)}
        if not len(rows):
            return np.empty((*theta.shape[:-1], len(self.cells)))
        return evaluate(self.program("evaluate"), data).reshape(*theta.shape[:-1], -1)

    def log_cells(self, theta: Floats, kept: Arrays | None = None) -> Floats:
        """From logits on the last axis to cells there. `kept` may hold the model's `excerpt`."""
        return self.evaluate(theta)

    def relinked(self, log_cells: Floats, shift: Floats) -> Floats:
        """With the link's intercept and log slope moved by `shift`, unless that is empty."""
        if not shift.shape[-1]:
            return log_cells
        intercept, steeper = self.link[0], np.exp(shift[..., 1:])
        return np.asarray(intercept + shift[..., :1] + steeper * (log_cells - intercept))

    def excerpt(self, theta: Floats) -> Arrays:
        """What a saved fit keeps, so that it needs no CmdStan for its draws' cells."""
        return {"log_cells": self.log_cells(theta.reshape(-1, *theta.shape[2:]))}


def checked_names(option: str, names: Sequence[str]) -> tuple[str, ...]:
    """Parameters share a row with the other results, so they must not be taken for one."""
    texts = column_names(names)
    columns = [name + end for name in texts for end in ("", "_lower", "_upper", "_sd", "_mean")]
    if taken := [name for name in texts if _TAKEN.fullmatch(name) or columns.count(name) > 1]:
        raise InputError(
            f"{option} is {list(texts)}, but {taken[0]!r} is given twice, or is the name of "
            "another of a fit's results. Rename it."
        )
    return tuple(texts)


@dataclass(frozen=True)
class Domain:
    """How a model's two parameters are laid over the unit square of (first, inner).

    It is the square (second = inner), or the triangle second = first (1 − ε) + inner (1 − first).

    In the information gain model first, second and inner are a, b and c. With ε = 1 the triangle
    is first + second ≤ 1.
    """

    epsilon: float | None

    def second(self, x: Floats, y: Floats) -> tuple[Floats, Floats]:
        """The second parameter and its complement, each precise near zero, from the logits."""
        if self.epsilon is None:
            y = np.broadcast_arrays(x, y)[1]
            return expit(y), expit(-y)
        first, rest, epsilon = expit(x), expit(-x), self.epsilon
        return first * (1 - epsilon) + rest * expit(y), first * epsilon + rest * expit(-y)

    def log_jacobian(self, x: Floats, y: Floats) -> Floats:
        """Log of the area in (first, second) for each unit of area in the logits."""
        square = log_expit(x) + log_expit(-x) + log_expit(y) + log_expit(-y)
        return square if self.epsilon is None else square + log_expit(-x)

    def logits(self, first: Floats, second: Floats) -> tuple[Floats, Floats]:
        """The logits of first and inner; not finite on or outside the boundary."""
        below, above = second, 1 - second
        if self.epsilon is not None:
            below, above = below - first * (1 - self.epsilon), above - first * self.epsilon
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.log(first) - np.log1p(-first), np.log(below) - np.log(above)


class TwoParameterModel(Model, ABC):
    """A model that quadrature can solve. It reports its domain's first, second and inner."""

    domain: Domain

    @property
    def uniform(self) -> list[tuple[float, float]]:
        """A triangle narrows in proportion to 1 − first."""
        return [(1.0, 1.0 if self.domain.epsilon is None else 2.0), (1.0, 1.0)]

    @abstractmethod
    def standardised_slopes(self, x: Floats, y: Floats) -> tuple[Floats, Floats, Floats]:
        """Each cell's probability's slope along both logits, over its SD in one trial.

        Far out they are taken at a nearer point. The third result is the log of the factor by
        which the root of Fisher's information has fallen since there.
        """


def two_parameter(model: Model, purpose: str) -> TwoParameterModel:
    """The model, if quadrature can serve `purpose` for it."""
    if not isinstance(model, TwoParameterModel):
        raise InputError(f"{purpose} needs quadrature, which cannot solve the {model.title}.")
    return model

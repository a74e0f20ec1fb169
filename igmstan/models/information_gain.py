"""The information gain model. Its formula is in stan/igm.stanfunctions alone."""

from collections.abc import Callable, Mapping
from functools import cache, cached_property, lru_cache
from typing import Any

import numpy as np
from scipy.special import expit

from igmstan._support.arrays import ArrayLike, Floats
from igmstan._support.files import STAN_FOLDER
from igmstan.backend.programs import Program, load_program
from igmstan.errors import InputError
from igmstan.options import DEFAULT_EPSILON, DEFAULT_LINK, Link, check_epsilon, check_link
from igmstan.selections.cards import CARDS
from .families import CARD_COUNTS
from .model import FAR_LOGIT, Arrays, Domain, Model, TwoParameterModel
from .spline import Table, cached_table

_ROUNDING = 1e-12


class InformationGain(TwoParameterModel):
    """Get one from `information_gain_model`, so that fits share its table."""

    name, title = "information_gain", "information gain model"
    citation = "Oaksford & Chater, 2003; Stringer, Borsboom & Wagenmakers, 2011"
    glossary = (
        "a is Pr(p), b is Pr(q), epsilon is the rule's exception rate, and "
        "c = (b − a(1 − epsilon)) / (1 − a) is Pr(q | not-p) under the rule."
    )
    family, cells, parameters = CARD_COUNTS, CARDS, ("a", "c")
    meanings: Mapping[str, str] = {"a": "a = Pr(p)", "b": "b = Pr(q)"}
    stan_file = STAN_FOLDER / "models" / "information_gain.stanfunctions"
    uses_map = True

    def __init__(self, epsilon: float, link: tuple[float, float] = DEFAULT_LINK) -> None:
        self.epsilon, self.link = epsilon, link
        self.domain, self.constants = Domain(epsilon), (epsilon, *link)

    def __reduce__(self) -> tuple[Callable[..., Model], tuple[float, Link]]:
        """A pickled fit leaves the table behind."""
        return information_gain_model, (self.epsilon, self.link)

    @property
    def settings(self) -> dict[str, Any]:
        return {"epsilon": self.epsilon, "link": [*self.link]}

    @property
    def fixed(self) -> str:
        link = ", link = ({:g}, {:g})".format(*self.link) * (self.link != DEFAULT_LINK)
        return f"epsilon = {self.epsilon:g}{link}"

    def derive(self, rates: Floats) -> dict[str, Floats]:
        a, c = np.moveaxis(rates, -1, 0)
        return {"a": a, "b": a * (1 - self.epsilon) + c * (1 - a), "c": c}

    @staticmethod
    @cache
    def program(name: str) -> Program:
        """Its hierarchical program is its own, with coordinates fitted to each condition."""
        path = STAN_FOLDER / ("" if name == "hierarchical" else "generic") / f"{name}.stan"
        sampler = name != "evaluate"
        return load_program(path, InformationGain.stan_file, optimised=sampler, stanc_o1=sampler)

    @cached_property
    def table(self) -> Table:
        source = (self.program("evaluate").fingerprint, self.constants)
        return cached_table(self.epsilon, source, self.evaluate)

    def log_cells(self, theta: Floats, kept: Arrays | None = None) -> Floats:
        stored = kept and "spline" in kept and Table(self.epsilon, kept["spline"], kept["origin"])
        return (stored or self.table).log_odds(*np.moveaxis(np.asarray(theta, float), -1, 0))

    def excerpt(self, theta: Floats) -> Arrays:
        spline, origin = self.table.excerpt(theta[..., 0], theta[..., 1])
        return {"spline": spline, "origin": origin}

    def standardised_slopes(self, x: Floats, y: Floats) -> tuple[Floats, Floats, Floats]:
        derivatives = self.table.derivatives(x, y, 1)
        probability = expit(derivatives[..., 0, 0, :])
        sd = np.sqrt(probability * (1 - probability))
        # Beyond the table the information keeps falling, though the log odds no longer move.
        folded_x, folded_y = self.table.fold(*np.broadcast_arrays(x, y))
        fallen = np.maximum(np.abs(x - folded_x), np.abs(y - folded_y))
        return sd * derivatives[..., 1, 0, :], sd * derivatives[..., 0, 1, :], -fallen

    def logits_of(self, *values: ArrayLike) -> Floats:
        """theta of a user's pairs, broadcast. An impossible pair is refused."""
        (a, b), epsilon = values, self.epsilon
        try:
            p, q = np.broadcast_arrays(np.asarray(a, dtype=float), np.asarray(b, dtype=float))
        except (TypeError, ValueError) as error:
            raise InputError(
                f"a and b must be numbers, or arrays that broadcast: {error}"
            ) from error
        lowest, highest = p * (1 - epsilon), 1 - p * epsilon
        possible = (p > 0) & (p < 1) & (q >= lowest * (1 - _ROUNDING)) & (q <= highest + 1e-15)
        if not possible.all():
            at = tuple(map(int, np.argwhere(~possible)[0]))
            place = f" at position {at[0] if len(at) == 1 else at}" if at else ""
            remedy = (
                f"with this a and epsilon = {epsilon:g}, b must be from {lowest[at]:.6g} to "
                f"{highest[at]:.6g}"
                if 0 < p[at] < 1
                else "a must be above 0 and below 1"
            )
            raise InputError(f"a = {p[at]:g} and b = {q[at]:g}{place} are impossible: {remedy}.")
        with np.errstate(divide="ignore"):
            logit_c = np.log(np.maximum(q - lowest, 0)) - np.log(np.maximum(1 - q - p * epsilon, 0))
        logit_a = np.maximum(np.log(p) - np.log1p(-p), -FAR_LOGIT + 50)
        return np.stack([logit_a, np.clip(logit_c, -FAR_LOGIT, FAR_LOGIT)], axis=-1)


_shared = lru_cache(maxsize=8)(InformationGain)


def information_gain_model(
    epsilon: float = DEFAULT_EPSILON, link: Link = DEFAULT_LINK
) -> InformationGain:
    """The model at a user's epsilon and link."""
    return _shared(check_epsilon(epsilon), check_link(link))


def default_programs() -> list[Program]:
    """All that `igmstan setup` builds, the slowest first."""
    return [
        *map(information_gain_model().program, ("regression", "hierarchical", "pooled", "evaluate"))
    ]

"""Priors of a pooled model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np
from scipy.special import betaln, log_expit, logit

from igmstan._support.arrays import ArrayLike, Floats
from igmstan._support.text import listing
from igmstan.errors import InputError
from igmstan.options import check_number
from .model import Model, TwoParameterModel

# A smaller shape puts real mass at logits beyond the quadrature's lattice.
_SHAPES = (0.1, 1e8)
_UNIFORM_A, _UNIFORM_C = (1.0, 2.0), (1.0, 1.0)


@dataclass(frozen=True)
class BetaPrior:
    """Independent Beta priors on a and c, each given by its two shapes.

    A parameter that is left out keeps the paper's prior, so `BetaPrior()` is uniform on (a, b).

    >>> print(igm.BetaPrior.from_moments(a=(0.2, 0.1)))
    a ~ Beta(3, 12), c ~ Beta(1, 1)
    """

    a: tuple[float, float] = _UNIFORM_A
    c: tuple[float, float] = _UNIFORM_C

    def __post_init__(self) -> None:
        for name in ("a", "c"):
            object.__setattr__(self, name, _checked_shapes(name, getattr(self, name)))

    @classmethod
    def from_moments(
        cls, *, a: tuple[float, float] | None = None, c: tuple[float, float] | None = None
    ) -> "BetaPrior":
        """From a (mean, SD) for either parameter or both. For rarity, say `a=(0.2, 0.1)`."""
        return cls(
            _UNIFORM_A if a is None else _shapes_from_moments("a", a),
            _UNIFORM_C if c is None else _shapes_from_moments("c", c),
        )

    @classmethod
    def from_fit(cls, fit: Any) -> "BetaPrior":
        """Match the means and SDs that an earlier fit expects of a new condition."""
        moments = fit.expected_moments()
        if list(moments) != ["a", "c"]:
            raise InputError("This fit has no a and c to make a prior from.")
        if not np.isfinite([moments["a"], moments["c"]]).all():
            raise InputError(
                "This fit's maximum is on an edge, so it has no standard errors to make a prior "
                "from. Use a fit from fit_bayes."
            )
        return cls.from_moments(a=moments["a"], c=moments["c"])

    def __str__(self) -> str:
        if self == UNIFORM:
            return "uniform"
        return "a ~ Beta({:.6g}, {:.6g}), c ~ Beta({:.6g}, {:.6g})".format(*self.a, *self.c)


class NamedPrior(StrEnum):
    """Priors that have no settings."""

    JEFFREYS = "jeffreys"
    HALDANE = "haldane"


Prior = BetaPrior | NamedPrior


def shapes_of(prior: BetaPrior, model: Model) -> list[tuple[float, float]]:
    """A pair for each of the model's parameters."""
    return model.uniform if prior == UNIFORM else [prior.a, prior.c]


def named_shapes(parameters: Sequence[str], priors: object) -> tuple[tuple[float, float], ...]:
    """A pair for each parameter, from a user's `priors`. One that they leave out is uniform."""
    if not isinstance(given := priors or {}, Mapping) or set(given) - set(parameters):
        raise InputError(
            f"priors is {priors!r}, but must give the two shapes of a Beta prior for some of "
            f"{listing(parameters, 20)}, as in {{{parameters[0]!r}: (2, 2)}}."
        )
    return tuple(_checked_shapes(name, given.get(name, (1, 1))) for name in parameters)


def shapes_in_words(model: Model) -> str:
    """The model's own priors; empty if they are uniform."""
    own = zip(model.parameters, model.uniform, strict=True)
    stated = [f"{name} ~ Beta({u:g}, {v:g})" for name, (u, v) in own if (u, v) != (1, 1)]
    if isinstance(model, TwoParameterModel) or not stated:
        return ""
    return ", ".join(stated) + ", and uniform otherwise" * (len(stated) < len(model.parameters))


def has_mode(prior: Prior) -> bool:
    """Whether the marginal posteriors are sure to be bounded."""
    return isinstance(prior, BetaPrior) and min(*prior.a, *prior.c) >= 1


def estimate_kind(model: Model, prior: Prior) -> str:
    """What a pooled point estimate is."""
    return "MAP" if model.uses_map and has_mode(prior) else "median"


def log_beta(theta: Floats, shapes: ArrayLike) -> Floats:
    """The density of logits, on the last axis, whose rates have Beta priors."""
    first, second = np.transpose(shapes)
    each = first * log_expit(theta) + second * log_expit(-theta) - betaln(first, second)
    return np.asarray(each.sum(axis=-1))


def draw_beta(shapes: ArrayLike, size: int, random: np.random.Generator) -> Floats:
    """Draws of those logits."""
    return np.column_stack([logit(random.beta(u, v, size)) for u, v in np.array(shapes, float)])


def log_prior_density(prior: Prior, model: TwoParameterModel, x: Floats, y: Floats) -> Floats:
    """Of two logits. Only a Beta prior is normalised."""
    if isinstance(prior, BetaPrior):
        return log_beta(np.stack(np.broadcast_arrays(x, y), axis=-1), shapes_of(prior, model))
    if prior is NamedPrior.HALDANE:
        rates = log_expit(x) + log_expit(-x) + np.log(model.domain.second(x, y)).sum(axis=0)
        return np.asarray(model.domain.log_jacobian(x, y) - rates)
    # Jeffreys' is √det of Fisher's information. By Cauchy and Binet the determinant is a sum of
    # squared minors, which never cancels, as the usual formula does near a corner.
    along_x, along_y, fallen = model.standardised_slopes(x, y)
    i, j = np.triu_indices(along_x.shape[-1], 1)
    minors = along_x[..., i] * along_y[..., j] - along_x[..., j] * along_y[..., i]
    return np.asarray(0.5 * np.log((minors**2).sum(axis=-1) + 1e-280) + fallen)


def _pair(name: str, values: object, meaning: str) -> tuple[object, object]:
    if not isinstance(values, tuple | list | np.ndarray) or len(values) != 2:
        raise InputError(f"{name} is {values!r}, but must be a pair: {meaning}.")
    return values[0], values[1]


def _checked_shapes(name: str, shapes: object) -> tuple[float, float]:
    what = f"A shape of the Beta prior on {name}"
    first, second = _pair(name, shapes, "the two shapes, such as (2, 8)")
    return check_number(what, first, *_SHAPES, 2), check_number(what, second, *_SHAPES, 2)


def _shapes_from_moments(name: str, moments: object) -> tuple[float, float]:
    mean, sd = _pair(name, moments, "the mean and the SD, such as (0.2, 0.1)")
    mean = check_number(f"The mean of {name}", mean, 1e-9, 1 - 1e-9, 0.2)
    variance = mean * (1 - mean)
    widest = np.sqrt(variance / (1 + 1.001 * _SHAPES[0] / min(mean, 1 - mean)))
    sd = check_number(f"With a mean of {mean:g}, the SD of {name}", sd, 1e-12, widest, widest / 2)
    size = variance / sd**2 - 1
    return mean * size, (1 - mean) * size


UNIFORM = BetaPrior()


def resolve_prior(prior: object) -> Prior:
    """The prior that a user's `prior` argument names."""
    if isinstance(prior, Prior):
        return prior
    name = prior.lower() if isinstance(prior, str) else None
    if name == "uniform":
        return UNIFORM
    if name == "jeffreys":
        return NamedPrior.JEFFREYS
    if name == "haldane":
        raise InputError(
            "Haldane's prior is improper, and this model's likelihood never falls to zero, so the "
            "posterior would be improper too, whatever the data. Use 'uniform' or 'jeffreys'."
        )
    raise InputError(f"prior is {prior!r}; choose 'uniform', 'jeffreys' or a BetaPrior.")


def prior_for(model: Model, prior: object) -> Prior:
    """The same, if it can be this model's. In another model, a and c mean other things."""
    if (chosen := resolve_prior(prior)) != UNIFORM and not isinstance(model, TwoParameterModel):
        raise InputError(
            f"The option `prior` is for the information gain model. For the {model.title}, give "
            "Beta priors by name to read_tree or read_stan_model, as `priors`."
        )
    return chosen

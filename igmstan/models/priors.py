"""Priors on (a, c) for the pooled model."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from igmstan.errors import InputError
from igmstan.options import check_number

# A smaller shape puts real mass at logits beyond the quadrature's lattice.
SMALLEST_SHAPE, LARGEST_SHAPE = 0.1, 1e8
_UNIFORM_A, _UNIFORM_C = (1.0, 2.0), (1.0, 1.0)


class _Fitted(Protocol):
    def expected_moments(self) -> dict[str, tuple[float, float]]: ...


@dataclass(frozen=True)
class BetaPrior:
    """Independent Beta priors on a and c, each given by its two shapes.

    A parameter that is left out keeps the paper's prior, so `BetaPrior()` is uniform on (a, b).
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
    def from_fit(cls, fit: _Fitted) -> "BetaPrior":
        """Match the means and SDs that an earlier fit expects of a new condition."""
        moments = fit.expected_moments()
        if not np.isfinite([moments["a"], moments["c"]]).all():
            raise InputError(
                "This fit's maximum is on an edge, so it has no standard errors to make a prior "
                "from. Use a fit from fit_bayes."
            )
        return cls.from_moments(a=moments["a"], c=moments["c"])

    @property
    def has_mode(self) -> bool:
        """Whether the marginal posteriors are sure to be bounded."""
        return min(*self.a, *self.c) >= 1

    def __str__(self) -> str:
        if self == UNIFORM:
            return "uniform"
        return "a ~ Beta({:.6g}, {:.6g}), c ~ Beta({:.6g}, {:.6g})".format(*self.a, *self.c)


@dataclass(frozen=True)
class JeffreysPrior:
    """Proportional to the root of the determinant of Fisher's information."""

    @property
    def has_mode(self) -> bool:
        return False

    def __str__(self) -> str:
        return "jeffreys"


Prior = BetaPrior | JeffreysPrior


def estimate_kind(prior: Prior) -> str:
    """What a point estimate is under this prior."""
    return "MAP" if prior.has_mode else "median"


def _pair(name: str, values: object, meaning: str) -> tuple[object, object]:
    if not isinstance(values, tuple | list | np.ndarray) or len(values) != 2:
        raise InputError(f"{name} is {values!r}, but must be a pair: {meaning}.")
    return values[0], values[1]


def _checked_shapes(name: str, shapes: object) -> tuple[float, float]:
    first, second = (
        check_number(
            f"A shape of the Beta prior on {name}", shape, SMALLEST_SHAPE, LARGEST_SHAPE, 2
        )
        for shape in _pair(name, shapes, "the two shapes, such as (2, 8)")
    )
    return first, second


def _shapes_from_moments(name: str, moments: object) -> tuple[float, float]:
    mean, sd = _pair(name, moments, "the mean and the SD, such as (0.2, 0.1)")
    mean = check_number(f"The mean of {name}", mean, 1e-9, 1 - 1e-9, 0.2)
    variance = mean * (1 - mean)
    widest = np.sqrt(variance / (1 + 1.001 * SMALLEST_SHAPE / min(mean, 1 - mean)))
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
        return JeffreysPrior()
    if name == "haldane":
        raise InputError(
            "Haldane's prior is improper, and this model's likelihood never falls to zero, so the "
            "posterior would be improper too, whatever the data. Use 'uniform' or 'jeffreys'."
        )
    raise InputError(f"prior is {prior!r}; choose 'uniform', 'jeffreys' or a BetaPrior.")

"""A user's multinomial model with two parameters, given as a Python function."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit

from igmstan._support.arrays import ArrayLike, Floats
from igmstan._support.text import numbered
from igmstan.errors import InputError
from igmstan.options import check_choice
from .families import MULTINOMIAL
from .model import Arrays, Domain, TwoParameterModel

Cells = Callable[[Floats, Floats], Sequence[ArrayLike]]
DOMAINS = {"square": Domain(None), "triangle": Domain(1.0)}
# Nearer to an edge than this logit, a formula such as 1 - x has too few digits left.
REACH = 30.0
_SLOPE_REACH, _STEP = 20.0, 1e-3
_ROUNDED_ZERO = 1e-30
_PROBES = np.array([[-1.3, 0.2, 1.1, 2.9, -3.1], [-0.9, 1.4, 0.3, -2.7, 3.3]])


class CellFunction(TwoParameterModel):
    """No file holds code, so the model of a loaded fit has no `function`."""

    name, title, family = "cell_function", "user's multinomial model", MULTINOMIAL

    def __init__(
        self, names: Sequence[str], size: int, domain: str, function: Cells | None = None
    ) -> None:
        self.domain, self._function = DOMAINS[check_choice("domain", domain, DOMAINS)], function
        self.parameters, self.cells = tuple(names), numbered(size)
        self._settings = {"names": list(names), "size": size, "domain": domain}
        self._first_values: Any = function and self._call(function, *_PROBES)

    @property
    def settings(self) -> dict[str, Any]:
        return self._settings

    def derive(self, rates: Floats) -> dict[str, Floats]:
        first, inner = np.moveaxis(rates, -1, 0)
        second = inner if self.domain.epsilon is None else inner * (1 - first)
        return dict(zip(self.parameters, (first, second), strict=True))

    def probabilities(self, x: Floats, y: Floats) -> Floats:
        """The function's values at two logits."""
        if self._function is None:
            raise InputError("A saved fit does not hold its model's function. Fit it again.")
        if not np.array_equal(self._call(self._function, *_PROBES), self._first_values, True):
            raise InputError(
                "The model's function has changed since it was fitted, as a lambda in a loop does "
                "with the loop's variable. Bind that, as in lambda x, y, k=k: …, and fit again."
            )
        return self._call(self._function, x, y)

    def _call(self, function: Cells, x: Floats, y: Floats) -> Floats:
        x, y = np.broadcast_arrays(np.clip(x, -REACH, REACH), np.clip(y, -REACH, REACH))
        values = function(expit(x), self.domain.second(x, y)[0])
        return np.stack([np.broadcast_to(cell, x.shape) for cell in values], axis=-1, dtype=float)

    def log_cells(self, theta: Floats, kept: Arrays | None = None) -> Floats:
        """A zero is a rounded difference or an underflow, and needs a logarithm all the same."""
        values = self.probabilities(theta[..., 0], theta[..., 1])
        return np.log(np.where(values > 0, values, np.minimum(self._smallest, _ROUNDED_ZERO)))

    def standardised_slopes(self, x: Floats, y: Floats) -> tuple[Floats, Floats, Floats]:
        near_x, near_y = (np.clip(z, -_SLOPE_REACH, _SLOPE_REACH) for z in (x, y))

        def root(dx: float, dy: float) -> Floats:
            return np.sqrt(np.maximum(self.probabilities(near_x + dx, near_y + dy), 0))

        # The slope of a cell over its root is twice the slope of its root.
        along_x, along_y = root(_STEP, 0) - root(-_STEP, 0), root(0, _STEP) - root(0, -_STEP)
        # Further out the information falls as it does for a plain rate.
        return along_x / _STEP, along_y / _STEP, -(np.abs(x - near_x) + np.abs(y - near_y)) / 2

    def check(self, counts: Floats) -> None:
        """Refuse a function that gives no probabilities, or cannot produce `counts`."""
        x, y = (axis.ravel() for axis in np.meshgrid(*[np.linspace(-4, 4, 9)] * 2))
        values = self.probabilities(x, y)
        if values.shape[-1] != len(counts):
            raise InputError(f"cells returns {values.shape[-1]} cells for {len(counts)} counts.")
        valid = (values >= -1e-12).all(axis=1) & (np.abs(values.sum(axis=1) - 1) < 1e-9)
        if not valid.all():
            at = valid.argmin()
            raise InputError(
                f"At ({expit(x[at]):.3g}, {self.domain.second(x, y)[0][at]:.3g}) cells returns "
                f"{values[at].round(4).tolist()}, but probabilities must be 0 or more and sum to "
                "1. If the two parameters must sum to less than 1, pass domain='triangle'."
            )
        if (impossible := (counts > 0) & np.isinf(self._smallest)).any():
            cell = impossible.argmax()
            raise InputError(
                f"Cell {cell + 1} has a count of {counts[cell]:.0f}, but its probability is 0 "
                "everywhere. The model cannot produce these data, so it has no posterior."
            )

    @cached_property
    def _smallest(self) -> Floats:
        """Each cell's smallest positive probability, out to the edges."""
        values = self.probabilities(*np.meshgrid(*[np.linspace(-REACH, REACH, 121)] * 2))
        smallest: Floats = np.where(values > 0, values, np.inf).min(axis=(0, 1))
        return smallest

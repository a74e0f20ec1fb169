"""How a model's two parameters are laid over the unit square of (first, inner)."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, log_expit

from igmstan._support.arrays import Floats
from igmstan.models.information_gain import b_and_complement


@dataclass(frozen=True)
class Domain:
    """The square (second = inner), or the triangle second = first (1 − ε) + inner (1 − first).

    In the information gain model first, second and inner are a, b and c. With ε = 1 the triangle
    is first + second ≤ 1.
    """

    epsilon: float | None

    def second(self, x: Floats, y: Floats) -> tuple[Floats, Floats]:
        """The second parameter and its complement, from the logits of first and inner."""
        if self.epsilon is None:
            y = np.broadcast_arrays(x, y)[1]
            return expit(y), expit(-y)
        return b_and_complement(x, y, self.epsilon)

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

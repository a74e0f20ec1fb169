"""The cards, and the algebra between a, b and c."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from igmstan._support.arrays import Floats
from igmstan.errors import InputError

PARAMETERS = ("a", "b", "c")
LINK = [-2.37, 9.06]
# A logit this large is an edge to any precision that matters, and exp() of it is still finite.
FAR_LOGIT = 250.0
_ROUNDING = 1e-12


def b_from(a: Floats, c: Floats, epsilon: float) -> Floats:
    """Pr(q) from Pr(p) and c."""
    return a * (1 - epsilon) + c * (1 - a)


def b_and_complement(logit_a: Floats, logit_c: Floats, epsilon: float) -> tuple[Floats, Floats]:
    """b and 1 − b, each precise near zero."""
    a, not_a = expit(logit_a), expit(-logit_a)
    return a * (1 - epsilon) + not_a * expit(logit_c), a * epsilon + not_a * expit(-logit_c)


def natural_scale(logit_a: Floats, logit_c: Floats, epsilon: float) -> dict[str, Floats]:
    """a, b and c from the two logits."""
    a, c = expit(logit_a), expit(logit_c)
    return {"a": a, "b": b_from(a, c, epsilon), "c": c}


def logits_of(a: ArrayLike, b: ArrayLike, epsilon: float) -> tuple[Floats, Floats]:
    """(logit a, logit c) of a user's pairs, broadcast. An impossible pair is refused."""
    try:
        p, q = np.broadcast_arrays(np.asarray(a, dtype=float), np.asarray(b, dtype=float))
    except (TypeError, ValueError) as error:
        raise InputError(f"a and b must be numbers, or arrays that broadcast: {error}") from error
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
    logit_a = np.log(p) - np.log1p(-p)
    return np.maximum(logit_a, -FAR_LOGIT + 50), np.clip(logit_c, -FAR_LOGIT, FAR_LOGIT)

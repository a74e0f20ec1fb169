"""Checks of the options that several functions share."""

from collections.abc import Collection
from numbers import Integral, Real

from igmstan.errors import InputError

DEFAULT_EPSILON = 0.1
DEFAULT_LEVEL = 0.95
EPSILON_MARGIN = 1e-9


def check_number(name: str, value: object, low: float, high: float, example: float) -> float:
    """Return `value` as a float if it is from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= float(value) <= high:
        raise InputError(
            f"{name} is {value!r}, but must be a number from {low:.12g} to {high:.12g}, "
            f"such as {example:g}."
        )
    return float(value)


def check_whole(name: str, value: object, low: int, high: int) -> int:
    """Return `value` as an int if it is a whole number from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} is {value!r}, but must be a whole number from {low} to {high:,}.")
    return int(value)


def check_choice(name: str, value: object, choices: Collection[str]) -> str:
    """Return `value` if it is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} is {value!r}; choose from {', '.join(map(repr, choices))}.")
    return value


def check_epsilon(epsilon: object) -> float:
    """The rule's exception rate is a probability, and neither 0 nor 1."""
    return check_number("epsilon", epsilon, EPSILON_MARGIN, 1 - EPSILON_MARGIN, DEFAULT_EPSILON)


def check_level(level: object) -> float:
    """The probability of an interval."""
    return check_number("level", level, 0.01, 0.999, DEFAULT_LEVEL)

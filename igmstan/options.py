"""Checks of the options that several functions share, and settings that hold inside a block."""

import inspect
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from igmstan.errors import InputError, UnusedOptionError

DEFAULT_EPSILON = 0.1
DEFAULT_LEVEL = 0.95
DEFAULT_LINK = (-2.37, 9.06)
EPSILON_MARGIN = 1e-9
_refusing_unused = ContextVar("refusing_unused", default=True)


Link = Sequence[float]


@contextmanager
def setting[Value](variable: ContextVar[Value], value: Value) -> Iterator[None]:
    """Set a variable, and restore it afterwards."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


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


def check_ending(path: str | os.PathLike[str], endings: Sequence[str]) -> str:
    """Return the file's ending, in lower case, if it is one that we write."""
    if (ending := Path(path).suffix.lower()) not in endings:
        raise InputError(f"{path} must end in {' or '.join(endings)}.")
    return ending


def check_epsilon(epsilon: object) -> float:
    """The rule's exception rate is a probability, and neither 0 nor 1."""
    return check_number("epsilon", epsilon, EPSILON_MARGIN, 1 - EPSILON_MARGIN, DEFAULT_EPSILON)


def check_link(link: object) -> tuple[float, float]:
    """The intercept and the slope from a card's share of the gain to its log odds."""
    if isinstance(link, str) and link == "free":
        raise InputError(
            "A free link needs several conditions, so only fit_hierarchical and fit_regression "
            "estimate one. Give its intercept and slope, such as (-4.4, 16.5)."
        )
    pair: Any = link.tolist() if hasattr(link, "tolist") else link
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise InputError(f"link is {link!r}, but must be an intercept and a slope, or 'free'.")
    intercept = check_number("The link's intercept", pair[0], -20, 20, DEFAULT_LINK[0])
    return intercept, check_number("The link's slope", pair[1], 0.5, 60, DEFAULT_LINK[1])


def check_level(level: object) -> float:
    """The probability of an interval."""
    return check_number("level", level, 0.01, 0.999, DEFAULT_LEVEL)


def check_design_effect(design_effect: object) -> float | None:
    """None asks for the estimate from the data."""
    if design_effect is None:
        return None
    return check_number("design_effect", design_effect, 1, 1e7, 1.5)


def refuse_unused(function: Callable[..., object], where: str, **options: object) -> None:
    """Refuse any of `options` that is not at its default in `function`, as it has no effect."""

    def plain(value: object) -> object:
        return list(value) if isinstance(value, tuple) else value

    parameters = inspect.signature(function).parameters
    for name, value in options.items():
        if _refusing_unused.get() and plain(value) != plain(parameters[name].default):
            error = UnusedOptionError(f"The option `{name}` has no effect {where}. Leave it out.")
            error.option = name
            raise error


def unused_options_allowed() -> AbstractContextManager[None]:
    """For one set of options that serves many fits, and was checked for them as a whole."""
    return setting(_refusing_unused, False)

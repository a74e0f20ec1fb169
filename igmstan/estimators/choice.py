"""The estimators by name."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from igmstan.errors import InputError
from igmstan.estimators.bayes import fit_bayes
from igmstan.estimators.hierarchical import fit_hierarchical
from igmstan.estimators.mle import fit_mle
from igmstan.fits.fit import Fit
from igmstan.options import check_choice

_ESTIMATORS: dict[str, Callable[..., Fit]] = {
    "mle": fit_mle,
    "bayes": fit_bayes,
    "hierarchical": fit_hierarchical,
}


def estimator_named(name: str) -> Callable[..., Fit]:
    """One of the three fitting functions."""
    return _ESTIMATORS[check_choice("estimator", name, _ESTIMATORS)]


def options_of(estimator: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """An estimator's options with their defaults. One that it does not take is refused."""
    parameters = inspect.signature(estimator_named(estimator)).parameters
    defaults = {name: p.default for name, p in parameters.items() if p.kind == p.KEYWORD_ONLY}
    if strays := [name for name in given if name not in defaults]:
        raise InputError(
            f"The {estimator} estimator has no option `{strays[0]}`. Choose another estimator, or "
            f"one of its options: {', '.join(defaults)}."
        )
    return defaults | dict(given)

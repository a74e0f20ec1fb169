"""The estimators by name."""

from collections.abc import Callable, Mapping
from typing import Any

from igmstan.errors import InputError
from igmstan.estimators.bayes import Bayes, fit_bayes
from igmstan.estimators.estimator import Estimator
from igmstan.estimators.hierarchical import Hierarchical, fit_hierarchical
from igmstan.estimators.mle import MaximumLikelihood, fit_mle
from igmstan.fits.fit import Fit
from igmstan.models.model import Model
from igmstan.options import check_choice

_ESTIMATORS: dict[str, tuple[Callable[..., Fit], type[Estimator]]] = {
    "mle": (fit_mle, MaximumLikelihood),
    "bayes": (fit_bayes, Bayes),
    "hierarchical": (fit_hierarchical, Hierarchical),
}


def make_estimator(name: str, given: Mapping[str, Any], model: Model | None = None) -> Any:
    """With the options that are not `given` at their defaults."""
    options = options_of(name, given)
    return _ESTIMATORS[name][1](options, model)


def options_of(estimator: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """An estimator's options with their defaults. One that it does not take is refused."""
    function, _ = _ESTIMATORS[check_choice("estimator", estimator, _ESTIMATORS)]
    defaults = function.__kwdefaults__ or {}
    if strays := [name for name in given if name not in defaults]:
        raise InputError(
            f"The {estimator} estimator has no option `{strays[0]}`. Choose another estimator, or "
            f"one of its options: {', '.join(defaults)}."
        )
    return defaults | dict(given)

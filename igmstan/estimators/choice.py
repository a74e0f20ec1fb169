"""The estimators by name, and `fit_many`, which takes one."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from igmstan._support.arrays import ArrayLike
from igmstan.errors import InputError
from igmstan.fits.fit import Fit
from igmstan.models.model import Model
from igmstan.models.priors import BetaPrior
from igmstan.options import DEFAULT_EPSILON, DEFAULT_LEVEL, check_choice, refuse_unused
from igmstan.selections.reading.read import Data, as_selections
from .bayes import Bayes, fit_bayes
from .estimator import Estimator
from .hierarchical import Hierarchical, fit_hierarchical
from .mle import MaximumLikelihood, fit_mle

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


def fit_many(
    data: Data,
    n: ArrayLike | None = None,
    *,
    estimator: str = "bayes",
    prior: str | BetaPrior = "uniform",
    epsilon: float = DEFAULT_EPSILON,
    design_effect: float | None = None,
    level: float = DEFAULT_LEVEL,
) -> pd.DataFrame:
    """Fit every condition by itself.

    Args:
        estimator: "bayes" for the results of `fit_bayes(method="exact")`, or "mle" for `fit_mle`'s.
        data, n, prior, epsilon, design_effect, level: as in `fit_bayes`.

    Returns: A row for each condition, under its label: estimates, intervals, flags and `warnings`.

    >>> igm.fit_many([[754, 137, 522, 215], [20, 3, 6, 18]], [845, 25])["b"].round(2).tolist()
    [0.31, 0.59]
    """
    options: dict[str, Any] = {"epsilon": epsilon, "design_effect": design_effect, "level": level}
    if check_choice("estimator", estimator, ("bayes", "mle")) == "bayes":
        options |= {"method": "exact", "prior": prior}
    else:
        refuse_unused(fit_many, "on maximum likelihood", prior=prior)
    chosen, selections = make_estimator(estimator, options), as_selections(data, n)
    table: pd.DataFrame = chosen.table(selections, np.arange(len(selections)))
    return table.set_axis(pd.Index(selections.labels, name="condition"))

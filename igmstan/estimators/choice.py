"""The estimators by name, and `fit_many`, which takes one."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from igmstan._support.arrays import ArrayLike
from igmstan.errors import InputError
from igmstan.fits.fit import Fit
from igmstan.fits.regression import RegressionFit
from igmstan.models import DEFAULT_MODEL
from igmstan.models.model import Model
from igmstan.models.priors import BetaPrior
from igmstan.options import (
    DEFAULT_EPSILON,
    DEFAULT_LEVEL,
    DEFAULT_LINK,
    Link,
    check_choice,
    refuse_unused,
)
from igmstan.selections.reading.read import Data, as_selections
from .bayes import Bayes, fit_bayes
from .estimator import Estimator
from .hierarchical import Hierarchical, fit_hierarchical
from .mle import MaximumLikelihood, fit_mle
from .regression import SCALES, Regression, fit_regression

_ESTIMATORS: dict[str, tuple[Callable[..., Fit], type[Estimator]]] = {
    "mle": (fit_mle, MaximumLikelihood),
    "bayes": (fit_bayes, Bayes),
    "hierarchical": (fit_hierarchical, Hierarchical),
    "regression": (fit_regression, Regression),
}


def make_estimator(name: str, given: Mapping[str, Any], model: Model | None = None) -> Any:
    """With the options that are not `given` at their defaults."""
    options = options_of(name, given)
    return _ESTIMATORS[name][1](options, model)


def options_of(estimator: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """An estimator's options with their defaults. One that it does not take is refused."""
    function, _ = _ESTIMATORS[check_choice("estimator", estimator, _ESTIMATORS)]
    defaults = ({"formula": None} if function is fit_regression else {}) | (
        function.__kwdefaults__ or {}
    )
    if strays := [name for name in given if name not in defaults]:
        raise InputError(
            f"The {estimator} estimator has no option `{strays[0]}`. Choose another estimator, or "
            f"one of its options: {', '.join(defaults)}."
        )
    return defaults | dict(given)


def fitted_again(fit: Any, **changes: Any) -> Any:
    """A Bayesian fit's data and structure under other options. It keeps its warnings."""
    options = {
        k: fit.settings[k] for k in ("epsilon", "link", "level", *SCALES) if k in fit.settings
    }
    given = None if fit.design_effect_estimated else fit.design_effect
    options |= {"design_effect": given} | changes
    model = None if {"epsilon", "link"} & set(changes) else fit.model
    if not isinstance(fit, RegressionFit):
        options = {"prior": fit.prior, "method": "exact"} | options
        return make_estimator("bayes", options, model).fit(fit.data, fit.seed)
    estimator = make_estimator("regression", options | {"formula": "1"}, model)
    return estimator.fit_prior(fit.data, estimator.prior(fit.data, fit.design.formula), fit.seed)


def fit_many(
    data: Data,
    n: ArrayLike | None = None,
    *,
    estimator: str = "bayes",
    model: str | Model = DEFAULT_MODEL,
    prior: str | BetaPrior = "uniform",
    epsilon: float = DEFAULT_EPSILON,
    link: Link = DEFAULT_LINK,
    design_effect: float | None = None,
    level: float = DEFAULT_LEVEL,
) -> pd.DataFrame:
    """Fit every condition by itself.

    Args:
        estimator: "bayes" for the results of `fit_bayes(method="exact")`, or "mle" for `fit_mle`'s.
        data, n, model, prior, epsilon, link, design_effect, level: as in `fit_bayes`.

    Returns: A row for each condition, under its label: estimates, intervals, flags and `warnings`.

    >>> igm.fit_many([[754, 137, 522, 215], [20, 3, 6, 18]], [845, 25])["b"].round(2).tolist()
    [0.31, 0.59]
    """
    options: dict[str, Any] = {"epsilon": epsilon, "link": link, "level": level}
    options |= {"design_effect": design_effect, "model": model}
    if check_choice("estimator", estimator, ("bayes", "mle")) == "bayes":
        options |= {"method": "exact", "prior": prior}
    else:
        refuse_unused(fit_many, "on maximum likelihood", prior=prior)
    chosen, selections = make_estimator(estimator, options), as_selections(data, n)
    table: pd.DataFrame = chosen.table(selections, np.arange(len(selections)))
    return table.set_axis(pd.Index(selections.labels, name="condition"))

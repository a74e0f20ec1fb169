"""Thousands of data sets in one call, each fitted by itself."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from igmstan.estimators.choice import make_estimator
from igmstan.models.priors import BetaPrior
from igmstan.options import (
    DEFAULT_EPSILON,
    DEFAULT_LEVEL,
    check_choice,
    refuse_unused,
)
from igmstan.selections.inputs import Data, as_selections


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

    Returns:
        A row for each condition, under its label: estimates, intervals, flags and `warnings`.

    Example:
        >>> igm.fit_many([[754, 137, 522, 215], [20, 3, 6, 18]], [845, 25])["b"].round(2).tolist()
        [0.31, 0.73]
    """
    options: dict[str, Any] = {"epsilon": epsilon, "design_effect": design_effect, "level": level}
    if check_choice("estimator", estimator, ("bayes", "mle")) == "bayes":
        options |= {"method": "exact", "prior": prior}
    else:
        refuse_unused(fit_many, "on maximum likelihood", prior=prior)
    chosen, selections = make_estimator(estimator, options), as_selections(data, n)
    table: pd.DataFrame = chosen.table(selections, np.arange(len(selections)))
    return table.set_axis(pd.Index(selections.labels, name="condition"))

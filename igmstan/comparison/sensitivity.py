"""How a pooled answer depends on the prior and on epsilon."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from igmstan._support.messages import issue_warnings
from igmstan.errors import InputError
from igmstan.estimators.caveats import pooling_caveats
from igmstan.estimators.choice import make_estimator
from igmstan.inference.design_effect import design_effect_for
from igmstan.inference.heterogeneity import heterogeneity_test
from igmstan.models.information_gain import information_gain_model
from igmstan.models.priors import BetaPrior, resolve_prior
from igmstan.options import DEFAULT_LEVEL, check_epsilon
from igmstan.selections.inputs import Data, as_selections


def sensitivity(
    data: Data,
    n: ArrayLike | None = None,
    *,
    priors: Sequence[str | BetaPrior] = ("uniform", "jeffreys"),
    epsilons: Sequence[float] = (0.05, 0.1, 0.2),
    design_effect: float | None = None,
    level: float = DEFAULT_LEVEL,
) -> pd.DataFrame:
    """Exact estimates and evidence for each prior and epsilon. Several conditions are pooled.

    Args:
        priors, epsilons: each pair of them is fitted.
        design_effect: shared by all rows; by default the largest of the epsilons' estimates.
        data, n, level: as in `fit_bayes`.

    Returns:
        A row for each pair. `bayes_factor` compares it with the best one.

    Example:
        >>> igm.sensitivity([754, 137, 522, 215], 845, epsilons=[0.1])["b"].round(2).tolist()
        [0.31, 0.31]
    """
    selections = as_selections(data, n)
    chosen = dict.fromkeys(map(resolve_prior, np.array(priors, dtype=object, ndmin=1)))
    rates = dict.fromkeys(map(check_epsilon, np.array(epsilons, dtype=object, ndmin=1)))
    if not chosen or not rates:
        raise InputError("Give at least one prior and one epsilon.")
    totals, models = selections.pooled(), [*map(information_gain_model, rates)]
    if len(selections) > 1:
        test = heterogeneity_test(selections, design_effect=design_effect)
        issue_warnings([], pooling_caveats(models[0], test))
    effect = max(design_effect_for(totals, design_effect, model).value for model in models)
    options = {"method": "exact", "level": level, "design_effect": effect}
    rows = {
        (str(prior), model.epsilon): make_estimator(
            "bayes", options | {"prior": prior}, model
        ).table(totals, [0])
        for prior in chosen
        for model in models
    }
    ends = [name + end for name in models[0].reported for end in ("", "_lower", "_upper")]
    table: pd.DataFrame = pd.concat(rows, names=["prior", "epsilon"]).droplevel(-1)
    table = table[["estimate", *ends, "log_marginal_likelihood", "numerical_error"]]
    log = table["log_marginal_likelihood"]
    return table.assign(bayes_factor=np.exp(log - log.max()), design_effect=effect)

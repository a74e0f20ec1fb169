"""Bayes factors between fits, and how the answer depends on the prior."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from igmstan.errors import InputError
from igmstan.exact import exact_posterior, result_columns
from igmstan.fits.bayes import BayesFit
from igmstan.fits.fit import Fit
from igmstan.inputs import Data, as_selections
from igmstan.multinomial import MultinomialFit
from igmstan.options import DEFAULT_LEVEL, check_epsilon, check_level
from igmstan.priors import BetaPrior, resolve_prior
from igmstan.flags import pooling_flags
from igmstan.fits.fit import issue_warnings


@dataclass(frozen=True)
class BayesFactor:
    """The evidence for one model over another. `float()` gives its `value`.

    Attributes:
        log: its natural logarithm, which never overflows.
        numerical_error: of `log`.
    """

    log: float
    numerical_error: float

    @property
    def value(self) -> float:
        return float(ratio_from_log(self.log))

    def __float__(self) -> float:
        return self.value

    def __repr__(self) -> str:
        return f"Bayes factor {self.value:.4g} (log {self.log:.4f} +- {self.numerical_error:.1g})"


def ratio_from_log(log_ratio: ArrayLike) -> np.ndarray:
    """Infinite past the largest float."""
    with np.errstate(over="ignore"):
        return np.asarray(np.exp(log_ratio))


def bayes_factor(fit: Fit | MultinomialFit, against: Fit | MultinomialFit | str) -> BayesFactor:
    """The evidence for `fit` over another fit of the same data, or over "saturated".

    The saturated model gives each card its own rate, with a uniform prior.
    """
    log, error, observed = _evidence(fit)
    if isinstance(against, str):
        if against != "saturated" or not isinstance(fit, BayesFit):
            raise InputError(
                f"against is {against!r}; give another fit, or 'saturated' with a fit_bayes fit."
            )
        # Under a uniform prior, each count from 0 to n is equally likely.
        return BayesFactor(log + 4 * float(np.log(fit.data.n.sum() + 1)), error)
    other_log, other_error, other_observed = _evidence(against)
    if observed != other_observed:
        raise InputError(
            "The two fits have different data, and a Bayes factor compares models of the same "
            "data. To compare groups of participants, use compare_groups."
        )
    return BayesFactor(log - other_log, error + other_error)


def _evidence(fit: object) -> tuple[float, float, object]:
    """The log marginal likelihood, its error, and the data in a form that ignores row order."""
    if isinstance(fit, MultinomialFit):
        return fit.log_marginal_likelihood, fit.numerical_error, tuple(fit.counts)
    if isinstance(fit, BayesFit):
        rows = sorted(np.column_stack([fit.data.n, fit.data.counts]).tolist())
        return fit.log_marginal_likelihood, fit.numerical_error, rows
    raise InputError(
        f"A {type(fit).__name__} has no marginal likelihood. Give a fit from fit_bayes or "
        "fit_multinomial."
    )


def sensitivity(
    data: Data,
    n: ArrayLike | None = None,
    *,
    priors: Sequence[str | BetaPrior] = ("uniform", "jeffreys"),
    epsilons: Sequence[float] = (0.05, 0.1, 0.2),
    level: float = DEFAULT_LEVEL,
) -> pd.DataFrame:
    """Exact estimates and evidence for each prior and epsilon. Several conditions are pooled.

    `bayes_factor` compares each row with the best one.
    """
    selections = as_selections(data, n)
    totals, level = selections.pooled(), check_level(level)
    chosen = dict.fromkeys(map(resolve_prior, np.array(priors, dtype=object, ndmin=1)))
    rates = dict.fromkeys(map(check_epsilon, np.array(epsilons, dtype=object, ndmin=1)))
    if not chosen or not rates:
        raise InputError("Give at least one prior and one epsilon.")
    issue_warnings([], pooling_flags(selections))
    rows = []
    for prior in chosen:
        for epsilon in rates:
            summaries = exact_posterior(totals.counts, totals.n, epsilon, prior, level).summaries
            results = result_columns(summaries, totals.counts, totals.n)
            kind = "MAP" if prior.has_mode else "median"
            numbers = {name: values[0] for name, values in results.items()}
            rows.append({"prior": str(prior), "epsilon": epsilon, "estimate": kind, **numbers})
    table = pd.DataFrame(rows).set_index(["prior", "epsilon"])
    log = table["log_marginal_likelihood"]
    table = table.drop(columns=[c for c in table if str(c).endswith(("_sd", "_mean", "correlation"))])
    return table.assign(bayes_factor=np.exp(log - log.max()))

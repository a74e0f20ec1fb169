"""Bayes factors between fits, and how the answer depends on the prior."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from igmstan._support.messages import issue_warnings, warnings_kept_in_fits
from igmstan.errors import InputError
from igmstan.estimators.bayes import fit_bayes
from igmstan.estimators.caveats import pooling_flags
from igmstan.estimators.hierarchical import fit_hierarchical
from igmstan.estimators.multinomial import MultinomialFit
from igmstan.fits.bayes import BayesFit
from igmstan.fits.fit import Fit
from igmstan.fits.hierarchical import HierarchicalFit
from igmstan.fits.posterior import PosteriorFit
from igmstan.inference.design_effect import design_effect_for
from igmstan.inference.two_parameter.exact import exact_posterior, result_columns
from igmstan.models.families import log_coefficients
from igmstan.models.priors import BetaPrior, estimate_kind, resolve_prior
from igmstan.options import DEFAULT_LEVEL, check_epsilon, check_level
from igmstan.selections.inputs import Data, as_selections

_HIERARCHY = ("moderators", "factors", "moderated", "sigma_scale", "factor_scale", "numeric_scale")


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

    The saturated model gives each card its own rate (in each condition, for a hierarchical fit),
    with a uniform prior. Both sides get the same design effect.
    """
    _require_evidence(fit)
    if isinstance(against, str):
        if against != "saturated" or not isinstance(fit, BayesFit | HierarchicalFit):
            raise InputError(
                f"against is {against!r}; give another fit, or 'saturated' for card counts."
            )
        # Under a uniform prior, each count from 0 to n is equally likely.
        n = (fit.data.pooled() if isinstance(fit, BayesFit) else fit.data).n / fit.design_effect
        log = fit.log_marginal_likelihood + 4 * float(np.log(n + 1).sum())
        return BayesFactor(log, fit.numerical_error)
    _require_evidence(against)
    _require_same_data([fit, against], "a Bayes factor")
    if isinstance(fit, PosteriorFit) and isinstance(against, PosteriorFit):
        fit, against = _under_one_design_effect([fit, against])
    (log, error), (other_log, other_error) = _evidence(fit), _evidence(against)
    return BayesFactor(log - other_log, error + other_error)


def _require_evidence(fit: object) -> None:
    if not isinstance(fit, BayesFit | HierarchicalFit | MultinomialFit):
        raise InputError(
            f"A {type(fit).__name__} has no marginal likelihood. Give a fit from fit_bayes, "
            "fit_hierarchical or fit_multinomial."
        )


def _evidence(fit: Any) -> tuple[float, float]:
    """The log marginal likelihood of the data as they were given, and its error."""
    log = fit.log_marginal_likelihood
    if isinstance(fit, BayesFit):
        # Its own is of the totals, whose binomial coefficients are not the conditions'.
        for data, sign in ((fit.data, 1), (fit.data.pooled(), -1)):
            log += sign * float(log_coefficients(*data.effective(fit.design_effect)).sum())
    return log, fit.numerical_error


def _under_one_design_effect(fits: list[PosteriorFit]) -> list[PosteriorFit]:
    """Likelihoods that were divided by different numbers cannot be compared.

    Estimates differ a little with the model. A hierarchical fit's is the one to share, since it
    leaves out the differences between conditions, which the comparison is about.
    """
    effects = [fit.design_effect for fit in fits]
    if max(effects) - min(effects) < 1e-9:
        return fits
    if not all(fit.design_effect_estimated for fit in fits):
        raise InputError(
            f"The fits have different design effects ({', '.join(f'{d:.4g}' for d in effects)}), "
            "so they cannot be compared. Give all the same design_effect, or leave it out of all."
        )
    shared = max(fits, key=lambda fit: (isinstance(fit, HierarchicalFit), fit.design_effect))
    return [_fitted_again(fit, shared.design_effect) for fit in fits]


def _fitted_again(fit: PosteriorFit, design_effect: float) -> PosteriorFit:
    if fit.design_effect == design_effect:
        return fit
    options: Any = {"epsilon": fit.epsilon, "design_effect": design_effect, "seed": fit.seed}
    with warnings_kept_in_fits():
        if isinstance(fit, BayesFit):
            return fit_bayes(fit.data, method="exact", **options | {"prior": fit.prior})
        return fit_hierarchical(fit.data, **options, **{k: fit.settings[k] for k in _HIERARCHY})


def _require_same_data(fits: Sequence[Fit | MultinomialFit], comparison: str) -> None:
    observed = [
        sorted(np.column_stack([fit.data.n, fit.data.counts]).tolist())
        if isinstance(fit, Fit)
        else np.ravel(getattr(fit, "counts", [])).tolist()
        for fit in fits
    ]
    if any(other != observed[0] for other in observed):
        raise InputError(
            f"The fits have different data, and {comparison} compares models of the same data. To "
            "compare groups of participants, use compare_groups."
        )


def compare_loo(fits: Mapping[str, Fit]) -> pd.DataFrame:
    """Rank named Bayesian fits by how well they predict a condition that is left out.

    `elpd_diff` is how far each is below the best, and `dse` its standard error. `p` is the
    effective number of parameters, and `weight` the stacking weight. Nothing is rounded.
    """
    from arviz_stats import compare

    named = fits.items() if isinstance(fits, Mapping) else []
    bayesian = {name: fit for name, fit in named if isinstance(fit, PosteriorFit)}
    if len(bayesian) < max(len(named), 2):
        raise InputError(
            "Give two or more Bayesian fits by name, as in {'plain': a, 'content': b}."
        )
    _require_same_data(list(bayesian.values()), "LOO")
    if len({fit.data.counts_key for fit in bayesian.values()}) > 1:
        raise InputError("The fits have their conditions in different orders. Fit the same table.")
    alike = _under_one_design_effect(list(bayesian.values()))
    results = {name: fit.loo() for name, fit in zip(bayesian, alike, strict=True)}
    results = dict(sorted(results.items(), key=lambda item: -item[1].elpd))
    # ArviZ's own table changes its columns, signs and rounding between versions.
    unrounded = {"round_to": "none"} if "round_to" in inspect.signature(compare).parameters else {}
    weights = compare(results, method="stacking", **unrounded)["weight"]
    pointwise = np.array([result.elpd_i.values for result in results.values()])
    behind = pointwise[0] - pointwise
    columns = {
        "rank": range(len(results)),
        "elpd": [float(result.elpd) for result in results.values()],
        "p": [float(result.p) for result in results.values()],
        "elpd_diff": behind.sum(axis=1),
        "weight": [float(weights[name]) for name in results],
        "se": np.sqrt(pointwise.shape[1] * pointwise.var(axis=1)),
        "dse": np.sqrt(behind.shape[1] * behind.var(axis=1)),
        "warning": [bool(result.warning) for result in results.values()],
    }
    return pd.DataFrame(columns, index=list(results))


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

    `bayes_factor` compares each row with the best one. All rows share one `design_effect`: by
    default the largest of the epsilons' estimates.
    """
    selections = as_selections(data, n)
    totals, level = selections.pooled(), check_level(level)
    chosen = dict.fromkeys(map(resolve_prior, np.array(priors, dtype=object, ndmin=1)))
    rates = dict.fromkeys(map(check_epsilon, np.array(epsilons, dtype=object, ndmin=1)))
    if not chosen or not rates:
        raise InputError("Give at least one prior and one epsilon.")
    issue_warnings([], pooling_flags(selections, design_effect))
    effect = max(design_effect_for(totals, design_effect, epsilon).value for epsilon in rates)
    counts, size = totals.effective(effect)
    rows = []
    for prior in chosen:
        for epsilon in rates:
            summaries = exact_posterior(counts, size, epsilon, prior, level).summaries
            results = result_columns(summaries, counts, size)
            kind = estimate_kind(prior)
            numbers = {name: values[0] for name, values in results.items()}
            rows.append({"prior": str(prior), "epsilon": epsilon, "estimate": kind, **numbers})
    table = pd.DataFrame(rows).set_index(["prior", "epsilon"])
    log = table["log_marginal_likelihood"]
    table = table.drop(
        columns=[c for c in table if str(c).endswith(("_sd", "_mean", "correlation"))]
    )
    return table.assign(bayes_factor=np.exp(log - log.max()), design_effect=effect)

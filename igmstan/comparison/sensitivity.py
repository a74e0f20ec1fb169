"""How far a result depends on the priors, epsilon and the link."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd

from igmstan._support.arrays import ArrayLike
from igmstan._support.messages import issue_warnings, no_progress_bars, progress_bar
from igmstan.errors import AccuracyError, InputError
from igmstan.estimators.choice import fitted_again, make_estimator
from igmstan.estimators.estimator import pooling_caveat
from igmstan.estimators.regression import SCALE_RANGE
from igmstan.fits.bayes import BayesFit
from igmstan.fits.fit import Fit
from igmstan.fits.regression import RegressionFit
from igmstan.inference.design_effect import design_effect_for
from igmstan.inference.heterogeneity import heterogeneity_test
from igmstan.inference.nuts import DEFAULT_DRAWS
from igmstan.inference.regression.restrictions import Restrictions
from igmstan.models.information_gain import InformationGain, information_gain_model
from igmstan.models.priors import BetaPrior, resolve_prior
from igmstan.options import (
    DEFAULT_LEVEL,
    DEFAULT_LINK,
    Link,
    check_design_effect,
    check_epsilon,
    check_level,
    check_link,
    check_number,
    refuse_unused,
)
from igmstan.selections.reading.read import Data, as_selections

_PRIORS, _EPSILONS = ("uniform", "jeffreys"), (0.05, 0.1, 0.2)
_ENDS = {"estimate": "", "lower": "_lower", "upper": "_upper"}
_AS_FITTED = "as fitted"


def sensitivity(
    data: Fit | Data,
    n: ArrayLike | None = None,
    *,
    priors: Sequence[str | BetaPrior] | None = None,
    epsilons: Sequence[float] | None = None,
    links: Sequence[Link | Literal["free"]] | None = None,
    sigma_scales: Sequence[float] | None = None,
    factor_scales: Sequence[float] | None = None,
    numeric_scales: Sequence[float] | None = None,
    hypothesis: str | None = None,
    design_effect: float | None = None,
    level: float | None = None,
) -> pd.DataFrame:
    """Estimates and evidence under other priors, epsilons and links.

    A hierarchical or regression fit is made again with one setting changed at a time: those that
    you list, or with no list, all at their defaults. Data and pooled fits are solved exactly, for
    every combination, with their conditions pooled.

    Args:
        data, n: a fit, or data in any form that `fit_bayes` takes.
        priors: for a pooled analysis; by default "uniform", "jeffreys" and the fit's own.
        epsilons: by default 0.05, 0.1, 0.2 and the fit's own.
        links: pairs of an intercept and a slope. A hierarchical or regression fit takes "free"
            too, and by default gets that and the published link.
        sigma_scales, factor_scales, numeric_scales: for those priors of a hierarchical or
            regression fit that it uses; by default half and twice its own.
        hypothesis: as in such a fit's `hypothesis`, whose Bayes factor is added to each row.
        design_effect: shared by all rows; by default the fit's, or the largest of the estimates.
        level: of the intervals; by default the fit's, or 0.95.

    Returns: A row for each setting. `bayes_factor` compares it with the best one.

    >>> igm.sensitivity([754, 137, 522, 215], 845, epsilons=[0.1])["b"].round(2).tolist()
    [0.31, 0.31]
    """
    scales = {"sigma_scales": sigma_scales, "factor_scales": factor_scales}
    scales["numeric_scales"] = numeric_scales
    shared = {"design_effect": check_design_effect(design_effect)}
    shared["level"] = None if level is None else check_level(level)
    if isinstance(data, Fit):
        if n is not None:
            refuse_unused(sensitivity, "with a fit, which has its own data", n=True)
        if not isinstance(data.model, InformationGain):
            raise InputError(
                f"The {data.model.title} has no epsilon or link. Fit it under each prior, and "
                "compare the fits with bayes_factor."
            )
        own = {"design_effect": data.design_effect, "level": data.settings["level"]}
        shared = {name: shared[name] or value for name, value in own.items()}
    if isinstance(data, RegressionFit):
        _refuse("on a hierarchical or regression fit, whose priors have scales", priors=priors)
        changes = _changes(data, scales | {"epsilons": epsilons, "links": links})
        table = _one_at_a_time(data, changes, shared, hypothesis)
    else:
        _refuse("without a hierarchical or regression fit", **scales, hypothesis=hypothesis)
        table = _pooled(data, n, priors, epsilons, links, **shared)
    log, place = table["log_marginal_likelihood"], [*table].index("numerical_error") + 1
    table.insert(place, "bayes_factor", np.exp(log - log.max()))
    return table


def _refuse(where: str, **options: object) -> None:
    """Whatever was given, even as an array."""
    refuse_unused(sensitivity, where, **{k: True for k, v in options.items() if v is not None})


def _distinct(values: object, check: Callable[[Any], Any]) -> list[Any]:
    """A single value stands for a list of it."""
    return [*dict.fromkeys(map(check, np.array(values, dtype=object, ndmin=1)))]


def _links(links: Any, *, free: bool) -> list[Any]:
    each = [*links] if np.iterable(links) and not isinstance(links, str) else [links]
    each = [each] if each and all(isinstance(value, Real) for value in each) else each
    checked = (v if free and isinstance(v, str) and v == "free" else check_link(v) for v in each)
    return [*dict.fromkeys(checked)]


def _text(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(_text, value))})"
    return value if isinstance(value, str) else f"{value:.12g}"


def _pooled(
    data: Fit | Data,
    n: ArrayLike | None,
    priors: Any,
    epsilons: Any,
    links: Any,
    design_effect: float | None,
    level: float | None,
) -> pd.DataFrame:
    selections = data.data if isinstance(data, Fit) else as_selections(data, n)
    own = data.settings if isinstance(data, Fit) else {}
    if priors is None:
        priors = [*_PRIORS, data.prior] if isinstance(data, BayesFit) else _PRIORS
    if epsilons is None:
        epsilons = sorted({*_EPSILONS, own.get("epsilon", _EPSILONS[0])})
    chosen, rates = _distinct(priors, resolve_prior), _distinct(epsilons, check_epsilon)
    pairs = _links([own.get("link", DEFAULT_LINK)] if links is None else links, free=False)
    if not (chosen and rates and pairs):
        raise InputError("Give at least one prior, one epsilon and one link.")
    totals = selections.pooled()
    models = [information_gain_model(*constants) for constants in product(rates, pairs)]
    if len(selections) > 1:
        test = heterogeneity_test(selections, design_effect=design_effect)
        issue_warnings([], [pooling_caveat(models[0], test)])
    effect = max(design_effect_for(totals, design_effect, model) for model in models)
    options = {"method": "exact", "level": level or DEFAULT_LEVEL, "design_effect": effect}
    rows = {}
    for prior, model in product(chosen, models):
        estimator = make_estimator("bayes", options | {"prior": prior}, model)
        rows[str(prior), model.epsilon, _text(model.link)] = estimator.table(totals, [0])
    table: pd.DataFrame = pd.concat(rows, names=["prior", "epsilon", "link"]).droplevel(-1)
    ends = [name + end for name in models[0].reported for end in _ENDS.values()]
    table = table[["estimate", *ends, "log_marginal_likelihood", "numerical_error"]]
    return (table.droplevel("link") if links is None else table).assign(design_effect=effect)


def _changes(fit: RegressionFit, lists: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Each row's label and option. All are checked here, before the first slow fit."""
    design, (low, high) = fit.design, SCALE_RANGE
    own: dict[str, Any] = {"link": DEFAULT_LINK, **fit.settings}
    own["link"] = _links(own["link"], free=True)[0]
    needs = {"sigma": "a grouping term", "factor": "a factor", "numeric": "a numeric moderator"}
    usual: dict[str, Any] = {}
    for kind, needed in needs.items():
        name = f"{kind}_scale"
        if design.varying if kind == "sigma" else kind in design.kinds:
            usual[f"{name}s"] = [max(own[name] / 2, low), min(own[name] * 2, high)]
        else:
            _refuse(f"on a fit without {needed}", **{f"{name}s": lists[f"{name}s"]})
    # With one cell, nothing tells the link from a and c.
    usual["epsilons"] = _EPSILONS
    usual["links"] = [DEFAULT_LINK, "free"] if design.terms or design.varying else [DEFAULT_LINK]
    changes: dict[str, dict[str, Any]] = {}
    for plural, values in ({k: v for k, v in lists.items() if v is not None} or usual).items():
        name = plural.removesuffix("s")
        if name == "link":
            checked = _links(values, free=True)
        else:
            scale = partial(check_number, name, low=low, high=high, example=1)
            checked = _distinct(values, check_epsilon if name == "epsilon" else scale)
        changes |= {f"{name}={_text(v)}": {name: v} for v in checked if v != own[name]}
    if not changes:
        raise InputError("Give at least one setting that differs from the fit's own.")
    return changes


def _one_at_a_time(
    fit: RegressionFit,
    changes: dict[str, dict[str, Any]],
    shared: dict[str, Any],
    hypothesis: str | None,
) -> pd.DataFrame:
    if hypothesis is not None:
        Restrictions(hypothesis, fit.population.prior)  # refuses a slip before any slow fit
    same = shared == {"design_effect": fit.design_effect, "level": fit.settings["level"]}
    shared, rows = shared | _more_draws(fit), {}
    with progress_bar("Sensitivity", 1 + len(changes)) as advance, no_progress_bars():
        for label, change in [(_AS_FITTED, dict[str, Any]()), *changes.items()]:
            again = fit if same and not change else fitted_again(fit, **shared, **change)
            issue_warnings([f"{label}: {text}" for text in again.complaints], [])
            rows[label] = _estimates(again) | _evidence(again, label, hypothesis)
            rows[label] |= {"converged": again.diagnostics.converged}
            rows[label] |= {"design_effect": again.design_effect}
            rows[label] |= {"warnings": " ".join(again.warnings)}
            advance(1)
    return pd.DataFrame([*rows.values()], pd.Index([*rows], name="setting"))


def _more_draws(fit: RegressionFit) -> dict[str, int]:
    """Whoever asked for more than the default wants that precision in every row."""
    first = fit.diagnostics.attempts[0].sampling
    asked = {"chains": (first.chains, 4), "draws": (first.draws, DEFAULT_DRAWS)}
    return {name: value for name, (value, usual) in asked.items() if value > usual}


def _estimates(fit: RegressionFit) -> dict[str, Any]:
    """The centre, each predictor's contrasts and the link, with the ends of their intervals."""
    summary = fit.summary().to_dict("index")
    found = {f"{name}0": summary[f"{name}0"] for name in fit.model.reported}
    if fit.design.terms:
        contrasts: dict[Any, Any] = fit.contrasts().to_dict("index")
        for (predictor, level, minus, name), values in contrasts.items():
            found[f"{name}[{predictor}: {level} - {minus}]"] = values
    for name, fixed in zip(("intercept", "slope"), fit.model.link, strict=True):
        found[name] = summary.get(name, {"estimate": fixed})
    return {
        k + end: v.get(column, np.nan) for k, v in found.items() for column, end in _ENDS.items()
    }


def _evidence(fit: RegressionFit, label: str, hypothesis: str | None) -> dict[str, Any]:
    """What is withheld is NaN, with a warning."""
    row = dict.fromkeys(["log_marginal_likelihood", "numerical_error"], np.nan)
    try:
        row = {name: getattr(fit, name) for name in row}
    except AccuracyError as error:
        issue_warnings([f"{label}: {error}"], [])
    if hypothesis is None:
        return row
    factor = error_of_log = np.nan
    try:
        weighed = fit.hypothesis(hypothesis)
    except (AccuracyError, InputError) as error:
        # Another prior may all but rule out a hypothesis that the fit's own allows.
        if isinstance(error, InputError) and label == _AS_FITTED:
            raise
        issue_warnings([f"{label}: {error}"], [])
    else:
        factor, error_of_log = weighed.bayes_factor, weighed.numerical_error
        if weighed.upper_bound is not None:
            issue_warnings([], [f"{label}: {weighed}"])
    return row | {"hypothesis_bayes_factor": factor, "hypothesis_numerical_error": error_of_log}

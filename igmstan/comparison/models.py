"""`compare_models`: which model explains the answers?"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc, softmax

from igmstan._support.arrays import Columns
from igmstan._support.seeds import resolve_seed
from igmstan._support.text import column_names, format_p, listing
from igmstan.estimators.choice import make_estimator
from igmstan.estimators.estimator import MISFIT_LEVEL
from igmstan.fits.methods import misfit_methods, paragraph
from igmstan.fits.regression import RegressionFit
from igmstan.inference.design_effect import design_effect_for
from igmstan.inference.maxima import many_maxima
from igmstan.inference.regression.dependence import regression_design_effect
from igmstan.inference.two_parameter.search import DEFAULT_RESOLUTION
from igmstan.models import DEFAULT_MODEL
from igmstan.models.model import Model
from igmstan.options import (
    DEFAULT_EPSILON,
    DEFAULT_LINK,
    Link,
    check_design_effect,
    refuse_unused,
)
from igmstan.selections.data import PatternCounts
from igmstan.selections.reading.read import Data, as_selections
from .contest import Contest, Models, cell_rates, expected_counts, labelled_models
from .loo import loo_methods, loo_table, pareto_caveats, unranked_caveat

DEFAULT_MODELS = (DEFAULT_MODEL, "independence", "inference_guessing")
# How far numerical error may move a posterior probability with no warning.
_TOLERATED = 0.1


class _Compared(NamedTuple):
    """`each` has, by model, columns with a row for each level of `levels`."""

    total: pd.DataFrame
    each: dict[str, Columns]
    levels: pd.Index
    methods: str


def compare_models(
    data: Data,
    models: Models = DEFAULT_MODELS,
    *,
    hierarchical: bool = False,
    by_condition: bool = False,
    moderators: str | Sequence[str] = (),
    factors: str | Sequence[str] = (),
    epsilon: float = DEFAULT_EPSILON,
    link: Link = DEFAULT_LINK,
    design_effect: float | None = None,
    chains: int = 4,
    warmup: int | None = None,
    draws: int | None = None,
    target_accept: float | None = None,
    seed: int | None = None,
) -> pd.DataFrame:
    """Compare models on the same 16 patterns. Each condition is fitted by itself, and added up.

    Args:
        data: trials or patterns, in any form that `fit_bayes` takes. Card counts serve only if
            every model is one of the cards.
        models: a list of what `fit_bayes` takes as `model`, or a mapping from labels to those.
        hierarchical: whether to fit each model by `fit_hierarchical` instead, and leave each
            condition out in turn.
        by_condition: whether to give a row for each condition and model.
        epsilon, link: for the information gain model.
        design_effect: shared by the models; by default 1, unless people answered several times.
        moderators, factors, chains, warmup, draws, target_accept: as in `fit_hierarchical`.
        seed: for the hierarchical fits. The other comparison is the same on every run.

    Returns: A row for each model, whose `posterior_probability` takes them as equally likely
        beforehand. A hierarchical comparison has the columns of `compare_loo`. `attrs` holds
        `methods`, `warnings`, and both tables as columns: `total` and `by_condition`.

    >>> truth = {"g_p": 0.9, "g_not_p": 0.6, "g_q": 0.2, "g_not_q": 0.2}
    >>> data = igm.simulate(truth, n=300, model="independence", seed=1)
    >>> igm.compare_models(data)["posterior_probability"].idxmax()
    'independence'
    """
    chosen, seed = labelled_models(models, epsilon, link), resolve_seed(seed)
    if DEFAULT_MODEL not in (models.values() if isinstance(models, Mapping) else models):
        where = "unless 'information_gain' is among the models"
        refuse_unused(compare_models, where, epsilon=epsilon, link=link)
    options: dict[str, Any] = {"moderators": moderators, "factors": factors, "chains": chains}
    options |= {"warmup": warmup, "draws": draws, "target_accept": target_accept}
    if not hierarchical:
        refuse_unused(compare_models, "without hierarchical=True", **options)
    selections = as_selections(data, None, column_names(moderators)).counted_as(PatternCounts)
    for model in chosen.values():
        model.observed(selections)  # refuses what it cannot fit, before any slow fit
    contest = Contest(chosen, selections, check_design_effect(design_effect))
    found = _hierarchical(contest, options, seed) if hierarchical else _separate(contest)

    frames = {label: pd.DataFrame(columns, found.levels) for label, columns in found.each.items()}
    each = pd.concat(frames, names=["model"]).swaplevel()
    each = each.iloc[np.arange(len(each)).reshape(len(frames), -1).T.ravel()]
    tables = {"total": found.total.rename_axis("model"), "by_condition": each}
    kept = {name: table.reset_index().to_dict("list") for name, table in tables.items()}
    result = tables["by_condition" if by_condition else "total"]
    result.attrs |= contest.record(found.methods) | kept | ({"seed": seed} if hierarchical else {})
    return result


def _separate(contest: Contest) -> _Compared:
    data, first = contest.data, next(iter(contest.models.values()))
    contest.design_effect = design_effect_for(data, contest.given, first)
    each = {label: _rows(contest, label, model) for label, model in contest.models.items()}
    labels, evidence = np.array(data.distinct_labels), "log_marginal_likelihood"
    shares = softmax([columns[evidence] for columns in each.values()], axis=0)
    # NumPy's sum keeps a NaN, where that of pandas would leave the condition out.
    totals = [{name: values.sum() for name, values in columns.items()} for columns in each.values()]
    total = pd.DataFrame(totals, [*each])
    total["posterior_probability"] = softmax(total[evidence].to_numpy())
    withheld = []
    for (label, columns), own in zip(each.items(), shares, strict=True):
        columns["posterior_probability"] = own
        if failed := labels[np.isnan(columns[evidence])].tolist():
            withheld.append(
                f"The marginal likelihood of {label} did not converge in condition "
                f"{listing(failed)}, so it is withheld, and so are the posterior probabilities."
            )
    misfit = _misfit(total)
    contest.warn(withheld, [*misfit, *_too_close(total)])
    apart = "Each condition had its own parameters, and the conditions' statistics were added up."
    methods = contest.methods(
        apart * (len(data) > 1),
        "G², AIC and BIC are those of the global maximum of the likelihood; BIC takes a "
        "condition's number of participants as its sample size.",
        contest.pooled_priors(),
        "Marginal likelihoods (Kass & Raftery, 1995) were computed by adaptive quadrature for the "
        "information gain model, and by importance sampling from a mixture that was found by "
        "tempering for any other; posterior probabilities take the models as equally likely "
        "beforehand.",
        *withheld,
        *misfit,
    )
    return _Compared(total, each, pd.Index(data.distinct_labels, name="condition"), methods)


def _rows(contest: Contest, label: str, model: Model) -> Columns:
    """One model in every condition."""
    data, effect, size = contest.data, contest.design_effect, len(model.parameters)
    bayes = make_estimator("bayes", {"method": "exact", "design_effect": effect}, model)
    pool, shift = bayes.pool(data, np.arange(len(data))), contest.shift(model)
    maxima, posterior = (
        many_maxima(model, DEFAULT_RESOLUTION, None, *pool.effective),
        bayes.solve(pool),
    )
    rates = cell_rates(model, model.log_cells(maxima["_logits"]), contest.family)
    contest.expected[label] = data.n[:, None] * rates
    family, observed, top = contest.family, data.effective(effect), maxima["log_likelihood"] + shift
    free = model.free_cells if model.family is family else len(data.cells) - 1
    saturated = family.saturated_kernel(*observed) + family.log_coefficients(*observed)
    return {
        "parameters": np.full(len(data), size),
        "log_likelihood": top,
        "g_squared": np.maximum(2 * (saturated - top), 0),
        "df": np.full(len(data), max(free - size, 0)),
        "aic": 2 * size - 2 * top,
        "bic": size * np.log(data.people_in_each) - 2 * top,
        "log_marginal_likelihood": posterior["log_marginal_likelihood"] + shift,
        "numerical_error": posterior["numerical_error"],
    }


def _misfit(total: pd.DataFrame) -> list[str]:
    """Some model always wins. Maxima lie on edges, so the test is on the cells' own df."""
    best = total.sort_values("g_squared").iloc[0]
    if not (p_value := chdtrc(best["df"] + best["parameters"], best["g_squared"])) < MISFIT_LEVEL:
        return []
    return [
        f"Every model fits these data poorly (at best G2 = {best['g_squared']:.1f}, "
        f"{format_p(float(p_value), '<=')}), so the comparison shows only which is least wrong."
    ]


def _too_close(total: pd.DataFrame) -> list[str]:
    """The errors of many conditions add up, and may then decide between two close models."""
    log, error = total[["log_marginal_likelihood", "numerical_error"]].to_numpy().T
    if np.isnan(log).any():
        return []
    favour = np.where(np.arange(len(log)) == (best := log.argmax()), error, -error)
    low, high = (softmax(log + sign * favour)[best] for sign in (-1, 1))
    text = (
        f"Within the numerical error, the posterior probability of {total.index[best]} could be "
        f"from {low:.2f} to {high:.2f}."
    )
    return [text] * bool(high - low > _TOLERATED)


def _hierarchical(contest: Contest, options: dict[str, Any], seed: int) -> _Compared:
    contest.design_effect = _shared_design_effect(contest, options)
    options = options | {"design_effect": contest.design_effect}
    results, described = dict[str, Any](), []
    for label, model in contest.models.items():
        fit = make_estimator("hierarchical", options, model).fit(contest.data, seed)
        contest.versions |= fit.versions
        described += [f"For {label}:", *fit._own_methods()[:-1]]  # no estimates are reported
        results[label] = _left_out(contest, label, fit)
    unit, total = fit.usual_unit, loo_table(results)
    levels = pd.Index(fit.grouped(unit)[2], name=unit or "condition")
    missing = dict.fromkeys(["elpd", "pareto_k"], np.full(len(levels), np.nan))
    each = {
        k: missing if v is None else {"elpd": v.elpd_i.values, "pareto_k": v.pareto_k.values}
        for k, v in results.items()
    }
    contest.warn([], pareto_caveats(total))
    left_out = f"Each {unit or 'condition'} was left out in turn."
    methods = contest.methods(*described, loo_methods(total), left_out, person_effect=bool(unit))
    return _Compared(total, each, levels, methods)


def _shared_design_effect(contest: Contest, options: dict[str, Any]) -> float:
    """That of the patterns. A model of them tells how much a participant effect leaves."""
    model = max(contest.models.values(), key=lambda model: model.family.multinomial)
    if not model.family.multinomial:
        return design_effect_for(contest.data, contest.given, model)
    estimator = make_estimator("hierarchical", options, model)
    design = estimator.prior(data := estimator.arranged(contest.data)).design
    return regression_design_effect(data, design, contest.given, model)


def _left_out(contest: Contest, label: str, fit: RegressionFit) -> Any:
    """ArviZ's result on the data's own cells; None for a fit that did not converge."""
    if not fit.can_be_ranked:
        contest.warn([paragraph([unranked_caveat([label]), *fit.complaints])])
        return None
    if misfit := misfit_methods(fit.warnings):
        contest.warn([], [f"{label}: {misfit}"])
    contest.expected[label] = expected_counts(fit, contest.family)
    # People are left out with no coefficients, so there are none to change.
    result, shift = fit.loo(), np.zeros(1) if fit.usual_unit else contest.shift(fit.model)
    return replace(result, elpd=result.elpd + shift.sum(), elpd_i=result.elpd_i + shift)

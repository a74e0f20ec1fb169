"""Design analysis: how many participants do I need?"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit

from igmstan._support.arrays import ArrayLike, Ints
from igmstan._support.seeds import random_stream, resolve_seed
from igmstan.batch.questions import question_of
from igmstan.batch.run import run_batch
from igmstan.errors import AccuracyError, InputError
from igmstan.estimators.choice import make_estimator
from igmstan.estimators.estimator import Pool
from igmstan.fits.fit import Fit
from igmstan.fits.regression import RegressionFit
from igmstan.inference.design_effect import design_effect_for
from igmstan.models import DEFAULT_MODEL, resolve_model
from igmstan.models.model import Model
from igmstan.options import (
    DEFAULT_EPSILON,
    DEFAULT_LINK,
    Link,
    check_design_effect,
    check_number,
    check_whole,
    refuse_unused,
)
from igmstan.selections.data import Effective, Selections, make_selections
from .plans import Groups, LikeFit, Plan, simulate_studies
from .simulated import (
    FolderPath,
    Values,
    refuse_spreads,
    sample_sizes,
    share_with_error,
    simulated_datasets,
    study,
    take_spreads,
    true_logits,
)
from .trials import stacked

_OF_BATCHES = ("workers", "executor", "time_limit", "retry", "save_fits", "shard")


@dataclass(frozen=True, repr=False)
class DesignAnalysis:
    """What to expect at each n a group.

    Attributes:
        table: the chance of a `decisive` Bayes factor for the truth and of a `misleading` one
            against it, and a group's mean interval widths, each with its Monte Carlo error.
        truth: "same" if the groups were given equal parameters, and otherwise "both_differ", or
            for another model "the groups differ". `from_fit`, it is the term or hypothesis that
            was tested, which need not be true.
        unit: what n counts the people of.
    """

    table: pd.DataFrame
    truth: str
    threshold: float
    seed: int
    unit: str = "a group"
    from_fit: bool = False

    def summary(self) -> pd.DataFrame:
        """A row for each n."""
        return self.table.copy()

    def required_n(self, chance: float = 0.8) -> int | None:
        """The smallest n tried from which a decisive result is so likely; None if there is none."""
        enough = self.table["decisive"] >= check_number("chance", chance, 0, 1, 0.8)
        from_here_on = enough[::-1].cummin()[::-1]
        return int(self.table.index[from_here_on][0]) if from_here_on.any() else None

    def plot(self, *, ax: Any = None) -> Any:
        """The two chances and the interval widths against n, ± 2 Monte Carlo errors."""
        from igmstan.plots.studies import design

        return design(self.table, self.unit, ax)

    def __repr__(self) -> str:
        needed = self.required_n()
        answer = f"n = {needed:,} {self.unit} gives" if needed else "No n that was tried gives"
        tested = self.truth if self.from_fit else f"the true hypothesis ({self.truth})"
        failures = int(self.table["failures"].sum())
        left_out = f" {failures:,} of the studies gave none, and are left out." * bool(failures)
        return (
            f"Design analysis, seed {self.seed}\n\n"
            f"{self.table.to_string(float_format='{:.3f}'.format)}\n\n{answer} an 80% chance of a "
            f"Bayes factor of {self.threshold:g} or more for {tested}.{left_out}"
        )


def design_study(
    a: Values | RegressionFit | None = None,
    b: ArrayLike | None = None,
    n: ArrayLike | None = None,
    *,
    model: str | Model = DEFAULT_MODEL,
    trials: int = 1,
    sigma_a: float = 0.0,
    sigma_c: float = 0.0,
    within: bool = False,
    fit: RegressionFit | None = None,
    term: str | None = None,
    hypothesis: str | None = None,
    replicates: int | None = None,
    threshold: float = 10,
    epsilon: float = DEFAULT_EPSILON,
    link: Link = DEFAULT_LINK,
    design_effect: float | None = None,
    seed: int | None = None,
    folder: FolderPath | None = None,
    **options: Any,
) -> DesignAnalysis:
    """Simulate studies of each size n, and analyse each as the real one would be.

    Groups at the given a and b test `both_differ` against `same`. Under another model they
    test the term `group` of a regression. Studies like an earlier `fit` test its `term` or
    `hypothesis`.

    Args:
        a, b: each group's true Pr(p) and Pr(q). For any model, give its parameters by name in
            place of a and b, as in `simulate`. A fit in place of `a` is `fit`.
        n: the sizes to try: people in a group, or in each between-person cell of a fit.
        trials: how many a person gives in a group.
        sigma_a, sigma_c: the SDs between people of logit a and logit c. Another model's are named
            alike, as in `sigma_d`.
        within: every person is in every group.
        fit: a regression or hierarchical fit. Each study's truth is one of its posterior draws.
        term, hypothesis: which of them to test, as in the fit's `terms` and `hypothesis`.
        replicates: the studies to simulate at each n: 500, or 100 where each needs chains.
        threshold: a Bayes factor this large either way is decisive or misleading.
        design_effect: how much more real choices vary than independent ones; by default 1, or the
            fit's. With trials, spreads, `within` or a fit, that is between a trial's four
            choices, and each study estimates its own. A model of the patterns takes none.
        model, epsilon, link, seed, folder, options: as in `recovery_study`.

    Returns: the chance of a decisive result and the intervals' widths, at each n.

    >>> igm.design_study([0.2, 0.4], [0.3, 0.6], [10, 40], replicates=50, seed=1).required_n()
    40
    """
    if isinstance(a, Fit) and fit is None:
        a, fit = None, a
    if n is None or (a is None and b is None) == (fit is None):
        raise InputError(
            "Give a, b and n, or the parameters by name and n=[...], or else an earlier fit and n."
        )
    sizes = np.unique(sample_sizes(n))
    threshold = check_number("threshold", threshold, 1, 1e100, 10)
    design_effect = check_design_effect(design_effect)
    people = {"trials": trials, "sigma_a": sigma_a, "sigma_c": sigma_c, "within": within}
    plan: Plan
    if fit is not None:
        where = "with a fit, which sets it"
        refuse_unused(design_study, where, **people, model=model, epsilon=epsilon, link=link)
        plan = LikeFit(fit, question_of(term, hypothesis))
        refuse_spreads(take_spreads(plan.model, options), where)
    else:
        refuse_unused(design_study, "without an earlier fit", term=term, hypothesis=hypothesis)
        model = resolve_model(model, epsilon, link)
        spreads = take_spreads(model, options, sigma_a=sigma_a, sigma_c=sigma_c)
        plan = Groups(model, true_logits(model, a, b), trials, [*spreads.values()], within)
    if replicates is None:
        replicates = 100 if plan.samples else 500
    replicates = check_whole(
        "replicates", replicates, 10, 2_000_000 // ((plan.cells + 1) * len(sizes))
    )
    each_n, options = sizes.repeat(replicates), plan.options | options

    if isinstance(plan, Groups) and plan.is_of_counts:
        with study(folder, seed, options) as (seed, fit_all):
            random = random_stream(seed, "design")
            each = simulated_datasets(
                plan.model, plan.theta, each_n[:, None], random, design_effect
            )
            data = _with_totals(each.counts, each.n, plan.cells)
            results = fit_all(data, "bayes", design_effect=design_effect, **options)
        found = _exact_outcomes(plan, data.effective(design_effect or 1), results)
    elif plan.samples:
        with study(folder, seed, options) as (seed, fit_all):
            studies = simulate_studies(plan, each_n, design_effect, seed)
            results = fit_all(stacked([*studies]), "regression", **options)
        found = _sampled_outcomes(plan, results)
    else:
        where = "here, since groups of different people are compared exactly, without a batch"
        refuse_unused(design_study, where, folder=folder)
        refuse_unused(run_batch, where, **{k: options.pop(k) for k in _OF_BATCHES if k in options})
        seed = resolve_seed(seed)
        found = _compared(plan, simulate_studies(plan, each_n, design_effect, seed), options)

    for_truth = found.pop("log_bayes_factor") * (-1 if plan.truth == "same" and fit is None else 1)
    rows = [_performance(for_truth[each_n == k], found[each_n == k], threshold) for k in sizes]
    table = pd.DataFrame(rows, pd.Index(sizes, name="n"))
    return DesignAnalysis(table, plan.truth, threshold, seed, plan.unit, fit is not None)


def _performance(log_factors: pd.Series, widths: pd.DataFrame, threshold: float) -> dict[str, Any]:
    good = log_factors.notna()
    row = share_with_error("decisive", log_factors[good].to_numpy() >= np.log(threshold))
    row |= share_with_error("misleading", log_factors[good].to_numpy() < -np.log(threshold))
    for name in widths.columns:
        mean: Any = widths[name][good]
        row[name], row[f"{name}_mcse"] = mean.mean(), mean.sem()
    return row | {"failures": (~good).sum()}


def _with_totals(counts: Ints, n: Ints, groups: int) -> Selections:
    """Each study's groups by themselves, and then added up as `same` has them."""
    by_group = np.column_stack([counts, n]).reshape(-1, groups, 5)
    rows = np.concatenate([by_group, by_group.sum(axis=1, keepdims=True)], axis=1).reshape(-1, 5)
    data = make_selections(rows[:, :4], rows[:, 4])
    return replace(data, columns=pd.DataFrame({"dataset": data.labels}))


def _compared(plan: Plan, studies: Iterable[Selections], options: dict[str, Any]) -> pd.DataFrame:
    """As `compare_groups` does it: a study's groups share the design effect of its own trials."""
    estimator = make_estimator("bayes", {"method": "exact"} | options)
    each = [(own.counts, own.n, design_effect_for(own, None, plan.model)) for own in studies]
    counts, n, effects = zip(*each, strict=True)
    data = _with_totals(np.vstack(counts), np.concatenate(n), plan.cells)
    effective = data.effective(effect := np.repeat(effects, plan.cells + 1))
    results = estimator.solve(Pool(data, effective, {"design_effect": effect}))
    return _exact_outcomes(plan, effective, results)


def _exact_outcomes(plan: Plan, effective: Effective, results: Any) -> pd.DataFrame:
    """Each study's evidence for a difference, and its groups' mean interval widths."""

    def by_study(values: ArrayLike) -> np.ndarray:
        return np.asarray(values).reshape(-1, plan.cells + 1)

    coefficients = plan.model.family.log_coefficients(*effective)
    kernel = by_study(results["log_marginal_likelihood"] - coefficients)
    found = {"log_bayes_factor": kernel[:, :-1].sum(axis=1) - kernel[:, -1]}
    for name in plan.model.main:
        widths = by_study(results[f"{name}_upper"] - results[f"{name}_lower"])
        found[f"{name}_width"] = widths[:, :-1].mean(axis=1)
    return pd.DataFrame(found)


def _sampled_outcomes(plan: Plan, results: pd.DataFrame) -> pd.DataFrame:
    if "log_bayes_factor" not in results:
        raise AccuracyError(f"No simulated study gave a Bayes factor. {results['reason'].iloc[0]}")
    found = results[["log_bayes_factor", *(f"{name}_width" for name in plan.model.main)]]
    if "posterior_probability" not in results:
        return found
    # Against no restriction, the factor for one order cannot pass 2. So it is weighed against its
    # complement. For an equality the change in the odds is the Bayes factor as it stands.
    after, before = (logit(results[f"{when}_probability"]) for when in ("posterior", "prior"))
    return found.assign(log_bayes_factor=after - before)

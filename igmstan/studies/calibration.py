"""Simulation-based calibration: a right sampler ranks the truth uniformly among its draws."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from igmstan._support.seeds import random_stream
from igmstan._support.text import format_p
from igmstan.batch.splitting import Needs
from igmstan.batch.worker import RANK_DRAWS
from igmstan.errors import InputError
from igmstan.estimators.bayes import fit_bayes
from igmstan.estimators.choice import make_estimator
from igmstan.estimators.regression import SCALES
from igmstan.inference.regression.formula import FormulaText
from igmstan.inference.regression.population import PopulationPrior
from igmstan.inference.two_parameter.exact import draw_from_prior
from igmstan.models import DEFAULT_MODEL
from igmstan.models.model import Arrays, Model
from igmstan.models.priors import BetaPrior, prior_for
from igmstan.options import (
    DEFAULT_EPSILON,
    DEFAULT_LEVEL,
    DEFAULT_LINK,
    Link,
    check_choice,
    check_whole,
    refuse_unused,
)
from igmstan.selections.cards import CARDS
from igmstan.selections.data import MAX_N, Selections, make_selections
from igmstan.selections.reading.read import Data, as_selections, read_selections
from .simulated import FolderPath, simulated_datasets, study
from .trials import DATASET, Trials, check_total, stacked

_USUAL_FORMULA = "content + (1 | participant)"
_PRIOR_OPTIONS = ("model", "formula", "factors", "epsilon", "link", *SCALES)
_BINS = 10
_ALPHA = 0.01
# Exact draws that replace chains are always calibrated, so they could hide a broken sampler.
_LEAST_SAMPLED = 0.9


@dataclass(frozen=True, repr=False)
class Calibration:
    """Ranks from 0 to 99, a row for each simulation that gave draws.

    Attributes:
        outcomes: how many fits had each status. Unconverged fits keep their ranks.
        replaced: fits whose chains gave way to the exact posterior or importance sampling.
    """

    ranks: pd.DataFrame
    outcomes: dict[str, int]
    replaced: int
    seed: int

    def summary(self) -> pd.DataFrame:
        """For each parameter, the mean rank (49.5 if right) and a χ² test of uniformity."""
        edges = np.linspace(0, RANK_DRAWS + 1, _BINS + 1)
        counts = np.array([np.histogram(ranks, edges)[0] for _, ranks in self.ranks.items()])
        expected = max(len(self.ranks), 1) / _BINS
        statistic = ((counts - expected) ** 2 / expected).sum(axis=1)
        columns = {"mean_rank": self.ranks.mean(), "mean_rank_mcse": self.ranks.sem()}
        test = {"chi_squared": statistic, "p_value": chdtrc(_BINS - 1, statistic)}
        return pd.DataFrame(columns).assign(**test)

    @property
    def p_value(self) -> float:
        """The smallest of the parameters' p-values, times their number."""
        return min(float(self.summary()["p_value"].min()) * self.ranks.shape[1], 1)

    @property
    def passed(self) -> bool:
        """Whether the sampler ranked 90% of the simulations, and uniformly at the 1% level."""
        sampled = len(self.ranks) - self.replaced
        return sampled >= _LEAST_SAMPLED * sum(self.outcomes.values()) and self.p_value >= _ALPHA

    def plot(self, *, ax: Any = None) -> Any:
        """Each parameter's departure from uniform ranks, with a 95% band for the whole curve."""
        from igmstan.plots.studies import calibration

        return calibration(self.ranks, RANK_DRAWS, ax)

    def __repr__(self) -> str:
        outcomes = ", ".join(f"{size:,} {name}" for name, size in self.outcomes.items())
        replaced = f" ({self.replaced} not by their chains)" if self.replaced else ""
        return (
            f"Calibration {'passed' if self.passed else 'FAILED'} ({format_p(self.p_value)}). "
            f"Fits: {outcomes}{replaced}. Seed {self.seed}\n\n"
            + self.summary().to_string(float_format="{:.3f}".format)
        )


def calibration_study(
    estimator: str | None = None,
    *,
    model: str | Model = DEFAULT_MODEL,
    formula: FormulaText | None = None,
    data: Data | None = None,
    simulations: int = 500,
    n: int = 30,
    conditions: int | None = None,
    true_prior: str | BetaPrior | None = None,
    true_sigma_scale: float | None = None,
    epsilon: float = DEFAULT_EPSILON,
    link: Link | Literal["free"] = DEFAULT_LINK,
    seed: int | None = None,
    folder: FolderPath | None = None,
    **options: Any,
) -> Calibration:
    """Draw parameters from the prior, simulate, fit, and rank the truth.

    Args:
        estimator: "bayes" (one condition), "hierarchical" or "regression". By default the last if
            there is a `formula`, and otherwise "hierarchical". "bayes" checks the method that
            `fit_bayes` would use for the model, unless the option `method` names the other.
        formula: as in `fit_regression`; by default "content + (1 | participant)".
        data: the formula's design. Its answers are ignored. By default `n` participants, of `age`
            child or adult, each answer 4 of `item` under each `content`, abstract and deontic.
        simulations, conditions, n: data sets, conditions in each (8), and participants in those.
        true_prior, true_sigma_scale: simulate from another prior, to see the check fail.
        link: as in `fit_regression`. A free one is drawn from its prior, and ranked.
        model, epsilon, seed, folder, options: as in `recovery_study`.

    Returns: the ranks, their test of uniformity, and whether it `passed`.

    >>> igm.calibration_study("bayes", simulations=50, workers=1, seed=1).passed
    True
    """
    if estimator is None:
        estimator = "hierarchical" if formula is None else "regression"
    check_choice("estimator", estimator, ("bayes", "hierarchical", "regression"))
    simulations, n = (
        check_whole("simulations", simulations, 50, 100_000),
        check_whole("n", n, 1, MAX_N),
    )
    refuse_unused(fit_bayes, "on ranks", level=options.get("level", DEFAULT_LEVEL))
    if options.get("design_effect") not in (None, 1):
        raise InputError("A calibration simulates independent choices, so leave design_effect out.")
    options |= {"model": model, "epsilon": epsilon, "link": link}
    if estimator != "hierarchical":
        refuse_unused(
            calibration_study, "without the hierarchical estimator", conditions=conditions
        )
    if estimator == "regression":
        options |= {"formula": _USUAL_FORMULA if formula is None else formula, "design_effect": 1}
    else:
        refuse_unused(calibration_study, "without the regression estimator", formula=formula)
        if data is not None:
            raise InputError("`data` is the design of a formula, so give a `formula` too.")
    # The estimator whose prior the truth comes from.
    own = {name: options[name] for name in _PRIOR_OPTIONS if name in options}
    if estimator == "bayes":
        where = "without the hierarchical or regression estimator"
        refuse_unused(calibration_study, where, true_sigma_scale=true_sigma_scale)
    elif true_sigma_scale is not None:
        own["sigma_scale"] = true_sigma_scale
    true = make_estimator(estimator, own)
    centres = prior_for(true.model, true_prior or options.get("prior", "uniform"))

    if estimator == "bayes":
        options = {"method": "nuts" if true.runs_chains else "exact", **options}
        simulate = partial(_pooled, true.model, centres, n)
    else:
        # Not by the estimator, whose model would object to answers that are to be ignored.
        layout = Needs([], true.formula.columns).arranged(_layout(estimator, data, n, conditions))
        if not true.formula.varying:
            refuse_unused(
                calibration_study, "without a grouping term", true_sigma_scale=true_sigma_scale
            )
        if estimator == "regression":
            check_total(simulations * layout.trials)
        simulate = partial(_structured, true.prior(layout), centres, layout)

    with study(folder, seed, options) as (seed, fit_all):
        simulated, truth = simulate(simulations, random_stream(seed, "calibration"))
        known = pd.DataFrame(truth).add_prefix("true_").iloc[simulated.columns[DATASET] - 1]
        simulated = replace(simulated, columns=simulated.columns.join(known.reset_index(drop=True)))
        results = fit_all(simulated, estimator, ranks=True, **options)
    ranks = results.reindex(columns=[f"{name}_rank" for name in truth]).set_axis([*truth], axis=1)
    outcomes = {str(name): int(size) for name, size in results["status"].value_counts().items()}
    sampled = options.get("method", "nuts") == "nuts"
    replaced = sampled and np.isin(results.get("method", ""), ["exact", "importance"])
    return Calibration(ranks.dropna().astype(int), outcomes, int(np.sum(replaced)), seed)


def _layout(estimator: str, data: Data | None, n: int, conditions: int | None) -> Selections:
    """The data whose design is simulated."""
    if estimator == "hierarchical":
        conditions = check_whole("conditions", 8 if conditions is None else conditions, 2, 10_000)
        return make_selections(np.zeros((conditions, 4)), n)
    if data is not None:
        refuse_unused(calibration_study, "beside `data`", n=n)
        return as_selections(data, None)
    person, content, item = np.indices((check_whole("n", n, 4, 10_000), 2, 4)).reshape(3, -1)
    columns = {"participant": person + 1, "age": np.array(["child", "adult"])[person % 2]}
    columns |= {
        "content": np.array(["abstract", "deontic"])[content],
        "item": np.char.add("rule", (item + 1).astype(str)),
    }
    table = pd.DataFrame(columns | dict.fromkeys(CARDS, 0))
    return read_selections(table, participant="participant")


def _pooled(
    model: Model, prior: Any, n: int, size: int, random: np.random.Generator
) -> tuple[Selections, Arrays]:
    theta = draw_from_prior(model, prior, size, random)
    return simulated_datasets(model, theta[:, None], np.array(n), random), model.report(theta)


def _structured(
    prior: PopulationPrior, centres: Any, layout: Selections, size: int, random: np.random.Generator
) -> tuple[Selections, Arrays]:
    """`centres` is the prior of a0 and its like."""
    model = prior.model
    theta, population = draw_from_prior(model, centres, size, random), prior.draw(size, random)
    population.coefficients[..., 0] = theta
    if () in prior.design.groupings.values():
        # Counts suffice, and are drawn in the order that a folder of an earlier release needs.
        logits = (population.coefficients[..., :1], population.sigma[..., None])
        means, sigma = (values.swapaxes(0, 1) for values in logits)
        theta = np.moveaxis(random.normal(means, sigma, (len(means), size, len(layout))), 0, -1)
        data = simulated_datasets(model, theta, layout.n, random, link=population.link)
    else:
        trials = Trials(layout, prior)
        each = (trials.log_cells(population.at(slice(k, k + 1)), random) for k in range(size))
        data = stacked([trials.answered(log_cells, random) for log_cells in each])
    return data, _distinct(population.named())


def _distinct(truth: Arrays) -> Arrays:
    """Without rows that only mirror an earlier one, as a factor's second of two levels does."""
    alike = np.tril(np.abs(np.corrcoef([*truth.values()])) > 1 - 1e-9, -1).any(axis=1)
    return {name: truth[name] for name, repeats in zip(truth, alike, strict=True) if not repeats}

"""Simulation-based calibration: a right sampler ranks the truth uniformly among its draws."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from igmstan._support.seeds import random_stream
from igmstan._support.text import format_p
from igmstan.batch.worker import RANK_DRAWS
from igmstan.errors import InputError
from igmstan.estimators.bayes import fit_bayes
from igmstan.estimators.choice import make_estimator
from igmstan.inference.regression.design import Design
from igmstan.inference.regression.formula import Formula, Varies
from igmstan.inference.regression.population import PopulationPrior
from igmstan.inference.two_parameter.exact import draw_from_prior
from igmstan.models.information_gain import information_gain_model
from igmstan.models.priors import BetaPrior, resolve_prior
from igmstan.options import DEFAULT_EPSILON, DEFAULT_LEVEL, check_choice, check_whole, refuse_unused
from igmstan.selections.data import MAX_N
from .simulated import FolderPath, simulated_datasets, study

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
    estimator: str = "hierarchical",
    *,
    simulations: int = 500,
    n: int = 30,
    conditions: int | None = None,
    true_prior: str | BetaPrior | None = None,
    true_sigma_scale: float | None = None,
    epsilon: float = DEFAULT_EPSILON,
    seed: int | None = None,
    folder: FolderPath | None = None,
    **options: Any,
) -> Calibration:
    """Draw parameters from the prior, simulate, fit by NUTS, and rank the truth.

    Args:
        estimator: "bayes" (one condition) or "hierarchical".
        simulations, conditions, n: data sets, conditions in each (8), and participants in those.
        true_prior, true_sigma_scale: simulate from another prior, to see the check fail.
        epsilon, seed, folder, options: as in `recovery_study`.

    Returns: the ranks, their test of uniformity, and whether it `passed`.

    >>> igm.calibration_study("bayes", simulations=50, workers=1, seed=1).passed
    True
    """
    check_choice("estimator", estimator, ("bayes", "hierarchical"))
    simulations = check_whole("simulations", simulations, 50, 100_000)
    model, people = information_gain_model(epsilon), np.array(check_whole("n", n, 1, MAX_N))
    prior = resolve_prior(true_prior or options.get("prior", "uniform"))
    scale = true_sigma_scale or options.get("sigma_scale", 1)
    scale = make_estimator("hierarchical", {"sigma_scale": scale}, model).structure["sigma_scale"]
    if estimator == "hierarchical":
        conditions = check_whole("conditions", 8 if conditions is None else conditions, 2, 10_000)
    else:
        unused = {"conditions": conditions, "true_sigma_scale": true_sigma_scale}
        refuse_unused(calibration_study, "without the hierarchical estimator", **unused)
        conditions = 1
    refuse_unused(fit_bayes, "on ranks", level=options.get("level", DEFAULT_LEVEL))
    if options.get("design_effect") not in (None, 1):
        raise InputError("A calibration simulates independent choices, so leave design_effect out.")

    with study(folder, seed, options) as (seed, fit_all):
        random = random_stream(seed, "calibration")
        theta = draw_from_prior(model, prior, simulations, random)[:, None]
        truth = model.report(theta[:, 0])
        if estimator == "hierarchical":
            population = PopulationPrior(
                model, Design(Formula({}, tuple(Varies((), (), k) for k in "ac")), {}), scale
            ).draw(simulations, random)
            population = replace(population, coefficients=theta.swapaxes(1, 2))
            truth = population.main()
            means, sigma = (
                np.moveaxis(v, -1, 0)
                for v in (population.means(np.ones((conditions, 1))), population.sigma[:, None])
            )
            theta = np.moveaxis(random.normal(means, sigma), 0, -1)
        else:
            options = {"method": "nuts", **options}
        data = simulated_datasets(model, theta, people, random)
        known = {f"true_{name}": values.repeat(conditions) for name, values in truth.items()}
        data = replace(data, columns=data.columns.assign(**known))
        results = fit_all(data, estimator, epsilon=epsilon, ranks=True, **options)
    ranks = results.reindex(columns=[f"{name}_rank" for name in truth]).set_axis([*truth], axis=1)
    outcomes = {str(name): int(size) for name, size in results["status"].value_counts().items()}
    sampled = options.get("method", "nuts") == "nuts"
    replaced = sampled and np.isin(results.get("method", ""), ["exact", "importance"])
    return Calibration(ranks.dropna().astype(int), outcomes, int(np.sum(replaced)), seed)

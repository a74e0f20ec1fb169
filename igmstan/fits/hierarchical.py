"""The result of a hierarchical fit."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from igmstan.arrays import Floats
from igmstan.draw_summaries import describe_draws, marginal_modes
from igmstan.fits.posterior import PosteriorFit
from igmstan.mcmc import convergence_table
from igmstan.parameters import PARAMETERS, b_from, natural_scale

POPULATION = ("a0", "b0", "c0", "sigma_a", "sigma_c")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class HierarchicalFit(PosteriorFit):
    """A population of conditions. `population` holds its parameters' draws, by chain and draw."""

    estimator: ClassVar[str] = "hierarchical"
    population: dict[str, Floats]

    def conditions(self) -> pd.DataFrame:
        """`summary()` for each condition, indexed by its label and then by parameter."""
        return self._conditions.copy()

    @cached_property
    def _conditions(self) -> pd.DataFrame:
        by_name = natural_scale(self.logit_a, self.logit_c, self.epsilon)
        a, b, c = (np.moveaxis(by_name[name], -1, 0) for name in PARAMETERS)
        mode_a, mode_c = marginal_modes(a), marginal_modes(c)
        draws = np.stack([a, b, c], axis=1)
        columns = {
            "estimate": np.column_stack([mode_a, b_from(mode_a, mode_c, self.epsilon), mode_c]),
            **describe_draws(draws, self.settings["level"]),
            **convergence_table(draws),
        }
        index = pd.MultiIndex.from_product(
            [self.data.distinct_labels, PARAMETERS], names=["condition", "parameter"]
        )
        return pd.DataFrame({name: values.ravel() for name, values in columns.items()}, index)

    def expected_moments(self) -> dict[str, tuple[float, float]]:
        """The mean and SD of a and of c that this fit expects of a new condition."""
        z, weights = np.polynomial.hermite_e.hermegauss(21)
        moments = {}
        for name in "ac":
            centre, sigma = (self.population[key].reshape(-1, 1) for key in (f"{name}0", f"sigma_{name}"))
            values = expit(logit(centre) + sigma * z)
            mean, square = ((values**power @ weights).mean() / weights.sum() for power in (1, 2))
            moments[name] = (float(mean), float(np.sqrt(square - mean**2)))
        return moments

    def _posterior(self) -> dict[str, Floats]:
        return {**self.population, **natural_scale(self.logit_a, self.logit_c, self.epsilon)}

    def _title(self) -> str:
        return "Hierarchical Bayesian fit"

    def _facts(self) -> list[str]:
        return [
            self._interval_facts(),
            f"Spreads are on the logit scale, with half-Normal(0, {self.settings['sigma_scale']:g}) "
            "priors.",
            self._sampling_facts(),
        ]

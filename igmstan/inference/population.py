"""A population of conditions: draws of its parameters, and their prior."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from igmstan._support.arrays import Bools, Floats
from igmstan.inference.moderators import Design
from igmstan.models.model import Model
from igmstan.models.priors import draw_beta, log_beta


@dataclass(frozen=True)
class Population:
    """Each condition's logits are normal around a regression on the design.

    Attributes:
        coefficients: the last axes are the parameter, and then its centre's logit and the design's
            columns. One that is not used is 0.
        sigma: the spreads, with the parameter on the last axis.
    """

    model: Model
    design: Design
    coefficients: Floats
    sigma: Floats

    def means(self, rows: Floats) -> Floats:
        """The logits' means at rows of the design. The last axes are the row and the parameter."""
        with_intercept = np.column_stack([np.ones(len(rows)), rows])
        return np.asarray(np.swapaxes(self.coefficients @ with_intercept.T, -1, -2))

    def draw_conditions(self, rows: Floats, random: np.random.Generator) -> Floats:
        """Logits of new conditions at those rows."""
        return random.normal(self.means(rows), self.sigma[..., None, :])

    def main(self) -> dict[str, Floats]:
        """The centre, as in a0, and the spreads, as in sigma_a."""
        centre = self.model.report(self.coefficients[..., 0])
        spreads = {f"sigma_{k}": self.sigma[..., i] for i, k in enumerate(self.model.parameters)}
        return {f"{name}0": draws for name, draws in centre.items()} | spreads

    def effects(self) -> dict[str, Floats]:
        """Such as beta_a, where they exist, with the reported coefficients on the last axis."""
        weights = np.array(list(self.design.reported().values()))
        return {
            f"beta_{name}": self.coefficients[..., number, 1:] @ weights.T
            for number, name in enumerate(self.model.parameters)
            if self.design.terms and name in self.design.moderated
        }

    def named(self) -> dict[str, Floats]:
        """Every row of the summary."""
        effects = {
            f"{name}[{label}]": draws[..., number]
            for name, draws in self.effects().items()
            for number, label in enumerate(self.design.reported())
        }
        return self.main() | effects


@dataclass(frozen=True)
class PopulationPrior:
    """The hierarchical prior, as igm_population_lp has it for the sampler.

    The centre has the model's uniform prior, effects are normal, and spreads are half-normal.
    """

    model: Model
    design: Design
    sigma_scale: float

    @property
    def used(self) -> Bools:
        return self.design.used(self.model.parameters)

    def _distributions(self) -> tuple[Any, Any]:
        from scipy import stats

        return stats.norm(0, self.design.prior_sd), stats.halfnorm(0, self.sigma_scale)

    def draw(self, size: int, random: np.random.Generator) -> Population:
        """Populations from the prior."""
        (effect, spread), shape = self._distributions(), (size, len(self.model.parameters))
        centres = draw_beta(self.model.uniform, size, random)
        effects = effect.rvs((*shape, len(self.design.prior_sd)), random)
        coefficients = np.dstack([centres, effects]) * self.used
        return Population(self.model, self.design, coefficients, spread.rvs(shape, random))

    def log_density(self, population: Population) -> Floats:
        """Of the coefficients and the logs of the spreads."""
        (effect, spread), coefficients = self._distributions(), population.coefficients
        total = log_beta(coefficients[..., 0], self.model.uniform)
        total += effect.logpdf(coefficients[..., 1:])[..., self.used[:, 1:]].sum(axis=-1)
        return np.asarray(
            total + (spread.logpdf(sigma := population.sigma) + np.log(sigma)).sum(-1)
        )

    def sds(self) -> dict[str, float]:
        """The SD of each parameter's centre, and then of its spread."""
        from scipy import stats

        names, centres = self.model.parameters, stats.beta.std(*np.transpose(self.model.uniform))
        spreads = dict.fromkeys((f"sigma_{name}" for name in names), self._distributions()[1].std())
        return {f"{name}0": sd for name, sd in zip(names, centres, strict=True)} | spreads

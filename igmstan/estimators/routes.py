"""The two ways to sample a formula, each with its check for missed modes and its remedy."""

from dataclasses import replace

import numpy as np

from igmstan._support.seeds import random_stream
from igmstan._support.text import listing
from igmstan.errors import AccuracyError
from igmstan.fits.regression import RegressionFit
from igmstan.fits.replicates import Comparison
from igmstan.inference.nuts import Request
from igmstan.inference.regression.dependence import regression_design_effect
from igmstan.inference.regression.importance import draw_population, log_posterior
from igmstan.inference.regression.integration import Integrator
from igmstan.inference.regression.population import Population, PopulationPrior
from igmstan.inference.regression.units import Rows
from igmstan.inference.samplers import Sampled, sample_conditions, sample_population
from igmstan.inference.two_parameter.integrated import Likelihood, conditions_with_missed_modes
from igmstan.models.model import TwoParameterModel
from igmstan.selections.data import Selections

CHECK_DRAWS = 400


class AnyFormula:
    """Sampling by the generic program, and what to do when it fails."""

    def __init__(
        self, data: Selections, prior: PopulationPrior, rows: Rows, given: float | None, seed: int
    ) -> None:
        self.prior, self.rows = prior, rows
        self.effect = regression_design_effect(data, prior.design, given, prior.model)
        self.random = random_stream(seed, "regression", str(data.counts.sum(axis=0).tolist()))

    def sample(self, request: Request) -> Sampled:
        return sample_population(self.prior, self.rows, self.effect, request, self.random)

    def reason_to_distrust(
        self, sampled: Sampled, fit: RegressionFit, test: Comparison
    ) -> str | None:
        if sampled.rivals and not isinstance(self.prior.model, TwoParameterModel):
            return "The posterior has several distant modes, which chains do not cross."
        if sampled.rivals:
            worst = listing([fit.data.distinct_labels[row] for row in np.argsort(-test.excess)[:3]])
            return (
                "The posterior has several distant modes, which chains do not cross, since the "
                f"model fits badly (worst: {worst})."
            )
        return None if self.rows.blocks else sampled.chains.lasting_failure

    def replacement(self, sampled: Sampled, shape: tuple[int, int]) -> tuple[Population, float]:
        if self.rows.blocks:
            raise AccuracyError("With these grouping terms the modes cannot be weighted.")
        cells = self.rows.merged(self.effect)[0]
        # Each cell may be in a mode of its own, and the search moves only one of them, or all.
        if (
            sampled.rivals
            and len(cells) > 2
            and not isinstance(self.prior.model, TwoParameterModel)
        ):
            raise AccuracyError("With so many cells the modes cannot be weighted.")
        likelihood = Integrator(cells, self.prior).total
        normals = (mode.normal for mode in sampled.rivals)
        others = [
            self.random.multivariate_normal(v.mean, 1.5 * v.shared_cov, 2000) for v in normals
        ]
        log_density = log_posterior(likelihood, sampled.population)
        return draw_population(log_density, sampled.population, shape, self.random, others)


class ByCondition:
    """The same for the information gain model with (1 | condition), which has faster methods."""

    def __init__(
        self, data: Selections, prior: PopulationPrior, rows: Rows, given: float | None, seed: int
    ) -> None:
        self.prior, self.rows = prior, rows
        # Stan sees the rows sorted, so that their order in the file cannot change a single draw.
        order = np.lexsort(np.column_stack([rows.matrix, data.counts, data.n]).T)
        self.effect = regression_design_effect(data[order], prior.design, given, prior.model)
        self.sorted = Likelihood(data[order], rows.matrix[order], self.effect)
        self.random = random_stream(seed, "hierarchical", self.sorted.data.counts_key)
        self.places = order.argsort()[rows.level[0].argsort()]

    def _in_our_order(self, population: Population) -> Population:
        effects = population.effects.reshape(*population.shape, -1, len(self.places))
        return replace(population, effects=effects[..., self.places].reshape(*population.shape, -1))

    def sample(self, request: Request) -> Sampled:
        own = self.sorted
        sampled = sample_conditions(
            self.prior, own.data, own.matrix, self.effect, request, self.random
        )
        return sampled._replace(population=self._in_our_order(sampled.population))

    def reason_to_distrust(
        self, sampled: Sampled, fit: RegressionFit, test: Comparison
    ) -> str | None:
        if sampled.chains.lasting_failure:
            return sampled.chains.lasting_failure
        some = fit.logits(np.arange(0, fit.draw_count, max(fit.draw_count // CHECK_DRAWS, 1)))
        likelihood = Likelihood(fit.data, self.rows.matrix, self.effect)
        missed = conditions_with_missed_modes(likelihood, fit.population, some, test.g_squared)
        text = "The chains missed a distant mode in these conditions, which fit badly"
        return f"{text}: {listing(missed)}." if missed else None

    def replacement(self, sampled: Sampled, shape: tuple[int, int]) -> tuple[Population, float]:
        log_density = log_posterior(self.sorted.total, sampled.population)
        population, ess = draw_population(log_density, sampled.population, shape, self.random)
        theta = self.sorted.draw_conditions(population, self.random)
        return self._in_our_order(population.with_conditions(theta, self.sorted.matrix)), ess

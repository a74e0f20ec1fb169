"""Draws of a population's parameters, and what follows from them."""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_expit, logit

from igmstan._support.arrays import Floats
from igmstan.inference.moderators import Design
from igmstan.models.information_gain import natural_scale
from igmstan.models.priors import UNIFORM

POPULATION = ("a0", "b0", "c0", "sigma_a", "sigma_c")


@dataclass(frozen=True)
class Population:
    """The coefficients' last axis is logit a0 (or c0) and then the design's columns."""

    design: Design
    coefficients_a: Floats
    coefficients_c: Floats
    sigma_a: Floats
    sigma_c: Floats

    def means(self, rows: Floats) -> tuple[Floats, Floats]:
        """The means of logit a and logit c at rows of the design, on a new last axis."""
        with_intercept = np.column_stack([np.ones(len(rows)), rows])
        a, c = (
            coefficients @ with_intercept[:, : coefficients.shape[-1]].T
            for coefficients in (self.coefficients_a, self.coefficients_c)
        )
        return a, c

    def main(self, epsilon: float) -> dict[str, Floats]:
        """a0, b0, c0 and the two spreads."""
        centre = natural_scale(self.coefficients_a[..., 0], self.coefficients_c[..., 0], epsilon)
        return dict(zip(POPULATION, [*centre.values(), self.sigma_a, self.sigma_c], strict=True))

    def effects(self) -> dict[str, Floats]:
        """beta_a and beta_c where they exist, with the reported coefficients on the last axis."""
        weights = np.array(list(self.design.reported().values()))
        both = {"beta_a": self.coefficients_a[..., 1:], "beta_c": self.coefficients_c[..., 1:]}
        return {name: columns @ weights.T for name, columns in both.items() if columns.shape[-1]}

    def named(self, epsilon: float) -> dict[str, Floats]:
        """Every row of the summary."""
        effects = {
            f"{name}[{label}]": draws[..., number]
            for name, draws in self.effects().items()
            for number, label in enumerate(self.design.reported())
        }
        return self.main(epsilon) | effects


def draw_from_prior(
    design: Design, sigma_scale: float, size: int, random: np.random.Generator
) -> Population:
    """Populations from the prior of hierarchical.stan."""
    coefficients = []
    for name, shapes in (("a", UNIFORM.a), ("c", UNIFORM.c)):
        prior_sd = design.prior_sd[: design.width(name)]
        betas = random.normal(0, prior_sd, (size, len(prior_sd)))
        coefficients.append(np.column_stack([logit(random.beta(*shapes, size)), betas]))
    sigma_a, sigma_c = np.abs(random.normal(0, sigma_scale, (2, size)))
    return Population(design, coefficients[0], coefficients[1], sigma_a, sigma_c)


def log_prior(population: Population, sigma_scale: float) -> Floats:
    """That prior's density over the coefficients and the logs of the spreads."""

    def log_normal(x: Floats, sd: Floats | float) -> Floats:
        return np.asarray(-((x / sd) ** 2) / 2 - np.log(sd * np.sqrt(2 * np.pi)))

    x, y = population.coefficients_a[:, 0], population.coefficients_c[:, 0]
    total: Floats = np.log(2) + log_expit(x) + 2 * log_expit(-x) + log_expit(y) + log_expit(-y)
    for sigma in (population.sigma_a, population.sigma_c):
        total += np.log(2 * sigma) + log_normal(sigma, sigma_scale)
    for beta in (population.coefficients_a[:, 1:], population.coefficients_c[:, 1:]):
        total += log_normal(beta, population.design.prior_sd[: beta.shape[1]]).sum(axis=1)
    return total

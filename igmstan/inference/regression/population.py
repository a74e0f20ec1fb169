"""Draws of a formula's parameters, and their prior."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import polygamma, psi

from igmstan._support.arrays import Bools, Floats, Ints
from igmstan.errors import InputError
from igmstan.models.model import Arrays, Model
from igmstan.models.priors import draw_beta, log_beta
from .design import Design, spread_name
from .units import Rows, Units

# Of a free link's intercept, and of the log of its slope, around the published ones.
LINK_SD = (2.0, 0.5)


@dataclass(frozen=True)
class Population:
    """Each unit's logits are a regression on the design, plus its groups' normal effects.

    Attributes:
        coefficients: the last axes are the parameter, and then its centre's logit and the design's
            columns. One that is not used is 0.
        sigma: the spreads, on the last axis.
        link: how far a free link's intercept and log slope are from the model's; else empty.
        effects: those of the design's blocks, one after another; empty if none were drawn.
    """

    prior: "PopulationPrior"
    coefficients: Floats
    sigma: Floats
    link: Floats
    effects: Floats

    @property
    def model(self) -> Model:
        return self.prior.model

    @property
    def design(self) -> Design:
        return self.prior.design

    @property
    def shape(self) -> tuple[int, ...]:
        return self.coefficients.shape[:-2]

    def at(self, draws: Ints | slice) -> "Population":
        """Some draws, counted across chains."""
        size, axes = int(np.prod(self.shape)), len(self.shape)
        arrays = (self.coefficients, self.sigma, self.link, self.effects)
        return Population(self.prior, *(v.reshape(size, *v.shape[axes:])[draws] for v in arrays))

    def beside(self, others: Sequence["Population"]) -> "Population":
        """With their chains after its own, and all as long as the shortest."""
        length = min(each.shape[1] for each in (self, *others))
        arrays = ((v.coefficients, v.sigma, v.link, v.effects) for v in (self, *others))
        joined = (np.concatenate([v[:, :length] for v in own]) for own in zip(*arrays, strict=True))
        return Population(self.prior, *joined)

    def packed(self) -> Floats:
        """A row for each draw: centres, other coefficients, the link, and logs of the spreads."""
        flat = self.at(slice(None))
        coefficients = flat.coefficients.swapaxes(1, 2)[:, self.prior.used.T]
        return np.hstack([coefficients, flat.link, np.log(flat.sigma)])

    def means(self, matrix: Floats) -> Floats:
        """The logits with no effects. The last axes are the matrix's row and the parameter."""
        return np.asarray(np.swapaxes(self.coefficients @ matrix.T, -1, -2))

    def logits(self, rows: Rows) -> Floats:
        """The same with the rows' effects."""
        theta = self.means(rows.matrix)
        for block, level, weight in zip(rows.blocks, rows.level, rows.weight, strict=True):
            theta[..., block.parameter] += self.effects[..., block.effects][..., level] * weight
        return theta

    def log_cells(self, theta: Floats, kept: Arrays | None = None) -> Floats:
        """Under each draw's link. `theta` has the draws' axes first."""
        link = np.expand_dims(self.link, tuple(range(len(self.shape), theta.ndim - 1)))
        return self.model.relinked(self.model.log_cells(theta, kept), link)

    def with_new_effects(
        self, rows: Rows, random: np.random.Generator, spreads: Bools | None = None
    ) -> "Population":
        """New levels in place of the old, for some spreads or for all."""
        new = random.normal(0, self.sigma[..., rows.spread_of_effect])
        if spreads is not None:
            new = np.where(spreads[rows.spread_of_effect], new, self.effects)
        return replace(self, effects=new)

    def at_new_levels(self, values: Mapping[str, object] | None) -> tuple[Floats, Floats, Floats]:
        """By parameter: the logits' means, their SDs over new groups, and those over new people.

        `values` must give every predictor one. With None they are all at their centre.
        """
        design, names = self.design, list(self.design.predictors)
        if values is not None and set(values) != set(names):
            raise InputError(
                f"moderators has {list(values)}, but this fit needs a value for each of {names}."
            )
        coded = design.code({name: [value] for name, value in (values or {}).items()})
        means = self.means(design.matrix(coded, 1))[..., 0, :]
        variances = np.zeros((2, *means.shape))
        for spread, (grouping, slope, parameter) in enumerate(design.varying):
            own = self.sigma[..., spread] ** 2 * (design.columns(slope, coded, 1) ** 2).sum()
            variances[
                int(design.person in grouping), ..., self.model.parameters.index(parameter)
            ] += own
        return means, np.sqrt(variances[0]), np.sqrt(variances[1])

    def with_conditions(self, theta: Floats, matrix: Floats) -> "Population":
        """With the effects that give these logits, when each condition has one of each."""
        effects = (theta - self.means(matrix)).swapaxes(-1, -2).astype(theta.dtype, order="C")
        return replace(self, effects=effects.reshape(*self.shape, -1))

    def main(self) -> dict[str, Floats]:
        """The centre, as in a0, the spreads, as in sigma_a, and a free link."""
        draws = {f"{k}0": v for k, v in self.model.report(self.coefficients[..., 0]).items()}
        draws |= {spread_name(v): self.sigma[..., i] for i, v in enumerate(self.design.varying)}
        if self.prior.free_link:
            draws["intercept"] = self.model.link[0] + self.link[..., 0]
            draws["slope"] = self.model.link[1] * np.exp(self.link[..., 1])
        return draws

    def betas(self, parameter: str) -> dict[str, Floats]:
        """One parameter's reported coefficients, by label."""
        own, design = self.coefficients[..., self.model.parameters.index(parameter), :], self.design
        return {
            label: own[..., design.places[term]] @ weights
            for term, predicted in design.terms.items()
            if parameter in predicted
            for label, weights in design.reported(term).items()
        }

    def named(self) -> dict[str, Floats]:
        """Every row of the summary."""
        each = self.model.parameters
        return self.main() | {f"beta_{k}[{j}]": v for k in each for j, v in self.betas(k).items()}


@dataclass(frozen=True)
class PopulationPrior:
    """The prior that the Stan programs have.

    The centre has the model's uniform prior, coefficients are normal, and spreads are half-normal.
    """

    model: Model
    design: Design
    sigma_scale: float
    free_link: bool = False

    def is_plain(self, units: Units) -> bool:
        """Whether this is the paper's structure: each condition has its own logits, and no more."""
        grouping = next(iter(self.design.groupings.values()), None)
        if grouping is None or self.free_link or self.design.person:
            return False
        usual = tuple((grouping, (), name) for name in self.model.parameters)
        return self.design.varying == usual and units.is_each_condition(grouping)

    @cached_property
    def used(self) -> Bools:
        """For each parameter: whether it has a centre (always), and then each column's effect."""
        used = np.ones((len(self.model.parameters), 1 + len(self.design.prior_sd)), dtype=bool)
        for term, predicted in self.design.terms.items():
            used[:, self.design.places[term]] = np.isin(self.model.parameters, predicted)[:, None]
        return used

    @cached_property
    def normal_sd(self) -> Floats:
        """Of the packed numbers that follow the centres and are normal."""
        by_column = np.repeat(self.design.prior_sd, self.used[:, 1:].sum(axis=0))
        return np.concatenate([by_column, LINK_SD * self.free_link])

    @property
    def moments(self) -> tuple[Floats, Floats]:
        """The means and variances of the packed numbers before the spreads."""
        first, second = np.transpose(self.model.uniform)
        mean = np.concatenate([psi(first) - psi(second), 0 * self.normal_sd])
        return mean, np.concatenate([polygamma(1, first) + polygamma(1, second), self.normal_sd**2])

    def unpacked(self, points: Floats) -> Population:
        """The reverse of `Population.packed`, for any axes before the last."""
        ends = [self.used.sum(), self.used.sum() + 2 * self.free_link]
        used, link, log_sigma = np.split(points, ends, axis=-1)
        coefficients = np.zeros((*points.shape[:-1], *self.used.shape))
        coefficients.swapaxes(-1, -2)[..., self.used.T] = used
        return Population(
            self, coefficients, np.exp(log_sigma.clip(-200, 200)), link, link[..., :0]
        )

    def draw(self, size: int, random: np.random.Generator) -> Population:
        """Populations from the prior, without effects."""
        centres = draw_beta(self.model.uniform, size, random)
        normal = random.normal(0, self.normal_sd, (size, len(self.normal_sd)))
        spreads = np.abs(random.normal(0, self.sigma_scale, (len(self.design.varying), size)).T)
        return self.unpacked(np.hstack([centres, normal, np.log(spreads)]))

    def log_density(self, points: Floats) -> Floats:
        """Of packed rows."""
        ends = np.cumsum([len(self.used), len(self.normal_sd)])
        centres, normal, log_sigma = np.split(points, ends, axis=-1)
        spreads = log_normal(np.exp(log_sigma.clip(max=200)), self.sigma_scale) + np.log(2)
        total = log_normal(normal, self.normal_sd).sum(-1) + (spreads + log_sigma).sum(-1)
        return np.asarray(total + log_beta(centres, self.model.uniform))

    def sds(self) -> dict[str, float]:
        """The SD of each parameter's centre, and then of each spread."""
        first, second = np.transpose(self.model.uniform)
        centres = np.sqrt(first * second / (first + second + 1)) / (first + second)
        spread = self.sigma_scale * (1 - 2 / np.pi) ** 0.5
        named = zip(self.model.parameters, centres, strict=True)
        spreads = dict.fromkeys(map(spread_name, self.design.varying), spread)
        return {f"{name}0": sd for name, sd in named} | spreads


def log_normal(x: Floats, sd: Floats | float) -> Floats:
    """The log density of a normal around zero."""
    return np.asarray(-0.5 * (x / sd) ** 2 - np.log(sd * np.sqrt(2 * np.pi)))

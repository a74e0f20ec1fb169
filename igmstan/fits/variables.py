"""A regression's draws as the variables and coordinates of ArviZ's group `posterior`."""

import numpy as np

from igmstan.inference.regression.cells import effect_draws
from igmstan.inference.regression.design import Design
from igmstan.inference.regression.population import Population
from igmstan.inference.regression.units import Rows, Units
from .fit import BY_DRAW, Variables
from .posterior import BY_CONDITION


def posterior_variables(
    population: Population, units: Units, rows: Rows, by_condition: bool
) -> Variables:
    """`by_condition` adds each condition's parameters."""
    design, model = population.design, population.model
    variables: Variables = {name: (BY_DRAW, draws) for name, draws in population.main().items()}
    for name, dim in _coefficient_dims(design).items():
        variables[f"beta_{name}"] = (*BY_DRAW, dim), np.dstack([*population.betas(name).values()])
    if by_condition:
        theta = population.logits(Rows.of(units, design, model.parameters, units.condition))
        each = model.report(theta.astype(population.effects.dtype))
        variables |= {name: (BY_CONDITION, draws) for name, draws in each.items()}
    # In the paper's structure the conditions' parameters already say it all.
    for name, columns in () if population.prior.is_plain(units) else design.groupings.items():
        own, dims = effect_draws(population, units, rows, columns), (*BY_DRAW, _level_dim(name))
        variables |= {f"{effect}[{name}]": (dims, draws) for effect, draws in own.items()}
    return {_for_netcdf(name): values for name, values in variables.items()}


def coordinates(population: Population, units: Units) -> dict[str, list[str]]:
    """The labels of the coefficients, and of each grouping's levels."""
    design, one = population.design, population.at(slice(1))
    labels = {dim: [*one.betas(name)] for name, dim in _coefficient_dims(design).items()}
    return labels | {_level_dim(k): units.levels(own)[1] for k, own in design.groupings.items()}


def _coefficient_dims(design: Design) -> dict[str, str]:
    """Parameters share one dimension if they have the same terms."""
    alike = len(set(design.terms.values())) == 1
    names = dict.fromkeys(name for each in design.terms.values() for name in each)
    return {name: "coefficient" if alike else f"coefficient_{name}" for name in names}


def _level_dim(grouping: str) -> str:
    return _for_netcdf(f"level[{grouping}]")


def _for_netcdf(name: str) -> str:
    """A slash would start a group."""
    return name.replace("/", "÷")

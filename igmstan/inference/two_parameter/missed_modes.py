"""Finds conditions whose posterior has a mode that no chain visited.

R-hat cannot see a mode that every chain missed. Quadrature of one condition, with the population
held fixed, can.
"""

import numpy as np

from igmstan._support.arrays import Floats
from igmstan._support.cpus import single_threaded_blas
from igmstan.inference.population import Population
from igmstan.inference.two_parameter.integrated import Likelihood, under_normal_priors

# Only a condition that fits badly has rival modes with a valley too deep to cross.
_POOR_FIT = 30
_FAR_IN_SDS = 6
_MISSED_MASS = 0.002
# A missed mode would have widened the spreads, so they are taken from high in their posterior.
_SPREAD_QUANTILE = 0.9


def conditions_with_missed_modes(
    likelihood: Likelihood, population: Population, logits: Floats, misfit: Floats
) -> list[str]:
    """`logits` is by draw, condition and parameter, and `misfit` is each condition's mean G²."""
    data, suspects = likelihood.data, np.flatnonzero(misfit > _POOR_FIT)
    if not suspects.size:
        return []
    centre = np.median(population.means(population.design.matrix(data)[suspects]), axis=(0, 1))
    spread = np.quantile(population.sigma, _SPREAD_QUANTILE, axis=(0, 1))
    counts, n = (values[suspects] for values in data.effective(likelihood.design_effect))
    mean, sd = logits.mean(axis=0, dtype=float), logits.std(axis=0, dtype=float)
    missed = []
    with single_threaded_blas():
        for integral in under_normal_priors(
            population.model, counts, n, centre, np.broadcast_to(spread, centre.shape)
        ):
            lattice = integral.lattice
            rows = suspects[lattice.rows][lattice.owner]
            far = np.abs(lattice.logits - mean[rows, :, None]) > _FAR_IN_SDS * sd[rows, :, None]
            far_mass = lattice.total((integral.margins * far).sum(axis=2)).max(axis=1)
            missed += list(suspects[lattice.rows][far_mass > _MISSED_MASS])
    return [data.distinct_labels[row] for row in sorted(missed)]

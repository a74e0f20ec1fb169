"""Finds conditions whose posterior has a mode that no chain visited.

R-hat cannot see a mode that every chain missed. Quadrature of one condition, with the population
held at its estimate, can.
"""

import numpy as np

from igmstan.arrays import Floats
from igmstan.cpus import single_threaded_blas
from igmstan.hierarchy.conditions import under_normal_priors
from igmstan.hierarchy.population import Population
from igmstan.likelihood import g_squared
from igmstan.selections import Selections

# Only a condition that fits badly has rival modes with a valley too deep to cross.
_POOR_FIT = 30
_FAR_IN_SDS = 6
_MISSED_MASS = 0.05


def missed_mode_complaints(
    data: Selections, epsilon: float, population: Population, logits: Floats, log_odds: Floats
) -> list[str]:
    """`logits` is by draw, condition and parameter, and `log_odds` by draw, condition and card."""
    suspects = np.flatnonzero(g_squared(data.counts, data.n, log_odds).mean(axis=0) > _POOR_FIT)
    if not suspects.size:
        return []
    means = population.means(population.design.matrix(data)[suspects])
    centre = np.median(means, axis=(1, 2)).T
    spread = np.median([population.sigma_a, population.sigma_c], axis=(1, 2))
    counts, n = data.counts[suspects], data.n[suspects]
    mean, sd = logits.mean(axis=0), logits.std(axis=0)
    missed = []
    with single_threaded_blas():
        for integral in under_normal_priors(
            counts, n, epsilon, centre, np.broadcast_to(spread, centre.shape)
        ):
            lattice = integral.lattice
            rows = suspects[lattice.rows][lattice.owner]
            far = np.abs(lattice.logits - mean[rows, :, None]) > _FAR_IN_SDS * sd[rows, :, None]
            far_mass = lattice.total((integral.margins * far).sum(axis=2)).max(axis=1)
            missed += list(suspects[lattice.rows][far_mass > _MISSED_MASS])
    if not missed:
        return []
    labels = ", ".join(repr(data.distinct_labels[row]) for row in sorted(missed)[:10])
    return [
        f"The chains did not converge for these conditions: {labels}. Each fits so badly that its "
        "posterior has a distant mode, which no chain visited. Do not report these numbers; check "
        "those conditions' counts, or fit them by themselves with fit_bayes."
    ]

"""Each condition's likelihood with its own a and c integrated out.

One lattice for each condition, wide enough for every draw of the population, turns each draw's
integral into (weights along a) · lattice · (weights along c).
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

import numpy as np
from scipy.sparse import csr_array

from igmstan.arrays import Floats, Ints
from igmstan.cpus import available_cpus, single_threaded_blas
from igmstan.hierarchy.population import Population
from igmstan.likelihood import log_coefficients, log_none, saturated_kernel
from igmstan.quadrature.domain import Domain
from igmstan.quadrature.integrate import Integral, integrate
from igmstan.quadrature.lattice import SMOOTH
from igmstan.quadrature.surface import SIDE, Surface, node_logits
from igmstan.selections import Selections
from igmstan.table import table_for

# The trapezoid rule needs a normal at least this many cells wide.
_NARROWEST = 0.97
_WEIGHTS_AT_ONCE = 60_000
_CONDITIONS_AT_ONCE = 32


@lru_cache(maxsize=2)
def _surface(epsilon: float) -> Surface:
    """The normal prior is in the weights, so all conditions and fits share one surface."""
    table = table_for(epsilon)

    def terms(x: Floats, y: Floats) -> Floats:
        log_odds = table.log_odds(x, y)
        x, y = np.broadcast_arrays(x, y)
        # Both signs, since the engine's weights must not be negative.
        rest = [log_none(log_odds), x, y, -x, -y, -(x**2) / 2, -(y**2) / 2, np.zeros_like(x)]
        return np.concatenate([log_odds, np.stack(rest, axis=-1)], axis=-1)

    return Surface(terms, Domain(epsilon))


def under_normal_priors(
    counts: Ints, n: Ints, epsilon: float, mean: Floats, sd: Floats, smooth: float = SMOOTH
) -> Iterator[Integral]:
    """Integrate each likelihood times exp(x·mean/sd² − x²/2sd²) over both logits."""
    pull = mean / sd**2
    prior = [np.maximum(pull, 0), np.maximum(-pull, 0), sd**-2.0, np.ones(len(n))]
    ceiling = saturated_kernel(counts, n) + (pull * mean).sum(axis=1) / 2
    return integrate(_surface(epsilon), np.column_stack([counts, n, *prior]), ceiling, smooth)


def integrated_log_likelihood(data: Selections, epsilon: float, population: Population) -> Floats:
    """log p(a condition's counts | population), by the population's own axes and then condition."""
    shape = population.sigma_a.shape
    # By condition, parameter and draw.
    means = np.stack(population.means(population.design.matrix(data))).reshape(2, -1, len(data))
    means = np.ascontiguousarray(means.transpose(2, 0, 1))
    sigmas = np.stack([population.sigma_a.ravel(), population.sigma_c.ravel()])
    centre = np.median(means, axis=2)
    reach = np.quantile(np.hypot(means - centre[..., None], sigmas), 0.99, axis=2)
    # A normal narrower than the cells needs the likelihood between nodes, so finer cells.
    vanishing = (np.quantile(sigmas, 0.05, axis=1) < 0.55 * reach.max(axis=0)).any()
    smooth = SMOOTH / (6 if vanishing else 1.5)
    result = np.empty((len(data), sigmas.shape[1]))

    def fill(rows: Ints) -> None:
        for integral in under_normal_priors(
            data.counts[rows], data.n[rows], epsilon, centre[rows], reach[rows], smooth
        ):
            for owner, row in enumerate(rows[integral.lattice.rows]):
                result[row] = _reweigh(integral, owner, centre[row], reach[row], means[row], sigmas)

    _surface(epsilon)
    chunks = np.array_split(np.arange(len(data)), -(-len(data) // _CONDITIONS_AT_ONCE))
    with single_threaded_blas(), ThreadPoolExecutor(available_cpus()) as pool:
        list(pool.map(fill, chunks))
    return (result.T + log_coefficients(data.counts, data.n)).reshape(*shape, len(data))


def _reweigh(
    integral: Integral, owner: int, centre: Floats, reach: Floats, means: Floats, sigmas: Floats
) -> Floats:
    """Swap the wide normal that one lattice was made under for each draw's own."""
    lattice = integral.lattice
    own = lattice.owner == owner
    axes, places = [], []
    for axis in (0, 1):
        strips, strip = np.unique(lattice.block[own, axis], return_inverse=True)
        logits, widths = (v.ravel() for v in node_logits(lattice.level[owner, axis, None], strips))
        wide = logits * (centre[axis] - logits / 2) / reach[axis] ** 2
        axes.append((logits, widths, wide))
        places.append(SIDE * strip[:, None] + np.arange(SIDE))
    rows, columns = np.broadcast_arrays(places[0][:, :, None], places[1][:, None, :])
    sparse = csr_array((integral.mass[own].ravel(), (rows.ravel(), columns.ravel())))
    # A long diagonal ridge would not fit in a dense matrix.
    mass = sparse.toarray() if np.prod(sparse.shape) < 20 * sparse.nnz else sparse

    result = np.empty(means.shape[1])
    step = max(_WEIGHTS_AT_ONCE // max(mass.shape), 1)
    for start in range(0, len(result), step):
        part = slice(start, start + step)
        (along_a, scale_a), (along_c, scale_c) = (
            _normal_weights(*axes[axis], means[axis, part], sigmas[axis, part]) for axis in (0, 1)
        )
        total = np.einsum("ij,ij->i", along_a @ mass, along_c)
        result[part] = np.log(np.maximum(total, 1e-300)) + scale_a + scale_c
    return result + float(integral.log_total[owner])


def _normal_weights(
    logits: Floats, widths: Floats, wide: Floats, mean: Floats, sigma: Floats
) -> tuple[Floats, Floats]:
    """Each draw's normal density over the wide one, by draw and node, and the log of its scale."""
    sd = np.maximum(sigma, _NARROWEST * np.interp(mean, logits, widths))
    squares = np.subtract.outer(mean, logits)
    squares *= (1 / sd)[:, None]
    np.square(squares, out=squares)
    log_weights = -0.5 * squares
    log_weights -= wide
    top = log_weights.max(axis=1)
    log_weights -= top[:, None]
    weights = np.exp(np.maximum(log_weights, -300, out=log_weights), out=log_weights)
    # A normal narrower than a cell is widened, and Hermite terms take the added variance out again.
    narrow = sd > sigma
    s, added = squares[narrow], (1 - (sigma / sd) ** 2)[narrow, None]
    sixth = (((s - 15) * s + 45) * s - 15) / 48
    weights[narrow] *= 1 - added * ((s - 1) / 2 - added * (((s - 6) * s + 3) / 8 - added * sixth))
    return weights, top - np.log(sd * np.sqrt(2 * np.pi))

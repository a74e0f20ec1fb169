"""The data of stan/generic/regression.stan, with coordinates from the normal approximation."""

from itertools import pairwise
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular
from scipy.sparse import block_array, block_diag, coo_array, csr_array, diags_array

from igmstan._support.arrays import Floats, Ints
from .approximation import Approximation
from .arrow import Arrow
from .population import LINK_SD, PopulationPrior
from .units import Rows

# A link between two numbers that moves one by less than this many SDs costs more than it gains.
_NEGLIGIBLE = 0.003
# The approximation makes a spread too certain, and one whose coordinate is wide mixes slowly.
_SPREAD_MARGIN = 1.35


def stan_blocks(rows: Rows, arrow: Arrow) -> list[int]:
    """The blocks in the order in which Stan draws them, which has the local ones last."""
    is_local = [arrow.fixed + block.effects.start not in arrow.shared for block in rows.blocks]
    return np.argsort(is_local, kind="stable").tolist()


def stan_effects(rows: Rows, order: list[int]) -> Ints:
    """The place among our effects of each of Stan's."""
    every = np.arange(len(rows.spread_of_effect))
    return np.concatenate([every[:0], *(every[rows.blocks[number].effects] for number in order)])


def model_data(prior: PopulationPrior, rows: Rows, order: list[int]) -> dict[str, Any]:
    """All that defines the posterior."""
    (column, parameter), blocks = np.nonzero(prior.used.T), [rows.blocks[i] for i in order]
    model, free = prior.model, prior.free_link
    values = {**model.stan_data, "J": len(rows), "counts": rows.counts, "n": rows.n}
    values |= {"shapes": np.array(model.uniform), "K": len(column), "X": rows.matrix[:, column]}
    values |= {
        "predicts": parameter + 1,
        "beta_sd": prior.normal_sd[: len(column) - len(prior.used)],
    }
    values |= {"S": len(prior.design.varying), "B": len(blocks), "sigma_scale": prior.sigma_scale}
    return values | {
        "levels": [block.size for block in blocks],
        "block_predicts": [block.parameter + 1 for block in blocks],
        "block_spread": [block.spread + 1 for block in blocks],
        "level": rows.level[order] + 1,
        "weight": rows.weight[order],
        "free_link": int(free),
        "fixed_link": [*model.link * free],
        "link_sd": [*LINK_SD * free],
        "N": 0,
    }


def coordinate_data(approximation: Approximation, order: list[int]) -> dict[str, Any]:
    """Each block as `origin` + `pull` · (all before it) + `root` · z, at the typical spreads."""
    normal = approximation.normal
    arrow, rows, fixed = normal.arrow, normal.arrow.rows, normal.arrow.fixed
    place = np.concatenate([np.arange(fixed), fixed + stan_effects(rows, order)])
    sizes = [fixed, *(rows.blocks[number].size for number in order)]
    block, shared = np.repeat(np.arange(len(sizes)), sizes), len(arrow.shared)

    lower = np.linalg.cholesky(normal.shared_cov)
    shared_root = lower * (block[:shared, None] == block[:shared])
    shared_pull = solve_triangular(lower, (lower - shared_root).T, trans="T", lower=True).T
    lower = np.linalg.cholesky(normal.local_cov)
    local_root = np.einsum("lii->li", lower)
    kept = local_root[..., None] * np.linalg.inv(lower)
    # Stan has each local block in one piece, and the arrow has each group in one piece.
    at = np.arange(local_root.size).reshape(local_root.T.shape).T
    ends = np.broadcast_arrays(at[:, :, None], at[:, None, :])
    own = coo_array((-np.tril(kept, -1).ravel(), [end.ravel() for end in ends]), (at.size,) * 2)
    on_shared = (kept @ normal.response).swapaxes(0, 1).reshape(-1, shared)
    pieces: Any = [[coo_array(shared_pull), None], [coo_array(on_shared), own]]
    pull: Any = block_array(pieces)
    root: Any = block_diag([coo_array(shared_root), diags_array(local_root.T.ravel())])

    sd, mean = np.sqrt(root.power(2).sum(axis=1)), normal.mean[place]
    root = _without_small(root, sd, np.ones(len(sd)))
    pull = _without_small(pull, sd, np.sqrt(normal.variance[place]))
    starts = np.cumsum(sizes)
    pull_u = [pull.indptr[a : b + 1] - pull.indptr[a] + 1 for a, b in pairwise(starts)]
    values = {
        "N": len(place),
        "log_spread": approximation.log_spread * [1, _SPREAD_MARGIN, 1],
        "origin": mean - pull @ mean,
    }
    values |= {"prior_share": np.minimum(sd**2 * arrow.prior_precision(normal.sigma)[place], 1)}
    values |= {"root_w": root.data, "root_v": root.indices + 1, "root_u": root.indptr + 1}
    values |= {
        "pull_w": pull.data[pull.indptr[fixed] :],
        "pull_v": pull.indices[pull.indptr[fixed] :] + 1,
    }
    values |= {"pull_u": np.concatenate([starts[:0], *pull_u])}
    values |= {"entries": [root.nnz, pull[fixed:].nnz]}
    return values | _response_to_spreads(approximation)


def _without_small(matrix: Any, own_sd: Floats, their_sd: Floats) -> csr_array:
    """Stan takes no empty matrix, so every row keeps an entry in the first column."""
    (row, column), values = matrix.tocoo().coords, matrix.tocoo().data
    kept, every = (
        np.abs(values) * their_sd[column] > _NEGLIGIBLE * own_sd[row],
        np.arange(len(own_sd)),
    )
    places = np.append(row[kept], every), np.append(column[kept], 0 * every)
    return csr_array((np.append(values[kept], 0.0 * every), places), matrix.shape)


def _response_to_spreads(approximation: Approximation) -> dict[str, Floats]:
    """How the coefficients' means change with log σ, and their log variances with log σ²."""
    normal = approximation.normal
    arrow, fixed = normal.arrow, normal.arrow.fixed
    covariance = np.empty((len(normal.mean), fixed))
    covariance[arrow.shared] = normal.shared_cov[:, :fixed]
    covariance[arrow.local] = normal.response @ normal.shared_cov[:, :fixed]
    by_spread = (
        arrow.rows.spread_of_effect[:, None] == np.arange(len(normal.sigma))
    ) / normal.sigma**2
    link = covariance[fixed - 2 : fixed, -1]
    return {
        "bend": link[:1] / link[1] if arrow.prior.free_link else link[:0],
        "drift": 2 * (covariance[fixed:].T * normal.mean[fixed:]) @ by_spread,
        "widening": 0.999 * covariance[fixed:].T ** 2 @ by_spread / normal.variance[:fixed, None],
    }

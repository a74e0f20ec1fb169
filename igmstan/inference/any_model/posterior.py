"""Summaries and marginal likelihoods of pooled posteriors, a row for each data set."""

import numpy as np
from scipy.special import expit, logit, softmax

from igmstan._support.arrays import Columns, Counts
from igmstan._support.cpus import in_chunks, single_threaded_blas
from igmstan._support.seeds import random_stream
from igmstan.inference.draw_summaries import mode_of_each
from igmstan.inference.weights import resampled
from igmstan.models.model import Model
from .search import all_peaks, logits_at
from .tempering import Weighted, weighted_posterior

# The effective draws for a row of a table. Its sampling error is then below 0.025.
ESS_FOR_A_ROW = 2000
# A peak this far below the highest, in log likelihood, is left to the particles to find.
_LOWEST_PEAK = 15
# For far tails that no point reached, which no sampling error shows. They may hold 1% of the mass.
_UNSEEN = 0.01


def ess_for(draws: int) -> int:
    """The effective points from which so many draws are as good as independent, within a limit."""
    return min(max(2 * draws, ESS_FOR_A_ROW), 100_000)


def sampled_row(
    model: Model, level: float, counts: Counts, n: Counts, ess: float, random: np.random.Generator
) -> tuple[Columns, Weighted]:
    """The results of a single row of counts, and the points that they came from."""
    with single_threaded_blas():
        peaks, heights = (values[0] for values in all_peaks(model, counts, n))
        good = logits_at(peaks[heights > heights[0] - _LOWEST_PEAK])
        observed = counts[0].astype(float), n[0]
        sample = weighted_posterior(model, np.array(model.uniform), *observed, good, ess, random)
    # Many more picks than effective points, so that picking adds next to no error.
    theta = sample.theta[
        resampled(sample.log_weights, int(min(4 * sample.ess, 40_000)) + 1000, random)
    ]
    weights, row = softmax(sample.log_weights), dict[str, object]()
    every, picked = model.report(sample.theta), model.report(theta)
    for name, values in every.items():
        ends = np.quantile(picked[name], [0.5, (1 - level) / 2, (1 + level) / 2])
        row |= dict(zip((name, f"{name}_lower", f"{name}_upper"), ends, strict=True))
        mean = weights @ values
        row |= {f"{name}_sd": np.sqrt(weights @ (values - mean) ** 2), f"{name}_mean": mean}
    reliable = sample.is_reliable
    evidence = sample.log_total + model.family.log_coefficients(counts, n)[0]
    row |= {
        "log_marginal_likelihood": evidence if reliable else np.nan,
        "numerical_error": sample.error + _UNSEEN if reliable else np.nan,
        "multimodal": mode_of_each(np.column_stack([*picked.values()]), sample.ess).any(),
        "unconverged": not reliable,
        "_logits": [logit((weights @ expit(sample.theta)).clip(1e-12, 1 - 1e-12)), good[0]],
    }
    return {name: np.array([value]) for name, value in row.items()}, sample


def sampled_columns(model: Model, level: float, counts: Counts, n: Counts) -> Columns:
    """Each row's random stream comes from its counts alone, so a table needs no seed."""

    def one(counts: Counts, n: Counts) -> Columns:
        random = random_stream(0, "row", str(counts.astype(float).tolist()))
        return sampled_row(model, level, counts, n, ESS_FOR_A_ROW, random)[0]

    return in_chunks(one, counts, n, 1)

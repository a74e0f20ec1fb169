"""The pooled information gain model, posed to the quadrature engine."""

from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np
from scipy.special import betaln, chdtrc, expit, log_expit, logit

from igmstan._support.arrays import Bools, Counts, Floats
from igmstan.inference.two_parameter.quadrature.fisher import log_root_information
from igmstan.inference.two_parameter.quadrature.integrate import integrate
from igmstan.inference.two_parameter.quadrature.joint import Posterior, log_joint_density
from igmstan.inference.two_parameter.quadrature.lattice import SMOOTH
from igmstan.inference.two_parameter.quadrature.summaries import Summaries, summarise
from igmstan.inference.two_parameter.quadrature.surface import Surface
from igmstan.models.domain import Domain
from igmstan.models.families import g_squared, log_coefficients, log_none, saturated_kernel
from igmstan.models.information_gain import FAR_LOGIT, PARAMETERS
from igmstan.models.priors import BetaPrior, Prior
from igmstan.models.spline import Table, table_for


def weights_of(counts: Counts, n: Counts) -> Floats:
    """What multiplies the surface's terms: the four log odds, log Pr(no card), and the prior."""
    return np.column_stack([counts, n, np.ones(len(n))])


def make_surface(table: Table, log_prior: Callable[[Floats, Floats], Floats]) -> Surface:
    """`log_prior` is a density of (logit a, logit c)."""

    def terms(x: Floats, y: Floats) -> Floats:
        log_odds = table.log_odds(x, y)
        rest = np.stack(np.broadcast_arrays(log_none(log_odds), log_prior(x, y)), axis=-1)
        return np.concatenate([log_odds, rest], axis=-1)

    return Surface(terms, Domain(table.epsilon))


@lru_cache(maxsize=4)
def surface_for(epsilon: float, prior: Prior) -> Surface:
    """The model under a normalised prior. It remembers the blocks that it has evaluated."""
    table = table_for(epsilon)
    if isinstance(prior, BetaPrior):
        return make_surface(table, lambda x, y: _log_beta(x, prior.a) + _log_beta(y, prior.c))
    normaliser = jeffreys_log_normaliser(epsilon)
    return make_surface(table, lambda x, y: _log_jeffreys(table, x, y) - normaliser)


@lru_cache(maxsize=64)
def jeffreys_log_normaliser(epsilon: float) -> float:
    """Log of the integral of √det(Fisher's information) for one participant."""
    table = table_for(epsilon)
    surface = make_surface(table, partial(_log_jeffreys, table))
    (integral,) = integrate(surface, np.eye(6)[-1:], np.zeros(1), SMOOTH / 4)
    return float(integral.log_total[0])


def _log_beta(x: Floats, shapes: tuple[float, float]) -> Floats:
    return shapes[0] * log_expit(x) + shapes[1] * log_expit(-x) - float(betaln(*shapes))


def _log_jeffreys(table: Table, x: Floats, y: Floats) -> Floats:
    derivatives = table.derivatives(x, y, 1)
    probability = expit(derivatives[..., 0, 0, :])
    sd = np.sqrt(probability * (1 - probability))
    inside = log_root_information(sd * derivatives[..., 1, 0, :], sd * derivatives[..., 0, 1, :])
    # Beyond the table the density keeps falling, though the log odds no longer move.
    folded_x, folded_y = table.fold(*np.broadcast_arrays(x, y))
    return inside - np.maximum(np.abs(x - folded_x), np.abs(y - folded_y))


def tail_probabilities(level: float, *, median: bool) -> Floats:
    """The ends of an equal-tailed interval, then the median if it is wanted."""
    return np.array([(1 - level) / 2, (1 + level) / 2, 0.5][: 2 + median])


def exact_posterior(
    counts: Counts, n: Counts, epsilon: float, prior: Prior, level: float
) -> Posterior:
    """The posterior of a single row of counts."""
    return Posterior(
        surface_for(epsilon, prior),
        weights_of(counts, n)[0],
        saturated_kernel(counts, n)[0],
        tail_probabilities(level, median=not prior.has_mode),
    )


def prior_alone(epsilon: float, prior: Prior) -> Posterior:
    """The posterior of no data."""
    return exact_posterior(np.zeros((1, 4), np.int64), np.zeros(1, np.int64), epsilon, prior, 0.95)


@lru_cache(maxsize=64)
def prior_sds(epsilon: float, prior: Prior) -> dict[str, float]:
    """The prior SD of a, b and c."""
    return dict(zip(PARAMETERS, prior_alone(epsilon, prior).summaries.sd[0], strict=True))


def result_columns(summaries: Summaries, counts: Counts, n: Counts) -> dict[str, Floats]:
    """Named results, a row for each data set. The estimate is the median if there is one."""
    has_median = summaries.quantiles.shape[-1] == 3
    estimates = summaries.quantiles[..., 2] if has_median else summaries.mode
    columns = {}
    for number, name in enumerate(PARAMETERS):
        columns[name] = estimates[:, number]
        columns[f"{name}_lower"] = summaries.quantiles[:, number, 0]
        columns[f"{name}_upper"] = summaries.quantiles[:, number, 1]
        columns[f"{name}_sd"] = summaries.sd[:, number]
        columns[f"{name}_mean"] = summaries.mean[:, number]
    return {
        **columns,
        "correlation": summaries.correlation,
        "log_marginal_likelihood": summaries.log_total + log_coefficients(counts, n),
        "numerical_error": summaries.error,
    }


def has_rival_modes(
    columns: dict[str, Floats], counts: Counts, n: Counts, epsilon: float, prior: Prior
) -> Bools:
    """For each row of result_columns: does the mean lie where the posterior is not?"""
    surface = surface_for(epsilon, prior)
    log_total = columns["log_marginal_likelihood"] - log_coefficients(counts, n)
    logits = surface.domain.logits(columns["a_mean"], columns["b_mean"])
    x, y = np.clip(np.nan_to_num(logits, nan=-FAR_LOGIT), -FAR_LOGIT, FAR_LOGIT)
    density = np.exp(log_joint_density(surface, weights_of(counts, n), log_total, x, y))
    return density * columns["a_sd"] * columns["b_sd"] <= 1e-3


def exact_columns(
    counts: Counts, n: Counts, epsilon: float, prior: Prior, level: float
) -> dict[str, Floats]:
    """result_columns for many rows of counts, with a test of misfit."""
    probabilities = tail_probabilities(level, median=not prior.has_mode)
    surface, ceiling = surface_for(epsilon, prior), saturated_kernel(counts, n)
    columns: dict[str, Floats] = {}
    for rows, summaries, _ in summarise(surface, weights_of(counts, n), ceiling, probabilities):
        for name, values in result_columns(summaries, counts[rows], n[rows]).items():
            columns.setdefault(name, np.empty(len(n)))[rows] = values
    # The fit at the posterior mean is no better than the best, so four df make a cautious test.
    at_mean = table_for(epsilon).log_odds(logit(columns["a_mean"]), logit(columns["c_mean"]))
    misfit = np.maximum(g_squared(counts, n, at_mean), 0)
    return {**columns, "g_squared": misfit, "p_value": chdtrc(4, misfit)}

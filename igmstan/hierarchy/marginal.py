"""The hierarchical marginal likelihood, by importance sampling of the population alone."""

import numpy as np
from scipy.special import logsumexp

from igmstan.arrays import Floats
from igmstan.errors import AccuracyError
from igmstan.hierarchy.conditions import integrated_log_likelihood
from igmstan.hierarchy.population import Population, log_prior
from igmstan.selections import Selections

_BATCH, _MOST_BATCHES = 1500, 16
_GOOD_ERROR, _WORST_ERROR, _WORST_PARETO_K = 0.025, 0.1, 0.7
# The integrals over the conditions, which the sampling error does not show.
_ERROR_PER_CONDITION = 5e-5


def log_marginal_likelihood(
    data: Selections,
    epsilon: float,
    sigma_scale: float,
    posterior: Population,
    random: np.random.Generator,
) -> tuple[float, float]:
    """The estimate and its standard error. The posterior's draws only shape the proposal."""
    from arviz_stats.base import array_stats
    from scipy.stats import multivariate_t

    draws = _packed(posterior)
    proposal = multivariate_t(draws.mean(axis=0), np.cov(draws.T), df=4 + draws.shape[1])
    log_weights = np.empty(0)
    for _ in range(_MOST_BATCHES):
        points = proposal.rvs(_BATCH, random_state=random)
        population = _unpacked(points, posterior)
        likelihood = integrated_log_likelihood(data, epsilon, population).sum(axis=1)
        batch = likelihood + log_prior(population, sigma_scale) - proposal.logpdf(points)
        log_weights = np.append(log_weights, batch)
        weights = np.exp(log_weights - log_weights.max())
        error = weights.std() / weights.mean() / np.sqrt(len(weights))
        # psislw takes log likelihoods, whose weights are their reciprocals.
        pareto_k = float(array_stats.psislw(-log_weights)[1])
        if error <= _GOOD_ERROR and pareto_k <= _WORST_PARETO_K:
            break
    if not (error <= _WORST_ERROR and pareto_k <= _WORST_PARETO_K):
        raise AccuracyError(
            f"The marginal likelihood did not converge (error {error:.2f}, Pareto k "
            f"{pareto_k:.2f}), so it is withheld. Compare these models with compare_loo."
        )
    estimate = logsumexp(log_weights) - np.log(len(log_weights))
    return float(estimate), float(error + _ERROR_PER_CONDITION * len(data))


def _packed(population: Population) -> Floats:
    spreads = np.log(np.stack([population.sigma_a, population.sigma_c], axis=-1))
    packed = np.concatenate([population.coefficients_a, population.coefficients_c, spreads], -1)
    return packed.reshape(-1, packed.shape[-1])


def _unpacked(points: Floats, like: Population) -> Population:
    a, c = np.split(points[:, :-2], [like.coefficients_a.shape[-1]], axis=1)
    return Population(like.design, a, c, *np.exp(np.clip(points[:, -2:], -200, 20)).T)

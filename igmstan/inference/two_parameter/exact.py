"""A pooled two-parameter model, posed to the quadrature engine."""

from functools import lru_cache

import numpy as np
from scipy.special import logit

from igmstan._support.arrays import Columns, Counts, Floats
from igmstan._support.cpus import in_chunks
from igmstan.models.model import FAR_LOGIT, Model, TwoParameterModel, two_parameter
from igmstan.models.priors import (
    BetaPrior,
    NamedPrior,
    Prior,
    draw_beta,
    estimate_kind,
    log_prior_density,
    shapes_of,
)
from igmstan.selections.data import Effective
from .quadrature.integrate import SMOOTH, integrate
from .quadrature.joint import Posterior, draw_logits, log_joint_density
from .quadrature.lattice import Surface
from .quadrature.summaries import Summaries, summarise


def weights_of(counts: Counts, n: Counts) -> Floats:
    """What multiplies the surface's terms: the family's, and then the prior."""
    return np.column_stack([counts, n, np.ones(len(n))])


def _surface(model: TwoParameterModel, prior: Prior, log_normaliser: float) -> Surface:
    def terms(x: Floats, y: Floats) -> Floats:
        log_cells = model.log_cells(np.stack(np.broadcast_arrays(x, y), axis=-1))
        log_prior = log_prior_density(prior, model, x, y) - log_normaliser
        return np.concatenate([model.family.terms(log_cells), log_prior[..., None]], axis=-1)

    return Surface(terms, model.domain)


@lru_cache(maxsize=4)
def surface_for(model: TwoParameterModel, prior: Prior) -> Surface:
    """The model under a prior that is normalised if it can be. It remembers its blocks."""
    jeffreys = prior is NamedPrior.JEFFREYS
    return _surface(model, prior, jeffreys_log_normaliser(model) if jeffreys else 0)


@lru_cache(maxsize=8)
def jeffreys_log_normaliser(model: TwoParameterModel) -> float:
    """Log of the integral of √det(Fisher's information) for one participant."""
    surface, no_data = _surface(model, NamedPrior.JEFFREYS, 0), weights_of(*_no_data(model))
    (integral,) = integrate(surface, no_data, np.zeros(1), SMOOTH / 4)
    return float(integral.log_total[0])


def _no_data(model: Model) -> Effective:
    return Effective(np.zeros((1, len(model.cells))), np.zeros(1))


def _probabilities(model: Model, prior: Prior, level: float) -> Floats:
    """The ends of an equal-tailed interval, then the median if it is the estimate."""
    median = estimate_kind(model, prior) == "median"
    return np.array([(1 - level) / 2, (1 + level) / 2, 0.5][: 2 + median])


def exact_posterior(
    model: TwoParameterModel, prior: Prior, level: float, counts: Counts, n: Counts
) -> Posterior:
    """The posterior of a single row of counts."""
    weights, ceiling = weights_of(counts, n)[0], model.family.saturated_kernel(counts, n)[0]
    wanted = _probabilities(model, prior, level)
    return Posterior(surface_for(model, prior), weights, ceiling, wanted)


def draw_from_prior(model: Model, prior: Prior, size: int, random: np.random.Generator) -> Floats:
    """Logits by draw and parameter. The quadrature's are precise even at an edge."""
    if isinstance(prior, BetaPrior) and not isinstance(model, TwoParameterModel):
        return draw_beta(shapes_of(prior, model), size, random)
    alone = exact_posterior(two_parameter(model, "This prior"), prior, 0.95, *_no_data(model))
    return draw_logits(alone.integral, size, random)


@lru_cache(maxsize=8)
def prior_sds(model: Model, prior: Prior) -> dict[str, float]:
    """Of each reported parameter. Haldane's prior is improper, and has none."""
    if not isinstance(model, TwoParameterModel):
        draws = model.report(draw_from_prior(model, prior, 20_000, np.random.default_rng(0)))
        return {name: float(values.std()) for name, values in draws.items()}
    if prior is NamedPrior.HALDANE:
        return {}
    sds = exact_posterior(model, prior, 0.95, *_no_data(model)).summaries.sd[0]
    return dict(zip(model.reported, sds, strict=False))


def result_columns(
    model: TwoParameterModel, prior: Prior, summaries: Summaries, counts: Counts, n: Counts
) -> Columns:
    """Named results, a row for each data set. `_logits` are the mean's and the peak's."""
    mean, sd, quantiles = summaries.mean, summaries.sd, summaries.quantiles
    estimates = quantiles[..., 2] if quantiles.shape[-1] == 3 else summaries.mode
    statistics = {"": estimates, "_lower": quantiles[..., 0], "_upper": quantiles[..., 1]}
    columns = {
        name + suffix: values[:, number]
        for number, name in enumerate(model.reported)
        for suffix, values in (statistics | {"_sd": sd, "_mean": mean}).items()
    }
    # With several modes, or a sharply curved ridge, the mean lies where the posterior does not.
    logits = np.nan_to_num(model.domain.logits(mean[:, 0], mean[:, 1]), nan=-FAR_LOGIT)
    x, y = np.clip(logits, -FAR_LOGIT, FAR_LOGIT)
    surface, weights = surface_for(model, prior), weights_of(counts, n)
    at_mean = np.exp(log_joint_density(surface, weights, summaries.log_total, x, y))
    evidence = summaries.log_total + model.family.log_coefficients(counts, n)
    return columns | {
        "correlation": summaries.correlation,
        "log_marginal_likelihood": evidence + (np.nan if prior is NamedPrior.HALDANE else 0),
        "numerical_error": summaries.error,
        "multimodal": at_mean * sd[:, 0] * sd[:, 1] <= 1e-3,
        "_logits": np.stack([logit(mean[:, [0, 2]]), summaries.peak], axis=1),
    }


def exact_columns(
    model: TwoParameterModel, prior: Prior, level: float, counts: Counts, n: Counts
) -> Columns:
    """result_columns for any number of rows of counts, in bounded memory."""
    surface, probabilities = surface_for(model, prior), _probabilities(model, prior, level)

    def chunk(counts: Counts, n: Counts) -> Columns:
        ceiling, columns = model.family.saturated_kernel(counts, n), Columns()
        for rows, found, _ in summarise(surface, weights_of(counts, n), ceiling, probabilities):
            for name, values in result_columns(model, prior, found, counts[rows], n[rows]).items():
                columns.setdefault(name, np.empty((len(n), *values.shape[1:]), values.dtype))
                columns[name][rows] = values
        return columns

    return in_chunks(chunk, counts, n, 128)

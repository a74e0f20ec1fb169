"""Thousands of data sets in one call, each fitted by itself."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from igmstan._support.arrays import Counts
from igmstan._support.cpus import available_cpus, single_threaded_blas
from igmstan._support.messages import progress_bar
from igmstan.estimators.caveats import is_uninformed
from igmstan.inference.design_effect import each_effect
from igmstan.inference.two_parameter.exact import exact_columns, has_rival_modes, prior_sds
from igmstan.inference.two_parameter.maximum.estimates import maximum_likelihood
from igmstan.inference.two_parameter.maximum.search import DEFAULT_RESOLUTION
from igmstan.models.priors import BetaPrior, Prior, estimate_kind, resolve_prior
from igmstan.models.spline import table_for
from igmstan.options import (
    DEFAULT_EPSILON,
    DEFAULT_LEVEL,
    check_choice,
    check_design_effect,
    check_epsilon,
    check_level,
    refuse_unused,
)
from igmstan.selections.inputs import Data, as_selections

Columns = Mapping[str, np.ndarray]


def fit_many(
    data: Data,
    n: ArrayLike | None = None,
    *,
    estimator: str = "bayes",
    prior: str | BetaPrior = "uniform",
    epsilon: float = DEFAULT_EPSILON,
    design_effect: float | None = None,
    level: float = DEFAULT_LEVEL,
) -> pd.DataFrame:
    """Fit every condition by itself, and return a row of results for each, under its label.

    "bayes" gives the numbers of `fit_bayes(method="exact")`, and "mle" those of `fit_mle`.
    """
    selections = as_selections(data, n)
    check_choice("estimator", estimator, ("bayes", "mle"))
    epsilon, level, chosen = check_epsilon(epsilon), check_level(level), resolve_prior(prior)
    if estimator == "mle":
        refuse_unused(fit_many, "on maximum likelihood", prior=prior)

    given, patterns = check_design_effect(design_effect), selections.patterns
    effects = np.full(len(selections), given or 1.0)
    if given is None and patterns is not None:
        effects = each_effect(patterns, selections.participants, epsilon)
    counts, sizes = selections.counts / effects[:, None], selections.n / effects
    if estimator == "mle":
        columns = many_maxima(counts, sizes, epsilon, DEFAULT_RESOLUTION, level)
    else:
        columns = many_posteriors(counts, sizes, epsilon, chosen, level)
    shown = {name: values for name, values in columns.items() if not name.startswith("logit_")}
    shown["design_effect"] = effects
    return pd.DataFrame(shown, index=pd.Index(selections.labels, name="condition"), copy=False)


def many_maxima(
    counts: Counts, n: Counts, epsilon: float, resolution: float, level: float | None
) -> Columns:
    """maximum_likelihood in bounded memory."""
    table = table_for(epsilon)
    chunk = min(int(2_000_000 / (1 / resolution + 20 + 5 * table.shift) ** 2), 1024)
    return in_chunks(
        lambda k, people: maximum_likelihood(table, k, people, resolution, level), counts, n, chunk
    )


def many_posteriors(
    counts: Counts, n: Counts, epsilon: float, prior: Prior, level: float
) -> Columns:
    """exact_columns in bounded memory, with the flags that `fit_bayes` raises."""
    widths = prior_sds(epsilon, prior)  # this also makes the surface, before the threads start

    def fit(counts: Counts, n: Counts) -> Columns:
        columns = exact_columns(counts, n, epsilon, prior, level)
        vague = [is_uninformed(columns[f"{name}_sd"], sd) for name, sd in widths.items()]
        return {
            **columns,
            "multimodal": has_rival_modes(columns, counts, n, epsilon, prior),
            "weakly_identified": np.any(vague, axis=0),
        }

    return {**in_chunks(fit, counts, n, 128), "estimate": np.full(len(n), estimate_kind(prior))}


def in_chunks(
    fit: Callable[[Counts, Counts], Columns], counts: Counts, n: Counts, size: int
) -> Columns:
    """Apply `fit` to each distinct row once, a chunk at a time on each CPU."""
    # Sorting puts like data sets together, so they share the quadrature's blocks.
    distinct, position = np.unique(np.column_stack([n, counts]), axis=0, return_inverse=True)
    chunks = [distinct[start : start + size] for start in range(0, len(distinct), size)]
    results = []
    pool = ThreadPoolExecutor(available_cpus())
    with single_threaded_blas(), progress_bar("Fitting", len(distinct)) as advance:
        try:
            fitted = pool.map(lambda rows: fit(rows[:, 1:], rows[:, 0]), chunks)
            for chunk, result in zip(chunks, fitted, strict=True):
                results.append(dict(result))
                advance(len(chunk))
        finally:
            pool.shutdown(cancel_futures=True)
    return {
        name: np.concatenate([result.pop(name) for result in results])[position]
        for name in list(results[0])
    }

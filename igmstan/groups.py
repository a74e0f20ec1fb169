"""Do groups differ? The four hypotheses, and the posterior of the differences."""

from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import softmax

from igmstan.arrays import Floats
from igmstan.cpus import single_threaded_blas
from igmstan.errors import InputError
from igmstan.evidence import ratio_from_log
from igmstan.exact import exact_posterior, surface_for, weights_of
from igmstan.inputs import Data, as_selections
from igmstan.likelihood import log_coefficients, saturated_kernel
from igmstan.options import DEFAULT_EPSILON, DEFAULT_LEVEL, check_epsilon, check_level
from igmstan.parameters import natural_scale
from igmstan.priors import BetaPrior, Prior, resolve_prior
from igmstan.quadrature.draws import draw_logits
from igmstan.quadrature.integrate import integrate
from igmstan.quadrature.shared import shared_evidence
from igmstan.seeds import random_stream, resolve_seed
from igmstan.selections import Selections

MEANINGS = {
    "same": "no difference",
    "a_differs": "Pr(p) differs, and Pr(q) moves with it",
    "c_differs": "only Pr(q) differs",
    "both_differ": "Pr(p) and Pr(q) differ freely",
}
MAX_GROUPS = 50
_DIFFERENCE_DRAWS = 100_000


def compare_groups(
    data: Data, by: str, *, prior: str | BetaPrior = "uniform", epsilon: float = DEFAULT_EPSILON
) -> pd.DataFrame:
    """The evidence for each way in which the groups in column `by` could differ.

    `bayes_factor` is against `same`, and `posterior_probability` takes the four hypotheses as
    equally likely beforehand.
    """
    selections, _ = _grouped(data, by)
    epsilon, chosen = check_epsilon(epsilon), resolve_prior(prior)
    log, error = _exact_evidence(selections, epsilon, chosen).T
    table = {
        "meaning": list(MEANINGS.values()),
        "log_marginal_likelihood": log,
        "bayes_factor": ratio_from_log(log - log[0]),
        "posterior_probability": softmax(log),
        "numerical_error": error,
        "prior": str(chosen),
    }
    return pd.DataFrame(table, index=pd.Index(list(MEANINGS), name="hypothesis"))


def group_differences(
    data: Data,
    by: str,
    *,
    prior: str | BetaPrior = "uniform",
    epsilon: float = DEFAULT_EPSILON,
    level: float = DEFAULT_LEVEL,
    seed: int | None = None,
) -> pd.DataFrame:
    """The posterior of each pair of groups' difference in a and in b, when both may differ.

    The estimate is the median of 100,000 draws. `attrs["seed"]` records the seed.
    """
    selections, groups = _grouped(data, by)
    epsilon, chosen = check_epsilon(epsilon), resolve_prior(prior)
    level, seed = check_level(level), resolve_seed(seed)
    draws = {}
    for row, group in enumerate(groups):
        one = selections[row]
        integral = exact_posterior(one.counts, one.n, epsilon, chosen, level).integral
        logits = draw_logits(integral, _DIFFERENCE_DRAWS, random_stream(seed, "group", group))
        draws[group] = natural_scale(logits[:, 0], logits[:, 1], epsilon)
    table = difference_table(draws, level)
    table.attrs["seed"] = seed
    return table


def difference_table(draws: dict[str, dict[str, Floats]], level: float) -> pd.DataFrame:
    """A row for each pair of groups and each of a and b: the first group minus the second."""
    rows = {}
    for first, second in combinations(draws, 2):
        for name in "ab":
            difference = draws[first][name] - draws[second][name]
            quantiles = np.quantile(difference, [0.5, (1 - level) / 2, (1 + level) / 2])
            rows[first, second, name] = [*quantiles, difference.std(), (difference > 0).mean()]
    index = pd.MultiIndex.from_tuples(list(rows), names=["group", "minus", "parameter"])
    columns = ["estimate", "lower", "upper", "sd", "probability_positive"]
    return pd.DataFrame(list(rows.values()), index, columns)


def _grouped(data: Data, by: str) -> tuple[Selections, list[str]]:
    selections = as_selections(data, None, [by])
    groups = selections.column(by).astype(str)
    sizes = groups.value_counts()
    if not 2 <= len(sizes) <= MAX_GROUPS:
        raise InputError(
            f"Column {by!r} has {len(sizes):,} distinct value(s), and a comparison needs from 2 to "
            f"{MAX_GROUPS} groups."
        )
    if sizes.max() > 1:
        raise InputError(
            f"Group {sizes.idxmax()!r} has {sizes.max()} conditions, and adding them up would hide "
            "how much they vary. To pool them on purpose, read the data with the option "
            f"by={by!r} (--group-by on the command line)."
        )
    return selections, list(groups)


def _exact_evidence(data: Selections, epsilon: float, prior: Prior) -> Floats:
    """Each hypothesis's log marginal likelihood and its error."""
    totals = data.pooled()
    counts, n = np.vstack([totals.counts, data.counts]), np.concatenate([totals.n, data.n])
    surface, weights = surface_for(epsilon, prior), weights_of(counts, n)
    alone = np.empty((len(n), 2))
    with single_threaded_blas():
        for integral in integrate(surface, weights, saturated_kernel(counts, n)):
            alone[integral.lattice.rows] = np.column_stack([integral.log_total, integral.error])
        shared_c, shared_a = (shared_evidence(surface, weights[1:], axis) for axis in (1, 0))
    evidence = np.array([alone[0], shared_c, shared_a, alone[1:].sum(axis=0)])
    evidence[:, 0] += log_coefficients(data.counts, data.n).sum()
    return evidence

"""What the model predicts for given parameters, or under a prior."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit

from igmstan._support.arrays import Floats
from igmstan._support.seeds import random_stream, resolve_seed
from igmstan.errors import InputError
from igmstan.inference.two_parameter.exact import prior_alone
from igmstan.inference.two_parameter.quadrature.draws import draw_logits
from igmstan.models.families import draw_counts
from igmstan.models.information_gain import logits_of, natural_scale
from igmstan.models.priors import BetaPrior, resolve_prior
from igmstan.models.spline import evaluate_in_stan, table_for
from igmstan.options import DEFAULT_EPSILON, check_epsilon, check_whole
from igmstan.selections.cards import CARDS
from igmstan.selections.data import MAX_N, Selections, make_selections

if TYPE_CHECKING:
    import xarray as xr


def selection_probabilities(a: ArrayLike, b: ArrayLike, epsilon: float = DEFAULT_EPSILON) -> Floats:
    """The probability of selecting each card, given a = Pr(p) and b = Pr(q).

    `a` and `b` broadcast. The last axis of the result is p, not-p, q, not-q.
    """
    epsilon = check_epsilon(epsilon)
    logits = logits_of(a, b, epsilon)
    return expit(table_for(epsilon).log_odds(*logits))


def information_gain(a: ArrayLike, b: ArrayLike, epsilon: float = DEFAULT_EPSILON) -> Floats:
    """The expected information gain of turning each card, in bits.

    `a` and `b` broadcast. The last axis of the result is p, not-p, q, not-q.
    """
    epsilon = check_epsilon(epsilon)
    return evaluate_in_stan(*logits_of(a, b, epsilon), epsilon, gains=True)


def simulate(
    a: ArrayLike,
    b: ArrayLike,
    n: ArrayLike,
    *,
    epsilon: float = DEFAULT_EPSILON,
    seed: int | None = None,
) -> Selections:
    """Simulate a condition for each element of `a`, `b` and `n`, which broadcast.

    The result's `columns` hold `true_a`, `true_b` and the `seed`.
    """
    seed = resolve_seed(seed)
    try:
        p, q, people = (np.ravel(values) for values in np.broadcast_arrays(a, b, n))
    except ValueError as error:
        raise InputError(f"a, b and n must have the same length, or be single: {error}") from error
    empty = make_selections(np.zeros((len(people), 4)), people)
    probabilities = selection_probabilities(p, q, epsilon)
    counts = random_stream(seed, "simulate").binomial(empty.n[:, None], probabilities)
    truth = pd.DataFrame({"true_a": p, "true_b": q, "seed": seed})
    return replace(empty, counts=counts, columns=truth)


def prior_predictive(
    n: int,
    *,
    prior: str | BetaPrior = "uniform",
    epsilon: float = DEFAULT_EPSILON,
    draws: int = 4000,
    seed: int | None = None,
) -> "xr.Dataset":
    """Draws of a, b and c from a prior, each with the `counts` of a study of `n` people."""
    n, draws = check_whole("n", n, 1, MAX_N), check_whole("draws", draws, 1, 10_000_000)
    epsilon, chosen, seed = check_epsilon(epsilon), resolve_prior(prior), resolve_seed(seed)
    random = random_stream(seed, "prior")
    logit_a, logit_c = draw_logits(prior_alone(epsilon, chosen).integral, draws, random).T
    studies = studies_at(logit_a, logit_c, n, epsilon, 1, random)
    return studies.assign_attrs(prior=str(chosen), seed=seed)


def studies_at(
    logit_a: Floats,
    logit_c: Floats,
    n: int,
    epsilon: float,
    design_effect: float,
    random: np.random.Generator,
) -> "xr.Dataset":
    """a, b and c by draw, each with the `counts` of a simulated study."""
    import xarray as xr

    probabilities = expit(table_for(epsilon).log_odds(logit_a, logit_c))
    counts = draw_counts(n, probabilities, design_effect, random)
    parameters = natural_scale(logit_a, logit_c, epsilon)
    return xr.Dataset(
        {**{k: ("draw", v) for k, v in parameters.items()}, "counts": (("draw", "card"), counts)},
        coords={"card": list(CARDS)},
        attrs={"n": n, "epsilon": epsilon},
    )

"""What a model predicts for given parameters, or under a prior."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import expit

from igmstan._support.arrays import ArrayLike, Floats, Ints
from igmstan._support.seeds import random_stream, resolve_seed
from igmstan.errors import InputError
from igmstan.models import DEFAULT_MODEL, resolve_model
from igmstan.models.information_gain import information_gain_model
from igmstan.models.model import Model
from igmstan.models.priors import BetaPrior, prior_for
from igmstan.options import DEFAULT_EPSILON, DEFAULT_LINK, Link, check_whole
from igmstan.selections.data import MAX_N, Selections, make_selections
from .two_parameter.exact import draw_from_prior

if TYPE_CHECKING:
    import xarray as xr


def selection_probabilities(
    a: ArrayLike, b: ArrayLike, epsilon: float = DEFAULT_EPSILON, link: Link = DEFAULT_LINK
) -> Floats:
    """The probability of selecting each card.

    Args:
        a, b: Pr(p) and Pr(q), which broadcast.
        epsilon: the rule's exception rate, Pr(not-q | p).
        link: the intercept and slope from a card's share of the gain to its log odds.

    Returns: an array whose last axis is p, not-p, q, not-q.

    >>> igm.selection_probabilities(0.258, 0.31).round(2)
    array([0.88, 0.16, 0.6 , 0.23])
    """
    model = information_gain_model(epsilon, link)
    return expit(model.log_cells(model.logits_of(a, b)))


def information_gain(a: ArrayLike, b: ArrayLike, epsilon: float = DEFAULT_EPSILON) -> Floats:
    """The expected information gain of turning each card.

    Args:
        a, b, epsilon: as in `selection_probabilities`.

    Returns: bits, in an array whose last axis is p, not-p, q, not-q.

    >>> igm.information_gain(0.258, 0.31).round(2)
    array([0.29, 0.05, 0.18, 0.08])
    """
    model = information_gain_model(epsilon)
    return model.evaluate(model.logits_of(a, b), gains=True)


def simulate(
    a: ArrayLike | Mapping[str, ArrayLike],
    b: ArrayLike | None = None,
    n: ArrayLike | None = None,
    *,
    model: str | Model = DEFAULT_MODEL,
    epsilon: float = DEFAULT_EPSILON,
    link: Link = DEFAULT_LINK,
    seed: int | None = None,
) -> Selections:
    """Simulate card counts, or the 16 patterns from a model of those.

    Args:
        a, b, n: Pr(p), Pr(q) and the number of participants. They broadcast. For any model, give
            its parameters by name in place of a and b, and then n by keyword.
        model, epsilon, link, seed: as in `fit_bayes`.

    Returns: A condition for each element, whose `columns` hold `true_a` and its like, and `seed`.

    >>> igm.simulate([0.2, 0.3], [0.3, 0.5], n=40, seed=1).describe()
    '2 conditions, 80 participants'
    """
    chosen, seed = resolve_model(model, epsilon, link), resolve_seed(seed)
    if n is None or isinstance(a, Mapping) != (b is None):
        raise InputError("Give a, b and n, or else the parameters by name and then n=, by keyword.")
    given: Any = a if isinstance(a, Mapping) else {"a": a, "b": b}
    try:
        people, *values = map(np.ravel, np.broadcast_arrays(n, *given.values()))
    except ValueError as error:
        names = ", ".join(map(str, given))
        raise InputError(
            f"{names} and n must have the same length, or be single: {error}"
        ) from error
    theta = chosen.logits_from(truth := dict(zip(given, values, strict=True)))
    data = simulate_conditions(chosen, theta, people, 1, random_stream(seed, "simulate"))
    return replace(data, columns=pd.DataFrame(truth).add_prefix("true_").assign(seed=seed))


def simulate_conditions(
    model: Model, theta: Floats, n: Ints, design_effect: float, random: np.random.Generator
) -> Selections:
    """A condition for each row of logits."""
    n = make_selections(np.zeros((len(n), 4)), n).n
    return model.selections(model.family.draw(n, model.log_cells(theta), design_effect, random), n)


def prior_predictive(
    n: int,
    *,
    model: str | Model = DEFAULT_MODEL,
    prior: str | BetaPrior = "uniform",
    epsilon: float = DEFAULT_EPSILON,
    link: Link = DEFAULT_LINK,
    draws: int = 4000,
    seed: int | None = None,
) -> "xr.Dataset":
    """What a prior expects of a study.

    Args:
        n: the study's number of participants.
        draws: how many studies to draw.
        model, prior, epsilon, link, seed: as in `fit_bayes`.

    Returns: the parameters by draw, each with the `counts` of its study.

    >>> igm.prior_predictive(25, seed=1).counts.shape
    (4000, 4)
    """
    n, draws = check_whole("n", n, 1, MAX_N), check_whole("draws", draws, 1, 10_000_000)
    own, seed = resolve_model(model, epsilon, link), resolve_seed(seed)
    chosen, random = prior_for(own, prior), random_stream(seed, "prior")
    theta = draw_from_prior(own, chosen, draws, random)
    studies = studies_at(own, theta, n, 1, random, own.log_cells(theta))
    return studies.assign_attrs(prior=str(chosen), seed=seed)


def studies_at(
    model: Model,
    theta: Floats,
    n: int,
    design_effect: float,
    random: np.random.Generator,
    log_cells: Floats,
) -> "xr.Dataset":
    """The parameters by draw, each with the `counts` of a simulated study."""
    import xarray as xr

    counts = model.family.draw(n, log_cells, design_effect, random)
    kind = "pattern" if model.family.multinomial else "card"
    parameters = {name: ("draw", values) for name, values in model.report(theta).items()}
    return xr.Dataset(
        {**parameters, "counts": (("draw", kind), counts)},
        coords={kind: list(model.cells)},
        attrs={"n": n, **model.settings},
    )

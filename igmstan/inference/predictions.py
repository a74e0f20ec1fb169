"""What the information gain model predicts for given parameters, or under a prior."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import expit

from igmstan._support.arrays import ArrayLike, Floats, Ints
from igmstan._support.seeds import random_stream, resolve_seed
from igmstan.errors import InputError
from igmstan.models.information_gain import information_gain_model
from igmstan.models.model import Model
from igmstan.models.priors import BetaPrior, resolve_prior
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
    a: ArrayLike,
    b: ArrayLike,
    n: ArrayLike,
    *,
    epsilon: float = DEFAULT_EPSILON,
    link: Link = DEFAULT_LINK,
    seed: int | None = None,
) -> Selections:
    """Simulate card counts.

    Args:
        a, b, n: Pr(p), Pr(q) and the number of participants. They broadcast.
        epsilon, link, seed: as in `fit_bayes`.

    Returns: A condition for each element, whose `columns` hold `true_a`, `true_b` and the `seed`.

    >>> igm.simulate([0.2, 0.3], [0.3, 0.5], n=40, seed=1).describe()
    '2 conditions, 80 participants'
    """
    model, seed = information_gain_model(epsilon, link), resolve_seed(seed)
    try:
        p, q, people = (np.ravel(values) for values in np.broadcast_arrays(a, b, n))
    except ValueError as error:
        raise InputError(f"a, b and n must have the same length, or be single: {error}") from error
    random = random_stream(seed, "simulate")
    data = simulate_conditions(model, model.logits_of(p, q), people, 1, random)
    return replace(data, columns=pd.DataFrame({"true_a": p, "true_b": q, "seed": seed}))


def simulate_conditions(
    model: Model, theta: Floats, n: Ints, design_effect: float, random: np.random.Generator
) -> Selections:
    """A condition for each row of logits."""
    empty = make_selections(np.zeros((len(n), 4)), n)
    counts = model.family.draw(empty.n, model.log_cells(theta), design_effect, random)
    return replace(empty, counts=counts)


def prior_predictive(
    n: int,
    *,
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
        prior, epsilon, link, seed: as in `fit_bayes`.

    Returns: a, b and c by draw, each with the `counts` of its study.

    >>> igm.prior_predictive(25, seed=1).counts.shape
    (4000, 4)
    """
    n, draws = check_whole("n", n, 1, MAX_N), check_whole("draws", draws, 1, 10_000_000)
    model, chosen, seed = (
        information_gain_model(epsilon, link),
        resolve_prior(prior),
        resolve_seed(seed),
    )
    random = random_stream(seed, "prior")
    theta = draw_from_prior(model, chosen, draws, random)
    studies = studies_at(model, theta, n, 1, random, model.log_cells(theta))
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
    parameters = {name: ("draw", values) for name, values in model.report(theta).items()}
    return xr.Dataset(
        {**parameters, "counts": (("draw", "card"), counts)},
        coords={"card": list(model.cells)},
        attrs={"n": n, **model.settings},
    )

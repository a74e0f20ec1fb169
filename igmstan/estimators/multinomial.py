"""`fit_multinomial`: a user's own model with two parameters, as an ordinary pooled fit."""

import numpy as np
import pandas as pd

from igmstan._support.arrays import ArrayLike
from igmstan._support.seeds import resolve_seed
from igmstan.errors import AccuracyError, InputError
from igmstan.fits.bayes import BayesFit
from igmstan.inference.two_parameter.exact import surface_for, weights_of
from igmstan.inference.two_parameter.quadrature.integrate import integrate
from igmstan.models.cell_function import REACH, CellFunction, Cells
from igmstan.models.model import checked_names
from igmstan.models.priors import UNIFORM, NamedPrior, Prior, log_prior_density
from igmstan.options import DEFAULT_LEVEL, check_choice, check_whole
from igmstan.selections.data import MAX_N, CellCounts, Selections, as_numbers, check_whole_counts
from .choice import make_estimator
from .estimator import announced


def fit_multinomial(
    cells: Cells,
    counts: ArrayLike,
    *,
    prior: str = "uniform",
    domain: str = "square",
    names: tuple[str, str] = ("theta1", "theta2"),
    level: float = DEFAULT_LEVEL,
    seed: int | None = None,
) -> BayesFit:
    """Find the exact posterior of a multinomial model whose two parameters are rates.

    Args:
        cells: from two arrays of parameter values to a list with each cell's probability. It must
            be smooth, and the probabilities must sum to 1.
        counts: the observed count of each cell.
        prior: "uniform", "jeffreys" or "haldane".
        domain: "square" if each parameter is free in (0, 1); "triangle" if their sum is below 1.
        names: the parameters' names.
        level, seed: as in `fit_bayes`.

    Returns: A fit like that of `fit_bayes(method="exact")`, whose estimates are medians.

    >>> fit = igm.fit_multinomial(lambda x, y: [x, y, 1 - x - y], [8, 3, 4], domain="triangle")
    >>> fit.summary()["mean"].round(3).to_dict()
    {'theta1': 0.5, 'theta2': 0.222}
    """
    observed = as_numbers("counts", counts)
    if observed.ndim != 1 or len(observed) < 2:
        raise InputError("counts must be a list with a count for each of two or more cells.")
    check_whole_counts(observed[:, None], ["the count"], lambda cell: f"Cell {cell + 1}")
    n = np.array([check_whole("The total count", int(observed.sum()), 0, MAX_N)])
    data = CellCounts(observed[None].astype(np.int64), n, ("1",), pd.DataFrame(index=[0]))
    named = check_choice("prior", prior, ["uniform", *map(str, NamedPrior)]) != "uniform"
    chosen: Prior = NamedPrior(prior) if named else UNIFORM
    if len(both := checked_names("names", names)) != 2:
        raise InputError(f"names is {names!r}; give two, such as ('x', 'y').")
    model = CellFunction(both, len(observed), domain, cells)
    model.check(observed)
    estimator = make_estimator("bayes", {"method": "exact", "prior": chosen, "level": level}, model)
    _refuse_without_posterior(model, chosen, data)
    fit: BayesFit = estimator.fit(data, resolve_seed(seed))
    # The stand-in for a zero must not have shaped the posterior.
    if (model.probabilities(*fit.theta.reshape(-1, 2).T)[:, observed > 0] <= 0).any():
        raise AccuracyError(
            "Where this posterior lies, a cell with a count has a probability too small to "
            "compute, so there is no answer."
        )
    fit.kept.update(model.excerpt(fit.theta))  # the function may not stay as it is
    return announced(fit)


def _refuse_without_posterior(model: CellFunction, prior: Prior, data: Selections) -> None:
    some = np.meshgrid([-1.3, 0.2, 1.1], [-0.9, 0.3, 1.4])
    if prior is NamedPrior.JEFFREYS and log_prior_density(prior, model, *some).max() < -15:
        raise InputError(
            "The cells do not identify both parameters, so Jeffreys' prior does not exist."
        )
    if prior is NamedPrior.HALDANE:
        ceiling = model.family.saturated_kernel(data.counts, data.n)
        (integral,) = integrate(surface_for(model, prior), weights_of(data.counts, data.n), ceiling)
        if (integral.margins * (np.abs(integral.lattice.logits) > REACH)).sum() > 1e-6:
            raise InputError(
                "With Haldane's prior this posterior is improper: the likelihood does not fall to "
                "zero on every edge. Use 'uniform' or 'jeffreys'."
            )

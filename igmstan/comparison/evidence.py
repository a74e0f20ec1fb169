"""Which fit is better: by Bayes factor, or by leaving conditions out."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy.special import gammaln

from igmstan._support.messages import issue_warnings
from igmstan.errors import InputError
from igmstan.estimators.choice import fitted_again
from igmstan.fits.fit import Fit
from igmstan.fits.posterior import PosteriorFit
from igmstan.fits.regression import RegressionFit
from igmstan.inference.regression.hypotheses import BayesFactor
from igmstan.inference.regression.units import adder
from .loo import loo_table, unranked_caveat


def bayes_factor(fit: Fit, against: Fit | str) -> BayesFactor:
    """The evidence for one Bayesian fit over another. Both get the same design effect.

    Args:
        fit: from `fit_bayes`, `fit_hierarchical`, `fit_regression` or `fit_multinomial`.
        against: another fit of the same data; or "saturated", which gives each card its own
            uniform rate, or the patterns a uniform Dirichlet prior (in each condition, for a
            hierarchical fit).

    Returns: the factor, with its logarithm and that one's numerical error.

    >>> fit = igm.fit_bayes([754, 137, 522, 215], 845, method="exact")
    >>> round(igm.bayes_factor(fit, "saturated").value)
    41
    """
    fits = [fit] if isinstance(against, str) else [fit, against]
    bayesian = [each for each in fits if isinstance(each, PosteriorFit)]
    if len(bayesian) < len(fits):
        raise InputError(
            "A fit that is not Bayesian has no marginal likelihood. Give a fit from fit_bayes, "
            "fit_hierarchical, fit_regression or fit_multinomial."
        )
    if isinstance(against, str):
        if against != "saturated":
            raise InputError(f"against is {against!r}; give another fit, or 'saturated'.")
        if isinstance(fit, RegressionFit) and fit.design.person:
            raise InputError(
                "The saturated model has no participant effect, so this factor would measure how "
                "people differ, and not the fit. Use check_fit."
            )
        # Under a uniform prior, every table of counts that n trials could give is equally likely.
        n, size = (
            (fit.data.pooled() if fit.pools else fit.data).n / fit.design_effect,
            len(fit.data.cells),
        )
        tables = size * np.log(n + 1)
        if fit.model.family.multinomial:
            tables = gammaln(n + size) - gammaln(n + 1) - gammaln(size)
        log = bayesian[0].log_marginal_likelihood + float(tables.sum())
        return BayesFactor(log, bayesian[0].numerical_error)
    _require_same_data(fits, "a Bayes factor")
    first, second = _under_one_design_effect(bayesian)
    log = _evidence(first) - _evidence(second)
    return BayesFactor(log, first.numerical_error + second.numerical_error)


def _evidence(fit: PosteriorFit) -> float:
    """Without the coefficients, which depend on how the data were divided into conditions."""
    observed = (fit.data.pooled() if fit.pools else fit.data).effective(fit.design_effect)
    return fit.log_marginal_likelihood - float(fit.model.family.log_coefficients(*observed).sum())


def _under_one_design_effect(fits: list[PosteriorFit]) -> list[PosteriorFit]:
    """Likelihoods that were divided by different numbers cannot be compared.

    A model that contains the others has the estimate to share, since it leaves out the differences
    that the comparison is about. Otherwise it is the largest of those that allow for the most.
    """
    effects = [fit.design_effect for fit in fits]
    if max(effects) - min(effects) < 1e-9:
        return fits
    if not all(fit.design_effect_estimated for fit in fits):
        raise InputError(
            f"The fits have different design effects ({', '.join(f'{d:.4g}' for d in effects)}), "
            "so they cannot be compared. Give all the same design_effect, or leave it out of all."
        )
    designs = [fit.design if isinstance(fit, RegressionFit) else None for fit in fits]
    parts: list[set[object]] = [{*d.terms, *d.varying} if d else set() for d in designs]
    ranks = [
        (own == set().union(*parts), bool(d and d.person), bool(d and d.varying), effect)
        for d, own, effect in zip(designs, parts, effects, strict=True)
    ]
    shared = max(ranks)[-1]
    return [f if f.design_effect == shared else fitted_again(f, design_effect=shared) for f in fits]


def _require_same_data(fits: Sequence[Fit], comparison: str) -> None:
    if {"card", "pattern"} <= {fit.data.cell_kind for fit in fits}:
        raise InputError(
            "One fit is of the four card counts and another of the 16 patterns, and "
            f"{comparison} needs likelihoods of the same thing. Use compare_models, which puts "
            "every model on the patterns."
        )
    observed = [
        (fit.data.cells, sorted(np.column_stack([fit.data.n, fit.data.counts]).tolist()))
        for fit in fits
    ]
    # Formulas may divide the same trials into different conditions.
    alike = all(fit.data.grouped_by is not None for fit in fits)
    alike = alike and len({fit.data.pooled().fingerprint for fit in fits}) == 1
    if not alike and any(other != observed[0] for other in observed):
        raise InputError(
            f"The fits have different data, and {comparison} compares models of the same data. To "
            "compare groups of participants, use compare_groups."
        )


def _left_out(fit: Fit, by: str | None) -> bytes:
    """The totals of each level, in order."""
    units, group, _ = fit.grouped(by)
    return bytes((adder(group) @ np.column_stack([units.n, units.counts])).tobytes())


def compare_loo(fits: Mapping[str, Fit], *, by: str | None = None) -> pd.DataFrame:
    """Rank Bayesian fits by how well they predict a condition, person or study that is left out.

    Args:
        fits: two or more fits of the same data, by name.
        by: the column whose levels are left out in turn. By default it is the participants if a fit
            has an effect for them, and otherwise the conditions.

    Returns: A row for each, best first, with nothing rounded. `elpd_diff` is how far it is below
        the best, `dse` the standard error of that, `p` the effective number of parameters, and
        `weight` the stacking weight. A fit that did not converge gets NaN, with a warning.

    >>> data = igm.load_dataset("simulated_counts")
    >>> fits = {"one": igm.fit_bayes(data, seed=1), "each": igm.fit_hierarchical(data, seed=1)}
    >>> igm.compare_loo(fits).index.tolist()
    ['each', 'one']
    """
    named = fits.items() if isinstance(fits, Mapping) else []
    bayesian = {name: fit for name, fit in named if isinstance(fit, PosteriorFit)}
    if len(bayesian) < max(len(named), 2):
        raise InputError(
            "Give two or more Bayesian fits by name, as in {'plain': a, 'content': b}."
        )
    _require_same_data(list(bayesian.values()), "LOO")
    by = by or next(filter(None, (fit.usual_unit for fit in bayesian.values())), None)
    if len({_left_out(fit, by) for fit in bayesian.values()}) > 1:
        raise InputError(
            "The fits have different conditions, or have them in different orders. Fit the same "
            "table, or leave out the levels of a column with `by`."
        )
    alike = dict(zip(bayesian, _under_one_design_effect(list(bayesian.values())), strict=True))
    if failed := [name for name, fit in alike.items() if not fit.can_be_ranked]:
        issue_warnings([unranked_caveat(failed)], [])
    return loo_table({k: None if k in failed else fit.loo(by) for k, fit in alike.items()})

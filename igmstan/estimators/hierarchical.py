"""`fit_hierarchical`: a regression whose formula follows from the data."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any, Literal, cast

import numpy as np

from igmstan._support.arrays import ArrayLike
from igmstan._support.seeds import resolve_seed
from igmstan._support.text import column_names, listing
from igmstan.errors import InputError
from igmstan.fits.regression import HierarchicalFit
from igmstan.inference.regression.building import MAX_COEFFICIENTS
from igmstan.inference.regression.formula import Formula, Names, Varies
from igmstan.inference.regression.units import Units, is_constant_within
from igmstan.models import DEFAULT_MODEL
from igmstan.models.model import Model
from igmstan.options import (
    DEFAULT_EPSILON,
    DEFAULT_LEVEL,
    DEFAULT_LINK,
    Link,
    check_choice,
    refuse_unused,
)
from igmstan.selections.data import Selections
from igmstan.selections.reading.read import Data, as_selections
from igmstan.selections.reading.spellings import name_key
from .estimator import announced
from .regression import Regression

_MOST_CONDITIONS = 10_000


def fit_hierarchical(
    data: Data,
    n: ArrayLike | None = None,
    *,
    model: str | Model = DEFAULT_MODEL,
    moderators: str | Sequence[str] = (),
    factors: str | Sequence[str] = (),
    moderated: str | Sequence[str] | None = None,
    sigma_scale: float = 1.0,
    factor_scale: float = 1.0,
    numeric_scale: float = 0.5,
    epsilon: float = DEFAULT_EPSILON,
    link: Link | Literal["free"] = DEFAULT_LINK,
    design_effect: float | None = None,
    level: float = DEFAULT_LEVEL,
    chains: int = 4,
    warmup: int | None = None,
    draws: int | None = None,
    thin: int = 1,
    target_accept: float | None = None,
    seed: int | None = None,
) -> HierarchicalFit:
    """Give each condition its own parameters, such as a and b, drawn from a population.

    That is the formula `moderators + (1 | condition)`. People who answered in several conditions
    get an effect too. Conditions that are only the cells of trials grouped by the moderators are
    fixed, with every interaction of the factors. The fit prints its formula.

    Args:
        data, n: two or more conditions, in any form that `fit_bayes` takes.
        moderators: columns that predict the parameters' logits. Text is a factor.
        factors: moderators whose numbers are codes for levels.
        moderated: the parameters that they predict; by default all, such as "a" and "c".
        sigma_scale: the scale of the half-normal prior on the spreads of the logits.
        factor_scale: the prior SD of the difference between two levels, in logits.
        numeric_scale: the prior SD of the effect of one SD of a numeric moderator, in logits.
        link: as in `fit_bayes`, or "free" to estimate it.
        model, epsilon, design_effect, level, seed: as in `fit_bayes`.
        chains, warmup, draws, thin, target_accept: as in `fit_bayes`. If chains miss a mode, or
            still fail after a rerun, importance sampling replaces them.

    Returns: the population's posterior, with each condition's and any moderators' effects.

    >>> data = igm.load_dataset("simulated_counts")
    >>> fit = igm.fit_hierarchical(data, moderators="content", seed=1)
    >>> fit.contrasts()["estimate"]["content", "abstract", "deontic", "b"].round(1).item()
    -0.2
    """
    estimator = Hierarchical(locals())
    selections = as_selections(data, n, estimator.formula.predictors)
    return cast(HierarchicalFit, announced(estimator.fit(selections, resolve_seed(seed))))


class Hierarchical(Regression):
    """The estimator of `fit_hierarchical`. Its `formula` is the usual one, which data may change.

    Attributes:
        adapts: False keeps to the usual formula, as a batch that began with it must.
    """

    result, adapts = HierarchicalFit, True

    def _read_formula(self, options: Mapping[str, Any]) -> Formula:
        parameters, moderators = self.model.parameters, column_names(options["moderators"])
        moderated = column_names(
            parameters if options["moderated"] is None else options["moderated"]
        )
        if not [check_choice("moderated", name, parameters) for name in moderated]:
            raise InputError(f"moderated is empty; choose from {listing(parameters)}.")
        if len(set(moderators)) < len(moderators):
            raise InputError("A moderator is named twice, and so is collinear with itself.")
        moderated = [name for name in parameters if name in moderated]
        self.structure |= {"moderators": moderators, "moderated": moderated}
        terms: dict[Names, Names] = {(name,): tuple(moderated) for name in moderators}
        return Formula(terms, tuple(Varies((), (), name) for name in parameters))

    def refuse_idle_options(self, kinds: Collection[str], *, keeps_fits: bool) -> None:
        if not kinds and len(self.structure["moderated"]) < len(self.model.parameters):
            refuse_unused(
                fit_hierarchical, "without moderators", moderated=self.structure["moderated"]
            )
        super().refuse_idle_options(kinds, keeps_fits=keeps_fits)

    def arranged(self, data: Selections) -> Selections:
        _check_size(data := self.model.observed(data).split(self.formula.predictors))
        return data

    def formula_for(self, data: Selections, *, fixed: bool = False) -> Formula:
        """`fixed` takes the conditions as cells, whatever they came from."""
        formula, names = self.formula, self.formula.predictors
        if not self.adapts:
            return formula
        factors = [
            k for k in names if k in formula.factors or data.column(k).dtype.kind not in "iuf"
        ]
        if fixed or _are_cells(data, names, factors):
            products = _interactions(data, factors)
            terms = {**formula.terms, **dict.fromkeys(products, tuple(self.structure["moderated"]))}
            formula = replace(formula, terms=terms, varying=())
        if (people := data.participants) and people.cross_conditions:
            person = "participant" if data.names_people("participant") else people.column
            if person and not any(map(data.names_people, names)):
                each = (Varies((person,), (), name) for name in self.model.parameters)
                formula = replace(formula, varying=(*formula.varying, *each))
        return formula


def _are_cells(data: Selections, moderators: list[str], factors: list[str]) -> bool:
    """Whether the conditions exist only because trials were grouped by the moderators."""
    if data.grouped_by is None or not moderators:
        return False
    by = [k for k in data.grouped_by if k not in data.columns or data.columns[k].nunique() != 1]
    others = {*map(name_key, by)} - {*map(name_key, moderators)}
    if others != {"condition"} or not factors:
        return not others
    # A column `condition` that only names the cells of the factors adds nothing.
    units = Units(data)
    named = units.levels(("condition",) if data.name_of_each == "row" else ())[0]
    return is_constant_within(named, units.levels(tuple(factors))[0])


def _interactions(data: Selections, factors: list[str]) -> list[tuple[str, ...]]:
    """All of them, if every combination of the factors has a condition."""
    cells = np.prod([len(data.levels(name)[1]) for name in factors])
    if not 1 < cells <= MAX_COEFFICIENTS or len(Units(data).levels(tuple(factors))[1]) < cells:
        return []
    return [term for size in range(2, len(factors) + 1) for term in combinations(factors, size)]


def _check_size(data: Selections) -> None:
    if len(data) < 2:
        raise InputError(
            "A hierarchical fit needs at least 2 conditions, and the data have 1. Use the bayes "
            "or mle estimator (fit_bayes, fit_mle) for a single condition."
        )
    if len(data) > _MOST_CONDITIONS:
        raise InputError(
            f"The data have {len(data):,} conditions, and a hierarchical fit takes at most "
            f"{_MOST_CONDITIONS:,}. Fit a subset, or each by itself with fit_many."
        )

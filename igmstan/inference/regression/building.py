"""From a formula and the data to a design. What the data cannot tell apart is refused by name."""

from collections.abc import Collection
from dataclasses import replace
from itertools import combinations_with_replacement, product

import numpy as np
from scipy.sparse import csr_array, hstack

from igmstan._support.arrays import Floats
from igmstan._support.text import clean_text, listing
from igmstan.errors import InputError
from igmstan.selections.data import Selections
from .design import Coded, Design, Factor, Numeric
from .formula import Formula, Names, Varies
from .units import Units, is_constant_within

MAX_COEFFICIENTS = 50
MAX_UNITS, MAX_EFFECTS = 100_000, 50_000
_COLLINEAR = 1e-6


def levels_of(data: Selections, name: str) -> list[str]:
    """A column's levels, in the user's order. One that is typed in two ways is refused."""
    return _spelt_once(name, data.levels(name)[1])


def _spelt_once(name: str, texts: list[str]) -> list[str]:
    levels: dict[str, str] = {}
    for level in texts:
        if (first := levels.setdefault(level.casefold(), level)) != level:
            raise InputError(
                f"{name} has both {first!r} and {level!r}. Spell them alike if they are one "
                "level, or give them clearly different names."
            )
    return list(levels.values())


def make_design(
    data: Selections, formula: Formula, factor_scale: float, numeric_scale: float
) -> Design:
    """Text is a factor, and so is any column among the formula's `factors`."""
    person = next(filter(data.names_people, formula.columns), None)
    units, predictors = Units(data, person), dict[str, Factor | Numeric]()
    if len(units) > MAX_UNITS:
        raise InputError(
            f"The formula tells {len(units):,} rows apart, and the limit is {MAX_UNITS:,}. Fit a "
            "subset, or leave out a grouping term."
        )
    # How trials were grouped must not move a mean, unless each group is a draw from a population.
    by_row = any(units.is_each_condition(each.grouping) for each in formula.varying)
    by_trial = data.grouped_by is not None and not by_row
    weights = units.n if by_trial else np.ones(len(units), np.int64)
    for name in formula.predictors:
        if (values := units.column(name)).nunique() < 2:
            raise InputError(
                f"The moderator {name!r} is {clean_text(values.iloc[0])!r} in every condition, so "
                "it can explain nothing. Leave it out."
            )
        if name in formula.factors or values.dtype.kind not in "iuf":
            levels = tuple(_spelt_once(name, units.levels((name,))[1]))
            # Two levels' rows are √2 apart, so their difference has SD factor_scale.
            predictors[name] = Factor(name, levels, factor_scale / 2**0.5)
        elif not np.isfinite(numbers := values.to_numpy(float)).all():
            raise InputError(f"The moderator {name!r} has an infinite value. Correct it.")
        else:
            numbers, times = numbers[order := numbers.argsort()], weights[order]
            mean, variance = np.average(numbers, weights=times), np.cov(numbers, fweights=times)
            predictors[name] = Numeric(name, float(mean), float(variance**0.5), numeric_scale)
    design = Design(formula, predictors, person)
    _check_sizes(units, design)
    coded = design.code({name: units.column(name) for name in predictors})
    _check_fixed_terms(units, design, coded)
    _check_grouping_terms(units, design, coded)

    def plainly(each: Varies) -> Varies:
        """study:participant is the participants, if nobody is in two studies."""
        are_people = person in each.grouping and len(units.levels(each.grouping)[1]) == data.people
        return each._replace(grouping=(person,)) if person and are_people else each

    varying = tuple(map(plainly, formula.varying))
    return replace(design, formula=replace(formula, varying=varying, each=data.name_of_each))


def _check_sizes(units: Units, design: Design) -> None:
    most, allow = MAX_COEFFICIENTS, "a formula may have"
    if () in design.groupings.values() and len(units.data) - 2 < most:
        most, allow = len(units.data) - 2, f"{len(units.data):,} conditions allow"
    for term, place in design.places.items():
        if place.stop - 1 > most:
            raise InputError(
                f"With {':'.join(term)!r} ({len(units.levels(term)[1]):,} distinct values) the "
                f"moderators need {place.stop - 1:,} coefficients, and {allow} at most {most}. Use "
                "fewer moderators or levels; if it should be numeric, check it for text."
            )
    widths = [design.width(each.slope) for each in design.varying]
    effects = np.dot(widths, [len(units.levels(each.grouping)[1]) for each in design.varying])
    if effects > MAX_EFFECTS or sum(widths) > 2 * MAX_COEFFICIENTS:
        raise InputError(
            f"The grouping terms have {sum(widths):,} columns and {effects:,} effects, and the "
            f"limits are {2 * MAX_COEFFICIENTS} and {MAX_EFFECTS:,}. Leave out a slope or a term."
        )


def empty_cell(units: Units, factors: Names) -> str | None:
    """The first combination of levels that no unit has, in words."""
    codes, levels = zip(*(units.levels((name,)) for name in factors), strict=True)
    filled = set(zip(*(own.tolist() for own in codes), strict=True))
    for cell in product(*(range(len(own)) for own in levels)):
        if cell not in filled:
            named = zip(factors, levels, cell, strict=True)
            return " and ".join(f"{name} = {own[i]!r}" for name, own, i in named)
    return None


def _check_fixed_terms(units: Units, design: Design, coded: Coded) -> None:
    matrix = np.unique(design.matrix(coded, len(units)), axis=0)
    for term, place in design.places.items():
        factors = tuple(name for name in term if isinstance(design.predictors[name], Factor))
        if len(factors) > 1 and (cell := empty_cell(units, factors)):
            raise InputError(
                f"No row has {cell}, so the interaction {':'.join(term)} cannot be estimated. "
                "Leave it out, or make one factor of the combinations that exist."
            )
        # Only terms that predict the same parameter compete.
        for parameter in design.terms[term]:
            earlier = [t for t, own in design.places.items() if own.stop <= place.start]
            earlier = [t for t in earlier if parameter in design.terms[t]]
            columns = np.hstack([matrix[:, :1], *(matrix[:, design.places[t]] for t in earlier)])
            sizes = np.linalg.svd(np.hstack([columns, matrix[:, place]]), compute_uv=False)
            if (sizes > _COLLINEAR * sizes[0]).sum() < columns.shape[1] + design.width(term):
                others = " and ".join(repr(":".join(other)) for other in earlier)
                raise InputError(
                    f"The moderator {':'.join(term)!r} is collinear with {others}: it can be "
                    "worked out from them, or they from it, so their effects cannot be told apart. "
                    "Leave one out."
                )


def _check_grouping_terms(units: Units, design: Design, coded: Coded) -> None:
    spans = {}
    for grouping, slope in dict.fromkeys(each[:2] for each in design.varying):
        level, labels = units.levels(grouping)
        name = f"({':'.join(slope) or 1} | {':'.join(grouping) or 'condition'})"
        if len(labels) < 2:
            raise InputError(f"{name} has the single level {labels[0]!r}. Leave the term out.")
        if grouping and np.bincount(level, units.n).max() < 2:
            raise InputError(
                f"Each level of {name} has one trial, so its spread cannot be told from the chance "
                "in a trial. Leave the term out."
            )
        for part in slope:
            if is_constant_within(coded[part], level):
                raise InputError(
                    f"{part!r} never varies within a level of {name}, so it has no slope there. "
                    "Leave it out of that term."
                )
        columns = design.columns(slope, coded, len(units)).T
        span = hstack([csr_array((column, (np.arange(len(units)), level))) for column in columns])
        spans[grouping, slope] = name, span.tocsr()
    matrix = design.matrix(coded, len(units))
    for parameter in dict.fromkeys(each.parameter for each in design.varying):
        own = [spans[each[:2]] for each in design.varying if each.parameter == parameter]
        terms = [term for term, predicted in design.terms.items() if parameter in predicted]
        fixed = np.hstack([matrix[:, :1], *(matrix[:, design.places[term]] for term in terms)])
        _check_spreads_differ(dict(own), np.linalg.qr(fixed)[0], terms)


def _check_spreads_differ(
    spans: dict[str, csr_array], fixed: Floats, terms: Collection[Names]
) -> None:
    """A term with columns Z adds the covariance Z Zᵀ, of which the fixed terms hide a part.

    The spreads are identified if what is left of those matrices is linearly independent. Their
    inner products are ‖Zᵢᵀ Zⱼ − Aᵢ Aⱼᵀ‖², where A is Zᵀ times the `fixed` orthonormal columns.
    """
    names, gram, whole = list(spans), np.zeros((len(spans),) * 2), np.zeros(len(spans))
    for (i, first), (j, second) in combinations_with_replacement(enumerate(spans.values()), 2):
        cross, left, right = first.T @ second, first.T @ fixed, second.T @ fixed
        squares = cross.power(2).sum()
        hidden = 2 * (left * (cross @ right)).sum() - (left.T @ left * (right.T @ right)).sum()
        gram[i, j] = gram[j, i] = squares - hidden
        whole[i] = squares if i == j else whole[i]
    gram /= np.sqrt(np.outer(whole, whole))
    for last, name in enumerate(names):
        sizes, directions = np.linalg.eigh(gram[: last + 1, : last + 1])
        if sizes[0] < 1e-10:
            rivals = [names[i] for i in range(last) if abs(directions[i, 0]) > 1e-6]
            fixed_terms = f"the fixed terms ({listing([':'.join(term) for term in terms])})"
            raise InputError(
                f"These data cannot tell {name} from {' and '.join(rivals) or fixed_terms}, since "
                "they divide the rows in the same way. Leave one out."
            )

"""Tables of a population's draws: in cells of the design, between them, and in each group."""

from collections.abc import Callable, Mapping, Sequence
from itertools import groupby

import numpy as np
import pandas as pd

from igmstan._support.arrays import Floats
from igmstan.errors import InputError
from igmstan.inference.draw_summaries import describe_draws, difference_table, point_estimates
from igmstan.inference.nuts import convergence_table
from igmstan.models.model import Model
from .formula import Names
from .population import Population
from .units import Rows, Units, first_of

_GROUPS_AT_ONCE, _MOST_CELLS, _MOST_PAIRS = 100, 5000, 20_000
At = Mapping[str, object]


def _by_place(model: Model, theta: Floats) -> Floats:
    """From logits by chain, draw and place to draws by place, parameter, chain and draw."""
    return np.stack([np.moveaxis(v, -1, 0) for v in model.report(theta).values()], axis=1)


def _cell_draws(population: Population, names: Sequence[str], at: At) -> tuple[list[Names], Floats]:
    labels, coded = population.design.cells(names, at, _MOST_CELLS)
    matrix = population.design.matrix(coded, len(labels))
    return labels, _by_place(population.model, population.means(matrix))


def _table(
    model: Model, draws: Floats, labels: list[Names], places: Sequence[str], level: float
) -> pd.DataFrame:
    names = model.reported
    points = [point_estimates(model, draws[:, names.index(name)]) for name in model.parameters]
    columns = {"estimate": np.column_stack([*model.derive(np.transpose(points)).values()])}
    columns |= describe_draws(draws, level)
    keys = [(*label, name) for label in labels for name in names]
    index = pd.MultiIndex.from_tuples(keys, names=[*places, "parameter"])
    return pd.DataFrame({name: values.ravel() for name, values in columns.items()}, index)


def _for_each_predictor(
    population: Population, taken: Sequence[str], table: Callable[[str], pd.DataFrame]
) -> pd.DataFrame:
    if not (names := [name for name in population.design.fixed_names if name not in taken]):
        raise InputError(
            "This fit has no moderators to show. Give fit_hierarchical moderators=[...], or "
            "fit_regression a formula with a fixed term."
        )
    return pd.concat({name: table(name) for name in names}, names=["moderator"])


def levels(population: Population, level: float, names: Sequence[str], at: At) -> pd.DataFrame:
    """Of `RegressionFit.levels`."""

    def table(own: Sequence[str], places: Sequence[str]) -> pd.DataFrame:
        labels, draws = _cell_draws(population, own, at)
        return _table(population.model, draws, labels, places, level)

    if names:
        return table(names, names)
    return _for_each_predictor(population, (), lambda name: table([name], ["level"]))


def contrasts(
    population: Population, level: float, names: Sequence[str], by: Sequence[str], at: At
) -> pd.DataFrame:
    """Of `RegressionFit.contrasts`."""
    if not names:
        held = [name for name, values in at.items() if np.size(values) == 1]  # type: ignore[arg-type]
        return _for_each_predictor(
            population, [*by, *held], lambda name: contrasts(population, level, [name], by, at)
        )
    (labels, draws), tables = _cell_draws(population, [*by, *names], at), {}
    for key, own in groupby(range(len(labels)), lambda cell: labels[cell][: len(by)]):
        if not 2 <= len(places := list(own)) <= 2 * _MOST_PAIRS / len(labels):
            raise InputError(f"Contrasts need at least 2 cells, and at most {_MOST_PAIRS:,} pairs.")
        cells = [", ".join(labels[place][len(by) :]) for place in places]
        tables[key] = difference_table(population.model, level, draws[places], cells)
    table: pd.DataFrame = pd.concat(tables, names=list(by)) if by else tables[()]
    table.attrs["by"] = ", ".join(names)
    return table


def groups(
    population: Population, rows: Rows, labels: pd.Index, level: float, checked: bool
) -> pd.DataFrame:
    """The reported parameters of each of `rows`, with the chains' diagnostics if `checked`."""
    tables = []
    for start in range(0, len(labels), _GROUPS_AT_ONCE):
        part = slice(start, start + _GROUPS_AT_ONCE)
        draws = _by_place(population.model, population.logits(rows.only(part)))
        checks = convergence_table(draws) if checked else {}
        table = _table(
            population.model, draws, [(k,) for k in labels[part]], [str(labels.name)], level
        )
        tables.append(table.assign(**{name: v.ravel() for name, v in checks.items()}))
    return pd.concat(tables)


def effect_draws(
    population: Population, units: Units, rows: Rows, grouping: Names
) -> dict[str, Floats]:
    """A grouping's effects, as in effect_a and effect_c[content=deontic], with its levels last."""
    design, draws, first = population.design, {}, first_of(units.levels(grouping)[0])
    for spread, (own, slope, parameter) in enumerate(design.varying):
        blocks = [
            (b, level)
            for b, level in zip(rows.blocks, rows.level, strict=True)
            if b.spread == spread
        ]
        for label, weights in design.reported(slope).items() if own == grouping else ():
            columns = (population.effects[..., b.effects][..., level[first]] for b, level in blocks)
            name = f"effect_{parameter}" + f"[{label}]" * bool(label)
            draws[name] = np.sum([w * v for w, v in zip(weights.tolist(), columns, strict=True)], 0)
    return draws


def effects(
    population: Population, units: Units, rows: Rows, grouping: Names, level: float
) -> pd.DataFrame:
    """Their summaries, by level and name."""
    tables, labels = {}, units.levels(grouping)[1]
    for name, values in effect_draws(population, units, rows, grouping).items():
        draws = np.moveaxis(values.astype(float), -1, 0)
        tables[name] = pd.DataFrame(
            {"estimate": point_estimates(population.model, draws), **describe_draws(draws, level)},
            labels,
        )
    return pd.concat(tables).swaplevel()

"""Figures with a row for each interval."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from igmstan._support.arrays import Ints
from igmstan.errors import InputError
from igmstan.fits.fit import Fit
from igmstan.fits.methods import in_words
from igmstan.fits.regression import RegressionFit
from igmstan.inference.regression import cells
from igmstan.inference.regression.units import Rows, first_of, is_constant_within
from igmstan.options import check_choice
from .style import (
    GREY,
    add_legend,
    axes_or_new,
    axis_label,
    group_style,
    label_rows,
    literal,
    points_a_row,
    rows_height,
    with_formula,
)

DIFFERENCE_LEVELS = ["group", "minus", "parameter"]
_MOST_SUBGROUPS, _MOST_IN_A_ROW = 8, 3


class Members(NamedTuple):
    """A forest plot's rows: their estimates, and the row of each of the fit's units."""

    table: pd.DataFrame
    of_unit: Ints

    @classmethod
    def of(cls, fit: RegressionFit, grouping: str | None) -> "Members":
        """Without the chains' diagnostics, which are most of the work of `fit.effects`."""
        groupings, name, columns = fit.design.groupings, "condition", tuple[str, ...]()
        if grouping is None and (not groupings or name in groupings):
            grouping = name
        if grouping != name or name in groupings:
            name, columns = fit._grouping(grouping)
        group, labels = fit.units.levels(columns)
        rows = Rows.of(fit.units, fit.design, fit.model.parameters, group)
        index = pd.Index(labels, name=name)
        table = cells.groups(fit.population, rows, index, fit.settings["level"], False)
        return cls(fit._shown(table), group)

    @property
    def name(self) -> str:
        return str(self.table.index.names[0])

    def subgroups(self, fit: RegressionFit, by: str | None) -> tuple[str | None, Ints, list[str]]:
        """The column that sorts the rows, each row's level in it, and the levels' names."""
        for name in fit.design.factor_names if by is None else [by]:
            codes, names = fit.units.levels((name,))
            if is_constant_within(codes, self.of_unit) and (by or len(names) <= _MOST_SUBGROUPS):
                return name, codes[first_of(self.of_unit)], names
        if by is not None:
            raise InputError(f"{by!r} varies within a {self.name}, so it cannot sort the rows.")
        return None, np.zeros(self.of_unit.max() + 1, np.int64), [f"Each {self.name}"]


def _draw_rows(
    ax: Axes, table: pd.DataFrame, y: np.ndarray, number: int, thin: float = 1
) -> object:
    style = group_style(number)
    ax.hlines(y, table["lower"], table["upper"], color=style["color"], lw=1.1 * thin, alpha=thin)
    return ax.plot(table["estimate"].to_numpy(), y, ls="", ms=3.5 * thin**0.5, **style)[0]


def forest(
    fit: Fit,
    parameter: str | None = None,
    *,
    by: str | None = None,
    grouping: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Each condition's, study's or person's estimate and interval, over the population's.

    Args:
        fit, parameter: a hierarchical or regression fit, and which parameter; by default the first.
        by: a column whose subgroups are drawn apart; by default, the first factor of up to 8 levels
            that is constant within rows. If it is a factor of the fit, a diamond below each
            subgroup shows its estimate and interval from `fit.levels`.
        grouping: what the rows are: "condition", or a grouping of `fit.effects`. By default the
            conditions, unless only other groupings have effects.

    Returns: the axes: `ax`, or new ones.

    >>> fit = igm.fit_hierarchical(igm.load_dataset("simulated_counts"), seed=1)
    >>> len(igm.plots.forest(fit, "b", by="content").get_yticks())
    24
    """
    fit = with_formula(fit)
    parameter = check_choice("parameter", parameter or fit.model.main[0], fit.model.reported)
    return draw_forest(fit, Members.of(fit, grouping), parameter, by, ax=ax)


def draw_forest(
    fit: RegressionFit, members: Members, parameter: str, by: str | None = None, *, ax: Axes | None
) -> Axes:
    """Of `forest`, from rows that several figures may share."""
    table = members.table[members.table.index.get_level_values(1) == parameter].droplevel(1)
    by, group, names = members.subgroups(fit, by)
    # A subgroup of one row would only repeat that row.
    summed = by in fit.design.factor_names and len(names) < len(table)
    summaries = fit.levels(str(by))[["estimate", "lower", "upper"]] if summed else None
    # The rows above and below a diamond's middle, so that it shows among very many.
    room = len(table) // 100
    size = len(table) + summed * len(names) * (2 + 2 * room)
    ax = axes_or_new(ax, (5.5, rows_height(size)), names)
    thin = float(np.clip(points_a_row(ax, size) / 4, 0.35, 1))

    estimate, lower, upper = fit.summary().loc[[f"{parameter}0"]].to_numpy()[0, :3]
    handles: list[object] = [ax.axvspan(lower, upper, color="0.88", lw=0)]
    ax.axvline(estimate, color=GREY, lw=0.8)
    labels: list[str] = []
    diamonds = []
    for number, name in enumerate(names):
        own, start = table[group == number].sort_values("estimate", kind="stable"), len(labels)
        handles.append(_draw_rows(ax, own, start + np.arange(len(own)), number, thin))
        labels += map(literal, own.index)
        if summaries is not None:
            middle, low, high = summaries.loc[[(name, parameter)]].to_numpy()[0]
            diamonds.append(y := len(labels) + room)
            half, colour = 0.45 + 0.7 * room, group_style(number)["color"]
            ax.fill([low, middle, high, middle], [y, y - half, y, y + half], colour, ec="k", lw=0.6)
            ax.vlines(middle, start - 0.5, y - half, color=colour, lw=0.7, ls="--")
            labels += [*[""] * room, literal(f"All {name}"), *[""] * (room + 1)]
    add_legend(ax, handles, [f"{parameter}0", *names], by)
    label_rows(ax, labels, diamonds)
    ax.set(xlabel=axis_label(fit.model, parameter), ylabel=literal(members.name), xlim=(0, 1))
    ax.grid(axis="x", lw=0.3)
    return ax


def differences(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Differences between groups, with their intervals.

    Args:
        table: from `group_differences` or `fit.contrasts`, simple effects included; also sorted
            or filtered.

    Returns: the axes: `ax`, or new ones.

    >>> table = igm.group_differences(igm.load_dataset("simulated_trials"), "condition")
    >>> igm.plots.differences(table).get_xlabel()
    'Difference in a and b'
    """
    if not isinstance(table, pd.DataFrame) or table.index.names[-3:] != DIFFERENCE_LEVELS:
        raise InputError("Give the table from group_differences or from a fit's contrasts().")
    if table.empty:
        raise InputError("The table has no rows to draw.")
    parameters = table.index.get_level_values(-1)
    row, pairs = pd.factorize(pd.Series([key[:-1] for key in table.index]))
    outer, variable = list(table.index.names[:-3]), table.attrs.get("by")
    # Two moderators may have levels of the same names. One is named on the axis instead.
    if one := outer[:1] == ["moderator"] and len({pair[0] for pair in pairs}) == 1:
        variable = pairs[0][0]

    def label(pair: tuple[object, ...]) -> str:
        held = [
            f"{literal(name)} = " * (name != "moderator") + literal(value)
            for name, value in zip(outer[one:], pair[one:-2], strict=True)
        ]
        parts = [", ".join(held), f"{literal(pair[-2])} − {literal(pair[-1])}"]
        text = ": ".join(filter(None, parts))
        return text if len(text) <= 45 else text.replace(" − ", "\n− ")

    labels, shown = [*map(label, pairs)], sorted(set(parameters))
    # Too many parameters to tell apart in one row get a row each.
    if apart := len(shown) > _MOST_IN_A_ROW:
        shown, row = [*parameters.unique()], np.arange(len(table))
        labels = [
            f"{label(key[:-1])}: {literal(key[-1])}".replace("\n", " ") for key in table.index
        ]
    widest = max(len(line) for text in labels for line in text.split("\n"))
    ax = axes_or_new(ax, (max(6, 3.5 + widest / 14), differences_height(table)))
    ax.axvline(0, color=GREY, lw=0.8)
    handles = []
    for number, name in enumerate(shown):
        own, offset = parameters == name, (number - (len(shown) - 1) / 2) * 0.52 / len(shown)
        handles.append(_draw_rows(ax, table[own], row[own] + offset * (not apart), number))
    if not apart:
        # Letters mean other things in other models, so only the table can say what its own mean.
        add_legend(ax, handles, [table.attrs.get("meanings", {}).get(k, k) for k in shown])
    label_rows(ax, labels)
    named = "the parameter" if apart else in_words(map(literal, shown))
    ax.set(xlabel=f"Difference in {named}", ylabel=literal(variable or "Contrast"))
    return ax


def differences_height(table: pd.DataFrame) -> float:
    """Inches for `differences`."""
    pairs = len({key[:-1] for key in table.index})
    return rows_height(max(3 * pairs, 3 * len(table) // 2) + 6)

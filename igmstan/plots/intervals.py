"""Figures with a row for each interval."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from igmstan.errors import InputError
from igmstan.fits.fit import Fit
from igmstan.fits.regression import RegressionFit
from igmstan.models.information_gain import InformationGain
from igmstan.options import check_choice
from .style import GREY, add_legend, axes_or_new, axis_label, group_style, literal

_SMALLEST_FONT, _TALLEST = 5.5, 30.0
_DIFFERENCE_LEVELS = ["group", "minus", "parameter"]


def rows_height(rows: int) -> float:
    """Inches that give each row a legible label."""
    return min(1.3 + 0.125 * max(rows, 10), _TALLEST)


def _draw_rows(ax: Axes, table: pd.DataFrame, y: np.ndarray, number: int) -> object:
    style = group_style(number)
    ax.hlines(y, table["lower"], table["upper"], color=style["color"], lw=1.1)
    return ax.plot(table["estimate"], y, ls="", ms=3.5, **style)[0]


def _label_rows(ax: Axes, labels: list[str]) -> None:
    """As large as fits. When even small type would overlap, only some rows are labelled."""
    points_each = 72 * ax.bbox.height / ax.figure.dpi / len(labels)
    every = int(np.ceil(_SMALLEST_FONT / points_each))
    size = float(np.clip(points_each * every, _SMALLEST_FONT, 9))
    ax.set_yticks(range(0, len(labels), every), labels[::every], fontsize=size)
    ax.set_ylim(len(labels) - 0.3, -0.7)


def forest(
    fit: Fit, parameter: str | None = None, *, by: str | None = None, ax: Axes | None = None
) -> Axes:
    """Each condition's estimate and interval, in order, over the population's.

    Args:
        fit, parameter: a hierarchical fit, and which of a (the default), b and c to draw.
        by: a column whose groups are drawn apart; by default, the first factor.

    Returns: the axes: `ax`, or new ones.

    >>> fit = igm.fit_hierarchical(igm.load_dataset("simulated_counts"), seed=1)
    >>> len(igm.plots.forest(fit, "b", by="content").get_yticks())
    24
    """
    if not isinstance(fit, RegressionFit):
        raise InputError("A forest plot needs a fit from fit_hierarchical.")
    parameter = check_choice("parameter", parameter or fit.model.main[0], fit.model.reported)
    by = by or next(iter(fit.population.design.factor_names), None)
    table = fit.conditions().loc[(slice(None), parameter), :].droplevel("parameter")
    group, names = fit.data.levels(by) if by else (np.zeros(len(table)), ["Conditions"])
    order = np.lexsort((table["estimate"], group))
    table, group = table.iloc[order], group[order]

    ax = axes_or_new(ax, (5, rows_height(len(table))))
    estimate, lower, upper = fit.summary().loc[[f"{parameter}0"]].to_numpy()[0, :3]
    band = ax.axvspan(lower, upper, color="0.88", lw=0)
    ax.axvline(estimate, color=GREY, lw=0.8)
    handles = [
        _draw_rows(ax, table[group == number], np.flatnonzero(group == number), number)
        for number in range(len(names))
    ]
    add_legend(ax, [band, *handles], [f"{parameter}0", *names])
    _label_rows(ax, [literal(label) for label in table.index])
    ax.set(xlabel=axis_label(fit.model, parameter), xlim=(0, 1))
    ax.grid(axis="x", lw=0.3)
    return ax


def differences(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Differences between groups, with their intervals.

    Args:
        table: from `group_differences` or `fit.contrasts()`, also sorted or filtered.

    Returns: the axes: `ax`, or new ones.

    >>> table = igm.group_differences(igm.load_dataset("simulated_trials"), "condition")
    >>> igm.plots.differences(table).get_xlabel()
    'Difference'
    """
    if not isinstance(table, pd.DataFrame) or table.index.names[-3:] != _DIFFERENCE_LEVELS:
        raise InputError("Give the table from group_differences or from a fit's contrasts().")
    if table.empty:
        raise InputError("The table has no rows to draw.")
    parameters = table.index.get_level_values("parameter")
    row, pairs = pd.factorize(pd.Series([key[:-1] for key in table.index]))
    ax = axes_or_new(ax, (6, rows_height(3 * len(pairs) + 6)))
    ax.axvline(0, color=GREY, lw=0.8)
    shown, handles = sorted(set(parameters)), []
    for number, name in enumerate(shown):
        own, offset = parameters == name, (number - (len(shown) - 1) / 2) * 0.52 / len(shown)
        handles.append(_draw_rows(ax, table[own], row[own] + offset, number))
    add_legend(ax, handles, [axis_label(InformationGain, name) for name in shown])
    # Two moderators may have levels of the same names.
    named = table.index.nlevels > 3 and len({pair[0] for pair in pairs}) > 1
    labels = [
        f"{literal(pair[0])}: " * named + f"{literal(pair[-2])} − {literal(pair[-1])}"
        for pair in pairs
    ]
    _label_rows(ax, labels)
    ax.set(xlabel="Difference")
    return ax

"""Figures of a and b along a regression's predictors."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from igmstan.errors import InputError
from igmstan.fits.fit import Fit
from igmstan.fits.regression import RegressionFit
from igmstan.options import check_choice
from .style import (
    GREY,
    add_legend,
    axes_or_new,
    axis_label,
    group_style,
    label_rows,
    literal,
    rows_height,
    with_formula,
)

_CURVE_POINTS, _MOST_COLUMNS = 41, 6


class _Series:
    """A line for each parameter in each level of `by`, from a table of `fit.levels`."""

    def __init__(
        self,
        fit: RegressionFit,
        moderator: str,
        by: str | None,
        parameter: str | None,
        at: Mapping[str, object] | None,
    ) -> None:
        self.model, self.by, self.parameters = fit.model, by, fit.model.main
        # Beside `by`, only the stroke tells parameters apart, and there are two strokes.
        if parameter is None and by is not None and len(self.parameters) > 2:
            parameter = self.parameters[0]
        if parameter is not None:
            self.parameters = (check_choice("parameter", parameter, fit.model.reported),)
        self.table = fit.levels(moderator, *([] if by is None else [by]), at=at)
        self.groups = [] if by is None else list(self.table.index.unique(1))

    def __len__(self) -> int:
        return len(self.parameters) * max(len(self.groups), 1)

    def __iter__(self) -> Iterator[tuple[int, pd.DataFrame, dict[str, Any]]]:
        """Each line's level of `by`, rows and style."""
        index = self.table.index
        for place, name in enumerate(self.parameters):
            for number, group in enumerate(self.groups or [None]):
                own = index.get_level_values(-1) == name
                own &= group is None or index.get_level_values(1) == group
                style = group_style(number if self.groups else place) | self._stroke(place)
                yield number, self.table[own], style

    def _stroke(self, place: int) -> dict[str, Any]:
        """Where colour and shape tell the levels apart, this tells the parameters apart."""
        last = place == len(self.parameters) - 1
        return {"ls": "-"} if last or not self.groups else {"ls": "--", "mfc": "w"}

    @property
    def label(self) -> str:
        names = [axis_label(self.model, name) for name in self.parameters]
        return " and ".join(names) if len(names) <= 2 else "Parameter's value"

    def add_legend(self, ax: Axes, **changes: Any) -> None:
        styles = [group_style(number) for number in range(len(self.groups))]
        labels = list(self.groups)
        for place, name in enumerate(self.parameters if len(self.parameters) > 1 else ()):
            plain = {"color": "k", "marker": "o"} if self.groups else group_style(place)
            styles.append(plain | self._stroke(place))
            labels.append(axis_label(self.model, name))
        if labels:
            handles = [Line2D([], [], ms=5, **(style | changes)) for style in styles]
            add_legend(ax, handles, labels, self.by)


def stands_in_rows(labels: Sequence[str]) -> bool:
    """Whether levels are too many, or their names too long, to stand side by side."""
    longest = max(len(word) for label in labels for word in [*label.split(), ""])
    crowded = max(longest, max(map(len, labels)) / 2) * len(labels) > 54
    return len(labels) > _MOST_COLUMNS or crowded


def levels(
    fit: Fit,
    moderator: str | None = None,
    by: str | None = None,
    *,
    parameter: str | None = None,
    at: Mapping[str, object] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """a and b at each level of a predictor, with their intervals: the table of `fit.levels`.

    Args:
        fit: a regression, or a hierarchical fit with moderators.
        moderator, by: the predictor along the axis, and one that gets a line for each level. With
            neither, they are the first pair that interacts, or else the first predictor alone.
        parameter: one, in place of a and b together. A model with more parameters shows them all,
            or with `by` the first.
        at: as in `fit.levels`.

    Returns: the axes: `ax`, or new ones.

    >>> fit = igm.fit_regression(igm.load_dataset("simulated_within"), "age * content", seed=1)
    >>> ax = igm.plots.levels(fit, "age", by="content", parameter="b")
    >>> ax.get_xlabel(), ax.get_ylabel()
    ('age', 'b = Pr(q)')
    """
    fit = with_formula(fit)
    if moderator is None:
        pairs = [term for term in fit.design.terms if len(term) == 2 and by is None]
        alone = [(name, by) for name in fit.design.fixed_names if name != by]
        if not alone:
            raise InputError("This fit has no moderator to draw. Give its formula a fixed term.")
        moderator, by = (pairs or alone)[0]
    series = _Series(fit, moderator, by, parameter, at)
    names = [str(name) for name in series.table.index.unique(0)]
    in_rows = stands_in_rows(names)
    size = (6.5, rows_height(len(names) * (1 + len(series) // 2) + 6)) if in_rows else (5, 3.8)
    ax, step = (
        axes_or_new(ax, size, series.groups),
        min(0.7 / len(series), 0.18 if in_rows else 0.07),
    )
    for number, (_, rows, style) in enumerate(series):
        place = np.arange(len(names)) + (number - (len(series) - 1) / 2) * step
        bars = ax.hlines if in_rows else ax.vlines
        bars(place, rows["lower"], rows["upper"], color=style["color"], lw=1.2)
        # Lines serve only to show an interaction, as levels have nothing between them.
        style |= {"ls": ""} if in_rows or by is None else {}
        points = (rows["estimate"], place) if in_rows else (place, rows["estimate"])
        ax.plot(*map(np.asarray, points), ms=4 if in_rows else 5.5, lw=1, **style)
    series.add_legend(ax, **({"ls": ""} if in_rows or by is None else {}))
    if in_rows:
        label_rows(ax, [*map(literal, names)])
        ax.set(xlabel=series.label, ylabel=literal(moderator))
    else:
        ticks = [textwrap.fill(literal(name), 60 // len(names)) for name in names]
        ax.set_xticks(range(len(names)), ticks)
        ax.set(xlabel=literal(moderator), ylabel=series.label, xlim=(-0.5, len(names) - 0.5))
    ax.grid(axis="x" if in_rows else "y", lw=0.3)
    return ax


def curve(
    fit: Fit,
    moderator: str | None = None,
    by: str | None = None,
    *,
    parameter: str | None = None,
    at: Mapping[str, object] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The posterior means of a and b along a numeric predictor, with pointwise intervals.

    A curve spans the values that were observed, which are marked along the axis.

    Args:
        fit, parameter: as in `levels`.
        moderator, by: a numeric predictor, by default the first; and one that gets a curve for
            each level.
        at: values for other predictors, which are otherwise at their centre.

    Returns: the axes: `ax`, or new ones.

    >>> fit = igm.fit_regression(igm.load_dataset("simulated_within"), "memory + content", seed=1)
    >>> igm.plots.curve(fit, "memory", by="content").get_xlabel()
    'memory'
    """
    fit, at = with_formula(fit), dict(at or {})
    design = fit.design
    if not (numeric := [name for name in design.fixed_names if name not in design.factor_names]):
        raise InputError("This fit has no numeric moderator. For a factor, use plots.levels.")
    moderator = check_choice("moderator", numeric[0] if moderator is None else moderator, numeric)
    if moderator in at:
        raise InputError(f"at holds {moderator!r}, which the curve runs along. Leave it out.")
    seen = fit.units.column(moderator).to_numpy(float)
    spans: dict[str, tuple[float, float]] = {}
    if by in design.factor_names:
        codes, names = fit.units.levels((str(by),))
        spans = {k: (seen[codes == i].min(), seen[codes == i].max()) for i, k in enumerate(names)}
    grid = np.union1d(np.linspace(seen.min(), seen.max(), _CURVE_POINTS), [*spans.values()])
    series = _Series(fit, moderator, by, parameter, at | {moderator: grid.tolist()})
    ax = axes_or_new(ax, (5, 3.8), series.groups)
    for number, rows, style in series:
        low, high = spans[series.groups[number]] if spans else grid[[0, -1]]
        own = (low <= grid) & (grid <= high)
        x, (mean, lower, upper) = grid[own], rows[["mean", "lower", "upper"]].to_numpy()[own].T
        ax.fill_between(x, lower, upper, color=style["color"], alpha=0.16, lw=0)
        if len(x) == 1:
            ax.vlines(x, lower, upper, color=style["color"], lw=1.2)
        ax.plot(x, mean, markevery=[0, len(x) // 2, -1], ms=4.5, **style)
    rug = np.unique(seen)
    ax.vlines(rug, 0, 0.025, color=GREY, lw=0.6, transform=ax.get_xaxis_transform())
    series.add_legend(ax)
    ax.set(xlabel=literal(moderator), ylabel=series.label)
    ax.grid(axis="y", lw=0.3)
    return ax

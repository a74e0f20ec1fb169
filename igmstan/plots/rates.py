"""Figures of selection rates: observed, predicted, and across the parameters."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from scipy.special import logit

from igmstan._support.arrays import Floats
from igmstan.errors import InputError
from igmstan.fits.fit import Fit
from igmstan.inference.regression.units import adder
from igmstan.models.information_gain import information_gain_model
from igmstan.models.model import TwoParameterModel
from igmstan.options import check_choice
from igmstan.selections.data import Selections
from igmstan.selections.reading.read import Data, as_selections
from .style import (
    COLOURS,
    GREY,
    WIDE,
    add_legend,
    axes_or_new,
    axis_label,
    cell_axes,
    cell_names,
    group_style,
    label_rows,
    literal,
    rows_height,
)

MOST_VIOLINS = 6
_MOST_BARS, _FEW_TRIALS, _BINS = 150, 10, 8
_PATTERNS_IN_A_ROW = 4


def _cell_axes(ax: Axes, data: Selections) -> Axes:
    return cell_axes(ax, data.cells, data.cell_kind)


def _width(data: Selections, usual: float) -> float:
    return WIDE if data.cell_kind == "pattern" else usual


def selections(data: Data, *, by: str | None = None, ax: Axes | None = None) -> Axes:
    """Each card's selection rate: the conditions as dots, with their mean ± 1 SD.

    Args:
        data, by: any data that `fit_bayes` takes, and a column whose groups are drawn apart.

    Returns: the axes: `ax`, or new ones.

    >>> igm.plots.selections(igm.load_dataset("simulated_counts"), by="content").get_xlabel()
    'Card'
    """
    table = as_selections(data, None, [by] if by else [])
    group, names = table.levels(by) if by else (np.zeros(len(table)), [""])
    ax, width, handles = axes_or_new(ax, legend=names), 0.8 / len(names), []
    for number in range(len(names)):
        rates = (table.counts / np.maximum(table.n, 1)[:, None])[group == number]
        x = np.arange(len(table.cells)) + (number - (len(names) - 1) / 2) * width
        style = group_style(number)
        ax.bar(x, rates.mean(axis=0), 0.9 * width, color=style["color"], alpha=0.25, linewidth=0)
        sd = rates.std(axis=0, ddof=1) if len(rates) > 1 else None
        if sd is not None:
            across = np.linspace(-0.3, 0.3, len(rates))[:, None] * width
            ax.plot((x + across).ravel(), rates.ravel(), ".", ms=3, color=style["color"], alpha=0.6)
        style |= {"ls": "", "ecolor": "k", "mec": "k", "capsize": 3}
        handles.append(ax.errorbar(x, rates.mean(axis=0), sd, **style))
    if by:
        add_legend(ax, handles, names, by)
    return _cell_axes(ax, table)


def _by_level(fit: Fit, by: str | None) -> tuple[list[str], Floats, Floats, Floats]:
    """The levels, their trials and observed rates, and replicated rates by draw, level and cell."""
    units, group, labels = fit.grouped(by)
    n, counts = (adder(group) @ values for values in (units.n, units.counts))
    draws = min(fit.replicate_count, max(1_000_000 // len(units), 200))
    return labels, n, counts / n[:, None], fit.predictive(draws, by=by).to_numpy() / n[:, None]


def _interval(fit: Fit, predicted: Floats) -> tuple[Floats, str]:
    """Its ends, and its name."""
    level = fit.settings["level"]
    ends = np.quantile(predicted, [(1 - level) / 2, (1 + level) / 2], axis=0)
    return ends, f"{100 * level:g}% predictive interval"


def _violins(
    ax: Axes, predicted: Floats, n: float, x: np.ndarray, width: float, colour: str
) -> object:
    for middle, rates in zip(x, predicted.T, strict=True):
        # Bins hold whole numbers of counts, so a small n shows steps and no false ripples.
        step = max(round(np.ptp(rates) * n / 25), 1) / n
        edges = np.arange(rates.min() - 0.5 / n, rates.max() + step, step)
        mass = np.histogram(rates, edges)[0]
        half = np.append(mass, 0) * width / 2 / mass.max()
        body = ax.fill_betweenx(edges, middle - half, middle + half, step="post", fc=colour, lw=0)
    return body


def predictive(
    fit: Fit, *, condition: str | None = None, by: str | None = None, ax: Axes | None = None
) -> Axes:
    """Violins of the predicted rates, with the observed ones.

    Args:
        fit, condition: any fit, and a condition's label; by default all trials together.
        by: a column, or "participant", whose levels are drawn apart. More than six get a row each,
            with intervals in place of violins, and of 16 patterns only the four commonest.

    Returns: the axes: `ax`, or new ones.

    >>> len(igm.plots.predictive(igm.fit_bayes([754, 137, 522, 215], 845)).collections)
    4
    """
    if by is not None:
        if condition is not None:
            raise InputError("Give `condition` to draw one, or `by` to draw several; not both.")
        return _predictive_by(fit, by, ax)
    data, rows = fit.data, slice(None)
    if condition is not None:
        row = data.distinct_labels.index(check_choice("condition", condition, data.distinct_labels))
        rows = slice(row, row + 1)
    people, replicates = max(int(data.n[rows].sum()), 1), fit.replicates(fit.replicate_count)
    predicted = np.vstack([counts[:, rows].sum(axis=1) for _, counts in replicates]) / people
    ax = axes_or_new(ax, (_width(data, 5), 3.6))
    body = _violins(ax, predicted, people, np.arange(len(data.cells), dtype=float), 0.7, COLOURS[5])
    (observed,) = ax.plot(data.counts[rows].sum(axis=0) / people, "x", color="k", ms=8, mew=1.5)
    where = "" if condition is None else f" in {condition}"
    add_legend(ax, [body, observed], ["Predicted", f"Observed{where}"])
    return _cell_axes(ax, data)


def _predictive_by(fit: Fit, by: str, ax: Axes | None) -> Axes:
    labels, n, observed, predicted = _by_level(fit, by)
    cells, handles = cell_names(fit.data.cells), list[object]()
    if len(labels) <= MOST_VIOLINS:
        ax, width = axes_or_new(ax, (_width(fit.data, 6), 3.8), labels), 0.85 / len(labels)
        for number in range(len(labels)):
            x = np.arange(len(cells)) + (number - (len(labels) - 1) / 2) * width
            style = group_style(number)
            # The last two digits make the colour translucent.
            body = _violins(ax, predicted[:, number], n[number], x, width, f"{style['color']}66")
            (dots,) = ax.plot(x, observed[number], ls="", mec="k", ms=5, **style)
            handles.append((body, dots))
        add_legend(ax, handles, labels, by)
        _cell_axes(ax, fit.data)
        ax.set_ylabel(f"{ax.get_ylabel()}\n(violins predicted, points observed)")
        return ax
    ax = axes_or_new(ax, (6.5, rows_height(2 * len(labels) + 4)))
    title, shown = fit.data.cell_kind.title(), "Proportion selected"
    if fit.data.cell_kind == "pattern":
        common = np.argsort(-fit.data.counts.sum(axis=0), kind="stable")[:_PATTERNS_IN_A_ROW]
        cells, observed, predicted = (
            [cells[k] for k in common],
            observed[:, common],
            predicted[..., common],
        )
        title, shown = "The commonest patterns", "Proportion of answers"
    (lower, upper), interval = _interval(fit, predicted)
    for cell in range(len(cells)):
        y = np.arange(len(labels)) + (cell - (len(cells) - 1) / 2) * 0.7 / len(cells)
        style = group_style(cell)
        ax.hlines(y, lower[:, cell], upper[:, cell], color=style["color"], lw=1.5, alpha=0.5)
        handles += ax.plot(observed[:, cell], y, ls="", ms=3.5, **style)
    ax.hlines(np.arange(1, len(labels)) - 0.5, -0.02, 1.02, color="0.85", lw=0.4)
    add_legend(ax, handles, cells, title)
    label_rows(ax, [*map(literal, labels)])
    ax.set(xlabel=f"{shown}, and its {interval}", ylabel=literal(by), xlim=(-0.02, 1.02))
    return ax


def observed_predicted(fit: Fit, *, by: str | None = None, ax: Axes | None = None) -> Axes:
    """Each card's or pattern's observed rate in each condition, against its replicates' mean.

    With up to 150 conditions, a line through each point is its predictive interval. One that
    misses the diagonal marks a rate that the fit did not expect. Where many conditions have under
    10 trials, their rates say little, so large points pool those with similar predictions.

    Args:
        fit, by: any fit, and a column, or "participant", whose levels replace the conditions.

    Returns: the axes: `ax`, or new ones.

    >>> igm.plots.observed_predicted(igm.fit_mle([754, 137, 522, 215], 845)).get_ylabel()
    'Observed proportion in each condition'
    """
    labels, n, observed, predicted = _by_level(fit, by)
    (lower, upper), interval = _interval(fit, predicted)
    cells, handles = cell_names(fit.data.cells), list[object]()
    ax = axes_or_new(ax, (4.8, 5), cells)
    ax.plot([0, 1], [0, 1], color=GREY, lw=0.8)
    pools = len(labels) >= 5 * _BINS and np.median(n) < _FEW_TRIALS
    bars = len(labels) <= _MOST_BARS and not pools
    weight = float(np.clip((10 / len(labels)) ** 0.25, 0.4, 1))
    for cell, (x, y) in enumerate(zip(predicted.mean(axis=0).T, observed.T, strict=True)):
        style = {**group_style(cell), "ls": ""}
        if bars:
            ends = lower[:, cell], upper[:, cell]
            ax.hlines(y, *ends, color=style["color"], lw=weight, alpha=0.7 * weight**2)
        alpha = 0.3 if pools else 0.85
        ax.plot(x, y, ms=6 * weight, mew=0, alpha=alpha, rasterized=len(x) > 1000, **style)
        handles.append(Line2D([], [], ms=5, **style))
        if pools:
            bins = np.array_split(np.argsort(x), _BINS)
            means = ([np.average(v[own], weights=n[own]) for own in bins] for v in (x, y))
            ax.plot(*means, ms=6, mec="k", zorder=3, **style)
    add_legend(ax, handles, cells, fit.data.cell_kind.title())
    more = f", with {interval}" if bars else " (large points pool similar ones)" * bool(pools)
    ax.set(xlabel=f"Predicted proportion{more}")
    ax.set(ylabel=f"Observed proportion in each {literal(by or 'condition')}")
    top = max(upper.max(), observed.max()) if fit.data.cell_kind == "pattern" else 1
    ax.set(xlim=(-0.02 * top, 1.02 * top), ylim=(-0.02 * top, 1.02 * top))
    return ax


def surface(
    fit: Fit | None = None, *, cards: Sequence[str] = ("p", "q"), ax: Axes | None = None
) -> Axes:
    """The probability of selecting some cards together, at each (a, b).

    Args:
        fit, cards: a fit whose estimate is marked and whose link is used, and the cards.

    Returns: the axes: `ax`, or new ones.

    >>> igm.plots.surface(cards=["p", "not_q"]).get_xlabel()
    'a = Pr(p)'
    """
    model = fit.model if fit else information_gain_model()
    if not isinstance(model, TwoParameterModel):
        raise InputError(
            f"This figure shows the information gain model's (a, b), and this is a fit of the "
            f"{model.title}. Use plots.predictive."
        )
    chosen = [model.cells.index(check_choice("cards", k, model.cells)) for k in np.ravel(cards)]
    rates = np.dstack(np.meshgrid(*[np.sin(np.linspace(0.01, np.pi / 2 - 0.01, 150)) ** 2] * 2))
    a, b, *_ = model.derive(rates).values()
    log_cells = model.log_cells(logit(rates))
    if fit and fit.settings.get("link") == "free":
        intercept, slope = fit.estimates["estimate"][["intercept", "slope"]]
        shift = np.array([intercept - model.link[0], np.log(slope / model.link[1])])
        log_cells = model.relinked(log_cells, shift)
    height = model.family.rates(log_cells)[..., chosen].prod(axis=-1)
    ax = axes_or_new(ax)
    filled = ax.contourf(a, b, height, levels=np.linspace(0, 1, 11), cmap="cividis")
    selected = literal(" and ".join(model.cells[card].replace("_", "-") for card in chosen))
    ax.figure.colorbar(filled, ax=ax, label=f"Pr(select {selected})")
    if model.domain.epsilon is not None:
        outside = 0.25 if model.domain.epsilon < 0.5 else 0.75
        ax.text(0.72, outside, "impossible", ha="center", color="0.4")
    if fit:
        estimate = fit.summary()["estimate"].iloc[:2]
        ax.plot(*estimate, "o", mfc="w", mec="k", ms=7, clip_on=False)
    x_label, y_label = (axis_label(model, name) for name in model.main)
    ax.set(xlabel=x_label, ylabel=y_label, xlim=(0, 1), ylim=(0, 1))
    return ax

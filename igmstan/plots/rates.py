"""Figures of selection rates: observed, predicted, and across the parameters."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from scipy.special import logit

from igmstan.fits.fit import Fit
from igmstan.models.information_gain import information_gain_model
from igmstan.models.model import two_parameter
from igmstan.options import check_choice
from igmstan.selections.data import Selections
from igmstan.selections.reading.read import Data, as_selections
from .style import COLOURS, add_legend, axes_or_new, axis_label, group_style, literal


def _cell_axes(ax: Axes, data: Selections) -> Axes:
    ax.set_xticks(range(size := len(data.cells)), [name.replace("_", "-") for name in data.cells])
    ax.set(xlabel=data.cell_kind.title(), ylabel="Proportion selected")
    ax.set(xlim=(-0.6, size - 0.4), ylim=(-0.02, 1.02))
    return ax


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
    ax, width, handles = axes_or_new(ax), 0.8 / len(names), []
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
        add_legend(ax, handles, names)
    return _cell_axes(ax, table)


def predictive(fit: Fit, *, condition: str | None = None, ax: Axes | None = None) -> Axes:
    """Violins of the predicted rates, with the observed ones.

    Args:
        fit, condition: any fit, and a condition's label; by default all trials together.

    Returns: the axes: `ax`, or new ones.

    >>> len(igm.plots.predictive(igm.fit_bayes([754, 137, 522, 215], 845)).collections)
    4
    """
    data, rows = fit.data, slice(None)
    if condition is not None:
        row = data.distinct_labels.index(check_choice("condition", condition, data.distinct_labels))
        rows = slice(row, row + 1)
    people, replicates = max(data.n[rows].sum(), 1), fit.replicates(fit.replicate_count)
    predicted = np.vstack([counts[:, rows].sum(axis=1) for _, counts in replicates]) / people
    ax = axes_or_new(ax)
    for card, rates in enumerate(predicted.T):
        # Bins hold whole numbers of counts, so a small n shows steps and no false ripples.
        step = max(round(np.ptp(rates) * people / 25), 1) / people
        edges = np.arange(rates.min() - 0.5 / people, rates.max() + step, step)
        mass = np.histogram(rates, edges)[0]
        half = np.append(mass, 0) * 0.35 / mass.max()
        body = ax.fill_betweenx(edges, card - half, card + half, step="post", fc=COLOURS[5], lw=0)
    (observed,) = ax.plot(data.counts[rows].sum(axis=0) / people, "x", color="k", ms=8, mew=1.5)
    where = "" if condition is None else f" in {condition}"
    add_legend(ax, [body, observed], ["Predicted", f"Observed{where}"])
    return _cell_axes(ax, data)


def surface(
    fit: Fit | None = None, *, cards: Sequence[str] = ("p", "q"), ax: Axes | None = None
) -> Axes:
    """The probability of selecting some cards together, at each (a, b).

    Args:
        fit, cards: a fit whose estimate is marked, and the cards.

    Returns: the axes: `ax`, or new ones.

    >>> igm.plots.surface(cards=["p", "not_q"]).get_xlabel()
    'a = Pr(p)'
    """
    model = two_parameter(fit.model if fit else information_gain_model(), "This figure")
    chosen = [model.cells.index(check_choice("cards", k, model.cells)) for k in np.ravel(cards)]
    rates = np.dstack(np.meshgrid(*[np.sin(np.linspace(0.01, np.pi / 2 - 0.01, 150)) ** 2] * 2))
    a, b, *_ = model.derive(rates).values()
    height = model.family.rates(model.log_cells(logit(rates)))[..., chosen].prod(axis=-1)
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

"""Figures of selection rates: observed, predicted, and across the parameters."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from igmstan.fits.fit import Fit
from igmstan.inference.predictions import selection_probabilities
from igmstan.models.information_gain import b_from
from igmstan.options import DEFAULT_EPSILON, check_choice
from igmstan.plots.style import (
    CARD_LABELS,
    COLOURS,
    add_legend,
    axes_or_new,
    axis_label,
    group_style,
    literal,
)
from igmstan.selections.cards import CARDS
from igmstan.selections.inputs import Data, as_selections


def _card_axes(ax: Axes) -> Axes:
    ax.set_xticks(range(4), CARD_LABELS)
    ax.set(xlabel="Card", ylabel="Proportion selected", xlim=(-0.6, 3.6), ylim=(-0.02, 1.02))
    return ax


def selections(data: Data, *, by: str | None = None, ax: Axes | None = None) -> Axes:
    """Each card's selection rate: the conditions as dots, with their mean ± 1 SD."""
    table = as_selections(data, None, [by] if by else [])
    group, names = table.levels(by) if by else (np.zeros(len(table)), [""])
    ax, width, handles = axes_or_new(ax), 0.8 / len(names), []
    for number in range(len(names)):
        rates = (table.counts / table.n[:, None])[group == number]
        x = np.arange(4) + (number - (len(names) - 1) / 2) * width
        style = group_style(number)
        ax.bar(x, rates.mean(axis=0), 0.9 * width, color=style["color"], alpha=0.25, linewidth=0)
        sd = rates.std(axis=0, ddof=1) if len(rates) > 1 else None
        if sd is not None:
            across = np.linspace(-0.3, 0.3, len(rates))[:, None] * width
            ax.plot((x + across).ravel(), rates.ravel(), ".", ms=3, color=style["color"], alpha=0.6)
        handles.append(
            ax.errorbar(x, rates.mean(axis=0), sd, ls="", ecolor="k", mec="k", capsize=3, **style)
        )
    if by:
        add_legend(ax, handles, names)
    return _card_axes(ax)


def predictive(fit: Fit, *, condition: str | None = None, ax: Axes | None = None) -> Axes:
    """Violins of the predicted rates, with the observed: over everyone, or in one condition."""
    data, rows = fit.data, slice(None)
    if condition is not None:
        row = data.distinct_labels.index(check_choice("condition", condition, data.distinct_labels))
        rows = slice(row, row + 1)
    people = data.n[rows].sum()
    predicted = fit.predictive().values[:, rows].sum(axis=1) / people
    ax = axes_or_new(ax)
    for card, rates in enumerate(predicted.T):
        # Bins hold whole numbers of counts, so a small n shows steps and no false ripples.
        step = max(round(np.ptp(rates) * people / 25), 1) / people
        edges = np.arange(rates.min() - 0.5 / people, rates.max() + step, step)
        mass = np.histogram(rates, edges)[0]
        half = np.append(mass, 0) * 0.35 / mass.max()
        body = ax.fill_betweenx(
            edges, card - half, card + half, step="post", color=COLOURS[5], lw=0
        )
    (observed,) = ax.plot(data.counts[rows].sum(axis=0) / people, "x", color="k", ms=8, mew=1.5)
    where = "" if condition is None else f" in {condition}"
    add_legend(ax, [body, observed], ["Predicted", f"Observed{where}"])
    return _card_axes(ax)


def surface(
    fit: Fit | None = None, *, cards: Sequence[str] = ("p", "q"), ax: Axes | None = None
) -> Axes:
    """The probability of selecting all of `cards` at each (a, b), with a fit's estimate."""
    chosen = [CARDS.index(check_choice("cards", card, CARDS)) for card in np.atleast_1d(cards)]
    epsilon = fit.epsilon if fit else DEFAULT_EPSILON
    a, c = np.meshgrid(*[np.sin(np.linspace(0.01, np.pi / 2 - 0.01, 150)) ** 2] * 2)
    b = b_from(a, c, epsilon)
    height = selection_probabilities(a, b, epsilon)[..., chosen].prod(axis=-1)
    ax = axes_or_new(ax)
    filled = ax.contourf(a, b, height, levels=np.linspace(0, 1, 11), cmap="cividis")
    selected = literal(" and ".join(CARD_LABELS[card] for card in chosen))
    ax.figure.colorbar(filled, ax=ax, label=f"Pr(select {selected})")
    ax.text(0.72, 0.25, "impossible", ha="center", color="0.4")
    if fit:
        estimate = fit.summary()["estimate"].iloc[:2]
        ax.plot(*estimate, "o", mfc="w", mec="k", ms=7, clip_on=False)
    ax.set(xlabel=axis_label("a"), ylabel=axis_label("b"), xlim=(0, 1), ylim=(0, 1))
    return ax

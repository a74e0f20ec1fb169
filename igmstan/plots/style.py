"""What the figures share. Groups differ in shape as well as colour, so they survive grey print."""

import io
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from igmstan.errors import InputError
from igmstan.fits.posterior import PosteriorFit
from igmstan.fits.regression import RegressionFit
from igmstan.models.model import Model

# Okabe and Ito's palette for colour-blind readers.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*")
GREY = "#666666"
_LONGEST_LABEL = 40
_SMALLEST_FONT, _TALLEST = 5.5, 30.0
# Inches for a figure with the 16 patterns along it.
WIDE = 9.0


def axes_or_new(
    ax: Axes | None, size: tuple[float, float] = (5, 3.6), legend: Sequence[object] = ()
) -> Axes:
    """`size` is in inches. A new figure is taller by what the labels of its `legend` need."""
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    height = size[1] + legend_height(legend)
    return plt.subplots(figsize=(size[0], height), layout="constrained")[1]


def _legend_columns(labels: Sequence[object]) -> int:
    # About 70 characters fit across, and a handle takes the room of 7.
    longest = max((len(literal(label)) for label in labels), default=0)
    return max(min(70 // (longest + 7), len(labels)), 1)


def legend_height(labels: Sequence[object]) -> float:
    """Inches for a legend's lines after the first."""
    return min(0.18 * (max(len(labels) - 1, 0) // _legend_columns(labels)), _TALLEST)


def group_style(number: int) -> dict[str, Any]:
    return {"color": COLOURS[number % len(COLOURS)], "marker": MARKERS[number % len(MARKERS)]}


def literal(label: object) -> str:
    """A user's label, short enough to fit, that matplotlib will not take for mathematics."""
    text = " ".join(str(label).split())
    short = text if len(text) <= _LONGEST_LABEL else f"{text[:24]}…{text[-15:]}"
    return short.replace("$", r"\$")


def axis_label(model: Model | type[Model], parameter: str) -> str:
    return model.meanings.get(parameter, literal(parameter))


def cell_names(cells: Sequence[str]) -> list[str]:
    return [name.replace("_", "-") for name in cells]


def cell_axes(ax: Axes, cells: Sequence[str], kind: str) -> Axes:
    """With the cells along the bottom, and their proportions up the side."""
    ax.set_xticks(range(len(cells)), cell_names(cells))
    ax.set_xlim(-0.6, len(cells) - 0.4)
    if kind != "pattern":
        ax.set(xlabel=kind.title(), ylabel="Proportion selected", ylim=(-0.02, 1.02))
        return ax
    # Sixteen shares of one whole are small, so the axis ends at the largest.
    top = ax.dataLim.y1
    ax.set(xlabel="Pattern (p, not-p, q, not-q; 1 is selected)", ylabel="Proportion of answers")
    ax.set_ylim(-0.02 * top, 1.05 * top)
    ax.tick_params("x", labelrotation=90, labelsize="small")
    return ax


def add_legend(
    ax: Axes, handles: Sequence[Any], labels: Sequence[object], title: str | None = None
) -> None:
    """Above the axes, where it hides nothing. `title` names the variable that the labels are of."""
    style: Any = {"loc": "lower center", "frameon": False, "fontsize": "small"}
    style |= {"title": title and literal(title), "title_fontsize": "small", "columnspacing": 1.2}
    texts = [literal(label) for label in labels]
    ax.legend(handles, texts, bbox_to_anchor=(0.5, 1), ncols=_legend_columns(labels), **style)


def rows_height(rows: int) -> float:
    """Inches that give each row a legible label."""
    return min(1.3 + 0.125 * max(rows, 10), _TALLEST)


def points_a_row(ax: Axes, rows: int) -> float:
    return float(72 * ax.bbox.height / ax.figure.dpi / rows)


def label_rows(ax: Axes, labels: list[str], bold: Collection[int] = ()) -> None:
    """As large as fits. When even small type would overlap, only some rows are labelled.

    The rows `bold` always are.
    """
    points_each = points_a_row(ax, len(labels))
    every = int(np.ceil(_SMALLEST_FONT / points_each))
    size = float(np.clip(points_each * every, _SMALLEST_FONT, 9))
    some = (k for k in range(0, len(labels), every) if all(abs(k - j) >= every for j in bold))
    rows = sorted([*bold, *(row for row in some if labels[row])])
    ax.set_yticks(rows, [labels[row] for row in rows], fontsize=size)
    for row, text in zip(rows, ax.get_yticklabels(), strict=True):
        if row in bold:
            text.set_fontweight("bold")
    margin = max(0.7, len(labels) / 150)
    ax.set_ylim(len(labels) - 1 + margin, -margin)


def with_formula(fit: object) -> RegressionFit:
    if not isinstance(fit, RegressionFit):
        raise InputError("This figure needs a fit from fit_hierarchical or fit_regression.")
    return fit


def with_draws(fit: object) -> PosteriorFit:
    if not isinstance(fit, PosteriorFit):
        raise InputError("This figure needs draws: give a fit from fit_bayes or fit_hierarchical.")
    return fit


def rendered(
    panels: Sequence[Callable[..., Axes]], height: float, kind: str, dpi: int, width: float = 5
) -> bytes:
    """Panels in rows of two as an image file, made without pyplot. The sizes are each one's."""
    columns, rows = min(len(panels), 2), (len(panels) + 1) // 2
    figure, content = Figure((width * columns, height * rows), layout="constrained"), io.BytesIO()
    for number, panel in enumerate(panels, 1):
        panel(ax=figure.add_subplot(rows, columns, number))
    figure.savefig(content, format=kind, dpi=dpi)
    return content.getvalue()

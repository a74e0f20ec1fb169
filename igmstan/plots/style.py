"""What the figures share. Groups differ in shape as well as colour, so they survive grey print."""

import io
from collections.abc import Callable, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from igmstan.errors import InputError
from igmstan.fits.posterior import PosteriorFit
from igmstan.models.model import Model

# Okabe and Ito's palette for colour-blind readers.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*")
GREY = "#666666"
_LONGEST_LABEL = 40


def axes_or_new(ax: Axes | None, size: tuple[float, float] = (5, 3.6)) -> Axes:
    """`size` is in inches."""
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.subplots(figsize=size, layout="constrained")[1]


def group_style(number: int) -> dict[str, Any]:
    return {"color": COLOURS[number % len(COLOURS)], "marker": MARKERS[number % len(MARKERS)]}


def literal(label: object) -> str:
    """A user's label, short enough to fit, that matplotlib will not take for mathematics."""
    text = " ".join(str(label).split())
    short = text if len(text) <= _LONGEST_LABEL else f"{text[:24]}…{text[-15:]}"
    return short.replace("$", r"\$")


def axis_label(model: Model | type[Model], parameter: str) -> str:
    return model.meanings.get(parameter, literal(parameter))


def add_legend(ax: Axes, handles: Sequence[Any], labels: Sequence[object]) -> None:
    """Above the axes, where it hides nothing."""
    style: Any = {"loc": "lower center", "frameon": False, "fontsize": "small"}
    texts = [literal(label) for label in labels]
    ax.legend(handles, texts, bbox_to_anchor=(0.5, 1), ncols=min(len(labels), 4), **style)


def with_draws(fit: object) -> PosteriorFit:
    if not isinstance(fit, PosteriorFit):
        raise InputError("This figure needs draws: give a fit from fit_bayes or fit_hierarchical.")
    return fit


def rendered(panels: Sequence[Callable[..., Axes]], height: float, kind: str, dpi: int) -> bytes:
    """Panels side by side as an image file, made without pyplot."""
    figure, content = Figure((5 * len(panels), height), layout="constrained"), io.BytesIO()
    for panel, ax in zip(panels, figure.subplots(1, len(panels), squeeze=False)[0], strict=True):
        panel(ax=ax)
    figure.savefig(content, format=kind, dpi=dpi)
    return content.getvalue()

"""The simulation studies' figures. Each study's `plot` method calls one."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from .style import COLOURS, GREY, add_legend, axes_or_new, group_style, literal

_ESTIMATES = {"mle": "Maximum likelihood", "bayes": "Bayesian", "hierarchical": "Hierarchical"}
# The Kolmogorov distribution's 95% point.
_BAND = 1.358


def recovery(fits: pd.DataFrame, parameter: str, ax: Axes | None) -> Axes:
    """`fits` holds one parameter's rows."""
    estimates = fits.pivot(index="dataset", columns="estimator", values="estimate")
    truth = fits.groupby("dataset")["truth"].first()
    parameter = literal(parameter)
    axes = {f"{_ESTIMATES[str(k)]} estimate of {parameter}": v for k, v in estimates.items()}
    (x_label, x), (y_label, y) = list({f"True {parameter}": truth, **axes}.items())[-2:]
    ax = axes_or_new(ax, (4.4, 4.4))
    (dots,) = ax.plot(x, y, "o", mfc="none", mec=GREY, mew=0.4, ms=3, alpha=0.5, rasterized=True)
    (true,) = ax.plot(truth.unique(), truth.unique(), "o", color=COLOURS[1], mec="k", ms=6)
    add_legend(ax, [dots, true], ["Simulated data sets", "True values"])
    ax.set(xlabel=x_label, ylabel=y_label)
    return ax


def calibration(ranks: pd.DataFrame, draws: int, ax: Axes | None) -> Axes:
    """`ranks` run from 0 to `draws`."""
    ax = axes_or_new(ax, (5.6, 3.6))
    half_width = _BAND / np.sqrt(len(ranks))
    handles: list[object] = [ax.axhspan(-half_width, half_width, color="0.9", lw=0)]
    uniform = np.linspace(0, 1, draws + 2)
    for number, (_, values) in enumerate(ranks.items()):
        below = np.append(0, np.cumsum(np.bincount(values, minlength=draws + 1))) / len(values)
        style = {**group_style(number), "markevery": 10, "ms": 4, "lw": 1}
        handles += ax.plot(uniform, below - uniform, **style)
    add_legend(ax, handles, ["95% band", *map(literal, ranks.columns)])
    ax.set(xlabel="Rank of the truth, as a fraction", ylabel="Cumulative share − uniform")
    return ax


def design(table: pd.DataFrame, unit: str, ax: Axes | None) -> Axes:
    """`table` is indexed by n, the people of a `unit` such as "a group"."""
    ax = axes_or_new(ax, (5.6, 3.8))
    labels = {"decisive": "Decisive", "misleading": "Misleading"}
    labels |= {k: f"Width of {literal(k[:-6])}" for k in table.columns if k.endswith("_width")}
    handles = []
    for number, name in enumerate(labels):
        style = {**group_style(number), "ls": ":" if name.endswith("width") else "-", "ms": 4}
        handles.append(ax.errorbar(table.index, table[name], 2 * table[f"{name}_mcse"], **style))
    add_legend(ax, handles, list(labels.values()))
    ax.set(
        xlabel=f"Participants {unit.replace('a ', 'in each ')}", ylabel="Chance, or interval width"
    )
    ax.set_ylim(-0.03, 1.03)
    return ax

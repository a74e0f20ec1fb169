"""Figures of a posterior's draws."""

from typing import cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from igmstan._support.arrays import Floats
from igmstan.errors import InputError
from igmstan.fits.bayes import BayesFit, outline_points
from igmstan.fits.fit import Fit
from igmstan.fits.posterior import PosteriorFit
from igmstan.inference.two_parameter.quadrature.joint import REGION_LEVELS
from igmstan.models.model import TwoParameterModel
from igmstan.options import check_choice
from .style import COLOURS, GREY, add_legend, axes_or_new, axis_label, with_draws

_LINE_STYLES = ("-", "--", "-.", ":")


def _parameter(fit: PosteriorFit, name: str | None) -> str:
    names = list(fit.estimates.index)
    return str(names[0]) if name is None else check_choice("parameter", name, names)


def traces(fit: Fit, parameter: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Each chain's path.

    Args:
        fit, parameter: a Bayesian fit, and a row of its summary; by default the first.

    Returns: the axes: `ax`, or new ones.

    >>> len(igm.plots.traces(igm.fit_bayes([754, 137, 522, 215], 845), "b").lines)
    4
    """
    fit = with_draws(fit)
    name = _parameter(fit, parameter)
    ax = axes_or_new(ax, (6, 2.4))
    for chain, draws in enumerate(fit.draws()[name].to_numpy().reshape(fit.shape)):
        ax.plot(draws, color=COLOURS[chain % len(COLOURS)], lw=0.4, alpha=0.7)
    ax.set(xlabel="Draw", ylabel=axis_label(fit.model, name))
    ax.margins(x=0)
    return ax


def joint_posterior(fit: Fit, *, ax: Axes | None = None) -> Axes:
    """Draws of (a, b) or (a0, b0), their mean, and the 50, 90, 95 and 99% regions.

    Args:
        fit: a Bayesian fit with two parameters. Its regions are exact where quadrature gave the
            posterior, and otherwise from a kernel density.

    Returns: the axes: `ax`, or new ones.

    >>> igm.plots.joint_posterior(igm.fit_bayes([754, 137, 522, 215], 845)).get_ylabel()
    'b = Pr(q)'
    """
    fit = with_draws(fit)
    if len(fit.model.parameters) != 2:
        raise InputError(
            f"This figure needs a model with two parameters, and the {fit.model.title} has "
            f"{len(fit.model.parameters)}. Use plots.prior_and_posterior, or the fit's modes()."
        )
    draws = fit.draws().iloc[:, :2]
    points = draws.to_numpy().T
    ax = axes_or_new(ax, (4.6, 4.2))
    ax.plot(*points[:, :4000], ".", ms=1.5, color=COLOURS[5], alpha=0.5, rasterized=True)
    exact = isinstance(fit, BayesFit) and isinstance(fit.model, TwoParameterModel)
    outlines = cast(BayesFit, fit).outlines if exact else outline_points(_kernel_outlines(points))
    for curve in np.split(outlines, np.flatnonzero(np.diff(outlines[:, :2], axis=0).any(1)) + 1):
        ax.plot(*curve[:, 2:].T, ls=_LINE_STYLES[int(curve[0, 0])], color="k", lw=1)
    ax.plot(*points.mean(axis=1), "+", color=COLOURS[1], ms=12, mew=2)
    handles = [Line2D([], [], ls=style, color="k", lw=1) for style in _LINE_STYLES]
    add_legend(ax, handles, [f"{level:.0%}" for level in REGION_LEVELS])
    x_label, y_label = (axis_label(fit.model, name) for name in draws.columns)
    ax.set(xlabel=x_label, ylabel=y_label)
    return ax


def _kernel_outlines(points: Floats) -> list[list[Floats]]:
    from contourpy import contour_generator
    from scipy.stats import gaussian_kde

    some = points[:, :: max(points.shape[1] // 4000, 1)]
    density = gaussian_kde(some, bw_method=0.35)
    lines = [np.linspace(v.min() - v.std(), v.max() + v.std(), 70) for v in some]
    x, y = np.meshgrid(*lines)
    contours = contour_generator(x, y, density(np.reshape([x, y], (2, -1))).reshape(70, 70))
    heights = np.quantile(density(some), 1 - np.array(REGION_LEVELS))
    return [[np.asarray(curve, float) for curve in contours.lines(height)] for height in heights]


def prior_and_posterior(fit: Fit, parameter: str | None = None, *, ax: Axes | None = None) -> Axes:
    """What the data changed.

    Args:
        fit, parameter: a Bayesian fit, and a row of its summary; by default the first.

    Returns: the axes: `ax`, or new ones.

    >>> igm.plots.prior_and_posterior(igm.fit_bayes([754, 137, 522, 215], 845)).get_xlabel()
    'a = Pr(p)'
    """
    fit = with_draws(fit)
    name = _parameter(fit, parameter)
    posterior, (density, edges) = fit.draws()[name].to_numpy(), fit.prior_histogram(name)
    ax = axes_or_new(ax)
    after = ax.stairs(*np.histogram(posterior, 30, density=True), fill=True, color=COLOURS[5])
    (before,) = ax.plot((edges[1:] + edges[:-1]) / 2, density, "--", color=GREY)
    add_legend(ax, [before, after], ["Prior", "Posterior"])
    ax.set(xlabel=axis_label(fit.model, name), ylabel="Density")
    return ax

"""Figures of a posterior's draws."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from igmstan._support.arrays import Floats
from igmstan._support.seeds import random_stream
from igmstan.fits.bayes import BayesFit
from igmstan.fits.fit import Fit
from igmstan.fits.hierarchical import HierarchicalFit
from igmstan.fits.posterior import PosteriorFit
from igmstan.inference.population import draw_from_prior
from igmstan.inference.two_parameter.quadrature.joint import REGION_LEVELS
from igmstan.options import check_choice
from igmstan.plots.style import COLOURS, GREY, add_legend, axes_or_new, axis_label, with_draws

_LINE_STYLES = ("-", "--", "-.", ":")
_PRIOR_DRAWS = 200_000


def _parameter(fit: PosteriorFit, name: str | None) -> str:
    names = list(fit.estimates.index)
    return str(names[0]) if name is None else check_choice("parameter", name, names)


def traces(fit: Fit, parameter: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Each chain's path for one parameter of the summary; by default the first."""
    fit = with_draws(fit)
    name = _parameter(fit, parameter)
    ax = axes_or_new(ax, (6, 2.4))
    for chain, draws in enumerate(fit.draws()[name].to_numpy().reshape(fit.logit_a.shape[:2])):
        ax.plot(draws, color=COLOURS[chain % len(COLOURS)], lw=0.4, alpha=0.7)
    ax.set(xlabel="Draw", ylabel=axis_label(name))
    ax.margins(x=0)
    return ax


def joint_posterior(fit: Fit, *, ax: Axes | None = None) -> Axes:
    """Draws of (a, b) or (a0, b0), their mean, and the 50, 90, 95 and 99% regions.

    A pooled fit's regions are exact. A hierarchical fit's come from a kernel density.
    """
    fit = with_draws(fit)
    draws = fit.draws().iloc[:, :2]
    points = draws.to_numpy().T
    ax = axes_or_new(ax, (4.6, 4.2))
    ax.plot(*points[:, :4000], ".", ms=1.5, color=COLOURS[5], alpha=0.5, rasterized=True)
    outlines = fit.outlines if isinstance(fit, BayesFit) else _kernel_outlines(points)
    for curves, style in zip(outlines, _LINE_STYLES, strict=True):
        for curve in curves:
            ax.plot(*curve.T, ls=style, color="k", lw=1)
    ax.plot(*points.mean(axis=1), "+", color=COLOURS[1], ms=12, mew=2)
    handles = [Line2D([], [], ls=style, color="k", lw=1) for style in _LINE_STYLES]
    add_legend(ax, handles, [f"{level:.0%}" for level in REGION_LEVELS])
    ax.set(xlabel=axis_label(draws.columns[0]), ylabel=axis_label(draws.columns[1]))
    return ax


def _kernel_outlines(points: Floats) -> list[list[Floats]]:
    from contourpy import contour_generator
    from scipy.stats import gaussian_kde

    some = points[:, :: max(points.shape[1] // 4000, 1)]
    density = gaussian_kde(some, bw_method=0.35)
    lines = [np.linspace(v.min() - v.std(), v.max() + v.std(), 70) for v in some]
    grid = np.meshgrid(*lines)
    contours = contour_generator(
        grid[0], grid[1], density(np.reshape(grid, (2, -1))).reshape(70, 70)
    )
    heights = np.quantile(density(some), 1 - np.array(REGION_LEVELS))
    return [[np.asarray(curve, float) for curve in contours.lines(height)] for height in heights]


def prior_and_posterior(fit: Fit, parameter: str | None = None, *, ax: Axes | None = None) -> Axes:
    """What the data changed, for one parameter of the summary; by default the first."""
    fit = with_draws(fit)
    name = _parameter(fit, parameter)
    posterior, (density, edges) = fit.draws()[name].to_numpy(), _prior_histogram(fit, name)
    ax = axes_or_new(ax)
    after = ax.stairs(*np.histogram(posterior, 30, density=True), fill=True, color=COLOURS[5])
    (before,) = ax.plot((edges[1:] + edges[:-1]) / 2, density, "--", color=GREY)
    add_legend(ax, [before, after], ["Prior", "Posterior"])
    ax.set(xlabel=axis_label(name), ylabel="Density")
    return ax


def _prior_histogram(fit: PosteriorFit, name: str) -> tuple[Floats, Floats]:
    if isinstance(fit, BayesFit):
        return fit.prior_histogram(name)
    assert isinstance(fit, HierarchicalFit)
    design, scale = fit.population.design, fit.settings["sigma_scale"]
    population = draw_from_prior(design, scale, _PRIOR_DRAWS, random_stream(fit.seed, "prior"))
    draws = population.named(fit.epsilon)[name]
    return np.histogram(draws, 40, density=True)

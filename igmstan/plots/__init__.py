"""Figures. Each draws on `ax` or on a new figure, and never shows or restyles anything."""

from igmstan.plots.distributions import joint_posterior, prior_and_posterior, traces
from igmstan.plots.intervals import differences, forest
from igmstan.plots.rates import predictive, selections, surface

__all__ = [
    "differences",
    "forest",
    "joint_posterior",
    "predictive",
    "prior_and_posterior",
    "selections",
    "surface",
    "traces",
]

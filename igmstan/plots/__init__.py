"""Figures. Each draws on `ax` or on a new figure, and never shows or restyles anything."""

from igmstan.plots.distributions import joint_posterior, prior_and_posterior, traces
from igmstan.plots.intervals import differences, forest
from igmstan.plots.moderators import curve, levels
from igmstan.plots.rates import observed_predicted, predictive, selections, surface
from igmstan.plots.rivals import patterns

__all__ = [
    "curve",
    "differences",
    "forest",
    "joint_posterior",
    "levels",
    "observed_predicted",
    "patterns",
    "predictive",
    "prior_and_posterior",
    "selections",
    "surface",
    "traces",
]

"""Draws docs/paper_fit.png, the README's picture."""

from pathlib import Path

from matplotlib.figure import Figure

import igmstan as igm

fit = igm.fit_bayes(igm.load_dataset("oaksford_chater_1994"), seed=1)
figure = Figure((8.6, 3.2), layout="constrained")
left, right = figure.subplots(1, 2)
igm.plots.joint_posterior(fit, ax=left)
igm.plots.predictive(fit, ax=right)
figure.savefig(Path(__file__).parents[1] / "docs" / "paper_fit.png", dpi=100)

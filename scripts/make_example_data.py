"""Writes the simulated examples in data/, one for each layout."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, logit

import igmstan as igm

CARDS = ["p", "not_p", "q", "not_q"]
FOLDER = Path(__file__).parents[1] / "data"
random = np.random.default_rng(2011)

# 12 experiments of two conditions; deontic content has a higher c.
content = np.tile(["abstract", "deontic"], 12)
a = expit(random.normal(logit(0.25), 0.3, 24))
c = expit(random.normal(logit(np.where(content == "abstract", 0.1, 0.45)), 0.4))
counts = igm.simulate(a, 0.9 * a + c * (1 - a), random.integers(20, 61, 24), seed=1).to_frame()
counts["condition"] = [f"simulated_{number:02d}" for number in range(1, 25)]
counts = counts.assign(content=content, experiment=[f"e{1 + row // 2:02d}" for row in range(24)])
counts[["condition", "experiment", "content", "n", *CARDS]].to_csv(
    FOLDER / "simulated_counts.csv", index=False
)

# Two groups of 60 people, who choose each card independently.
rates = igm.selection_probabilities([0.26, 0.33], [0.31, 0.52]).repeat(60, axis=0)
trials = pd.DataFrame(random.binomial(1, rates), columns=CARDS)
trials.insert(0, "condition", np.repeat(["simulated_control", "simulated_hint"], 60))
trials.insert(0, "participant", np.arange(1, 121))
trials.to_csv(FOLDER / "simulated_trials.csv", index=False)

grouped = igm.read_selections(trials)
patterns = pd.DataFrame(grouped.patterns, columns=[f"{number:04b}" for number in range(16)])
patterns.insert(0, "condition", grouped.labels)
patterns.to_csv(FOLDER / "simulated_patterns.csv", index=False)

"""Makes the figures and numbers of Stringer, Borsboom and Wagenmakers (2011) that our data allow.

python scripts/reproduce_stringer.py FOLDER
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

import igmstan as igm
from igmstan import plots

CANNOT = """
Not reproduced:
- Figure 1's error bars, Figure 10 and the hierarchical estimates (a0 = .24, b0 = .28). They need
  Oaksford and Chater's table of 34 conditions, and only its totals are available to us.
- Table 2 as printed. Its errors hardly shrink with n; the table above is the same study redone.
- Figures 3 and 4 are diagrams of the models, which stan/pooled.stan and stan/hierarchical.stan
  state, and Table 3 is the model's definition."""


def save(path: Path, *panels: Callable[..., object], height: float = 4) -> None:
    figure = Figure((5, height * len(panels)), layout="constrained")
    for panel, ax in zip(panels, figure.subplots(len(panels), squeeze=False)[:, 0], strict=True):
        panel(ax=ax)
    figure.savefig(path, dpi=150)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    data = igm.load_dataset("oaksford_chater_1994")
    mle, bayes = igm.fit_mle(data, seed=1), igm.fit_bayes(data, chains=3, seed=1)
    recovery = igm.recovery_study(seed=1)
    print(mle, bayes, sep="\n\n")

    truths = recovery.fits[["true_a", "true_b"]].drop_duplicates()
    truths["c"] = ((truths["true_b"] - 0.9 * truths["true_a"]) / (1 - truths["true_a"])).round(2)
    print("\nTable 1: b for each a and c (the paper misprints the last as .92)")
    print(truths.pivot(index="c", columns="true_a", values="true_b").round(3))
    print("\nTable 2: mean and SD of the errors")
    errors = recovery.summary()[["bias", "sd"]].unstack(["parameter", "estimator"])
    with pd.option_context("display.width", 120, "display.max_columns", 20):
        print(errors.reorder_levels([1, 2, 0], axis=1).sort_index(axis=1).round(3))

    save(folder / "figure_1.png", partial(plots.selections, data))
    save(folder / "figure_2.png", partial(plots.surface, mle))
    save(folder / "figure_5.png", partial(recovery.plot, "a"), height=5)
    save(folder / "figure_6.png", partial(recovery.plot, "b"), height=5)
    save(folder / "figure_7.png", *(partial(plots.traces, bayes, name) for name in "ab"), height=2)
    save(folder / "figure_8.png", partial(plots.joint_posterior, bayes), height=4.6)
    save(folder / "figure_9.png", partial(plots.predictive, bayes))
    print(CANNOT)


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "figures"))

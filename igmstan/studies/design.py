"""Design analysis: how many participants do I need?"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from igmstan._support.arrays import ArrayLike
from igmstan._support.seeds import random_stream
from igmstan.errors import InputError
from igmstan.models.information_gain import information_gain_model
from igmstan.options import DEFAULT_EPSILON, check_number, check_whole
from igmstan.selections.data import make_selections
from .simulated import FolderPath, sample_sizes, share_with_error, simulated_datasets, study


@dataclass(frozen=True, repr=False)
class DesignAnalysis:
    """What to expect at each n a group.

    Attributes:
        table: the chance of a `decisive` Bayes factor for the truth and of a `misleading` one
            against it, and a group's mean interval widths, each with its Monte Carlo error.
        truth: "same" if the groups were given equal parameters, and otherwise "both_differ".
    """

    table: pd.DataFrame
    truth: str
    threshold: float
    seed: int

    def summary(self) -> pd.DataFrame:
        """A row for each n."""
        return self.table.copy()

    def required_n(self, chance: float = 0.8) -> int | None:
        """The smallest n tried from which a decisive result is so likely; None if there is none."""
        enough = self.table["decisive"] >= check_number("chance", chance, 0, 1, 0.8)
        from_here_on = enough[::-1].cummin()[::-1]
        return int(self.table.index[from_here_on][0]) if from_here_on.any() else None

    def plot(self, *, ax: Any = None) -> Any:
        """The two chances and the interval widths against n, ± 2 Monte Carlo errors."""
        from igmstan.plots.studies import design

        return design(self.table, ax)

    def __repr__(self) -> str:
        needed = self.required_n()
        answer = f"n = {needed:,} a group gives" if needed else "No n that was tried gives"
        return (
            f"Design analysis, seed {self.seed}\n\n"
            f"{self.table.to_string(float_format='{:.3f}'.format)}\n\n{answer} an 80% chance of a "
            f"Bayes factor of {self.threshold:g} or more for the true hypothesis ({self.truth})."
        )


def design_study(
    a: ArrayLike,
    b: ArrayLike,
    n: ArrayLike,
    *,
    replicates: int = 500,
    threshold: float = 10,
    epsilon: float = DEFAULT_EPSILON,
    design_effect: float | None = None,
    seed: int | None = None,
    folder: FolderPath | None = None,
    **options: Any,
) -> DesignAnalysis:
    """Simulate groups at the given a and b for each n, and test `both_differ` against `same`.

    Args:
        a, b: each group's true Pr(p) and Pr(q).
        n, replicates: the sizes of a group to try, and the studies to simulate at each.
        threshold: a Bayes factor this large either way is decisive or misleading.
        design_effect: the counts vary that much more, as real ones do, and are fitted with it.
        epsilon, seed, folder, options: as in `recovery_study`.

    Returns: the chance of a decisive result and the intervals' widths, at each n.

    >>> igm.design_study([0.2, 0.4], [0.3, 0.6], [10, 40], replicates=50, seed=1).required_n()
    40
    """
    model, sizes = information_gain_model(epsilon), np.unique(sample_sizes(n))
    threshold = check_number("threshold", threshold, 1, 1e100, 10)
    theta = model.logits_of(a, b).reshape(-1, 2)
    groups = len(theta)
    if groups < 2:
        raise InputError("Give an a and a b for each of two or more groups.")
    replicates = check_whole("replicates", replicates, 10, 2_000_000 // ((groups + 1) * len(sizes)))
    people = sizes.repeat(replicates)

    with study(folder, seed, options) as (seed, fit_all):
        random = random_stream(seed, "design")
        each = simulated_datasets(model, theta, people[:, None], random, design_effect)
        # Each study's groups by themselves, and then added up as `same` has them.
        by_group = each.counts.reshape(-1, groups, 4)
        counts = np.concatenate([by_group, by_group.sum(axis=1, keepdims=True)], axis=1)
        totals = np.outer(people, [*[1] * groups, groups])
        data = make_selections(counts.reshape(-1, 4), totals.ravel())
        data = replace(data, columns=pd.DataFrame({"dataset": data.labels}))
        results = fit_all(data, "bayes", epsilon=epsilon, design_effect=design_effect, **options)

    def by_study(values: ArrayLike) -> np.ndarray:
        return np.asarray(values).reshape(len(sizes), replicates, groups + 1)

    coefficients = model.family.log_coefficients(*data.effective(design_effect or 1))
    kernel = by_study(results["log_marginal_likelihood"] - coefficients)
    differ = bool(np.ptp(theta, axis=0).any())
    for_truth = (kernel[..., :-1].sum(axis=2) - kernel[..., -1]) * (1 if differ else -1)
    rows = []
    for size, log_factors in enumerate(for_truth):
        good = np.isfinite(log_factors)
        row = share_with_error("decisive", log_factors[good] >= np.log(threshold))
        row |= share_with_error("misleading", log_factors[good] < -np.log(threshold))
        for name in model.main:
            widths = by_study(results[f"{name}_upper"] - results[f"{name}_lower"])[size, good, :-1]
            mean: Any = pd.Series(widths.mean(axis=1))
            row[f"{name}_width"], row[f"{name}_width_mcse"] = mean.mean(), mean.sem()
        rows.append(row | {"failures": (~good).sum()})
    table = pd.DataFrame(rows, pd.Index(sizes, name="n"))
    return DesignAnalysis(table, "both_differ" if differ else "same", threshold, seed)

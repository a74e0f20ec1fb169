"""Parameter recovery: how close do the estimates come to a known truth?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from igmstan._support.arrays import ArrayLike
from igmstan._support.seeds import random_stream
from igmstan._support.text import column_names
from igmstan.errors import InputError
from igmstan.estimators.choice import options_of
from igmstan.models import DEFAULT_MODEL, resolve_model
from igmstan.models.information_gain import InformationGain
from igmstan.models.model import Model
from igmstan.options import (
    DEFAULT_EPSILON,
    DEFAULT_LINK,
    Link,
    check_choice,
    check_whole,
)
from .simulated import (
    FolderPath,
    Values,
    model_options,
    refuse_spreads,
    sample_sizes,
    share_with_error,
    simulated_datasets,
    study,
    take_spreads,
    true_logits,
)

_PAPER_VALUES = (0.1, 0.25, 0.5, 0.75, 0.9)
_PAPER_SIZES = (20, 40, 60, 80, 100)


@dataclass(frozen=True, repr=False)
class Recovery:
    """`fits` has a row for each simulated data set, estimator and parameter."""

    fits: pd.DataFrame
    seed: int

    @property
    def truths(self) -> list[str]:
        """The columns of `fits` that hold the true parameters, such as `true_a`."""
        return [name for name in self.fits.columns if name.startswith("true_")]

    def summary(self, *, by_truth: bool = False) -> pd.DataFrame:
        """Bias, SD and RMSE of the errors, and coverage, each with its Monte Carlo error.

        `failures` counts fits that failed or gave no estimate; they are in no other column.
        """
        keys = ["parameter", "estimator", "n", *(self.truths if by_truth else [])]
        groups = self.fits.groupby(keys)
        index = pd.MultiIndex.from_tuples([key for key, _ in groups], names=keys)
        return pd.DataFrame([_performance(fits) for _, fits in groups], index)

    def plot(self, parameter: str | None = None, *, ax: Any = None) -> Any:
        """Two estimators against each other, as in the paper, or one against the truth."""
        names = list(self.fits["parameter"].unique())
        name = check_choice("parameter", parameter or names[0], names)
        from igmstan.plots.studies import recovery

        return recovery(self.fits[self.fits["parameter"] == name], name, ax)

    def __repr__(self) -> str:
        table = self.summary().to_string(float_format="{:.4f}".format)
        return f"Parameter recovery, seed {self.seed}\n\n{table}"


def _performance(fits: pd.DataFrame) -> dict[str, float]:
    good = fits[(fits["status"] == "ok") & fits["estimate"].notna()]
    error, root_size = good["estimate"] - good["truth"], np.sqrt(max(len(good), 1))
    sd, rmse = error.std(), np.sqrt((error**2).mean())
    # No equal-tailed interval of a spread reaches 0, so its coverage of 0 would say nothing.
    inside = good[(good["truth"] > 0) | ~good["parameter"].str.startswith("sigma")]
    covered = (inside["lower"] <= inside["truth"]) & (inside["truth"] <= inside["upper"])
    return {
        "fits": len(fits),
        "failures": len(fits) - len(good),
        "bias": error.mean(),
        "bias_mcse": sd / root_size,
        "sd": sd,
        "sd_mcse": ((error - error.mean()) ** 2).std() / (2 * sd * root_size) if sd else np.nan,
        "rmse": rmse,
        "rmse_mcse": (error**2).std() / (2 * rmse * root_size) if rmse else np.nan,
        **share_with_error("coverage", covered.to_numpy()),
    }


def _shared_out(options: dict[str, Any], names: list[str]) -> dict[str, dict[str, Any]]:
    """Give each estimator its own options. One that none takes stays, for the batch to refuse."""
    takes = {name: set(options_of(name, {})) for name in names}
    for name in names:
        if name == "hierarchical" or (name == "bayes" and options.get("method") == "nuts"):
            takes[name].add("time_limit")
    particular = set().union(*takes.values())
    return {
        name: {k: v for k, v in options.items() if k in own or k not in particular}
        for name, own in takes.items()
    }


def recovery_study(
    a: Values | None = None,
    b: ArrayLike | None = None,
    n: ArrayLike = _PAPER_SIZES,
    *,
    model: str | Model = DEFAULT_MODEL,
    replicates: int = 100,
    estimators: str | Sequence[str] | None = None,
    conditions: int = 1,
    sigma_a: float = 0.0,
    sigma_c: float = 0.0,
    epsilon: float = DEFAULT_EPSILON,
    link: Link = DEFAULT_LINK,
    seed: int | None = None,
    folder: FolderPath | None = None,
    **options: Any,
) -> Recovery:
    """Simulate and fit `replicates` data sets at each set of true parameters and each n.

    Args:
        a, b, n, replicates: by default the study of Stringer et al., with 25 pairs and 5 sizes.
            For any model, give its parameters by name in place of a and b, as in `simulate`.
        estimators: by default "mle" and "bayes", or "hierarchical" with several conditions.
        conditions, sigma_a, sigma_c: conditions of n people in each data set, and their spreads
            in logits. Another model's are named alike, as in `sigma_d`.
        model, epsilon, link, seed: as in `fit_bayes`, both in simulating and in fitting.
        folder: keeps the fits, so that the study can resume or go to a cluster.
        options: for `run_batch`.

    Returns: every fit beside its truth. Its `summary()` has the bias, RMSE and coverage.

    >>> study = igm.recovery_study(0.26, 0.31, 80, replicates=200, estimators="mle", seed=1)
    >>> study.summary()["bias"].abs().lt(0.01).tolist()
    [True, True]
    """
    model, sizes = resolve_model(model, epsilon, link), sample_sizes(n)
    replicates = check_whole("replicates", replicates, 2, 1_000_000)
    conditions = check_whole("conditions", conditions, 1, 10_000)
    spreads = take_spreads(model, options, sigma_a=sigma_a, sigma_c=sigma_c)
    if a is None and b is None and isinstance(model, InformationGain):
        a, b, _ = model.derive(np.dstack(np.meshgrid(*[_PAPER_VALUES] * 2, indexing="ij"))).values()
    default = ["hierarchical"] if conditions > 1 else ["mle", "bayes"]
    names = default if estimators is None else column_names(estimators)
    for name in names:
        check_choice("estimator", name, ("mle", "bayes", "hierarchical"))
    if conditions == 1:
        refuse_spreads(spreads, "with one condition")
        if "hierarchical" in names:
            raise InputError("The hierarchical estimator needs `conditions` of 2 or more.")
    options_by_estimator = _shared_out(options, names)
    centres = true_logits(model, a, b)
    total = len(sizes) * len(centres) * replicates * conditions
    check_whole("The number of conditions to simulate", total, 1, 2_000_000)

    size, pair, _ = np.indices((len(sizes), len(centres), replicates)).reshape(3, -1)
    true = {name: model.report(centres[pair])[name].round(12) for name in model.main}
    design = pd.DataFrame({"n": sizes[size], **{f"true_{name}": v for name, v in true.items()}})
    tables = []
    with study(folder, seed, options, len(design)) as (seed, fit_all):
        random = random_stream(seed, "recovery")
        theta = np.dstack([
            random.normal(centre[pair, None], sigma, (len(pair), conditions))
            for centre, sigma in zip(centres.T, spreads.values(), strict=True)
        ])  # fmt: skip
        effect = options.get("design_effect")
        data = simulated_datasets(model, theta, sizes[size, None], random, effect)
        for estimator in names:
            own = model_options(model) | options_by_estimator[estimator]
            results = fit_all(data, estimator, **own)
            truths: Mapping[str, Any] = true
            if estimator == "hierarchical":
                truths = {**{f"{name}0": truth for name, truth in true.items()}, **spreads}
            for name, truth in truths.items():
                columns = {name: "estimate", f"{name}_lower": "lower", f"{name}_upper": "upper"}
                found = results.reindex(columns=["dataset", "status", *columns])
                known = design.assign(estimator=estimator, parameter=name, truth=truth)
                tables.append(known.join(found.rename(columns=columns)))
    return Recovery(pd.concat(tables, ignore_index=True), seed)

"""Maximum likelihood."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import expit

from igmstan._support.arrays import ArrayLike, Columns, Counts, Floats
from igmstan._support.seeds import random_stream, resolve_seed
from igmstan.fits.mle import MLEFit
from igmstan.inference.design_effect import is_estimated, resample_people
from igmstan.inference.maxima import many_maxima, wald_interval
from igmstan.inference.two_parameter.search import DEFAULT_RESOLUTION
from igmstan.models import DEFAULT_MODEL
from igmstan.models.families import CARD_COUNTS
from igmstan.models.information_gain import InformationGain
from igmstan.models.model import Model
from igmstan.options import (
    DEFAULT_EPSILON,
    DEFAULT_LEVEL,
    DEFAULT_LINK,
    Link,
    check_choice,
    check_number,
    check_whole,
    refuse_unused,
)
from igmstan.selections.data import Selections
from igmstan.selections.reading.read import Data, as_selections
from .estimator import Pool, PooledEstimator, announced

_INTERVALS = ("profile", "wald", "bootstrap")
_DEFAULT_REPLICATES = 2000
_FEWEST_TO_RESAMPLE = 20


def fit_mle(
    data: Data,
    n: ArrayLike | None = None,
    *,
    model: str | Model = DEFAULT_MODEL,
    epsilon: float = DEFAULT_EPSILON,
    link: Link = DEFAULT_LINK,
    design_effect: float | None = None,
    interval: str = "profile",
    level: float = DEFAULT_LEVEL,
    bootstrap: int | None = None,
    grid_resolution: float = DEFAULT_RESOLUTION,
    seed: int | None = None,
) -> MLEFit:
    """Find the global maximum of the likelihood. Several conditions are pooled.

    Args:
        data, n, model, epsilon, link, design_effect: as in `fit_bayes`.
        interval: "profile", "wald" or "bootstrap". On an edge it is always "profile".
        level: the intervals' confidence.
        bootstrap: replicates for the bootstrap test of G² and for bootstrap intervals, which
            imply 2,000. It resamples people when the design effect is estimated from them.
        grid_resolution: the spacing of the information gain model's grid of starting values.
        seed: for the bootstrap and `predictive()`.

    Returns: the estimates with their intervals, and a test of fit.

    >>> fit = igm.fit_mle([754, 137, 522, 215], 845)
    >>> fit.summary()["estimate"].round(2).to_dict(), round(fit.g_squared, 2)
    ({'a': 0.26, 'b': 0.31, 'c': 0.1}, 4.29)
    """
    return announced(MaximumLikelihood(locals()).fit(as_selections(data, n), resolve_seed(seed)))


class MaximumLikelihood(PooledEstimator):
    """The estimator of `fit_mle`."""

    def __init__(self, options: Mapping[str, Any], model: Model | None = None) -> None:
        super().__init__(options, model)
        self.interval = check_choice("interval", options["interval"], _INTERVALS)
        self.resolution = check_number(
            "grid_resolution", options["grid_resolution"], 0.002, 0.1, DEFAULT_RESOLUTION
        )
        if not isinstance(self.model, InformationGain):
            refuse_unused(fit_mle, f"on the {self.model.title}", grid_resolution=self.resolution)
        self.bootstrap = _DEFAULT_REPLICATES if self.interval == "bootstrap" else None
        if options["bootstrap"] is not None:
            self.bootstrap = check_whole("bootstrap", options["bootstrap"], 100, 1_000_000)
        self.vectorised = self.interval == "profile" and not self.bootstrap

    def solve(self, pool: Pool) -> Columns:
        columns = many_maxima(self.model, self.resolution, self.level, *pool.effective)
        deviance, free = -2 * columns["log_likelihood"], len(self.model.parameters)
        bic = free * np.log(pool.totals.people_in_each) + deviance
        return columns | {"aic": 2 * free + deviance, "bic": bic}

    def fit(self, data: Selections, seed: int) -> MLEFit:
        pool, interval, notes = self.pool(data := self.model.observed(data)), self.interval, []
        totals, row = pool.totals, self.solve(pool)
        units = totals.people if totals.people > 1 else totals.trials
        if interval != "profile" and any(np.isnan(row[f"{k}_sd"]) for k in self.parameters):
            notes = [f"No {interval} interval is valid on an edge, so these are profile intervals."]
        elif interval == "wald" and row.get("second_peak"):
            notes = ["A Wald interval would miss the second peak, so these are profile intervals."]
        elif interval == "bootstrap" and self._resamples(totals) and units < _FEWEST_TO_RESAMPLE:
            notes.append(
                f"Resampling fewer than {_FEWEST_TO_RESAMPLE} people gives intervals that are too "
                "narrow, so these are profile intervals."
            )
        interval = "profile" if notes else interval
        if self.bootstrap:
            random = random_stream(seed, "bootstrap", totals.counts_key)
            row["bootstrap_p_value"], replicates = self._bootstrap(pool, row, interval, random)
        for name in self.parameters if interval != "profile" else ():
            row[f"{name}_lower"], row[f"{name}_upper"] = (
                wald_interval(row[name], row[f"{name}_sd"], self.level)
                if interval == "wald"
                else _percentile_interval(replicates[name], self.level)
            )
        parts = self.parts_of_fit(pool, row)
        parts["settings"] |= {"interval": interval, "bootstrap": self.bootstrap}
        if isinstance(self.model, InformationGain):
            parts["settings"]["grid_resolution"] = self.resolution
        theta = row["_logits"][None, None]
        return MLEFit(data=data, seed=seed, theta=theta, notes=tuple(notes), **parts)

    def _resamples(self, totals: Selections) -> bool:
        """Whether the bootstrap resamples people. Patterns are drawn with their design effect."""
        return is_estimated(totals, self.design_effect) and not self.model.family.multinomial

    def _bootstrap(
        self, pool: Pool, row: Columns, interval: str, random: np.random.Generator
    ) -> tuple[Floats, Columns]:
        """The p-value of G², and the replicates' maxima for `interval`."""
        totals, size = pool.totals, self.bootstrap or 0
        effect = pool.columns["design_effect"].item()
        log_cells = self.model.log_cells(row["_logits"])

        def refit(counts: Counts, n: Counts) -> Columns:
            observed, near = (counts / effect, n / effect), row["_logits"][0]
            return many_maxima(self.model, self.resolution, None, *observed, near)

        if self._resamples(totals):
            resampled, n = resample_people(totals, size, random)
            under_model = refit(_moved_to(log_cells, resampled, n, totals, random), n)
            replicates = refit(resampled, n) if interval == "bootstrap" else {}
        else:
            trials = totals.n.repeat(size)
            counts = self.model.family.draw(trials, log_cells, effect, random)
            under_model = replicates = refit(counts, trials)
        as_bad = (under_model["g_squared"] >= row["g_squared"] - 1e-6).sum(keepdims=True)
        return (as_bad + 1) / (size + 1), replicates


def _moved_to(
    log_odds: Floats, counts: Floats, n: Floats, totals: Selections, random: np.random.Generator
) -> Floats:
    """Bootstrap samples given the fitted rates and variances: a test needs a model that is true."""
    fitted, rate = expit(log_odds), totals.counts / totals.n
    varies = (rate > 0) & (rate < 1)
    scale = np.sqrt(fitted * (1 - fitted) / np.where(varies, rate * (1 - rate), 1))
    moved = n[:, None] * fitted + (counts - n[:, None] * rate) * scale
    # Resampling cannot vary a card that all or none selected.
    drawn = CARD_COUNTS.draw(n.astype(np.int64), log_odds, 1, random)
    return np.where(varies, np.clip(moved, 0, n[:, None]), drawn)


def _percentile_interval(values: Floats, level: float) -> tuple[Floats, Floats]:
    """A replicate that leaves the parameter unidentified counts against both ends."""
    return (
        np.quantile(np.nan_to_num(values, nan=0), [(1 - level) / 2]),
        np.quantile(np.nan_to_num(values, nan=1), [(1 + level) / 2]),
    )

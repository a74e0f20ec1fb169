"""The result of maximum likelihood."""

from dataclasses import dataclass

import numpy as np

from igmstan._support.arrays import Floats, Ints
from igmstan._support.text import format_p
from igmstan.inference.any_model.search import start_count
from igmstan.inference.maxima import many_maxima
from igmstan.inference.two_parameter.search import DEFAULT_RESOLUTION
from .fit import PooledFit, stored_result


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class MLEFit(PooledFit):
    """A maximum likelihood fit to the conditions' totals, divided by the design effect.

    Attributes:
        log_likelihood: at the maximum, binomial or multinomial coefficients included.
        aic, bic: BIC takes the number of participants as the sample size.
        g_squared: against the saturated model.
        p_value: of `g_squared` by χ² on `df`; on an edge, the safe bound from the free cells' df.
        bootstrap_p_value: of `g_squared` by the bootstrap, if one was run.
        edge: the edge that the maximum is on, such as "c = 0"; None in the interior.
    """

    estimator, title = "mle", "Maximum likelihood"
    log_likelihood, aic, bic = map(stored_result, ("log_likelihood", "aic", "bic"))
    g_squared, p_value = map(stored_result, ("g_squared", "p_value"))

    @property
    def df(self) -> int:
        return max(self.model.free_cells - len(self.model.parameters), 0)

    @property
    def edge(self) -> str | None:
        return self.results["edge"] or None

    @property
    def bootstrap_p_value(self) -> float | None:
        return self.results.get("bootstrap_p_value")

    @property
    def own_p_value(self) -> float:
        return float(self.bootstrap_p_value or self.p_value)

    def statistics(self) -> dict[str, object]:
        optional = {"edge": self.edge, "bootstrap_p_value": self.bootstrap_p_value}
        return super().statistics() | optional

    def refitted(self, log_cells: Floats, replicated: Ints) -> Floats:
        """A maximum was chosen to suit the data, so each replicate is compared with its own."""
        totals, n = replicated.sum(axis=1), np.full(len(replicated), self.data.trials)
        resolution = self.settings.get("grid_resolution", DEFAULT_RESOLUTION)
        maxima = many_maxima(self.model, resolution, None, totals, n, self.theta.ravel())
        return self.model.log_cells(maxima["_logits"])[:, None]

    def _own_methods(self) -> list[str]:
        settings = self.settings
        names = {"profile": "profile likelihood", "bootstrap": "percentile bootstrap"}
        kind = names.get(settings["interval"], "Wald")
        resampled = self.design_effect_estimated and not self.model.family.multinomial
        how, replicates = (
            f"resampled {self._units}" if resampled else "was parametric",
            settings["bootstrap"],
        )
        starts = f"the best of {start_count(self.model)} starting points"
        if spacing := settings.get("grid_resolution"):
            starts = f"the local maxima of a grid with a spacing of {spacing:g}, "
            starts += "extended towards the edges"
        return [
            f"The likelihood was maximised by Newton's method from {starts}. Intervals "
            f"are {100 * settings['level']:g}% {kind} intervals.",
            f"The maximum lay on the boundary ({self.edge})." if self.edge else "",
            f"The bootstrap {how}, with {replicates:,} replicates." if replicates else "",
        ]

    def _own_facts(self) -> list[str]:
        test = f"G2 = {self.g_squared:.2f} on {self.df} df, "
        test += format_p(
            self.p_value, "<=" if self.estimates["sd"].isna().any() or not self.df else "="
        )
        if self.bootstrap_p_value is not None:
            replicates = f"{self.settings['bootstrap']:,} replicates, seed {self.seed}"
            test += f"; bootstrap {format_p(self.bootstrap_p_value)} ({replicates})"
        return [
            f"{100 * self.settings['level']:g}% {self.settings['interval']} intervals; "
            "sd is the standard error from the Hessian.",
            f"Log likelihood {self.log_likelihood:.2f}, AIC {self.aic:.2f}, BIC {self.bic:.2f}",
            test,
        ]

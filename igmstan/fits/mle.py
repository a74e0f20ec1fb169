"""The result of maximum likelihood."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from igmstan._support.arrays import Floats
from igmstan._support.text import format_p
from igmstan.fits.fit import Fit
from igmstan.inference.two_parameter.maximum.estimates import DEGREES_OF_FREEDOM

_FREE_PARAMETERS = 2


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class MLEFit(Fit):
    """A maximum likelihood fit to the conditions' totals, divided by the design effect.

    Attributes:
        log_likelihood: at the maximum, binomial coefficients included.
        g_squared: against the saturated model.
        p_value: of `g_squared` by χ² on 2 df; on an edge, the safe bound from 4 df.
        bootstrap_p_value: of `g_squared` by the bootstrap, if one was run.
        edge: the edge that the maximum is on, such as "c = 0"; None in the interior.
    """

    estimator: ClassVar[str] = "mle"
    log_likelihood: float
    g_squared: float
    p_value: float
    bootstrap_p_value: float | None
    edge: str | None
    logit_a: float
    logit_c: float

    @property
    def df(self) -> int:
        return DEGREES_OF_FREEDOM

    @property
    def best_p_value(self) -> float:
        """The bootstrap's, if one was run."""
        return self.bootstrap_p_value or self.p_value

    @property
    def aic(self) -> float:
        return 2 * _FREE_PARAMETERS - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        """With the number of participants as the sample size."""
        return float(_FREE_PARAMETERS * np.log(self.data.people) - 2 * self.log_likelihood)

    def statistics(self) -> dict[str, object]:
        names = (
            "log_likelihood",
            "g_squared",
            "p_value",
            "bootstrap_p_value",
            "aic",
            "bic",
            "edge",
        )
        return {name: getattr(self, name) for name in names} | super().statistics()

    def _logits(self) -> tuple[Floats, Floats]:
        return np.array([[self.logit_a]]), np.array([[self.logit_c]])

    def _title(self) -> str:
        return "Maximum likelihood"

    def _own_facts(self) -> list[str]:
        test = f"G2 = {self.g_squared:.2f} on {self.df} df, "
        test += format_p(self.p_value, "<=" if self.edge else "=")
        if self.bootstrap_p_value is not None:
            replicates = f"{self.settings['bootstrap']:,} replicates, seed {self.seed}"
            test += f"; bootstrap {format_p(self.bootstrap_p_value)} ({replicates})"
        return [
            f"{100 * self.settings['level']:g}% {self.settings['interval']} intervals; "
            "sd is the standard error from the Hessian.",
            f"Log likelihood {self.log_likelihood:.2f}, AIC {self.aic:.2f}, BIC {self.bic:.2f}",
            test,
        ]

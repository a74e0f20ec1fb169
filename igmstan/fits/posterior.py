"""What the two Bayesian fits share: draws, diagnostics and ArviZ."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from igmstan._support.arrays import Floats
from igmstan.errors import InputError
from igmstan.fits.fit import Fit
from igmstan.inference.nuts import Diagnostics
from igmstan.models.families import log_coefficients, log_kernel


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PosteriorFit(Fit):
    """A fit with draws. `logit_a` and `logit_c` are by chain, draw and condition."""

    diagnostics: Diagnostics
    logit_a: Floats
    logit_c: Floats
    sampler_statistics: dict[str, np.ndarray]

    @property
    def method(self) -> str:
        """Where the draws came from: "nuts", "exact" or "importance"."""
        return str(self.settings.get("method", "nuts"))

    @abstractmethod
    def _named_draws(self) -> dict[str, Floats]:
        """The draws of each row of the summary, by chain and draw."""

    def _posterior(self) -> dict[str, tuple[Floats, list[str]]]:
        return {name: (draws, []) for name, draws in self._named_draws().items()}

    def _logits(self) -> tuple[Floats, Floats]:
        conditions = self.logit_a.shape[-1]
        return self.logit_a.reshape(-1, conditions), self.logit_c.reshape(-1, conditions)

    def draws(self) -> pd.DataFrame:
        """The draws of the parameters in `summary()`, a row for each chain and draw."""
        shape = [range(size) for size in self.logit_a.shape[:2]]
        index = pd.MultiIndex.from_product(shape, names=["chain", "draw"])
        return pd.DataFrame({name: v.ravel() for name, v in self._named_draws().items()}, index)

    @cached_property
    def pointwise_log_likelihood(self) -> Floats:
        """By chain, draw and condition."""
        counts, n = self.data.effective(self.design_effect)
        pointwise = log_kernel(counts, n, self.log_odds) + log_coefficients(counts, n)
        return pointwise.reshape(*self.logit_a.shape[:2], -1)

    def loo(self) -> Any:
        """ArviZ's estimate of how well each condition is predicted from the others."""
        from arviz_stats import loo

        if len(self.data) < 2:
            raise InputError("Leaving one condition out needs at least 2 conditions.")
        return loo(self._data_tree(), pointwise=True)

    def to_arviz(self) -> Any:
        """The installed ArviZ's own container: InferenceData before 1.0, and then DataTree."""
        return arviz_container(self._data_tree())

    def _groups(self) -> dict[str, dict[str, tuple[np.ndarray, list[str]]]]:
        replicated = self.predictive().values.reshape(*self.logit_a.shape[:2], -1, 4)
        groups: dict[str, dict[str, tuple[np.ndarray, list[str]]]] = {
            "posterior": self._posterior(),
            "posterior_predictive": {"counts": (replicated, ["condition", "card"])},
            "log_likelihood": {"counts": (self.pointwise_log_likelihood, ["condition"])},
            "sample_stats": {name: (v, []) for name, v in self.sampler_statistics.items()},
        }
        return {name: group for name, group in groups.items() if group} | super()._groups()

    def _saved_results(self) -> dict[str, object]:
        pointwise = {"pointwise_log_likelihood": self.pointwise_log_likelihood}
        return super()._saved_results() | pointwise

    def _sampling_facts(self) -> str:
        chains, draws = self.logit_a.shape[:2]
        return (
            f"NUTS: {chains} x {draws:,} draws, {self.diagnostics.divergences} divergences, "
            f"seed {self.seed}"
        )

    def _interval_facts(self) -> str:
        return (
            f"Estimates are {self.settings['estimate']}s, with "
            f"{100 * self.settings['level']:g}% equal-tailed intervals."
        )


def arviz_container(tree: Any) -> Any:
    """A DataTree as the installed ArviZ wants it."""
    import arviz  # only here: before 1.0 its import is slow, and races in parallel workers

    if int(arviz.__version__.split(".")[0]) >= 1:
        return tree
    return arviz.InferenceData(**{name: node.to_dataset() for name, node in tree.items()})

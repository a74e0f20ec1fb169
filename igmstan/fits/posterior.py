"""What the two Bayesian fits share: draws, diagnostics and ArviZ."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from igmstan.arrays import Floats
from igmstan.fits.fit import Fit
from igmstan.likelihood import log_coefficients, log_kernel
from igmstan.mcmc import Diagnostics
from igmstan.parameters import CARDS


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PosteriorFit(Fit):
    """A fit with draws. `logit_a` and `logit_c` are by chain, draw and condition."""

    diagnostics: Diagnostics
    logit_a: Floats
    logit_c: Floats
    sampler_statistics: dict[str, np.ndarray]

    @abstractmethod
    def _posterior(self) -> dict[str, Floats]:
        """Named draws by chain and draw, and then by condition if they have one each."""

    def _logits(self) -> tuple[Floats, Floats]:
        conditions = self.logit_a.shape[-1]
        return self.logit_a.reshape(-1, conditions), self.logit_c.reshape(-1, conditions)

    def draws(self) -> pd.DataFrame:
        """The draws of the parameters in `summary()`, a row for each chain and draw."""
        posterior = self._posterior()
        shape = [range(size) for size in self.logit_a.shape[:2]]
        index = pd.MultiIndex.from_product(shape, names=["chain", "draw"])
        return pd.DataFrame({name: posterior[name].ravel() for name in self.estimates.index}, index)

    def to_arviz(self) -> Any:
        """The installed ArviZ's own container: InferenceData before 1.0, and then DataTree."""
        import arviz

        tree = self._data_tree()
        if int(arviz.__version__.split(".")[0]) >= 1:
            return tree
        return arviz.InferenceData(**{name: node.to_dataset() for name, node in tree.items()})

    def _data_tree(self) -> Any:
        from arviz_base import from_dict

        data, chains = self.data, self.logit_a.shape[:2]
        posterior = self._posterior()
        pointwise = log_kernel(data.counts, data.n, self._log_odds())
        pointwise = (pointwise + log_coefficients(data.counts, data.n)).reshape(*chains, -1)
        groups = {
            "posterior": posterior,
            "posterior_predictive": {"counts": self.predictive().values.reshape(*chains, -1, 4)},
            "log_likelihood": {"counts": pointwise},
            "sample_stats": self.sampler_statistics,
            "observed_data": {"counts": data.counts},
            "constant_data": {"n": data.n},
        }
        by_condition = [name for name, draws in posterior.items() if draws.ndim == 3]
        return from_dict(
            # Copies, so that changing the container leaves the fit as it was.
            {k: {name: v.copy() for name, v in group.items()} for k, group in groups.items() if group},
            coords={"condition": data.distinct_labels, "card": list(CARDS)},
            dims={
                "counts": ["condition", "card"],
                **{name: ["condition"] for name in ["n", *by_condition]},
            },
            sample_dims=["chain", "draw"],
        )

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

"""What the two Bayesian fits share: draws, diagnostics and ArviZ."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from igmstan._support.arrays import Floats, Ints
from igmstan._support.text import count_of, format_table
from igmstan.errors import InputError
from igmstan.inference.draw_summaries import mode_of_each
from igmstan.inference.nuts import Diagnostics
from igmstan.inference.regression.units import Units, added_up, adder
from .fit import BY_DRAW, Fit, Variables

BY_CONDITION = (*BY_DRAW, "condition")
PRIOR_BINS, PRIOR_DRAWS = 40, 200_000


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PosteriorFit(Fit):
    """A fit with draws."""

    diagnostics: Diagnostics
    sampler_statistics: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    @abstractmethod
    def log_marginal_likelihood(self) -> float: ...

    @property
    @abstractmethod
    def numerical_error(self) -> float: ...

    @property
    def complaints(self) -> tuple[str, ...]:
        return self.warnings[: not self.diagnostics.converged]

    @property
    def can_be_ranked(self) -> bool:
        """Whether its `loo` can stand in a comparison."""
        return self.diagnostics.converged

    @property
    def method(self) -> str:
        """Where the draws came from: "nuts", "exact" or "importance"."""
        return str(self.settings.get("method", "nuts"))

    @abstractmethod
    def _named_draws(self) -> dict[str, Floats]:
        """The draws of each row of the summary, by chain and draw."""

    @abstractmethod
    def prior_histogram(self, name: str) -> tuple[Floats, Floats]:
        """The prior density of a row of the summary in 40 bins, and their edges."""

    def _posterior(self, by_condition: bool) -> Variables:
        return {name: (BY_DRAW, draws) for name, draws in self._named_draws().items()}

    def draws(self) -> pd.DataFrame:
        """The draws of the parameters in `summary()`, a row for each chain and draw."""
        shape = [range(size) for size in self.shape]
        index = pd.MultiIndex.from_product(shape, names=["chain", "draw"])
        return pd.DataFrame({name: v.ravel() for name, v in self._named_draws().items()}, index)

    @property
    def has_several_modes(self) -> bool:
        """Whether the printed fit shows `modes()`."""
        return bool(self.results.get("multimodal"))

    def modes(self) -> pd.DataFrame:
        """Each parameter's median in each mode, with the largest mode first.

        `share` is a mode's posterior probability. It is NaN if the fit did not converge.
        """
        draws = self.draws()
        mode = pd.Index(mode_of_each(draws.to_numpy(), self._ess_within_modes) + 1, name="mode")
        table = draws.set_axis(mode).groupby(level="mode").median()
        shares = mode.value_counts(normalize=True) if self.diagnostics.converged else np.nan
        table.insert(0, "share", shares)
        return table.T.rename_axis("parameter")

    @property
    def _ess_within_modes(self) -> float:
        return max(self.diagnostics.ess_bulk, self.draw_count / 8)

    def tables(self) -> dict[str, pd.DataFrame]:
        tables = super().tables()
        if self.has_several_modes:
            tables["The modes (medians)"] = format_table(self.modes().dropna().rename(columns=str))
        return tables

    def row(self) -> dict[str, Any]:
        return super().row() | (self.diagnostics.statistics() if self.diagnostics.attempts else {})

    @property
    def pointwise_log_likelihood(self) -> Floats:
        """By chain, draw and condition."""
        if not self._is_replicated_in_full:
            raise InputError(
                f"{len(self.data):,} conditions are too many to leave out one at a time with "
                "this many draws. Fit again with fewer draws."
            )
        family, observed = self.model.family, self.data.effective(self.design_effect)
        pointwise = family.log_kernel(*observed, self.log_cells(np.arange(self.replicate_count)))
        pointwise += family.log_coefficients(*observed)
        return pointwise.reshape(*self.shape, -1)

    @property
    def _is_replicated_in_full(self) -> bool:
        return self.replicate_count == self.draw_count

    @property
    def _has_pointwise(self) -> bool:
        """Whether `pointwise_log_likelihood` is quick enough to go into every file."""
        return True

    @property
    def usual_unit(self) -> str | None:
        """What `loo` leaves out by default; None for a condition."""
        return None

    def _kernels_by(self, units: Units, group: Ints) -> Floats:
        """By chain, draw and group, with any effects of the group's own integrated out."""
        family, add, effect = self.model.family, adder(group), self.design_effect
        if units.person:
            observed, parts = (
                (units.counts / effect, units.n / effect),
                self._parts(np.arange(self.draw_count), units),
            )
            kernels = (
                family.log_kernel(*observed, self._log_cells_in(units, part)) for part in parts
            )
            return np.vstack([added_up(add, part) for part in kernels]).reshape(*self.shape, -1)
        each = self.pointwise_log_likelihood - family.log_coefficients(*self.data.effective(effect))
        return added_up(add, each.reshape(self.draw_count, -1)).reshape(*self.shape, -1)

    def loo(self, by: str | None = None) -> Any:
        """ArviZ's estimate of how well each level of a column is predicted from the others.

        By default those are the participants if they have an effect, and otherwise the conditions.
        """
        import xarray as xr
        from arviz_stats import loo

        units, group, labels = self.grouped(by := by or self.usual_unit)
        if len(labels) < 2:
            raise InputError(
                f"Leaving one {by or 'condition'} out needs at least 2 {by or 'condition'}s."
            )
        if by is None:
            pointwise = self.pointwise_log_likelihood.astype(float)
        else:
            # With no coefficients, so that it is the same however a fit divided the trials.
            pointwise = self._kernels_by(units, group)
        tree, place = self.data_tree(by_condition=False), "condition" if by is None else "level"
        tree["log_likelihood"] = xr.Dataset(
            {"counts": ((*BY_DRAW, place), pointwise)}, {place: labels}
        )
        return loo(tree, pointwise=True)

    def to_arviz(self) -> Any:
        """The draws and data in ArviZ's groups, as an xarray DataTree."""

        def widened(values: Any) -> Any:
            # A copy too, so that changing the container leaves the fit as it was.
            return values.astype({"f": float, "i": np.int64}.get(values.dtype.kind, values.dtype))

        tree = self.data_tree(by_condition=self._is_replicated_in_full)
        return tree.map_over_datasets(lambda group: group.map(widened, True))

    def _groups_of_draws(self, by_condition: bool) -> dict[str, Variables]:
        statistics: Variables = {k: (BY_DRAW, v) for k, v in self.sampler_statistics.items()}
        groups = {"posterior": self._posterior(by_condition), "sample_stats": statistics}
        if by_condition:
            if self._has_pointwise:
                groups["log_likelihood"] = {"counts": (BY_CONDITION, self.pointwise_log_likelihood)}
            counts = self._replicated(self.replicate_count, None, np.int32)
            counts = counts.reshape(*self.shape, *counts.shape[1:])
            dims = (*BY_CONDITION, self.data.cell_kind)
            groups["posterior_predictive"] = {"counts": (dims, counts)}
        return groups

    def _sampling_methods(self) -> str:
        settings, checks = self.settings, self.diagnostics
        thinning = f", keeping one in {settings['thin']}" if settings["thin"] > 1 else ""
        return (
            f"We ran {count_of(settings['chains'], 'chain')} of Stan's No-U-Turn sampler (CmdStan "
            f"{self.versions['cmdstan']}; target acceptance {settings['target_accept']:g}), each "
            f"with {settings['warmup']:,} warm-up iterations and {settings['draws']:,} retained "
            f"draws{thinning}. The run had {count_of(checks.divergences, 'divergent transition')}; "
            f"over the reported parameters the largest R-hat was {checks.r_hat:.3f} and the "
            f"smallest bulk and tail effective sample sizes were {checks.ess_bulk:,.0f} and "
            f"{checks.ess_tail:,.0f}."
            + f" It followed {count_of(checks.reruns, 'run')} that failed these checks."
            * bool(checks.reruns)
            + " The chains did not converge." * (not checks.converged)
        )

    def _estimate_methods(self, more: str = "") -> str:
        derived = " and ".join(k for k in self.model.reported if k not in self.model.parameters)
        source = f", with {derived} derived from {' and '.join(self.model.parameters)}"
        point = {"MAP": f"marginal posterior modes{source * bool(derived)}", "median": "medians"}
        return (
            f"Estimates are {point[self.settings['estimate']]}{more}; intervals are "
            f"{100 * self.settings['level']:g}% equal-tailed credible intervals."
        )

    def _sampling_facts(self) -> str:
        if self.method == "importance":
            ess = self.diagnostics.ess_bulk
            return (
                f"Importance sampling: {self.draw_count:,} draws, ESS {ess:,.0f}, seed {self.seed}"
            )
        (chains, draws), divergences = self.shape, self.diagnostics.divergences
        return f"NUTS: {chains} x {draws:,} draws, {divergences} divergences, seed {self.seed}"

    def _interval_facts(self) -> str:
        kind, percent = self.settings["estimate"], 100 * self.settings["level"]
        return f"Estimates are {kind}s, with {percent:g}% equal-tailed intervals."

"""The result of a pooled Bayesian fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from igmstan._support.arrays import ArrayLike, Floats
from igmstan._support.seeds import random_stream, resolve_seed
from igmstan.errors import AccuracyError, InputError
from igmstan.inference.any_model.posterior import ess_for, sampled_row
from igmstan.inference.any_model.tempering import Weighted
from igmstan.inference.two_parameter.exact import draw_from_prior, exact_posterior
from igmstan.inference.two_parameter.quadrature.joint import (
    REGION_LEVELS,
    Posterior,
    Region,
    draw_logits,
)
from igmstan.inference.weights import resampled
from igmstan.models.model import Arrays, TwoParameterModel, two_parameter
from igmstan.models.priors import (
    BetaPrior,
    NamedPrior,
    Prior,
    draw_beta,
    has_mode,
    shapes_in_words,
    shapes_of,
)
from igmstan.options import check_whole
from .fit import PooledFit, stored_result
from .posterior import PRIOR_BINS, PRIOR_DRAWS, PosteriorFit
from .wording import prior_in_words


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class BayesFit(PooledFit, PosteriorFit):
    """The posterior of one set of parameters for the conditions' totals.

    Attributes:
        correlation: of a with b, or of another model's two parameters.
        numerical_error: a cautious estimate of the error of `log_marginal_likelihood`.
    """

    estimator, title = "bayes", "Pooled Bayesian fit"
    correlation, numerical_error = map(stored_result, ("correlation", "numerical_error"))
    prior: Prior

    @property
    def log_marginal_likelihood(self) -> float:
        """Of the totals, with their binomial or multinomial coefficients."""
        if self.prior is NamedPrior.HALDANE:
            raise InputError(
                "Haldane's prior is improper: its scale is arbitrary, so it gives no marginal "
                "likelihood and no Bayes factor. Use 'uniform' or 'jeffreys' for those."
            )
        if self.results.get("unconverged"):
            raise AccuracyError(
                "The sampling did not converge, so the marginal likelihood is withheld."
            )
        return float(self.results["log_marginal_likelihood"])

    @cached_property
    def _exact(self) -> Posterior:
        model, totals = two_parameter(self.model, "This result"), self.data.pooled()
        observed = totals.effective(self.design_effect)
        return exact_posterior(model, self.prior, self.settings["level"], *observed)

    def __getstate__(self) -> dict[str, object]:
        """Workers send fits by pickle; the quadrature is redone when it is next needed."""
        return {name: value for name, value in vars(self).items() if name != "_exact"}

    def draws(self, draws: int | None = None, *, seed: int | None = None) -> pd.DataFrame:
        """The fit's draws, by chain and draw. With either argument: new, independent ones."""
        if draws is None and seed is None:
            return super().draws()
        size = check_whole("draws", 4000 if draws is None else draws, 1, 10_000_000)
        random = random_stream(self.seed if seed is None else resolve_seed(seed), "draws")
        observed = self.data.pooled().effective(self.design_effect)
        posterior = (
            self._exact
            if isinstance(self.model, TwoParameterModel)
            else sampled_row(self.model, self.settings["level"], *observed, ess_for(size), random)[
                1
            ]
        )
        return pd.DataFrame(self.model.report(independent_draws(posterior, size, random)))

    def density(self, a: ArrayLike, b: ArrayLike) -> Floats:
        """The exact joint posterior density of (a, b); 0 where the pair is impossible."""
        return self._exact.density(a, b)

    def regions(self, levels: Sequence[float] = REGION_LEVELS) -> dict[float, Region]:
        """Joint highest-density regions of (a, b), by level."""
        return self._exact.regions(levels)

    def joint_mode(self) -> tuple[float, float]:
        """The (a, b) of highest density. Under the uniform prior it is the MLE."""
        prior = self.prior
        # A Beta prior's density on the triangle has the factor (1 − a)^(its second shape − 2).
        bounded = isinstance(prior, BetaPrior) and has_mode(prior) and prior.a[1] >= 2
        if not bounded and (isinstance(prior, BetaPrior) or self._exact.grows_towards_an_edge()):
            raise InputError(
                f"Under the prior '{prior}' the joint density is unbounded at an edge, so no "
                "joint mode exists. Use summary() or regions()."
            )
        return self._exact.joint_mode()

    @cached_property
    def outlines(self) -> Floats:
        """The boundaries of the 50, 90, 95 and 99% regions, as rows of region, curve, a and b."""
        if "outlines" in self.kept:
            return self.kept["outlines"]
        return outline_points([region.outlines for region in self.regions().values()])

    def prior_histogram(self, name: str) -> tuple[Floats, Floats]:
        if isinstance(self.prior, BetaPrior):
            return np.histogram(self._prior_draws()[name], PRIOR_BINS, density=True)
        edges = np.linspace(0, 1, PRIOR_BINS + 1)
        return self._prior_densities[self.model.reported.index(name)], edges

    def _prior_draws(self) -> dict[str, Floats]:
        random = random_stream(self.seed, "prior")
        if isinstance(self.prior, BetaPrior):  # with no quadrature, so with no CmdStan
            shapes = shapes_of(self.prior, self.model)
            return self.model.report(draw_beta(shapes, PRIOR_DRAWS, random))
        return self.model.report(draw_from_prior(self.model, self.prior, PRIOR_DRAWS, random))

    @cached_property
    def _prior_densities(self) -> Floats:
        """From 0 to 1, for a prior whose draws need the model. An improper one has none."""
        if "prior_density" in self.kept:
            return self.kept["prior_density"]
        if self.prior is NamedPrior.HALDANE:
            return np.full((len(self.model.reported), PRIOR_BINS), np.nan)
        draws = self._prior_draws().values()
        return np.array([np.histogram(v, PRIOR_BINS, (0, 1), density=True)[0] for v in draws])

    def to_keep(self) -> Arrays:
        kept = dict(super().to_keep())
        if isinstance(self.model, TwoParameterModel):
            kept["outlines"] = self.outlines
        if isinstance(self.prior, NamedPrior):
            kept["prior_density"] = self._prior_densities
        return kept

    def _named_draws(self) -> dict[str, Floats]:
        return self.model.report(self.theta[:, :, 0])

    @property
    def has_several_modes(self) -> bool:
        # Quadrature has `regions` for that.
        return bool(self.results.get("multimodal")) and "unconverged" in self.results

    def _own_facts(self) -> list[str]:
        prior = f"Prior: {shapes_in_words(self.model) or self.prior}."
        if "correlation" in self.results:
            prior += f" Correlation of {' with '.join(self.model.main)}: {self.correlation:.3f}."
        if np.isfinite(evidence := self.results.get("log_marginal_likelihood", np.nan)):
            prior += f" Log marginal likelihood: {evidence:.3f}"
            prior += f" ± {self.numerical_error:.3f}" * ("unconverged" in self.results)
        size = self.theta[..., 0].size
        exact = f"Exact posterior, with {size:,} independent draws, seed {self.seed}"
        source = exact if self.method == "exact" else self._sampling_facts()
        return [self._interval_facts(), prior, source]

    def _own_methods(self) -> list[str]:
        why = ", because NUTS chains did not reproduce it" * bool(self.diagnostics.attempts)
        how = "adaptive quadrature"
        if self.method == "importance":
            how = "importance sampling from a mixture that was found by tempering"
        exact = f"The posterior was computed by {how}{why}."
        return [
            f"We used {prior_in_words(self.prior, self.model)}.",
            self._sampling_methods() if self.method == "nuts" else exact,
            self._estimate_methods(),
        ]


def independent_draws(
    posterior: Posterior | Weighted, size: int, random: np.random.Generator
) -> Floats:
    """Logits by draw and parameter."""
    if isinstance(posterior, Weighted):
        return posterior.theta[resampled(posterior.log_weights, size, random)]
    return draw_logits(posterior.integral, size, random)


def outline_points(regions: list[list[Floats]]) -> Floats:
    """Each region's curves in one array."""
    return np.vstack([
        np.column_stack([np.tile([region, number], (len(curve), 1)), curve])
        for region, curves in enumerate(regions)
        for number, curve in enumerate(curves)
    ])  # fmt: skip

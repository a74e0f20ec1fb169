"""The result of a pooled Bayesian fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from igmstan._support.arrays import Floats
from igmstan._support.seeds import random_stream
from igmstan.errors import InputError
from igmstan.fits.posterior import PosteriorFit
from igmstan.inference.two_parameter.exact import exact_posterior, prior_alone
from igmstan.inference.two_parameter.quadrature.draws import draw_logits
from igmstan.inference.two_parameter.quadrature.joint import REGION_LEVELS, Posterior, Region
from igmstan.models.information_gain import b_from, natural_scale
from igmstan.models.priors import BetaPrior, Prior

_BINS, _PRIOR_DRAWS = 40, 200_000


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class BayesFit(PosteriorFit):
    """The posterior of one (a, b) for the conditions' totals.

    Attributes:
        correlation: of a with b.
        log_marginal_likelihood: of the totals, by quadrature, binomial coefficients included.
        numerical_error: a cautious estimate of that number's error.
    """

    estimator: ClassVar[str] = "bayes"
    prior: Prior
    correlation: float
    log_marginal_likelihood: float
    numerical_error: float

    @cached_property
    def _exact(self) -> Posterior:
        counts, n = self.data.pooled().effective(self.design_effect)
        return exact_posterior(counts, n, self.epsilon, self.prior, self.settings["level"])

    def __getstate__(self) -> dict[str, object]:
        """Workers send fits by pickle; the quadrature is redone when it is next needed."""
        return {name: value for name, value in vars(self).items() if name != "_exact"}

    def density(self, a: ArrayLike, b: ArrayLike) -> Floats:
        """The exact joint posterior density of (a, b); 0 where the pair is impossible."""
        return self._exact.density(a, b)

    def regions(self, levels: Sequence[float] = REGION_LEVELS) -> dict[float, Region]:
        """Joint highest-density regions of (a, b), by level."""
        return self._exact.regions(levels)

    @cached_property
    def outlines(self) -> list[list[Floats]]:
        """The boundaries of the 50, 90, 95 and 99% regions."""
        return [region.outlines for region in self.regions().values()]

    def prior_histogram(self, name: str) -> tuple[Floats, Floats]:
        """The prior density of a, b or c in 40 bins over its own range, and their edges."""
        if not isinstance(self.prior, BetaPrior):
            return self.prior_histograms[name], np.linspace(0, 1, _BINS + 1)
        random = random_stream(self.seed, "prior")
        a, c = (random.beta(*shapes, _PRIOR_DRAWS) for shapes in (self.prior.a, self.prior.c))
        draws = {"a": a, "b": b_from(a, c, self.epsilon), "c": c}[name]
        return np.histogram(draws, _BINS, density=True)

    @cached_property
    def prior_histograms(self) -> dict[str, Floats]:
        """From 0 to 1, for Jeffreys' prior. They are saved, since its draws need the model."""
        integral = prior_alone(self.epsilon, self.prior).integral
        logit_a, logit_c = draw_logits(integral, _PRIOR_DRAWS, random_stream(self.seed, "prior")).T
        draws = natural_scale(logit_a, logit_c, self.epsilon)
        return {name: np.histogram(v, _BINS, (0, 1), density=True)[0] for name, v in draws.items()}

    def _saved_results(self) -> dict[str, object]:
        results = super()._saved_results() | {"outlines": self.outlines}
        if not isinstance(self.prior, BetaPrior):
            results["prior_histograms"] = self.prior_histograms
        return results

    def joint_mode(self) -> tuple[float, float]:
        """The (a, b) of highest density. Under the uniform prior it is the MLE."""
        prior = self.prior
        if not (isinstance(prior, BetaPrior) and prior.has_mode and prior.a[1] >= 2):
            raise InputError(
                f"Under the prior '{prior}' the density of (a, b) is unbounded at an edge, so no "
                "joint mode exists. Use summary() or regions()."
            )
        return self._exact.joint_mode()

    def statistics(self) -> dict[str, object]:
        names = ("correlation", "log_marginal_likelihood", "numerical_error")
        return {name: getattr(self, name) for name in names} | super().statistics()

    def _named_draws(self) -> dict[str, Floats]:
        return natural_scale(self.logit_a[..., 0], self.logit_c[..., 0], self.epsilon)

    def _title(self) -> str:
        return "Pooled Bayesian fit"

    def _own_facts(self) -> list[str]:
        exact = f"Exact posterior, with {self.logit_a.size:,} independent draws, seed {self.seed}"
        return [
            self._interval_facts(),
            f"Prior: {self.prior}. Correlation of a with b: {self.correlation:.3f}. "
            f"Log marginal likelihood: {self.log_marginal_likelihood:.3f}",
            exact if self.method == "exact" else self._sampling_facts(),
        ]

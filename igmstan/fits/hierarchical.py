"""The result of a hierarchical fit."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd
from scipy.special import expit

from igmstan._support.arrays import Floats
from igmstan._support.seeds import random_stream, resolve_seed
from igmstan._support.text import format_table
from igmstan.errors import AccuracyError, InputError
from igmstan.fits.posterior import PosteriorFit
from igmstan.inference.draw_summaries import difference_table, parameter_table
from igmstan.inference.moderators import Factor, Numeric
from igmstan.inference.nuts import convergence_table
from igmstan.inference.population import Population
from igmstan.inference.predictions import studies_at
from igmstan.inference.two_parameter.importance import log_marginal_likelihood
from igmstan.inference.two_parameter.integrated import Likelihood
from igmstan.models.information_gain import PARAMETERS, natural_scale
from igmstan.options import check_whole
from igmstan.selections.data import MAX_N

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class HierarchicalFit(PosteriorFit):
    """A population of conditions, and each condition within it."""

    estimator: ClassVar[str] = "hierarchical"
    population: Population

    def conditions(self) -> pd.DataFrame:
        """`summary()` for each condition, indexed by its label and then by parameter."""
        return self._conditions.copy()

    @cached_property
    def _conditions(self) -> pd.DataFrame:
        draws = self._by_place(self.logit_a, self.logit_c)
        checks = convergence_table(draws) if self.method == "nuts" else {}
        table = self._table(draws, self.data.distinct_labels, "condition")
        return table.assign(**{name: values.ravel() for name, values in checks.items()})

    def levels(self) -> pd.DataFrame:
        """a, b and c at each level of each moderator, with the others at their centre.

        A numeric moderator is shown one SD above and below its mean.
        """
        tables = {}
        for term in self._terms():
            labels, draws = self._at_levels(term)
            tables[term.name] = self._table(draws, labels, "level")
        return pd.concat(tables, names=["moderator"])

    def contrasts(self) -> pd.DataFrame:
        """The difference in a and in b between each pair of a moderator's levels."""
        tables = {}
        for term in self._terms():
            labels, draws = self._at_levels(term)
            by_level = {k: {"a": v[0], "b": v[1]} for k, v in zip(labels, draws, strict=True)}
            tables[term.name] = difference_table(by_level, self.settings["level"])
        return pd.concat(tables, names=["moderator"])

    def new_condition(
        self, n: int, *, moderators: Mapping[str, object] | None = None, seed: int | None = None
    ) -> "xr.Dataset":
        """Draws of a new condition's a, b and c, and of its `counts` in `n` trials like these."""
        n = check_whole("n", n, 1, MAX_N)
        means = self.population.means(self.population.design.row(moderators or {})[None])
        random = random_stream(self.seed if seed is None else resolve_seed(seed), "new condition")
        logit_a, logit_c = (
            random.normal(mean.ravel(), sigma.ravel())
            for mean, sigma in zip(means, self._sigmas, strict=True)
        )
        return studies_at(logit_a, logit_c, n, self.epsilon, self.design_effect, random)

    @property
    def log_marginal_likelihood(self) -> float:
        """Worked out on first use. One that did not converge raises AccuracyError."""
        return self._evidence[0]

    @property
    def numerical_error(self) -> float:
        """The standard error of `log_marginal_likelihood`."""
        return self._evidence[1]

    @cached_property
    def _evidence(self) -> tuple[float, float]:
        if not self.diagnostics.converged:
            raise AccuracyError(
                "The chains did not converge, so the marginal likelihood is withheld."
            )
        scale, random = self.settings["sigma_scale"], random_stream(self.seed, "evidence")
        return log_marginal_likelihood(self._likelihood, scale, self.population, random)

    @cached_property
    def pointwise_log_likelihood(self) -> Floats:
        """By chain, draw and condition, with the condition's own a and c integrated out."""
        return self._likelihood.integrated(self.population)

    @property
    def _likelihood(self) -> Likelihood:
        return Likelihood(self.data, self.epsilon, self.design_effect)

    def expected_moments(self) -> dict[str, tuple[float, float]]:
        """The mean and SD of a and of c that this fit expects of a new condition."""
        z, weights = np.polynomial.hermite_e.hermegauss(21)
        centres = self.population.means(np.zeros((1, len(self.population.design.prior_sd))))
        moments = {}
        for name, centre, sigma in zip("ac", centres, self._sigmas, strict=True):
            values = expit(centre + sigma[..., None] * z)
            mean, square = ((values**power @ weights).mean() / weights.sum() for power in (1, 2))
            moments[name] = (float(mean), float(np.sqrt(square - mean**2)))
        return moments

    @property
    def spread_estimate(self) -> str:
        """What a spread's estimate is: "median", or "mode" in a fit saved in format 1."""
        return str(self.settings.get("spread_estimate", "mode"))

    @property
    def _sigmas(self) -> tuple[Floats, Floats]:
        return self.population.sigma_a, self.population.sigma_c

    def _terms(self) -> tuple[Factor | Numeric, ...]:
        if not self.population.design.terms:
            raise InputError("This fit has no moderators. Give fit_hierarchical moderators=[...].")
        return self.population.design.terms

    def _at_levels(self, term: Factor | Numeric) -> tuple[list[str], Floats]:
        points = self.population.design.points(term)
        return list(points), self._by_place(*self.population.means(np.array(list(points.values()))))

    def _by_place(self, logit_a: Floats, logit_c: Floats) -> Floats:
        """From logits by chain, draw and place to draws by place, parameter, chain and draw."""
        by_name = natural_scale(logit_a, logit_c, self.epsilon)
        return np.stack([np.moveaxis(by_name[name], -1, 0) for name in PARAMETERS], axis=1)

    def _table(self, draws: Floats, labels: list[str], place: str) -> pd.DataFrame:
        index = pd.MultiIndex.from_product([labels, PARAMETERS], names=[place, "parameter"])
        return pd.DataFrame(parameter_table(draws, self.epsilon, self.settings["level"]), index)

    def _named_draws(self) -> dict[str, Floats]:
        return self.population.named(self.epsilon)

    def _posterior(self) -> dict[str, tuple[Floats, list[str]]]:
        each = natural_scale(self.logit_a, self.logit_c, self.epsilon)
        return {
            **{name: (v, []) for name, v in self.population.main(self.epsilon).items()},
            **{name: (v, ["coefficient"]) for name, v in self.population.effects().items()},
            **{name: (v, ["condition"]) for name, v in each.items()},
        }

    def _coordinates(self) -> dict[str, list[str]]:
        return {**super()._coordinates(), "coefficient": list(self.population.design.reported())}

    def _title(self) -> str:
        return "Hierarchical Bayesian fit"

    def more_tables(self) -> dict[str, pd.DataFrame]:
        if not self.population.design.terms:
            return {}
        levels = self.levels().drop("c", level="parameter")
        return {
            "At each level": format_table(levels),
            "Contrasts (medians)": format_table(self.contrasts()),
        }

    def _own_facts(self) -> list[str]:
        scale = self.settings["sigma_scale"]
        facts = [
            self._interval_facts(),
            f"Spreads are {self.spread_estimate}s, on the logit scale, with "
            f"half-Normal(0, {scale:g}) priors.",
        ]
        for term in self.population.design.terms:
            facts.append(
                f"{term.name} is a factor: each beta is a level's departure from the mean logit."
                if isinstance(term, Factor)
                else f"{term.name} is numeric: its beta is the change in the logit for one SD "
                f"({term.sd:.4g})."
            )
        independent = (
            f"Importance sampling: {self.population.sigma_a.size:,} draws, ESS "
            f"{self.diagnostics.ess_bulk:,.0f}, seed {self.seed}"
        )
        return [*facts, self._sampling_facts() if self.method == "nuts" else independent]

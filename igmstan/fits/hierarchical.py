"""The result of a hierarchical fit."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import expit

from igmstan._support.arrays import Floats
from igmstan._support.seeds import random_stream, resolve_seed
from igmstan._support.text import format_table
from igmstan.errors import AccuracyError, InputError
from igmstan.inference.draw_summaries import describe_draws, difference_table, marginal_modes
from igmstan.inference.nuts import convergence_table
from igmstan.inference.population import Factor, Population
from igmstan.inference.predictions import studies_at
from igmstan.inference.two_parameter.importance import log_marginal_likelihood
from igmstan.inference.two_parameter.integrated import Likelihood
from igmstan.options import check_whole
from igmstan.selections.data import MAX_N
from .fit import BY_DRAW, Variables
from .posterior import BY_CONDITION, PRIOR_BINS, PRIOR_DRAWS, UNIFORM_PRIOR_ON, PosteriorFit

if TYPE_CHECKING:
    import xarray as xr

_CONDITIONS_AT_ONCE = 100


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class HierarchicalFit(PosteriorFit):
    """A population of conditions, and each condition within it."""

    estimator, title = "hierarchical", "Hierarchical Bayesian fit"
    population: Population

    def conditions(self) -> pd.DataFrame:
        """`summary()` for each condition, indexed by its label and then by parameter."""
        return self._conditions.copy()

    @cached_property
    def _conditions(self) -> pd.DataFrame:
        tables, labels = [], self.data.distinct_labels
        for start in range(0, len(labels), _CONDITIONS_AT_ONCE):
            part = slice(start, start + _CONDITIONS_AT_ONCE)
            draws = self._by_place(self.theta[:, :, part].astype(float))
            checks = convergence_table(draws) if self.method == "nuts" else {}
            table = self._table(draws, labels[part], "condition")
            tables.append(table.assign(**{name: v.ravel() for name, v in checks.items()}))
        return pd.concat(tables)

    def levels(self) -> pd.DataFrame:
        """a, b and c at each level of each moderator, with the others at their centre.

        A numeric moderator is shown one SD above and below its mean.
        """
        return self._by_moderator(partial(self._table, place="level"))

    def contrasts(self) -> pd.DataFrame:
        """The difference in a and in b between each pair of a moderator's levels."""
        return self._by_moderator(partial(difference_table, self.model, self.settings["level"]))

    def new_condition(
        self, n: int, *, moderators: Mapping[str, object] | None = None, seed: int | None = None
    ) -> "xr.Dataset":
        """Draws of a new condition's a, b and c, and of its `counts` in `n` trials like these."""
        n = check_whole("n", n, 1, MAX_N)
        row = self.population.design.row(moderators or {})[None]
        random = random_stream(self.seed if seed is None else resolve_seed(seed), "new condition")
        theta = self.population.draw_conditions(row, random).reshape(-1, len(self.model.parameters))
        return studies_at(self.model, theta, n, self.design_effect, random)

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
        likelihood = Likelihood(self.data, self.design_effect)
        random = random_stream(self.seed, "evidence")
        return log_marginal_likelihood(likelihood, self.population, random)

    @cached_property
    def pointwise_log_likelihood(self) -> Floats:
        """By chain, draw and condition, with the condition's own parameters integrated out."""
        if "log_likelihood" in self.kept:
            return self.kept["log_likelihood"]
        # The integrals have fewer digits than single precision holds.
        return Likelihood(self.data, self.design_effect).integrated(self.population).astype("f4")

    def prior_histogram(self, name: str) -> tuple[Floats, Floats]:
        population = self.population.prior.draw(PRIOR_DRAWS, random_stream(self.seed, "prior"))
        return np.histogram(population.named()[name], PRIOR_BINS, density=True)

    def expected_moments(self) -> dict[str, tuple[float, float]]:
        z, weights = np.polynomial.hermite_e.hermegauss(21)
        rates = expit(self.population.coefficients[..., :1] + self.population.sigma[..., None] * z)
        means, squares = ((rates**power @ weights).mean((0, 1)) / weights.sum() for power in (1, 2))
        moments = zip(means.tolist(), np.sqrt(squares - means**2).tolist(), strict=True)
        return dict(zip(self.model.parameters, moments, strict=True))

    @property
    def spread_estimate(self) -> str:
        """What a spread's estimate is: "median", or "mode" in a fit saved in format 1."""
        return str(self.settings.get("spread_estimate", "mode"))

    def _by_moderator(self, table: Callable[[Floats, list[str]], pd.DataFrame]) -> pd.DataFrame:
        """`table` gets the draws at a moderator's levels, and their labels."""
        design, tables = self.population.design, {}
        if not design.terms:
            raise InputError("This fit has no moderators. Give fit_hierarchical moderators=[...].")
        for term in design.terms:
            means = self.population.means(np.array([*(points := design.points(term)).values()]))
            tables[term.name] = table(self._by_place(means), list(points))
        return pd.concat(tables, names=["moderator"])

    def _by_place(self, theta: Floats) -> Floats:
        """From logits by chain, draw and place to draws by place, parameter, chain and draw."""
        return np.stack([np.moveaxis(v, -1, 0) for v in self.model.report(theta).values()], axis=1)

    def _table(self, draws: Floats, labels: list[str], place: str) -> pd.DataFrame:
        names = self.model.reported
        modes = [marginal_modes(draws[:, names.index(name)]) for name in self.model.parameters]
        columns = {"estimate": np.column_stack([*self.model.derive(np.transpose(modes)).values()])}
        columns |= describe_draws(draws, self.settings["level"])
        index = pd.MultiIndex.from_product([labels, names], names=[place, "parameter"])
        return pd.DataFrame({name: values.ravel() for name, values in columns.items()}, index)

    def _named_draws(self) -> dict[str, Floats]:
        return self.population.named()

    def _posterior(self, by_condition: bool) -> Variables:
        each = self.model.report(self.theta) if by_condition else {}
        return {
            **{name: (BY_DRAW, v) for name, v in self.population.main().items()},
            **{k: ((*BY_DRAW, "coefficient"), v) for k, v in self.population.effects().items()},
            **{name: (BY_CONDITION, v) for name, v in each.items()},
        }

    def _coordinates(self) -> dict[str, Any]:
        return {**super()._coordinates(), "coefficient": list(self.population.design.reported())}

    def tables(self) -> dict[str, pd.DataFrame]:
        tables = super().tables()
        if self.population.design.terms:
            main = (levels := self.levels())[levels.index.isin(self.model.main, "parameter")]
            tables["At each level"] = format_table(main)
            tables["Contrasts (medians)"] = format_table(self.contrasts())
        return tables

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
            f"Importance sampling: {self.replicate_count:,} draws, ESS "
            f"{self.diagnostics.ess_bulk:,.0f}, seed {self.seed}"
        )
        return [*facts, self._sampling_facts() if self.method == "nuts" else independent]

    def _own_methods(self) -> list[str]:
        settings, model, design = self.settings, self.model, self.population.design
        sentences = [
            f"Here {model.glossary}" * bool(model.glossary),
            f"Each condition's {' and '.join(f'logit {name}' for name in model.parameters)} were "
            f"normally distributed, with {UNIFORM_PRIOR_ON} the population values "
            f"({', '.join(f'{name}0' for name in model.main)}) and half-Normal(0, "
            f"{settings['sigma_scale']:g}) priors on the standard deviations.",
        ]
        means = " and ".join(f"logit {name}" for name in design.moderated)
        for term in design.terms:
            coding = (
                f"a factor with {len(term.levels)} levels, coded by orthonormal sum-to-zero "
                f"contrasts, with a Normal(0, {settings['factor_scale']:g}) prior on differences "
                "between levels"
                if isinstance(term, Factor)
                else f"standardised, with a Normal(0, {term.prior_sd:g}) prior on its coefficient"
            )
            sentences.append(f"The mean of {means} depended on {term.name} ({coding}).")
        replaced = (
            "Because NUTS chains failed their checks, the population's posterior was drawn by "
            "adaptive importance sampling, with each condition's parameters integrated out by "
            f"quadrature (effective sample size {self.diagnostics.ess_bulk:,.0f})."
        )
        spreads = ", and medians for the standard deviations" * (self.spread_estimate == "median")
        sampling = self._sampling_methods() if self.method == "nuts" else replaced
        return [*sentences, sampling, self._estimate_methods(spreads)]

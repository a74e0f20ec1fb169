"""The result of a formula's fit, of which the hierarchical fit is one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import expit

from igmstan._support.arrays import Floats, Ints
from igmstan._support.messages import issue_warnings
from igmstan._support.seeds import random_stream, resolve_seed
from igmstan._support.text import column_names, format_table
from igmstan.errors import AccuracyError, InputError
from igmstan.inference.predictions import studies_at
from igmstan.inference.regression import cells
from igmstan.inference.regression.approximation import standard_points
from igmstan.inference.regression.design import Design
from igmstan.inference.regression.formula import Names
from igmstan.inference.regression.hypotheses import (
    BayesFactor,
    Hypothesis,
    Posterior,
    term_evidence,
    weigh,
)
from igmstan.inference.regression.importance import GOOD_ERROR, log_integral, log_posterior
from igmstan.inference.regression.integration import Integrator
from igmstan.inference.regression.population import Population
from igmstan.inference.regression.restrictions import Restrictions
from igmstan.inference.regression.units import Rows, Units, added_up, adder, is_constant_within
from igmstan.inference.two_parameter.integrated import ERROR_PER_CONDITION, Likelihood
from igmstan.models.model import Arrays, TwoParameterModel
from igmstan.options import check_choice, check_whole
from igmstan.selections.data import MAX_N
from .fit import Variables
from .posterior import PRIOR_BINS, PRIOR_DRAWS, PosteriorFit
from .variables import coordinates, posterior_variables
from .wording import structure_facts, structure_methods

if TYPE_CHECKING:
    import xarray as xr

# Above this many evaluations a draw, importance sampling settles for twice the error.
_COSTLY = 500
_NEW_PEOPLE = 128


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class RegressionFit(PosteriorFit):
    """The posterior of a formula's coefficients, spreads and effects."""

    estimator, title = "regression", "Bayesian regression"
    population: Population

    @property
    def design(self) -> Design:
        return self.population.design

    @property
    def formula(self) -> dict[str, str]:
        """What each parameter's logit depends on."""
        return {name: self.design.formula.text(name) for name in self.model.parameters}

    @property
    def shape(self) -> tuple[int, ...]:
        return self.population.shape

    @cached_property
    def units(self) -> Units:
        return Units(self.data, self.design.person)

    @cached_property
    def rows(self) -> Rows:
        return Rows.of(self.units, self.design, self.model.parameters)

    @property
    def theta(self) -> Floats:
        """The logits by chain, draw, unit and parameter."""
        chains = np.arange(self.draw_count).reshape(self.shape)
        return np.stack(
            [np.concatenate([*map(self.logits, self._parts(own, self.units))]) for own in chains]
        )

    def logits(self, draws: Ints) -> Floats:
        some = self.population.at(draws)
        return some.logits(self.rows).astype(some.effects.dtype)

    def log_cells(self, draws: Ints) -> Floats:
        if "log_cells" in self.kept:
            return np.asarray(self.kept["log_cells"][draws])
        return self.population.at(draws).log_cells(self.logits(draws), self.kept)

    # ---- Estimates ----

    def levels(self, *names: str, at: Mapping[str, object] | None = None) -> pd.DataFrame:
        """a, b and c in each combination of the predictors `names`; by default, of each by itself.

        Other predictors are at their centre, or at their value in `at`. A number is shown one SD
        above and below its mean, or at the values that `at` lists for it.
        """
        return self._shown(cells.levels(self.population, self.settings["level"], names, at or {}))

    @property
    def _has_no_answer(self) -> bool:
        return self.has_several_modes and not self.diagnostics.converged

    def _shown(self, table: pd.DataFrame) -> pd.DataFrame:
        """Where the modes have no weights, no point stands for them all."""
        return table.assign(estimate=np.nan) if self._has_no_answer else table

    def contrasts(
        self, *names: str, by: str | Sequence[str] = (), at: Mapping[str, object] | None = None
    ) -> pd.DataFrame:
        """The difference in a and in b between each pair of the cells of `levels`.

        With `by` they are simple effects: one set in each combination of those predictors.
        """
        level = self.settings["level"]
        table = cells.contrasts(self.population, level, names, column_names(by), at or {})
        table.attrs["meanings"] = {**self.model.meanings}
        return self._shown(table)

    def conditions(self) -> pd.DataFrame:
        """`summary()` for each condition, indexed by its label and then by parameter."""
        return self._conditions.copy()

    @cached_property
    def _conditions(self) -> pd.DataFrame:
        return self._shown(self._groups_table("condition", ()))

    def effects(self, grouping: str | None = None) -> pd.DataFrame:
        """For each level of a grouping, such as each participant: a, b, c, and its own effects.

        Predictors that vary within a level are at their centre. `effect_a` and its like are
        departures in logits.
        """
        name, columns = self._grouping(grouping)
        table, level = self._groups_table(name, columns), self.settings["level"]
        own = cells.effects(self.population, self.units, self.rows, columns, level)
        labels = table.index.unique(0)
        both = self._shown(pd.concat([table, own.rename_axis(table.index.names)]))
        return both.iloc[
            np.argsort(labels.get_indexer(both.index.get_level_values(0)), kind="stable")
        ]

    def _grouping(self, name: str | None) -> tuple[str, Names]:
        """By default the participants, or else the first."""
        if not (groupings := self.design.groupings):
            raise InputError("This fit has no grouping term, such as (1 | participant).")
        if name is None or (name not in groupings and self.data.names_people(name)):
            usual = next(iter(groupings)) if name is None else name
            name = self.design.person if self.design.person in groupings else usual
        return name, groupings[check_choice("grouping", name, groupings)]

    def _groups_table(self, name: str, columns: Names) -> pd.DataFrame:
        group, labels = self.units.levels(columns)
        rows = Rows.of(self.units, self.design, self.model.parameters, group)
        level, checked = self.settings["level"], self.method == "nuts"
        return cells.groups(self.population, rows, pd.Index(labels, name=name), level, checked)

    # ---- Evidence ----

    def terms(self, parameter: str | None = None) -> pd.DataFrame:
        """For each fixed term, the Bayes factor of this fit against the same without that term.

        The term is dropped from every parameter, or only from `parameter`. `numerical_error` is
        that of `log_bayes_factor`. One that did not converge is NaN, with a warning.
        """
        choices = self.model.parameters
        tested = choices if parameter is None else [check_choice("parameter", parameter, choices)]
        found = {k: tuple(p for p in v if p in tested) for k, v in self.design.terms.items()}
        if not any(found.values()):
            raise InputError(f"This fit has no fixed term for {' or '.join(tested)}.")
        rows, _ = {}, self.log_marginal_likelihood  # if that is withheld, so is every row
        for term, dropped in ((term, own) for term, own in found.items() if own):
            name, numbers = ":".join(term), [np.nan] * 3
            try:
                factor = self.term_evidence(term, dropped)
                numbers = [factor.value, factor.log, factor.numerical_error]
            except AccuracyError as error:
                issue_warnings([f"{name}: {error}"], [])
            rows[name] = [" and ".join(dropped), *numbers]
        columns = ["parameters", "bayes_factor", "log_bayes_factor", "numerical_error"]
        return pd.DataFrame([*rows.values()], pd.Index([*rows], name="term"), columns)

    def term_evidence(self, term: Names, parameters: Names) -> BayesFactor:
        """One row of `terms`."""
        random = random_stream(self.seed, "term", ":".join(term))
        return term_evidence(self._integrated, term, parameters, random)

    def hypothesis(self, text: str) -> Hypothesis:
        """The evidence for orders and equalities among cells, against no restriction.

        For example "b[age=child] < b[age=adult], a[age=child] = a[age=adult]".
        """
        restrictions = Restrictions(text, self.population.prior)
        self._require_convergence("Bayes factor")
        random = random_stream(self.seed, "hypothesis")
        return weigh(restrictions, self.population, lambda: self._integrated, random)

    @property
    def log_marginal_likelihood(self) -> float:
        """Worked out on first use. One that did not converge raises AccuracyError."""
        return self._integrated.evidence.log

    @property
    def numerical_error(self) -> float:
        """The standard error of `log_marginal_likelihood`."""
        return self._integrated.evidence.error

    def _require_convergence(self, result: str) -> None:
        if not self.diagnostics.converged:
            raise AccuracyError(f"The chains did not converge, so the {result} is withheld.")

    @property
    def _by_condition(self) -> Likelihood | None:
        """Where quadrature can integrate each condition's own parameters out."""
        if self.population.prior.is_plain(self.units) and isinstance(self.model, TwoParameterModel):
            return Likelihood(self.data, self.rows.matrix, self.design_effect)
        return None

    @cached_property
    def _integrated(self) -> Posterior:
        self._require_convergence("marginal likelihood")
        self._require_one_piece("the marginal likelihood")
        random, good_error, unseen = random_stream(self.seed, "evidence"), GOOD_ERROR, 0.0
        if likelihood := self._by_condition:
            log_density = log_posterior(likelihood.total, self.population)
            unseen = ERROR_PER_CONDITION * len(self.data)
        else:
            integrator = Integrator(self.rows.merged(self.design_effect)[0], self.population.prior)
            observed = self.data.effective(self.design_effect)
            constant = self.model.family.log_coefficients(*observed).sum()
            log_density = log_posterior(lambda p: integrator.total(p) + constant, self.population)
            good_error *= 2 if integrator.work > _COSTLY else 1
        found = log_integral(log_density, self.population.packed(), random, good_error)
        evidence = found._replace(error=found.error + unseen)
        return Posterior(self.population, log_density, evidence, good_error)

    def __getstate__(self) -> dict[str, object]:
        """Workers send fits by pickle, which takes no function."""
        return {name: value for name, value in vars(self).items() if name != "_integrated"}

    @cached_property
    def pointwise_log_likelihood(self) -> Floats:
        """By chain, draw and condition, with the condition's own parameters integrated out."""
        if "log_likelihood" in self.kept:
            return self.kept["log_likelihood"]
        if likelihood := self._by_condition:
            # The integrals have fewer digits than single precision holds.
            return likelihood.integrated(self.population).astype("f4")
        observed = self.data.effective(self.design_effect)
        kernels = self._kernels_by(self.units, self.units.condition)
        return np.asarray(kernels + self.model.family.log_coefficients(*observed))

    @property
    def usual_unit(self) -> str | None:
        return self.design.person if self.design.person in self.design.groupings else None

    @property
    def _is_in_one_piece(self) -> bool:
        """Effects are integrated out around a single mode."""
        return not self.has_several_modes or (
            self.diagnostics.converged and not self.design.varying
        )

    @property
    def can_be_ranked(self) -> bool:
        return self.diagnostics.converged and self._is_in_one_piece

    def _require_one_piece(self, result: str) -> None:
        if not self._is_in_one_piece:
            raise AccuracyError(f"The posterior has several modes, so {result} is withheld.")

    def _kernels_by(self, units: Units, group: Ints) -> Floats:
        self._require_one_piece("what leaving a group out needs")
        if self._by_condition and not units.person:
            return super()._kernels_by(units, group)
        rows, into = Rows.of(units, self.design, self.model.parameters).merged(
            self.design_effect, group
        )
        merged = np.empty(len(rows), np.int64)
        merged[into] = group
        integrator = Integrator(rows, self.population.prior, merged)
        return integrator.by_group(self.population).reshape(*self.shape, -1)

    # ---- Predictions ----

    def replicates(self, size: int, seed: int | None = None) -> Iterator[tuple[Floats, Ints]]:
        """A condition that holds several people has the log cells of their mean rates."""
        family, add = self.model.family, adder(self.units.condition)
        for log_cells, counts in self._unit_replicates(self.units, size, seed):
            if len(self.units) > len(self.data):
                expected = family.rates(log_cells) * self.units.n[:, None]
                log_cells = family.log_cells_of(added_up(add, expected) / self.data.n[:, None])
                counts = added_up(add, counts).astype(np.int64)
            yield log_cells, counts

    def _unit_replicates(
        self, units: Units, size: int, seed: int | None, new: Sequence[str] = ()
    ) -> Iterator[tuple[Floats, Ints]]:
        if not new:
            yield from super()._unit_replicates(units, size, seed)
            return
        # What lies within a new level is new too.
        groups = [units.levels(self._grouping(name)[1])[0] for name in new]
        own = (units.levels(each.grouping)[0] for each in self.design.varying)
        spreads = np.array([any(is_constant_within(g, level) for g in groups) for level in own])
        rows, random = Rows.of(units, self.design, self.model.parameters), self._random(seed, "new")
        for draws in self._parts(np.arange(size) * self.draw_count // size, units):
            some = self.population.at(draws).with_new_effects(rows, random, spreads)
            log_cells = some.log_cells(some.logits(rows))
            yield log_cells, self.model.family.draw(units.n, log_cells, self.design_effect, random)

    def _random(self, seed: int | None, purpose: str) -> np.random.Generator:
        return random_stream(self.seed if seed is None else resolve_seed(seed), purpose)

    def new_condition(
        self, n: int, *, moderators: Mapping[str, object] | None = None, seed: int | None = None
    ) -> "xr.Dataset":
        """Draws of a new condition's a, b and c, and of its `counts` in `n` trials like these.

        It has a new level of every grouping. With a participant effect, a, b and c are those of its
        typical person, and each trial is another new person's.
        """
        n, random = check_whole("n", n, 1, MAX_N), self._random(seed, "new condition")
        flat, family = self.population.at(slice(None)), self.model.family
        means, shared, personal = flat.at_new_levels(moderators or {})
        theta = random.normal(means.T, shared.T).T
        log_cells = flat.log_cells(theta)
        if personal.any():
            spread = personal[:, None] * standard_points(theta.shape[1], _NEW_PEOPLE)
            people = theta[:, None] + spread
            log_cells = family.log_cells_of(family.rates(flat.log_cells(people)).mean(axis=1))
        return studies_at(self.model, theta, n, self.design_effect, random, log_cells)

    def new_participant(
        self, n: int, *, moderators: Mapping[str, object] | None = None, seed: int | None = None
    ) -> "xr.Dataset":
        """Draws of a new person's a, b, c and `counts` in `n` trials of a typical condition."""
        n, random = check_whole("n", n, 1, MAX_N), self._random(seed, "new participant")
        flat = self.population.at(slice(None))
        means, _, personal = flat.at_new_levels(moderators or {})
        if not personal.any():
            raise InputError("This fit has no participant effect. Use new_condition.")
        theta = random.normal(means, personal)
        return studies_at(self.model, theta, n, self.design_effect, random, flat.log_cells(theta))

    def expected_moments(self) -> dict[str, tuple[float, float]]:
        z, weights = np.polynomial.hermite_e.hermegauss(21)
        means, shared, _ = self.population.at(slice(None)).at_new_levels(None)
        rates = expit(means[..., None] + shared[..., None] * z)
        first, second = ((rates**power @ weights).mean(0) / weights.sum() for power in (1, 2))
        moments = zip(first.tolist(), np.sqrt(second - first**2).tolist(), strict=True)
        return dict(zip(self.model.parameters, moments, strict=True))

    def prior_histogram(self, name: str) -> tuple[Floats, Floats]:
        population = self.population.prior.draw(PRIOR_DRAWS, random_stream(self.seed, "prior"))
        return np.histogram(population.named()[name], PRIOR_BINS, density=True)

    # ---- Files and print ----

    def to_keep(self) -> Arrays:
        if self.kept:
            return self.kept
        kept, link = dict(self.model.excerpt(self.theta)), self.population.at(slice(None)).link
        if "log_cells" in kept:
            kept["log_cells"] = self.model.relinked(kept["log_cells"], link[:, None])
        return kept

    def _named_draws(self) -> dict[str, Floats]:
        return self.population.named()

    @property
    def _has_pointwise(self) -> bool:
        return self._by_condition is not None

    def _posterior(self, by_condition: bool) -> Variables:
        return posterior_variables(self.population, self.units, self.rows, by_condition)

    def _coordinates(self) -> dict[str, Any]:
        return super()._coordinates() | coordinates(self.population, self.units)

    def tables(self) -> dict[str, pd.DataFrame]:
        tables = super().tables()
        if self.design.terms and not self._has_no_answer:
            main = (levels := self.levels())[levels.index.isin(self.model.main, "parameter")]
            tables["At each level"] = format_table(main)
            tables["Contrasts (medians)"] = format_table(self.contrasts())
        return tables

    def _own_facts(self) -> list[str]:
        structure = structure_facts(self.population.prior, self.settings)
        return [self._interval_facts(), *structure, self._sampling_facts()]

    def _own_methods(self) -> list[str]:
        integrated = ", with each condition's parameters integrated out by quadrature"
        replaced = (
            "Because NUTS chains failed their checks, the population's posterior was drawn by "
            f"adaptive importance sampling{integrated * bool(self.design.varying)} (effective "
            f"sample size {self.diagnostics.ess_bulk:,.0f})."
        )
        medians = self.design.varying and self.settings.get("spread_estimate") == "median"
        medians = medians and self.model.uses_map
        structure = structure_methods(self.population.prior, self.settings)
        if self._has_no_answer:
            several = "The posterior had several modes, which NUTS chains did not weight."
            return [*structure, several, "We therefore give no estimates."]
        return [
            *structure,
            self._sampling_methods() if self.method == "nuts" else replaced,
            self._estimate_methods(", and medians for the standard deviations" * bool(medians)),
        ]


class HierarchicalFit(RegressionFit):
    """A regression whose formula `fit_hierarchical` chose."""

    estimator, title = "hierarchical", "Hierarchical Bayesian fit"

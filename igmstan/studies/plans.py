"""The studies that a design analysis plans: who does what, what is true, and what is tested."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from igmstan._support.arrays import Floats, Ints
from igmstan._support.messages import issue_warnings
from igmstan._support.seeds import random_stream
from igmstan._support.text import numbered
from igmstan.batch.questions import term_in
from igmstan.errors import InputError
from igmstan.estimators.choice import make_estimator, options_of
from igmstan.estimators.regression import SCALES
from igmstan.fits.methods import in_words
from igmstan.fits.regression import RegressionFit
from igmstan.inference.regression.design import Design, Factor
from igmstan.inference.regression.formula import parse_formula
from igmstan.inference.regression.population import Population, PopulationPrior
from igmstan.inference.regression.restrictions import Restrictions
from igmstan.inference.regression.units import Units, first_of, is_constant_within
from igmstan.models.information_gain import InformationGain
from igmstan.models.model import Model
from igmstan.options import check_whole
from igmstan.selections.data import Selections
from .simulated import model_options
from .trials import Trials, blank_layout, check_total, loadings_for

_PILOT_STUDIES, _PILOT_TRIALS = 40, 2000
_NOTABLE_EFFECT = 1.1
_UNSIMULATED = (
    "The fit has a design effect of {:.2f}, and simulated patterns vary only as its formula says. "
    "If people differ in ways that the formula leaves out, this plan asks for too few of them."
)


class Plan(ABC):
    """A kind of study.

    Attributes:
        population: the draws that a study's truth is one of.
        options: for its analysis.
        samples: whether that needs chains.
        cells: how many sets of n people, or groups, it has.
        truth, unit: as in `DesignAnalysis`.
        design_effect: of a trial's four choices, unless the user gives another.
    """

    population: Population
    options: dict[str, Any]
    samples: bool
    cells: int
    truth: str
    unit: str
    design_effect = 1.0

    @property
    def model(self) -> Model:
        return self.population.model

    @abstractmethod
    def layout(self, n: int, random: np.random.Generator) -> Selections:
        """One study's trials, without answers."""

    def drawn(self, n: int, random: np.random.Generator) -> tuple[Trials, Floats]:
        """One study's trials, and their true log cells."""
        trials = Trials(self.layout(n, random), self.population.prior)
        truth = self.population.at(random.integers(np.prod(self.population.shape), size=1))
        return trials, trials.log_cells(truth, random)


def simulate_studies(
    plan: Plan, sizes: Ints, design_effect: float | None, seed: int
) -> Iterator[Selections]:
    """A study for each of `sizes`."""
    random, smallest = random_stream(seed, "design"), check_whole("n", sizes.min(), 2, 1_000_000)
    check_total(int(sizes.sum()) * plan.layout(2, random).trials // 2)
    pilots = [plan.drawn(smallest, random) for _ in range(_PILOT_STUDIES)]
    if plan.samples:
        # What no study of these sizes could be fitted with is refused now, by name.
        own = {k: v for k, v in plan.options.items() if k in options_of("regression", {})}
        for layout in (pilots[0][0].layout, plan.layout(int(sizes.max()), random)):
            make_estimator("regression", own).prior(layout)
    log_cells = np.vstack([random.choice(own, _PILOT_TRIALS) for _, own in pilots])
    loadings = loadings_for(design_effect or plan.design_effect, log_cells, plan.model, random)
    for n in sizes.tolist():
        trials, log_cells = plan.drawn(n, random)
        yield trials.answered(log_cells, random, loadings)


class Groups(Plan):
    """Groups at known logits, around which people vary. A person departs alike in every group.

    Only the information gain model has `compare_groups`. Any other tests the term `group`.
    """

    def __init__(
        self, model: Model, theta: Floats, trials: int, spreads: Sequence[float], within: bool
    ) -> None:
        if len(theta) < 2:
            raise InputError(f"Give {in_words(model.main)} for each of two or more groups.")
        if not isinstance(within, bool | np.bool_):
            raise InputError(f"within is {within!r}, but must be True or False.")
        sigma, is_compared = np.array([spreads], float), isinstance(model, InformationGain)
        self.theta, self.cells, self.within = theta, len(theta), bool(within)
        self.samples = self.within or not is_compared
        self.trials = check_whole("trials", trials, 1, 10_000)
        self.is_of_counts = trials == 1 and not self.samples and not sigma.any()
        differ = "both_differ" if is_compared else "the groups differ"
        self.truth = differ if np.ptp(theta, axis=0).any() else "same"
        self.unit = "in all" if within else "a group"

        text, group = "group + (1 | participant)", Factor("group", numbered(len(theta)), 1)
        design = Design(parse_formula(text, model.parameters), {"group": group}, "participant")
        matrix = design.matrix(design.code({"group": group.levels}), len(theta))
        coefficients, none = np.linalg.solve(matrix, theta).T[None].astype(float), np.empty((1, 0))
        prior = PopulationPrior(model, design, 1)
        self.population = Population(prior, coefficients, sigma, none, none)
        self.options = model_options(model)
        if self.samples:  # as `compare_groups` has it
            formula = text if within or trials > 1 else "group"
            self.options |= {"formula": formula, "factors": "group", "term": "group"}

    def layout(self, n: int, random: np.random.Generator) -> Selections:
        group, person, _ = np.indices((self.cells, n, self.trials)).reshape(3, -1)
        labels, person = numbered(self.cells), person if self.within else group * n + person
        return blank_layout(labels, pd.DataFrame({"group": labels}), group, person, "participant")


class LikeFit(Plan):
    """Each new person takes the place of one in an earlier study, and does the same trials."""

    samples = True

    def __init__(self, fit: RegressionFit, question: dict[str, str]) -> None:
        _check_fit(fit, question)
        data, design = fit.data, fit.design
        self.population = fit.population
        if not fit.model.family.multinomial:
            self.design_effect = fit.design_effect
        elif fit.design_effect > _NOTABLE_EFFECT:
            issue_warnings([], [_UNSIMULATED.format(fit.design_effect)])
        self.truth = question.get("hypothesis") or f"the term {question['term']}"
        self.labels, self.name = np.array(data.distinct_labels), design.person or ""
        columns = {k: data.column(k) for k in design.formula.columns if k != design.person}
        self.columns = pd.DataFrame(columns, index=range(len(data)))

        # With no participant effect, a condition stands for as many people as it had.
        units = Units(data, design.person)
        who = units.who if design.person else units.condition
        self.weights = np.ones(who.max() + 1) if design.person else data.n.astype(float)
        rows = np.split(np.argsort(who, kind="stable"), np.cumsum(np.bincount(who))[:-1])
        self.conditions = [
            units.condition[r].repeat(units.n[r] if design.person else 1) for r in rows
        ]
        factors = [k for k, v in design.predictors.items() if isinstance(v, Factor)]
        between = tuple(k for k in factors if is_constant_within(units.levels((k,))[0], who))
        cell = units.levels(between)[0][first_of(who)] if between else np.zeros(len(rows))
        self.people = [np.flatnonzero(cell == each) for each in np.unique(cell)]
        self.cells, self.unit = len(self.people), "a cell" if between else "in all"

        kinds = {*design.kinds, *["sigma"] * bool(design.varying)}
        scales = [name for name in SCALES if name.removesuffix("_scale") in kinds]
        self.options = model_options(fit.model) | {k: fit.settings[k] for k in ("level", *scales)}
        self.options |= {"link": "free"} if fit.population.prior.free_link else {}
        self.options |= {"formula": fit.formula, "factors": factors, **question}

    def layout(self, n: int, random: np.random.Generator) -> Selections:
        chosen = []
        for people in self.people:
            # Evenly spaced through a shuffled list, so that each is copied about equally often.
            ends = np.cumsum(self.weights[people := random.permutation(people)])
            spaced = (np.arange(n) + random.random()) / n * ends[-1]
            chosen += [self.conditions[k] for k in people[ends.searchsorted(spaced)]]
        person = np.arange(len(chosen)).repeat([len(own) for own in chosen])
        used, condition = np.unique(np.concatenate(chosen), return_inverse=True)
        columns = self.columns.iloc[used].reset_index(drop=True)
        return blank_layout(self.labels[used].tolist(), columns, condition, person, self.name)


def _check_fit(fit: object, question: dict[str, str]) -> None:
    if not isinstance(fit, RegressionFit):
        raise InputError("A study is planned from a fit of fit_regression or fit_hierarchical.")
    if not fit.diagnostics.converged:
        raise InputError("The fit's chains did not converge, so no study can be planned from it.")
    design = fit.design
    if design.person in design.predictors or (fit.data.repeated and not design.person):
        raise InputError(
            "People gave several trials, and this fit does not say how new people would differ. "
            "Fit a formula with (1 | participant), and plan from that."
        )
    if not question:
        raise InputError("Name what the study is to test: a `term` or a `hypothesis`.")
    if "term" in question:
        term_in(design.formula, question["term"])
    else:
        Restrictions(question["hypothesis"], fit.population.prior)

"""Simulates single trials, so that a study keeps its people and how their choices go together."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit, ndtri

from igmstan._support.arrays import Bools, Floats, Ints
from igmstan._support.text import numbered
from igmstan.errors import InputError
from igmstan.inference.design_effect import basis_at_estimate, largest_ratio
from igmstan.inference.regression.population import Population, PopulationPrior
from igmstan.inference.regression.units import Rows, Units
from igmstan.models.model import Model
from igmstan.options import check_whole
from igmstan.selections.cards import CARDS_IN_PATTERN, Participants
from igmstan.selections.data import Selections

DATASET = "dataset"
_BITS = np.array([8, 4, 2, 1])
_INDEPENDENT = np.zeros(4)


def check_total(trials: int) -> None:
    """All of a study's data sets are held at once."""
    check_whole("The number of trials to simulate", trials, 1, 50_000_000)


def with_answers(
    labels: Sequence[str], columns: pd.DataFrame, condition: Ints, pattern: Ints
) -> Selections:
    """From each trial's condition and answer."""
    patterns = np.bincount(16 * condition + pattern, minlength=16 * len(labels)).reshape(-1, 16)
    counts, n = patterns @ CARDS_IN_PATTERN, patterns.sum(axis=1)
    return Selections(counts, n, tuple(labels), columns, patterns, "trials")


def blank_layout(
    labels: Sequence[str], columns: pd.DataFrame, condition: Ints, person: Ints, name: str
) -> Selections:
    """Trials with no answers yet. People are numbered from 0, and `name` stands for them."""
    data = with_answers(labels, columns, condition, none := np.zeros_like(person))
    who = Participants.of(condition, person, none, none + 1, numbered(int(person.max()) + 1), name)
    return replace(data, participants=who, grouped_by=())


class Trials:
    """The trials of arranged data under a design, without their answers."""

    def __init__(self, layout: Selections, prior: PopulationPrior) -> None:
        design, self.family = prior.design, prior.model.family
        self.layout, self.design, self.units = layout, design, Units(layout, design.person)
        # Each person in each condition, whether or not the design tells people apart.
        self.finest = finest = Units(layout, "participant")
        self.trial = np.arange(len(finest)).repeat(finest.n)
        self.unit = self.trial if design.person else finest.condition[self.trial]

    def log_cells(self, truth: Population, random: np.random.Generator) -> Floats:
        """Of each trial, at one draw, with new levels of every grouping."""
        rows = Rows.of(self.units, self.design, truth.model.parameters)
        truth = truth.with_new_effects(rows, random)
        return np.asarray(truth.log_cells(truth.logits(rows))[0, self.unit], float)

    def answered(
        self, log_cells: Floats, random: np.random.Generator, loadings: Floats = _INDEPENDENT
    ) -> Selections:
        """With the columns that the formula uses. `loadings` come from `loadings_for`."""
        layout, condition = self.layout, self.finest.condition[self.trial]
        if self.family.multinomial:
            pattern = self.family.draw(1, log_cells, 1, random).argmax(axis=1)
        else:
            noise = random.standard_normal((len(log_cells), 5))
            pattern = _choices(ndtri(expit(log_cells)), noise, loadings) @ _BITS
        names = [name for name in self.design.formula.columns if name != self.design.person]
        columns = pd.DataFrame({k: layout.column(k) for k in names}, index=range(len(layout)))
        data = with_answers(layout.labels, columns, condition, pattern)
        if who := layout.participants:
            person, once = self.finest.who[self.trial], np.ones_like(pattern)
            name = self.design.person or who.column
            who = Participants.of(condition, person, pattern, once, who.names, name)
        return replace(data, participants=who, grouped_by=None if layout.grouped_by is None else ())


def _choices(thresholds: Floats, noise: Floats, loadings: Floats) -> Bools:
    """One normal factor that a trial's cards share ties them together, and leaves their rates."""
    latent = noise[:, 4:] * loadings + noise[:, :4] * np.sqrt(1 - loadings**2)
    return np.asarray(latent < thresholds)


def loadings_for(
    design_effect: float, log_odds: Floats, model: Model, random: np.random.Generator
) -> Floats:
    """The weakest equal ties between the cards that give trials like these their design effect."""
    if design_effect == 1:
        return _INDEPENDENT
    if model.family.multinomial:
        raise InputError(
            f"The {model.title} already says how a trial's four choices go together, so leave "
            "design_effect out. For differences between people, give spreads such as "
            f"sigma_{model.parameters[0]}."
        )
    rates, noise = expit(log_odds), random.standard_normal((len(log_odds), 5))
    thresholds = ndtri(rates)
    patterns = np.bincount(_choices(thresholds, noise, _INDEPENDENT) @ _BITS, minlength=16)
    basis = basis_at_estimate(patterns[None], model)

    def effect(loadings: Floats) -> float:
        correlation = np.corrcoef((_choices(thresholds, noise, loadings) - rates).T)
        return float(largest_ratio(basis.swapaxes(1, 2) @ correlation @ basis, None)[0])

    signs = max(2.0 * CARDS_IN_PATTERN[8:] - 1, key=effect)
    if (most := effect(signs)) < design_effect:
        raise InputError(
            f"A design effect of {design_effect:.3g} is more than one trial's four choices can "
            f"give here ({most:.3g}). The rest must come from differences between people: give "
            f"{' and '.join(f'sigma_{name}' for name in model.parameters)}, or fit a formula with "
            "their slopes. Or give a smaller design_effect."
        )
    if effect(_INDEPENDENT) >= design_effect:
        return _INDEPENDENT
    return np.asarray(
        signs * brentq(lambda size: effect(size * signs) - design_effect, 0, 1, xtol=1e-3)
    )


def stacked(studies: Sequence[Selections]) -> Selections:
    """Simulated studies as one long table for a batch, numbered from 1 in the column `dataset`."""
    first, sizes = studies[0], [len(each) for each in studies]
    columns = pd.concat([each.columns for each in studies], ignore_index=True)
    if DATASET in (str(name).casefold() for name in columns):
        raise InputError(f"A study numbers its own data sets, so rename the column {DATASET!r}.")
    columns[DATASET] = np.arange(1, len(studies) + 1).repeat(sizes)
    who = None
    if people := [each.participants for each in studies if each.participants]:
        places, parts = dict[str, int](), []
        for start, own in zip(np.cumsum(sizes) - sizes, people, strict=True):
            person = np.array([places.setdefault(name, len(places)) for name in own.names])
            parts.append([start + own.condition, person[own.person], own.pattern, own.times])
        condition, person, pattern, times = np.hstack(parts)
        who = Participants(condition, person, pattern, times, tuple(places), people[0].column)
    counts, n, patterns = (
        np.concatenate([getattr(each, name) for each in studies])
        for name in ("counts", "n", "patterns")
    )
    labels = tuple(label for each in studies for label in each.labels)
    return Selections(counts, n, labels, columns, patterns, "trials", (), who, first.grouped_by)

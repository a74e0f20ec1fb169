"""Several models and their data, on one scale: the 16 patterns if the data have them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from igmstan._support.arrays import Floats
from igmstan._support.files import current_versions
from igmstan._support.messages import issue_warnings
from igmstan._support.text import count_of, listing
from igmstan.errors import InputError
from igmstan.fits.fit import Fit
from igmstan.fits.methods import dependence_methods, in_words, link_methods, paragraph
from igmstan.fits.wording import prior_in_words
from igmstan.inference.design_effect import is_estimated
from igmstan.inference.regression.units import adder
from igmstan.models import DEFAULT_MODEL, resolve_model
from igmstan.models.families import CARD_COUNTS, MULTINOMIAL, Family
from igmstan.models.model import Model
from igmstan.options import Link
from igmstan.selections.cards import CARDS_IN_PATTERN
from igmstan.selections.data import Selections

Models = Sequence[str | Model] | Mapping[str, str | Model]
_EXPECTING_DRAWS = 1000


def labelled_models(models: Models, epsilon: float, link: Link) -> dict[str, Model]:
    """A user's `models`. Only the information gain model gets `epsilon` and `link`."""
    several = np.iterable(models) and not isinstance(models, str)
    given = [*(models.values() if isinstance(models, Mapping) else models)] if several else []
    if len(given) < 2:
        raise InputError(
            "Give two or more models, as in ['information_gain', 'inference_guessing'] or "
            "{'full': 'inference_guessing', 'mine': my_tree}."
        )
    found = [
        resolve_model(each, epsilon, link) if each == DEFAULT_MODEL else resolve_model(each)
        for each in given
    ]
    labels = [*map(str, models)] if isinstance(models, Mapping) else [m.name for m in found]
    if twice := [label for label in labels if labels.count(label) > 1]:
        raise InputError(
            f"Two models are called {listing(twice[:1])}. Give each its own label, as in "
            "{'full': first, 'restricted': second}."
        )
    return dict(zip(labels, found, strict=True))


def cell_rates(model: Model, log_cells: Floats, family: Family) -> Floats:
    """Of `family`'s cells. For patterns, a card model takes the four choices as independent."""
    if model.family.multinomial == family.multinomial:
        return family.rates(log_cells)
    return np.exp(model.family.log_kernel(CARDS_IN_PATTERN, np.ones(16), log_cells[..., None, :]))


def expected_counts(fit: Fit, family: Family) -> Floats:
    """By condition and cell of `family`, averaged over the fit's draws."""
    size, units = min(fit.draw_count, _EXPECTING_DRAWS), fit.units
    parts = fit._parts(np.arange(size) * fit.draw_count // size, units)
    rates = sum(cell_rates(fit.model, fit.log_cells(part), family).sum(axis=0) for part in parts)
    return np.asarray(adder(units.condition) @ (units.n[:, None] * rates / size))


@dataclass
class Contest:
    """What both kinds of comparison share.

    Attributes:
        data: PatternCounts, unless the source had only card counts.
        given: the user's design effect, or None. `design_effect` is the one that all models get.
        expected: by model, each condition's expected count of each of the data's cells.
    """

    models: dict[str, Model]
    data: Selections
    given: float | None
    design_effect: float = 1.0
    expected: dict[str, Floats] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=lambda: dict(current_versions()))

    @property
    def family(self) -> Family:
        return CARD_COUNTS if self.data.patterns is None else MULTINOMIAL

    def shift(self, model: Model) -> Floats:
        """What takes each condition's log likelihood from the model's cells to the data's.

        A card model has the same kernel on the patterns, so only the coefficients change.
        """
        common, own = (
            d.effective(self.design_effect) for d in (self.data, model.observed(self.data))
        )
        return self.family.log_coefficients(*common) - model.family.log_coefficients(*own)

    def warn(self, convergence: Sequence[str] = (), others: Sequence[str] = ()) -> None:
        """Issue warnings, and keep them for the report."""
        self.warnings += [*convergence, *others]
        issue_warnings(convergence, others)

    def methods(self, *own: str, person_effect: bool = False) -> str:
        """The paragraph for a paper, around the sentences that say what was computed."""
        data, models = self.data, self.models.values()
        trials = f", who gave {count_of(data.trials, 'trial')}" * data.repeated
        cells = "the 16 answer patterns" if self.family.multinomial else "the four cards"
        card_models = any(model.family.multinomial < self.family.multinomial for model in models)
        estimated = is_estimated(data, self.given)
        return paragraph([
            f"We compared {len(models)} models on the counts of {cells} in "
            f"{count_of(len(data), 'condition')} with {count_of(data.people, 'participant')}"
            f"{trials}, using igmstan {self.versions['igmstan']}: "
            f"{in_words(_described(*each) for each in self.models.items())}.",
            *dict.fromkeys(map(link_methods, models)),
            "A model of the cards gave each pattern the product of its four choices' probabilities."
            * card_models,
            dependence_methods(
                data, self.design_effect, estimated=estimated, person_effect=person_effect
            ),
            *own,
        ])  # fmt: skip

    def pooled_priors(self) -> str:
        each = (f"{prior_in_words('uniform', v)} for {k}" for k, v in self.models.items())
        return f"We used {'; '.join(each)}."

    def record(self, methods: str) -> dict[str, Any]:
        """A result's `attrs`. They are plain text and numbers, which pandas can copy and save."""
        return {
            "design_effect": self.design_effect,
            "data": self.data.describe(),
            "fingerprint": self.data.fingerprint,
            "methods": methods,
            "notes": list(self.data.notes),
            "warnings": self.warnings,
            "versions": self.versions,
            "conditions": self.data.distinct_labels,
            "cells": [*self.data.cells],
            "observed": self.data.counts.tolist(),
            "expected": {label: counts.tolist() for label, counts in self.expected.items()},
            "trials": self.data.n.tolist(),
        }


def is_comparison(table: pd.DataFrame) -> bool:
    """Whether these are rows from `compare_models` that still have its record."""
    return bool(len(table)) and "model" in table.index.names and "expected" in table.attrs


def _described(label: str, model: Model) -> str:
    """Its label stands in the tables, so the paragraph has it too."""
    restrictions = getattr(model, "restrictions", ())
    details = [label, model.fixed, ", ".join(restrictions), model.citation]
    return f"the {model.title} ({'; '.join(filter(None, details))})"

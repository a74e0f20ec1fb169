"""What every fit can do."""

import html
import math
import os
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from igmstan._support.arrays import Floats, Ints
from igmstan._support.files import current_versions
from igmstan._support.seeds import random_stream, resolve_seed
from igmstan._support.text import column_names, format_table
from igmstan.errors import InputError
from igmstan.inference.regression.units import Units, added_up, adder
from igmstan.models.model import Arrays, Model
from igmstan.options import check_whole
from igmstan.selections.data import Selections
from .methods import (
    dependence_methods,
    independent_units,
    link_methods,
    misfit_methods,
    model_methods,
    paragraph,
    pooling_methods,
)

if TYPE_CHECKING:
    import xarray as xr

# Sizes in draws × conditions: the most to hold at once by default, and a part to work on.
_MOST_REPLICATED, _PART = 40_000_000, 500_000
BY_DRAW = ("chain", "draw")
Variables = dict[str, tuple[tuple[str, ...], np.ndarray]]


def stored_result(name: str) -> Any:
    """One of a fit's `results`, as an attribute."""
    return property(lambda fit: fit.results[name])


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Fit(ABC):
    """A fitted model: what every estimator returns.

    Attributes:
        data: the conditions as they were given.
        settings: the options that produced the result.
        seed: the seed that was given or drawn. Passing it again repeats the fit.
        results: single numbers and flags, named as in the table of `fit_many`.
        warnings: what to know before reporting the numbers.
        notes: what was done that you did not ask for, such as a rerun.
        kept: arrays that would otherwise need CmdStan, or a user's function.
    """

    estimator: ClassVar[str]
    title: ClassVar[str]
    model: Model
    data: Selections
    settings: dict[str, Any]
    seed: int
    estimates: pd.DataFrame
    results: dict[str, Any]
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    versions: dict[str, str] = field(default_factory=lambda: dict(current_versions()))
    kept: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def design_effect(self) -> float:
        """What the counts and n were divided by, since answers go together. 1 in the paper."""
        return float(self.settings.get("design_effect", 1))

    @property
    def design_effect_estimated(self) -> bool:
        """Whether it came from the data."""
        return bool(self.settings.get("design_effect_estimated"))

    @property
    def pools(self) -> bool:
        """Whether several conditions were added up."""
        return False

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The chains, and the draws in each. A maximum is one draw."""

    @property
    def draw_count(self) -> int:
        return math.prod(self.shape)

    @abstractmethod
    def logits(self, draws: Ints) -> Floats:
        """The model's logits at some draws, by draw, unit and parameter."""

    @cached_property
    def units(self) -> Units:
        """The rows that have logits. A pooled fit gives them all the same."""
        return Units(self.data)

    @property
    def complaints(self) -> tuple[str, ...]:
        """Those of `warnings` that say that the numbers cannot be trusted."""
        return ()

    @property
    def own_p_value(self) -> float | None:
        """Of the fit to the totals, if the estimator has a better test than its replicates."""
        return None

    def summary(self) -> pd.DataFrame:
        """A row for each parameter: estimate, lower, upper, sd, and what else applies."""
        return self.estimates.rename_axis("parameter").copy()

    def statistics(self) -> dict[str, object]:
        """The fit's single numbers, such as its log likelihood, by name."""
        return {**self.results, "design_effect": self.design_effect}

    def row(self) -> dict[str, Any]:
        """The fit as a row of a batch's table."""
        table = self.estimates.filter(["estimate", "lower", "upper", "sd", "mean"])
        numbers = {
            f"{name}_{statistic}".removesuffix("_estimate"): value
            for name, values in table.to_dict("index").items()
            for statistic, value in values.items()
        }
        return numbers | self.results | {"warnings": " ".join([*self.warnings, *self.notes])}

    def expected_moments(self) -> dict[str, tuple[float, float]]:
        """The mean and SD of each parameter that this fit expects of a new condition."""
        centre = self.estimates["mean" if "mean" in self.estimates else "estimate"]
        return {k: (centre[k], self.estimates["sd"][k]) for k in self.model.parameters}

    def log_cells(self, draws: Ints) -> Floats:
        """The model's log cells at some draws, by draw, unit and cell."""
        if "log_cells" in self.kept:
            return np.asarray(self.kept["log_cells"][draws])
        return self.model.log_cells(self.logits(draws), self.kept)

    @property
    def replicate_count(self) -> int:
        """One for each draw, or 4,000 at a maximum; fewer if very many conditions were pooled."""
        size = self.draw_count if self.draw_count > 1 else 4000
        return min(size, _MOST_REPLICATED // len(self.data)) if self.pools else size

    def replicates(self, size: int, seed: int | None = None) -> Iterator[tuple[Floats, Ints]]:
        """Yield evenly spaced draws' log cells with their replicated counts, a part at a time."""
        return self._unit_replicates(self.units, size, seed)

    def _unit_replicates(
        self, units: Units, size: int, seed: int | None, new: Sequence[str] = ()
    ) -> Iterator[tuple[Floats, Ints]]:
        """`units` are the fit's own, or those of each person within its conditions."""
        if new:
            raise InputError("This fit has no grouping term, so it has no new levels to draw.")
        seed = self.seed if seed is None else resolve_seed(seed)
        random = random_stream(seed, "predictive", self.data.counts_key)
        for part in self._parts(np.arange(size) * self.draw_count // size, units):
            cells = self._log_cells_in(units, part)
            yield cells, self.model.family.draw(units.n, cells, self.design_effect, random)

    def _log_cells_in(self, units: Units, draws: Ints) -> Floats:
        cells = self.log_cells(draws)
        return cells if cells.shape[1] in (1, len(units)) else cells[:, units.condition]

    @staticmethod
    def _parts(draws: Ints, units: Units) -> list[Ints]:
        return np.array_split(draws, min(-(-len(draws) * len(units) // _PART), len(draws)))

    def grouped(self, by: str | None) -> tuple[Units, Ints, list[str]]:
        """Units that are fine enough for a column, their levels in it, and the levels' names.

        With None the levels are the conditions.
        """
        units = self.units
        if by is not None and self.data.names_people(by):
            units = units if units.person else Units(self.data, by)
            by = units.person
        return units, *units.levels(() if by is None else (by,))

    def refitted(self, log_cells: Floats, replicated: Ints) -> Floats:
        """The log cells to compare replicates with: for draws, those that they came from."""
        return log_cells

    def _replicated(self, size: int, seed: int | None, dtype: type) -> Ints:
        rows = (row for _, part in self.replicates(size, seed) for row in part)
        return np.fromiter(rows, (dtype, self.data.counts.shape), size)

    def predictive(
        self,
        draws: int | None = None,
        *,
        by: str | None = None,
        new: str | Sequence[str] = (),
        seed: int | None = None,
    ) -> "xr.DataArray":
        """Replicated counts by draw, condition and card.

        By default there is one replicate for each posterior draw (4,000 at the estimate for
        maximum likelihood), and every call returns the same ones. Their variance is that of
        independent trials times the design effect.

        `by` adds them up by a column, or by "participant", in place of the conditions. `new` names
        groupings, such as "participant", that get new levels in place of the observed ones.
        """
        import xarray as xr

        size, (units, group, labels) = self.replicate_count, self.grouped(by)
        if draws is not None:
            size = check_whole("draws", draws, 1, max(100_000_000 // len(labels), size))
        parts = (
            counts for _, counts in self._unit_replicates(units, size, seed, column_names(new))
        )
        add, kind = adder(group), self.data.cell_kind
        rows = (
            row
            for part in parts
            for row in (part if by is None and len(units) == len(labels) else added_up(add, part))
        )
        counts = np.fromiter(rows, (np.int64, (len(labels), len(self.data.cells))), size)
        place = "level" if by in ("draw", kind) else by or "condition"
        coords = {place: labels, kind: [*self.data.cells]}
        return xr.DataArray(counts, coords, ("draw", *coords), name="counts")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a netCDF file that `load_fit` and ArviZ open. It appears whole or not at all."""
        from .storage import save_fit

        save_fit(self, path)

    @abstractmethod
    def to_keep(self) -> Arrays:
        """What a loaded fit will have as `kept`."""

    def _coordinates(self) -> dict[str, Any]:
        by_draw = dict(zip(BY_DRAW, map(np.arange, self.shape), strict=True))
        cells = {self.data.cell_kind: [*self.data.cells]}
        return {**by_draw, "condition": self.data.distinct_labels, **cells}

    def _groups_of_draws(self, by_condition: bool) -> dict[str, Variables]:
        return {}

    def data_tree(self, *, by_condition: bool) -> "xr.DataTree":
        """ArviZ's groups. `by_condition` adds each condition's draws, which may be large."""
        import xarray as xr

        groups, coords = self._groups_of_draws(by_condition), self._coordinates()
        groups["observed_data"] = {"counts": (("condition", self.data.cell_kind), self.data.counts)}
        groups["constant_data"] = {"n": (("condition",), self.data.n)}
        made = {name: xr.Dataset(variables) for name, variables in groups.items() if variables}
        return xr.DataTree.from_dict(
            {k: v.assign_coords({dim: coords[str(dim)] for dim in v.dims}) for k, v in made.items()}
        )

    @abstractmethod
    def _own_facts(self) -> list[str]: ...

    @abstractmethod
    def _own_methods(self) -> list[str]: ...

    def methods(self) -> str:
        """A paragraph for a paper's methods section, built from what was really run."""
        settings, link = self.settings, None
        if settings.get("link") == "free":
            link = self.estimates.loc[["intercept", "slope"]]
        sentences = [
            *model_methods(self.model, self.data, self.versions["igmstan"]),
            link_methods(self.model, link, settings.get("level")),
            pooling_methods(self.results.get("heterogeneity_p_value")) * self.pools,
            dependence_methods(
                self.data,
                self.design_effect,
                estimated=self.design_effect_estimated,
                person_effect=bool(getattr(self, "usual_unit", None)),
            ),
            *self._own_methods(),
            misfit_methods(self.warnings),
        ]
        return paragraph(sentences)

    @property
    def _units(self) -> str:
        return independent_units(self.data)

    def facts(self) -> list[str]:
        """Lines to print below the table."""
        unit = "answer" if self.data.cell_kind == "pattern" else "choice"
        source = "as given" if self.design_effect > 1 else f"every {unit} is taken as independent"
        if self.design_effect_estimated:
            source = f"estimated from how {self.data.what_goes_together} go together"
        effect = f"Design effect {self.design_effect:.3g}: {source}."
        return [*self._own_facts(), effect, *self.model.facts]

    def tables(self) -> dict[str, pd.DataFrame]:
        """The formatted summary, whose title is empty, and any further tables by theirs."""
        return {"": format_table(self.estimates)}

    def heading(self) -> str:
        """The estimator and the data, in a line."""
        return f"{self.title}: {self.data.describe()}, {self.model.fixed or self.model.title}"

    def remarks(self) -> list[str]:
        """The notes, the data's among them, and the warnings, each marked as such."""
        notes = (f"Note: {note}" for note in (*self.data.notes, *self.notes))
        return [*notes, *(f"Warning: {warning}" for warning in self.warnings)]

    def results_text(self) -> str:
        """The printed result, without its notes and warnings."""
        tables = (f"{k}\n{table.to_string()}".lstrip("\n") for k, table in self.tables().items())
        own = self.model.facts
        facts = (
            textwrap.fill(v, 96, subsequent_indent="  ") if v in own else v for v in self.facts()
        )
        return "\n\n".join([self.heading(), *tables, "\n".join(facts)])

    def __repr__(self) -> str:
        remarks = (textwrap.fill(text, 96, subsequent_indent="  ") for text in self.remarks())
        return "\n".join([self.results_text(), *remarks])

    def _repr_html_(self) -> str:
        lines = "".join(f"<p>{html.escape(line)}</p>" for line in self.facts() + self.remarks())
        table = "".join(f"<p>{k}</p>{own.to_html(border=0)}" for k, own in self.tables().items())
        heading = f"<p><b>{html.escape(self.heading())}</b></p>"
        # The classes stop a notebook from typesetting a label that holds dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{heading}{table}{lines}</div>'


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PooledFit(Fit):
    """All conditions share `theta`, which is by chain, draw, a single unit and parameter."""

    theta: Floats

    @property
    def pools(self) -> bool:
        return len(self.data) > 1

    @property
    def shape(self) -> tuple[int, ...]:
        return self.theta.shape[:2]

    def logits(self, draws: Ints) -> Floats:
        return self.theta.reshape(-1, *self.theta.shape[2:])[draws]

    def to_keep(self) -> Arrays:
        return self.kept or self.model.excerpt(self.theta)

"""What every fit can do."""

import html
import os
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from igmstan._support.arrays import Floats, Ints
from igmstan._support.files import current_versions
from igmstan._support.seeds import random_stream, resolve_seed
from igmstan._support.text import count_of, format_table
from igmstan.models.model import Arrays, Model
from igmstan.options import check_whole
from igmstan.selections.data import Selections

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
        theta: the model's logits by chain, draw, unit and parameter. A pooled fit has one unit,
            and a maximum has one draw.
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
    theta: Floats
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
        return len(self.data) > int(self.theta.shape[2])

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
            return self.kept["log_cells"][draws]
        return self.model.log_cells(self.theta.reshape(-1, *self.theta.shape[2:])[draws], self.kept)

    @property
    def replicate_count(self) -> int:
        """One for each draw, or 4,000 at a maximum; fewer if very many conditions were pooled."""
        draws = self.theta[:, :, 0, 0].size
        size = draws if draws > 1 else 4000
        return min(size, _MOST_REPLICATED // len(self.data)) if self.pools else size

    def replicates(self, size: int, seed: int | None = None) -> Iterator[tuple[Floats, Ints]]:
        """Yield evenly spaced draws' log cells with their replicated counts, a part at a time."""
        chosen = np.arange(size) * self.theta[:, :, 0, 0].size // size
        seed = self.seed if seed is None else resolve_seed(seed)
        random = random_stream(seed, "predictive", self.data.counts_key)
        for part in np.array_split(chosen, min(-(-size * len(self.data) // _PART), size)):
            cells = self.log_cells(part)
            yield cells, self.model.family.draw(self.data.n, cells, self.design_effect, random)

    def refitted(self, log_cells: Floats, replicated: Ints) -> Floats:
        """The log cells to compare replicates with: for draws, those that they came from."""
        return log_cells

    def _replicated(self, size: int, seed: int | None, dtype: type) -> Ints:
        rows = (row for _, part in self.replicates(size, seed) for row in part)
        return np.fromiter(rows, (dtype, self.data.counts.shape), size)

    def predictive(self, draws: int | None = None, *, seed: int | None = None) -> "xr.DataArray":
        """Replicated counts by draw, condition and card.

        By default there is one replicate for each posterior draw (4,000 at the estimate for
        maximum likelihood), and every call returns the same ones. Their variance is that of
        independent trials times the design effect.
        """
        import xarray as xr

        size = self.replicate_count
        if draws is not None:
            size = check_whole("draws", draws, 1, max(100_000_000 // len(self.data), size))
        dims = ("draw", "condition", self.data.cell_kind)
        coords = {name: self._coordinates()[name] for name in dims[1:]}
        return xr.DataArray(self._replicated(size, seed, np.int64), coords, dims, name="counts")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a netCDF file that `load_fit` and ArviZ open. It appears whole or not at all."""
        from .storage import save_fit

        save_fit(self, path)

    def to_keep(self) -> Arrays:
        """What a loaded fit will have as `kept`."""
        return self.kept or self.model.excerpt(self.theta)

    def _coordinates(self) -> dict[str, Any]:
        by_draw = dict(zip(BY_DRAW, map(np.arange, self.theta.shape), strict=False))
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
        model, data = self.model, self.data
        trials = f", who gave {count_of(data.trials, 'trial')}" * data.repeated
        source, fixing = f" ({model.citation})", f"fixing {model.fixed} and "
        sentences = [
            f"We fitted the {model.title}{source * bool(model.citation)} to "
            f"{count_of(len(data), 'condition')} with {count_of(data.people, 'participant')}"
            f"{trials}, {fixing * bool(model.fixed)}using igmstan {self.versions['igmstan']}.",
            "Counts were summed over the conditions." * self.pools,
            self._dependence(),
            *self._own_methods(),
        ]
        return " ".join(filter(None, sentences))

    @property
    def _units(self) -> str:
        return "participants" if self.data.people > 1 else "trials"

    def _dependence(self) -> str:
        divided = "the counts and sample sizes were divided by a design effect of "
        divided += f"{self.design_effect:.3g}"
        if self.design_effect_estimated:
            return (
                f"Since {self.data.what_goes_together} may be correlated, {divided}. It was "
                "estimated as the largest factor by which the variance of the score, with "
                f"{self._units} as the units, exceeded what independent choices would give."
            )
        if self.design_effect > 1:
            return f"To allow for correlated choices, {divided}, which we set."
        return "Every choice was treated as independent of the others (a design effect of 1)."

    def facts(self) -> list[str]:
        """Lines to print below the table."""
        source = "as given" if self.design_effect > 1 else "every choice is taken as independent"
        if self.design_effect_estimated:
            source = f"estimated from how {self.data.what_goes_together} go together"
        return [*self._own_facts(), f"Design effect {self.design_effect:.3g}: {source}."]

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
        return "\n\n".join([self.heading(), *tables, "\n".join(self.facts())])

    def __repr__(self) -> str:
        remarks = (textwrap.fill(text, 96, subsequent_indent="  ") for text in self.remarks())
        return "\n".join([self.results_text(), *remarks])

    def _repr_html_(self) -> str:
        lines = "".join(f"<p>{html.escape(line)}</p>" for line in self.facts() + self.remarks())
        table = "".join(f"<p>{k}</p>{own.to_html(border=0)}" for k, own in self.tables().items())
        heading = f"<p><b>{html.escape(self.heading())}</b></p>"
        # The classes stop a notebook from typesetting a label that holds dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{heading}{table}{lines}</div>'

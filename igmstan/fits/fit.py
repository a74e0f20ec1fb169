"""What every fit can do."""

import html
import os
import textwrap
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
from scipy.special import expit

from igmstan._support.arrays import Floats
from igmstan._support.seeds import random_stream, resolve_seed
from igmstan._support.text import format_table
from igmstan.fits.storage import write_fit
from igmstan.models.families import draw_counts
from igmstan.models.spline import table_for
from igmstan.options import check_whole
from igmstan.selections.cards import CARDS
from igmstan.selections.data import Selections

if TYPE_CHECKING:
    import xarray as xr


@cache
def _package_versions() -> dict[str, str]:
    return {name: version(name) for name in ("igmstan", "numpy", "scipy")}


def current_versions(**more: str) -> dict[str, str]:
    """The versions that a result depends on."""
    return {**_package_versions(), **more}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Fit(ABC):
    """A fitted model.

    Attributes:
        data: the conditions as they were given.
        settings: the options that produced the result.
        seed: the seed that was given or drawn. Passing it again repeats the fit.
        warnings: what to know before reporting the numbers.
        notes: what was done that you did not ask for, such as a rerun.
    """

    estimator: ClassVar[str]
    data: Selections
    settings: dict[str, Any]
    seed: int
    estimates: pd.DataFrame
    warnings: tuple[str, ...]
    notes: tuple[str, ...]
    versions: dict[str, str] = field(default_factory=current_versions)

    @property
    def epsilon(self) -> float:
        return float(self.settings["epsilon"])

    @property
    def design_effect(self) -> float:
        """What the counts and n were divided by, since answers go together. 1 in the paper."""
        return float(self.settings.get("design_effect", 1))

    @property
    def design_effect_estimated(self) -> bool:
        """Whether it came from the data."""
        return bool(self.settings.get("design_effect_estimated"))

    def summary(self) -> pd.DataFrame:
        """A row for each parameter: estimate, lower, upper, sd, and what else applies."""
        return self.estimates.rename_axis("parameter").copy()

    def statistics(self) -> dict[str, object]:
        """The fit's single numbers, such as its log likelihood, by name."""
        return {"design_effect": self.design_effect}

    def predictive(self, draws: int | None = None, *, seed: int | None = None) -> "xr.DataArray":
        """Replicated counts by draw, condition and card.

        By default there is one replicate for each posterior draw (4,000 at the estimate for
        maximum likelihood), and every call returns the same ones. Their variance is the binomial
        one times the design effect.
        """
        import xarray as xr

        log_odds = self.log_odds
        size = len(log_odds) if len(log_odds) > 1 else 4000
        if draws is not None:
            size = check_whole("draws", draws, 1, max(100_000_000 // len(self.data), size))
        chosen = np.arange(size) * len(log_odds) // size
        seed = self.seed if seed is None else resolve_seed(seed)
        random = random_stream(seed, "predictive", self.data.counts_key)
        return xr.DataArray(
            draw_counts(self.data.n, expit(log_odds)[chosen], self.design_effect, random),
            dims=("draw", "condition", "card"),
            coords={"condition": self.data.distinct_labels, "card": list(CARDS)},
            name="counts",
        )

    def expected_moments(self) -> dict[str, tuple[float, float]]:
        """The mean and SD of a and of c that this fit expects of a new condition."""
        centre = self.estimates["mean" if "mean" in self.estimates else "estimate"]
        return {name: (float(centre[name]), float(self.estimates["sd"][name])) for name in "ac"}

    @cached_property
    def log_odds(self) -> Floats:
        """Of selecting each card, by draw, condition and card. A pooled fit has one condition."""
        return table_for(self.epsilon).log_odds(*self._logits())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a netCDF file that `load_fit` and ArviZ open. It appears whole or not at all."""
        write_fit(path, self, self._data_tree(), self._saved_results())

    def _saved_results(self) -> dict[str, object]:
        """Cached results to store, so that a loaded fit needs no CmdStan for them."""
        return {"log_odds": self.log_odds}

    def _coordinates(self) -> dict[str, list[str]]:
        return {"condition": self.data.distinct_labels, "card": list(CARDS)}

    def _groups(self) -> dict[str, dict[str, tuple[np.ndarray, list[str]]]]:
        """ArviZ's groups: each variable with its dimensions, chain and draw aside."""
        return {
            "observed_data": {"counts": (self.data.counts, ["condition", "card"])},
            "constant_data": {"n": (self.data.n, ["condition"])},
        }

    def _data_tree(self) -> "xr.DataTree":
        import xarray as xr
        from arviz_base import dict_to_dataset

        datasets = {}
        for group, variables in self._groups().items():
            datasets[group] = dict_to_dataset(
                # Copies, so that changing the container leaves the fit as it was.
                {name: values.copy() for name, (values, _) in variables.items()},
                dims={name: dims for name, (_, dims) in variables.items()},
                coords={**self._coordinates()},
                sample_dims=[] if group.endswith("_data") else ["chain", "draw"],
                check_conventions=False,
            )
        return xr.DataTree.from_dict(datasets)

    @abstractmethod
    def _logits(self) -> tuple[Floats, Floats]:
        """logit a and logit c, by draw and condition."""

    @abstractmethod
    def _title(self) -> str: ...

    @abstractmethod
    def _own_facts(self) -> list[str]: ...

    def facts(self) -> list[str]:
        """Lines to print below the table."""
        if self.design_effect_estimated:
            source = f"estimated from how {self.data.what_goes_together} go together"
        elif self.design_effect > 1:
            source = "as given"
        else:
            source = "every choice is taken as independent"
        return [*self._own_facts(), f"Design effect {self.design_effect:.3g}: {source}."]

    def more_tables(self) -> dict[str, pd.DataFrame]:
        """Formatted tables to print below the summary, by their titles."""
        return {}

    def heading(self) -> str:
        """The estimator and the data, in a line."""
        return f"{self._title()}: {self.data.describe()}, epsilon = {self.epsilon:g}"

    def remarks(self) -> list[str]:
        """The notes, the data's among them, and the warnings, each marked as such."""
        notes = (f"Note: {note}" for note in (*self.data.notes, *self.notes))
        return [*notes, *(f"Warning: {warning}" for warning in self.warnings)]

    def results_text(self) -> str:
        """The printed result, without its notes and warnings."""
        more = (f"{title}\n{table.to_string()}" for title, table in self.more_tables().items())
        tables = [format_table(self.estimates).to_string(), *more]
        return "\n\n".join([self.heading(), *tables, "\n".join(self.facts())])

    def __repr__(self) -> str:
        remarks = (textwrap.fill(text, 96, subsequent_indent="  ") for text in self.remarks())
        return "\n".join([self.results_text(), *remarks])

    def _repr_html_(self) -> str:
        lines = "".join(f"<p>{html.escape(line)}</p>" for line in self.facts() + self.remarks())
        table = format_table(self.estimates).to_html(border=0) + "".join(
            f"<p>{title}</p>{more.to_html(border=0)}" for title, more in self.more_tables().items()
        )
        heading = f"<p><b>{html.escape(self.heading())}</b></p>"
        # The classes stop a notebook from typesetting a label that holds dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{heading}{table}{lines}</div>'

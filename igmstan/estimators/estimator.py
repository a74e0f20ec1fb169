"""What the estimators share: checked options, the pooled path, and the words of their warnings."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from igmstan._support.arrays import ArrayLike, Columns
from igmstan._support.messages import issue_warnings
from igmstan._support.text import format_p
from igmstan.fits.fit import Fit
from igmstan.fits.methods import in_words
from igmstan.inference.design_effect import each_effect, is_estimated
from igmstan.inference.heterogeneity import Heterogeneity, heterogeneity_within
from igmstan.inference.samplers import built
from igmstan.models import resolve_model
from igmstan.models.model import Model, TwoParameterModel
from igmstan.models.tree import Tree
from igmstan.options import check_design_effect, check_level
from igmstan.selections.data import Effective, Selections

MISFIT_LEVEL = 0.01
# A posterior that keeps this share of its prior's SD has learnt little.
UNINFORMED = 0.7
_SHAPES = {
    "edge": "The maximum is on the edge of the parameter space ({edge}), so there is no standard "
    "error or Wald interval. Report the profile interval.",
    "tied": "The maximum is not unique: a distant point fits equally well. The estimate is one of "
    "them, and the profile intervals span both.",
    "second_peak": "A distant peak of the likelihood fits nearly as well, so the standard errors "
    "describe only this one. The profile intervals span both.",
    "multimodal": "The posterior has several modes or a sharply curved ridge, so no single "
    "estimate or interval describes it well. Look at {places}.",
}
WEIGHTED_MODES = "modes(), which has their weights"
_UNCONVERGED = (
    "Importance sampling did not converge, as happens when very many answers leave a parameter not "
    "identified. Do not report these numbers; restrict the model."
)
_FLAGS = ("_heterogeneity", "misfit", "weakly_identified", "unconverged", "_unidentified", *_SHAPES)


class Estimator(ABC):
    """`options` are those of its public function. They are checked here, and nowhere else.

    Attributes:
        runs_chains, has_draws: whether its fits do.
        vectorised: whether its rows can be made for many data sets at once, with no fit.
        program: the model's Stan program that it needs.
    """

    runs_chains = has_draws = vectorised = False
    program = "evaluate"

    def __init__(self, options: Mapping[str, Any], model: Model | None = None) -> None:
        self.model = model or resolve_model(options["model"], options["epsilon"], options["link"])
        self.level = check_level(options["level"])
        self.design_effect = check_design_effect(options["design_effect"])

    @abstractmethod
    def fit(self, data: Selections, seed: int) -> Fit:
        """The fit keeps its warnings, and issues none."""

    @property
    def parameters(self) -> Sequence[str]:
        """The rows that every summary has."""
        return self.model.reported

    def refuse_idle_options(self, kinds: Collection[str], *, keeps_fits: bool) -> None:  # noqa: B027
        """`kinds` holds "factor" and "numeric" if some moderator in the data is one."""

    def prepare(self) -> None:
        """Build and tabulate all that workers will need."""
        if self.runs_chains or not isinstance(self.model, Tree):
            built(self.model, self.program)
        self.model.log_cells(np.zeros(len(self.model.parameters)))

    def _settings(self, data: Selections, design_effect: float) -> dict[str, Any]:
        settings = {**self.model.settings, "level": self.level, "design_effect": design_effect}
        return settings | {"design_effect_estimated": is_estimated(data, self.design_effect)}


def announced[Result: Fit](fit: Result) -> Result:
    """Issue a fit's warnings, for a public function that returns it."""
    issue_warnings(fit.complaints, fit.warnings[len(fit.complaints) :])
    return fit


class Pool(NamedTuple):
    """Data sets with their conditions added up, and the `columns` that need no fit."""

    totals: Selections
    effective: Effective
    columns: Columns


class PooledEstimator(Estimator):
    """The one path for pooled fits: rows of results with typed flags. A single fit is one row.

    A column whose name starts with an underscore is for our own use.
    """

    notes: tuple[str, ...] = ()

    @abstractmethod
    def solve(self, pool: Pool) -> Columns:
        """Estimates, `g_squared` with its `p_value`, and the estimator's own flags."""

    def prior_sds(self) -> Mapping[str, float]:
        """Of the parameters that have a prior."""
        return {}

    def pool(self, data: Selections, starts: ArrayLike = (0,)) -> Pool:
        """A data set is a run of conditions that begins at one of `starts`."""
        totals = (data := self.model.observed(data)).pooled(starts)
        columns = {"_has_patterns": np.full(len(totals), data.patterns is not None)}
        effects = columns["design_effect"] = each_effect(totals, self.design_effect, self.model)
        if len(totals) < len(data):
            tests = heterogeneity_within(data, np.asarray(starts), self.design_effect)
            each = columns["_heterogeneity"] = np.array([*map(tests.get, range(len(totals)))])
            columns["heterogeneity_p_value"] = np.array([t.p_value if t else np.nan for t in each])
        return Pool(totals, totals.effective(effects), columns)

    def rows(self, pool: Pool, solved: Columns) -> Columns:
        """Every column of the results."""
        p_value = solved.get("bootstrap_p_value", solved["p_value"])
        return solved | {"misfit": p_value < MISFIT_LEVEL} | pool.columns

    def table(self, data: Selections, starts: ArrayLike) -> pd.DataFrame:
        """A row for each data set: that of its own fit, with no draws made."""
        pool = self.pool(data, starts)
        rows = self.rows(pool, self.solve(pool))
        texts = np.full(len(pool.totals), " ".join(self.notes), dtype=object)
        for number in np.flatnonzero(sum(rows[k].astype(bool) for k in _FLAGS if k in rows)):
            texts[number] = " ".join([*self.warnings(rows, number), *self.notes])
        shown = {name: values for name, values in rows.items() if not name.startswith("_")}
        return pd.DataFrame(shown | {"warnings": texts}, copy=False)

    def warnings(self, rows: Columns, number: Any = 0) -> tuple[str, ...]:
        """One row's flags in words."""
        row = {name: values[number] for name, values in rows.items()}
        texts = [_UNCONVERGED] if row.get("unconverged") else []
        texts += [pooling_caveat(self.model, test)] if (test := row.get("_heterogeneity")) else []
        if row["misfit"]:
            p_value = row.get("bootstrap_p_value", row["p_value"])
            evidence = f"G2 = {row['g_squared']:.1f}, {format_p(p_value)}"
            texts.append(misfit_caveat(evidence, bool(row["_has_patterns"])))
        texts += _shape_caveats(row, self.model)
        sds = {name: row[f"{name}_sd"] for name in self.model.reported}
        vague = (
            identification_caveats(sds, self.prior_sds()) if row.get("weakly_identified") else []
        )
        return (*texts, *vague)

    def parts_of_fit(self, pool: Pool, solved: Columns) -> dict[str, Any]:
        """The fields that every pooled fit has, from its one row."""
        rows, names = self.rows(pool, solved), self.model.reported
        statistics = ("estimate", "lower", "upper", "sd", *["mean"] * self.has_draws)
        keys = [[name, *(f"{name}_{statistic}" for statistic in statistics[1:])] for name in names]
        table = np.array([[rows[key][0] for key in own] for own in keys])
        others = (name for name in rows if name[0] != "_" and not any(name in own for own in keys))
        return {
            "model": self.model,
            "settings": self._settings(pool.totals, rows["design_effect"].item()),
            "estimates": pd.DataFrame(table, _index(names).view(), _index(statistics).view()),
            "results": {name: rows[name].item() for name in others},
            "warnings": self.warnings(rows),
        }


@lru_cache(maxsize=16)
def _index(names: tuple[str, ...]) -> pd.Index:
    """Made once, since making an index is a large share of an exact fit."""
    return pd.Index(names)


def pooling_caveat(model: Model, test: Heterogeneity) -> str:
    """Say that several conditions were added up."""
    return (
        f"The {test.df + 1:,} conditions were pooled: their counts were added up, as if all shared "
        f"one {in_words(model.main)}. {test} If they differ, these intervals are too narrow; "
        "fit_hierarchical allows for that."
    )


def misfit_caveat(evidence: str, has_patterns: bool) -> str:
    """Say that the model cannot produce the data."""
    return (
        f"The model fits these data poorly ({evidence}). The estimates describe the nearest "
        "pattern that the model can produce: compare predictive() with the counts."
        + " These data have the 16 patterns, so compare_models can try other models."
        * has_patterns
    )


def modes_caveat(places: str) -> str:
    return _SHAPES["multimodal"].format(places=places)


def _shape_caveats(row: Mapping[str, Any], model: Model) -> list[str]:
    places = (
        "regions() or plots.joint_posterior"
        if isinstance(model, TwoParameterModel)
        else WEIGHTED_MODES
    )
    edge = row.get("edge")
    texts = [
        text.format(edge=edge, places=places) for flag, text in _SHAPES.items() if row.get(flag)
    ]
    if unidentified := [name for name in model.reported if math.isnan(row[name])]:
        which = f"{in_words(unidentified)} {'are' if len(unidentified) > 1 else 'is'}"
        why = "a range of values fits equally well, so no estimate is given"
        texts.insert(
            bool(edge), f"{'On that edge' if edge else 'Here'} {which} not identified: {why}."
        )
    return texts


def identification_caveats(sds: Mapping[Any, float], prior_sds: Mapping[str, float]) -> list[str]:
    """Name the parameters that the data say little about."""
    vague = [name for name, sd in prior_sds.items() if sds[name] > UNINFORMED * sd]
    if not vague:
        return []
    return [
        f"These data leave {in_words(vague)} weakly identified or not identified: the "
        "posterior is nearly as wide as the prior, so the estimate owes much to the prior."
    ]

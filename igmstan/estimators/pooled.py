"""The one path for pooled fits: rows of results with typed flags. A single fit is one row."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from igmstan._support.text import format_p
from igmstan.estimators.caveats import (
    MISFIT_LEVEL,
    identification_caveats,
    misfit_caveat,
    pooling_caveats,
    shape_caveats,
)
from igmstan.estimators.estimator import Estimator
from igmstan.inference.design_effect import DesignEffect, each_effect, is_estimated
from igmstan.inference.heterogeneity import heterogeneity_within
from igmstan.inference.rows import Columns
from igmstan.selections.data import Effective, Selections

_FLAGS = ("_heterogeneity", "misfit", "edge", "tied", "multimodal", "weakly_identified")


class Pool(NamedTuple):
    """Data sets with their conditions added up, and the `columns` that need no fit."""

    totals: Selections
    effective: Effective
    columns: Columns


class PooledEstimator(Estimator):
    """A column whose name starts with an underscore is for our own use."""

    notes: tuple[str, ...] = ()

    @abstractmethod
    def solve(self, pool: Pool) -> Columns:
        """Estimates, `g_squared` with its `p_value`, and the estimator's own flags."""

    def prior_sds(self) -> Mapping[str, float]:
        """Of the parameters that have a prior."""
        return {}

    def pool(self, data: Selections, starts: ArrayLike = (0,)) -> Pool:
        """A data set is a run of conditions that begins at one of `starts`."""
        totals, columns = data.pooled(starts), Columns()
        effects = columns["design_effect"] = each_effect(totals, self.design_effect, self.model)
        if len(totals) < len(data):
            tests = heterogeneity_within(data, np.asarray(starts), self.design_effect)
            each = columns["_heterogeneity"] = np.array([*map(tests.get, range(len(totals)))])
            columns["heterogeneity_p_value"] = np.array([t.p_value if t else np.nan for t in each])
        return Pool(
            totals, Effective(totals.counts / effects[:, None], totals.n / effects), columns
        )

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
        texts = pooling_caveats(self.model, row.get("_heterogeneity"))
        if row["misfit"]:
            p_value = row.get("bootstrap_p_value", row["p_value"])
            texts.append(misfit_caveat(f"G2 = {row['g_squared']:.1f}, {format_p(p_value)}"))
        texts += shape_caveats(row, self.model.reported)
        sds = {name: row[f"{name}_sd"] for name in self.model.reported}
        return (*texts, *identification_caveats(sds, self.prior_sds()))

    def parts_of_fit(
        self, pool: Pool, solved: Columns, statistics: Sequence[str]
    ) -> dict[str, Any]:
        """The fields that every pooled fit has, from its one row."""
        rows, names = self.rows(pool, solved), self.model.reported
        keys = [[name, *(f"{name}_{statistic}" for statistic in statistics)] for name in names]
        table = np.array([[rows[key][0] for key in own] for own in keys])
        others = (name for name in rows if name[0] != "_" and not any(name in own for own in keys))
        estimated = is_estimated(pool.totals, self.design_effect)
        return {
            "model": self.model,
            "settings": self._settings(DesignEffect(rows["design_effect"].item(), estimated)),
            "estimates": pd.DataFrame(
                table, _index(names).view(), _index(("estimate", *statistics)).view()
            ),
            "results": {name: rows[name].item() for name in others},
            "warnings": self.warnings(rows),
        }


@lru_cache(maxsize=16)
def _index(names: tuple[str, ...]) -> pd.Index:
    """Made once, since making an index is a large share of an exact fit."""
    return pd.Index(names)

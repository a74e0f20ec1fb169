"""The 16 patterns as they were observed, and as each model predicts them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from igmstan.comparison.contest import expected_counts, is_comparison
from igmstan.errors import InputError
from igmstan.fits.fit import Fit
from igmstan.models.families import MULTINOMIAL
from igmstan.options import check_choice
from igmstan.selections.cards import PATTERNS
from .style import WIDE, add_legend, axes_or_new, cell_axes, group_style


def patterns(
    result: pd.DataFrame | Fit, *, condition: str | None = None, ax: Axes | None = None
) -> Axes:
    """Bars of the observed patterns, with a point for each model's prediction.

    Predictions are at the maximum of the likelihood, or else averaged over the posterior.

    Args:
        result: a table from `compare_models`, also sorted or filtered; or any fit whose data have
            patterns. A comparison on card counts shows the cards.
        condition: a condition's label; by default all trials together.

    Returns: the axes: `ax`, or new ones.

    >>> table = igm.compare_models(igm.load_dataset("simulated_patterns"))
    >>> len(igm.plots.patterns(table).lines)
    3
    """
    record = _of_fit(result) if isinstance(result, Fit) else _of_table(result)
    labels, expected = record["conditions"], record["expected"]
    kept = record.get("kept", labels)
    if condition is not None:
        kept = [check_choice("condition", condition, kept)]
    rows = pd.Index(labels).isin(kept)
    x, trials = np.arange(len(record["cells"])), np.sum(record["trials"], where=rows)
    observed = "Observed" + f" in {kept[0]}" * (len(kept) == 1 < len(labels))
    ax = axes_or_new(ax, (WIDE, 4), [observed, *expected])
    shares = np.asarray(record["observed"])[rows].sum(axis=0) / trials
    handles: list[object] = [ax.bar(x, shares, 0.8, color="0.82", lw=0)]
    for number, counts in enumerate(expected.values()):
        offset = (number - (len(expected) - 1) / 2) * 0.7 / len(expected)
        shares = np.asarray(counts)[rows].sum(axis=0) / trials
        handles += ax.plot(x + offset, shares, ls="", ms=4.5, **group_style(number))
    add_legend(ax, handles, [observed, *expected])
    return cell_axes(ax, record["cells"], "pattern" if len(x) == len(PATTERNS) else "card")


def _of_fit(fit: Fit) -> Mapping[str, Any]:
    if (data := fit.data).patterns is None:
        raise InputError("This fit's data do not have the 16 patterns. Use plots.predictive.")
    record = {"conditions": data.distinct_labels, "cells": PATTERNS, "trials": data.n}
    expected = {fit.model.name: expected_counts(fit, MULTINOMIAL)}
    return record | {"observed": data.patterns, "expected": expected}


def _of_table(table: object) -> Mapping[str, Any]:
    """With only the models and conditions that are still in it."""
    if not isinstance(table, pd.DataFrame) or not is_comparison(table):
        raise InputError("Give a fit, or rows of a table from compare_models, with its attrs.")
    record: dict[Any, Any] = dict(table.attrs)
    shown = set(table.index.unique("model"))
    record["expected"] = {k: v for k, v in record["expected"].items() if k in shown}
    if "condition" in table.index.names:
        record["kept"] = [*table.index.unique("condition")]
    return record

"""The table of a comparison that leaves groups out, and its words."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from igmstan._support.text import count_of
from igmstan.fits.methods import in_words, paragraph

_COLUMNS = ["rank", "elpd", "p", "elpd_diff", "weight", "se", "dse", "warning"]


def loo_table(results: Mapping[str, Any]) -> pd.DataFrame:
    """From ArviZ's results, best first. None stands for a fit that did not converge."""
    from arviz_stats import compare

    known = {name: result for name, result in results.items() if result is not None}
    known = dict(sorted(known.items(), key=lambda item: -item[1].elpd))
    pointwise = [result.elpd_i.values for result in known.values()]
    columns: dict[str, Any] = {
        "elpd": [float(result.elpd) for result in known.values()],
        "p": [float(result.p) for result in known.values()],
        "se": [np.sqrt(len(own) * own.var()) for own in pointwise],
    }
    # A lone survivor has beaten nobody.
    if len(known) > 1:
        behind = pointwise[0] - np.array(pointwise)
        columns |= {"rank": range(len(known)), "elpd_diff": behind.sum(axis=1)}
        columns["dse"] = np.sqrt(behind.shape[1] * behind.var(axis=1))
    # Weights sum to 1, which would say that a missing fit deserves none.
    if len(known) == len(results):
        # The same answers may be counted as cards or as patterns, which ArviZ takes for other data.
        alike = {name: replace(result, observed=None) for name, result in known.items()}
        weights = compare(alike, method="stacking", round_to="none")["weight"]
        columns["weight"] = [float(weights[name]) for name in known]
    order = [*known, *(name for name in results if name not in known)]
    table = pd.DataFrame(columns, index=[*known]).reindex(index=order, columns=_COLUMNS)
    return table.assign(warning=[name not in known or bool(known[name].warning) for name in order])


def unranked_caveat(names: Iterable[object]) -> str:
    return (
        f"The fit of {in_words(map(str, names))} did not converge or has several modes, so it is "
        "not ranked, though it may be the best, and there are no stacking weights."
    )


def pareto_caveats(table: pd.DataFrame) -> list[str]:
    flagged = table.index[table["elpd"].notna() & table.get("warning", False)]
    text = f"The leave-one-out approximation was unreliable for {in_words(map(str, flagged))}."
    return [text] * bool(len(flagged))


def loo_caveats(table: pd.DataFrame) -> list[str]:
    """All that a table shows of its own faults."""
    failed = table.index[table["elpd"].isna()]
    return [*(unranked_caveat([name]) for name in failed), *pareto_caveats(table)]


def loo_methods(table: pd.DataFrame) -> str:
    compared = (
        f"We compared {count_of(len(table), 'model')} ({in_words(map(str, table.index))}) by their "
        "expected log predictive density under leave-one-out cross-validation, approximated by "
        "Pareto-smoothed importance sampling in ArviZ."
    )
    return paragraph([compared, *loo_caveats(table)])

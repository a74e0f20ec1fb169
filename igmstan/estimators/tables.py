"""From a row of results, as `fit_many` gives them, to a summary table."""

from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
import pandas as pd

from igmstan.models.information_gain import PARAMETERS


@cache
def _labels(names: tuple[str, ...]) -> pd.Index:
    """Made once, since making an index is a large share of an exact fit."""
    return pd.Index(names)


def summary_table(columns: Mapping[str, np.ndarray], statistics: Sequence[str]) -> pd.DataFrame:
    """A row for each of a, b and c: its estimate, then `statistics`."""
    suffixes = ["", *(f"_{statistic}" for statistic in statistics)]
    rows = np.array([[columns[name + suffix][0] for suffix in suffixes] for name in PARAMETERS])
    return pd.DataFrame(rows, _labels(PARAMETERS).view(), _labels(("estimate", *statistics)).view())

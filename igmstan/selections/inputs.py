"""The forms in which an estimator takes its data."""

import os
from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np
import pandas as pd
from typing_extensions import TypeAliasType

from igmstan._support.arrays import ArrayLike
from igmstan.errors import InputError
from igmstan.selections.data import Selections, make_selections
from igmstan.selections.reading.read import Source, read_selections
from igmstan.selections.reading.sources import is_paths

Data = TypeAliasType("Data", Selections | Source | Mapping[str, ArrayLike] | ArrayLike)


def as_selections(data: Data, n: ArrayLike | None, moderators: Sequence[str] = ()) -> Selections:
    """Selections from any of those forms. `moderators` are columns that the caller will need."""
    if isinstance(data, Selections | str | os.PathLike) or (n is None and is_paths(data)):
        if n is not None:
            raise InputError("These data already have their n. Leave n out; options go by keyword.")
        if isinstance(data, Selections):
            return data
        return read_selections(cast(Source, data), moderators=moderators)
    # Named counts are matched by name: their order may not be ours.
    if isinstance(data, Mapping) or (isinstance(data, pd.Series) and data.index.dtype.kind == "O"):
        try:
            data = pd.DataFrame({name: np.ravel(values) for name, values in data.items()})
        except ValueError as error:
            raise InputError(f"Each card needs a count for each condition: {error}") from error
    if isinstance(data, pd.DataFrame) and data.columns.dtype.kind not in "iu":
        if n is None:
            return read_selections(data, moderators=moderators)
        if "n" in data or np.shape(n) not in ((), (len(data),)):
            raise InputError("Give n once, with one value or a value for each row of the table.")
        return read_selections(data.assign(n=np.asarray(n)), layout="counts")
    if n is None:
        raise InputError(
            "Counts need n, the number of participants, as in fit_mle([754, 137, 522, 215], 845)."
        )
    return make_selections(cast(ArrayLike, data), n)

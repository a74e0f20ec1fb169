"""Array types. They are named aliases, so that `help()` shows the name and not a long union."""

import numpy as np
from numpy import typing as npt

type ArrayLike = npt.ArrayLike
type Floats = npt.NDArray[np.float64]
type Ints = npt.NDArray[np.int64]
type Bools = npt.NDArray[np.bool_]
# Whole as observed, and fractions once a design effect has divided them.
type Counts = npt.NDArray[np.int64 | np.float64]
# The results of many data sets, with a row for each.
Columns = dict[str, np.ndarray]

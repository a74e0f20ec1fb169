"""Array types."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
# Whole as observed, and fractions once a design effect has divided them.
Counts = NDArray[np.int64 | np.float64]

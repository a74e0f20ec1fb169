"""Jeffreys' prior from the slopes of a model's cells."""

import numpy as np

from igmstan._support.arrays import Floats


def log_root_information(along_first: Floats, along_inner: Floats) -> Floats:
    """log √det of Fisher's information, from slopes already divided by their cell's SD.

    A sum of squared minors never cancels, as the usual determinant does near a corner.
    """
    i, j = np.triu_indices(along_first.shape[-1], 1)
    minors = along_first[..., i] * along_inner[..., j] - along_first[..., j] * along_inner[..., i]
    result: Floats = 0.5 * np.log((minors**2).sum(axis=-1) + 1e-280)
    return result

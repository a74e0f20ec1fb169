"""Many data sets at once: their results are columns, with a row for each."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from igmstan._support.arrays import Counts
from igmstan._support.cpus import available_cpus, single_threaded_blas
from igmstan._support.messages import progress_bar

Columns = dict[str, np.ndarray]


def in_chunks(
    fit: Callable[[Counts, Counts], Columns], counts: Counts, n: Counts, size: int
) -> Columns:
    """Apply `fit` to each distinct row once, a chunk at a time on each CPU."""
    if len(n) == 1:
        with single_threaded_blas():
            return fit(counts, n)
    # Sorting puts like data sets together, so they share the quadrature's blocks.
    distinct, position = np.unique(np.column_stack([n, counts]), axis=0, return_inverse=True)
    chunks = [distinct[start : start + size] for start in range(0, len(distinct), size)]
    results = []
    pool = ThreadPoolExecutor(available_cpus())
    with single_threaded_blas(), progress_bar("Fitting", len(distinct)) as advance:
        try:
            fitted = pool.map(lambda rows: fit(rows[:, 1:], rows[:, 0]), chunks)
            for chunk, result in zip(chunks, fitted, strict=True):
                results.append(result)
                advance(len(chunk))
        finally:
            pool.shutdown(cancel_futures=True)
    return {
        name: np.concatenate([result.pop(name) for result in results])[position]
        for name in list(results[0])
    }

"""Keeps our work to the CPUs that this process was given, and spreads rows of data over them."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache, partial

import numpy as np
from threadpoolctl import ThreadpoolController

from igmstan.options import setting
from .arrays import Columns, Counts
from .messages import progress_bar

_limit: ContextVar[int | None] = ContextVar("cpu_limit", default=None)


def available_cpus() -> int:
    """CPUs that the affinity mask, a container's quota, Slurm and `cpu_limit` allow."""
    from loky import cpu_count

    granted = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE") or ""
    limits: list[int | None] = [cpu_count(), granted.isdigit() and int(granted), _limit.get()]
    return min(filter(None, limits))


def cpu_limit(cpus: int | None) -> AbstractContextManager[None]:
    """Inside the block, use at most so many CPUs."""
    return setting(_limit, cpus)


_controller = cache(ThreadpoolController)
# The process's BLAS is limited from the first thread that enters to the last that leaves.
_lock, _holders, _process_limit = threading.Lock(), list[None](), ExitStack()


def _apart(change: Callable[[], object]) -> None:
    """While the thread that set a limit lives, threadpoolctl lets no other thread lift it."""
    (thread := threading.Thread(target=change)).start()
    thread.join()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Our matrix products are small: BLAS threads would only multiply with our own."""
    one_thread = partial(_controller().limit, limits=1, user_api="blas")
    with _lock:
        if not _holders:
            _apart(lambda: _process_limit.enter_context(one_thread()))
        _holders.append(None)
    try:
        with one_thread():  # OpenBLAS has one limit for the process, and MKL one for each thread
            yield
    finally:
        with _lock:
            _holders.pop()
            if not _holders:
                _apart(_process_limit.close)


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
    return {k: np.concatenate([part.pop(k) for part in results])[position] for k in [*results[0]]}

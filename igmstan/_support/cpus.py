"""Keeps our work to the CPUs that this process was given, and spreads rows of data over them."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from igmstan._support.arrays import Columns, Counts
from igmstan._support.messages import progress_bar
from igmstan.options import setting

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


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


def _one_blas_thread() -> AbstractContextManager[object]:
    limit: AbstractContextManager[object] = _controller().limit(limits=1, user_api="blas")
    return limit


class _SharedLimit:
    """A limit on the process's BLAS, from the first thread that enters to the last that leaves."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._limit = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._holders:
                self._apart(lambda: self._limit.enter_context(_one_blas_thread()))
            self._holders += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                self._apart(self._limit.close)

    @staticmethod
    def _apart(change: Callable[[], object]) -> None:
        """While the thread that set a limit lives, threadpoolctl lets no other thread lift it."""
        thread = threading.Thread(target=change)
        thread.start()
        thread.join()


_shared_limit = _SharedLimit()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Our matrix products are small: BLAS threads would only multiply with our own."""
    # NumPy's usual OpenBLAS has one limit for the process, and MKL has one for each thread.
    with _shared_limit, _one_blas_thread():
        yield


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

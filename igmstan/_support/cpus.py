"""Keeps our work to the CPUs that this process was given."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache

from threadpoolctl import ThreadpoolController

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

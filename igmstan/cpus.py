"""Keeps our work to the CPUs that this process was given."""

import os
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import cache

from threadpoolctl import ThreadpoolController

from igmstan.context import setting

_limit: ContextVar[int | None] = ContextVar("cpu_limit", default=None)


def available_cpus() -> int:
    """CPUs that the affinity mask, any Slurm allocation and `cpu_limit` allow."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    granted = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE") or ""
    return min(filter(None, [allowed or 1, granted.isdigit() and int(granted), _limit.get()]))


def cpu_limit(cpus: int | None) -> AbstractContextManager[None]:
    """Inside the block, use at most so many CPUs."""
    return setting(_limit, cpus)


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


def single_threaded_blas() -> AbstractContextManager[object]:
    """Our matrix products are small: BLAS threads would only multiply with our own."""
    limit: AbstractContextManager[object] = _controller().limit(limits=1, user_api="blas")
    return limit

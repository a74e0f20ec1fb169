"""Keeps our work to the CPUs that this process was given."""

import os
from contextlib import AbstractContextManager
from functools import cache

from threadpoolctl import ThreadpoolController


def available_cpus() -> int:
    """CPUs that the affinity mask and any Slurm allocation allow."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    granted = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE") or ""
    return max(1, min(allowed or 1, int(granted)) if granted.isdigit() else allowed or 1)


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


def single_threaded_blas() -> AbstractContextManager[object]:
    """Our matrix products are small: BLAS threads would only multiply with our own."""
    limit: AbstractContextManager[object] = _controller().limit(limits=1, user_api="blas")
    return limit

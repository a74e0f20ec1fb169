"""Stopwatches."""

import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import psutil

import igmstan as igm

WATCHED = ("a0", "b0", "sigma_a", "sigma_c")


def timed(function: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


def timed_process(command: Sequence[str], **options: Any) -> tuple[float, float]:
    """Seconds, and the peak memory in GB of the process with all its children."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        with suppress(psutil.TimeoutExpired):
            process.wait(0.1)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - start, peak / 1e9


def smallest_ess(draws: Mapping[str, np.ndarray]) -> float:
    from arviz_stats.base import array_stats  # here, so that it is no part of a first call

    return min(float(array_stats.ess(values, method="bulk")) for values in draws.values())


def our_ess_per_second(data: igm.Selections, seed: int, **options: Any) -> tuple[float, igm.Fit]:
    """The whole default call, with its checks and any reruns."""
    seconds, fit = timed(igm.fit_hierarchical, data, seed=seed, **options)
    return fit.summary()["ess_bulk"][list(WATCHED)].min() / seconds, fit

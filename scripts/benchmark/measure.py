"""Workloads and stopwatches."""

import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from arviz_stats.base import array_stats
from peers import WATCHED
from scipy.special import expit, logit

import igmstan as igm

SIMULATED = Path(__file__).parents[2] / "tests" / "reference"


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
        time.sleep(0.1)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - start, peak / 1e9


def smallest_ess(draws: Mapping[str, np.ndarray]) -> float:
    return min(float(array_stats.ess(draws[name], method="bulk")) for name in WATCHED)


def our_ess_per_second(data: igm.Selections, seed: int, **options: Any) -> tuple[float, igm.Fit]:
    """The whole default call, with its checks and any reruns."""
    seconds, fit = timed(igm.fit_hierarchical, data, seed=seed, **options)
    return fit.summary()["ess_bulk"][list(WATCHED)].min() / seconds, fit


def population(n: Sequence[int], a0: float, c0: float, sigmas: Sequence[float]) -> igm.Selections:
    random = np.random.default_rng(1)
    a, c = expit(random.normal(logit([a0, c0]), sigmas, (len(n), 2))).T
    return igm.simulate(a, 0.9 * a + c * (1 - a), n, seed=1)


def distinct_datasets(size: int, seed: int = 1) -> igm.Selections:
    """Over the range of the paper's recovery study, with no two alike."""
    random = np.random.default_rng(seed)
    a, c = random.uniform(0.1, 0.9, (2, 2 * size))
    data = igm.simulate(a, 0.9 * a + c * (1 - a), random.integers(20, 101, 2 * size), seed=seed)
    first = np.unique(np.column_stack([data.n, data.counts]), axis=0, return_index=True)[1]
    return data[np.sort(first)[:size]]

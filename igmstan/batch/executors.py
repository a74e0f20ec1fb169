"""Hands pieces to local processes, to a user's executor, or to Slurm."""

import os
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, as_completed
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import numpy as np
import psutil

from igmstan.batch.folder import Folder
from igmstan.batch.worker import run_pieces, run_slurm_task
from igmstan.errors import BackendError, InputError
from igmstan.options import check_number, check_whole

Advance = Callable[[int], object]
_MOST_FUTURES = 2000
_SECONDS_BETWEEN_POLLS = 3


@dataclass(frozen=True, kw_only=True)
class Slurm:
    """Run a batch as a Slurm array. Needs the `hpc` extra.

    Attributes:
        tasks: array tasks to share the work among; each does many fits.
        array_limit: the most tasks that may run at once.
        minutes, memory_gb, cpus: for each task.
        wait: stay until the array ends, or else return once it is submitted.
    """

    partition: str | None = None
    account: str | None = None
    minutes: int = 60
    memory_gb: float = 2
    cpus: int = 1
    tasks: int = 50
    array_limit: int = 50
    wait: bool = True

    def __post_init__(self) -> None:
        for name in ("minutes", "cpus", "tasks", "array_limit"):
            check_whole(name, getattr(self, name), 1, 1_000_000)
        check_number("memory_gb", self.memory_gb, 0.1, 1e5, 2)
        for name, value in (("partition", self.partition), ("account", self.account)):
            if value is not None and not (isinstance(value, str) and value.isprintable()):
                raise InputError(f"{name} is {value!r}, but must be one line of text.")


def run_on_executor(
    executor: Executor,
    folder: Folder,
    pieces: Sequence[int],
    seconds: float | None,
    advance: Advance,
) -> None:
    """Each of the executor's slots keeps to one CPU."""
    groups = np.array_split(pieces, min(len(pieces), _MOST_FUTURES))
    futures = [
        # The last argument differs each time, since Dask reuses the result of an identical call.
        executor.submit(_run_once, str(folder.path), group.tolist(), seconds, time.time_ns())
        for group in groups
    ]
    try:
        for future in as_completed(futures):
            advance(future.result())
    finally:
        for future in futures:
            future.cancel()


def _run_once(path: str, pieces: list[int], seconds: float | None, _moment: int) -> int:
    return run_pieces(path, pieces, seconds, 1)


@contextmanager
def local_processes(workers: int) -> Iterator[Executor]:
    """loky's, which need no `__main__` guard. They end with us, and their scratch files go."""
    from loky import BrokenProcessPool, ProcessPoolExecutor

    with tempfile.TemporaryDirectory(prefix="igmstan-", ignore_cleanup_errors=True) as scratch:
        threads = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
        pool = ProcessPoolExecutor(
            workers,
            initializer=_end_with_parent,
            initargs=(os.getpid(), scratch),
            env={**threads, "TMPDIR": scratch},
        )
        try:
            yield pool
        except BrokenProcessPool as error:
            raise BackendError(
                "A worker was killed, perhaps for lack of memory. Finished work is kept: run the "
                "same command again, with fewer workers if it recurs."
            ) from error
        finally:
            pool.shutdown(kill_workers=True)


def _end_with_parent(parent_id: int, scratch: str) -> None:
    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(parent_id)
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                child.kill()
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(1)

    # Ctrl-C is the parent's to handle.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def check_slurm() -> None:
    """Refuse before any work if a submission cannot be made."""
    from importlib.util import find_spec

    if not find_spec("submitit"):
        raise InputError("Slurm needs submitit: install igmstan with its `hpc` extra.")
    if not shutil.which("sbatch"):
        raise InputError("sbatch is not on PATH. Submit from a login node of the cluster.")


def run_on_slurm(
    slurm: Slurm, folder: Folder, pieces: Sequence[int], seconds: float | None, advance: Advance
) -> str:
    """Submit the array and return its job number."""
    import submitit

    executor = submitit.SlurmExecutor(folder=folder.path / "slurm")
    given = {"partition": slurm.partition, "account": slurm.account}
    executor.update_parameters(
        job_name="igmstan",
        time=slurm.minutes,
        mem=f"{round(1024 * slurm.memory_gb)}M",
        cpus_per_task=slurm.cpus,
        array_parallelism=slurm.array_limit,
        **{name: value for name, value in given.items() if value is not None},
    )
    shares = [list(pieces[task :: slurm.tasks]) for task in range(min(slurm.tasks, len(pieces)))]
    try:
        jobs = executor.map_array(
            run_slurm_task, [str(folder.path)] * len(shares), shares, [seconds] * len(shares)
        )
    except RuntimeError as error:
        raise InputError(f"Slurm refused the job: {error}") from error
    job = str(jobs[0].job_id).partition("_")[0]

    waiting = set(pieces)
    while slurm.wait:
        queued = _is_queued(job)
        for piece in waiting.intersection(folder.finished_pieces()):
            waiting.remove(piece)
            advance(len(folder.settings.numbers(piece)))
        if not queued:
            break
        time.sleep(_SECONDS_BETWEEN_POLLS)
    return job


def _is_queued(job: str) -> bool:
    """By squeue, since submitit asks sacct, which needs an accounting database."""
    answer = subprocess.run(["squeue", "-h", "-o", "%i", "-j", job], capture_output=True, text=True)
    busy_controller = answer.returncode != 0 and "Invalid job id" not in answer.stderr
    return busy_controller or bool(answer.stdout.strip())

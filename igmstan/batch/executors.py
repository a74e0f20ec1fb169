"""Hands pieces to local processes, to a user's executor, or to Slurm."""

import multiprocessing
import os
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing import resource_tracker

import numpy as np
import psutil
from loky import BrokenProcessPool, ProcessPoolExecutor

from igmstan.errors import BackendError, InputError
from igmstan.options import check_number, check_whole
from .folder import Folder
from .worker import run_pieces, run_slurm_task

Advance = Callable[[int], object]
_MOST_FUTURES = 2000
_SECONDS_BETWEEN_POLLS = 3
# What says where and as whom to submit, and describes no enclosing job.
_USERS_SLURM_SETTINGS = (
    *("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT"),
    *("SBATCH_ACCOUNT", "SBATCH_PARTITION", "SBATCH_QOS"),
    *("SBATCH_RESERVATION", "SBATCH_CONSTRAINT", "SBATCH_WCKEY"),
)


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
    futures = []
    try:
        for group in groups:
            # The last argument differs each time, since Dask reuses an identical call's result.
            arguments = (str(folder.path), group.tolist(), seconds, time.time_ns())
            futures.append(executor.submit(_run_once, *arguments))
        for future in as_completed(futures):
            advance(future.result())
    finally:
        # Our own processes are killed instead, which loky cannot do once a future is cancelled.
        if not isinstance(executor, _OwnProcesses):
            for future in futures:
                future.cancel()


def _run_once(path: str, pieces: list[int], seconds: float | None, _moment: int) -> int:
    return run_pieces(path, pieces, seconds, 1)


class _OwnProcesses(ProcessPoolExecutor):  # type: ignore[misc]
    """loky's, which need no `__main__` guard."""

    def start(self) -> None:
        """Start the workers deaf to Ctrl-C, which would break into their imports."""

        def from_a_deaf_thread() -> None:
            if os.name == "posix":
                resource_tracker.ensure_running()  # first, since starting it unblocks SIGINT
                signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            self.submit(int)

        with ThreadPoolExecutor(1) as thread:
            thread.submit(from_a_deaf_thread).result()


@contextmanager
def local_processes(workers: int) -> Iterator[Executor]:
    """Workers that end with us, and whose scratch files go."""
    if multiprocessing.current_process().daemon:
        # A Pool's worker may start no Python processes. Stan's chains still run side by side.
        with ThreadPoolExecutor(workers) as threads:
            yield threads
        return

    with tempfile.TemporaryDirectory(prefix="igmstan-", ignore_cleanup_errors=True) as scratch:
        limits = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
        # Quadrature's caches can pass the 300 MB of growth at which loky warns of a leak.
        limits["LOKY_MAX_MEMORY_LEAK_SIZE"] = "1e9"
        pool = _OwnProcesses(
            workers,
            initializer=_end_with_parent,
            initargs=(os.getpid(), scratch),
            env={**limits, "TMPDIR": scratch},
        )
        try:
            pool.start()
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
    for command in ("sbatch", "srun", "squeue"):
        if not shutil.which(command):
            raise InputError(f"{command} is not on PATH. Submit from a login node of the cluster.")


def run_on_slurm(
    slurm: Slurm, folder: Folder, pieces: Sequence[int], seconds: float | None, advance: Advance
) -> str:
    """Submit the array and return its job number."""
    import submitit

    executor = submitit.SlurmExecutor(folder=folder.path / "slurm")
    named = {"partition": slurm.partition, "account": slurm.account}
    given = {name: value for name, value in named.items() if value is not None}
    executor.update_parameters(
        job_name="igmstan",
        time=slurm.minutes,
        mem=f"{round(1024 * slurm.memory_gb)}M",
        cpus_per_task=slurm.cpus,
        array_parallelism=slurm.array_limit,
        wckey=None,  # submitit's own is refused by clusters that check them
        **given,
    )
    shares = [list(pieces[task :: slurm.tasks]) for task in range(min(slurm.tasks, len(pieces)))]
    # For sbatch, a variable overrides the script.
    wanted = set(_USERS_SLURM_SETTINGS) - {f"SBATCH_{name.upper()}" for name in given}
    kept = {name: value for name, value in os.environ.items() if name in wanted}
    try:
        # An enclosing job's variables, such as its CPU binding, would be applied to our tasks.
        with submitit.helpers.clean_env():
            os.environ.update(kept)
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
    # The user's SQUEUE_* settings would hide the job, or show it after its end.
    plain = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    command = ["squeue", "-h", "-o", "%F", "-j", job]
    answer = subprocess.run(command, env=plain, capture_output=True, text=True)
    busy_controller = answer.returncode != 0 and "Invalid job id" not in answer.stderr
    return busy_controller or job in answer.stdout.split()

"""Child processes that never outlive their caller, and whose failures name a cause and a remedy.

cmdstanpy cannot stop the chains that it starts, so they are found by the folder that they write to.
If we are killed outright, a child dies when it next prints.
"""

import errno
import math
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT
from typing import Any

import psutil

from igmstan._support.cpus import available_cpus
from igmstan.errors import BackendError, ProgramError, TimeLimitError
from igmstan.options import setting
from .cache import cache_folder

_NEARLY_FULL_BYTES = 1 << 20
_FULL_DISK = (
    "The disk is full or over its quota. Free some space, or point IGMSTAN_CACHE and TMPDIR "
    "at a disk that has room."
)


def _cause(output: str) -> str | None:
    scratch = tempfile.gettempdir()
    if "No space left" in output or "quota exceeded" in output:
        return _FULL_DISK
    if shutil.disk_usage(scratch).free < _NEARLY_FULL_BYTES:
        return f"{scratch} has no room. {_FULL_DISK}"
    if "comma-separated list" in output:
        return f"CmdStan cannot write to {scratch}: set TMPDIR to a path with no comma."
    if "No locks available" in output:
        return "The cache's disk cannot lock files. Set IGMSTAN_CACHE to a folder on another disk."
    if "libtbb" in output:
        return (
            "The program cannot load CmdStan's TBB library: CmdStan was moved or deleted, or this "
            f"machine cannot see it. Make it visible, or delete {cache_folder()} and run "
            "`igmstan setup`."
        )
    if "Killed signal" in output or "out of memory" in output:
        return "The machine ran out of memory. A build needs about 2.5 GB."
    return None


def failure(doing: str, output: str, status: int = 0) -> BackendError:
    """The error for a step that failed, ending with the last of what it printed."""
    output += f"\nExit status {status}." * bool(status)
    last_lines = "\n".join(line[:300] for line in output.strip().splitlines()[-12:])
    cause = _cause(output)
    # Shells and loaders use the statuses above 125, and a signal gives a negative one.
    kind = ProgramError if cause is None and 0 < status < 126 else BackendError
    advice = cause or "`igmstan doctor` shows what igmstan found."
    error = kind(f"Could not {doing}. {advice}\n{last_lines}".strip())
    error.output = output
    return error


@contextmanager
def explained(doing: str) -> Iterator[None]:
    """Report a file system error inside the block as a BackendError."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EEXIST):
            raise BackendError(
                f"Could not {doing}: cannot write to {error.filename}. Set IGMSTAN_CACHE to a "
                "folder that you can write to, or have its owner run `igmstan setup`."
            ) from error
        raise failure(doing, str(error)) from error


_deadline: ContextVar[float | None] = ContextVar("deadline", default=None)
# A signal that lands on another thread is handled only when the main one wakes.
_LONGEST_WAIT = 0.2


def time_limit(seconds: float | None) -> AbstractContextManager[None]:
    """Inside the block, processes that are still running after so long are stopped."""
    return setting(_deadline, None if seconds is None else time.monotonic() + seconds)


@dataclass(frozen=True)
class Workspace:
    """A private scratch folder, and the work that is done in it."""

    folder: Path
    doing: str

    def run(self, command: Sequence[str | Path], environment: Mapping[str, str]) -> None:
        """Run a command in the folder, and raise BackendError if it fails."""
        pipes: Any = {"stdin": DEVNULL, "stdout": PIPE, "stderr": STDOUT, "errors": "replace"}
        try:
            child = subprocess.run(command, cwd=self.folder, env=environment, **pipes)
        except PermissionError as error:
            raise BackendError(
                f"The system refuses to run {command[0]}. Its disk may be mounted noexec: set "
                "IGMSTAN_CACHE to a folder where programs may run."
            ) from error
        if child.returncode:
            raise failure(self.doing, child.stdout, child.returncode)

    def map[Item, Result](
        self,
        task: Callable[[Item], Result],
        items: Iterable[Item],
        meanwhile: Callable[[], object] = lambda: None,
    ) -> list[Result]:
        """Do tasks side by side, one for each CPU. The first failure, or Ctrl-C, stops them all."""
        end, futures = _deadline.get(), []
        with ThreadPoolExecutor(available_cpus()) as pool:
            try:
                for item in items:
                    futures.append(pool.submit(task, item))
                pending = set(futures)
                while pending:
                    if (left := math.inf if end is None else end - time.monotonic()) <= 0:
                        raise TimeLimitError("The chains passed the time limit.")
                    done, pending = wait(pending, min(left, _LONGEST_WAIT), FIRST_EXCEPTION)
                    for future in done:
                        future.result()
                    meanwhile()
            finally:
                pool.shutdown(wait=False, cancel_futures=True)
                # A task may be about to start its process, so kill until every task has ended.
                while running := [future for future in futures if not future.done()]:
                    self._kill()
                    wait(running, _LONGEST_WAIT)
        return [future.result() for future in futures]

    def _kill(self) -> None:
        """Our children that work in the folder, with theirs, such as a compiler under make."""
        for child in psutil.Process().children():
            with suppress(psutil.Error):
                if self.folder.name in " ".join([*child.cmdline(), child.cwd()]):
                    for process in [child, *child.children(recursive=True)]:
                        with suppress(psutil.NoSuchProcess):
                            process.kill()


class _Terminated(BaseException):
    """SIGTERM, raised as an exception so that clean-up runs."""


@contextmanager
def _cleaning_up_on_sigterm() -> Iterator[None]:
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return

    def interrupt(*_: object) -> None:
        raise _Terminated

    signal.signal(signal.SIGTERM, interrupt)
    try:
        yield
    except _Terminated:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)
        raise
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


@contextmanager
def workspace(doing: str) -> Iterator[Workspace]:
    """Yield a Workspace. However the block ends, its processes end and its folder goes."""
    scratch = partial(tempfile.TemporaryDirectory, prefix="igmstan-", ignore_cleanup_errors=True)
    with _cleaning_up_on_sigterm(), explained(doing), scratch() as folder:
        yield Workspace(Path(folder), doing)

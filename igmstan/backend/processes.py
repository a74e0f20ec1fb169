"""Child processes that never outlive their caller.

cmdstanpy's own runner can neither stop its children nor give them an environment of their own.
"""

import math
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import TypeVar

import psutil

from igmstan.backend.failures import explained, failure, not_executable
from igmstan.errors import TimeLimitError
from igmstan.options import setting

Item = TypeVar("Item")
Result = TypeVar("Result")
_deadline: ContextVar[float | None] = ContextVar("deadline", default=None)
# A signal that lands on another thread is handled only when the main one wakes.
_LONGEST_WAIT = 0.2


def time_limit(seconds: float | None) -> AbstractContextManager[None]:
    """Inside the block, processes that are still running after so long are stopped."""
    return setting(_deadline, None if seconds is None else time.monotonic() + seconds)


class Workspace:
    """A private scratch folder, and the processes that were started for it."""

    def __init__(self, folder: Path, doing: str) -> None:
        self.folder = folder
        self.doing = doing
        self._children: list[subprocess.Popen[str]] = []
        self._stopped = False
        self._starting = threading.Lock()

    def run(
        self,
        command: Sequence[str | Path],
        environment: Mapping[str, str],
        on_line: Callable[[str], object] | None = None,
    ) -> None:
        """Run a command in the folder, and raise BackendError if it fails."""
        with self._starting:
            if self._stopped:
                raise failure(self.doing, "Stopped.")
            try:
                # If we are killed outright, a child dies when it next writes to this pipe.
                child = subprocess.Popen(
                    command,
                    cwd=self.folder,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    encoding="utf-8",
                    errors="replace",
                )
            except PermissionError as error:
                raise not_executable(command[0]) from error
            self._children.append(child)
        lines = []
        assert child.stdout is not None
        with child.stdout:
            for line in child.stdout:
                lines.append(line)
                if on_line:
                    on_line(line)
        if child.wait():
            raise failure(
                self.doing, f"{''.join(lines)}\nExit status {child.returncode}.", child.returncode
            )

    def map(
        self, task: Callable[[Item], Result], items: Iterable[Item], workers: int
    ) -> list[Result]:
        """Do tasks side by side. The first failure, or Ctrl-C, stops them all."""
        end = _deadline.get()
        with ThreadPoolExecutor(workers) as pool:
            try:
                pending = set(futures := [pool.submit(task, item) for item in items])
                while pending:
                    if (left := math.inf if end is None else end - time.monotonic()) <= 0:
                        raise TimeLimitError("The chains passed the time limit.")
                    done, pending = wait(pending, min(left, _LONGEST_WAIT), FIRST_EXCEPTION)
                    for future in done:
                        future.result()
            except BaseException:
                self.stop()
                raise
        return [future.result() for future in futures]

    def stop(self) -> None:
        """Kill whatever still runs, a compiler started by make included."""
        with self._starting:
            self._stopped = True
        for child in self._children:
            if child.poll() is None:
                with suppress(psutil.NoSuchProcess):
                    parent = psutil.Process(child.pid)
                    for process in [parent, *parent.children(recursive=True)]:
                        with suppress(psutil.NoSuchProcess):
                            process.kill()
                child.wait()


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
    with (
        _cleaning_up_on_sigterm(),
        explained(doing),
        tempfile.TemporaryDirectory(prefix="igmstan-", ignore_cleanup_errors=True) as folder,
    ):
        space = Workspace(Path(folder), doing)
        try:
            yield space
        finally:
            space.stop()

"""Turns the system's obscure failures into a cause and a remedy."""

import errno
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from igmstan.backend.cache import cache_folder
from igmstan.errors import BackendError, ProgramError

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


def not_executable(program: Path | str) -> BackendError:
    """The error for a program that the system refuses to start."""
    return BackendError(
        f"The system refuses to run {program}. Its disk may be mounted noexec: set IGMSTAN_CACHE "
        "to a folder where programs may run."
    )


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

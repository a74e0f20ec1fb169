"""Where the shipped files are, and files that appear whole, with a checksum, or not at all."""

import errno
import hashlib
import io
import os
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

from igmstan.errors import BackendError, InputError

_PACKAGE = Path(__file__).parents[1]
# A wheel holds the folders inside the package; a checkout holds them beside it.
_ROOT = _PACKAGE if (_PACKAGE / "stan").is_dir() else _PACKAGE.parent

STAN_FOLDER = _ROOT / "stan"
DATA_FOLDER = _ROOT / "data"


_ACCESS_LIST = "system.posix_acl_access"


@contextmanager
def written_atomically(path: Path) -> Iterator[Path]:
    """Yield a file name to write; `path` appears whole or not at all, with any old permissions."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"partial-{uuid.uuid4().hex}{path.suffix}")
    replacing = os.name == "posix" and path.exists()
    try:
        if replacing:
            partial.touch(0o600)
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        if replacing:
            # Where the file system refuses, the file stays private.
            with suppress(OSError):
                _copy_permissions(path, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _copy_permissions(old: Path, new: Path) -> None:
    """In an order that at no moment lets in someone whom the old file keeps out."""
    status = old.stat()
    mode = status.st_mode & 0o777
    if sys.platform == "linux":
        # The folder may have given the new file an access list.
        with suppress(OSError):
            os.removexattr(new, _ACCESS_LIST)
    try:
        os.chown(new, -1, status.st_gid)
    except OSError:
        # The group is another, so it and the rest get only what both had.
        new.chmod(mode & 0o700 | (mode >> 3 & mode & 0o7) * 0o11)
        return
    if sys.platform == "linux":
        with suppress(OSError):
            os.setxattr(new, _ACCESS_LIST, os.getxattr(old, _ACCESS_LIST))
    new.chmod(mode)
    os.chown(new, status.st_uid, -1)  # last, since only root may give a file away


def write_file(path: str | os.PathLike[str], content: bytes) -> None:
    """Write a user's file whole or not at all."""
    target = Path(path).expanduser().resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"{path} is a folder or a device. Give a file's name.")
    try:
        with written_atomically(target) as partial:
            partial.write_bytes(content)
    except OSError as error:
        kind = BackendError if error.errno in (errno.ENOSPC, errno.EDQUOT) else InputError
        raise kind(f"Cannot write {path}: {error.strerror}. Choose another place.") from error


# A writer puts BLANK wherever its format has room. The SHA-256 of that content replaces the zeros.
_MARK = b"igmstan-sha256:"
_ZEROS = b"0" * 64
BLANK = _MARK + _ZEROS


def with_checksum(file: io.BytesIO, ending: bytes = b"") -> bytes:
    """The file and then `ending`, with the last BLANK in them filled in. It makes no copy."""
    file.seek(0, os.SEEK_END)
    file.write(ending)
    digest = hashlib.sha256(file.getvalue()).hexdigest().encode()
    file.seek(file.getvalue().rindex(BLANK) + len(_MARK))
    file.write(digest)
    return file.getvalue()


def is_intact(content: bytes) -> bool | None:
    """Whether the content matches its checksum; None if it has none."""
    if (mark := content.rfind(_MARK)) < 0:
        return None
    start = mark + len(_MARK)
    view, end, digest = memoryview(content), start + len(_ZEROS), hashlib.sha256()
    for part in (view[:start], _ZEROS, view[end:]):
        digest.update(part)
    return digest.hexdigest().encode() == content[start:end]


@cache
def current_versions() -> dict[str, str]:
    """The versions that a result depends on."""
    return {name: version(name) for name in ("igmstan", "numpy", "scipy")}

"""The user's cache folder, which many processes may fill at once."""

import hashlib
import os
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path


def cache_folder() -> Path:
    """`IGMSTAN_CACHE`, or the platform's usual place. It may not exist yet."""
    chosen = os.environ.get("IGMSTAN_CACHE")
    return Path(chosen).expanduser().absolute() if chosen else user_cache_path("igmstan", False)


def is_offline() -> bool:
    """Whether `IGMSTAN_OFFLINE` forbids downloads."""
    return os.environ.get("IGMSTAN_OFFLINE", "").lower() not in ("", "0", "false", "no")


def cache_key(*parts: object) -> str:
    """A short name for everything that a cached file depends on."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def lock(name: str) -> FileLock:
    """A lock between processes, freed if its holder dies. Without flock, filelock uses a marker."""
    folder = cache_folder() / "locks"
    folder.mkdir(parents=True, exist_ok=True)
    return FileLock(folder / f"{name}.lock")

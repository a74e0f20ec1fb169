"""A CmdStan installation with its compiler: the user's own, or the one in our cache."""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from igmstan.backend.cache import cache_folder

OLDEST_CMDSTAN = (2, 37)
EXE = ".exe" if os.name == "nt" else ""
# Flags such as -march=native would crash against the prebuilt main.o, or on an older node.
_FOREIGN_SETTINGS = re.compile(r"(C|CXX|CPP|LD|MAKE|STANC)FLAGS.*|STAN_.*")


@dataclass(frozen=True)
class Toolchain:
    """`prefix` is the conda prefix when igmstan installed it."""

    cmdstan: Path
    prefix: Path | None = None

    @property
    def version(self) -> tuple[int, ...]:
        """CmdStan's version; empty if the folder holds no CmdStan."""
        makefile = self.cmdstan / "makefile"
        text = makefile.read_text(errors="replace") if makefile.is_file() else ""
        found = re.search(r"CMDSTAN_VERSION := (\d+)\.(\d+)\.(\d+)", text)
        return tuple(map(int, found.groups())) if found else ()

    @property
    def version_text(self) -> str:
        return ".".join(map(str, self.version))

    @property
    def stanc(self) -> Path:
        return self.cmdstan / "bin" / f"stanc{EXE}"

    @property
    def local_settings(self) -> str:
        """The text of make/local, which changes what a build produces."""
        local = self.cmdstan / "make" / "local"
        return local.read_text(errors="replace") if local.is_file() else ""

    def environment(self) -> dict[str, str]:
        """For our children alone: the caller's environment is never changed."""
        variables = {k: v for k, v in os.environ.items() if not _FOREIGN_SETTINGS.fullmatch(k)}
        # Windows finds TBB through PATH.
        folders = [self.cmdstan / "stan" / "lib" / "stan_math" / "lib" / "tbb"]
        if self.prefix:
            folders += [self.prefix / part for part in ("bin", "Library/bin", "Library/usr/bin")]
            variables.pop("MAKE", None)
        variables["PATH"] = os.pathsep.join([*map(str, folders), variables.get("PATH", os.defpath)])
        return variables

    def make(self) -> str | None:
        """The make program, if there is one."""
        variables = self.environment()
        names = [variables.get("MAKE", "make"), "mingw32-make"]
        return next(filter(None, (shutil.which(n, path=variables["PATH"]) for n in names)), None)

    def problem(self) -> str | None:
        """Why this installation cannot build, as far as looking can tell."""
        if not self.version:
            return "no CmdStan is there"
        if self.version < OLDEST_CMDSTAN:
            return f"version {self.version_text} is older than 2.37"
        if not self.stanc.is_file():
            return "it has not been built (run `make build` there)"
        return None if self.make() else "make is not on PATH"


def users_toolchain() -> Toolchain | None:
    """`CMDSTAN`, or else the newest in ~/.cmdstan, where cmdstanpy and cmdstanr put theirs."""
    if chosen := os.environ.get("CMDSTAN"):
        return Toolchain(Path(chosen).expanduser().absolute())
    installed = map(Toolchain, (Path.home() / ".cmdstan").glob("cmdstan-*"))
    return max(installed, key=lambda toolchain: toolchain.version, default=None)


def managed_prefix() -> Path:
    """Where igmstan installs CmdStan. The path is baked in, so the folder cannot move."""
    return cache_folder() / "toolchain"


def completion_marker() -> Path:
    """Written last, so that an interrupted install is never taken for a whole one."""
    return managed_prefix() / "igmstan-complete"


def managed_toolchain() -> Toolchain | None:
    """The CmdStan that igmstan installed, if it is whole."""
    prefix = managed_prefix()
    toolchain = Toolchain((prefix / "Library" if EXE else prefix) / "bin" / "cmdstan", prefix)
    return toolchain if completion_marker().exists() and toolchain.stanc.exists() else None

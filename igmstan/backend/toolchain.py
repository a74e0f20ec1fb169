"""A CmdStan with its compiler: the user's own, or one from conda-forge that needs no root."""

import asyncio
import os
import re
import shutil
import threading
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path

from igmstan._support.messages import announce
from igmstan.errors import BackendError
from .cache import cache_folder, is_offline, lock
from .processes import explained, failure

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


CMDSTAN_SPEC = "cmdstan >=2.37,<3"


def install_toolchain() -> Toolchain:
    """Return the cache's CmdStan, installing it first if need be."""
    if toolchain := managed_toolchain():
        return toolchain
    if is_offline():
        raise BackendError(
            "No working CmdStan was found, and IGMSTAN_OFFLINE forbids downloading one. Run "
            "`igmstan setup` once without IGMSTAN_OFFLINE, or set CMDSTAN to a CmdStan 2.37 or "
            "newer. `igmstan doctor` shows what was found."
        )
    outcome: Future[Toolchain] = Future()

    def work() -> None:
        try:
            outcome.set_result(_install_under_lock())
        except BaseException as error:
            outcome.set_exception(error)

    # A thread of its own, since a notebook's thread already runs an event loop.
    threading.Thread(target=work, daemon=True).start()
    return outcome.result()


def _install_under_lock() -> Toolchain:
    with explained("install CmdStan"), lock("toolchain"):
        if toolchain := managed_toolchain():
            return toolchain
        announce(
            "downloading CmdStan and a C++ compiler from conda-forge (about 210 MB; 1 GB in "
            f"26,000 files once unpacked) into {managed_prefix()}. This happens once."
        )
        downloads = cache_folder() / "downloads"
        completion_marker().unlink(missing_ok=True)
        for leftover in (managed_prefix(), downloads):
            shutil.rmtree(leftover, ignore_errors=True)
        try:
            asyncio.run(_download())
        except Exception as error:  # rattler's errors share no narrower base
            raise failure("install CmdStan from conda-forge", str(error)) from error
        shutil.rmtree(downloads, ignore_errors=True)
        _configure(managed_prefix())
        completion_marker().touch()
        if toolchain := managed_toolchain():
            return toolchain
        raise failure("install CmdStan", f"The package put no CmdStan in {managed_prefix()}.")


def _configure(prefix: Path) -> None:
    """Name the compiler, and mend the two places where a space in the prefix breaks a build."""
    for local in prefix.glob("**/bin/cmdstan/make/local" if EXE else "bin/cmdstan/make/local"):
        programs = local.parents[2]
        compilers = [*programs.glob(f"*-g++{EXE}"), *programs.glob("*-clang++")]
        settings = [*(f"CXX={found.name}" for found in compilers[:1]), "TBB_INC=../../include"]
        local.write_bytes(local.read_bytes() + "\n".join(["", *settings, ""]).encode())
    plain = os.fsencode(prefix)
    for specs in prefix.glob("lib/gcc/*/*/specs"):
        specs.write_bytes(specs.read_bytes().replace(plain, plain.replace(b" ", b"\\ ")))


async def _download() -> None:
    import rattler

    downloads = cache_folder() / "downloads"
    # These are rattler's shared files and pixi's own, where users name their mirrors and proxies.
    config = rattler.Config.load_from_default_locations("pixi")
    client = rattler.Client.from_config(config)
    gateway = rattler.Gateway.from_config(config, downloads / "index", client)
    system = rattler.VirtualPackage.detect()
    found = await rattler.solve(["conda-forge"], [CMDSTAN_SPEC], gateway, virtual_packages=system)
    await rattler.install(
        found, managed_prefix(), downloads / "packages", client=client, show_progress=False
    )

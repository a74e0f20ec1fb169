"""Compiles Stan programs into the cache, once for each source, platform and CmdStan."""

import platform
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from igmstan.backend.cache import cache_folder, cache_key, lock, written_atomically
from igmstan.backend.install import install_toolchain
from igmstan.backend.processes import Workspace, workspace
from igmstan.backend.toolchain import EXE, Toolchain, managed_toolchain, users_toolchain
from igmstan.cpus import available_cpus
from igmstan.errors import BackendError
from igmstan.progress import announce, mention
from igmstan.resources import STAN_FOLDER

# Runs as fast as -O3, and builds sooner.
_MAKE_FLAGS = ("O=2",)


@dataclass(frozen=True)
class Program:
    """A Stan program, by its text."""

    name: str
    source: str
    stanc_flags: tuple[str, ...] = ("--O1",)

    @property
    def fingerprint(self) -> str:
        return cache_key(self.source, self.stanc_flags, _library_sources())


@dataclass(frozen=True)
class Executable:
    path: Path
    toolchain: Toolchain


@cache
def _library_sources() -> tuple[str, ...]:
    return tuple(path.read_text("utf-8") for path in sorted(STAN_FOLDER.glob("*.stanfunctions")))


def _shipped(name: str, *stanc_flags: str) -> Program:
    return Program(name, (STAN_FOLDER / f"{name}.stan").read_text("utf-8"), stanc_flags)


# stanc's --O1 pays off only for gradients of long vectors; elsewhere it just slows the build.
EVALUATE = _shipped("evaluate")
POOLED = _shipped("pooled")
HIERARCHICAL = _shipped("hierarchical", "--O1")
PROGRAMS = (HIERARCHICAL, POOLED, EVALUATE)


def _place(program: Program, toolchain: Toolchain) -> Executable:
    system = (platform.system(), platform.machine())
    cmdstan = (str(toolchain.cmdstan), toolchain.version, toolchain.local_settings)
    key = cache_key(program.fingerprint, _MAKE_FLAGS, system, cmdstan)
    return Executable(cache_folder() / "programs" / f"{program.name}-{key}{EXE}", toolchain)


def find_built(program: Program) -> Executable | None:
    """The program's executable if it is in the cache. This writes nothing and needs no compiler."""
    toolchains = filter(None, (users_toolchain(), managed_toolchain()))
    places = (_place(program, toolchain) for toolchain in toolchains)
    return next((place for place in places if place.path.is_file()), None)


def build(*programs: Program) -> list[Executable]:
    """Return the programs' executables, first building side by side any that are missing."""
    missing = [program for program in programs if not find_built(program)]
    if missing and not _built_with_users_toolchain(missing):
        _build_all(missing, install_toolchain())
    return [executable for program in programs if (executable := find_built(program))]


def _built_with_users_toolchain(programs: Sequence[Program]) -> bool:
    toolchain = users_toolchain()
    if toolchain is None:
        return False
    problem = toolchain.problem()
    if problem is None:
        try:
            _build_all(programs, toolchain)
        except BackendError as error:
            problem = str(error)
    if problem:
        announce(f"not using the CmdStan in {toolchain.cmdstan}: {problem}")
    return problem is None


def _build_all(programs: Sequence[Program], toolchain: Toolchain) -> None:
    names = " and ".join(program.name for program in programs)
    mention(f"building the Stan code ({names}). This takes about a minute, once.")
    if " " in tempfile.gettempdir():
        raise BackendError(
            f"make cannot build in {tempfile.gettempdir()}: set TMPDIR to a path with no space."
        )
    with workspace(f"build the Stan code ({names})") as space:
        space.map(lambda program: _build(program, toolchain, space), programs, available_cpus())


def _build(program: Program, toolchain: Toolchain, space: Workspace) -> None:
    destination = _place(program, toolchain).path
    # Until CmdStan has its own shared objects, two builds would both write them.
    prepared = any((toolchain.cmdstan / "src" / "cmdstan").glob("main*.o"))
    with lock(destination.name), nullcontext() if prepared else lock("shared-objects"):
        if destination.is_file():
            return
        environment = toolchain.environment()
        stem = space.folder / program.name
        translate(program, toolchain, space)
        # With no .stan file beside the C++, make skips its slow dependency scan.
        stem.with_suffix(".stan").unlink()
        target = f"{stem.as_posix()}{EXE}"
        make = [toolchain.make() or "make", "-C", str(toolchain.cmdstan), "--silent"]
        space.run([*make, *toolchain.make_settings(), *_MAKE_FLAGS, target], environment)
        with written_atomically(destination) as partial:
            shutil.copy(target, partial)


def translate(program: Program, toolchain: Toolchain, space: Workspace) -> None:
    """Write the program's C++ into the workspace."""
    source = f"{program.name}.stan"
    (space.folder / source).write_text(program.source, "utf-8")
    flags = [*program.stanc_flags, f"--include-paths={STAN_FOLDER}", f"--o={program.name}.hpp"]
    space.run([toolchain.stanc, *flags, source], toolchain.environment())

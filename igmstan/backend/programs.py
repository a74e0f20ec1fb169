"""Stan programs with their includes, built into the cache once for each platform and CmdStan."""

import platform
import re
import shutil
import sys
import tempfile
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from igmstan._support.files import STAN_FOLDER, written_atomically
from igmstan._support.messages import announce, mention
from igmstan.errors import BackendError, InputError
from igmstan.options import setting
from .cache import cache_folder, cache_key, lock
from .processes import Workspace, workspace
from .toolchain import EXE, Toolchain, install_toolchain, managed_toolchain, users_toolchain

_INCLUDE = re.compile(r"""^[ \t]*#include[ \t]+(?:["'<](.+?)["'>]|(\S+)).*$""", re.MULTILINE)

# With GCC these run as fast as -O2 or -O3, and build a fifth sooner.
_GCC = "-ftree-vectorize -finline-small-functions -finline-functions -fstrict-aliasing"
_FAST = ("O=1", f"CXXFLAGS_OPTIM={_GCC}") if sys.platform == "linux" else ("O=2",)


@dataclass(frozen=True)
class Program:
    """`files` holds `name`.stan and its includes, under names that need no folder."""

    name: str
    files: dict[str, str]
    stanc_flags: tuple[str, ...]
    make_flags: tuple[str, ...]

    @cached_property
    def fingerprint(self) -> str:
        return cache_key(self.files, self.stanc_flags, self.make_flags)

    def self_contained(self) -> str:
        """The program with each include written out."""

        def expand(text: str) -> str:
            return _INCLUDE.sub(lambda line: expand(self.files[line[2]]).rstrip(), text)

        return expand(self.files[f"{self.name}.stan"])


def load_program(
    path: Path, model: Path | str | None = None, *, optimised: bool = True, stanc_o1: bool = False
) -> Program:
    """Read a program. Includes are looked for beside it, and then in our library.

    `model` is the file or text that a generic program includes as model.stanfunctions. The
    compiler's optimising pays off only for gradients. stanc's --O1 miscompiles some code, such as
    W * log(M), so it is only for a program whose gradient a test compares with a build without it.
    """
    name = re.sub(r"^(?=\d)|\W", "m_", path.stem, flags=re.ASCII)
    names: dict[Path, str] = {}
    files: dict[str, str] = {}

    def read(file: Path, flat: str) -> str:
        if file.resolve() not in names:
            flat = f"{len(names)}-{flat}" if flat in names.values() else flat
            names[file.resolve()] = flat
            try:
                text = file.read_text("utf-8-sig")
            except (OSError, UnicodeError) as error:
                raise InputError(f"Cannot read the Stan file {file}: {error}") from error
            files[flat] = _INCLUDE.sub(lambda line: include(file, line[1] or line[2]), text)
        return names[file.resolve()]

    def include(within: Path, wanted: str) -> str:
        places = [folder / wanted for folder in (within.parent, path.parent, STAN_FOLDER)]
        found = next(filter(Path.is_file, places), places[0])
        if model and wanted == "model.stanfunctions":
            if isinstance(model, str):
                files[wanted] = model
                return f"#include {wanted}"
            found = model
        return "#include " + read(found, re.sub(r"[^\w.]", "_", found.name, flags=re.ASCII))

    read(path, f"{name}.stan")
    return Program(name, files, ("--O1",) * stanc_o1, _FAST if optimised else ("O=1",))


_may_build = ContextVar("may_build", default=True)


@dataclass(frozen=True)
class Executable:
    path: Path
    toolchain: Toolchain


def _place(program: Program, toolchain: Toolchain) -> Executable:
    system = (platform.system(), platform.machine())
    cmdstan = (str(toolchain.cmdstan), toolchain.version, toolchain.local_settings)
    key = cache_key(program.fingerprint, system, cmdstan)
    return Executable(cache_folder() / "programs" / f"{program.name}-{key}{EXE}", toolchain)


def find_built(program: Program) -> Executable | None:
    """The program's executable if it is in the cache. This writes nothing and needs no compiler."""
    toolchains = filter(None, (users_toolchain(), managed_toolchain()))
    places = (_place(program, toolchain) for toolchain in toolchains)
    return next((place for place in places if place.path.is_file()), None)


def prebuilt_only() -> AbstractContextManager[None]:
    """Inside the block nothing is built or downloaded, as befits a cluster's worker."""
    return setting(_may_build, False)


def build(*programs: Program) -> list[Executable]:
    """Return the programs' executables, first building side by side any that are missing."""
    missing = [program for program in programs if not find_built(program)]
    if missing and not _may_build.get():
        raise BackendError(
            f"The {missing[0].name} program is not in {cache_folder()}, and a worker never builds. "
            "Run `igmstan setup` first, with the batch's --model if it has one, and with "
            "IGMSTAN_CACHE on a folder that every worker sees."
        )
    if missing and not _built_with_users_toolchain(missing):
        _build_all(missing, install_toolchain())
    return [executable for program in programs if (executable := find_built(program))]


def _built_with_users_toolchain(programs: Sequence[Program]) -> bool:
    if (toolchain := users_toolchain()) is None:
        return False
    try:
        if (problem := toolchain.problem()) is None:
            _build_all(programs, toolchain)
            return True
    except BackendError as error:
        problem = str(error)
    announce(f"not using the CmdStan in {toolchain.cmdstan}: {problem}")
    return False


def _build_all(programs: Sequence[Program], toolchain: Toolchain) -> None:
    names = " and ".join(program.name for program in programs)
    mention(f"building the Stan code ({names}). This takes about a minute, once.")
    if " " in tempfile.gettempdir():
        raise BackendError(
            f"make cannot build in {tempfile.gettempdir()}: set TMPDIR to a path with no space."
        )
    with workspace(f"build the Stan code ({names})") as space:
        space.map(lambda program: _build(program, toolchain, space), programs)


def _build(program: Program, toolchain: Toolchain, space: Workspace) -> None:
    destination = _place(program, toolchain).path
    # Until CmdStan has its own shared objects, two builds would both write them.
    prepared = any((toolchain.cmdstan / "src" / "cmdstan").glob("main*.o"))
    with lock(destination.name), nullcontext() if prepared else lock("shared-objects"):
        if destination.is_file():
            return
        target = f"{_translate(program, toolchain, space).as_posix()}{EXE}"
        make = [toolchain.make() or "make", "-C", str(toolchain.cmdstan), "--silent"]
        space.run([*make, *program.make_flags, target], toolchain.environment())
        with written_atomically(destination) as partial:
            shutil.copy(target, partial)


def _translate(program: Program, toolchain: Toolchain, space: Workspace) -> Path:
    """Write the program's C++, and return its path without an ending."""
    # With no .stan file beside the C++, make skips its slow dependency scan.
    sources = f"{program.name}-sources"
    (space.folder / sources).mkdir()
    for name, text in program.files.items():
        (space.folder / sources / name).write_text(text, "utf-8")
    source = f"{sources}/{program.name}.stan"
    flags = [*program.stanc_flags, f"--include-paths={sources}", f"--o={program.name}.hpp"]
    try:
        space.run([toolchain.stanc, *flags, source], toolchain.environment())
    except BackendError as error:
        if mistake := re.search(r"(Syntax|Semantic) error.*", error.output, re.DOTALL):
            raise InputError(mistake[0].replace(f"{sources}/", "")) from error
        raise
    return space.folder / program.name

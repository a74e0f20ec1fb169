"""Stan programs as text, with every file that they include."""

import re
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from igmstan._support.files import STAN_FOLDER
from igmstan.backend.cache import cache_key
from igmstan.errors import InputError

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
    path: Path, model: Path | None = None, *, optimised: bool = True, stanc_o1: bool = False
) -> Program:
    """Read a program. Includes are looked for beside it, and then in our library.

    `model` is the file that a generic program includes as model.stanfunctions. The compiler's
    optimising pays off only for gradients. stanc's --O1 miscompiles some code, such as W * log(M),
    so it is only for a program whose gradient a test compares with a build without it.
    """
    name = re.sub(r"^(?=\d)|\W", "m_", path.stem, flags=re.ASCII)
    names: dict[Path, str] = {}
    files: dict[str, str] = {}

    def read(file: Path, flat: str) -> str:
        if file.resolve() not in names:
            flat = names[file.resolve()] = (
                f"{len(names)}-{flat}" if flat in names.values() else flat
            )
            try:
                text = file.read_text("utf-8-sig")
            except (OSError, UnicodeError) as error:
                raise InputError(f"Cannot read the Stan file {file}: {error}") from error
            files[flat] = _INCLUDE.sub(lambda line: include(file, line[1] or line[2]), text)
        return names[file.resolve()]

    def include(within: Path, wanted: str) -> str:
        places = [folder / wanted for folder in (within.parent, path.parent, STAN_FOLDER)]
        found = next(filter(Path.is_file, places), places[0])
        found = model if model and wanted == "model.stanfunctions" else found
        return "#include " + read(found, re.sub(r"[^\w.]", "_", found.name, flags=re.ASCII))

    read(path, f"{name}.stan")
    return Program(name, files, ("--O1",) * stanc_o1, _FAST if optimised else ("O=1",))

"""`igmstan setup` and `doctor`."""

import os
import platform
import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from igmstan._support.cpus import available_cpus
from igmstan.backend.cache import cache_folder, is_offline
from igmstan.backend.processes import workspace
from igmstan.backend.programs import Program, build, find_built
from igmstan.backend.toolchain import managed_toolchain, users_toolchain
from igmstan.errors import BackendError
from igmstan.models import DEFAULT_MODEL, resolve_model
from igmstan.models.information_gain import InformationGain, default_programs
from .models import with_model


def setup(given: dict[str, Any]) -> None:
    """All trees share their programs, so any one of them sets up the rest."""
    model = resolve_model(with_model(given).get("model", DEFAULT_MODEL))
    generic = map(model.program, ("regression", "pooled", "evaluate"))
    programs = default_programs() if isinstance(model, InformationGain) else generic
    toolchain = build(*programs)[0].toolchain
    model.log_cells(np.zeros(len(model.parameters)))
    print(f"Ready: built with CmdStan {toolchain.version_text} in {cache_folder()}")


def doctor(_: dict[str, Any]) -> int:
    """Changes nothing. The exit status is 0 when every program is built and runs."""
    users, managed = users_toolchain(), managed_toolchain()
    facts = {
        "igmstan": f"{version('igmstan')}, on Python {platform.python_version()}",
        "CPUs": available_cpus(),
        "Cache": _describe_folder(cache_folder()),
        "Scratch": _describe_folder(Path(tempfile.gettempdir())),
        "Downloads": "forbidden by IGMSTAN_OFFLINE" if is_offline() else "allowed",
        "Your CmdStan": f"{users.cmdstan}: {users.problem() or users.version_text}"
        if users
        else "none in CMDSTAN or ~/.cmdstan",
        "Our CmdStan": f"{managed.cmdstan}: {managed.version_text}" if managed else "not installed",
    }
    states = {f"{program.name}.stan": _program_state(program) for program in default_programs()}
    for name, fact in (facts | states).items():
        print(f"{name + ':':19}{fact}")

    if set(states.values()) == {"ready"}:
        print("\nAll is ready.")
        return 0
    if not set(states.values()) <= {"ready", "not built"}:
        print("\nA program does not run: see its line above.")
    elif managed or (users and not users.problem()):
        print("\nRun `igmstan setup`, or let the first fit build what it needs.")
    else:
        first = "Unset IGMSTAN_OFFLINE and run" if is_offline() else "Run"
        print(f"\n{first} `igmstan setup` to download CmdStan (210 MB), or set CMDSTAN to yours.")
    return 1


def _describe_folder(folder: Path) -> str:
    existing = next(place for place in (folder, *folder.parents) if place.exists())
    access = "" if os.access(existing, os.W_OK) else ", read-only"
    return f"{folder} ({shutil.disk_usage(existing).free / 1e9:.1f} GB free{access})"


def _program_state(program: Program) -> str:
    executable = find_built(program)
    if executable is None:
        return "not built"
    try:
        with workspace("start it") as space:
            space.run([executable.path, "info"], executable.toolchain.environment())
    except BackendError as error:
        return str(error)
    return "ready"

"""Installs CmdStan and a compiler from conda-forge into the cache, with no root and no conda."""

import asyncio
import os
import shutil
import threading
from concurrent.futures import Future
from pathlib import Path

from igmstan._support.messages import announce
from igmstan.backend.cache import cache_folder, is_offline, lock
from igmstan.backend.failures import explained, failure
from igmstan.backend.toolchain import (
    EXE,
    Toolchain,
    completion_marker,
    managed_prefix,
    managed_toolchain,
)
from igmstan.errors import BackendError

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
    packages = await rattler.solve(
        ["conda-forge"],
        [CMDSTAN_SPEC],
        gateway=rattler.Gateway.from_config(config, downloads / "index", client),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(
        packages,
        managed_prefix(),
        cache_dir=downloads / "packages",
        client=client,
        show_progress=False,
    )

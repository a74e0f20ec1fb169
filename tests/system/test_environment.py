"""The user's CPUs, mirrors, file systems and permissions are respected."""

import builtins
import errno
import io
import json
import os
import stat
import struct
import sys
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
import rattler
from filelock import Timeout
from helpers import run
from threadpoolctl import ThreadpoolController

import igmstan as igm
from igmstan._support.cpus import available_cpus, single_threaded_blas
from igmstan._support.files import write_file, written_atomically
from igmstan.backend.cache import lock
from igmstan.backend.toolchain import install_toolchain

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses cgroups, flock and ACLs")


def test_a_containers_quota_limits_the_cpus(tmp_path, monkeypatch):
    (tmp_path / "cpu.max").write_text("300000 100000\n")
    moved = {"/sys/fs/cgroup/cpu.max": tmp_path / "cpu.max"}
    real_open, real_exists = builtins.open, os.path.exists
    with monkeypatch.context() as patch:
        patch.setattr("os.environ", {})
        patch.setattr("os.cpu_count", lambda: 64)
        patch.setattr("os.sched_getaffinity", lambda _: set(range(64)))
        patch.setattr("os.path.exists", lambda path: real_exists(moved.get(path, path)))
        patch.setattr("builtins.open", lambda path, *a: real_open(moved.get(path, path), *a))
        assert available_cpus() == 3


@pytest.mark.parametrize("leaving", [(0, 1), (1, 0)])
def test_blas_has_one_thread_until_the_last_fit_ends(leaving):
    blas = ThreadpoolController().select(user_api="blas")

    def threads():
        return [library["num_threads"] for library in blas.info()]

    # Entered by hand, since a `with` would reserve OpenBLAS for this thread.
    with ThreadPoolExecutor(1) as helper:
        original = helper.submit(blas.limit, limits=3).result()
    fits = [ExitStack(), ExitStack()]
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        workers = [first, second]
        for worker, fit in zip(workers, fits, strict=True):
            worker.submit(lambda fit=fit: fit.enter_context(single_threaded_blas())).result()
        workers[leaving[0]].submit(fits[leaving[0]].close).result()
        during = workers[leaving[1]].submit(threads).result()
        workers[leaving[1]].submit(fits[leaving[1]].close).result()
        after = threads()
    with original:
        assert 1 in during and set(after) == {3}


@pytest.fixture
def mirror(tmp_path):
    """A channel on loopback, whose cmdstan is one empty file."""
    (folder := tmp_path / "mirror" / "noarch").mkdir(parents=True)
    record = {"name": "cmdstan", "version": "2.99", "build": "0", "build_number": 0}
    record |= {"subdir": "noarch", "depends": []}
    stanc = {"_path": "bin/cmdstan/bin/stanc", "path_type": "hardlink"}
    files = {
        "info/index.json": json.dumps(record),
        "info/paths.json": json.dumps({"paths_version": 1, "paths": [stanc]}),
        stanc["_path"]: "",
    }
    with tarfile.open(folder / "cmdstan-2.99-0.tar.bz2", "w:bz2") as package:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            package.addfile(entry, io.BytesIO(text.encode()))
    index = {"packages": {"cmdstan-2.99-0.tar.bz2": record}}
    (folder / "repodata.json").write_text(json.dumps(index))
    handler = partial(SimpleHTTPRequestHandler, directory=folder.parent)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("tool", ["rattler", "pixi"])
def test_cmdstan_comes_from_the_users_mirror(mirror, tmp_path, tool):
    (tmp_path / tool).mkdir()
    upstream = rattler.Channel("conda-forge").base_url
    (tmp_path / tool / "config.toml").write_text(f'[mirrors]\n"{upstream}" = ["{mirror}"]\n')
    # As a proxy, the server refuses whatever would go past the mirror.
    proxy = {"https_proxy": mirror, "HTTPS_PROXY": mirror, "no_proxy": "127.0.0.1"}
    script = "from igmstan.backend.toolchain import install_toolchain; install_toolchain()"
    places = {"HOME": tmp_path, "XDG_CONFIG_HOME": tmp_path, "IGMSTAN_CACHE": tmp_path / "cache"}
    result = run(sys.executable, "-c", script, IGMSTAN_OFFLINE=0, **places, **proxy)
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "cache/toolchain/conda-meta/cmdstan-2.99-0.json").exists()


def break_flock(monkeypatch, cache, number):
    def flock(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr("fcntl.flock", flock)
    monkeypatch.setenv("IGMSTAN_CACHE", str(cache))
    monkeypatch.delenv("IGMSTAN_OFFLINE", raising=False)


@pytest.mark.filterwarnings("ignore:flock")
def test_a_lock_excludes_on_a_file_system_without_flock(tmp_path, monkeypatch):
    break_flock(monkeypatch, tmp_path, errno.ENOSYS)
    with lock("toolchain"), ThreadPoolExecutor(1) as other, pytest.raises(Timeout):
        other.submit(lock("toolchain").acquire, timeout=0.2).result()
    with lock("toolchain").acquire(timeout=10):
        pass


def test_a_file_system_that_refuses_locks_is_explained(tmp_path, monkeypatch):
    break_flock(monkeypatch, tmp_path, errno.ENOLCK)
    with pytest.raises(igm.BackendError, match="cannot lock files"):
        install_toolchain()


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture
def old(tmp_path):
    umask = os.umask(0o022)
    write_file(tmp_path / "fit.nc", b"old")
    yield tmp_path / "fit.nc"
    os.umask(umask)


def test_a_new_file_follows_the_umask(old):
    assert mode_of(old) == 0o644


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664, 0o400], ids=oct)
def test_overwriting_keeps_the_mode_and_is_private_meanwhile(old, mode):
    old.chmod(mode)
    with written_atomically(old) as new:
        new.write_bytes(b"new")
        assert mode_of(new) == 0o600
    assert (old.read_bytes(), mode_of(old)) == (b"new", mode)


def test_overwriting_keeps_the_owner_and_the_group(old):
    if os.geteuid():
        pytest.skip("only root may give a file away")
    os.chown(old, 1234, 5678)
    old.chmod(0o640)
    write_file(old, b"new")
    assert (old.stat().st_uid, old.stat().st_gid, mode_of(old)) == (1234, 5678, 0o640)


@pytest.mark.parametrize(("mode", "left"), [(0o640, 0o600), (0o664, 0o644), (0o604, 0o600)])
def test_a_group_that_cannot_be_kept_passes_its_rights_to_nobody(old, monkeypatch, mode, left):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr("os.chown", refuse)
    old.chmod(mode)
    write_file(old, b"new")
    assert mode_of(old) == left


@pytest.mark.parametrize("kind", ["access", "default"])
def test_overwriting_neither_loses_nor_gains_an_access_list(old, kind):
    def lists():
        return {name: os.getxattr(old, name) for name in os.listxattr(old)}

    # The kernel's form of u::rw,u:1234:r,g::-,m::r,o::-.
    entries = [(1, 6, -1), (2, 4, 1234), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    old.chmod(0o640)
    try:
        os.setxattr(old if kind == "access" else old.parent, f"system.posix_acl_{kind}", acl)
    except OSError:
        pytest.skip("this file system has no access lists")
    before = lists()
    write_file(old, b"new")
    assert (lists(), mode_of(old)) == (before, 0o640)

"""The traps of installing, building and running."""

import contextlib
import json
import logging
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from helpers import IGMSTAN, ROOT, environment, run, wait_for

import igmstan as igm
from igmstan._support.cpus import available_cpus, cpu_limit
from igmstan.backend import programs as building

PAPER = ROOT / "data" / "oaksford_chater_1994.csv"
posix_only = pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals and permissions")


@pytest.fixture
def bare(tmp_path):
    """Variables for a process with an empty cache and no CmdStan of its own."""
    return {"IGMSTAN_CACHE": tmp_path / "a cache", "HOME": tmp_path, "CMDSTAN": ""}


def test_importing_builds_nothing_and_offline_forbids_downloads(bare):
    everything = "import igmstan; [getattr(igmstan, name) for name in igmstan.__all__]"
    assert run(sys.executable, "-c", everything, **bare).returncode == 0
    fit = run(*IGMSTAN, "fit", PAPER, IGMSTAN_OFFLINE=1, **bare)
    assert fit.returncode == 1 and "igmstan setup" in fit.stderr and "Traceback" not in fit.stderr
    doctor = run(*IGMSTAN, "doctor", **bare)
    assert doctor.returncode == 1 and "not installed" in doctor.stdout
    assert not bare["IGMSTAN_CACHE"].exists()


def test_an_old_cmdstan_is_passed_over_with_the_reason(bare, tmp_path):
    (tmp_path / "makefile").write_text("CMDSTAN_VERSION := 2.30.1\n")
    result = run(*IGMSTAN, "fit", PAPER, IGMSTAN_OFFLINE=1, **bare | {"CMDSTAN": tmp_path})
    assert "2.30.1 is older than 2.37" in result.stderr


def test_a_fit_is_quiet_and_leaves_the_caller_alone(paper, capfd, caplog, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setenv("STAN_NUM_THREADS", "7")
    before = dict(os.environ), signal.getsignal(signal.SIGTERM), logging.root.level
    with caplog.at_level(logging.INFO):
        igm.fit_bayes(paper, seed=1)
    assert (dict(os.environ), signal.getsignal(signal.SIGTERM), logging.root.level) == before
    assert capfd.readouterr() == ("", "") and not caplog.records
    assert list(tmp_path.glob("igmstan-*")) == []


def test_progress_shows_on_a_terminal(example, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr("igmstan._support.messages.BAR_DELAY", 0)
    igm.fit_hierarchical(example[:4], seed=1)
    assert "Sampling" in capsys.readouterr().err


def test_fits_at_the_same_moment_keep_their_own_draws():
    def mean_a(a):
        return igm.fit_bayes(igm.simulate(a, 0.7, 5000, seed=1), seed=1).draws()["a"].mean()

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(mean_a, [0.2, 0.4, 0.6])) == pytest.approx([0.2, 0.4, 0.6], abs=0.02)


def test_a_slurm_allocation_limits_the_cpus(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert available_cpus() == 1


def gone(processes):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                return False
    return True


@posix_only
@pytest.mark.parametrize(
    ("name", "thread"), [("SIGINT", 0), ("SIGTERM", 0), ("SIGKILL", 0), ("SIGTERM", -1)]
)
def test_chains_end_with_their_parent(tmp_path, name, thread):
    command = [*IGMSTAN, "fit", ROOT / "data" / "simulated_counts.csv", "--warmup", "1000000"]
    parent = psutil.Popen(
        command,
        env=environment(TMPDIR=tmp_path),
        stderr=subprocess.DEVNULL,
        # A shell's background job starts with SIGINT ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_for(lambda: list(tmp_path.glob("igmstan-*/chain1/*.csv")))
    chains = parent.children()
    # The system may hand a signal to any thread. Linux prefers the one whose number it is sent to.
    target = parent.threads()[thread].id if sys.platform == "linux" else parent.pid
    os.kill(target, getattr(signal, name))
    assert chains and parent.wait(20) != 0
    wait_for(lambda: gone(chains), 10)
    assert name == "SIGKILL" or list(tmp_path.glob("igmstan-*")) == []


@posix_only
@pytest.mark.parametrize(
    ("script", "mode", "message"),
    [
        ("echo 'libtbb.so.12: cannot open shared object file'; exit 127", 0o755, "TBB library"),
        ("echo lp__", 0o755, "cut short, as it is on a full disk"),
        ("echo 'No space left on device'; exit 1", 0o755, "disk is full"),
        ("", 0o644, "noexec"),
    ],
)
def test_obscure_failures_name_their_cause(
    paper, programs, tmp_path, monkeypatch, script, mode, message
):
    (tmp_path / "program").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "program").chmod(mode)
    broken = building.Executable(tmp_path / "program", programs["pooled"].toolchain)
    monkeypatch.setattr(building, "find_built", lambda _: broken)
    with pytest.raises(igm.BackendError, match=message):
        igm.fit_bayes(paper, chains=1, seed=1)


def test_native_flags_do_not_reach_the_build(programs, monkeypatch):
    monkeypatch.setenv("CXXFLAGS", "-march=native")
    assert "CXXFLAGS" not in programs["pooled"].toolchain.environment()


def start(*command, **variables):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, env=environment(**variables), start_new_session=True, **pipes)


@pytest.mark.slow
def test_eight_first_fits_at_once(bare):
    fits = [start(*IGMSTAN, "fit", PAPER, "--json", "--seed", "1", **bare) for _ in range(8)]
    outs, errs = zip(*(fit.communicate() for fit in fits), strict=True)
    assert [fit.returncode for fit in fits] == [0] * 8, errs
    assert len(set(outs)) == 1 and "".join(errs).count("downloading CmdStan") == 1
    assert json.loads(outs[0])["parameters"]["a"]["estimate"] == pytest.approx(0.258, abs=1e-3)
    shutil.rmtree(bare["IGMSTAN_CACHE"])


@pytest.mark.slow
@posix_only
def test_a_killed_install_and_a_killed_build_heal(bare, tmp_path):
    cache = bare["IGMSTAN_CACHE"]
    in_a_notebook = """
import asyncio, igmstan
async def cell():
    print(round(igmstan.fit_mle([754, 137, 522, 215], 845).g_squared, 2))
asyncio.run(cell())"""
    for begun in (cache / "toolchain" / "bin", Path("igmstan-*/evaluate.hpp")):
        process = start(sys.executable, "-c", in_a_notebook, TMPDIR=tmp_path, **bare)
        wait_for(
            lambda b=begun: b.exists() if b.is_absolute() else list(tmp_path.glob(str(b))), 600
        )
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
        assert not list(cache.glob("programs/*"))
    assert run(sys.executable, "-c", in_a_notebook, **bare).stdout == "4.29\n"
    shutil.rmtree(cache)


@pytest.mark.slow
def test_the_users_own_cmdstan_is_used(bare, programs):
    theirs = programs["pooled"].toolchain
    variables = bare | {"CMDSTAN": theirs.cmdstan, "PATH": theirs.environment()["PATH"]}
    result = run(*IGMSTAN, "fit", PAPER, "--estimator", "mle", IGMSTAN_OFFLINE=1, **variables)
    assert "G2 = 4.29" in result.stdout, result.stderr
    assert not (bare["IGMSTAN_CACHE"] / "toolchain").exists()


def test_a_comma_in_the_scratch_folder_is_named(paper, tmp_path, monkeypatch):
    (tmp_path / "a, b").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "a, b"))
    with pytest.raises(igm.BackendError, match="TMPDIR to a path with no comma"):
        igm.fit_bayes(paper, seed=1)


def test_chains_do_not_depend_on_how_many_run_at_once(paper, fits):
    with cpu_limit(1):
        assert igm.fit_bayes(paper, seed=1).draws().equals(fits["nuts"].draws())

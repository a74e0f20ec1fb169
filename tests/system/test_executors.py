"""Batches under Ctrl-C, inside other pools and on Slurm."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import Executor, Future

import pandas as pd
import psutil
import pytest
from helpers import IGMSTAN, environment, long_table, run, wait_for

import igmstan as igm
from igmstan.batch.executors import local_processes

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses signals and shell scripts")
real_slurm = pytest.mark.skipif(
    "SLURM_CONF" not in os.environ, reason="needs scripts/local_slurm.sh"
)
# With these, each data set is a piece of its own.
ONE_BY_ONE = {"estimator": "mle", "save_fits": True, "seed": 1}


@pytest.fixture
def source(tmp_path):
    long_table(40, 4).to_csv(tmp_path / "long.csv", index=False)
    return tmp_path / "long.csv"


def is_importing_numpy(worker):
    with contextlib.suppress(psutil.NoSuchProcess):
        mapped = (part.path for part in worker.memory_maps())
        return "LokyProcess" in " ".join(worker.cmdline()) and "numpy" in " ".join(mapped)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the workers' memory maps")
@pytest.mark.parametrize("workers_are", ["starting", "fitting"])
def test_ctrl_c_ends_a_batch_with_one_line(source, tmp_path, workers_are):
    (scratch := tmp_path / "scratch").mkdir()
    flags = ["--estimator", "hierarchical", "--seed", "1", "--workers", "2"]
    parent = psutil.Popen(
        [*IGMSTAN, "batch", source, tmp_path / "out", *flags],
        env=environment(TMPDIR=scratch),
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A shell's background job starts with SIGINT ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        if workers_are == "starting":
            wait_for(lambda: any(map(is_importing_numpy, parent.children())))
        else:
            wait_for(lambda: list(tmp_path.glob("out/results/0*")))
        os.killpg(parent.pid, signal.SIGINT)
        assert parent.communicate(timeout=60)[1] == "igmstan: interrupted\n"
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(parent.pid, signal.SIGKILL)
    assert parent.returncode == 130 and list(scratch.iterdir()) == []
    assert igm.batch_status(tmp_path / "out").missing > 20


def test_a_users_executor_is_left_with_none_of_our_work(source, tmp_path):
    class Interrupted(Executor):
        def submit(self, *_):
            if len(futures) == 3:
                raise KeyboardInterrupt
            futures.append(Future())
            return futures[-1]

    futures = []
    with pytest.raises(KeyboardInterrupt):
        igm.run_batch(source, tmp_path / "out", executor=Interrupted(), **ONE_BY_ONE)
    assert [future.cancelled() for future in futures] == [True] * 3


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_workers_with_a_long_queue_are_stopped_quietly(caplog):
    with local_processes(2) as pool:
        futures = [pool.submit(time.sleep, 0.001) for _ in range(2000)]
        futures[20].result()
    assert all(future.done() for future in futures) and caplog.text == ""


def test_a_killed_worker_is_explained():
    with pytest.raises(igm.BackendError, match="A worker was killed"), local_processes(1) as pool:
        pool.submit(signal.raise_signal, signal.SIGKILL).result()


def batch_and_study(folder, workers):
    igm.run_batch(long_table(3, 2), folder, workers=workers, method="nuts", seed=1)
    study = igm.recovery_study(0.3, 0.6, 40, replicates=3, workers=workers, interval="wald", seed=1)
    return igm.collect_batch(folder), study.summary()


def test_batches_and_studies_run_inside_a_pool(tmp_path):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        inside = pool.apply(batch_and_study, (tmp_path / "inside", 2))
    for found, expected in zip(inside, batch_and_study(tmp_path / "outside", 1), strict=True):
        pd.testing.assert_frame_equal(found, expected, check_exact=True)


@pytest.fixture
def submit(source, tmp_path, monkeypatch):
    """Submits to a stand-in for sbatch, and returns the script and the variables that it got."""
    (programs := tmp_path / "bin").mkdir()
    for name in ("sbatch", "srun", "squeue"):
        (programs / name).write_text('#!/bin/sh\nenv > "$0.env"; cat "$1" > "$0.sh"; echo job 7\n')
        (programs / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(programs), prepend=os.pathsep)

    def submit(variables, **options):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        before, slurm = dict(os.environ), igm.Slurm(wait=False, **options)
        assert igm.run_batch(source, tmp_path / "out", executor=slurm, **ONE_BY_ONE).job == "7"
        assert dict(os.environ) == before
        lines = (programs / "sbatch.env").read_text().splitlines()
        passed = {name for name, value in variables.items() if f"{name}={value}" in lines}
        return (programs / "sbatch.sh").read_text(), passed

    return submit


@pytest.mark.parametrize("tasks", [1, 2])
def test_the_script_has_no_wckey(submit, tasks):
    script, _ = submit({}, tasks=tasks)
    assert "#SBATCH --job-name=igmstan" in script and "--wckey" not in script


def test_sbatch_gets_the_users_defaults_and_nothing_of_an_enclosing_job(submit):
    kept = ["SLURM_CONF", "SBATCH_ACCOUNT", "SBATCH_QOS", "IGMSTAN_OFFLINE"]
    inherited = ["SLURM_CPU_BIND", "SLURM_MEM_PER_CPU", "SLURM_NTASKS"]
    overriding = ["SBATCH_PARTITION", "SBATCH_TIMELIMIT", "SBATCH_EXPORT"]
    script, passed = submit(dict.fromkeys(kept + inherited + overriding, "1"), partition="short")
    assert passed == set(kept) and "#SBATCH --partition=short" in script


@pytest.mark.parametrize("program", ["sbatch", "srun", "squeue"])
def test_a_missing_slurm_command_is_refused_before_any_work(submit, tmp_path, monkeypatch, program):
    (tmp_path / "bin" / program).unlink()
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    with pytest.raises(igm.InputError, match=f"{program} is not on PATH"):
        submit({})
    assert not (tmp_path / "out").exists()


def on_slurm(source, *before, **variables):
    flags = ["--estimator", "mle", "--seed", 1, "--slurm", "--tasks", 2, "--memory-gb", 1]
    batch = [*IGMSTAN, "batch", source, source.with_name("out"), *flags]
    result = run("timeout", 120, *before, *batch, **variables)
    assert result.returncode == 0 and "40 ok" in result.stdout, result.stdout + result.stderr


@pytest.mark.slow
@real_slurm
def test_submitting_from_inside_a_job(source):
    on_slurm(source, "srun", "--mem-per-cpu=1G", "--cpu-bind=cores")


@pytest.mark.slow
@real_slurm
@pytest.mark.parametrize("variables", [{"SQUEUE_STATES": "all"}, {"SQUEUE_NAMES": "other"}])
def test_the_wait_ignores_the_users_squeue_settings(source, variables):
    on_slurm(source, **variables)

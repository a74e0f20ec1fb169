import os
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import psutil
import pytest
from helpers import CARDS, IGMSTAN, STORED, commands_in, environment, long_table, run, wait_for

import igmstan as igm
from igmstan.backend.cache import cache_folder
from igmstan.estimators.hierarchical import Hierarchical

HIERARCHICAL = {"estimator": "hierarchical", "seed": 1}
FLAGS = ["--estimator", "hierarchical", "--seed", "1"]
same = pd.testing.assert_frame_equal


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("source") / "long.csv"
    long_table(8, 4).to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def undisturbed(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    assert igm.run_batch(source, folder, workers=1, **HIERARCHICAL).outcomes == {"ok": 8}
    return igm.collect_batch(folder)


def results(folder):
    return sorted(folder.glob("results/0*.parquet"))


def test_a_row_is_the_fit_of_its_data_set_with_its_seed(source, undisturbed):
    row = undisturbed.iloc[3]
    fit = igm.fit_hierarchical(
        pd.read_csv(source).query("dataset == 'set 3'"), seed=int(row["seed"])
    )
    assert row[["b0", "b0_lower", "r_hat"]].tolist() == [
        *fit.summary().loc["b0"].iloc[:2],
        fit.diagnostics.r_hat,
    ]
    assert undisturbed["seed"].is_unique


def test_local_workers_give_the_same_table(source, undisturbed, tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "scratch"))
    igm.run_batch(source, tmp_path / "out", workers=2, **HIERARCHICAL)
    same(igm.collect_batch(tmp_path / "out"), undisturbed, check_exact=True)
    assert list((tmp_path / "scratch").iterdir()) == []


def test_dask_gives_the_same_table(source, undisturbed, tmp_path):
    from distributed import Client, LocalCluster

    local = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path / "dask"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        Client(cluster) as client,
    ):
        igm.run_batch(source, tmp_path / "out", executor=client.get_executor(), **HIERARCHICAL)
    same(igm.collect_batch(tmp_path / "out"), undisturbed, check_exact=True)


def test_shards_give_the_same_table_and_leave_the_cache_alone(
    source, undisturbed, programs, tmp_path, tmp_path_factory, monkeypatch
):
    # A copy, since other tests add to the real cache meanwhile.
    cache = tmp_path_factory.mktemp("cache")
    for name in ("programs", "tables"):
        shutil.copytree(
            cache_folder() / name, cache / name, ignore=shutil.ignore_patterns("partial-*")
        )
    monkeypatch.setenv("IGMSTAN_CACHE", str(cache))
    monkeypatch.setenv("CMDSTAN", str(programs["hierarchical"].toolchain.cmdstan))

    def cache_state():
        return {path: path.stat().st_mtime_ns for path in [cache, *cache.rglob("*")]}

    before = cache_state()
    for shard in ("3/3", "1/3"):
        igm.run_batch(source, tmp_path, shard=shard, workers=1, **HIERARCHICAL)
    with pytest.raises(
        igm.InputError, match=r"3 of 8 data sets are missing .'set 1', 'set 4', 'set 7'"
    ):
        igm.collect_batch(tmp_path)
    assert igm.collect_batch(tmp_path, partial=True)["status"][:2].tolist() == ["ok", "missing"]
    igm.run_batch(source, tmp_path, shard="2/3", workers=1, estimator="hierarchical")
    same(igm.collect_batch(tmp_path), undisturbed, check_exact=True)
    assert cache_state() == before


def test_a_shard_never_builds(source, tmp_path):
    result = run(
        *IGMSTAN,
        "batch",
        source,
        tmp_path / "out",
        "--shard",
        "1/2",
        IGMSTAN_CACHE=tmp_path / "cache",
    )
    assert result.returncode == 1 and "a worker never builds" in result.stderr
    assert not (tmp_path / "cache").exists()


def test_two_runs_on_one_folder(source, undisturbed, tmp_path):
    with ThreadPoolExecutor(2) as pool:
        list(
            pool.map(lambda _: igm.run_batch(source, tmp_path, workers=1, **HIERARCHICAL), range(2))
        )
    same(igm.collect_batch(tmp_path), undisturbed, check_exact=True)


@pytest.mark.skipif(os.name != "posix", reason="uses SIGKILL")
def test_a_killed_run_resumes(source, undisturbed, tmp_path):
    folder, scratch = tmp_path / "out", tmp_path / "scratch"
    scratch.mkdir()
    command = [*IGMSTAN, "batch", source, folder, *FLAGS, "--workers", "2"]
    parent = psutil.Popen(command, env=environment(TMPDIR=scratch), stderr=subprocess.DEVNULL)
    wait_for(lambda: results(folder))
    parent.send_signal(signal.SIGKILL)
    parent.wait()
    wait_for(lambda: not list(scratch.glob("igmstan-*")), 20)
    done = {path: path.stat().st_mtime_ns for path in results(folder)}
    assert 0 < len(done) < 8 and run(*IGMSTAN, "status", folder).returncode == 4
    igm.run_batch(source, folder, workers=1, **HIERARCHICAL)
    same(igm.collect_batch(folder), undisturbed, check_exact=True)
    assert done == {path: path.stat().st_mtime_ns for path in done}


def test_a_full_disk_loses_only_the_work_in_flight(source, undisturbed, tmp_path, monkeypatch):
    def fills_up(_):
        if len(results(tmp_path)) == 2:
            raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(igm.BackendError, match="No space left"):
        patch.setattr("os.fsync", fills_up)
        igm.run_batch(source, tmp_path, workers=1, **HIERARCHICAL)
    assert igm.batch_status(tmp_path).missing == 6
    igm.run_batch(source, tmp_path, workers=1, **HIERARCHICAL)
    same(igm.collect_batch(tmp_path), undisturbed, check_exact=True)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda t: t, {"seed": 2}, "seed was 1 and is now 2"),
        (lambda t: t, {"epsilon": 0.2}, "epsilon was 0.1 and is now 0.2"),
        (lambda t: t, {"estimator": "mle"}, "estimator was 'bayes'"),
        (lambda t: t[:-1], {}, "the data of 'set 2' have changed"),
        (lambda t: t.assign(q=t["q"] - (t.index == 2)), {}, "the data of 'set 1' have changed"),
        (lambda t: t.replace("set 1", "other"), {}, "was 'set 1' and is now 'other'"),
    ],
)
def test_resuming_with_something_else_is_refused(tmp_path, change, options, message):
    igm.run_batch(long_table(3, 2), tmp_path, seed=1)
    with pytest.raises(igm.InputError, match=message):
        igm.run_batch(change(long_table(3, 2)), tmp_path, **options)


@pytest.mark.parametrize("estimator", ["mle", "bayes"])
def test_bad_data_sets_become_rows_and_the_rest_go_on(tmp_path, estimator):
    table = long_table(2100, 1).astype(object)
    expected = igm.fit_many(table, estimator=estimator)["b_upper"].to_numpy()
    table.loc[3, "p"], table.loc[1500, "q"] = 99, "n/a"
    table.to_csv(tmp_path / "long.csv", index=False)
    batch = ["batch", "long.csv", "out", "--estimator", estimator, "--output", "table.parquet"]
    result = run(*IGMSTAN, *batch, cwd=tmp_path)
    assert result.returncode == 3 and "2 bad, 2,098 ok" in result.stdout
    found = pd.read_parquet(tmp_path / "table.parquet")
    assert "line 5: p is 99" in found["reason"][3] and "line 1502" in found["reason"][1500]
    good = found["status"] == "ok"
    assert found["b_upper"][good].to_numpy() == pytest.approx(expected[good], abs=1e-8)


def test_failures_time_limits_and_retries(source, undisturbed, tmp_path, monkeypatch):
    def failing(*_, **__):
        raise FloatingPointError("overflow")

    state = igm.run_batch(
        source, tmp_path, workers=1, shard="1/2", time_limit=0.001, **HIERARCHICAL
    )
    assert state.outcomes == {"timeout": 4}
    with monkeypatch.context() as patch:
        patch.setattr(Hierarchical, "fit", failing)
        state = igm.run_batch(source, tmp_path, workers=1, **HIERARCHICAL)
    assert state.outcomes == {"timeout": 4, "failed": 4}
    igm.run_batch(source, tmp_path, workers=1, retry=True, **HIERARCHICAL)
    same(igm.collect_batch(tmp_path), undisturbed, check_exact=True)


def test_a_folder_of_files_with_saved_fits(example, tmp_path):
    (tmp_path / "in").mkdir()
    example[:6].to_frame().to_csv(tmp_path / "in" / "good.csv", index=False)
    example[0].to_frame().to_csv(tmp_path / "in" / "single.csv", index=False)
    (tmp_path / "in" / "unreadable.csv").write_text("a,b\n1,2\n")
    options = {"moderators": "content", "save_fits": True, "workers": 1}
    igm.run_batch(tmp_path / "in", tmp_path / "out", **options, **HIERARCHICAL)
    table = igm.collect_batch(tmp_path / "out").set_index("dataset")
    assert table["status"].tolist() == ["ok", "bad", "bad"]
    fit = igm.load_fit(tmp_path / "out" / table["file"]["good.csv"])
    name = "beta_c[content=deontic]"
    assert fit.summary()["estimate"][name] == table[name]["good.csv"]


def test_text_in_one_data_set_leaves_the_others_moderator_numeric(tmp_path):
    table = long_table(2, 6).assign(dose=[*"123123", *"12?12?"])
    table.to_csv(tmp_path / "long.csv", index=False)
    options = {"moderators": "dose", "workers": 1}
    igm.run_batch(tmp_path / "long.csv", tmp_path / "out", **options, **HIERARCHICAL)
    found = igm.collect_batch(tmp_path / "out")
    assert found["beta_a[dose]"].notna().tolist() == [True, False]
    assert found["beta_a[dose=?]"].notna().tolist() == [False, True]


def test_what_the_reader_did_is_said(tmp_path, capsys):
    (tmp_path / "long.csv").write_text("Title\ndataset,n,p,not_p,q,not_q\nx,25,22,4,15,6\n")
    assert igm.run_batch(tmp_path / "long.csv", tmp_path / "out", seed=1).outcomes == {"ok": 1}
    assert "Skipped 1 line above" in capsys.readouterr().err


def test_trials_in_a_long_table(tmp_path):
    trials = pd.DataFrame(np.random.default_rng(1).integers(2, size=(40, 4)), columns=CARDS)
    igm.run_batch(trials.assign(dataset=["x", "y"] * 20), tmp_path, estimator="mle", seed=1)
    expected = igm.fit_mle(trials[1::2], seed=1).log_likelihood
    assert igm.collect_batch(tmp_path)["log_likelihood"][1] == pytest.approx(expected)


def test_labels_stay_text_in_a_spreadsheet(tmp_path):
    rewritten = ["=1+1", "@cmd", "-2", "007", "1/2", "Mar-20", "50%", ".5", "1e-5"]
    kept = ["12", "plain", "marker 2", "May", "e1", "two\rlines", "two\nlines"]
    labels = rewritten + kept
    igm.run_batch(long_table(len(labels), 1).assign(dataset=labels), tmp_path / "out", seed=1)
    assert igm.collect_batch(tmp_path / "out", tmp_path / "table.csv")["dataset"].tolist() == labels
    written = pd.read_csv(tmp_path / "table.csv")
    assert written["dataset"].tolist() == [f"'{label}" for label in rewritten] + kept
    assert written["log_marginal_likelihood"].dtype == float


def test_a_version_1_folder_resumes(tmp_path):
    """It was stored with one of its two shards done."""
    stored = STORED
    folder = shutil.copytree(stored / "v1_batch", tmp_path / "batch")
    assert igm.batch_status(folder).missing == 1
    igm.run_batch(stored / "v1_batch.csv", folder, estimator="mle", interval="wald", workers=1)
    assert igm.collect_batch(folder)["a"].tolist() == pytest.approx([0.25800, 0.26059], abs=1e-4)


@pytest.mark.slow
@pytest.mark.skipif("SLURM_CONF" not in os.environ, reason="needs scripts/local_slurm.sh")
def test_a_slurm_array_that_is_cancelled_resumes(tmp_path):
    table, folder = long_table(30, 4), tmp_path / "on slurm"
    table.to_csv(tmp_path / "long.csv", index=False)
    igm.run_batch(tmp_path / "long.csv", tmp_path / "local", **HIERARCHICAL)

    slurm = igm.Slurm(partition="local", minutes=5, memory_gb=1, tasks=3, array_limit=2, wait=False)
    job = igm.run_batch(tmp_path / "long.csv", folder, executor=slurm, **HIERARCHICAL).job
    wait_for(lambda: len(results(folder)) >= 12)
    assert run("scancel", job).returncode == 0
    wait_for(lambda: not run("squeue", "-h").stdout)
    assert 0 < igm.batch_status(folder).missing <= 18 and igm.batch_status(folder).problems == 0

    resumed = run(*IGMSTAN, "batch", tmp_path / "long.csv", folder, *FLAGS, "--slurm", "--tasks", 2)
    assert resumed.returncode == 0, resumed.stdout + resumed.stderr
    same(igm.collect_batch(folder), igm.collect_batch(tmp_path / "local"), check_exact=True)

    (manuals,) = (command for command in commands_in("cluster.md") if "--slurm" in command)
    manuals[manuals.index("--partition") + 1] = "local"
    table[:12].to_csv(tmp_path / "long.csv", index=False)
    assert run(*IGMSTAN, *manuals, cwd=tmp_path).returncode == 0
    wait_for(lambda: not run("squeue", "-h").stdout)
    same(igm.collect_batch(tmp_path / "out"), igm.collect_batch(folder)[:3], check_exact=True)
    with pytest.raises(igm.InputError, match="Slurm refused"):
        igm.run_batch(table, tmp_path / "refused", executor=igm.Slurm(partition="absent"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"estimator": "hierarchical", "moderators": "age"}, "no column 'age'"),
        ({"dataset_column": "study"}, "no column 'study'"),
        ({"epsilon": 2}, "epsilon is 2"),
        ({"shard": "0/2"}, "I from 1 to N"),
    ],
)
def test_a_mistake_in_the_command_is_refused_before_a_folder_is_made(
    source, tmp_path, options, message
):
    with pytest.raises(igm.InputError, match=message):
        igm.run_batch(source, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()

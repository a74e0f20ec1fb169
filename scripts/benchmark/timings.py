"""Timings that have no peer."""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from measure import our_ess_per_second, timed, timed_process
from workloads import (
    CROSSED,
    SIMULATED,
    TREE,
    crossed_trials,
    distinct_datasets,
    population,
    tree_population,
)

import igmstan as igm
from igmstan._support.files import DATA_FOLDER

_COMMAND = [sys.executable, "-m", "igmstan"]
_FIT_FORMULA = """
import pathlib, sys, time
from igmstan import fit_regression
start = time.perf_counter()
checks = fit_regression("trials.csv", sys.argv[1], seed=1).diagnostics
seconds = time.perf_counter() - start
pathlib.Path("result").write_text(f"{seconds} {checks.reruns} {checks.converged}")
"""


def moderators(ragni: igm.Selections) -> None:
    for chosen in ([], ["content"]):
        rate = np.median([our_ess_per_second(ragni, s, moderators=chosen)[0] for s in (1, 2, 3)])
        print(f"99 conditions, moderators {chosen}: {rate:,.0f} ESS per second")


def scale(_: igm.Selections) -> None:
    """Ten times the conditions."""
    our_ess_per_second(igm.load_dataset("simulated_counts"), 0)
    seconds = []
    for size in (228, 2280):
        data = population(np.random.default_rng(1).integers(15, 80, size), 0.24, 0.09, (0.45, 0.6))
        seconds.append(np.median([timed(igm.fit_hierarchical, data, seed=s)[0] for s in (1, 2, 3)]))
    with tempfile.TemporaryDirectory() as folder:
        data.to_frame().to_csv(Path(folder, "large.csv"), index=False)
        peak = timed_process([*_COMMAND, "fit", "large.csv", "--seed", "1"], cwd=folder)[1]
    print(
        f"228 conditions {seconds[0]:.1f} s; 2,280 {seconds[1]:.1f} s in {peak:.2f} GB; "
        f"ratio {seconds[1] / seconds[0]:.1f}"
    )


def regression_scale(_: igm.Selections) -> None:
    """Ten times the people, with 16 trials each. The call alone leaves out starting Python."""
    igm.fit_regression(crossed_trials(20, 4), "content + (1 | participant)", seed=0)  # builds
    print("| Formula | People | Process | Call alone | Peak memory | Reruns | Converged |")
    for formula in ("content + (1 | participant)", CROSSED):
        shown, seconds = formula.replace("|", r"\|"), []
        for people in (100, 1000):
            with tempfile.TemporaryDirectory() as folder:
                crossed_trials(people, 16).to_csv(Path(folder, "trials.csv"), index=False)
                command = [sys.executable, "-c", _FIT_FORMULA, formula]
                whole, peak = timed_process(command, cwd=folder)
                call, reruns, converged = Path(folder, "result").read_text().split()
            seconds.append((whole, float(call)))
            cells = f"{whole:.1f} s | {float(call):.1f} s | {peak:.2f} GB | {reruns} | {converged}"
            print(f"| `{shown}` | {people:,} | {cells} |", flush=True)
        print("| | Ratio | {:.1f} | {:.1f} | | | |".format(*np.divide(seconds[1], seconds[0])))


def trees(ragni: igm.Selections) -> None:
    """Pooled fits. A single one is the median of five data sets, after a call that builds."""
    for fit in (igm.fit_mle, igm.fit_bayes):
        fit(ragni[0], model=TREE, seed=0)
        for n in (30, 3000):
            data = tree_population([n] * 5, 0.5)
            seconds = [timed(fit, data[i], model=TREE, seed=1)[0] for i in range(len(data))]
            print(
                f"{fit.__name__}, n = {n:,}: {np.median(seconds):.2f} s; "
                f"the slowest {max(seconds):.2f} s",
                flush=True,
            )
    seconds, _ = timed(igm.fit_many, ragni, estimator="mle", model=TREE)
    print(f"The maxima of {len(ragni)} conditions: {seconds:.1f} s (target 3 s)", flush=True)
    seconds, _ = timed(igm.compare_models, ragni, ["information_gain", "independence", TREE])
    print(f"compare_models with three models on them: {seconds:.1f} s (target 60 s)")


def whole_analysis(ragni: igm.Selections) -> None:
    steps = {}
    steps["fit"], fit = timed(igm.fit_hierarchical, ragni, moderators=["content"], seed=1)
    steps["fit without content"], plain = timed(igm.fit_hierarchical, ragni, seed=1)
    steps["groups"], _ = timed(igm.compare_groups, ragni, "content", seed=1)
    steps["LOO"], _ = timed(igm.compare_loo, {"content": fit, "plain": plain})
    steps["checks"], _ = timed(igm.check_fit, fit)
    with tempfile.TemporaryDirectory() as folder:
        steps["report"], _ = timed(igm.write_report, fit, Path(folder, "report.html"))
    each = ", ".join(f"{name} {seconds:.1f}" for name, seconds in steps.items())
    print(f"{sum(steps.values()):.1f} s: {each}")


def recovery(_: igm.Selections) -> None:
    seconds, _ = timed_process([*_COMMAND, "study", "recovery", "--seed", "1"])
    print(f"The paper's 12,500 data sets by both estimators, the whole process: {seconds:.1f} s")


def workers(_: igm.Selections) -> None:
    one = igm.read_selections(SIMULATED / "simulated_34.csv").to_frame()
    table = pd.concat([one.assign(dataset=number) for number in range(60)])
    seconds = []
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(Path(folder, "long.csv"), index=False)
        for count in ("1", "2"):
            batch = ["batch", "long.csv", count, "--estimator", "hierarchical", "--seed", "1"]
            seconds.append(timed_process([*_COMMAND, *batch, "--workers", count], cwd=folder)[0])
    print(
        f"60 hierarchical fits: one worker {seconds[0]:.0f} s, two {seconds[1]:.0f} s; "
        f"ratio {seconds[0] / seconds[1]:.2f}"
    )


def million(_: igm.Selections) -> None:
    table = distinct_datasets(1_000_000).to_frame().rename(columns={"condition": "dataset"})
    for size in (100_000, 1_000_000):
        with tempfile.TemporaryDirectory() as folder:
            columns = ["dataset", "n", "p", "not_p", "q", "not_q"]
            table[:size].to_csv(Path(folder, "long.csv"), index=False, columns=columns)
            batch = ["batch", "long.csv", "out", "--output", "table.parquet"]
            seconds, peak = timed_process([*_COMMAND, *batch], cwd=folder)
        print(f"{size:,} pooled data sets, collected: {seconds:.0f} s, {peak:.2f} GB", flush=True)


def cold_start(_: igm.Selections) -> None:
    """From an empty cache to the first result. Installing CmdStan is timed apart."""
    install = "from igmstan.backend.toolchain import install_toolchain; install_toolchain()"
    for file in (DATA_FOLDER / "oaksford_chater_1994.csv", SIMULATED / "simulated_34.csv"):
        with tempfile.TemporaryDirectory() as cache:
            environment = {**os.environ, "IGMSTAN_CACHE": cache}
            download, _ = timed_process([sys.executable, "-c", install], env=environment)
            cold, peak = timed_process([*_COMMAND, "fit", str(file)], env=environment)
            warm, _ = timed_process([*_COMMAND, "fit", str(file)], env=environment)
        print(
            f"{file.name}: install {download:.0f} s, first fit {cold:.0f} s "
            f"in {peak:.1f} GB, next {warm:.1f} s"
        )

"""Exported files, and users' own programs."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
import twin
from helpers import CARDS, IGMSTAN, ROOT, run, simulate_population
from scipy.special import logit

import igmstan as igm

EXAMPLES = igm.stan_include_path() / "examples"


def covers(summary, truths):
    return all(summary.lower[name] < truth < summary.upper[name] for name, truth in truths.items())


def test_epsilon_is_recovered():
    a, c = np.array([0.2, 0.4, 0.6, 0.3]), np.array([0.05, 0.3, 0.1, 0.6])
    counts = np.random.default_rng(1).binomial(3000, twin.probabilities(a, c, 0.2))
    data = igm.stan_data(pd.DataFrame(counts, columns=CARDS).assign(n=3000))
    result = igm.run_stan(EXAMPLES / "free_epsilon.stan", data, level=0.99, seed=1)
    summary = result.summary()
    assert covers(summary, {"epsilon": 0.2, "a[2]": 0.4})
    assert not covers(summary, {"epsilon": 0.1})
    assert result.to_arviz().posterior["a"].shape[-1] == 4


def test_nested_spreads_are_recovered():
    random = np.random.default_rng(2)
    centres = [random.normal(logit(m), tau, 12).repeat(4) for m, tau in ((0.3, 0.5), (0.15, 0.7))]
    table = simulate_population([60] * 48, *centres, (0.15, 0.25), random)
    data = igm.stan_data(table.assign(experiment=np.arange(12).repeat(4)), group="experiment")
    truths = {"a0": 0.3, "tau_a": 0.5, "tau_c": 0.7, "sigma_a": 0.15, "sigma_c": 0.25}
    result = igm.run_stan(EXAMPLES / "nested.stan", data, monitor=list(truths), level=0.99, seed=1)
    assert covers(result.summary(), truths)
    assert result.summary().lower["tau_a"] > 0.15


def test_a_mistake_in_a_users_program_names_its_line(tmp_path):
    (tmp_path / "my model.stan").write_text(
        "functions {\n#include igm.stanfunctions\n}\nmodel { x; }"
    )
    with pytest.raises(igm.InputError, match="line 4"):
        igm.run_stan(tmp_path / "my model.stan", {})


def test_export_loses_no_edits(tmp_path):
    files = igm.export_stan(tmp_path)
    assert not any(re.search(r"(?m)^\s*#include", path.read_text()) for path in files)
    (tmp_path / "pooled.stan").write_text("mine")
    with pytest.raises(igm.InputError, match="overwrite"):
        igm.export_stan(tmp_path)
    assert (tmp_path / "pooled.stan").read_text() == "mine"


def test_the_manuals_cmdstan_commands(programs, tmp_path):
    folder = tmp_path / "my study"
    assert run(*IGMSTAN, "stan", "export", folder).returncode == 0
    source = ROOT / "data" / "oaksford_chater_1994.csv"
    assert run(*IGMSTAN, "stan", "data", source, "--output", folder / "data.json").returncode == 0
    manual = (ROOT / "docs" / "stan.md").read_text("utf-8")
    commands = re.search(r"## From the CmdStan command line.*?```sh\n(.*?)```", manual, re.S)[1]
    assert "python" not in commands and "igmstan" not in commands

    toolchain = programs["pooled"].toolchain
    variables = {"PATH": toolchain.environment()["PATH"], "CMDSTAN": toolchain.cmdstan}
    result = run(shutil.which("bash"), "-ec", commands, cwd=folder, **variables)
    assert result.returncode == 0, result.stderr
    draws = pd.read_csv(folder / "draws_1.csv", comment="#")
    assert draws["a"].mean() == pytest.approx(0.2577, abs=0.002)
    assert re.search(r"(?m)^b +0\.31", result.stdout)

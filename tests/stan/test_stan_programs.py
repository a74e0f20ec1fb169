"""Exported files, and users' own programs."""

import os
import re
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import twin
from helpers import CARDS, IGMSTAN, PATTERNS, ROOT, code_blocks, run, simulate_population
from scipy.special import logit

import igmstan as igm

EXAMPLES = igm.stan_include_path() / "examples"


def covers(summary, truths):
    return all(summary.lower[name] < truth < summary.upper[name] for name, truth in truths.items())


def test_epsilon_is_recovered():
    """It takes an n this large for the data to say more than the prior."""
    counts = np.random.default_rng(1).binomial(10**7, twin.probabilities(0.35, 0.05, 0.2))
    data = igm.stan_data(pd.DataFrame([counts], columns=CARDS).assign(n=10**7))
    result = igm.run_stan(EXAMPLES / "free_epsilon.stan", data, draws=2000, level=0.99, seed=1)
    summary = result.summary()
    assert covers(summary, {"epsilon": 0.2, "a[1]": 0.35})
    assert summary["sd"]["epsilon"] < 0.03  # the prior's is 0.14
    assert result.to_arviz().posterior["a"].shape == (4, 2000, 1)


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


@pytest.fixture
def run_in_export(programs, tmp_path):
    """Runs a command among the exported files, in a folder with a space in its name."""

    def run_there(source, *command, options=("--output", "data.json")):
        folder, toolchain = tmp_path / "my study", programs["pooled"].toolchain
        assert run(*IGMSTAN, "stan", "export", folder).returncode == 0
        written = run(*IGMSTAN, "stan", "data", ROOT / "data" / source, *options, cwd=folder)
        assert written.returncode == 0, written.stderr
        variables = {"PATH": toolchain.environment()["PATH"], "CMDSTAN": toolchain.cmdstan}
        result = run(*command, cwd=folder, **variables)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run_there


@pytest.mark.slow
def test_the_manuals_cmdstan_commands(run_in_export, tmp_path):
    commands = code_blocks("stan.md", "sh")[1]
    assert "python" not in commands and "igmstan" not in commands
    printed = run_in_export("oaksford_chater_1994.csv", shutil.which("bash"), "-ec", commands)
    draws = pd.read_csv(tmp_path / "my study" / "draws_1.csv", comment="#")
    assert draws["a"].mean() == pytest.approx(0.2577, abs=0.002)
    assert re.search(r"(?m)^b +0\.31", printed)


@pytest.mark.slow
def test_the_manuals_tree_commands(run_in_export, tmp_path):
    """The independence model's posterior is a Beta for each card, so its means are known."""
    (commands,) = (text for text in code_blocks("stan.md", "sh") if "./tree" in text)
    options, shell = ["--model", "independence", "--output", "tree.json"], shutil.which("bash")
    printed = run_in_export("simulated_patterns.csv", shell, "-ec", commands, options=options)
    means = [float(mean) for mean in re.findall(r"(?m)^centre\[\d\] +(\S+)", printed)]
    data = igm.read_selections(ROOT / "data" / "simulated_patterns.csv")
    assert means == pytest.approx((data.counts.sum(axis=0) + 1) / (data.trials + 2), abs=0.01)


def test_a_trees_data_have_the_layout_of_the_manual(tmp_path):
    lines = ["t 0010 0.5*a*a*(1-b)", "t 0000 0.5*a*a*(1-b)", "t 0001 a*a*b", "t 1000 a*(1-a)"]
    (tmp_path / "mine.eqn").write_text("\n".join([*lines, "t 1111 (1-a)"]))
    counts = [3, 1, 4, *[0] * 5, 2, *[0] * 6, 7]
    table = pd.DataFrame([counts, counts], columns=PATTERNS)
    data = igm.stan_data(table, model=igm.read_tree(tmp_path / "mine.eqn", priors={"b": (2, 3)}))
    assert [2, 0, 0, 1, 0, 0, 0.5, *[0] * 13] in np.reshape(data["constants"], (5, 20)).tolist()
    assert data["counts"] == [[2 * count for count in counts]]
    assert data["shapes"] == [[1, 1], [2, 3]] and (data["K"], data["S"]) == (2, 0)
    with pytest.raises(igm.InputError, match="`moderators` has no effect"):
        igm.stan_data(table, model="independence", moderators="age")


def test_each_exported_model_is_inside_its_program(programs, tmp_path):
    igm.export_stan(tmp_path)
    for name in ("tree", "probability_gain"):
        function = (tmp_path / f"{name}.stanfunctions").read_text().strip()
        assert function in (tmp_path / f"{name}.stan").read_text()
        assert run(programs["pooled"].toolchain.stanc, tmp_path / f"{name}.stan").returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize("language", ["py", "r"])
def test_the_manuals_other_interfaces(run_in_export, fits, language):
    command = [sys.executable, "-c"] if language == "py" else [os.environ.get("RSCRIPT"), "-e"]
    if not command[0]:
        pytest.skip("RSCRIPT must name an Rscript that has cmdstanr")
    printed = run_in_export("simulated_counts.csv", *command, *code_blocks("stan.md", language))
    means = [float(re.search(rf"\b{name} +(0\.\d+)", printed)[1]) for name in ("a0", "b0")]
    assert means == pytest.approx(fits["hierarchical"].summary()["mean"][:2].tolist(), abs=0.004)


def test_a_users_program_is_not_miscompiled_and_may_hold_tuples(tmp_path):
    (tmp_path / "mine.stan").write_text("""
    data { matrix[2, 2] W; matrix[2, 2] M; }
    parameters { tuple(real, vector[2]) pair; }
    transformed parameters { matrix[2, 2] product = W * log(M); }
    model { pair.1 ~ std_normal(); pair.2 ~ normal([5, 9], 1); }
    generated quantities {
      complex z = to_complex(pair.1, 3);
      array[3] tuple(real, real) several = {(1.0, 2.0), (3.0, 4.0), (5.0, pair.2[2])};
    }""")
    data = {"W": np.array([[1.0, 2], [3, 4]]), "M": np.array([[2.0, 3], [5, 7]])}
    result = igm.run_stan(tmp_path / "mine.stan", data, seed=1)
    assert result.draws["product"][0, 0] == pytest.approx(data["W"] @ np.log(data["M"]))
    expected = {"pair.1": 0, "pair.2[1]": 5, "pair.2[2]": 9, "z.real": 0, "several.2[3]": 9}
    assert result.summary()["mean"].to_dict() == pytest.approx(expected, abs=0.1)
    assert result.to_arviz().posterior["pair.2"].shape == (4, 1000, 2)
    assert len(igm.run_stan(tmp_path / "mine.stan", data, monitor=("pair",), seed=1).summary()) == 3

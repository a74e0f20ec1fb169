import json

import pandas as pd
import pytest
from helpers import PATTERNS, ROOT
from scipy.special import betaln, gammaln

import igmstan as igm

DATA = ROOT / "data" / "simulated_patterns.csv"
GAIN = igm.stan_include_path() / "examples" / "probability_gain.stanfunctions"
VALUES = ["--model", "independence", "--values", "g_p=.8,.6", "g_not_p=.2", "g_q=.5", "g_not_q=.3"]


def test_an_eqn_file_with_restrictions_and_priors(cli, tmp_path):
    """Only p is told apart, so the posterior is a Beta."""
    lines = [
        f"t {k} 0.25*{'u' if k[0] == '1' else '(1-u)'}*{'v' if k[1] == '1' else '(1-v)'}"
        for k in PATTERNS
    ]
    (file := tmp_path / "mine.eqn").write_text("\n".join(lines))
    options = ["--restrict", "v=0.5", "--priors", "u=30,70", "--estimator", "bayes", "--seed", 1]
    status, out, _ = cli("fit", DATA, "--model", file, *options, "--json")
    data, found = igm.read_selections(DATA), json.loads(out)["parameters"]
    assert status == 0 and [*found] == ["u"]
    mean = (data.counts[:, 0].sum() + 30) / (data.trials + 100)
    assert found["u"]["mean"] == pytest.approx(mean, abs=0.003)
    assert "already this command's" in cli("fit", DATA, "--model", file, "--save", file)[2]


def test_a_stan_files_data(cli):
    options = ["--parameters", "a", "c", "--priors", "a=1,2", "--constants", "0.5", "-2"]
    data = json.loads(cli("stan", "data", DATA, "--model", GAIN, *options)[1])
    assert (data["C"], data["shapes"], data["constants"]) == (4, [[1, 2], [1, 1]], [0.5, -2])


def test_simulated_data_go_into_a_batch(cli, tmp_path):
    file, table = tmp_path / "simulated.csv", tmp_path / "table.csv"
    assert cli("simulate", *VALUES, "--n", 5000, "--seed", 1, "--output", file)[0] == 0
    options = ["--dataset-column", "condition", "--estimator", "mle", "--output", table]
    assert cli("batch", file, tmp_path / "out", *VALUES[:2], *options)[0] == 0
    assert pd.read_csv(table)["g_p"].tolist() == pytest.approx([0.8, 0.6], abs=0.02)
    assert cli("simulate", "--a", 0.2, "--b", 0.3, "--n", 9)[1].split()[0].endswith("q,not_q")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", DATA, "--model", "guessing"], "is no file, and none of ours"),
        (["fit", DATA, "--restrict", "a=c"], "--restrict is for a tree"),
        (["fit", DATA, "--model", "independence", "--parameters", "a"], "is for a Stan file"),
        (["fit", DATA, "--model", GAIN], "Name the parameters"),
        (["fit", DATA, "--model", "independence", "--priors", "g_p"], "words such as a=2,8"),
        (["fit", DATA, "--model", "independence", "--priors", "g_p=1"], "must be a pair"),
        (["fit", DATA, "--moderated", "d", "--moderators", "condition"], "choose from 'a', 'c'"),
        (["compare", DATA, "--by", "condition", "--hierarchical"], "--hierarchical needs --models"),
        (["compare", DATA, "--models", "independence", "--level", 0.9], "--level needs --by"),
        (["compare", DATA, "--models", "independence"], "two or more models"),
        (["simulate", "--n", 5], "Give the true values"),
        (["simulate", "--n", 5, *VALUES, "g_p=.1"], "names 'g_p' twice"),
        (["simulate", "--n", 5, *VALUES, "--a", 0.2], "either with --a"),
        (["study", "recovery", *VALUES, "--sigma", "g_p=1"], "`sigma_g_p` has no effect"),
        (["study", "recovery", *VALUES, "--sigma", "z=1"], "has no sigma_z"),
    ],
)
def test_mistakes(cli, arguments, message):
    status, _, said = cli(*arguments)
    assert status == 2 and message in said


def test_setup_builds_the_programs_of_one_model(cli, programs, monkeypatch):
    asked = []
    monkeypatch.setattr(
        "igmstan.cli.setup.build", lambda *p: asked.append(p) or [programs["pooled"]]
    )
    assert cli("setup")[0] == cli("setup", "--model", "independence")[0] == 0
    plain, trees = (
        [p.name for p in own if "tree_log_cells" in p.self_contained()] for own in asked
    )
    assert plain == [] and trees == ["regression", "pooled", "evaluate"]


def test_models_are_compared(cli, tmp_path):
    """Under independence the marginal likelihood is a Beta function for each card."""
    models = [
        "--models",
        "information_gain",
        "independence",
        "independence",
        "--restrict",
        "g_p=.5",
    ]
    report = tmp_path / "models.html"
    status, out, _ = cli("compare", DATA, *models, "--by-condition", "--json", "--report", report)
    found, data = json.loads(out), igm.read_selections(DATA)
    assert status == 0 and [row["parameters"] for row in found["models"].values()] == [4, 8, 6]
    exact = betaln(data.counts + 1, data.n[:, None] - data.counts + 1).sum(axis=1)
    exact += gammaln(data.n + 1) - gammaln(data.patterns + 1).sum(axis=1)
    each = [found["by_condition"][label]["independence"] for label in data.labels]
    assert [row["log_marginal_likelihood"] for row in each] == pytest.approx(exact, abs=0.05)
    assert "independence (g_p=.5)" in report.read_text("utf-8")
    assert "posterior_probability" in cli("compare", DATA, *models[:3])[1]


@pytest.mark.slow
def test_hierarchical_models_are_compared(cli, tmp_path):
    file, values = (
        tmp_path / "simulated.csv",
        ["g_p=.3,.4,.35,.3,.4", "g_not_p=.8", "g_q=.1", "g_not_q=.1"],
    )
    cli("simulate", *VALUES[:3], *values, "--n", 60, "--seed", 1, "--output", file)
    models = ["--models", "independence", "independence", "--restrict", "g_not_p=0.5"]
    status, out, _ = cli("compare", file, *models, "--hierarchical", "--seed", 1, "--json")
    found = json.loads(out)
    assert status == 0 and found["models"]["independence"]["rank"] == 0 and found["seed"] == 1

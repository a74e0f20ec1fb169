import json
import sys

import pytest
from helpers import IGMSTAN, ROOT, run

import igmstan as igm

PAPER, COUNTS, TRIALS = (
    ROOT / "data" / f"{name}.csv"
    for name in ("oaksford_chater_1994", "simulated_counts", "simulated_trials")
)


def test_results_go_to_stdout_and_nothing_floods_stderr(tmp_path):
    result = run(*IGMSTAN, "fit", PAPER, "--seed", 1, "--json", cwd=tmp_path)
    document = json.loads(result.stdout)
    assert (document["estimator"], document["warnings"], document["seed"]) == ("bayes", [], 1)
    assert document["parameters"]["b"]["upper"] == pytest.approx(0.327, abs=0.003)
    assert result.stderr == f"Read {PAPER} as counts: 1 condition, 845 participants.\n"


def test_several_conditions_are_fitted_hierarchically(cli, fits, tmp_path):
    files = ["--save", tmp_path / "fit.nc", "--report", tmp_path / "report.html"]
    more = ["--moderators", "content", "--conditions", "--check"]
    status, out, _ = cli("fit", COUNTS, "--seed", 1, "--json", *more, *files)
    document = json.loads(out)
    assert (
        status == 0
        and document["parameters"]["a0"] == fits["moderated"].summary().loc["a0"].to_dict()
    )
    assert list(document["conditions"]["simulated_24"]) == ["a", "b", "c"]
    assert igm.load_fit(tmp_path / "fit.nc").summary().equals(fits["moderated"].summary())
    assert "<h2>Methods" in (tmp_path / "report.html").read_text("utf-8")


def test_an_edge_is_null_in_json(cli, tmp_path):
    (tmp_path / "edge.csv").write_text("n,p,not_p,q,not_q\n40,40,0,0,0\n")
    _, out, err = cli("fit", tmp_path / "edge.csv", "--estimator", "mle", "--json")
    assert json.loads(out)["parameters"]["c"] == {
        "estimate": None,
        "lower": 0,
        "upper": 1,
        "sd": None,
    }
    assert "Warning: The maximum is on the edge" in err


def test_compare(cli):
    status, out, _ = cli("compare", TRIALS, "--by", "condition", "--prior", "2,8,1,1", "--seed", 1)
    assert status == 0 and "only Pr(q) differs" in out and "Beta(2, 8)" in out
    pooled = json.loads(
        cli("compare", COUNTS, "--by", "content", "--group-by", "content", "--json")[1]
    )
    assert pooled["hypotheses"]["same"]["prior"] == "uniform" and "warnings" in pooled
    assert pooled["differences"]["abstract"]["deontic"]["b"]["upper"] < 0


def test_card_faces(cli, tmp_path):
    (tmp_path / "list.csv").write_text('id,picked\n1,"A,7"\n2,A\n')
    faces = ["--cards", "A=p", "K=not_p", "2=q", "7=not_q", "--chosen", "picked"]
    assert cli("read", tmp_path / "list.csv", *faces)[1].split()[-5:] == ["2", "2", "0", "0", "1"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "absent.csv"], "No such file"),
        (["fit", PAPER, "--estimator", "hierarchical"], "at least 2 conditions"),
        (["fit", PAPER, "--estimator", "mle", "--chains", 2], "no option `chains`"),
        (["fit", PAPER, "--report", "report.docx"], "must end in .html"),
        (["fit", PAPER, "--prior", "haldane"], "improper"),
        (["fit", PAPER, "--report", PAPER], "already this command's input"),
        (["compare", COUNTS, "--by", "colour"], "no column 'colour'"),
        (["status", ROOT], "not a batch folder"),
    ],
)
def test_a_mistake_exits_2_with_a_short_message(cli, arguments, message):
    status, out, err = cli(*arguments)
    assert (status, out) == (2, "") and message in err.splitlines()[-1]


def test_setup_and_doctor(cli):
    assert cli("setup")[0] == 0
    status, out, _ = cli("doctor")
    assert status == 0 and "All is ready" in out


def test_the_script_that_reproduces_lee(tmp_path):
    result = run(sys.executable, ROOT / "scripts" / "reproduce_lee.py", tmp_path)
    assert "Bayes factor 1.480" in result.stdout and "Bayes factor 1.000" in result.stdout
    assert len(list(tmp_path.glob("*.png"))) == 3


@pytest.mark.slow
def test_the_script_that_reproduces_stringer(tmp_path):
    result = run(sys.executable, ROOT / "scripts" / "reproduce_stringer.py", tmp_path)
    assert "G2 = 4.29 on 2 df" in result.stdout and "Not reproduced" in result.stdout
    assert len(list(tmp_path.glob("*.png"))) == 7

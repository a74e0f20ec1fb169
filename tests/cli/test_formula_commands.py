import json

import pytest
from helpers import ROOT

import igmstan as igm
from igmstan.estimators.regression import Regression

PAPER, TRIALS = (ROOT / "data" / f"{k}.csv" for k in ("oaksford_chater_1994", "simulated_trials"))
WITHIN = ROOT / "tests" / "stored" / "within_batch.csv"
FORMULA, ORDER = "content + (1 | participant)", "b[content=deontic] > b[content=abstract]"


@pytest.mark.parametrize("link", ["--link -4.4 16.5", "--link=-4.4,16.5", "--link -4.4,16.5"])
def test_a_link_with_a_negative_intercept(cli, link):
    _, out, _ = cli("fit", *link.split(), PAPER, "--estimator", "mle", "--json")
    assert json.loads(out)["settings"]["link"] == [-4.4, 16.5]


def test_half_a_link_is_refused(cli, capsys):
    with pytest.raises(SystemExit):
        cli("fit", PAPER, "--link", "-4.4")
    assert "an intercept and a slope" in capsys.readouterr().err


def test_the_questions_of_a_fit_in_json(cli, tmp_path):
    asked = ["--terms", "--hypothesis", ORDER, "--hypothesis", "a < .5", "--effects", "participant"]
    more = ["--conditions", "--json", "--seed", 1, "--save", tmp_path / "fit.nc"]
    document = json.loads(cli("fit", WITHIN, "--formula", FORMULA, *asked, *more)[1])
    fit = igm.load_fit(tmp_path / "fit.nc")
    assert document["estimator"] == "regression" and len(document["effects"]) == 12
    assert list(document["conditions"]) == ["abstract", "deontic"]
    assert list(document["hypotheses"]) == [ORDER, "a < .5"]
    assert document["hypotheses"][ORDER]["bayes_factor"] == fit.hypothesis(ORDER).bayes_factor
    assert document["terms"]["content"]["parameters"] == "a and c"


def test_a_formula_for_each_parameter_in_text(cli):
    asked = ["--terms", "--hypothesis", ORDER, "--seed", 1]
    status, out, _ = cli("fit", WITHIN, "--formula", "a ~ 1", "c ~ content", *asked)
    assert status == 0 and "beta_c[content" in out and "beta_a" not in out
    assert "Bayes factors for each term" in out and f"{ORDER}\nBayes factor" in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--formula", FORMULA, "--hypothesis", "b[age=child] > .5"], "not one of this fit's"),
        (["--formula", FORMULA, "--effects", "item"], "choose from 'participant'"),
        (["--formula", "content", "--effects", "item"], "needs a grouping term"),
        (["--formula", "(1 | item)", "--terms"], "needs a fixed term"),
        (["--terms"], "needs the hierarchical estimator, or a --formula"),
    ],
)
def test_a_bad_question_is_refused_before_sampling(cli, monkeypatch, arguments, message):
    monkeypatch.setattr(Regression, "fit", None)
    status, _, err = cli("fit", WITHIN, *arguments)
    assert status == 2 and message in err


def test_the_other_commands_take_a_formula_or_a_link(cli, tmp_path):
    _, out, _ = cli("compare", TRIALS, "--by", "condition", "--link", -3, 11, "--json")
    expected = igm.compare_groups(TRIALS, "condition", link=(-3, 11))["bayes_factor"]["c_differs"]
    assert json.loads(out)["hypotheses"]["c_differs"]["bayes_factor"] == expected
    _, out, _ = cli("stan", "data", WITHIN, "--formula", FORMULA, "--link", "free")
    assert json.loads(out) == igm.stan_data(WITHIN, formula=FORMULA, link="free")
    more = ["--hypothesis", ORDER, "--workers", 1, "--seed", 1]
    assert cli("batch", WITHIN, tmp_path, "--formula", "content", *more)[0] == 0
    table = igm.collect_batch(tmp_path)
    assert table["prior_probability"].tolist() == pytest.approx([0.5, 0.5], abs=0.01)
    assert cli("compare", TRIALS, "--by", "condition", "--report", tmp_path / "r.pdf")[0] == 2

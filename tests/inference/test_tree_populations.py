"""Hierarchical fits and regressions of trees, and their modes."""

import numpy as np
import pandas as pd
import pytest
from helpers import BITS, CARDS, PATTERNS, reference
from scipy.special import expit, logit

import igmstan as igm
from igmstan.estimators.choice import make_estimator
from igmstan.inference.regression.arrow import Arrow
from igmstan.inference.regression.modes import modes_of
from igmstan.inference.regression.units import Rows, Units

GUESSING = "inference_guessing"


@pytest.fixture(scope="module")
def studies(real_data):
    ragni = igm.read_selections(real_data / "ragni2018_studies.csv")
    each = {
        f"ragni_{k}": ragni[ragni.columns["content"] == k]
        for k in ("abstract", "deontic", "everyday")
    }
    return each | {"klauer2007_all": igm.read_selections(real_data / "klauer2007_all.csv")}


def test_the_search_finds_the_modes_that_long_runs_of_other_samplers_found(studies):
    estimator, found = make_estimator("hierarchical", {"model": GUESSING}), {}
    for name, data in studies.items():
        prior = estimator.prior(data := estimator.arranged(data))
        rows = Rows.of(Units(data), prior.design, prior.model.parameters).merged(1)[0]
        found[name] = [
            expit(mode.normal.mean[[0, 3, 4]]) for mode in modes_of(Arrow.finest(rows, prior))
        ]
    assert (
        len(found["klauer2007_all"])
        == len(found["ragni_abstract"])
        == 1
        < len(found["ragni_everyday"])
    )
    for a_d_s in ([0.16, 0.7, 0.9], [0.72, 1, 1], [0.72, 0.05, 0.05]):
        assert np.abs(np.array(found["ragni_deontic"]) - a_d_s).max(axis=1).min() < 0.15


@pytest.mark.slow
@pytest.mark.parametrize("name", ["klauer2007_all", "ragni_abstract"])
def test_the_population_is_the_references(studies, name):
    fit = igm.fit_hierarchical(studies[name], model=GUESSING, seed=1)
    expected = reference("tree_hierarchical_fits").set_index(["data", "parameter"]).loc[name]
    found = fit.summary().loc[expected.index]
    error = np.hypot(found["sd"] / np.sqrt(found["ess_bulk"]), expected["mcse"])
    assert fit.diagnostics.converged and not fit.results["multimodal"]
    assert ((found["mean"] - expected["mean"]).abs() < 4 * error).all()
    assert found["sd"].tolist() == pytest.approx(expected["sd"].tolist(), rel=0.1)


@pytest.mark.slow
def test_several_modes_stand_side_by_side_with_no_answer(studies, tmp_path):
    with pytest.warns(igm.ConvergenceWarning, match="side by side"):
        fit = igm.fit_hierarchical(studies["ragni_deontic"], model=GUESSING, draws=300, seed=1)
    fit.save(tmp_path / "fit.nc")
    for each in (fit, igm.load_fit(tmp_path / "fit.nc")):
        assert not each.diagnostics.converged and each.summary()["estimate"].isna().all()
        assert each.modes().shape[1] >= 3 and each.modes().loc["share"].isna().all()
        assert each.summary()["lower"]["a0"] < 0.2 and each.summary()["upper"]["a0"] > 0.7
        assert each.conditions()["estimate"].isna().all() and "The modes" in repr(each)
    igm.write_report(fit, tmp_path / "report.html")
    assert all(np.isnan(line.get_xdata()).all() for line in igm.plots.forest(fit).lines)
    with pytest.raises(igm.AccuracyError):
        fit.log_marginal_likelihood  # noqa: B018
    with pytest.raises(igm.AccuracyError, match="several modes"):
        fit.loo()
    assert "several modes" in fit.methods() and "R-hat" not in fit.methods()


@pytest.mark.slow
def test_bauders_modes_are_weighted_in_one_cell_and_not_in_three(real_data):
    data = igm.read_selections(real_data / "bauder2020.csv")[0]
    fit = make_estimator("regression", {"formula": "1", "model": GUESSING}).fit(data, 1)
    share = (fit.draws()["a0"] < 0.6).mean()
    assert fit.modes().shape[1] == 2 and fit.results["multimodal"]
    assert fit.diagnostics.converged and share == pytest.approx(0.36, abs=0.04)
    assert fit.summary().eval("lower < estimate < upper").all()
    three = pd.DataFrame(data.patterns.repeat(3, axis=0), columns=PATTERNS).assign(cell=[*"xyz"])
    with pytest.warns(igm.ConvergenceWarning, match="so many cells"):
        apart = igm.fit_regression(three, "cell", model=GUESSING, draws=200, seed=1)
    assert apart.contrasts()["estimate"].isna().all()


@pytest.mark.slow
def test_a_regression_with_people_recovers_a_trees_effect():
    random, tree = np.random.default_rng(1), igm.read_tree("independence")
    person, trial = np.divmod(np.arange(60 * 12), 12)
    theta = random.normal(logit([0.8, 0.2, 0.55, 0.25]), 0.6, (60, 4))[person]
    theta[:, 3] += 1.2 * (trial % 2 - 0.5)
    table = pd.DataFrame(random.binomial(1, expit(theta)), columns=CARDS)
    table = table.assign(participant=person, content=np.where(trial % 2, "deontic", "abstract"))
    fit = igm.fit_regression(table, "content + (1 | participant)", model=tree, level=0.99, seed=1)
    summary, truth = (
        fit.summary(),
        {"beta_g_not_q[content=deontic]": 0.6, "beta_g_q[content=deontic]": 0},
    )
    for name, value in (truth | {"g_p0": 0.8, "sigma_g_q[participant]": 0.6}).items():
        assert summary["lower"][name] < value < summary["upper"][name]
    assert fit.diagnostics.converged and 1 <= fit.design_effect < 2
    assert fit.predictive(5).coords["pattern"].values.tolist() == list(PATTERNS)
    assert (fit.data.counts @ BITS).sum() == table[CARDS].to_numpy().sum()
    order = fit.hypothesis("g_not_q[content=deontic] > g_not_q[content=abstract]")
    assert order.posterior_probability > 0.99 and fit.terms("g_not_q")["bayes_factor"].item() > 100
    assert fit.terms("g_q")["bayes_factor"].item() < 3 and len(fit.effects()) == 60 * 8

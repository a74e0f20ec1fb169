"""Studies that simulate single trials."""

import numpy as np
import pandas as pd
import pytest
import twin
from helpers import ROOT
from scipy.special import logit

import igmstan as igm
from igmstan.estimators.choice import make_estimator
from igmstan.inference.regression.dependence import regression_design_effect
from igmstan.inference.regression.units import Units
from igmstan.models.information_gain import information_gain_model
from igmstan.models.priors import resolve_prior
from igmstan.studies import calibration
from igmstan.studies.plans import Groups, LikeFit, simulate_studies

pytestmark = pytest.mark.filterwarnings("ignore::igmstan.FitWarning")
A, B = [0.2, 0.35], [0.3, 0.5]


def groups(trials, spreads, within=False):
    model = information_gain_model()
    return Groups(model, model.logits_of(A, B), trials, spreads, within)


@pytest.fixture(scope="module")
def earlier():
    table = pd.read_csv(ROOT / "data" / "simulated_within.csv")
    return igm.fit_regression(table, "age + content + (1 | participant)", seed=1)


def test_dependent_choices_keep_their_rates_and_have_the_design_effect():
    (data,) = simulate_studies(groups(2, (0, 0)), np.array([10_000]), 1.5, 1)
    a, b = np.array([A, B])
    rates = twin.probabilities(a, (b - 0.9 * a) / (1 - a))
    assert data.counts / 20_000 == pytest.approx(rates, abs=0.012)
    found = igm.fit_many(data, estimator="mle")["design_effect"]
    assert found.mean() == pytest.approx(1.5, abs=0.1)


def test_a_person_departs_alike_in_every_group():
    (data,) = simulate_studies(groups(1500, (0, 0.4), within=True), np.array([60]), None, 1)
    units = Units(data, "participant")
    c = logit(igm.fit_many(units.counts, units.n, estimator="mle")["c"]).to_numpy().reshape(2, -1)
    assert c.std(axis=1) == pytest.approx([0.4, 0.4], abs=0.1) and np.corrcoef(c)[0, 1] > 0.8


def test_groups_of_different_people_are_analysed_as_compare_groups_does():
    people = {"trials": 6, "sigma_a": 0.7, "sigma_c": 0.7}
    plan = igm.design_study(A, B, 14, replicates=30, seed=1, **people).summary().loc[14]
    studies = [*simulate_studies(groups(6, (0.7, 0.7)), np.full(30, 14), None, 1)]
    tables = [igm.compare_groups(data, "group") for data in studies]
    factors = np.array([table["bayes_factor"]["both_differ"] for table in tables])
    assert 0 < plan["decisive"] == (factors >= 10).mean() < 1
    # Six trials of one person are worth fewer than six people.
    independent = igm.design_study(A, B, 84, replicates=30, seed=1).summary().loc[84]
    assert plan["b_width"] > 1.2 * independent["b_width"]


def test_a_study_like_an_earlier_one(earlier):
    plan = LikeFit(earlier, {"term": "content"})
    studies = [*simulate_studies(plan, np.full(20, 150), None, 1)]
    data, each = studies[0], earlier.data.trials // earlier.data.people
    assert data.people == 450 and data.n.tolist() == [150 * each // 2] * 6
    rates = np.mean([own.counts / own.n[:, None] for own in studies], axis=0)
    expected = earlier.predictive(500, new="participant").mean("draw").to_numpy()
    assert rates == pytest.approx(expected / earlier.data.n[:, None], abs=0.045)
    effects = [regression_design_effect(own, earlier.design, None, plan.model) for own in studies]
    assert np.mean(effects) == pytest.approx(earlier.design_effect, abs=0.15)


def test_an_order_is_weighed_against_its_complement_and_the_study_resumes(tmp_path):
    data = igm.simulate(A, B, 400, seed=1).to_frame().assign(group=["x", "y"])
    options = {"hypothesis": "b[group=y] > b[group=x]", "replicates": 10, "folder": tmp_path}
    options |= {
        "n": 150,
        "workers": 1,
        "chains": 2,
        "fit": igm.fit_regression(data, "group", seed=1),
    }
    study = igm.design_study(seed=1, **options)
    assert study.required_n() == 150 and "150 a cell" in str(study)
    assert study.plot().get_xlabel() == "Participants in each cell"
    assert igm.design_study(**options).summary().equals(study.summary())


def test_plans_that_cannot_be_honoured_are_refused(earlier, tmp_path):
    mistakes = {
        "Name what the study is to test": {"fit": earlier},
        "no fixed term": {"fit": earlier, "term": "age:content"},
        "cannot be read": {"fit": earlier, "hypothesis": "b >> a"},
        "`trials` has no effect": {"fit": earlier, "term": "age", "trials": 4},
        "or else an earlier fit": {"fit": earlier, "a": A, "b": B},
        "without an earlier fit": {"a": A, "b": B, "term": "group"},
        "compared exactly": {"a": A, "b": B, "trials": 2, "folder": tmp_path},
        "more than one trial's four choices": {"a": A, "b": B, "trials": 2, "design_effect": 6},
    }
    for message, options in mistakes.items():
        with pytest.raises(igm.InputError, match=message):
            igm.design_study(n=20, **options)


def test_a_calibrations_trials_follow_its_truth():
    table = pd.read_csv(ROOT / "tests" / "stored" / "within_batch.csv")
    estimator = make_estimator("regression", {"formula": "content"})
    layout = estimator.arranged(igm.read_selections(pd.concat([table] * 100)))
    prior, random = estimator.prior(layout), np.random.default_rng(1)
    data, truth = calibration._structured(prior, resolve_prior("uniform"), layout, 8, random)
    assert [*truth] == ["a0", "b0", "c0", *(f"beta_{k}[content=abstract]" for k in "ac")]
    odds = (np.exp(logit(truth[f"{k}0"]) + truth[f"beta_{k}[content=abstract]"]) for k in "ac")
    rates = twin.probabilities(*(each / (1 + each) for each in odds))
    assert (data.counts / data.n[:, None])[::2] == pytest.approx(rates, abs=0.02)


def test_calibrations_that_cannot_be_honoured_are_refused():
    data = ROOT / "data" / "simulated_within.csv"
    mistakes = {
        "without a grouping term": {"formula": "content", "true_sigma_scale": 0.2},
        "without the regression": {"estimator": "hierarchical", "formula": "content"},
        "no column 'colour'": {"formula": "colour"},
        "beside `data`": {"formula": "age", "data": data, "n": 5},
        "give a `formula` too": {"data": data},
        "A free link needs": {"estimator": "bayes", "link": "free"},
    }
    for message, options in mistakes.items():
        with pytest.raises(igm.InputError, match=message):
            igm.calibration_study(**options)


def test_a_study_simulates_and_fits_with_its_link():
    """So flat a link tells little: under the published one the errors are far smaller."""
    options = {"link": (-0.7, 2), "replicates": 50, "seed": 1}
    flat = igm.recovery_study(0.26, 0.31, 2000, estimators="mle", **options).summary()
    assert flat["bias"].abs().lt(0.01).all() and flat["sd"].gt(0.01).all()
    widths = igm.design_study([0.26] * 2, [0.31] * 2, 2000, **options).summary()["a_width"]
    assert widths[2000] == pytest.approx(3.92 * flat["sd"].iloc[0], rel=0.3)


@pytest.mark.slow
def test_the_regression_sampler_is_calibrated_but_not_under_a_wrong_prior():
    options = {"formula": "age * content + (1 | participant)", "n": 12, "chains": 2, "seed": 1}
    study = igm.calibration_study(simulations=120, **options)
    print(study)
    assert study.passed and study.ranks.shape == (120, 11)
    wrong = igm.calibration_study(simulations=50, true_sigma_scale=0.1, **options)
    assert not wrong.passed and wrong.summary()["mean_rank"]["sigma_a[participant]"] < 30


@pytest.mark.slow
def test_a_plan_within_participants():
    people = {"within": True, "trials": 4, "sigma_a": 0.5, "sigma_c": 0.5}
    table = igm.design_study(A, B, 30, replicates=10, seed=1, **people).summary()
    assert table["decisive"][30] >= 0.8 and table["failures"][30] == 0

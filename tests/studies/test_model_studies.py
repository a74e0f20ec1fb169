"""Studies of other models. Under independence each card is a binomial, so the answers are known."""

import numpy as np
import pytest
from helpers import reference

import igmstan as igm
from igmstan.estimators.choice import make_estimator
from igmstan.models.priors import UNIFORM
from igmstan.studies import calibration
from igmstan.studies.plans import Groups, simulate_studies

RATES = {"g_p": 0.8, "g_not_p": 0.2, "g_q": 0.5, "g_not_q": 0.3}
OPTIONS = {"model": "independence", "seed": 1}


def test_recovery_has_the_binomials_errors():
    study = igm.recovery_study(RATES, n=100, replicates=200, estimators="mle", workers=1, **OPTIONS)
    table = study.summary(by_truth=True).reset_index().set_index("parameter").loc[[*RATES]]
    rates = np.array([*RATES.values()])
    assert table["sd"].tolist() == pytest.approx(np.sqrt(rates * (1 - rates) / 100), rel=0.15)
    assert table["bias"].abs().max() < 0.01 and table["coverage"].between(0.9, 0.99).all()
    assert table["true_g_q"].eq(0.5).all()


def test_simulated_trials_have_the_trees_patterns():
    rows = reference("tree_probabilities").query("model == 'inference_guessing'")[1:3]
    values = [dict(pair.split("=") for pair in text.split()) for text in rows["parameters"]]
    tree = igm.read_tree("inference_guessing")
    theta = np.array([tree.logits_from({k: float(v) for k, v in own.items()}) for own in values])
    (data,) = simulate_studies(Groups(tree, theta, 20, [0] * 10, False), np.array([200]), None, 1)
    assert data.patterns / 4000 == pytest.approx(rows.iloc[:, 2:].to_numpy(), abs=0.025)
    assert data.people == 400


def test_a_calibrations_patterns_follow_its_truth():
    estimator = make_estimator("hierarchical", {"model": "independence"})
    layout = calibration._layout("hierarchical", None, 1000, 400)
    random = np.random.default_rng(1)
    data, truth = calibration._structured(estimator.prior(layout), UNIFORM, layout, 5, random)
    rates = np.median((data.counts / 1000).reshape(5, 400, 4), axis=1)
    assert rates == pytest.approx(np.transpose([truth[f"{k}0"] for k in RATES]), abs=0.05)
    assert data.patterns is not None


def test_mistakes_are_refused():
    groups = RATES | {"g_p": [0.8, 0.5]}
    mistakes = [
        (igm.recovery_study, {}, "independence model by name"),
        (igm.recovery_study, {"a": 0.2, "b": 0.3}, "needs a value for each of 'g_p'"),
        (igm.recovery_study, {"a": RATES, "sigma_g_p": 1}, "`sigma_g_p` has no effect with one"),
        (igm.recovery_study, {"a": RATES, "sigma_a": 1, "conditions": 4}, "has no sigma_a"),
        (igm.recovery_study, {"a": RATES, "epsilon": 0.2}, "`epsilon` has no effect"),
        (igm.design_study, {"a": RATES}, "two or more groups"),
        (igm.design_study, {"a": groups, "design_effect": 1.5}, "leave design_effect out"),
        (igm.calibration_study, {"true_prior": "jeffreys"}, "for the information gain model"),
    ]
    for study, options, message in mistakes:
        with pytest.raises(igm.InputError, match=message):
            study(n=20, **OPTIONS, **options)


@pytest.mark.slow
def test_the_pooled_inference_guessing_fit_is_calibrated():
    study = igm.calibration_study(
        "bayes", model="inference_guessing", n=100, simulations=100, seed=1
    )
    assert study.passed and study.ranks.shape == (100, 10) and study.outcomes == {"ok": 100}


@pytest.mark.slow
def test_a_design_from_values_and_one_from_a_fit():
    groups = RATES | {"g_p": [0.9, 0.4]}
    table = igm.design_study(groups, n=100, replicates=10, **OPTIONS).summary()
    assert table["decisive"].item() == 1 and table["failures"].item() == 0
    assert table["g_q_width"].item() == pytest.approx(2 * 1.96 * 0.05, abs=0.02)

    pilot = igm.simulate(groups, n=300, **OPTIONS)
    fit = igm.fit_regression(pilot, "condition", design_effect=2, **OPTIONS)
    with pytest.warns(igm.FitWarning, match="design effect of 2.00"):
        study = igm.design_study(fit, n=100, term="condition", replicates=10, seed=1)
    assert study.summary()["decisive"].item() == 1

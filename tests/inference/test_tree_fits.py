"""Maxima and pooled posteriors of trees, against references, closed forms and other optimisers."""

import numpy as np
import pandas as pd
import pytest
from helpers import BITS, CARDS, PATTERNS, reference
from scipy import optimize, stats
from scipy.special import betaln, logit

import igmstan as igm
from igmstan.estimators.choice import make_estimator
from igmstan.models import RIVALS

GUESSING = "inference_guessing"
TRUTH = {"a": 0.75, "c": 0.5, "x": 0.9, "d": 0.8, "s": 0.9, "i": 0.85}
TRUTH |= {"g_p": 0.55, "g_not_p": 0.2, "g_q": 0.45, "g_not_q": 0.4}


def as_data(counts):
    return igm.read_selections(
        pd.DataFrame(np.atleast_2d(counts), columns=PATTERNS), layout="patterns"
    )


def named(text):
    return {name: float(value) for name, value in (pair.split("=") for pair in text.split())}


@pytest.fixture(scope="module")
def groups(real_data):
    klauer, bauder = (
        pd.read_csv(real_data / f"{k}.csv")[PATTERNS] for k in ("klauer2007_all", "bauder2020")
    )
    names = [f"{k}_{kind}" for k in ("exp1", "exp2", "bauder") for kind in ("standard", "hints")]
    return dict(zip(names, map(as_data, np.vstack([klauer[:4], bauder])), strict=True))


@pytest.mark.parametrize("model", RIVALS)
def test_ragnis_maxima_and_klauers_published_values(model, real_data):
    table = igm.fit_many(real_data / "ragni2018_studies.csv", estimator="mle", model=model)
    assert (
        table["log_likelihood"].to_numpy() - reference("ragni_tree_maxima")[model]
    ).min() > -1e-3
    assert model != GUESSING or table["a_sd"].isna().sum() == 86

    counts = pd.read_csv(real_data / "klauer2007_all.csv")[PATTERNS].to_numpy()
    counts += (counts == 0).any(axis=1, keepdims=True)  # as they did
    ours = igm.fit_many(as_data(counts), estimator="mle", model=model)["g_squared"].to_numpy()
    gaps = ours + 2 * len(RIVALS[model].parameters) - reference("klauer2007_published")[model]
    assert (gaps.abs() < 0.0051).sum() == (2 if model == "heuristic_analytic" else 16)
    assert gaps.max() < 0.0051


def test_estimates_and_posteriors_are_the_references(groups):
    for row in reference("tree_fits").query("model in @RIVALS").itertuples():
        best = igm.fit_mle(groups[row.condition], model=row.model)
        assert (best.log_likelihood, best.df) == (pytest.approx(row.max_log_lik, abs=1e-3), row.df)
        found = best.summary()["estimate"].dropna().to_dict()
        assert found == pytest.approx({name: named(row.mle)[name] for name in found}, abs=2e-3)
        if isinstance(row.posterior_mean, str) and row.condition.endswith("standard"):
            fit = igm.fit_bayes(groups[row.condition], model=row.model, seed=1)
            assert abs(fit.log_marginal_likelihood - row.log_marginal) < min(
                0.05, 2.5 * fit.numerical_error
            )
            for column, text in (("mean", row.posterior_mean), ("sd", row.posterior_sd)):
                assert fit.summary()[column].to_dict() == pytest.approx(named(text), abs=0.012)


def test_bauders_two_modes_have_their_weights_on_every_seed(groups):
    for seed in range(10):
        fit = igm.fit_bayes(groups["bauder_standard"], model=GUESSING, seed=seed)
        assert (fit.draws()["a"] < 0.6).mean() == pytest.approx(0.36, abs=0.04)
        assert fit.modes().loc["share"].tolist() == pytest.approx([0.64, 0.36], abs=0.04)
        assert "several modes" in " ".join(fit.warnings) and "The modes" in repr(fit)
    best = igm.fit_mle(groups["bauder_standard"], model=GUESSING, interval="wald")
    assert best.settings["interval"] == "profile" and best.summary()["lower"]["a"] < 0.3


@pytest.mark.slow
def test_chains_stand_only_for_a_single_mode(groups):
    several, one = (
        igm.fit_bayes(groups[name], model=model, method="nuts", seed=1)
        for name, model in (("bauder_standard", GUESSING), ("exp1_standard", "independence"))
    )
    assert (several.method, one.method) == ("importance", "nuts") and several.notes


def test_the_independence_model_has_its_closed_forms():
    data = as_data([0, 0, 0, 0, 0, 0, 0, 0, 9, 4, 11, 2, 1, 0, 1, 2])
    cards, tree = data.counts[0], igm.read_tree("independence", priors={"g_q": (2, 8)})
    best = igm.fit_mle(data, model="independence")
    assert best.edge == "g_p = 1" and best.summary()["sd"].isna().all()
    for k, row in zip(cards, best.summary().itertuples(), strict=True):
        ends = np.array([end for end in (row.lower, row.upper) if end < 1])
        fall = stats.binom.logpmf(k, 30, k / 30) - stats.binom.logpmf(k, 30, ends)
        assert row.estimate == pytest.approx(k / 30) and fall == pytest.approx(1.9207, abs=0.01)

    fit, (u, v) = igm.fit_bayes(data, model=tree, seed=1), np.array([[1, 1, 2, 1], [1, 1, 8, 1]])
    exact = stats.beta(u + cards, v + 30 - cards).ppf([[0.5], [0.025], [0.975]]).T
    assert fit.summary()[["estimate", "lower", "upper"]].to_numpy() == pytest.approx(
        exact, abs=0.008
    )
    coefficient = stats.multinomial.logpmf(data.patterns[0], 30, [1 / 16] * 16) + 30 * np.log(16)
    evidence = coefficient + (betaln(u + cards, v + 30 - cards) - betaln(u, v)).sum()
    assert fit.log_marginal_likelihood == pytest.approx(evidence, abs=0.02)
    assert "g_q ~ Beta(2, 8)" in repr(fit) and "g_q ~ Beta(2, 8)" in fit.methods()
    assert not fit.results["multimodal"] and len(fit.draws(50)) == 50


def test_profile_ends_are_where_another_optimiser_finds_them():
    tree = igm.read_tree(GUESSING)
    data, random = igm.simulate(TRUTH, n=120, model=tree, seed=3), np.random.default_rng(1)

    def lowest(number, value):
        def deviance(free):
            return -2 * data.patterns[0] @ tree.log_cells(logit(np.insert(free, number, value)))

        own = {"bounds": [(1e-9, 1 - 1e-9)] * 9, "method": "L-BFGS-B"}
        return min(optimize.minimize(deviance, start, **own).fun for start in random.random((8, 9)))

    summary = igm.fit_mle(data, model=tree).summary()
    top = lowest(0, summary["estimate"]["a"])
    for number, ends in enumerate(summary[["lower", "upper"]].to_numpy()[:4]):
        for end in ends[(ends > 0) & (ends < 1)]:
            assert lowest(number, end) - top == pytest.approx(3.841, abs=0.05)


def test_what_the_data_cannot_tell_gets_no_estimate():
    """Nobody read the rule as a biconditional, so nothing tells how they would apply one."""
    tree = igm.read_tree(GUESSING, "a=1")
    fit = igm.fit_mle(as_data(np.eye(16, dtype=int)[8] * 40), model=tree)
    assert fit.edge == "c = 1, d = 1, s = 1, i = 1" and "x is not identified" in " ".join(
        fit.warnings
    )
    row = fit.summary().loc["x"]
    assert row[["estimate", "sd"]].isna().all() and row[["lower", "upper"]].tolist() == [0, 1]


def test_an_unreliable_sample_gives_no_marginal_likelihood(monkeypatch):
    monkeypatch.setattr("igmstan.inference.any_model.tempering.LEAST_ESS", 1e9)
    monkeypatch.setattr("igmstan.inference.any_model.tempering._MOST_BATCHES", 2)
    with pytest.warns(igm.ConvergenceWarning, match="did not converge"):
        fit = igm.fit_bayes(as_data(np.arange(16)), model="independence", seed=1)
    assert not fit.diagnostics.converged
    with pytest.raises(igm.AccuracyError):
        igm.bayes_factor(fit, "saturated")


@pytest.mark.slow
def test_the_bootstrap_keeps_its_level_on_an_edge():
    """At a = 0 most parameters are not identified, and χ² on the usual df does not hold."""
    data = igm.simulate(TRUTH | {"a": 0}, n=np.full(60, 200), model=GUESSING, seed=1)
    tests = [igm.fit_mle(data[k], model=GUESSING, bootstrap=100, seed=1) for k in range(60)]
    p_values = np.array([fit.bootstrap_p_value for fit in tests])
    print("rejected at .05 and .5:", (p_values <= 0.05).mean(), (p_values <= 0.5).mean())
    assert (p_values <= 0.05).sum() <= 6 and 0.25 < (p_values <= 0.5).mean() < 0.7
    wrong = igm.simulate(TRUTH, n=300, model=GUESSING, seed=1)
    assert igm.fit_mle(wrong, model="independence", bootstrap=200, seed=1).bootstrap_p_value < 0.01


@pytest.mark.slow
@pytest.mark.parametrize("people", [15, 60])
def test_intervals_cover_when_people_answer_several_times(people):
    """People differ in a and c. The tree is linear in each, so their means are the truth."""
    random, tree, covered = np.random.default_rng(1), igm.read_tree(GUESSING), []
    truth = pd.Series(TRUTH)
    for _ in range(150):
        own = TRUTH | {"a": random.beta(1.5, 0.5, people), "c": random.beta(0.4, 0.4, people)}
        counts = igm.simulate(own, n=8, model=tree, seed=int(random.integers(1e9))).patterns
        table = pd.DataFrame(BITS[np.tile(range(16), people).repeat(counts.ravel())], columns=CARDS)
        data = igm.read_selections(table.assign(participant=np.arange(people).repeat(8)))
        both = (igm.fit_mle(data, model=tree, design_effect=d).summary() for d in (None, 1))
        covered.append([(v["lower"] <= truth) & (truth <= v["upper"]) for v in both])
    print(
        people, "coverage by default, and with design_effect=1", np.mean(covered, axis=0).round(3)
    )
    default, naive = np.mean(covered, axis=0).min(axis=1)
    assert default >= 0.92 and naive < 0.85


@pytest.mark.parametrize("estimator", [igm.fit_mle, igm.fit_bayes])
def test_a_saved_fit_holds_its_tree(estimator, tmp_path):
    tree = igm.read_tree(GUESSING, ["x=1", "d=s"], priors={"a": (2, 2)})
    fit = estimator(igm.simulate(TRUTH, n=[200, 90], model=GUESSING, seed=1), model=tree, seed=1)
    fit.save(tmp_path / "fit.nc")
    loaded = igm.load_fit(tmp_path / "fit.nc")
    assert repr(loaded) == repr(fit) and "Klauer, Stahl & Erdfelder, 2007" in " ".join(
        repr(fit).split()
    )
    assert loaded.predictive(50).equals(fit.predictive(50)) and "pattern" in fit.predictive(5).dims
    assert estimator(loaded.data, model=loaded.model, seed=1).summary().equals(fit.summary())
    # Its data serve a model of the cards too.
    assert igm.fit_mle(loaded.data).data.counts.tolist() == (fit.data.patterns @ BITS).tolist()


def test_a_parameter_that_a_distant_ridge_frees_gets_no_estimate():
    """All selected p alone, which guessing gives as well as reasoning does."""
    fit = igm.fit_mle(as_data(np.eye(16, dtype=int)[8] * 40), model=GUESSING)
    assert fit.summary()["estimate"].isna().all() and fit.edge is None


def test_conditions_that_differ_only_in_how_cards_go_together_are_told_apart():
    counts = 1 + 200 * np.eye(16, dtype=int)[[[0b0000, 0b1111], [0b1010, 0b0101]]].sum(axis=1)
    fit = igm.fit_mle(as_data(counts), model="independence", seed=1)
    assert fit.results["heterogeneity_p_value"] == igm.check_fit(fit).heterogeneity.p_value < 1e-9
    alike = igm.simulate(TRUTH, n=np.full(1800, 25), model=GUESSING, seed=1)
    table = make_estimator("mle", {"model": "independence"}).table(alike, range(0, 1800, 6))
    assert 0.01 < (table["heterogeneity_p_value"] < 0.05).mean() < 0.075

"""compare_models, against reference fits, closed forms and the models that made the data."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import twin
from helpers import BITS, CARDS, PATTERNS, ROOT, reference
from scipy import stats
from scipy.special import betaln, gammaln

import igmstan as igm
from igmstan.inference.any_model.tempering import Weighted

TWO = ["information_gain", "independence"]
COUNTS = np.array([
    [3, 1, 6, 2, 1, 2, 0, 1, 30, 5, 28, 2, 2, 0, 1, 6],
    [1, 0, 2, 0, 1, 1, 0, 0, 9, 17, 5, 1, 1, 2, 0, 1],
])  # fmt: skip


def as_data(counts):
    return igm.read_selections(pd.DataFrame(counts, columns=PATTERNS))


def of_patterns(rates):
    return np.where(BITS, rates, 1 - rates).prod(axis=1)


def log_coefficient(counts):
    return gammaln(counts.sum(axis=-1) + 1) - gammaln(counts + 1).sum(axis=-1)


def independence_evidence(counts):
    cards, n = counts @ BITS, counts.sum(axis=-1, keepdims=True)
    return log_coefficient(counts) + betaln(cards + 1, n - cards + 1).sum(axis=-1)


def probability_gain():
    file = igm.stan_include_path() / "examples" / "probability_gain.stanfunctions"
    return igm.read_stan_model(file, ["a", "c"], priors={"a": (1, 2)})


@pytest.fixture(scope="module")
def data():
    return as_data(COUNTS)


@pytest.fixture(scope="module")
def table(data):
    return igm.compare_models(data, TWO)


@pytest.mark.slow
def test_the_reference_fits(real_data):
    files = [real_data / f"{name}.csv" for name in ("klauer2007_patterns", "bauder2020")]
    data = as_data(np.vstack([igm.read_selections(file).patterns for file in files]))
    expected = reference("tree_fits")
    models = [probability_gain() if k == "probability_gain" else k for k in expected["model"][:7]]
    found = igm.compare_models(data, models, by_condition=True)
    assert found.index.get_level_values("model").tolist() == expected["model"].tolist()
    for ours in ("parameters", "df", "g_squared"):
        assert found[ours].to_numpy() == pytest.approx(expected[ours], abs=2e-3)
    assert found["log_likelihood"].to_numpy() == pytest.approx(expected["max_log_lik"], abs=1e-3)
    missed = np.abs(found["log_marginal_likelihood"].to_numpy() - expected["log_marginal"])
    errors = found["numerical_error"].to_numpy() + expected["error"].fillna(0)
    assert (missed < 3 * errors + 1e-3)[expected["log_marginal"].notna()].all()


def test_each_condition_is_a_multinomial_and_they_add_up(data, table):
    each = pd.DataFrame(table.attrs["by_condition"]).set_index(["condition", "model"])
    assert each.equals(igm.compare_models(data, TWO, by_condition=True))
    for label, counts in zip(data.labels, COUNTS, strict=True):
        n, own = counts.sum(), each.loc[label]
        a, c = igm.fit_mle(counts @ BITS, n).summary()["estimate"][["a", "c"]]
        rates = [np.ravel(twin.probabilities(a, c)), counts @ BITS / n]
        top = np.array([stats.multinomial.logpmf(counts, n, of_patterns(v)) for v in rates])
        saturated, size = stats.multinomial.logpmf(counts, n, counts / n), np.array([2, 4])
        expected = [size, top, 2 * (saturated - top), 15 - size, 2 * (size - top)]
        expected.append(size * np.log(n) - 2 * top)
        assert own.to_numpy().T[:6] == pytest.approx(np.array(expected), abs=1e-3)
        evidence = own["log_marginal_likelihood"]
        assert evidence["independence"] == pytest.approx(independence_evidence(counts), abs=0.03)
    sums = each.groupby("model", sort=False).sum()
    assert table.to_numpy()[:, :-1] == pytest.approx(sums.to_numpy()[:, :-1])
    odds = np.exp(sums["log_marginal_likelihood"])
    assert table["posterior_probability"].tolist() == pytest.approx((odds / odds.sum()).tolist())
    assert json.loads(json.dumps(table.attrs)) == table.attrs


def test_a_winner_that_fits_poorly_is_said_to(data):
    with pytest.warns(igm.FitWarning, match="Every model fits these data poorly"):
        assert "only which is least wrong" in igm.compare_models(data[0], TWO).attrs["methods"]
    assert not igm.compare_models(data[0]).attrs["warnings"]


def test_numerical_error_that_could_change_the_answer_is_stated():
    twins = {"one": "independence", "other": "independence"}
    with pytest.warns(igm.FitWarning, match=r"of one could be from 0\.[23]\d to 0\.[67]\d"):
        table = igm.compare_models(as_data(COUNTS[[0] * 30]), twins)
    assert table["posterior_probability"].tolist() == [0.5, 0.5]


def test_card_models_need_only_card_counts(paper):
    table = igm.compare_models(paper, {"paper's": "information_gain", "mine": probability_gain()})
    row = table.loc["paper's", ["g_squared", "df", "log_marginal_likelihood"]]
    assert row.tolist() == pytest.approx([4.29, 2, -23.256], abs=0.005)
    assert "the four cards" in table.attrs["methods"]


def test_repeating_everyones_answer_adds_no_evidence():
    once = pd.DataFrame(BITS[np.arange(16).repeat(COUNTS[0])], columns=CARDS)
    thrice = pd.concat([once.assign(participant=range(len(once)))] * 3)
    single, repeated = (igm.compare_models(trials, TWO) for trials in (once, thrice))
    assert (single.attrs["design_effect"], repeated.attrs["design_effect"]) == (1, 3)
    assert repeated.to_numpy() == pytest.approx(single.to_numpy(), abs=0.03)


def test_a_withheld_marginal_likelihood_gives_no_probabilities(data, monkeypatch):
    monkeypatch.setattr(Weighted, "is_reliable", False)
    with pytest.warns(igm.ConvergenceWarning, match="of independence did not converge"):
        table = igm.compare_models(data, TWO)
    assert table["log_marginal_likelihood"].isna().tolist() == [False, True]
    assert table["posterior_probability"].isna().all() and table["aic"].notna().all()


def test_bad_input_is_refused_before_any_fit(data, paper, tmp_path, monkeypatch):
    monkeypatch.delattr("igmstan.comparison.models.make_estimator")
    (tmp_path / "two.eqn").write_text("title\nt 1000 p\nt 1010 (1-p)\n")
    for given, models, options, message in [
        (paper, TWO, {}, "needs the 16 answer patterns"),
        (data, [TWO[0], igm.read_tree(tmp_path / "two.eqn")], {}, "Pattern 0000"),
        (data, "independence", {}, "two or more"),
        (data, TWO[:1], {}, "two or more"),
        (data, TWO * 2, {}, "Two models are called"),
        (data, {1: TWO[0], "1": TWO[1]}, {}, "Two models are called"),
        (data, [TWO[0], "guessing"], {}, "choose from"),
        (data, TWO, {"moderators": "condition"}, "without hierarchical"),
        (data, [TWO[1], "inference_guessing"], {"epsilon": 0.2}, "`epsilon` has no effect"),
        (data, TWO, {"design_effect": 0.5}, "design_effect"),
    ]:
        with pytest.raises(igm.InputError, match=message):
            igm.compare_models(given, models, **options)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*TWO, "inference_guessing"])
def test_simulated_data_go_to_their_own_model(name):
    """Parameters come from each model's prior, so some data sets are truly ambiguous."""
    counts = igm.prior_predictive(300, model=name, draws=20, seed=1)
    if name == "information_gain":
        rates, random = (
            twin.probabilities(counts["a"].values, counts["c"].values),
            np.random.default_rng(1),
        )
        patterns = [random.multinomial(300, of_patterns(own)) for own in rates]
    else:
        patterns = counts["counts"].values
    each = igm.compare_models(as_data(patterns), by_condition=True)["posterior_probability"]
    assert (each.unstack().idxmax(axis=1) == name).mean() >= 0.8


def test_bayes_factors_of_patterns(data):
    fits = [igm.fit_bayes(data[0], model=k, seed=1) for k in ("independence", "inference_guessing")]
    exact, saturated = independence_evidence(COUNTS[0]), stats.dirichlet_multinomial.logpmf
    factor = igm.bayes_factor(fits[0], "saturated")
    assert factor.log == pytest.approx(exact - saturated(COUNTS[0], np.ones(16), 90), abs=0.03)
    between = fits[1].log_marginal_likelihood - exact
    assert igm.bayes_factor(*fits[::-1]).log == pytest.approx(between, abs=0.03)
    cards = igm.fit_bayes(data[0], method="exact", seed=1)
    with pytest.raises(igm.InputError, match="Use compare_models"):
        igm.bayes_factor(cards, fits[0])
    with pytest.raises(igm.InputError, match="Use compare_models"):
        igm.compare_loo({"tree": fits[0], "cards": cards})


def test_a_fit_that_did_not_converge_is_not_ranked(fits, tmp_path):
    good = fits["moderated"]
    failed = replace(good, diagnostics=replace(good.diagnostics, converged=False))
    with pytest.warns(igm.ConvergenceWarning, match="fit of failed did not converge"):
        table = igm.compare_loo({"failed": failed, "plain": fits["hierarchical"], "good": good})
    assert table.index[-1] == "failed" and table.loc["failed"].drop("warning").isna().all()
    assert table["rank"].tolist()[:2] == [0, 1] and table["weight"].isna().all()
    igm.write_report(table, tmp_path / "report.html")
    assert "fit of failed did not converge" in (tmp_path / "report.html").read_text("utf-8")
    with pytest.warns(igm.ConvergenceWarning):
        assert igm.compare_loo({"failed": failed, "good": good})["rank"].isna().all()


@pytest.mark.slow
def test_hierarchical_models_predict_the_patterns_of_a_condition_that_is_left_out(tmp_path):
    random = np.random.default_rng(1)
    rates = twin.probabilities(*random.uniform([0.2, 0.1], [0.35, 0.3], (10, 2)).T)
    data = as_data([random.multinomial(60, of_patterns(own)) for own in rates])
    table = igm.compare_models(data, TWO[::-1], hierarchical=True, seed=1)
    assert table.index.tolist() == TWO and table["elpd_diff"].iloc[1] < 15
    on_cards = igm.fit_hierarchical(data, design_effect=1, seed=1).loo().elpd
    binomial = stats.binom.logpmf(data.counts, 60, 0.5).sum() - 4 * 600 * np.log(0.5)
    assert table["elpd"].iloc[0] == pytest.approx(
        on_cards - binomial + log_coefficient(data.patterns).sum()
    )
    each = pd.DataFrame(table.attrs["by_condition"]).groupby("model")["elpd"].sum()
    assert each[TWO].tolist() == pytest.approx(table["elpd"].tolist())
    igm.write_report(table, tmp_path / "report.html")
    assert "Each condition was left out" in (tmp_path / "report.html").read_text("utf-8")
    with pytest.warns(igm.ConvergenceWarning, match="several modes, so it is not ranked"):
        short = igm.compare_models(data, TWO, hierarchical=True, draws=20, seed=1)
    assert np.isnan(short["elpd"]["independence"]) and short["rank"].isna().all()


def test_what_is_only_about_information_gain_refuses_other_models(data):
    trials = ROOT / "data" / "simulated_trials.csv"
    for function in (igm.compare_groups, igm.group_differences):
        with pytest.raises(igm.InputError, match="give fit_regression the formula 'condition'"):
            function(trials, "condition", model="independence")
    fit = igm.fit_bayes(data[0], model="independence", seed=1)
    for function in (igm.sensitivity, igm.plots.surface, igm.plots.joint_posterior):
        with pytest.raises(igm.InputError, match="independence model"):
            function(fit)

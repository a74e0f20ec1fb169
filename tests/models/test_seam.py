"""Other models go through the same estimators, checks, files and report."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import BITS, CARDS, PATTERNS
from scipy import stats
from scipy.special import expit

import igmstan as igm
from igmstan.estimators.choice import make_estimator
from igmstan.models.families import MULTINOMIAL
from igmstan.models.information_gain import information_gain_model
from igmstan.models.model import Model


def saturated(x, y):
    return [x, y, 1 - x - y]


def test_a_multinomial_fit_is_an_ordinary_fit(tmp_path):
    """The posterior is Dirichlet(9, 4, 5)."""
    fit = igm.fit_multinomial(saturated, [8, 3, 4], domain="triangle", names=("x", "y"), seed=1)
    assert isinstance(fit, igm.BayesFit) and fit.warnings == ()
    assert fit.summary().loc["y", ["lower", "estimate", "upper"]].tolist() == pytest.approx(
        stats.beta.ppf([0.025, 0.5, 0.975], 4, 14), abs=1e-3
    )
    replicated, expected = fit.predictive()[:, 0], stats.dirichlet_multinomial([9, 4, 5], 15)
    assert replicated.mean("draw").values == pytest.approx(expected.mean(), abs=0.15)
    assert replicated.var("draw").values == pytest.approx(expected.var(), rel=0.08)
    rates = fit.draws().assign(rest=lambda d: 1 - d.x - d.y).to_numpy()
    assert fit.to_arviz().log_likelihood["counts"].values.ravel() == pytest.approx(
        stats.multinomial.logpmf([8, 3, 4], 15, rates)
    )
    assert igm.check_fit(fit).p_value > 0.2 and "card" not in repr(igm.check_fit(fit))


@pytest.mark.parametrize("prior", ["uniform", "jeffreys", "haldane"])
def test_it_is_saved_without_its_function_and_still_reports(tmp_path, prior):
    fit = igm.fit_multinomial(saturated, [8, 3, 4], prior=prior, domain="triangle", seed=1)
    fit.save(tmp_path / "fit.nc")
    loaded = igm.load_fit(tmp_path / "fit.nc")
    assert repr(loaded) == repr(fit) and loaded.predictive().equals(fit.predictive())
    igm.write_report(loaded, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "multinomial model" in page and "information gain" not in page.lower()
    with pytest.raises(igm.InputError, match="does not hold its model's function"):
        loaded.density(0.5, 0.2)


def test_a_multinomial_that_cannot_produce_its_counts_says_so():
    def independent(x, y):
        return [x * y, x * (1 - y), (1 - x) * y, (1 - x) * (1 - y)]

    with pytest.warns(igm.FitWarning, match="fits these data poorly"):
        fit = igm.fit_multinomial(independent, [40, 5, 5, 40], seed=1)
    assert igm.check_fit(fit).p_value < 0.001


def test_a_mean_between_two_good_modes_is_no_misfit():
    """(0.2, 0.8) and (0.8, 0.2) give these counts exactly."""

    def mixture(x, y):
        both, neither = (x**2 + y**2) / 2, ((1 - x) ** 2 + (1 - y) ** 2) / 2
        return [both, 1 - both - neither, neither]

    assert igm.fit_multinomial(mixture, [34, 32, 34], seed=1).results["p_value"] > 0.2


def test_a_function_that_changes_after_its_fit_gives_no_wrong_number():
    scale = [1.0]

    def cells(x, y):
        return [scale[0] * x * y, scale[0] * x * (1 - y), 1 - scale[0] * x]

    fit = igm.fit_multinomial(cells, [8, 3, 9], seed=1)
    scale[0] = 0.5
    assert fit.draws(20_000)["theta1"].mean() == pytest.approx(12 / 22, abs=0.005)
    assert float(fit.predictive()[:, 0, 2].mean()) == pytest.approx(20 * 10 / 22, abs=0.2)
    with pytest.raises(igm.InputError, match="has changed since"):
        fit.density(0.5, 0.5)


def test_a_parameter_cannot_take_the_name_of_another_result():
    fit = partial(igm.fit_multinomial, saturated, [8, 3, 4], domain="triangle", seed=1)
    for name in [*fit(names=("x_mean", "y")).results, "y", "y_sd", "a/b"]:
        with pytest.raises(igm.InputError, match="names is"):
            fit(names=(name, "y"))


@pytest.mark.parametrize("design_effect", [1, 3])
def test_a_multinomials_design_effect_multiplies_its_variance(design_effect):
    rates = np.array([0.6, 0.39, 0.01])
    log_cells = np.tile(np.log(rates), (100_000, 1))
    counts = MULTINOMIAL.draw(50, log_cells, design_effect, np.random.default_rng(1))
    assert counts.mean(axis=0) == pytest.approx(50 * rates, rel=0.03)
    assert counts.var(axis=0) == pytest.approx(design_effect * 50 * rates * (1 - rates), rel=0.05)


class Unaccelerated(Model):
    """The information gain model's Stan file alone: no table, quadrature or centring."""

    def __init__(self):
        tuned = information_gain_model()
        for name in ("name", "title", "family", "cells", "parameters", "stan_file", "constants"):
            setattr(self, name, getattr(tuned, name))
        self.derive, self.program = tuned.derive, tuned.program

    uniform = ((1, 2), (1, 1))


def assert_agrees(found, expected):
    gaps = (found - expected).div(expected["sd"], axis=0).abs()
    assert (gaps[["mean", "sd"]] < 0.12).all(axis=None)
    assert (gaps[["lower", "upper"]] < 0.3).all(axis=None)


@pytest.mark.parametrize(("method", "used"), [("nuts", "nuts"), (None, "importance")])
def test_the_methods_for_any_model_agree_with_quadrature(example, method, used):
    fit = make_estimator("bayes", {"method": method}, Unaccelerated()).fit(example[0], 1)
    assert fit.method == used and fit.diagnostics.converged
    exact = igm.fit_bayes(example[0], method="exact", seed=1)
    assert (
        abs(fit.log_marginal_likelihood - exact.log_marginal_likelihood) < 2 * fit.numerical_error
    )
    assert_agrees(fit.summary(), exact.summary())
    assert igm.check_fit(fit).p_value == pytest.approx(igm.check_fit(exact).p_value, abs=0.04)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"moderators": "content", "moderated": "c"}])
def test_the_generic_hierarchical_program_agrees_with_quadrature(example, options, monkeypatch):
    fit = make_estimator("hierarchical", options, Unaccelerated()).fit(example, 1)
    assert fit.diagnostics.converged and "log_likelihood" not in fit.to_arviz()
    monkeypatch.setattr("igmstan.inference.nuts.Chains.lasting_failure", "They failed.")
    integrated = igm.fit_hierarchical(example, seed=1, **options)
    assert integrated.method == "importance"
    assert_agrees(fit.summary(), integrated.summary())


@pytest.mark.slow
def test_the_search_for_any_model_agrees_with_the_table():
    """An interior maximum, one in the corner a = c = 0, and one with few people."""
    counts, n = [[754, 137, 522, 215], [95, 8, 90, 9], [20, 3, 6, 18]], [845, 100, 25]
    data, columns = (
        igm.read_selections(pd.DataFrame(counts, columns=CARDS).assign(n=n)),
        ["log_likelihood"],
    )
    columns += [f"{name}{end}" for name in "ac" for end in ("", "_lower", "_upper", "_sd")]
    plain = Unaccelerated()
    del plain.derive
    found, tuned = (
        make_estimator("mle", {}, plain).table(data, range(3)),
        igm.fit_many(data, estimator="mle"),
    )
    assert found[columns].to_numpy() == pytest.approx(
        tuned[columns].to_numpy(), abs=2e-3, nan_ok=True
    )
    assert found["edge"].tolist() == tuned["edge"].tolist()


@pytest.mark.slow
def test_a_new_model_needs_one_stan_function(tmp_path, monkeypatch):
    file = Path(__file__).with_name("independence.stanfunctions")
    model = igm.read_stan_model(file, ["w", "x", "y", "z"], constants=BITS.ravel())
    random, centre = np.random.default_rng(1), np.array([1.5, -1.5, 0.5, -1])
    rates = expit(random.normal(centre, 0.4, (20, 4)))[:, None]
    patterns = random.multinomial(60, np.where(BITS, rates, 1 - rates).prod(axis=2))
    data, selected = (
        igm.read_selections(pd.DataFrame(patterns, columns=PATTERNS)),
        patterns[0] @ BITS,
    )

    best = igm.fit_mle(data[0], model=model, seed=1)
    assert best.summary()["estimate"].tolist() == pytest.approx(selected / 60, abs=1e-4)
    pooled, exact = (
        igm.fit_bayes(data[0], model=model, seed=1),
        stats.beta(1 + selected, 61 - selected),
    )
    ends = {"lower": exact.ppf(0.025), "upper": exact.ppf(0.975)}
    expected = pd.DataFrame({"mean": exact.mean(), "sd": exact.std(), **ends}, model.parameters)
    assert_agrees(pooled.summary(), expected)
    assert (
        abs(igm.bayes_factor(pooled, igm.fit_bayes(data[0], model="independence", seed=1)).log)
        < 0.03
    )

    apart = igm.fit_hierarchical(data, model=model, level=0.999, seed=1)
    truth, summary = [*expit(centre), *[0.4] * 4], apart.summary()
    assert ((summary["lower"] < truth) & (truth < summary["upper"])).all()
    for fit in (pooled, apart):
        assert fit.diagnostics.converged and igm.check_fit(fit).p_value > 0.01
        fit.save(tmp_path / "fit.nc")
        replicates = fit.predictive(20)
        with monkeypatch.context() as elsewhere:
            elsewhere.setenv("IGMSTAN_CACHE", str(tmp_path / "empty"))
            loaded = igm.load_fit(tmp_path / "fit.nc")
            assert repr(loaded) == repr(fit) and loaded.predictive(20).equals(replicates)
            igm.write_report(loaded, tmp_path / "report.html")
            with pytest.raises(igm.InputError, match="a stored fit never builds code"):
                igm.fit_mle(data, model=loaded.model)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("real f(real x) { return x; }", "must define matrix model_log_cells"),
        ("matrix model_log_cells(matrix theta, vector constants) {\n  return thet;\n}", "line 2"),
    ],
)
def test_a_stan_file_that_is_no_model_is_refused(tmp_path, text, message):
    (tmp_path / "mine.stanfunctions").write_text(text)
    with pytest.raises(igm.InputError, match=message):
        igm.read_stan_model(tmp_path / "mine.stanfunctions", ["a"])


@pytest.mark.slow
def test_a_function_that_gives_no_probabilities_is_refused():
    file = Path(__file__).with_name("independence.stanfunctions")
    with pytest.raises(igm.InputError, match="sum to 1"):
        igm.read_stan_model(file, list("wxyz"), constants=np.ones(64))
    with pytest.raises(igm.InputError, match=r"independence\.stanfunctions"):
        igm.read_stan_model(file, list("wxy"), constants=BITS.ravel())

"""Other models go through the same estimators, checks, files and report."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import BITS, PATTERNS
from scipy import stats
from scipy.special import expit

import igmstan as igm
from igmstan.estimators.choice import make_estimator
from igmstan.models import MODELS
from igmstan.models.families import MULTINOMIAL
from igmstan.models.information_gain import information_gain_model
from igmstan.models.model import Model
from igmstan.selections.data import CellCounts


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
        self.derive = tuned.derive

    uniform = ((1, 2), (1, 1))


def assert_agrees(found, expected):
    gaps = (found - expected).div(expected["sd"], axis=0).abs()
    assert (gaps[["mean", "sd"]] < 0.12).all(axis=None)
    assert (gaps[["lower", "upper"]] < 0.3).all(axis=None)


@pytest.mark.parametrize("prior", ["uniform", igm.BetaPrior((2, 8), (3, 5))])
def test_the_generic_pooled_program_agrees_with_quadrature(example, prior):
    fit = make_estimator("bayes", {"prior": prior}, Unaccelerated()).fit(example[0], 1)
    assert fit.method == "nuts" and fit.diagnostics.converged
    exact = igm.fit_bayes(example[0], prior=prior, method="exact", seed=1)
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


class Independence(Model):
    """What "Adding a model" in the manual asks for, with four parameters and another family."""

    name, title = "independence", "independence model"
    family, cells, parameters = MULTINOMIAL, tuple(PATTERNS), ("w", "x", "y", "z")
    stan_file = Path(__file__).with_name("independence.stanfunctions")
    constants = tuple(BITS.ravel().tolist())


@pytest.mark.slow
def test_a_new_model_needs_one_stan_function_and_one_class(tmp_path, monkeypatch):
    monkeypatch.setitem(MODELS, "independence", Independence)
    model, random, centre = Independence(), np.random.default_rng(1), np.array([1.5, -1.5, 0.5, -1])
    rates = expit(random.normal(centre, 0.4, (20, 4)))[:, None]
    patterns = random.multinomial(60, np.where(BITS, rates, 1 - rates).prod(axis=2))
    labels = tuple(map(str, range(20)))
    data = CellCounts(patterns, np.full(20, 60), labels, pd.DataFrame(index=range(20)))

    pooled, selected = make_estimator("bayes", {}, model).fit(data[0], 1), patterns[0] @ BITS
    exact = stats.beta(1 + selected, 61 - selected)
    ends = {"lower": exact.ppf(0.025), "upper": exact.ppf(0.975)}
    expected = pd.DataFrame({"mean": exact.mean(), "sd": exact.std(), **ends}, model.parameters)
    assert_agrees(pooled.summary(), expected)

    options = {"moderated": model.parameters, "level": 0.999}
    apart = make_estimator("hierarchical", options, model).fit(data, 1)
    truth, summary = [*expit(centre), *[0.4] * 4], apart.summary()
    assert ((summary["lower"] < truth) & (truth < summary["upper"])).all()
    for fit in (pooled, apart):
        assert fit.diagnostics.converged and igm.check_fit(fit).p_value > 0.01
        fit.save(tmp_path / "fit.nc")
        loaded = igm.load_fit(tmp_path / "fit.nc")
        assert repr(loaded) == repr(fit) and loaded.predictive(20).equals(fit.predictive(20))
        igm.write_report(loaded, tmp_path / "report.html")
    with pytest.raises(igm.InputError, match="needs quadrature"):
        igm.bayes_factor(pooled, pooled)

"""Sensitivity, against grids of the twin and against fits that were asked for directly."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import twin
from helpers import CARDS, simulate_population
from scipy.special import expit, logit, logsumexp
from scipy.stats import binom, norm

import igmstan as igm
from igmstan.comparison import sensitivity as module

COUNTS, N = np.array([[50, 12, 36, 17], [52, 11, 25, 27]]), 60
PUBLISHED, STEEP = (-2.37, 9.06), (-3.0, 11.0)
RISES = "b[kind=y] > b[kind=x]"


def likelihood(counts, a, c, epsilon=0.1, link=PUBLISHED):
    share = (logit(twin.probabilities(a, c, epsilon)) + 2.37) / 9.06
    return binom.logpmf(counts, N, expit(link[0] + link[1] * share)).sum(axis=-1)


def two_cells(factor_scale=1.0, **constants):
    """The log marginal likelihood, mean difference in b and Pr(RISES), for a ~ 1; c ~ kind."""
    a, centre, gap = np.meshgrid(
        np.linspace(0.101, 0.7, 60), np.linspace(-5, 1.5, 70), np.linspace(-4, 4, 80), sparse=True
    )
    c = [expit(centre - gap / 2), expit(centre + gap / 2)]
    log = sum(likelihood(k, a, own, **constants) for k, own in zip(COUNTS, c, strict=True))
    log += np.log(2 * (1 - a) * expit(centre) * expit(-centre)) + norm.logpdf(gap, 0, factor_scale)
    mass, cell = (
        np.exp(log - logsumexp(log)),
        np.prod([np.diff(v.ravel())[0] for v in (a, centre, gap)]),
    )
    difference = (mass * (c[0] - c[1]) * (1 - a)).sum()
    return logsumexp(log) + np.log(cell), difference, (mass * (gap > 0)).sum()


@pytest.fixture(scope="module")
def cells():
    table = pd.DataFrame(COUNTS, columns=CARDS).assign(n=N, kind=["x", "y"])
    return igm.fit_regression(table, "a ~ 1; c ~ kind", seed=1)


@pytest.fixture(scope="module")
def conditions():
    table = simulate_population([40] * 6, -0.9, -1.7, (0.3, 0.4), np.random.default_rng(1))
    return table.assign(age=[20, 25, 30, 40, 50, 70])


def test_each_row_is_the_grids(cells):
    table = igm.sensitivity(
        cells, factor_scales=[0.3, 1], epsilons=0.2, links=[STEEP], hypothesis=RISES
    )
    settings = {
        "as fitted": {},
        "factor_scale=0.3": {"factor_scale": 0.3},
        "epsilon=0.2": {"epsilon": 0.2},
        "link=(-3, 11)": {"link": STEEP},
    }
    log, difference, probability = np.transpose([two_cells(**v) for v in settings.values()])
    assert table.index.tolist() == [*settings] and table["converged"].all()
    assert table["log_marginal_likelihood"].to_numpy() == pytest.approx(log, abs=0.08)
    assert np.log(table["bayes_factor"].to_numpy()) == pytest.approx(log - log.max(), abs=0.12)
    assert table["b[kind: x - y]"].to_numpy() == pytest.approx(difference, abs=0.008)
    assert table["hypothesis_bayes_factor"].to_numpy() == pytest.approx(2 * probability, abs=0.06)
    assert table["slope"].tolist() == [9.06, 9.06, 9.06, 11] and table["slope_lower"].isna().all()


def test_the_defaults_are_the_settings_that_a_fit_uses(cells):
    table = igm.sensitivity(cells)
    assert table.index.tolist() == [
        *("as fitted", "factor_scale=0.5", "factor_scale=2"),
        *("epsilon=0.05", "epsilon=0.2", "link=free"),
    ]
    free = table.loc["link=free"]
    assert free["slope_lower"] < free["slope"] < free["slope_upper"]
    assert table["b0"]["as fitted"] == cells.summary()["estimate"]["b0"]


def test_a_row_keeps_all_else_as_the_fit_was_made(conditions):
    options = {"moderators": "age", "moderated": "c", "epsilon": 0.15, "link": STEEP, "seed": 3}
    options |= {"design_effect": 1.4, "level": 0.8, "numeric_scale": 0.2, "draws": 1200}
    fit = igm.fit_hierarchical(conditions, **options)
    row = igm.sensitivity(fit, sigma_scales=[0.25]).loc["sigma_scale=0.25"]
    direct = igm.fit_hierarchical(conditions, sigma_scale=0.25, **options)
    assert row["b0_upper"] == direct.summary()["upper"]["b0"] and row["design_effect"] == 1.4
    assert row["log_marginal_likelihood"] == direct.log_marginal_likelihood


def test_all_rows_share_one_design_effect():
    fit = igm.fit_regression(igm.load_dataset("simulated_patterns"), "1", seed=1)
    assert fit.design_effect > 1
    assert set(igm.sensitivity(fit, epsilons=[0.3])["design_effect"]) == {fit.design_effect}
    table = igm.sensitivity(fit, epsilons=[0.3], design_effect=4)
    exact = igm.sensitivity(fit.data, priors="uniform", epsilons=[0.1, 0.3], design_effect=4)
    assert table["a0_lower"].tolist() == pytest.approx(exact["a_lower"].tolist(), abs=0.015)
    assert np.log(table["bayes_factor"].to_numpy()) == pytest.approx(
        np.log(exact["bayes_factor"].to_numpy()), abs=0.1
    )


def test_evidence_from_failed_chains_is_withheld(cells):
    failed = replace(cells, diagnostics=replace(cells.diagnostics, converged=False))
    with pytest.warns(igm.ConvergenceWarning, match="as fitted: .* withheld"):
        table = igm.sensitivity(failed, epsilons=[0.2], hypothesis=RISES)
    evidence = table[["log_marginal_likelihood", "bayes_factor", "hypothesis_bayes_factor"]]
    assert evidence.isna().to_numpy().tolist() == [[True] * 3, [False] * 3]
    assert table["converged"].tolist() == [False, True]


def test_a_hypothesis_that_another_prior_rules_out_costs_only_its_own_cell(cells):
    with pytest.warns(igm.ConvergenceWarning, match="factor_scale=0.01: .*prior probability"):
        table = igm.sensitivity(cells, factor_scales=0.01, hypothesis=f"{RISES} + 0.05")
    assert table["hypothesis_bayes_factor"].isna().tolist() == [False, True]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sigma_scales": [2]}, "`sigma_scales` has no effect"),
        ({"numeric_scales": np.array([1, 2])}, "`numeric_scales` has no effect"),
        ({"priors": ["jeffreys"]}, "`priors` has no effect"),
        ({"n": 60}, "`n` has no effect"),
        ({"factor_scales": [2, 0]}, "factor_scale is 0"),
        ({"epsilons": [0.2, 1]}, "epsilon is 1"),
        ({"links": ["free", "fixed"]}, "link is 'fixed'"),
        ({"links": PUBLISHED}, "differs from the fit's own"),
        ({"hypothesis": "b[kind=z] > 0.5"}, "'z'"),
    ],
)
def test_bad_options_are_refused_before_any_fit(cells, options, message, monkeypatch):
    monkeypatch.setattr(module, "fitted_again", None)
    with pytest.raises(igm.InputError, match=message):
        igm.sensitivity(cells, **options)


def test_the_pooled_table_has_a_link_only_on_request():
    table = igm.sensitivity(COUNTS[0], N)
    assert table.index.tolist() == [
        (p, e) for p in ("uniform", "jeffreys") for e in (0.05, 0.1, 0.2)
    ]
    last = ["log_marginal_likelihood", "numerical_error", "bayes_factor", "design_effect"]
    assert [*table][:4] == ["estimate", "a", "a_lower", "a_upper"] and [*table][10:] == last

    table = igm.sensitivity(COUNTS[0], N, priors="uniform", epsilons=0.1, links=[PUBLISHED, STEEP])
    a, c = np.meshgrid(*[(np.arange(300) + 0.5) / 300] * 2, sparse=True)
    for link, label in ((PUBLISHED, "(-2.37, 9.06)"), (STEEP, "(-3, 11)")):
        grid = np.log(np.mean(np.exp(likelihood(COUNTS[0], a, c, link=link)) * 2 * (1 - a)))
        found = table["log_marginal_likelihood"]["uniform", 0.1, label]
        assert found == pytest.approx(grid, abs=0.005)


def test_a_pooled_fit_is_among_its_own_rows():
    prior = igm.BetaPrior(a=(2, 8))
    options = {"prior": prior, "epsilon": 0.15, "link": STEEP, "design_effect": 2, "level": 0.8}
    fit = igm.fit_bayes(COUNTS[0], N, method="exact", seed=1, **options)
    table = igm.sensitivity(fit)
    assert len(table) == 3 * 4
    assert table["b_lower"][str(prior), 0.15] == pytest.approx(fit.summary()["lower"]["b"])
    assert len(igm.sensitivity(igm.fit_mle(COUNTS[0], N, seed=1), epsilons=0.1)) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"links": ["free"]}, "free link needs several conditions"),
        ({"links": []}, "at least one"),
        ({"hypothesis": "b > 0.3"}, "`hypothesis` has no effect"),
        ({"factor_scales": [2]}, "`factor_scales` has no effect"),
    ],
)
def test_the_pooled_form_refuses_what_needs_a_formula(options, message):
    with pytest.raises(igm.InputError, match=message):
        igm.sensitivity(COUNTS[0], N, **options)


def test_another_model_is_refused():
    fit = igm.fit_multinomial(lambda x, y: [x, y, 1 - x - y], [8, 3, 4], domain="triangle", seed=1)
    with pytest.raises(igm.InputError, match="no epsilon or link"):
        igm.sensitivity(fit)

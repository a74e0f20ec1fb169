import numpy as np
import pytest
import twin
from helpers import cases, counts_of
from scipy import optimize, stats

import igmstan as igm

POOLED, HARD = cases("pooled_fits"), cases("hard_cases")
CORNERS = ("all_p_and_q", "all_p_and_not_q", "one_person")


def test_the_papers_numbers(fits):
    fit = fits["mle"]
    assert fit.summary()["estimate"][["a", "b"]].round(2).tolist() == [0.26, 0.31]
    assert (round(fit.g_squared, 2), fit.df, fit.warnings) == (4.29, 2, ())
    assert fit.p_value == pytest.approx(stats.chi2.sf(4.2868, 2), abs=1e-4)
    assert fit.aic == pytest.approx(4 + 2 * 15.57794, abs=1e-4)
    assert fit.bic == pytest.approx(2 * np.log(845) + 2 * 15.57794, abs=1e-4)


@pytest.mark.parametrize("case", POOLED)
def test_reference_maxima(case):
    row = POOLED[case]
    fit = igm.fit_mle(*counts_of(row), seed=1)
    assert fit.log_likelihood == pytest.approx(row.max_log_lik, abs=1e-3)
    expected = row[["mle_a", "mle_b", "mle_c"]].tolist()
    assert fit.summary()["estimate"].tolist() == pytest.approx(expected, abs=1e-3)
    assert (fit.edge is not None) == (case in CORNERS) == fit.summary()["sd"].isna().all()


@pytest.mark.parametrize("case", HARD)
def test_hard_maxima(case):
    row = HARD[case]
    fit = igm.fit_mle(*counts_of(row), epsilon=row.epsilon, seed=1)
    estimate, said = fit.summary()["estimate"], " ".join(fit.warnings)
    assert fit.log_likelihood == pytest.approx(row.max_log_lik, abs=1e-3)
    assert estimate["c"] == pytest.approx(row.mle_c, abs=1e-3, nan_ok=True)
    assert ("not identified" in said) == np.isnan(row.mle_c)
    assert ("not unique" in said) == np.isnan(row.mle_a)
    assert np.isnan(row.mle_a) or estimate["a"] == pytest.approx(row.mle_a, abs=1e-3)


def paper_log_lik(a, b):
    return twin.log_likelihood([754, 137, 522, 215], 845, a, (b - 0.9 * a) / (1 - a))


def test_standard_errors_come_from_the_hessian(paper, fits):
    at, steps = fits["mle"].summary()["estimate"].to_numpy()[:2], 1e-4 * np.eye(2)
    corners = [(1, 1, 1), (1, -1, -1), (-1, 1, -1), (-1, -1, 1)]
    hessian = [
        [sum(w * paper_log_lik(*(at + s * u + t * v)) for s, t, w in corners) / 4e-8 for v in steps]
        for u in steps
    ]
    expected = np.sqrt(np.diag(np.linalg.inv(-np.array(hessian))))
    wald = igm.fit_mle(paper, interval="wald", level=0.9, seed=1).summary().iloc[:2]
    assert wald["sd"].to_numpy() == pytest.approx(expected, rel=1e-3)
    assert wald["upper"].to_numpy() == pytest.approx(at + 1.644854 * expected, abs=1e-5)


def test_profile_ends_are_where_the_profile_crosses_the_threshold(fits):
    fit = fits["mle"]
    for end in fit.summary().loc["b", ["lower", "upper"]]:
        best = optimize.minimize_scalar(lambda a, b=end: -paper_log_lik(a, b), bounds=(0.2, 0.3))
        assert fit.log_likelihood + best.fun == pytest.approx(1.92073, abs=1e-3)


@pytest.mark.parametrize("n", [1, 5, 20, 100])
def test_no_grid_point_beats_the_maximum_or_escapes_its_intervals(n):
    random = np.random.default_rng(n)
    counts = random.binomial(n, random.beta(0.6, 0.6, (40, 4)))
    found = igm.fit_many(counts, n, estimator="mle")
    nodes = np.sin(np.linspace(0.003, np.pi / 2 - 0.003, 400)) ** 2
    a, c = (axis.ravel() for axis in np.meshgrid(nodes, nodes))
    theta = twin.probabilities(a, c)
    grid = counts @ np.log(theta).T + (n - counts) @ np.log1p(-theta).T
    grid += (stats.binom.logpmf(counts, n, 0.5) + n * np.log(2)).sum(axis=1, keepdims=True)
    assert (np.nanmax(grid, axis=1) <= found["log_likelihood"] + 1e-4).all()
    for values, (_, row) in zip(grid, found.iterrows(), strict=True):
        inside = values > row["log_likelihood"] - 1.92073
        for name, points in {"a": a, "b": 0.9 * a + c * (1 - a), "c": c}.items():
            assert -1e-4 < points[inside].min() - row[f"{name}_lower"] < 0.01
            assert -1e-4 < row[f"{name}_upper"] - points[inside].max() < 0.01


@pytest.mark.parametrize("interval", ["wald", "bootstrap"])
def test_an_edge_has_only_a_profile_interval(interval):
    with pytest.warns(igm.FitWarning, match="edge"):
        fit = igm.fit_mle([12, 4, 18, 1], 20, interval=interval, seed=1)
    assert (fit.edge, fit.settings["interval"], len(fit.notes)) == ("c = 0", "profile", 1)
    assert fit.summary().loc["c", "lower"] == 0 < fit.summary().loc["c", "upper"]


def test_the_bootstrap_agrees_with_theory_at_large_n(paper, fits):
    fit = igm.fit_mle(paper, interval="bootstrap", seed=1)
    ends = fit.summary()[["lower", "upper"]].to_numpy()
    assert ends == pytest.approx(fits["mle"].summary()[["lower", "upper"]].to_numpy(), abs=0.002)
    assert fit.bootstrap_p_value == pytest.approx(0.117, abs=0.025)
    assert igm.fit_mle([0, 0, 0, 0], 12, bootstrap=200, seed=1).bootstrap_p_value == 1 / 201


def test_misfit_is_flagged_at_no_more_than_its_level():
    random = np.random.default_rng(1)
    a, c = random.uniform(0.05, 0.95, (2, 1500))
    found = igm.fit_many(random.binomial(25, twin.probabilities(a, c)), 25, estimator="mle")
    assert (found["p_value"] < 0.01).mean() < 0.016
    with pytest.warns(igm.FitWarning, match="fits these data poorly"):
        igm.fit_mle([0, 0, 0, 0], 12, seed=1)


@pytest.mark.parametrize("estimator", [igm.fit_mle, igm.fit_bayes])
def test_several_conditions_are_pooled_and_it_says_so(example, estimator):
    with pytest.warns(igm.FitWarning, match="pooled.*heterogeneity.*they differ"):
        fit = estimator(example, seed=1)
    totals = estimator(example.counts.sum(axis=0), example.n.sum(), seed=1)
    assert fit.summary().equals(totals.summary())
    assert fit.predictive().shape == (4000, 24, 4)

import numpy as np
import pytest
from helpers import cases, counts_of
from hypothesis import given, settings, strategies as st
from scipy import stats

import igmstan as igm
from igmstan.inference import nuts

POOLED, HARD = cases("pooled_fits"), cases("hard_cases")


def peak_of(draws):
    """Of a kernel density, reflected at 0 and 1."""
    points = np.linspace(draws.min(), draws.max(), 200)
    density = stats.gaussian_kde(draws, 0.25)
    return points[(density(points) + density(-points) + density(2 - points)).argmax()]


def test_the_papers_numbers(fits):
    fit = fits["nuts"]
    found = fit.summary().loc[["a", "b"], ["estimate", "lower", "upper"]].round(2)
    assert found.to_numpy().tolist() == [[0.26, 0.24, 0.27], [0.31, 0.29, 0.33]]
    assert fit.draws().corr()["a"]["b"] == pytest.approx(0.875, abs=0.02)
    assert (fit.method, fit.warnings, fit.diagnostics.divergences) == ("nuts", (), 0)


@pytest.mark.parametrize("case", POOLED)
def test_reference_posteriors(case):
    row = POOLED[case]
    fit = igm.fit_bayes(*counts_of(row), seed=1)
    assert fit.method == "nuts" and fit.diagnostics.converged
    # The summary's own estimate is the quadrature's, so the chains' mode is found here.
    modes = {name: peak_of(draws.to_numpy()) for name, draws in fit.draws().items()}
    summary = fit.summary().assign(mode=modes)
    for name in "abc":
        for column, sds in {"mean": 0.2, "lower": 0.6, "upper": 0.6, "mode": 0.6}.items():
            if (key := f"{name}_{column}") in row:
                assert summary[column][name] == pytest.approx(row[key], abs=sds * row[f"{name}_sd"])


@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.parametrize("case", ["bimodal_deep", "epsilon_half"])
def test_chains_that_miss_a_mode_give_way_to_the_exact_posterior(case, seed):
    row = HARD[case]
    fit = igm.fit_bayes(*counts_of(row), epsilon=row.epsilon, seed=seed)
    assert fit.method == "exact" and "mode" in fit.notes[-1]
    assert fit.summary()["mean"]["a"] == pytest.approx(row.a_mean, abs=1e-3)


@pytest.mark.parametrize("prior", ["uniform", "jeffreys", igm.BetaPrior((3, 9), (2, 4))])
@settings(max_examples=4)
@given(n=st.integers(10, 300), a=st.floats(0.15, 0.7), c=st.floats(0.1, 0.7))
def test_nuts_agrees_with_quadrature(prior, n, a, c):
    data = igm.simulate(a, 0.9 * a + c * (1 - a), n, seed=n)
    nuts, exact = (igm.fit_bayes(data, prior=prior, method=m, seed=1) for m in ("nuts", "exact"))
    assert nuts.method == "nuts"
    error = (nuts.summary()["mean"] - exact.summary()["mean"]) / exact.summary()["sd"]
    assert (error.abs() < 4.5 / np.sqrt(nuts.summary()["ess_bulk"])).all()
    assert nuts.summary()["sd"].tolist() == pytest.approx(exact.summary()["sd"].tolist(), rel=0.15)


def test_seeds(paper, fits):
    assert igm.fit_bayes(paper, seed=1).draws().equals(fits["nuts"].draws())
    drawn = igm.fit_bayes(paper)
    assert not drawn.draws().equals(fits["nuts"].draws())
    assert igm.fit_bayes(paper, seed=drawn.seed).draws().equals(drawn.draws())


def test_the_papers_sampler_arguments(paper):
    fit = igm.fit_bayes(paper, chains=1, warmup=200, draws=1500, thin=2, seed=1)
    assert fit.draws().shape == (1500, 3) and fit.diagnostics.converged


def test_a_short_run_that_the_user_asked_for_warns(example):
    with pytest.warns(igm.ConvergenceWarning, match="ESS"):
        fit = igm.fit_hierarchical(example, draws=30, seed=1)
    assert not fit.diagnostics.converged and fit.diagnostics.reruns == 0
    with pytest.raises(igm.AccuracyError, match="withheld"):
        _ = fit.log_marginal_likelihood


def test_too_few_draws_are_made_up_by_a_rerun(example, monkeypatch):
    monkeypatch.setattr(nuts, "DEFAULT_DRAWS", 100)
    fit = igm.fit_hierarchical(example, seed=1)
    assert fit.diagnostics.converged and len(fit.notes) == fit.diagnostics.reruns > 0
    assert [a.sampling.draws for a in fit.diagnostics.attempts][:2] == [100, 300]


def test_divergences_bring_smaller_steps_at_most_twice(example, monkeypatch):
    sample = nuts.sample

    def diverging(*arguments):
        draws = sample(*arguments)
        draws["divergent__"][0, 0] = 1
        return draws

    monkeypatch.setattr(nuts, "sample", diverging)
    fit = igm.fit_hierarchical(example[:4], seed=1)
    assert fit.method == "importance" and "still had 1 divergent" in fit.notes[-1]
    assert [a.sampling.target_accept for a in fit.diagnostics.attempts] == [0.8, 0.95, 0.99]


def test_an_unidentified_parameter_is_flagged():
    with pytest.warns(igm.FitWarning, match="b and c weakly identified or not identified"):
        igm.fit_bayes([40, 0, 0, 0], 40, seed=1)

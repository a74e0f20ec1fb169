"""What is checked of chains, what a rerun changes, and what replaces chains that fail."""

import numpy as np
import pandas as pd
import pytest
import twin
from helpers import CARDS
from scipy import stats
from scipy.special import expit, logit, logsumexp, softmax

import igmstan as igm
from igmstan.backend.sampling import sample
from igmstan.inference import nuts
from igmstan.inference.nuts import Attempt, Request

DEFAULTS = Request(4, None, None, 1, None)


@pytest.fixture(scope="module")
def two_modes():
    """The last condition fits badly, in two distant ways."""
    rates = twin.probabilities(np.linspace(0.3, 0.97, 12), np.geomspace(0.02, 0.4, 12))
    table = pd.DataFrame([*np.round(30 * rates), [309, 400, 0, 100]], columns=CARDS)
    return igm.read_selections(table.assign(n=[30] * 12 + [400]))


def test_chains_that_miss_a_mode_give_way_to_the_right_posterior(two_modes, tmp_path):
    fit = igm.fit_hierarchical(two_modes, seed=1)
    assert fit.method == "importance" and fit.diagnostics.converged and "'13'" in fit.notes[0]

    # The twin's posterior, by weighting points that are spread evenly over a box that holds it.
    random, size = np.random.default_rng(1), 25_000
    low, high = np.array([[-0.9, -4.3, 0.4, 0], [2.2, -1.4, 2.6, 2.2]])
    x, y, sigma_a, sigma_c = (low + (high - low) * stats.qmc.Halton(4, seed=random).random(size)).T
    grid = twin.GridHierarchy(two_modes.counts, two_modes.n)
    grid.tables[-1] = np.exp(
        twin.log_likelihood(
            two_modes.counts[-1], 400, expit(grid.logits)[:, None], expit(grid.logits)
        )
        + 600
    )
    means = [np.broadcast_to(v[:, None], (size, 13)) for v in (x, y)]
    a0, c0 = expit(x), expit(y)
    log_mass = grid.log_lik(*means, sigma_a, sigma_c).sum(axis=1) - 600
    log_mass += np.log(2 * a0 * (1 - a0) ** 2 * c0 * (1 - c0))
    log_mass += stats.halfnorm.logpdf([sigma_a, sigma_c]).sum(axis=0)
    weights = softmax(log_mass)
    for name, values in {"a0": a0, "c0": c0, "sigma_a": sigma_a, "sigma_c": sigma_c}.items():
        mean, row = weights @ values, fit.summary().loc[name]
        assert row["mean"] == pytest.approx(mean, abs=0.1 * row["sd"])
        assert row["sd"] == pytest.approx(np.sqrt(weights @ (values - mean) ** 2), rel=0.08)
    evidence = logsumexp(log_mass) + np.log(np.prod(high - low) / size)
    assert fit.log_marginal_likelihood == pytest.approx(evidence, abs=0.1)

    # That condition's own a, averaged over populations from the twin's posterior.
    some = random.choice(size, 1500, p=weights)
    along_a, along_c = (
        stats.norm.pdf(grid.logits, m[some, None], np.maximum(s[some, None], 0.04))
        for m, s in ((x, sigma_a), (y, sigma_c))
    )
    mass = along_a * (along_c @ grid.tables[-1].T)
    mass = (mass / mass.sum(axis=1, keepdims=True)).mean(axis=0)
    found = logit(fit.to_arviz().posterior["a"].values[..., -1])
    assert (found > 0).mean() == pytest.approx(mass[grid.logits > 0].sum(), abs=0.02)
    assert np.median(found) == pytest.approx(grid.logits[(mass.cumsum() > 0.5).argmax()], abs=0.05)

    assert "importance sampling" in fit.methods()
    fit.save(tmp_path / "fit.nc")
    igm.write_report(igm.load_fit(tmp_path / "fit.nc"), tmp_path / "report.html")
    assert igm.fit_hierarchical(two_modes[::-1], seed=1).summary().equals(fit.summary())


def test_the_replacement_agrees_with_chains_that_work(example, fits, monkeypatch):
    monkeypatch.setattr(nuts.Chains, "lasting_failure", "They failed.")
    replaced, chains = (
        igm.fit_hierarchical(example, moderators="content", seed=1),
        fits["moderated"],
    )
    assert replaced.method == "importance" and replaced.diagnostics.ess_bulk > 2000
    for ours, theirs in (
        (f.summary() for f in (replaced, chains)),
        (f.conditions() for f in (replaced, chains)),
    ):
        gaps = (ours - theirs)[["mean", "sd"]].div(theirs["sd"], axis=0)
        assert (gaps.abs() < 0.12).all(axis=None)


def test_a_replacement_that_fails_too_is_a_warning(two_modes, monkeypatch):
    monkeypatch.setattr("igmstan.inference.regression.importance._LEAST_ESS", 10**6)
    monkeypatch.setattr("igmstan.inference.regression.importance._MOST_FOR_DRAWS", 8)
    with pytest.warns(igm.ConvergenceWarning, match="'13'.*did not converge either"):
        fit = igm.fit_hierarchical(two_modes, seed=1)
    assert fit.method == "nuts" and not fit.diagnostics.converged
    with pytest.warns(
        igm.ConvergenceWarning, match="^(same|a_differs|c_differs|both_differ): The chains"
    ):
        igm.compare_groups(two_modes.to_frame().assign(kind=[*"xy" * 6, "x"]), "kind", seed=1)


@pytest.mark.parametrize(
    ("column", "change", "problem"),
    [
        ("treedepth__", lambda depths: depths + 20, "100% of transitions at the tree depth limit"),
        ("energy__", lambda energy: np.sort(energy), "E-BFMI 0.00"),
    ],
)
def test_tree_depth_and_energy_are_checked(paper, monkeypatch, column, change, problem):
    def spoilt(*arguments):
        draws = sample(*arguments)
        return draws | {column: change(draws[column])}

    monkeypatch.setattr(nuts, "sample", spoilt)
    fit = igm.fit_bayes(paper, seed=1)
    assert problem in fit.notes[0] and fit.method == "exact"
    depths = [attempt.sampling.max_depth for attempt in fit.diagnostics.attempts]
    assert depths == ([10, 12, 14] if column == "treedepth__" else [10] * 3)


def test_e_bfmi_is_arvizs(fits):
    import arviz

    fit = fits["hierarchical"]
    expected = np.min(np.asarray(arviz.bfmi(fit.sampler_statistics["energy"])))
    assert fit.diagnostics.attempts[-1].e_bfmi == pytest.approx(expected, rel=0.01)


def test_a_short_warm_up_adapts_the_metric(paper):
    """The posterior's SDs are near 0.05, so steps under a unit metric stay about that short."""
    fit = igm.fit_bayes(paper, chains=6, warmup=100, seed=1)
    assert fit.diagnostics.reruns == 0 and np.median(fit.sampler_statistics["step_size"]) > 0.3


def test_a_rerun_keeps_a_long_warm_up_and_stays_within_memory():
    failed = Attempt(DEFAULTS.first(1000, "diag"), 0, 1.2, 50, 50)
    assert (DEFAULTS.after([failed], 10).warmup, DEFAULTS.after([failed], 10).draws) == (1000, 3000)
    assert 4 * DEFAULTS.after([failed], 40_000).draws * 40_000 * 8 <= 2e9

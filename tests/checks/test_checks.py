import itertools

import numpy as np
import pandas as pd
import pytest
import twin
from helpers import CARDS
from scipy import stats

import igmstan as igm


def test_a_model_that_fits_passes(fits):
    checks = igm.check_fit(fits["moderated"])
    assert checks.p_value > 0.05 and checks.misfitting == [] and checks.heterogeneity is None
    assert (checks.cards["p_value"] > 0.01).all()
    assert "cannot test" in repr(checks)


def test_a_planted_misfit_is_found_and_named(example):
    table = example.to_frame()
    table.loc[5, CARDS] = table["n"][5]
    with pytest.warns(igm.FitWarning, match="poorly.*worst: 'simulated_06'"):
        checks = igm.check_fit(igm.fit_hierarchical(table, seed=1))
    assert checks.misfitting == ["simulated_06"] and checks.p_value < 0.01


def test_the_check_of_a_maximum_allows_for_its_fitted_parameters():
    counts = np.array([754, 137, 522, 230])
    fit = igm.fit_mle(counts, 845, seed=1)
    checks = igm.check_fit(fit)
    assert checks.p_value == fit.p_value == pytest.approx(0.013, abs=0.001)
    assert checks.conditions["p_value"].tolist() == [fit.p_value]

    # A residual's variance lacks the share that the two parameters take up: the leverage.
    a, _, c = fit.summary()["estimate"]
    theta = twin.probabilities(a, c)
    sd = np.sqrt(845 * theta * (1 - theta))
    slopes = np.array([twin.probabilities(a + 1e-6, c), twin.probabilities(a, c + 1e-6)]) - theta
    leverage = (np.linalg.qr((slopes / sd).T)[0] ** 2).sum(axis=1)
    z = (counts - 845 * theta) / sd / np.sqrt(1 - leverage)
    assert checks.cards["p_value"].to_numpy() == pytest.approx(2 * stats.norm.sf(abs(z)), abs=0.02)


def test_heterogeneity_is_pearsons_test_at_large_n():
    counts = np.array([[410, 90, 300, 120], [395, 70, 310, 150], [420, 85, 280, 140]])
    found = igm.heterogeneity_test(counts, 500)
    tests = [stats.chi2_contingency(np.column_stack([k, 500 - k])) for k in counts.T]
    assert found.cards["chi_squared"].tolist() == pytest.approx([t.statistic for t in tests])
    assert found.p_value == pytest.approx(4 * min(t.pvalue for t in tests), abs=0.005)


@pytest.mark.parametrize("n", [[3] * 40, [1, 2, 5, 10, 200] * 3])
def test_heterogeneity_keeps_its_level_at_small_n(n):
    random = np.random.default_rng(1)
    tables = random.binomial(np.array(n)[:, None], [0.9, 0.15, 0.6, 0.25], (600, len(n), 4))
    assert 0.02 < np.mean([igm.heterogeneity_test(t, n).p_value < 0.05 for t in tables]) < 0.08


def test_independence_in_klauers_data(real_data):
    found = igm.independence_test(real_data / "klauer2007_patterns.csv", seed=1)
    expected = [139.155, 181.135, 150.749, 123.127]
    assert found.conditions["g_squared"].tolist() == pytest.approx(expected, abs=1e-3)
    assert found.p_value < 0.001 and found.df == 44


def test_the_pair_at_fault_is_named():
    trials = pd.DataFrame(np.random.default_rng(1).integers(2, size=(200, 4)), columns=CARDS)
    assert igm.independence_test(trials, seed=1).p_value > 0.05
    trials.loc[:119, "not_q"] = 1 - trials["q"]
    found = igm.independence_test(trials, seed=1)
    assert found.pairs.index[found.pairs["p_value"] < 0.05].tolist() == ["q and not_q"]
    assert "q and not_q (apart" in repr(found)


def test_independence_is_exact_for_four_people():
    trials = np.array([[1, 1, 1, 0], [1, 1, 0, 0], [0, 0, 1, 1], [0, 0, 0, 1]])

    def concentration(rows):
        return sum(k * np.log(k) for k in np.unique(rows, axis=0, return_counts=True)[1])

    trials[:, 2] = [1, 1, 0, 0]
    halves = set(itertools.permutations([0, 0, 1, 1]))
    every = [concentration(np.transpose(cards)) for cards in itertools.product(halves, repeat=4)]
    expected = np.mean(np.array(every) >= concentration(trials) - 1e-9)
    found = igm.independence_test(pd.DataFrame(trials, columns=CARDS), permutations=20_000, seed=1)
    assert found.p_value == pytest.approx(expected, abs=0.005)


def test_counts_alone_cannot_test_independence(paper):
    with pytest.raises(igm.InputError, match="cannot test"):
        igm.independence_test(paper)

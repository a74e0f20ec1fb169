import numpy as np
import pytest
import twin
from helpers import CARDS, reference
from scipy import stats

import igmstan as igm
from igmstan.models.information_gain import information_gain_model


@pytest.mark.parametrize("epsilon", [0.1, 0.01, 0.3])
def test_probabilities_and_gains_match_the_reference(epsilon):
    rows = reference("probabilities").query("epsilon == @epsilon")
    found = igm.selection_probabilities(rows.a, rows.b, epsilon)
    assert found == pytest.approx(rows[CARDS].to_numpy(), abs=1e-8)
    gains = rows[[f"gain_{card}" for card in CARDS]].to_numpy()
    assert igm.information_gain(rows.a, rows.b, epsilon) == pytest.approx(gains, abs=1e-8)


@pytest.mark.parametrize("epsilon", [0.1, 1e-6])
def test_the_table_is_accurate_out_to_the_corners(epsilon):
    random = np.random.default_rng(1)
    x, y = random.normal(0, np.repeat([3, 15, 50], 30), (2, 90)).clip(-120, 120)
    y[::2] = (x[::2] + random.normal(0, 3, 45)) * random.choice([-1, 1], 45)
    expected = np.array([twin.precise_log_odds(*p, epsilon) for p in zip(x, y, strict=True)], float)
    assert information_gain_model(epsilon).table.log_odds(x, y) == pytest.approx(
        expected, abs=2e-10
    )


def test_broadcasting_and_edges():
    assert igm.selection_probabilities([[0.1], [0.2]], [0.3, 0.4, 0.5]).shape == (2, 3, 4)
    assert igm.information_gain(0.2, 0.3).shape == (4,)
    on_edges = igm.selection_probabilities(0.5, [0.45, 0.95])
    assert on_edges == pytest.approx(twin.probabilities(0.5, np.array([0, 1])), abs=1e-9)


def test_simulate():
    data = igm.simulate(0.3, 0.41, [100_000, 200_000], seed=1)
    assert data.counts / data.n[:, None] == pytest.approx(
        twin.probabilities([0.3] * np.ones(2), 0.2), abs=0.005
    )
    drawn = igm.simulate(0.3, 0.41, 1000)
    again = igm.simulate(0.3, 0.41, 1000, seed=int(drawn.columns["seed"][0]))
    assert (drawn.counts == again.counts).all()


def test_prior_predictive():
    draws = igm.prior_predictive(50, prior=igm.BetaPrior((2, 8), (0.5, 3)), draws=20_000, seed=1)
    assert stats.kstest(draws.a, stats.beta(2, 8).cdf).pvalue > 0.01
    assert stats.kstest(draws.c, stats.beta(0.5, 3).cdf).pvalue > 0.01
    expected = twin.probabilities(draws.a.values, draws.c.values).mean(axis=0)
    assert draws.counts.mean("draw").values / 50 == pytest.approx(expected, abs=0.003)

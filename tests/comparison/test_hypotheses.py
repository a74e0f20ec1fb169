"""terms() and hypothesis(), against quadrature of the twin under the same prior."""

import numpy as np
import pandas as pd
import pytest
import twin
from helpers import CARDS, simulate_experiment
from scipy import stats
from scipy.special import expit, logit, logsumexp

import igmstan as igm

AXIS = np.linspace(-9, 9, 451) + 1e-3
STEP = AXIS[1] - AXIS[0]


def pair_prior(x, y, shape):
    """Of two cells' logits: their mean has the pooled prior, and their difference SD 1."""
    centre = expit((x + y) / 2)
    return stats.beta.pdf(centre, *shape) * centre * (1 - centre) * stats.norm.pdf(x - y)


class TwoCells:
    def __init__(self, counts, n):
        self.counts, self.n, grid = counts, n, (expit(AXIS)[:, None], expit(AXIS))
        self.first, self.second = (self.likelihood(k, *grid) for k in (0, 1))
        self.on_a, self.on_c = (
            pair_prior(AXIS[:, None], AXIS, s) * STEP**2 for s in ((1, 2), (1, 1))
        )

    def likelihood(self, cell, a, c):
        return np.exp(twin.log_likelihood(self.counts[cell], self.n, a, c))

    def evidence(self, on_a=None, on_c=None):
        on_a, on_c = (
            own if new is None else new for own, new in ((self.on_a, on_a), (self.on_c, on_c))
        )
        return (self.first * (on_a @ self.second @ on_c.T)).sum()

    @staticmethod
    def shared(prior):
        return np.diag(np.diag(prior) / np.diag(prior).sum())

    def equal_b(self, a_larger):
        """From prior draws of all but the second c, which equal b fixes."""
        random, size = np.random.default_rng(1), 3_000_000
        x, d = logit(random.beta(1, 2, size)), random.normal(size=size)
        a1, a2, y1 = expit(x + d / 2), expit(x - d / 2), random.logistic(size=size)
        b = 0.9 * a1 + expit(y1) * (1 - a1)
        c2 = (b - 0.9 * a2) / (1 - a2)
        kept = (c2 > 0) & (c2 < 1) & ((a1 > a2) | (not a_larger))
        a1, a2, y1, b, c2 = (v[kept] for v in (a1, a2, y1, b, c2))
        slope = (1 - a2) * c2 * (1 - c2) / (b * (1 - b))
        weights = pair_prior(y1, logit(c2), (1, 1)) / stats.logistic.pdf(y1) / slope
        both = self.likelihood(0, a1, expit(y1)) * self.likelihood(1, a2, c2)
        return np.nansum(weights * both) / weights.sum() / self.evidence()


@pytest.fixture(scope="module", params=["slight", "strong"])
def case(request):
    counts = {
        "slight": [[34, 7, 25, 9], [30, 9, 18, 15]],
        "strong": [[37, 4, 33, 4], [33, 9, 6, 33]],
    }
    table = pd.DataFrame(counts[request.param], columns=CARDS).assign(n=40, kind=["x", "y, [z]"])
    return igm.fit_regression(table, "kind", seed=1), TwoCells(table[CARDS].to_numpy(), 40)


def test_terms_agree_with_quadrature(case):
    fit, grid = case
    full, same_a, same_c = grid.evidence(), grid.shared(grid.on_a), grid.shared(grid.on_c)
    assert fit.log_marginal_likelihood == pytest.approx(np.log(full), abs=4 * fit.numerical_error)
    without = {None: (same_a, same_c), "a": (same_a, None), "c": (None, same_c)}
    for parameter, priors in without.items():
        row = fit.terms(parameter).loc["kind"]
        expected = np.log(full / grid.evidence(*priors))
        assert row["log_bayes_factor"] == pytest.approx(expected, abs=4 * row["numerical_error"])
        assert row["numerical_error"] < 0.04


def test_hypotheses_agree_with_quadrature(case):
    fit, grid = case
    full, (x, y) = grid.evidence(), ("[kind=x]", "[kind = 'y, [z]']")
    larger = np.tril(grid.on_a) - np.diag(np.diag(grid.on_a)) / 2
    expected = {
        f"a{x} > a{y}": 2 * grid.evidence(larger) / full,
        f"c{x} = c{y}": grid.evidence(None, grid.shared(grid.on_c)) / full,
        f"a{y} < a{x} and c{x} == c{y}": 2 * grid.evidence(larger, grid.shared(grid.on_c)) / full,
    }
    for text, factor in expected.items():
        found = fit.hypothesis(text)
        assert np.log(found.bayes_factor / factor) == pytest.approx(
            0, abs=4 * found.numerical_error
        ), text
    for relation in ("!=", ">"):
        found = fit.hypothesis(f"a{x} {relation} a{y}, b{x} = b{y}")
        assert np.log(found.bayes_factor / grid.equal_b(relation == ">")) == pytest.approx(
            0, abs=0.15
        )


@pytest.fixture(scope="module")
def ages():
    age = np.arange(20, 80, 10)
    a, c = 0.3, expit(-2 + (age - 45) / 25)
    table = igm.simulate(a, 0.9 * a + c * (1 - a), 150, seed=1).to_frame()
    table = table.assign(age=age, band=["low", "low", "mid", "mid", "top", "top"])
    return {
        name: igm.fit_regression(table, f"a ~ 1; c ~ {name}", seed=1) for name in ("age", "band")
    }


def test_chains_numbers_and_sums(ages):
    rises = ages["band"].hypothesis("b[band=low] < b[band=mid] < b[band=top]")
    assert rises.prior_probability == pytest.approx(1 / 6, abs=0.003) and rises.bayes_factor > 5.8
    assert ages["age"].hypothesis("b[age=60] > b[age=20.5]").bayes_factor == pytest.approx(
        2, abs=0.02
    )
    falls = ages["age"].hypothesis("b[age=60] < b[age=20]")
    assert falls.bayes_factor == 0 and falls.upper_bound < 0.01 and "below" in repr(falls)
    assert ages["age"].hypothesis("a < .5").prior_probability == pytest.approx(0.75, abs=0.003)
    gap = ages["band"].contrasts()["estimate"]["band", "low", "top", "b"]
    found = ages["band"].hypothesis(f"b[band=low] - b[band=top] > {gap:.6f}")
    assert found.posterior_probability == pytest.approx(0.5, abs=0.001)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("__import__('os').system('true') > 0", "has '__import__'"),
        ("b[band=low] > 2 * b[band=top]", "cannot be read from '\\* b"),
        ("b[band=low]", "not complete"),
        ("b[band=low] >", "not complete"),
        ("b[low] > b[top]", "where pairs such as"),
        ("b[band=high] > b[band=low]", "choose from 'low', 'mid', 'top'"),
        ("b[age=20] > b", "not one of this fit's predictors"),
        ("b[band=low, band=top] > b", "twice"),
        ("b[band=low] != b[band=top]", "restricts nothing"),
        ("b[band=low] > b[band=top] > b[band=low]", "impossible"),
        ("a[band=low] > a[band=top]", "impossible"),
        ("a[band=low] = a[band=top]", "always holds"),
        ("b[band=low] = b[band=top], c[band=low] = c[band=top]", "follows from"),
        ("b[band=low] - b[band=top] = 0", "single quantities"),
    ],
)
def test_a_bad_hypothesis_is_refused(ages, text, message):
    with pytest.raises(igm.InputError, match=message):
        ages["band"].hypothesis(text)


def test_evidence_with_crossed_effects_agrees_with_draws_from_the_prior():
    """With so few trials, the mean likelihood of prior draws is precise enough."""
    table = simulate_experiment(3, 4, np.random.default_rng(4))
    fit = igm.fit_regression(table, "(content | participant) + (1 | item)", design_effect=1, seed=1)
    random, size, half = np.random.default_rng(1), 400_000, np.tile([0.5**0.5, -(0.5**0.5)], 6)
    person, item = np.divmod(np.arange(12), 4)

    def rates(shape):
        spreads = np.abs(random.normal(size=(3, size, 1)))
        own, slope, items = (
            s * random.normal(size=(size, k)) for s, k in zip(spreads, (3, 3, 4), strict=True)
        )
        return expit(
            logit(random.beta(*shape, (size, 1)))
            + own[:, person]
            + slope[:, person] * half
            + items[:, item]
        )

    with np.errstate(all="ignore"):
        each = twin.log_likelihood(table[CARDS].to_numpy(), 1, rates((1, 2)), rates((1, 1))).sum(
            axis=1
        )
    log_coefficients = stats.binom.logpmf(fit.data.counts, 3, 0.5).sum() + 48 * np.log(2)
    expected = logsumexp(each[np.isfinite(each)]) - np.log(size) + log_coefficients
    assert fit.log_marginal_likelihood == pytest.approx(expected, abs=0.15)

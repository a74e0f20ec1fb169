import numpy as np
import pytest
import twin
from helpers import cases, counts_of
from scipy import integrate, stats
from scipy.special import expit, logit

import igmstan as igm
from igmstan.inference.two_parameter.exact import jeffreys_log_normaliser
from igmstan.models.information_gain import information_gain_model

POOLED, HARD = cases("pooled_fits"), cases("hard_cases")


def exact(counts, n, **options):
    return igm.fit_bayes(counts, n, method="exact", seed=1, **options)


@pytest.mark.parametrize("case", POOLED)
def test_reference_posteriors(case):
    row = POOLED[case]
    fit = exact(*counts_of(row))
    summary = fit.summary().rename(columns={"estimate": "mode"})
    for name in "abc":
        tolerance = min(0.02 * row[f"{name}_sd"], 1e-3)
        for column in summary.columns.drop(["mode"] if name == "b" else []):
            assert summary[column][name] == pytest.approx(row[f"{name}_{column}"], abs=tolerance)
    assert fit.log_marginal_likelihood == pytest.approx(row.log_marginal, abs=1e-4)
    assert 0 < fit.numerical_error < 1e-3
    assert fit.joint_mode() == pytest.approx((row.mle_a, row.mle_b), abs=1e-3)
    jeffreys = exact(*counts_of(row), prior="jeffreys")
    assert jeffreys.log_marginal_likelihood == pytest.approx(row.log_marginal_jeffreys, abs=1e-3)


@pytest.mark.parametrize("case", HARD)
def test_hard_posteriors(case):
    row = HARD[case]
    fit = exact(*counts_of(row), epsilon=row.epsilon)
    found = [*fit.summary().loc["a", ["mean", "lower", "upper"]], fit.summary()["mean"]["b"]]
    assert found == pytest.approx(
        row[["a_mean", "a_lower", "a_upper", "b_mean"]].tolist(), abs=1e-4
    )
    assert fit.log_marginal_likelihood == pytest.approx(row.log_marginal, abs=1e-3)
    assert any("several modes" in text for text in fit.warnings) == (case == "bimodal_deep")


def assert_agrees(fit, grid):
    assert fit.log_marginal_likelihood == pytest.approx(grid.log_marginal, abs=1e-3)
    for name, row in fit.summary().iterrows():
        expected = [grid.mean(name), *grid.quantiles(name, [0.025, 0.975])]
        tolerance = min(0.02 * grid.sd(name), 1e-3)
        assert row[["mean", "lower", "upper"]].tolist() == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("n", [10**4, 10**7])
@pytest.mark.parametrize(
    "rates", [(0.89, 0.16, 0.62, 0.25), (0.5, 0.5, 0.5, 0.5), (0.6, 0.2, 0.9, 0.05)]
)
def test_large_samples_in_the_interior_and_on_an_edge(n, rates):
    counts = np.round(np.array(rates) * n).astype(int)
    fit = exact(counts, n)
    mean, sd = fit.summary()["mean"], fit.summary()["sd"]
    box = [(max(mean[k] - 9 * sd[k], 0), mean[k] + 14 * sd[k]) for k in "ac"]
    assert_agrees(fit, twin.GridPosterior(counts, n, *box))


def test_a_corner_scales_with_n_as_its_ridge_does():
    """At n = 10^7 the ridge is a thousand times longer than it is wide, near a = 1e-8."""
    n, counts = 10**7, [10**7, 0, 10**7, 0]
    fit = exact(counts, n)

    def log_posterior(x, offset):
        odds = np.array(twin.precise_log_odds(x, x + offset, 0.1), float)
        return np.dot(counts, odds) - n * np.log1p(np.exp(odds)).sum() + np.log(2) + 2 * x + offset

    def across(x):
        """Laplace's method, which is exact to 1/n across the ridge."""
        offset = -2.3026
        for _ in range(2):
            left, middle, right = (log_posterior(x, offset + h) for h in (-1e-3, 0, 1e-3))
            bend = (left - 2 * middle + right) / 1e-6
            offset -= (right - left) / 2e-3 / bend
        return middle + 0.5 * np.log(2 * np.pi / -bend)

    x = np.arange(-26, -12, 0.25)
    log_mass = np.array([across(value) for value in x])
    mass = np.exp(log_mass - log_mass.max())
    assert fit.log_marginal_likelihood == pytest.approx(
        log_mass.max() + np.log(mass.sum() / 4), abs=1e-3
    )
    assert fit.summary()["mean"]["a"] == pytest.approx(mass @ expit(x) / mass.sum(), rel=0.01)


def test_a_beta_prior():
    def log_prior(a, c):
        return stats.beta.logpdf(a, 4, 16) + stats.beta.logpdf(c, 2, 3)

    fit = exact([22, 4, 15, 6], 25, prior=igm.BetaPrior((4, 16), (2, 3)))
    assert_agrees(fit, twin.GridPosterior([22, 4, 15, 6], 25, log_prior=log_prior, size=1000))


@pytest.mark.parametrize("prior", ["jeffreys", igm.BetaPrior(c=(0.5, 1))])
def test_an_unbounded_prior_gives_medians(prior):
    fit = exact([22, 4, 15, 6], 25, prior=prior, draws=20_000)
    assert "medians" in fit.notes[0]
    assert fit.summary()["estimate"].tolist() == pytest.approx(
        fit.draws().median().tolist(), abs=1e-3
    )
    with pytest.raises(igm.InputError, match="unbounded"):
        fit.joint_mode()


@pytest.mark.parametrize("shapes", [(1, 0.4), (0.1, 0.1), (5, 0.1)])
@pytest.mark.parametrize(("counts", "n"), [([22, 4, 15, 6], 25), ([0, 3, 0, 1], 3)])
def test_a_prior_that_piles_up_at_a_equal_to_1(shapes, counts, n):
    edges = np.concatenate([[0], expit(np.arange(-9, 13, 0.01)), [1]])
    a, c = (edges[1:] + edges[:-1])[:, None] / 2, (np.arange(500) + 0.5) / 500
    mass = np.diff(stats.beta.cdf(edges, *shapes))[:, None] * np.exp(
        twin.log_likelihood(counts, n, a, c)
    )
    b, fit = 0.9 * a + c * (1 - a), exact(counts, n, prior=igm.BetaPrior(shapes))
    for end, level in {"lower": 0.025, "estimate": 0.5, "upper": 0.975}.items():
        below, above = (mass[b < fit.summary()[end]["b"] + gap].sum() for gap in (-1e-3, 1e-3))
        assert below < level * mass.sum() < above


def test_jeffreys_normaliser():
    assert np.exp(jeffreys_log_normaliser(information_gain_model())) == pytest.approx(
        9.40290, abs=1e-4
    )


def test_draws_are_independent_and_follow_the_posterior():
    draws = exact([22, 4, 15, 6], 25, draws=50_000).draws()
    grid, levels = twin.GridPosterior([22, 4, 15, 6], 25), np.linspace(0.01, 0.99, 50)
    for name in "abc":
        below = (draws[name].to_numpy() < grid.quantiles(name, levels)[:, None]).mean(axis=1)
        assert below == pytest.approx(levels, abs=0.004)
        assert draws[name].std() == pytest.approx(grid.sd(name), rel=0.006)
        assert abs(draws[name].autocorr()) < 0.01


@pytest.mark.parametrize(("counts", "n"), [([22, 4, 15, 6], 25), ([309, 400, 0, 100], 400)])
def test_regions_hold_their_level(counts, n):
    fit, grid = exact(counts, n), twin.GridPosterior(counts, n, size=900)
    held = grid.mass > 1e-10
    for level, region in fit.regions().items():
        inside = region.contains(grid.values("a")[held], grid.b[held])
        assert grid.mass[held][inside].sum() == pytest.approx(level, abs=0.003)
        assert np.median(fit.density(*np.vstack(region.outlines).T)) == pytest.approx(
            region.density, rel=0.02
        )
    assert not region.contains(0.9, 0.1)


def test_the_density_integrates_to_one(fits):
    a, b = np.meshgrid(np.linspace(0.2, 0.32, 200), np.linspace(0.25, 0.37, 200))
    total = integrate.trapezoid(integrate.trapezoid(fits["exact"].density(a, b), a[0]), b[:, 0])
    assert total == pytest.approx(1, abs=1e-4)
    assert fits["exact"].correlation == pytest.approx(0.875, abs=5e-4)


@pytest.mark.parametrize("estimator", ["mle", "bayes"])
def test_fit_many_gives_each_row_its_own_fit(estimator):
    random = np.random.default_rng(1)
    n = np.round(10 ** random.uniform(0, 5, 300)).astype(int)
    counts = random.binomial(
        n[:, None], twin.probabilities(*expit(random.normal(logit(0.3), 1, (2, 300))))
    )
    table = igm.fit_many(np.vstack([counts, counts[:1]]), np.append(n, n[0]), estimator=estimator)
    assert table.iloc[-1].equals(table.iloc[0].rename("301"))
    for row in range(0, 300, 25):
        one = (igm.fit_mle if estimator == "mle" else exact)(counts[row], n[row]).summary()
        found = table.iloc[row][["b", "b_lower", "b_upper"]].tolist()
        assert found == pytest.approx(one.loc["b"].iloc[:3].tolist(), abs=1e-8, nan_ok=True)

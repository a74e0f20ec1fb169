import numpy as np
import pandas as pd
import pytest
import twin
from helpers import CARDS, cases
from hypothesis import given, settings, strategies as st
from scipy import stats
from scipy.special import betaln, logsumexp

import igmstan as igm

GROUPS = cases("group_log_marginals")
HYPOTHESES = ["same", "a_differs", "c_differs", "both_differ"]
LEE = [8, 3, 4, 1]


def groups(counts, n):
    return pd.DataFrame(counts, columns=CARDS).assign(n=n, group=list("xyz")[: len(counts)])


def blood(first, second):
    rest = 1 - first - second
    return [first * (first + 2 * rest), second * (second + 2 * rest), 2 * first * second, rest**2]


@pytest.mark.parametrize("case", GROUPS)
def test_reference_group_evidence(case):
    row = GROUPS[case]
    table = igm.compare_groups(
        groups([row.counts_1.split(), row.counts_2.split()], [row.n_1, row.n_2]), by="group"
    )
    expected = row[HYPOTHESES].to_numpy(float)
    assert table.index.tolist() == HYPOTHESES
    assert table["log_marginal_likelihood"].to_numpy() == pytest.approx(expected, abs=1e-3)
    assert table["bayes_factor"].to_numpy() == pytest.approx(
        np.exp(expected - expected[0]), rel=1e-3
    )
    assert table["posterior_probability"].to_numpy() == pytest.approx(
        np.exp(expected - logsumexp(expected)), abs=1e-3
    )


@pytest.mark.parametrize("scale", [1, 40])
def test_three_groups_that_meet_far_in_their_tails(scale):
    counts, n = scale * np.array([[22, 4, 15, 6], [20, 3, 6, 18], [14, 9, 10, 11]]), 25 * scale
    grids = [twin.GridPosterior(k, n) for k in counts]
    log_prior_a, log_step = np.log(2 - 2 * grids[0].a), -np.log(700)
    shared_c = sum(logsumexp(g.log_lik + log_prior_a, axis=0) + log_step for g in grids)
    shared_a = sum(logsumexp(g.log_lik, axis=1) + log_step for g in grids) + log_prior_a[:, 0]
    expected = [logsumexp(shared) + log_step for shared in (shared_c, shared_a)]
    found = igm.compare_groups(groups(counts, n), "group")["log_marginal_likelihood"]
    assert found[["a_differs", "c_differs"]].tolist() == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("prior", ["uniform", "jeffreys"])
def test_one_person_beside_a_huge_group_learns_the_shared_parameter(prior):
    """The second group's evidence is then its likelihood at the first group's (a, c)."""
    huge = np.round(9e6 * twin.probabilities(0.3, 0.2))
    table = igm.compare_groups(groups([huge, [1, 0, 1, 0]], [9e6, 1]), "group", prior=prior)
    alone = igm.fit_bayes(huge, 9e6, method="exact", prior=prior, seed=1).log_marginal_likelihood
    a = np.sin((np.arange(4000) + 0.5) / 4000 * np.pi / 2) ** 2
    log_prior = twin.log_jeffreys(a, 0.2, 1e-8) if prior == "jeffreys" else np.log(1 - a)
    weights = np.exp(log_prior) * np.sqrt(a * (1 - a))
    expected = np.log(
        weights @ np.exp(twin.log_likelihood([1, 0, 1, 0], 1, a, 0.2)) / weights.sum()
    )
    assert table["log_marginal_likelihood"]["a_differs"] - alone == pytest.approx(
        expected, abs=2e-3
    )


def test_group_differences():
    counts = [[22, 4, 15, 6], [20, 3, 6, 18]]
    found = igm.group_differences(groups(counts, 25), "group", seed=1).loc["x", "y"]
    random, draws = np.random.default_rng(1), []
    for k in counts:
        grid = twin.GridPosterior(k, 25)
        draws.append(grid.b.ravel()[random.choice(grid.mass.size, 200_000, p=grid.mass.ravel())])
    expected = np.quantile(draws[0] - draws[1], [0.5, 0.025, 0.975])
    assert found.loc["b"].iloc[:3].tolist() == pytest.approx(expected, abs=0.003)


@pytest.mark.parametrize("compare", [igm.compare_groups, igm.group_differences])
def test_a_comparison_warns_of_a_group_that_the_model_cannot_fit(compare):
    with pytest.warns(igm.FitWarning, match=r"poorly \(p < 0.01 in 'y'\)"):
        compare(groups([[22, 4, 15, 6], [2, 1, 3, 2]], 25), "group", seed=1)


def test_groups_of_several_conditions_are_not_pooled(example):
    table = igm.compare_groups(example, "content", seed=1)
    assert table["prior"].str.startswith("hierarchical").all()
    assert table["posterior_probability"].idxmax() == "c_differs"


def test_an_estimate_that_does_not_converge_is_withheld(example, monkeypatch):
    monkeypatch.setattr("igmstan.inference.regression.importance._WORST_ERROR", 1e-6)
    with pytest.warns(igm.ConvergenceWarning, match="withheld"):
        table = igm.compare_groups(example[:4], "content", seed=1)
    assert table[["log_marginal_likelihood", "posterior_probability"]].isna().all(axis=None)


def test_bayes_factors(paper, fits):
    jeffreys = igm.fit_bayes(paper, prior="jeffreys", method="exact", seed=1)
    assert igm.bayes_factor(fits["nuts"], jeffreys).log == pytest.approx(
        -23.25636 + 22.72416, abs=1e-3
    )
    saturated = stats.betabinom.logpmf(paper.counts[0], 845, 1, 1).sum()
    assert float(igm.bayes_factor(fits["exact"], "saturated")) == pytest.approx(
        np.exp(-23.25636 - saturated), rel=1e-3
    )
    with pytest.raises(igm.InputError, match="different data"):
        igm.bayes_factor(fits["exact"], igm.fit_bayes([22, 4, 15, 6], 25, method="exact", seed=1))
    with pytest.raises(igm.InputError, match="no marginal likelihood"):
        igm.bayes_factor(fits["mle"], fits["exact"])


def test_sensitivity():
    table = igm.sensitivity([22, 4, 15, 6], 25, epsilons=[0.1, 1e-6])["log_marginal_likelihood"]
    found = [table["uniform", 0.1], table["uniform", 1e-6], table["jeffreys", 0.1]]
    assert found == pytest.approx([-10.64854, -10.9476, -10.13057], abs=1e-3)


def test_priors_from_moments_and_fits(fits):
    rarity = igm.BetaPrior.from_moments(a=(0.2, 0.1))
    assert stats.beta.stats(*rarity.a) == pytest.approx((0.2, 0.01)) and rarity.c == (1, 1)
    earlier = stats.beta(*igm.BetaPrior.from_fit(fits["exact"]).a)
    assert (earlier.mean(), earlier.std()) == pytest.approx((0.25773, 0.00842), abs=1e-5)
    new = fits["hierarchical"].new_condition(10)
    wide = stats.beta(*igm.BetaPrior.from_fit(fits["hierarchical"]).c)
    assert (wide.mean(), wide.std()) == pytest.approx(
        (new.c.values.mean(), new.c.values.std()), abs=0.01
    )
    with pytest.raises(igm.InputError, match="edge"):
        igm.BetaPrior.from_fit(igm.fit_mle([12, 4, 18, 1], 20, seed=1))


@pytest.mark.parametrize(
    ("prior", "expected"), [("uniform", (-6.19146, -6.58327)), ("jeffreys", (-6.82958, -6.82958))]
)
def test_lees_marginal_likelihoods(prior, expected):
    models = (lambda x, y: blood(x, (1 - x) * y), lambda x, y: blood(x * y, x * (1 - y)))
    found = [igm.fit_multinomial(m, LEE, prior=prior).log_marginal_likelihood for m in models]
    assert found == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("prior", "mode", "mean"),
    [("haldane", (0.5113, 0.2305), (0.4942, 0.2423)), ("uniform", (0.5, 0.25), (0.4858, 0.2589))],
)
def test_lees_true_model(prior, mode, mean):
    fit = igm.fit_multinomial(blood, LEE, prior=prior, domain="triangle")
    assert fit.joint_mode() == pytest.approx(mode, abs=1e-4)
    assert fit.summary()["mean"].tolist() == pytest.approx(mean, abs=1e-4)
    assert fit.draws(seed=1).mean().tolist() == pytest.approx(mean, abs=0.005)


@settings(max_examples=8)
@given(counts=st.lists(st.integers(0, 300), min_size=3, max_size=3), power=st.floats(1, 3))
def test_jeffreys_evidence_is_unchanged_by_reparameterisation(counts, power):
    """For the saturated trinomial it is also known: Dirichlet(1/2)."""
    expected = (
        stats.dirichlet_multinomial.logpmf(counts, [0.5] * 3, sum(counts)) if sum(counts) else 0
    )
    models = {
        "triangle": lambda x, y: [x, y, 1 - x - y],
        "square": lambda x, y: [x**power, (1 - x**power) * y**2, (1 - x**power) * (1 - y**2)],
    }
    for domain, cells in models.items():
        fit = igm.fit_multinomial(cells, counts, prior="jeffreys", domain=domain)
        assert fit.log_marginal_likelihood == pytest.approx(expected, abs=1e-3)


def test_improper_priors_and_broken_models_are_refused(paper):
    with pytest.raises(igm.InputError, match="improper"):
        igm.fit_bayes(paper, prior="haldane")
    haldane = igm.fit_multinomial(blood, LEE, prior="haldane", domain="triangle")
    with pytest.raises(igm.InputError, match="improper"):
        igm.bayes_factor(haldane, haldane)
    with pytest.raises(igm.InputError, match="posterior is improper"):
        igm.fit_multinomial(blood, [8, 0, 0, 1], prior="haldane", domain="triangle")
    with pytest.raises(igm.InputError, match="triangle"):
        igm.fit_multinomial(blood, LEE)
    with pytest.raises(igm.InputError, match="identify"):
        igm.fit_multinomial(lambda x, y: [x * y, 1 - x * y], [3, 4], prior="jeffreys")


def test_a_posterior_that_cannot_be_resolved_gives_no_answer(monkeypatch):
    monkeypatch.setattr("igmstan.inference.two_parameter.quadrature.lattice._MOST_BLOCKS", 5000)

    def jumping(x, y):
        rate = np.where(x + y < 0.8, 0.2, 0.7)
        return [rate, 1 - rate]

    with pytest.raises(igm.AccuracyError):
        igm.fit_multinomial(jumping, [30, 10])


def test_tiny_cells_keep_their_size():
    """The first parameter's posterior is Beta(41, 301), where its cell is near 1e-37."""

    def cells(x, y):
        rare = x**40 * (1 - x) ** 300
        return [rare, (1 - rare) * y, (1 - rare) * (1 - y)]

    fit = igm.fit_multinomial(cells, [1, 3, 5])
    assert fit.summary()["mean"].tolist() == pytest.approx([41 / 342, 0.4], abs=1e-4)
    expected = betaln(41, 301) + betaln(4, 6) + np.log(9 * 56)
    assert fit.log_marginal_likelihood == pytest.approx(expected, abs=1e-3)


def test_an_impossible_cell():
    def cells(x, y):
        return [x, (1 - x) * y, (1 - x) * (1 - y), 0]

    with pytest.raises(igm.InputError, match=r"Cell 4 has a count of 1.* 0 everywhere"):
        igm.fit_multinomial(cells, [3, 4, 5, 1])
    assert igm.fit_multinomial(cells, [3, 4, 5, 0]).joint_mode() == pytest.approx(
        (0.25, 4 / 9), abs=1e-4
    )


@pytest.mark.parametrize("scale", [1, 100_000])
@pytest.mark.parametrize("counts", [[0, 4, 5], [4, 0, 5], [4, 5, 0], [1, 4, 5]])
def test_a_joint_mode_exists_only_where_the_density_is_bounded(counts, scale):
    """The posterior is Dirichlet(counts + 1/2)."""
    counts = scale * np.array(counts)
    options = {"counts": counts, "domain": "triangle"}
    jeffreys, uniform = (
        igm.fit_multinomial(lambda x, y: [x, y, 1 - x - y], prior=prior, **options)
        for prior in ("jeffreys", "uniform")
    )
    assert uniform.joint_mode() == pytest.approx(counts[:2] / counts.sum(), abs=1e-3)
    if counts.all():
        expected = (counts[:2] - 0.5) / (counts.sum() - 1.5)
        assert jeffreys.joint_mode() == pytest.approx(expected, abs=1e-4)
    else:
        with pytest.raises(igm.InputError, match="unbounded"):
            jeffreys.joint_mode()


def test_the_loo_table_is_ours_and_unrounded(fits):
    named = {"plain": fits["hierarchical"], "content": fits["moderated"]}
    table = igm.compare_loo(named)
    assert list(table) == ["rank", "elpd", "p", "elpd_diff", "weight", "se", "dse", "warning"]
    best, other = (named[name].loo() for name in ("content", "plain"))
    assert table.loc["plain", ["rank", "elpd", "se", "elpd_diff"]].tolist() == pytest.approx(
        [1, other.elpd, np.sqrt(24) * other.elpd_i.values.std(), best.elpd - other.elpd]
    )
    assert table["weight"].sum() == pytest.approx(1) and table["weight"]["content"] > 0.9

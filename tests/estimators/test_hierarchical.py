import numpy as np
import pandas as pd
import pytest
import twin
from helpers import CARDS, reference, simulate_population
from scipy import stats
from scipy.special import expit, logit, logsumexp

import igmstan as igm
from igmstan.estimators.choice import make_estimator
from igmstan.inference.two_parameter.integrated import Likelihood


def ragni(real_data, content):
    data = igm.read_selections(real_data / "ragni2018_counts.csv")
    return data if content == "all" else data[data.columns["content"] == content]


@pytest.mark.parametrize("content", ["abstract", "deontic", "all"])
def test_reference_fits(real_data, content):
    summary = igm.fit_hierarchical(ragni(real_data, content), seed=1).summary()
    for _, row in reference("hierarchical_fits").query(f"data == 'ragni2018_{content}'").iterrows():
        ours = summary.loc[row.parameter]
        error = np.hypot(ours["sd"] / np.sqrt(min(ours["ess_bulk"], 4000)), row.mcse_mean)
        assert ours["mean"] == pytest.approx(row["mean"], abs=4 * error)
        ends = [row.lower, row.upper]
        assert [ours["lower"], ours["upper"]] == pytest.approx(ends, abs=0.3 * row.sd)


@pytest.mark.slow
@pytest.mark.parametrize("content", ["abstract", "deontic", "all"])
def test_real_data_converge_on_ten_seeds(real_data, content):
    for seed in range(1, 11):
        checks = igm.fit_hierarchical(ragni(real_data, content), seed=seed).diagnostics
        assert checks.converged and checks.divergences == 0


@pytest.mark.parametrize(
    ("n", "sigmas"),
    [
        ([25] * 2, (0.45, 0.6)),
        ([30] * 30, (0.001, 0.001)),
        ([30] * 30, (2, 2)),
        ([1] * 60, (0.45, 0.6)),
        (np.geomspace(1, 10**6, 20).astype(int), (0.45, 0.6)),
    ],
)
def test_awkward_designs_converge(n, sigmas):
    table = simulate_population(n, logit(0.24), logit(0.09), sigmas, np.random.default_rng(1))
    fit = igm.fit_hierarchical(table, level=0.999, seed=1)
    assert fit.diagnostics.converged
    assert fit.summary().lower["a0"] < 0.24 < fit.summary().upper["a0"]


@pytest.mark.slow
def test_many_conditions_give_the_same_posterior_with_longer_steps():
    table = simulate_population([40] * 500, -1.1, -2.3, (0.45, 0.6), np.random.default_rng(1))
    default, careful = (igm.fit_hierarchical(table, target_accept=t, seed=1) for t in (None, 0.9))
    assert default.settings["target_accept"] == 0.65 and default.diagnostics.converged
    columns = ["lower", "upper", "sd", "mean"]
    gaps = (default.summary() - careful.summary())[columns].div(careful.summary()["sd"], axis=0)
    assert (gaps.abs() < 0.25).all(axis=None)


@pytest.fixture(scope="module")
def small():
    table = simulate_population(
        [15, 20, 25, 30], -1, [-2, -2, -1, -1], (0.3, 0.3), np.random.default_rng(3)
    )
    return igm.read_selections(table.assign(group=list("xxyy")))


@pytest.mark.parametrize("hypothesis", ["same", "c_differs"])
def test_posterior_and_evidence_against_sampling_from_the_prior(small, hypothesis):
    random, size = np.random.default_rng(1), 60_000
    a0, c0 = random.beta(1, 2, size), random.random(size)
    sigma_a, sigma_c = np.abs(random.normal(size=(2, size)))
    gap = random.normal(size=size) * (hypothesis == "c_differs")
    mean_a = logit(a0)[:, None] + np.zeros(4)
    mean_c = logit(c0)[:, None] + gap[:, None] * [0.5, 0.5, -0.5, -0.5]
    log_lik = (
        twin.GridHierarchy(small.counts, small.n).log_lik(mean_a, mean_c, sigma_a, sigma_c).sum(1)
    )
    weights = np.exp(log_lik - logsumexp(log_lik))

    moderators = {"moderators": "group", "moderated": "c"} if hypothesis == "c_differs" else {}
    fit = igm.fit_hierarchical(small, seed=1, **moderators)
    assert fit.log_marginal_likelihood == pytest.approx(logsumexp(log_lik) - np.log(size), abs=0.1)
    assert fit.numerical_error < 0.03
    truths = {"a0": a0, "c0": c0, "sigma_a": sigma_a, "sigma_c": sigma_c}
    truths |= {"beta_c[group=x]": gap / 2} if moderators else {}
    for name, values in truths.items():
        row = fit.summary().loc[name]
        assert row["mean"] == pytest.approx(weights @ values, abs=0.15 * row["sd"])
    compared = igm.compare_groups(small, "group", seed=2)["log_marginal_likelihood"]
    assert compared[hypothesis] == pytest.approx(fit.log_marginal_likelihood, abs=0.1)


def test_each_conditions_integral_at_wide_and_vanishing_spreads(small):
    random = np.random.default_rng(1)
    mean_a, mean_c = random.normal(-1.2, 0.25, (2, 200, 1))
    sigmas = np.exp(random.uniform(np.log(0.05), 0.3, (2, 200)))
    sigmas[:, :20] = 1e-8
    prior = make_estimator("hierarchical", {}).prior(small)
    population = prior.unpacked(np.hstack([mean_a, mean_c, np.log(sigmas.T)]))
    found = Likelihood(small, np.ones((4, 1)), 1).integrated(population)
    expected = twin.GridHierarchy(small.counts, small.n).log_lik(
        mean_a + np.zeros(4), mean_c + np.zeros(4), *sigmas
    )
    expected[:20] = twin.log_likelihood(
        small.counts, small.n[:, None], expit(mean_a[:20]), expit(mean_c[:20])
    )
    likely = expected > expected.max(axis=0) - 8
    assert found[likely] == pytest.approx(expected[likely], abs=1e-3)
    assert found == pytest.approx(expected, abs=0.1)


def test_loo_against_true_refits(example):
    data = example[:8]
    loo = igm.fit_hierarchical(data, seed=2).loo()
    assert float(loo.pareto_k.max()) < 0.7
    refits = []
    for left_out in range(8):
        draws = igm.fit_hierarchical(data[np.arange(8) != left_out], seed=1).draws()
        means = (logit(draws[[name]].to_numpy()) for name in ("a0", "c0"))
        grid = twin.GridHierarchy(data.counts[[left_out]], data.n[[left_out]])
        log_lik = grid.log_lik(*means, draws.sigma_a.to_numpy(), draws.sigma_c.to_numpy())
        refits.append(logsumexp(log_lik) - np.log(len(draws)))
    assert loo.elpd_i.values == pytest.approx(refits, abs=0.15)


def test_loo_and_bayes_factors_prefer_a_true_moderator(fits, example):
    plain, moderated = fits["hierarchical"], fits["moderated"]
    assert igm.compare_loo({"plain": plain, "content": moderated}).index[0] == "content"
    assert igm.bayes_factor(moderated, plain).log > 5
    with pytest.raises(igm.InputError, match="different data"):
        igm.compare_loo({"plain": plain, "paper": fits["nuts"]})


def test_vanishing_spreads_give_the_pooled_evidence(small):
    tight = igm.fit_hierarchical(small, sigma_scale=0.001, seed=1)
    factor = igm.bayes_factor(tight, igm.fit_bayes(small, method="exact", seed=1))
    assert factor.log == pytest.approx(0, abs=0.06)


def test_conditions_keep_the_users_labels_and_order():
    table = pd.DataFrame(
        np.round(5000 * twin.probabilities(np.array([0.5, 0.2, 0.35]), 0.2)), columns=CARDS
    ).assign(n=5000, condition=["007", "NA", "NA"])
    found = igm.fit_hierarchical(table, seed=1).conditions().xs("a", level="parameter")
    assert found.index.tolist() == ["007", "NA (row 2)", "NA (row 3)"]
    assert found["estimate"].tolist() == pytest.approx([0.5, 0.2, 0.35], abs=0.003)


def test_row_order_changes_nothing_and_level_order_only_the_noise(example, fits):
    fit = fits["moderated"]
    reordered = igm.fit_hierarchical(example[::-1], moderators="content", seed=1)
    assert reordered.summary().sort_index().equals(fit.summary().sort_index())
    assert reordered.conditions().sort_index().equals(fit.conditions().sort_index())

    table = example.to_frame().assign(kind=np.tile(["x", "y", "z"], 8))
    swapped = table.assign(kind=table["kind"].map({"x": "z", "y": "y", "z": "x"}))
    first, second = (
        igm.fit_hierarchical(t, moderators="kind", seed=1).levels() for t in (table, swapped)
    )
    found, expected = second.loc["kind", "z"], first.loc["kind", "x"]
    assert ((found["mean"] - expected["mean"]).abs() < 0.1 * expected["sd"]).all()


def moderated_study(seed):
    """Three levels and a numeric moderator, with effects drawn from their priors."""
    random = np.random.default_rng(seed)
    level, age = np.arange(18) % 3, random.normal(40, 12, 18)
    departures = random.normal(0, 0.5**0.5, (2, 3))
    departures -= departures.mean(axis=1, keepdims=True)
    slopes = random.normal(0, 0.5, 2)
    z = (age - age.mean()) / age.std(ddof=1)
    means = np.array([[-0.9], [-1.5]]) + departures[:, level] + slopes[:, None] * z
    table = simulate_population([60] * 18, *means, (0.3, 0.4), random)
    truths = {f"beta_{k}[age]": slope for k, slope in zip("ac", slopes, strict=True)}
    truths |= {f"beta_{k}[kind=x]": d[0] for k, d in zip("ac", departures, strict=True)}
    fit = igm.fit_hierarchical(
        table.assign(kind=np.array(list("xyz"))[level], age=age),
        moderators=["kind", "age"],
        level=0.9,
        seed=1,
    )
    return fit, pd.Series(truths)


def test_moderator_effects_are_recovered():
    fit, truths = moderated_study(1)
    summary = fit.summary().loc[truths.index]
    assert ((summary["mean"] - truths).abs() < 3 * summary["sd"]).all() and summary[
        "sd"
    ].max() < 0.3

    draws = fit.draws()
    at = {k: expit(logit(draws.a0) + draws[f"beta_a[kind={k}]"]) for k in "xy"}
    assert fit.levels().loc[("kind", "x", "a"), "mean"] == pytest.approx(at["x"].mean())
    contrast = fit.contrasts().loc[("kind", "x", "y", "a"), "estimate"]
    assert contrast == pytest.approx((at["x"] - at["y"]).median())


@pytest.mark.slow
def test_moderator_intervals_cover_at_their_level():
    covered = []
    for seed in range(100):
        fit, truths = moderated_study(seed)
        summary = fit.summary().loc[truths.index]
        covered += list((summary["lower"] < truths) & (truths < summary["upper"]))
    print(f"90% intervals covered {np.mean(covered):.3f} of {len(covered)}")
    assert stats.binomtest(int(sum(covered)), len(covered), 0.9).pvalue > 0.01


def test_a_new_condition(fits):
    fit = fits["moderated"]
    new, draws = fit.new_condition(50, moderators={"content": "deontic"}), fit.draws()
    mean = logit(draws.c0) + draws["beta_c[content=deontic]"]
    assert stats.kstest((logit(new.c.values) - mean) / draws.sigma_c, "norm").pvalue > 0.01
    expected = 50 * twin.probabilities(new.a.values, new.c.values).mean(axis=0)
    assert new.counts.mean("draw").values == pytest.approx(expected, abs=0.25)
    for moderators in ({}, {"content": "other"}):
        with pytest.raises(igm.InputError, match="content"):
            fit.new_condition(50, moderators=moderators)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (1, "in every condition"),
        (["old", "new", "Old"] * 8, "both 'old' and 'Old'"),
        (np.tile([3, 5], 12), "collinear with 'content'"),
        ([np.nan, *range(23)], "Row 1.*missing"),
        ([f"x{i}" for i in range(24)], "24 distinct values"),
    ],
)
def test_unusable_moderators_are_refused(example, values, message):
    with pytest.raises(igm.InputError, match=message):
        igm.fit_hierarchical(
            example.to_frame().assign(extra=values), moderators=["content", "extra"]
        )


def test_a_spreads_estimate_is_its_median_and_settings_are_whole(example):
    table = simulate_population([30] * 30, -1, -2, (0.001, 0.001), np.random.default_rng(1))
    options = {"moderators": ["code"], "factors": ["code"], "moderated": ["c"]}
    fit = igm.fit_hierarchical(table.assign(code=[1, 2, 3] * 10), seed=1, **options)
    for name in ("sigma_a", "sigma_c"):
        assert fit.summary()["estimate"][name] == pytest.approx(fit.draws()[name].median())
    assert options.items() <= fit.settings.items()


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2, 3])
def test_one_person_in_each_of_500_conditions(seed):
    table = simulate_population([1] * 500, -1.1, -2.3, (0.45, 0.6), np.random.default_rng(seed))
    fit = igm.fit_hierarchical(table, level=0.999, seed=1)
    assert fit.diagnostics.converged and fit.diagnostics.attempts[0].divergences < 10
    assert fit.summary().lower["a0"] < expit(-1.1) < fit.summary().upper["a0"]

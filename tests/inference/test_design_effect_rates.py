"""Coverage and false positives, simulated from people who are not four coins.

`pytest tests/inference/test_design_effect_rates.py -m "" -n 0 -s` prints the figures of the manual.
"""

import numpy as np
import pandas as pd
import pytest
import twin
from helpers import BITS, CARDS, PATTERNS, STUDIES, simulate_trials, with_rates
from scipy.stats import binom

import igmstan as igm

TRUTHS = [(0.26, 0.1), (0.3, 0.35)]
# Invented: p and not-p are seldom chosen together, and not-p goes with not-q.
INVENTED = np.exp(2.2 * BITS[:, 1] * BITS[:, 3] - 1.5 * BITS[:, 0] * BITS[:, 1])
SPREADS = [(0, 0), (0.5, 0.8), (1, 1.2)]


def studies(associations, a, c, n, size, random):
    """A row of patterns for each study, whose card rates are exactly the model's."""
    cells = [with_rates(row, twin.probabilities(a, c)) for row in np.atleast_2d(associations)]
    patterns = random.multinomial(n, np.resize(cells, (size, 16)))
    return igm.read_selections(
        pd.DataFrame(patterns, columns=PATTERNS), layout="patterns", keep_totals=True
    )


def coverage(table, a, c):
    truths = {"a": a, "b": 0.9 * a + c * (1 - a)}
    return [
        ((table[f"{k}_lower"] <= v) & (v <= table[f"{k}_upper"])).mean() for k, v in truths.items()
    ]


@pytest.mark.parametrize("estimator", ["bayes", "mle"])
def test_the_papers_likelihood_covers_too_little_and_the_default_enough(estimator):
    data = studies(INVENTED, 0.26, 0.1, 300, 1500, np.random.default_rng(1))
    default, papers = (igm.fit_many(data, estimator=estimator, design_effect=d) for d in (None, 1))
    assert min(coverage(papers, 0.26, 0.1)) < 0.92
    assert all(0.935 <= share <= 0.99 for share in coverage(default, 0.26, 0.1))
    assert (default["p_value"] < 0.01).mean() <= 0.015


@pytest.mark.slow
@pytest.mark.parametrize("n", [40, 300])
@pytest.mark.parametrize("source", ["klauer", "ragni"])
def test_coverage_under_real_associations(real_data, source, n):
    name = {"klauer": "klauer2007_all.csv", "ragni": "ragni2018_studies.csv"}[source]
    real = igm.read_selections(real_data / name)
    if source == "ragni":
        real = real[(real.columns["content"] == "deontic").to_numpy()]
    for a, c in TRUTHS:
        # A pattern that nobody in a small study gave is not impossible.
        data = studies(real.patterns + 0.25, a, c, n, 4000, np.random.default_rng(1))
        for estimator in ("bayes", "mle"):
            shares, papers = (
                coverage(igm.fit_many(data, estimator=estimator, design_effect=d), a, c)
                for d in (None, 1)
            )
            print(source, n, (a, c), estimator, np.round(shares, 3), "paper's", np.round(papers, 3))
            assert all(0.92 <= share <= 0.99 for share in shares)


def null_rates(sizes, trials, sigmas, replicates, **options):
    """The shares of differences in a and b that exclude 0, and of Bayes factors above 10."""
    random, excluded, decisive = np.random.default_rng(1), [], []
    for _ in range(replicates):
        group = np.repeat(["x", "y"], sizes)
        table = simulate_trials(sum(sizes), np.repeat(trials, sizes), sigmas, random)
        data = igm.read_selections(table.assign(condition=group[table["participant"]]))
        found = igm.group_differences(data, "condition", seed=1, **options)
        excluded.append((found["lower"] > 0) | (found["upper"] < 0))
        decisive.append(igm.compare_groups(data, "condition", **options)["bayes_factor"].max() > 10)
    return np.mean(excluded, axis=0), np.mean(decisive)


def test_repeated_trials_do_not_make_up_a_difference():
    default, papers = (
        null_rates([30, 30], [8, 8], (1, 1.2), 30, design_effect=d) for d in (None, 1)
    )
    assert default[0].max() <= 0.14 and papers[0].min() > 0.2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sizes", "trials", "sigmas"),
    [
        *(([45, 45], [8, 8], sigmas) for sigmas in SPREADS),
        ([6, 6], [8, 8], (1, 1.2)),
        ([300, 12], [1, 8], (1, 1.2)),
    ],
)
def test_false_positives_with_repeated_trials(sizes, trials, sigmas):
    excluded, decisive = null_rates(sizes, trials, sigmas, 400)
    print(sizes, trials, sigmas, "exclude zero", excluded, "Bayes factor above 10", decisive)
    assert excluded.max() <= 0.07 and decisive <= 0.02


@pytest.mark.parametrize("trials", [1, 8])
def test_intervals_hardly_grow_without_dependence(trials):
    table = simulate_trials(100 * 200, trials, (0, 0), np.random.default_rng(1))
    data = igm.read_selections(table.assign(condition=table["participant"] // 100))
    default, papers = (igm.fit_many(data, design_effect=d) for d in (None, 1))
    for name in "ab":
        widths = [fits[f"{name}_upper"] - fits[f"{name}_lower"] for fits in (default, papers)]
        print(trials, name, "grows by", (widths[0] / widths[1]).mean())
        assert 1 < (widths[0] / widths[1]).mean() <= 1.1


def repeating_themselves(people, random):
    """Each gives one answer four times, and chooses cards independently at the model's rates."""
    once = simulate_trials(people, 1, (0, 0), random)
    return once.loc[once.index.repeat(4)].reset_index(drop=True)


def test_the_tests_of_assumptions_keep_their_level_with_repeated_trials():
    random, rejected = np.random.default_rng(1), []
    for _ in range(150):
        table = repeating_themselves(60, random)
        data = igm.read_selections(table.assign(condition=table["participant"] % 3))
        tests = [
            igm.heterogeneity_test(data),
            igm.independence_test(data, permutations=200, seed=1),
            igm.fit_mle(data, seed=1),
            igm.heterogeneity_test(data, design_effect=1),
            igm.fit_mle(data, design_effect=1, seed=1),
        ]
        rejected.append([test.p_value < 0.05 for test in tests])
    rates = np.mean(rejected, axis=0)
    assert rates[:3].max() <= 0.08 and rates[3:].min() > 0.3


@pytest.mark.slow
def test_the_bootstrap_and_the_predictive_check_keep_their_level():
    random, results = np.random.default_rng(1), []
    for _ in range(300):
        data = igm.read_selections(repeating_themselves(60, random))
        fit = igm.fit_mle(data, interval="bootstrap", bootstrap=400, seed=1)
        checks = igm.check_fit(igm.fit_bayes(data, method="exact", draws=250, seed=1))
        lower, upper = fit.summary().loc["a", ["lower", "upper"]]
        results.append(
            [not lower < 0.26 < upper, fit.bootstrap_p_value < 0.05, checks.p_value < 0.05]
        )
    print("misses, bootstrap rejections, predictive rejections", np.mean(results, axis=0))
    assert np.mean(results, axis=0).max() <= 0.08


@pytest.mark.slow
@pytest.mark.parametrize(("people", "trials"), [(5, 16), (20, 8), (40, 1)])
def test_bootstrap_intervals_cover_with_few_people(people, trials):
    random = np.random.default_rng(1)
    # What a pooled fit estimates is the model's nearest point to the population's mean rates.
    truth = igm.fit_mle(simulate_trials(200_000, 1, (0.5, 0.8), random)[CARDS], seed=1).summary()
    covered = []
    for _ in range(300):
        table = simulate_trials(people, trials, (0.5, 0.8), random)
        found = igm.fit_mle(table, interval="bootstrap", bootstrap=300, seed=1).summary()
        covered.append(truth["estimate"].between(found["lower"], found["upper"])[:2])
    print(people, trials, "bootstrap coverage", np.mean(covered, axis=0))
    assert np.mean(covered, axis=0).min() >= 0.92


def crossed_with_items(sizes, trials, random):
    """Two groups answer eight items, and each pair of a group and an item is a condition."""
    table = simulate_trials(sum(sizes), np.repeat(trials, sizes), (1, 1.2), random)
    group = np.where(table["participant"] < sizes[0], "x", "y")
    return igm.read_selections(
        table.assign(group=group, item=table.index % 8), by=["group", "item"]
    )


@pytest.mark.slow
def test_a_hierarchical_contrast_when_people_answer_in_several_conditions():
    random, excluded = np.random.default_rng(1), []
    for _ in range(STUDIES // 2):
        found = igm.group_differences(crossed_with_items([30, 30], [8, 8], random), "group", seed=1)
        excluded.append((found["lower"] > 0) | (found["upper"] < 0))
    print("exclude zero", np.mean(excluded, axis=0))
    assert np.sum(excluded, axis=0).max() <= binom.ppf(0.95, len(excluded), 0.05)


def test_the_samplers_coordinates_do_not_run_away_when_most_people_answer_once():
    """Chains that start at spreads of 40 never move. The true ones are 0, 0, 1 and 1.2."""
    random, formula = np.random.default_rng(1), "group + (1 | condition) + (1 | participant)"
    for data in [crossed_with_items([20, 800], [8, 1], random) for _ in range(7)][3:]:
        spreads = np.exp(np.array(igm.stan_data(data, formula=formula)["log_spread"])[:, 0])
        assert 0.01 < spreads.min() < spreads.max() < 2

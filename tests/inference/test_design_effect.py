"""Who answered, and the design effect in every interface."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import twin
from helpers import BITS, CARDS, IGMSTAN, PATTERNS, run, simulate_trials, with_rates

import igmstan as igm

PAPER = np.array([754, 137, 522, 215])


@pytest.fixture(scope="module")
def table():
    """60 people in two groups, who answer four items twice."""
    trials = simulate_trials(60, 8, (1, 1.2), np.random.default_rng(1))
    return trials.assign(
        group=np.where(trials["participant"] < 30, "x", "y"), item=trials.index % 4
    )


def test_the_estimate_is_the_largest_eigenvalue():
    theta = twin.probabilities(0.3, 0.2)
    cells = with_rates(np.exp(BITS[:, 0] * BITS[:, 2] + 2 * BITS[:, 1] * BITS[:, 3]), theta)
    slopes = np.array([twin.probabilities(0.3 + 1e-6, 0.2), twin.probabilities(0.3, 0.2 + 1e-6)])
    g = ((slopes - theta) / (theta * (1 - theta))).T
    h, j = (
        g.T @ v @ g for v in (np.diag(theta * (1 - theta)), np.cov(BITS.T, aweights=cells, ddof=0))
    )
    expected = np.linalg.eigvals(np.linalg.solve(h, j)).max()
    fit = igm.fit_mle(pd.DataFrame([np.round(10**5 * cells)], columns=PATTERNS), seed=1)
    assert expected > 1.2 and fit.design_effect == pytest.approx(expected, rel=0.01)


def test_saying_the_same_thing_again_adds_nothing():
    once = simulate_trials(400, 1, (0, 0), np.random.default_rng(1))
    single, fivefold = (igm.fit_mle(pd.concat([once] * times), seed=1) for times in (1, 5))
    assert fivefold.design_effect == pytest.approx(5 * single.design_effect, rel=0.05)
    assert fivefold.summary().to_numpy() == pytest.approx(single.summary().to_numpy(), rel=0.03)


def test_real_data_have_the_known_design_effects(real_data):
    for name in ("klauer2007_all", "bauder2020", "delidata_trials"):
        assert igm.fit_many(real_data / f"{name}.csv")["design_effect"].between(1.25, 1.9).all()
    result = run(*IGMSTAN, "fit", real_data / "delidata_trials.csv", "--seed", 1)
    assert "1,952 participants" in result.stdout and "Design effect 1.54: estim" in result.stdout


@pytest.mark.parametrize(
    ("estimator", "options"),
    [(igm.fit_mle, {}), (igm.fit_bayes, {"method": "exact"}), (igm.fit_bayes, {})],
)
def test_a_given_design_effect_divides_the_counts(estimator, options):
    plain = estimator(PAPER, 845, seed=1, **options)
    divided = estimator(3 * PAPER, 3 * 845, design_effect=3, seed=1, **options)
    assert (plain.design_effect, divided.design_effect) == (1, 3)
    assert "Design effect 3: as given" in repr(divided)
    assert getattr(divided, "method", None) == getattr(plain, "method", None)
    tolerance = 0.002 if getattr(plain, "method", None) == "nuts" else 1e-9
    assert divided.summary().iloc[:, :4].to_numpy() == pytest.approx(
        plain.summary().iloc[:, :4].to_numpy(), abs=tolerance
    )
    for name in ("g_squared", "p_value", "log_marginal_likelihood"):
        assert divided.statistics().get(name) == pytest.approx(plain.statistics().get(name))
    variances = [fit.predictive().var("draw").values for fit in (divided, plain)]
    assert variances[0] / variances[1] == pytest.approx(9, rel=0.12)


def test_it_divides_them_in_hierarchical_fits_and_comparisons(example, fits):
    tripled = replace(example, counts=3 * example.counts, n=3 * example.n)
    divided, plain = igm.fit_hierarchical(tripled, design_effect=3, seed=1), fits["hierarchical"]
    gaps = (divided.summary() - plain.summary()).div(plain.summary()["sd"], axis=0)
    assert (gaps[["mean", "sd"]].abs() < 0.12).all(axis=None)
    assert divided.log_marginal_likelihood == pytest.approx(plain.log_marginal_likelihood, abs=0.12)
    assert divided.loo().elpd == pytest.approx(plain.loo().elpd, abs=0.5)
    for compare in (igm.compare_groups, igm.group_differences):
        found = compare(tripled[:2], "content", design_effect=3, seed=1).select_dtypes("number")
        expected = compare(example[:2], "content", seed=1).select_dtypes("number")
        assert found.iloc[:, :4].to_numpy() == pytest.approx(expected.iloc[:, :4].to_numpy())
    found = igm.sensitivity(3 * PAPER, 3 * 845, design_effect=3)["log_marginal_likelihood"]
    assert found["uniform", 0.1] == pytest.approx(-23.25636, abs=1e-3)


def test_a_design_effect_of_1_is_the_fit_of_the_counts(table):
    by_item = igm.read_selections(table, by="item")
    # Nobody is in two of these, so they get no participant effect.
    apart = igm.read_selections(table.assign(condition=table["participant"] % 10))
    for estimator in (igm.fit_mle, igm.fit_bayes, igm.fit_hierarchical):
        data = apart if estimator is igm.fit_hierarchical else by_item
        papers = estimator(data, design_effect=1, seed=1).summary()
        assert papers.equals(estimator(data.counts, data.n, seed=1).summary())
        # A population's mean owes part of its SD to the spread, so a condition's own is compared.
        wider, plain = (estimator(data, design_effect=d, seed=1) for d in (None, 1))
        tables = [getattr(fit, "conditions", fit.summary)() for fit in (wider, plain)]
        assert tables[0]["sd"].iloc[0] > 1.1 * tables[1]["sd"].iloc[0]


def test_people_and_trials_are_counted_apart(table, tmp_path):
    fit = igm.fit_bayes(table, method="exact", seed=1)
    assert "60 participants, 480 trials" in repr(fit) and "and trials go together" in repr(fit)
    methods = fit.methods()
    assert "60 participants, who gave 480 trials" in methods
    assert f"design effect of {fit.design_effect:.3g}" in methods
    mle = igm.fit_mle(table, seed=1)
    assert mle.bic == pytest.approx(2 * np.log(60) - 2 * mle.log_likelihood)

    table.rename(columns={"participant": "who"}).to_csv(tmp_path / "t.csv", index=False)
    named, unnamed = (
        json.loads(run(*IGMSTAN, "fit", tmp_path / "t.csv", "--json", *options).stdout)
        for options in (["--participant", "who"], ["--design-effect", 2])
    )
    assert (named["participants"], named["trials"]) == (60, 480)
    assert (named["design_effect"], unnamed["design_effect"]) == (fit.design_effect, 2)


@pytest.mark.parametrize(
    "name", ["Subject", "subject_nr", "Participant ID", "PROLIFIC_PID", "subj_idx", "id"]
)
def test_the_usual_names_are_found(table, name):
    renamed = table.rename(columns={"participant": name})
    assert igm.read_selections(renamed).people == 60
    assert igm.read_selections(renamed, participant=False).people == 480


def test_which_column_names_people(table):
    assert igm.read_selections(table.assign(id=table.index)).people == 60
    assert igm.read_selections(table.assign(subject=table["participant"] + 7)).people == 60
    with pytest.raises(igm.InputError, match=r"'participant' and 'subject'.*option `participant`"):
        igm.read_selections(table.assign(subject="maths"))
    with pytest.raises(igm.InputError, match="Row 3: participant is missing"):
        igm.read_selections(table.assign(participant=table["participant"].mask(table.index == 2)))

    with pytest.raises(igm.InputError, match=r"'subject' and 'id'.*participant=False"):
        igm.read_selections(table.rename(columns={"participant": "id", "group": "subject"}))
    assert "`participant`" in repr(
        igm.read_selections(table.rename(columns={"participant": "who"}))
    )
    each = table.groupby("participant")[CARDS].sum().assign(n=8)
    assert "do not keep who answered" in repr(igm.read_selections(each))

    restarting = table.assign(participant=table["participant"] % 30)
    assert "starts again" in repr(igm.read_selections(restarting))
    assert igm.read_selections(restarting, participant=["group", "participant"]).people == 60
    numbered = pd.DataFrame([[5] * 16] * 2, columns=PATTERNS).assign(id=[1, 2])
    assert igm.read_selections(numbered).people == 160


def test_every_layout_gives_the_same_people(table):
    trials = table[["participant", *CARDS]]
    frequencies = trials.value_counts().reset_index()
    answer = pd.Categorical(trials[CARDS].astype(str).sum(axis=1), PATTERNS)
    patterns = pd.crosstab(trials["participant"], answer, dropna=False)
    read = [
        igm.read_selections(trials.sample(frac=1, random_state=1)),
        igm.read_selections(frequencies, layout="frequencies"),
        igm.read_selections(patterns, keep_totals=True).pooled(),
    ]
    assert {data.fingerprint for data in read} == {igm.read_selections(trials).fingerprint}


def test_pooling_and_subsetting_keep_people_and_patterns(table):
    data = igm.read_selections(table, by=["group", "item"])
    assert data.to_frame()[["people", "n"]].to_numpy().tolist() == [[30, 60]] * 8
    assert data.pooled().fingerprint == igm.read_selections(table).fingerprint
    part, rows = data[[5, 4]], table.query("group == 'y' and item < 2")
    assert (part.people, part.trials) == (30, 120)
    assert part.fingerprint == igm.read_selections(rows[::-1], by="item").fingerprint

    shuffled = table.assign(participant=table["participant"].sample(frac=1, random_state=1).values)
    whole = igm.read_selections(table)
    others = [igm.read_selections(shuffled), replace(whole, participants=None)]
    others.append(replace(others[1], patterns=None))
    assert len({data.fingerprint for data in [whole, *others]}) == 4


def test_a_condition_that_is_one_person_has_that_persons_effect_already(table):
    people = igm.read_selections(table, by="participant")
    assert igm.stan_data(people)["design_effect"] < 1.3
    assert igm.stan_data(people.pooled())["design_effect"] > 3
    assert (
        igm.stan_data(igm.read_selections(table, by=["participant", "item"]))["design_effect"] > 3
    )


def test_a_small_group_with_many_trials_sets_the_shared_value(table):
    singles = simulate_trials(2000, 1, (1, 1.2), np.random.default_rng(2))
    singles = singles.assign(participant=singles.index + 100, group="z", item=singles.index % 100)
    few, everyone = (
        igm.read_selections(t, by=["group", "item"]) for t in (table, pd.concat([table, singles]))
    )
    assert igm.stan_data(everyone)["design_effect"] >= 0.99 * igm.stan_data(few)["design_effect"]
    fit = igm.fit_hierarchical(few, seed=1)
    assert "sigma_a[participant]" in fit.summary().index and fit.design_effect < 1.5


def test_the_check_of_a_pooled_fit_sees_conditions_that_differ_within_people(table):
    changed = table.assign(q=table["q"].where(table["item"] > 0, table["p"]))
    data = igm.read_selections(changed, by="item")
    for fit in (igm.fit_mle(data, seed=1), igm.fit_bayes(data, method="exact", seed=1)):
        checks = igm.check_fit(fit)
        assert checks.p_value <= 2 * checks.heterogeneity.p_value < 0.05


def test_bayes_factors_and_loo_use_one_design_effect(table):
    people = igm.read_selections(table, by="participant")[:30]
    pooled, apart = igm.fit_bayes(people, seed=1), igm.fit_hierarchical(people, seed=1)
    assert pooled.design_effect > 1.3 * apart.design_effect
    alike = igm.fit_bayes(people, design_effect=apart.design_effect, method="exact", seed=1)
    assert igm.bayes_factor(apart, pooled) == igm.bayes_factor(apart, alike)
    tables = [igm.compare_loo({"apart": apart, "pooled": fit}) for fit in (pooled, alike)]
    assert tables[0].equals(tables[1])
    for compare in (igm.bayes_factor, lambda *fits: igm.compare_loo(dict(enumerate(fits)))):
        with pytest.raises(igm.InputError, match="different design effects"):
            compare(pooled, alike)


@pytest.mark.parametrize("estimator", ["mle", "bayes"])
def test_every_pooled_path_finds_the_same_design_effect(table, estimator, tmp_path):
    table = table.assign(dataset=table["group"], condition=table["item"])
    options = {"estimator": estimator, "seed": 1, "workers": 1}
    igm.run_batch(table, tmp_path / "together", **options)
    igm.run_batch(table, tmp_path / "singly", save_fits=True, **options)
    tables = [igm.collect_batch(tmp_path / name) for name in ("together", "singly")]
    tables.append(igm.fit_many(igm.read_selections(table, by="group"), estimator=estimator))
    saved = igm.load_fit(tmp_path / "singly" / tables[1]["file"][1])
    alone = igm.fit_mle(table[table["group"] == "y"], seed=1)
    assert saved.data.fingerprint == alone.data.fingerprint and saved.data.people == 30
    for found in tables:
        assert found["design_effect"].iloc[1] == pytest.approx(alone.design_effect)
        assert found["b_upper"].iloc[1] == pytest.approx(saved.summary()["upper"]["b"])

    table.loc[[300, 400], "participant"] = table.loc[[400, 300], "participant"].to_numpy()
    with pytest.raises(igm.InputError, match="the data of 'y' have changed"):
        igm.run_batch(table, tmp_path / "together", **options)


def test_a_folder_may_mix_counts_patterns_and_trials(table, tmp_path):
    (source := tmp_path / "in").mkdir()
    igm.read_selections(table).to_frame().to_csv(source / "1.csv", index=False)
    (source / "2.csv").write_text("not,data\n1,2\n")
    table.drop(columns="participant").to_csv(source / "3.csv", index=False)
    table.to_csv(source / "4.csv", index=False)
    igm.run_batch(source, tmp_path / "out", seed=1)
    expected = [igm.fit_mle(source / f"{number}.csv").design_effect for number in (3, 4)]
    found = igm.collect_batch(tmp_path / "out")["design_effect"].tolist()
    assert found == pytest.approx([1, np.nan, *expected], nan_ok=True)


def test_a_plan_can_allow_for_a_design_effect():
    groups = {"a": [0.26, 0.33], "b": [0.31, 0.45], "replicates": 300, "seed": 1}
    plain = igm.design_study(n=80, **groups).summary()
    doubled = igm.design_study(n=160, design_effect=2, **groups).summary()
    assert doubled["a_width"][160] == pytest.approx(plain["a_width"][80], rel=0.03)
    assert doubled["decisive"][160] == pytest.approx(plain["decisive"][80], abs=0.12)

"""Regression fits, against reference values and the twin."""

import pickle

import numpy as np
import pandas as pd
import pytest
import twin
from helpers import CARDS, reference, simulate_experiment
from scipy.special import comb, expit, logit, logsumexp, softmax

import igmstan as igm
from igmstan.comparison.evidence import _under_one_design_effect

WITHIN = "age * content + (1 | participant)"


@pytest.fixture(scope="module")
def within():
    return igm.fit_regression(igm.load_dataset("simulated_within"), WITHIN, design_effect=1, seed=1)


def assert_matches(fit, formula):
    rows = reference("regression_fits").query("formula == @formula").set_index("quantity")
    summary, contrasts = fit.summary(), fit.contrasts("content")
    ess = summary["ess_bulk"].min()
    for quantity, row in rows.iterrows():
        if "minus" not in quantity:
            found = summary.loc[quantity]
        else:
            own = (
                fit.contrasts("content", at={"age": "adult"}) if "adult" in quantity else contrasts
            )
            found = own.loc["abstract", "deontic", quantity[0]].rename({"estimate": "mean"})
        # A contrast's estimate is its median, which its skew moves a little.
        skew = 0.03 * row["sd"] * ("minus" in quantity)
        error = np.hypot(row["mcse"], row["sd"] / np.sqrt(min(ess, 4000)))
        assert found["mean"] == pytest.approx(row["mean"], abs=4 * error + skew + 5e-5), quantity
        assert found["sd"] == pytest.approx(row["sd"], rel=0.1), quantity
    assert len(rows) >= 7 and fit.diagnostics.converged and not fit.diagnostics.reruns


def test_the_reference_fit_of_participants(within):
    assert_matches(within, WITHIN)


@pytest.mark.parametrize("link", [(-2.37, 9.06), "free"])
def test_the_reference_fits_of_studies(real_data, link):
    formula = "content + (1 | study)" * (link != "free") or "content"
    formula += " + (1 | condition)"
    data = igm.read_selections(real_data / "ragni2018_studies.csv")
    fit = igm.fit_regression(data, formula, link=link, design_effect=1, seed=1)
    assert_matches(fit, formula + "; free link" * (link == "free"))


def test_a_persons_estimates_follow_their_answers(within):
    effects = within.effects()
    own = effects.xs("effect_c", level="parameter")
    assert effects.index.names == ["participant", "parameter"] and len(own) == 90
    # Everyone's effects together must show the spread that was estimated.
    spread = np.sqrt((own["mean"] ** 2 + own["sd"] ** 2).mean())
    assert spread == pytest.approx(within.summary()["mean"]["sigma_c[participant]"], rel=0.04)
    data = igm.load_dataset("simulated_within").split(["participant"])
    rates = twin.probabilities(*(effects["mean"].xs(k, level="parameter").to_numpy() for k in "ac"))
    assert np.corrcoef(rates[:, 3], data.counts[:, 3])[0, 1] > 0.75


def test_old_participants_are_predicted_and_new_ones_vary_as_they_do(within):
    observed = igm.load_dataset("simulated_within").split(["participant"]).counts[:, 3]
    old, new = (
        within.predictive(400, by="participant", new=k).sel(card="not_q").values
        for k in ((), "participant")
    )
    assert np.corrcoef(old.mean(axis=0), observed)[0, 1] > 0.75
    assert new.mean(axis=0).std() < 0.4 * old.mean(axis=0).std()
    assert new.std(axis=1).mean() == pytest.approx(observed.std(), rel=0.15)
    assert (
        within.predictive(400).sum("condition").equals(within.predictive(400, by="age").sum("age"))
    )

    cell = {"age": "adult", "content": "deontic"}
    person, group = (f(40, moderators=cell) for f in (within.new_participant, within.new_condition))
    assert person.counts.mean("draw").values == pytest.approx(
        group.counts.mean("draw").values, abs=0.6
    )
    assert (person.counts.std("draw") > 1.3 * group.counts.std("draw")).all()


def test_leaving_a_person_out_agrees_with_a_grid_over_their_effects(within):
    table = pd.read_csv(igm.stan_include_path().parent / "data" / "simulated_within.csv")
    draws, found = within.draws().iloc[::10], within.loo()
    z, weights = np.polynomial.hermite_e.hermegauss(25)
    for name in ("p01", "p45", "p90"):
        log_lik = 0
        for (age, content), own in table[table["participant"] == name].groupby(["age", "content"]):
            cells = [f"age={age}", f"content={content}", f"age={age}:content={content}"]
            a, c = (
                (logit(draws[f"{k}0"]) + sum(draws[f"beta_{k}[{cell}]"] for cell in cells)).values[
                    :, None
                ]
                + draws[f"sigma_{k}[participant]"].values[:, None] * z
                for k in "ac"
            )
            counts = own[CARDS].sum().to_numpy()
            log_lik += twin.log_likelihood(counts, 4, expit(a)[:, :, None], expit(c)[:, None])
            log_lik -= np.log(comb(4, counts)).sum()
        each = logsumexp(log_lik, (1, 2), np.outer(weights, weights) / weights.sum() ** 2)
        expected = np.log(len(each)) - logsumexp(-each)
        assert float(found.elpd_i.sel(level=name)) == pytest.approx(expected, abs=0.08)


def test_fits_that_divide_the_trials_differently_are_compared(within):
    data = igm.load_dataset("simulated_within")
    fixed = igm.fit_regression(data, "content", design_effect=1, seed=1)
    pooled = igm.fit_bayes(data, method="exact", design_effect=1, seed=1)
    table = igm.compare_loo({"pooled": pooled, "fixed": fixed, "people": within})
    assert table.index.tolist() == ["people", "fixed", "pooled"]
    # Both sides of this one are also what terms() compares.
    factor = igm.bayes_factor(fixed, pooled)
    assert factor.log == pytest.approx(fixed.terms()["log_bayes_factor"]["content"], abs=0.1)
    with pytest.raises(igm.InputError, match="different data"):
        igm.bayes_factor(fixed, igm.fit_bayes(fixed.data[0], method="exact", design_effect=1))


@pytest.fixture(scope="module")
def odd():
    """A crossed design with slopes, a number, a free link and awkward names."""
    table = simulate_experiment(16, 6, np.random.default_rng(2), slopes=0.5, effect=1)
    table["años / 2"] = table["participant"].str[1:].astype(int) * 0.5
    table = table.rename(columns={"participant": "subject", "content": "rule type"})
    formula = {
        "a": "1 + (1 | subject)",
        "c": "`rule type` * `años / 2` + (`rule type` | subject) + (1 | item)",
    }
    return igm.fit_regression(table, formula, link="free", seed=1)


def test_any_formula_is_saved_whole(odd, tmp_path):
    assert {"sigma_c[rule type|subject]", "sigma_c[item]", "slope"} < set(odd.summary().index)
    assert "sigma_a[item]" not in odd.summary().index and odd.diagnostics.converged
    odd.save(tmp_path / "fit.nc")
    for again in (igm.load_fit(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(odd))):
        assert repr(again) == repr(odd) and again.predictive(50).equals(odd.predictive(50))
        assert again.effects("participant").equals(odd.effects("subject"))
    assert odd.to_arviz().posterior["effect_c[rule type=deontic][subject]"].shape[2] == 16


def test_a_level_is_the_sum_of_its_coefficients(odd):
    draws, years = odd.draws(), odd.design.predictors["años / 2"]
    z, cell = (7 - years.mean) / years.sd, "rule type=deontic"
    total = draws[f"beta_c[{cell}]"] + z * (
        draws["beta_c[años / 2]"] + draws[f"beta_c[{cell}:años / 2]"]
    )
    found = odd.levels("rule type", "años / 2", at={"años / 2": [1, 7]})["mean"][
        "deontic", "7", "c"
    ]
    assert found == pytest.approx(expit(logit(draws["c0"]) + total).mean())
    with pytest.raises(igm.InputError, match="not one of this fit's predictors"):
        odd.levels("item")


def test_the_order_of_the_trials_changes_no_draw():
    table = simulate_experiment(20, 4, np.random.default_rng(3))
    first, second = (
        igm.fit_regression(own, "content + (1 | participant)", seed=1).draws()
        for own in (table, table.sample(frac=1, random_state=1))
    )
    pd.testing.assert_frame_equal(first, second, check_like=True, atol=1e-3)


@pytest.mark.parametrize(("counts", "n"), [([309, 400, 0, 100], 400), ([99, 100, 0, 2], 100)])
def test_distant_modes_get_their_weight_or_the_fit_says_that_it_failed(counts, n):
    table = pd.DataFrame([counts], columns=CARDS).assign(n=n)
    fit, axis = igm.fit_regression(table, "1", seed=1), np.linspace(-13, 13, 700)
    a, c = expit(axis[:, None]), expit(axis / 1.5 + 1e-3)
    mass = softmax(twin.log_likelihood(counts, n, a, c) + np.log(a * (1 - a) ** 2 * c * (1 - c)))
    assert fit.method == "importance" and fit.diagnostics.converged
    for cut in (0.5, 0.85):
        assert (fit.draws()["a0"] > cut).mean() == pytest.approx(
            mass[a[:, 0] > cut].sum(), abs=0.02
        )

    # Two labs whose spread is next to nothing have those modes too.
    labs = pd.concat([table, table]).assign(lab=["x", "y"])
    with pytest.warns(igm.ConvergenceWarning, match="several distant modes"):
        igm.fit_regression(labs, "a ~ 1; c ~ (1 | lab)", sigma_scale=0.001, design_effect=2, seed=1)


def test_every_estimator_takes_a_fixed_link():
    link = (-4.4, 16.5)
    a, c = np.array([0.3, 0.35, 0.4]), np.array([0.1, 0.2, 0.15])
    shares = (logit(twin.probabilities(a, c)) + 2.37) / 9.06
    rates, b = expit(link[0] + link[1] * shares), 0.9 * a + c * (1 - a)
    assert igm.selection_probabilities(a, b, link=link) == pytest.approx(rates, abs=1e-8)
    table = pd.DataFrame(np.round(1e5 * rates), columns=CARDS).assign(n=10**5, kind=[*"xyz"])
    for fit in (igm.fit_mle(table[:1], link=link), igm.fit_bayes(table[:1], link=link, seed=1)):
        assert fit.summary()["estimate"]["b"] == pytest.approx(b[0], abs=1e-3)
        assert "link = (-4.4, 16.5)" in repr(fit)
    assert igm.fit_many(table, link=link)["b"].to_numpy() == pytest.approx(b, abs=1e-3)
    for fit in (
        igm.fit_hierarchical(table, link=link, seed=1),
        igm.fit_regression(table, "kind", link=link, seed=1),
    ):
        assert fit.conditions()["mean"][:, "b"].to_numpy() == pytest.approx(b, abs=1e-3)


def test_a_study_keeps_its_own_content_though_another_has_both():
    content = ["abstract", "deontic"] * 3 + ["deontic"]
    b = np.where(np.array(content) == "abstract", 0.3, 0.7)
    table = (
        igm.simulate(0.25, b, 400, seed=1).to_frame().assign(content=content, study=[*"uvwxyzu"])
    )
    found = igm.fit_regression(table, "content + (1 | study)", seed=1).effects()["mean"][:, "b"]
    assert found[[*"vwxyz"]].to_numpy() == pytest.approx(b[1:6], abs=0.04)
    assert 0.35 < found["u"] < 0.6


def test_comparisons_do_not_lose_a_slope_that_one_formula_misses():
    table = simulate_experiment(30, 8, np.random.default_rng(1), slopes=1.5)
    content, items = (
        igm.fit_regression(table, f"{k} + (1 | participant)", seed=1)
        for k in ("content", "(1 | item)")
    )
    assert content.design_effect > 1.5 * items.design_effect
    assert {fit.design_effect for fit in _under_one_design_effect([content, items])} == {
        content.design_effect
    }
    with pytest.raises(igm.InputError, match="no participant effect"):
        igm.bayes_factor(content, "saturated")


def test_a_design_effect_that_narrows_the_spreads_is_noted():
    data, formula = simulate_experiment(12, 8, np.random.default_rng(1)), "1 + (1 | participant)"
    for effect in (1, 2):
        fit = igm.fit_regression(data, formula, design_effect=effect, seed=1)
        assert ("may be too low" in " ".join(fit.notes)) == (effect == 2)

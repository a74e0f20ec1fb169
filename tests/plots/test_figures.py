"""What is drawn must be the data's own numbers, or the fit's, under the right label."""

from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from helpers import ROOT
from scipy.special import expit, logit

import igmstan as igm
from igmstan import plots

CARDS = ["p", "not_p", "q", "not_q"]
ENDS = ["estimate", "lower", "upper"]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def trials():
    return pd.read_csv(ROOT / "data" / "simulated_within.csv")


@pytest.fixture(scope="module")
def fit(trials):
    return igm.fit_regression(trials, "age * content + (1 | participant)", seed=1)


@pytest.fixture(scope="module")
def sloped(trials):
    return igm.fit_regression(trials, "memory + age", seed=1)


def texts(labels):
    return [label.get_text() for label in labels]


def test_levels_draws_each_cell_with_its_interval(fit):
    ax, table = plots.levels(fit, parameter="b"), fit.levels("age", "content")
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("age", "b = Pr(q)")
    assert ax.get_legend().get_title().get_text() == "content"
    ages, contents = texts(ax.get_xticklabels()), texts(ax.get_legend().get_texts())
    assert (ages, contents) == (["child", "teen", "adult"], ["abstract", "deontic"])
    for content, line, bars in zip(contents, ax.lines, ax.collections, strict=True):
        drawn = np.column_stack([line.get_ydata(), np.array(bars.get_segments())[..., 1]])
        assert drawn == pytest.approx(table.loc[[(k, content, "b") for k in ages], ENDS].to_numpy())
    assert len(plots.levels(fit).lines) == 4


def test_many_long_levels_stand_in_rows_and_stay_text(trials):
    named = trials.assign(rule=r"The $\long name of " + trials["item"])
    own = igm.fit_regression(named, "rule", seed=1)
    for ax in (plots.levels(own), plots.predictive(own, by="rule")):
        ax.figure.canvas.draw()
        assert ax.get_ylabel() == "rule" and len(ax.get_yticks()) == 8


def test_a_curve_is_the_inverse_logit_of_a_line_over_each_levels_range(sloped, trials):
    ax, draws = plots.curve(sloped, by="age", parameter="a"), sloped.draws()
    memory = sloped.design.predictors["memory"]
    names = texts(ax.get_legend().get_texts())
    for age, line, band in zip(names, ax.lines, ax.collections, strict=False):
        x, y = line.get_xydata().T
        assert [x[0], x[-1]] == trials["memory"][trials["age"] == age].agg(["min", "max"]).tolist()
        slope = np.outer((x - memory.mean) / memory.sd, draws["beta_a[memory]"])
        a = expit(slope + (logit(draws["a0"]) + draws[f"beta_a[age={age}]"]).to_numpy())
        assert y == pytest.approx(a.mean(axis=1), abs=1e-5)
        top = band.get_paths()[0].vertices[:, 1].max()
        assert top == pytest.approx(np.quantile(a, 0.975, axis=1).max(), abs=1e-5)
    assert len(names) == 3 and ax.get_xlabel() == "memory"


def test_observed_against_predicted(fit, fits, trials):
    observed = trials.groupby(["age", "content"], sort=False)[CARDS].mean()
    for card, line in zip(CARDS, plots.observed_predicted(fit).lines[1:], strict=True):
        assert sorted(line.get_ydata()) == pytest.approx(sorted(observed[card]))
        assert line.get_xdata() == pytest.approx(line.get_ydata(), abs=0.1)
    x, y = np.vstack([k.get_xydata() for k in plots.observed_predicted(fits["mle"]).lines[1:]]).T
    a, b = fits["mle"].summary()["estimate"][:2]
    assert x == pytest.approx(np.ravel(igm.selection_probabilities(a, b)), abs=0.002)
    assert y * 845 == pytest.approx([754, 137, 522, 215])


def test_predictive_by_a_column_and_by_participant(fit, trials):
    ax = plots.predictive(fit, by="age")
    for age, line in zip(texts(ax.get_legend().get_texts()), ax.lines, strict=True):
        assert line.get_ydata() == pytest.approx(trials[trials["age"] == age][CARDS].mean().values)
    ax = plots.predictive(fit, by="participant")
    own = trials.groupby("participant")["q"].mean()[texts(ax.get_yticklabels())]
    assert ax.lines[2].get_xdata() == pytest.approx(own.values)


def test_a_forest_of_participants_has_each_subgroups_summary(fit):
    ax = plots.forest(fit, "b")
    labels = dict(zip(ax.get_yticks(), texts(ax.get_yticklabels()), strict=True))
    drawn = {labels[y]: x for line in ax.lines[1:] for x, y in line.get_xydata()}
    assert drawn == fit.effects()["estimate"].xs("b", level="parameter").to_dict()
    assert ax.get_ylabel() == "participant"
    for age, diamond in zip(["child", "teen", "adult"], ax.patches[1:], strict=True):
        (lower, y), (estimate, _), (upper, _) = diamond.get_xy()[:3]
        assert labels[y] == f"All {age}"
        assert [estimate, lower, upper] == fit.levels("age").loc[(age, "b"), ENDS].tolist()
    assert plots.forest(fit, grouping="condition").get_ylabel() == "condition"


def test_simple_effects_are_labelled_by_their_level(fit):
    table = fit.contrasts("content", by="age").xs("b", level="parameter", drop_level=False)
    ax = plots.differences(table.sort_values("estimate"))
    drawn = dict(zip(texts(ax.get_yticklabels()), ax.lines[1].get_xdata(), strict=True))
    assert drawn == {f"age = {k[0]}: abstract − deontic": v for k, v in table["estimate"].items()}
    assert ax.get_xlabel() == "Difference in b"
    both = texts(plots.differences(fit.contrasts(by="content")).get_yticklabels())
    assert both[0] == "content = abstract: child − teen" and len(set(both)) == 6


def test_the_surface_uses_a_free_links_estimate(fits, paper, monkeypatch):
    heights, steep = [], igm.fit_mle(paper, link=(-4.4, 16.5), seed=1)
    link = pd.DataFrame({"estimate": [-4.4, 16.5]}, ["intercept", "slope"])
    free = replace(
        fits["mle"],
        settings=fits["mle"].settings | {"link": "free"},
        estimates=pd.concat([fits["mle"].estimates, link]),
    )
    for each in (free, steep, fits["mle"]):
        ax = plt.subplots()[1]
        draw = ax.contourf
        monkeypatch.setattr(
            ax, "contourf", lambda *xyz, draw=draw, **k: heights.append(xyz[2]) or draw(*xyz, **k)
        )
        plots.surface(each, ax=ax)
    assert heights[0] == pytest.approx(heights[1], abs=1e-4)
    assert np.abs(heights[0] - heights[2]).max() > 0.1


def test_bad_requests_are_refused(fit, sloped, fits):
    calls = {
        "fit_regression": lambda: plots.levels(fits["mle"]),
        "no moderator": lambda: plots.levels(fits["hierarchical"]),
        "not one of this fit's predictors": lambda: plots.levels(fit, "sex"),
        "each predictor once": lambda: plots.levels(fit, "age", "age"),
        "no numeric moderator": lambda: plots.curve(fit),
        "choose from 'memory'": lambda: plots.curve(sloped, "age"),
        "runs along": lambda: plots.curve(sloped, at={"memory": 3}),
        "varies within a participant": lambda: plots.forest(fit, by="content"),
        "choose from 'participant'": lambda: plots.forest(fit, grouping="item"),
        "not both": lambda: plots.predictive(fit, by="age", condition="child, abstract"),
    }
    for message, call in calls.items():
        with pytest.raises(igm.InputError, match=message):
            call()

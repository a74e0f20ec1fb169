"""A factor's levels come in the user's order, in every table and figure."""

import pandas as pd
import pytest
from helpers import CARDS, ROOT

import igmstan as igm

ORDER = ["deontic", "abstract", "everyday"]


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.fixture(scope="module")
def table():
    table = pd.read_csv(ROOT / "data" / "simulated_counts.csv")
    table["content"] = [["abstract", "everyday", "deontic"][row % 3] for row in range(len(table))]
    return table


@pytest.mark.parametrize("kind", ["Categorical", "rows"])
def test_fits_and_figures(table, kind, tmp_path):
    ordered = table.assign(content=pd.Categorical(table["content"], [*ORDER, "unused"]))
    if kind == "rows":
        ordered = ordered.sort_values("content", kind="stable").astype({"content": object})
    igm.fit_hierarchical(ordered, moderators="content", seed=1).save(tmp_path / "fit.nc")
    fit = igm.load_fit(tmp_path / "fit.nc")
    effects = [name for name in fit.summary().index if name.startswith("beta_a")]
    assert effects == [f"beta_a[content={level}]" for level in ORDER]
    assert fit.levels().index.unique("level").tolist() == ORDER
    assert fit.contrasts().index[0][1:3] == ("deontic", "abstract")
    assert legend(igm.plots.forest(fit))[1:] == ORDER
    assert legend(igm.plots.selections(fit.data, by="content")) == ORDER
    numbered = igm.stan_data(ordered, group="content")["group"]
    assert [ORDER[number - 1] for number in numbered] == ordered["content"].tolist()


def test_the_order_changes_no_estimate(table):
    ordered = table.assign(content=pd.Categorical(table["content"], ORDER))
    plain, own = (igm.fit_hierarchical(t, moderators="content", seed=1) for t in (table, ordered))
    pd.testing.assert_frame_equal(plain.summary().sort_index(), own.summary().sort_index())


@pytest.mark.parametrize("name", ["group", "condition"])
def test_groups_of_one_condition_keep_their_own_counts(name):
    table = pd.DataFrame([[100, 95, 5, 80, 10], [100, 90, 5, 10, 80]], columns=["n", *CARDS])
    table[name] = pd.Categorical(["abstract", "deontic"], ORDER)
    differences = igm.group_differences(table, name, seed=1)
    assert differences.loc[("deontic", "abstract", "b"), "lower"] > 0


def test_trials_are_grouped_in_that_order():
    trials = pd.DataFrame({"chosen": ["p q", "p", "p not_q"], "lab": ["y", "z", "z"]})
    trials["content"] = pd.Categorical(["abstract", "abstract", "deontic"], ORDER)
    data = igm.read_selections(trials, by=["content", "lab"])
    assert data.labels == ("deontic / z", "abstract / y", "abstract / z")
    assert data.levels("lab")[1] == ["y", "z"]
    assert data.counts.tolist() == [[1, 0, 0, 1], [1, 0, 1, 0], [1, 0, 0, 0]]


def test_a_batch(table, tmp_path):
    long = table.assign(content=pd.Categorical(table["content"], ORDER), dataset=1)
    igm.run_batch(long, tmp_path, estimator="hierarchical", moderators="content", seed=1)
    names = igm.collect_batch(tmp_path).filter(regex=r"beta_a.*\]$").columns
    assert names.tolist() == [f"beta_a[content={level}]" for level in ORDER]

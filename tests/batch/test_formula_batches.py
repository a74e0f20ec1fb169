"""A batch's row is the direct fit of its data set, whatever the formula and the source."""

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT

import igmstan as igm

pytestmark = pytest.mark.filterwarnings("ignore::igmstan.FitWarning")
FORMULA, FEW = "content + (1 | participant)", {"chains": 2, "draws": 500}


@pytest.fixture(scope="module")
def trials():
    """In no order, and with another name for who answered."""
    table = pd.read_csv(ROOT / "tests" / "stored" / "within_batch.csv")
    return table.rename(columns={"participant": "subject"}).sample(frac=1, random_state=1)


def last_row(source, folder, **options):
    size = igm.run_batch(source, folder, seed=1, workers=1, shard="2/2", **options).datasets
    return igm.collect_batch(folder, partial=True).iloc[size - 1]


def assert_same(row, fit):
    assert row[[*fit.row()]].to_dict() == fit.row()


@pytest.mark.parametrize("kind", ["table", "folder", "selections"])
def test_a_regression_row_is_the_direct_fit(trials, tmp_path, kind):
    source, options = trials, {"formula": "content + (1 | participant) + (1 | item)", **FEW}
    if kind == "folder":
        (source := tmp_path / "files").mkdir()
        for name, own in trials.groupby("dataset"):
            own.to_csv(source / f"{name}.csv", index=False)
    elif kind == "selections":
        source = igm.read_selections(trials)
    row = last_row(source, tmp_path / "out", **options)
    own = trials[trials["dataset"] == row["dataset"].removesuffix(".csv")]
    assert_same(row, igm.fit_regression(own, seed=int(row["seed"]), **options))


@pytest.mark.parametrize("read", [False, True])
def test_a_hierarchical_batch_chooses_the_formula_of_the_direct_fit(trials, tmp_path, read):
    options = {"moderators": ["age", "content"], **FEW}
    source = igm.read_selections(trials, by="dataset") if read else trials
    row = last_row(source, tmp_path, estimator="hierarchical", **options)
    assert "a ~ age + content + age:content + (1 | participant);" in row["formula"]
    own = trials[trials["dataset"] == row["dataset"]]
    assert_same(row, igm.fit_hierarchical(own, seed=int(row["seed"]), **options))


@pytest.mark.parametrize("estimator", ["mle", "bayes"])
def test_a_pooled_batch_takes_a_link(tmp_path, estimator):
    data = igm.simulate([0.2, 0.3], [0.3, 0.5], 100_000, link=(-4.4, 16.5), seed=1)
    options = {"estimator": estimator, "dataset_column": "condition"}
    igm.run_batch(data, tmp_path, link=np.array([-4.4, 16.5]), **options)
    assert igm.collect_batch(tmp_path)["b"].tolist() == pytest.approx([0.3, 0.5], abs=0.005)
    with pytest.raises(igm.InputError, match="A free link needs"):
        igm.run_batch(data, tmp_path / "free", link="free", **options)


def test_saved_fits_ranks_a_free_link_and_a_term(trials, tmp_path):
    known = trials.assign(**{"true_beta_a[content=deontic]": 9.0, "true_slope": 0.0})
    options = {"formula": {"a": "content", "c": "age + content"}, "link": "free"}
    row = last_row(known, tmp_path, ranks=True, save_fits=True, term="age", **options)
    assert (row["beta_a[content=deontic]_rank"], row["slope_rank"]) == (99, 0)
    fit = igm.load_fit(tmp_path / row["file"])
    assert_same(row, fit)
    assert row["log_bayes_factor"] == pytest.approx(fit.terms()["log_bayes_factor"]["age"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"formula": "colour"}, "no column 'colour'"),
        ({"formula": "content +"}, "cannot be read"),
        ({"estimator": "regression"}, "must be text"),
        ({"estimator": "mle", "formula": FORMULA}, "no option `formula`"),
        ({"formula": FORMULA, "numeric_scale": 1}, "without a numeric moderator"),
        ({"formula": FORMULA, "ranks": True}, "without a column such as"),
        ({"formula": FORMULA, "term": "age"}, "no fixed term"),
        ({"term": "age"}, "without a formula"),
    ],
)
def test_mistakes_are_refused_before_a_folder_is_made(trials, tmp_path, options, message):
    with pytest.raises(igm.InputError, match=message):
        igm.run_batch(trials, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()

"""A single fit, `fit_many` and both kinds of batch give one row."""

import numpy as np
import pandas as pd
import pytest
from helpers import CARDS, long_table, simulate_trials

import igmstan as igm

AWKWARD = pd.DataFrame(
    [
        ["fine", 845, 754, 137, 522, 215],
        ["vague", 40, 40, 0, 0, 0],
        ["modes", 400, 309, 400, 0, 100],
        ["edge", 20, 12, 4, 18, 1],
    ],
    columns=["dataset", "n", *CARDS],
)
OWN_COLUMNS = ["status", "conditions", "seed", "igmstan", "reason"]
CHOICES = [
    {"estimator": "mle"},
    {"estimator": "bayes"},
    {"estimator": "bayes", "prior": "jeffreys"},
]


def both_batches(table, folder, options):
    found = []
    for save_fits in (False, True):
        place = folder / str(save_fits)
        igm.run_batch(table, place, save_fits=save_fits, workers=1, seed=1, **options)
        found.append(igm.collect_batch(place).set_index("dataset"))
    pd.testing.assert_frame_equal(found[0], found[1].drop(columns="file"), atol=1e-8)
    return found[0].drop(columns=OWN_COLUMNS)


def single_fit(data, estimator, **options):
    if estimator == "mle":
        return igm.fit_mle(data, seed=1)
    return igm.fit_bayes(data, method="exact", seed=1, **options)


@pytest.mark.parametrize("options", CHOICES)
def test_four_paths_give_the_same_columns_tests_and_words(tmp_path, options):
    rows = both_batches(AWKWARD, tmp_path, options)
    many = igm.fit_many(AWKWARD.rename(columns={"dataset": "condition"}), **options)
    pd.testing.assert_frame_equal(
        rows, many.rename_axis("dataset"), atol=1e-8, check_like=True, check_dtype=False
    )
    for number, (_, row) in enumerate(rows.iterrows()):
        fit = single_fit(AWKWARD[number : number + 1], **options)
        assert row["warnings"] == " ".join([*fit.warnings, *fit.notes])
        assert row[list(fit.results)].to_dict() == pytest.approx(fit.results)
    assert rows["misfit"].tolist() == [False, True, True, False]
    if options["estimator"] == "mle":
        assert "(c = 0)" in rows["warnings"]["edge"] and rows["warnings"]["fine"] == ""
    else:
        assert "weakly identified" in rows["warnings"]["vague"]
        assert "several modes" in rows["warnings"]["modes"]


@pytest.mark.parametrize("options", CHOICES[:2])
@pytest.mark.parametrize("layout", ["counts", "trials"])
def test_each_pooled_data_set_gets_its_own_test_of_heterogeneity(tmp_path, options, layout):
    table = long_table(4, 3)[:-2]
    if layout == "trials":
        trials = simulate_trials(60, 6, (1, 1), np.random.default_rng(1))
        table = trials.assign(dataset=trials["participant"] // 20, condition=trials.index % 2)
    rows = both_batches(table, tmp_path, options)
    for name, part in list(table.groupby("dataset"))[:3]:
        row, test = rows.loc[str(name)], igm.heterogeneity_test(part)
        assert row["heterogeneity_p_value"] == pytest.approx(test.p_value)
        assert repr(test) in row["warnings"]
        assert row["warnings"] == " ".join(single_fit(part, **options).warnings)
    assert rows["heterogeneity_p_value"].isna().sum() == (layout == "counts")


def test_a_data_set_past_the_limit_spoils_no_other(tmp_path):
    table = long_table(3, 2).assign(n=[30, 30, 10**7, 10**7, 30, 30])
    igm.run_batch(table, tmp_path, seed=1)
    found = igm.collect_batch(tmp_path)
    assert found["status"].tolist() == ["ok", "bad", "ok"] and "limit" in found["reason"][1]
    assert found[~found["misfit"]]["dataset"].tolist() == ["set 0", "set 2"]

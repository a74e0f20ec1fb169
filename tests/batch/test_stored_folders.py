"""Folders that were stored unfinished. Each has two data sets, of which the first is done."""

import shutil

import pandas as pd
import pytest
from helpers import ROOT

import igmstan as igm

STORED = ROOT / "tests" / "stored"
SOURCE = STORED / "within_batch.csv"


def test_a_version_2_folder_of_repeated_trials_resumes_under_its_own_model(tmp_path):
    folder = shutil.copytree(STORED / "v2_batch_within", tmp_path / "batch")
    options = {"estimator": "hierarchical", "moderators": "content", "workers": 1}
    options["reading"] = {"by": ["age", "content"]}
    with pytest.raises(igm.InputError, match=r"link was \[-2.37, 9.06\] and is now 'free'"):
        igm.run_batch(SOURCE, folder, link="free", **options)
    assert igm.run_batch(SOURCE, folder, **options).outcomes == {"ok": 2}
    # As the release that began the folder finished it, and so with no participant effect.
    found, expected = (
        igm.collect_batch(folder),
        pd.read_csv(STORED / "v2_batch_within_finished.csv"),
    )
    assert list(found) == list(expected) and found["seed"].equals(expected["seed"])
    assert found["design_effect"].tolist() == pytest.approx(expected["design_effect"].tolist())
    for name in ("a0_mean", "a0_sd", "b0_mean", "b0_sd", "sigma_c_mean"):
        assert found[name].tolist() == pytest.approx(expected[name].tolist(), rel=0.12)


def test_a_version_3_folder_opens_and_resumes(tmp_path):
    folder = shutil.copytree(STORED / "v3_batch", tmp_path / "batch")
    assert igm.batch_status(folder).missing == 1
    options = {"formula": "content + (1 | participant)", "link": (-3, 11), "workers": 1}
    with pytest.raises(igm.InputError, match="formula was"):
        igm.run_batch(SOURCE, folder, **options | {"formula": "content"})
    assert igm.run_batch(SOURCE, folder, **options).outcomes == {"ok": 2}
    table = igm.collect_batch(folder)
    assert table["formula"].nunique() == 1 and table["sigma_a[participant]"].gt(0).all()


def test_a_folder_of_a_tree_resumes_under_that_tree(tmp_path):
    folder = shutil.copytree(STORED / "v3_batch_tree", tmp_path / "batch")
    assert igm.batch_status(folder).missing == 1
    source = ROOT / "data" / "simulated_patterns.csv"
    options = {"dataset_column": "condition", "estimator": "mle", "save_fits": True, "workers": 1}
    with pytest.raises(igm.InputError, match="the model was the independence model with g_q"):
        igm.run_batch(source, folder, model="independence", **options)
    tree = igm.read_tree("independence", "g_q=0.5")
    assert igm.run_batch(source, folder, model=tree, **options).outcomes == {"ok": 2}
    data, table = igm.read_selections(source), igm.collect_batch(folder)
    assert table["g_p"].tolist() == pytest.approx(data.counts[:, 0] / data.n, abs=1e-4)
    assert igm.load_fit(folder / table["file"][0]).model.parameters == tree.parameters

"""Damage is found and named, and what earlier formats stored still opens."""

import json
import re
import shutil
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import ROOT, STORED, long_table

import igmstan as igm
from igmstan.backend.cache import cache_folder
from igmstan.models.information_gain import InformationGain

# What the releases that wrote those formats gave for each file.
EARLIER = json.loads((ROOT / "tests" / "reference" / "stored_fits.json").read_text("utf-8"))


def damaged(content, tries):
    """Copies with 512 bytes zeroed, anywhere up to the very end, and copies that are cut short."""
    starts = [*np.linspace(0, len(content) - 512, tries).astype(int)]
    zeroed = (content[:start] + bytes(512) + content[start + 512 :] for start in starts)
    return [*(copy for copy in zeroed if copy != content), content[:-1], content[:-79], b""]


def test_a_damaged_result_is_named_and_fitted_again(tmp_path, capsys):
    source = long_table(1100, 1)
    igm.run_batch(source, tmp_path, seed=1)
    whole, piece = igm.collect_batch(tmp_path), tmp_path / "results" / "0000001.parquet"
    for content in damaged(piece.read_bytes(), 30):
        piece.write_bytes(content)
        with pytest.raises(igm.InputError, match=r"Damaged: .*0000001\.parquet"):
            igm.collect_batch(tmp_path)
    status = igm.batch_status(tmp_path)
    assert (status.missing, status.damaged) == (100, (piece,)) and piece.name in repr(status)
    assert igm.collect_batch(tmp_path, partial=True)["status"].eq("missing").sum() == 100
    assert igm.run_batch(source, tmp_path).outcomes == {"ok": 1100}
    assert f"{piece} is damaged" in capsys.readouterr().err
    pd.testing.assert_frame_equal(igm.collect_batch(tmp_path), whole, check_exact=True)


@pytest.mark.parametrize("name", ["rows.parquet", "index.parquet", "answers.parquet"])
def test_a_damaged_plan_is_named(tmp_path, name):
    igm.run_batch(long_table(3, 1), tmp_path / "first", seed=1)
    path = shutil.copytree(tmp_path / "first", tmp_path / "copy") / "plan" / name
    path.write_bytes(damaged(path.read_bytes(), 2)[0])
    with pytest.raises(igm.InputError, match=f"{name} is damaged"):
        igm.run_batch(long_table(3, 1), tmp_path / "copy")


def test_edited_settings_are_damage(tmp_path):
    igm.run_batch(long_table(3, 1), tmp_path, seed=1)
    path = tmp_path / "plan" / "settings.json"
    path.write_text(path.read_text().replace("0.95", "0.85"))
    with pytest.raises(igm.InputError, match=r"settings\.json is damaged"):
        igm.collect_batch(tmp_path)


def test_a_damaged_fit_is_refused_and_a_batch_makes_it_again(tmp_path):
    options = {"estimator": "mle", "save_fits": True, "seed": 1, "workers": 1}
    igm.run_batch(long_table(2, 1), tmp_path, **options)
    path = tmp_path / "fits" / "0000002.nc"
    summary = igm.load_fit(path).summary()
    for content in damaged(path.read_bytes(), 15):
        path.write_bytes(content)
        with pytest.raises(igm.InputError, match=r"0000002\.nc .*damaged"):
            igm.load_fit(path)
    assert igm.batch_status(tmp_path).damaged == (path,)
    igm.run_batch(long_table(2, 1), tmp_path, **options)
    assert igm.load_fit(path).summary().equals(summary)


def test_a_damaged_table_in_the_cache_is_made_again(programs, tmp_path, monkeypatch):
    (tmp_path / "programs").symlink_to(cache_folder() / "programs")
    monkeypatch.setenv("IGMSTAN_CACHE", str(tmp_path))
    monkeypatch.setenv("CMDSTAN", str(programs["evaluate"].toolchain.cmdstan))
    _ = InformationGain(0.1).table
    (path,) = (tmp_path / "tables").iterdir()
    whole = path.read_bytes()
    path.write_bytes(damaged(whole, 3)[1])
    _ = InformationGain(0.1).table
    assert path.read_bytes() == whole


def test_a_version_1_folder_of_trials_keeps_the_papers_likelihood(tmp_path):
    """It holds 1,001 data sets, and was stored with the piece of the last one done."""
    source = STORED / "v1_batch_trials.csv"
    folder = shutil.copytree(STORED / "v1_batch_trials", tmp_path / "batch")
    with pytest.raises(igm.InputError, match=r"design_effect was 1\.0 and is now 2"):
        igm.run_batch(source, folder, design_effect=2, chains=2)
    # Its command had an option that has no effect, and would be refused in a new folder.
    assert igm.run_batch(source, folder, chains=2).outcomes == {"ok": 1001}
    # A study passes the default on, and a doubt about who answered does not matter here.
    doubtful = pd.read_csv(source).assign(subject="maths")
    assert igm.run_batch(doubtful, folder, chains=2, design_effect=None).missing == 0
    found, data = igm.collect_batch(folder), igm.read_selections(source, by="dataset")
    assert found["design_effect"].eq(1).all() and igm.fit_many(data)["design_effect"].iloc[0] > 2
    expected = igm.fit_many(data.counts, data.n)["a_upper"].to_numpy()
    assert found["a_upper"].to_numpy() == pytest.approx(expected)


def test_version_2_files_open_and_resume(tmp_path):
    folder = shutil.copytree(STORED / "v2_batch", tmp_path / "batch")
    assert igm.batch_status(folder).missing == 1
    options = {"estimator": "mle", "save_fits": True, "workers": 1}
    assert igm.run_batch(STORED / "v2_batch.csv", folder, **options).outcomes == {"ok": 2}
    row = igm.collect_batch(folder).iloc[0]
    fit = igm.load_fit(folder / row["file"])
    assert (fit.design_effect, fit.summary()["lower"]["a"]) == (
        row["design_effect"],
        row["a_lower"],
    )
    assert fit.design_effect > 1 and (fit.data.people, fit.data.trials) == (10, 40)


def test_a_stored_fit_keeps_its_order_of_levels():
    data = igm.load_fit(STORED / "levels_v2.nc").data
    assert data.columns["content"].tolist() == ["abstract", "deontic"]
    assert data.levels("content")[1] == ["deontic", "abstract"]


@pytest.mark.parametrize("name", EARLIER)
def test_a_migrated_fit_is_what_its_own_release_showed_and_saves_anew(name, tmp_path):
    migrated, expected = igm.load_fit(STORED / name), EARLIER[name]
    migrated.save(tmp_path / "again.nc")
    for fit in (migrated, igm.load_fit(tmp_path / "again.nc")):
        # Releases before format 4 printed no formula.
        added = () if name.startswith("v4") else ("Formula:", "Priors:")
        # Nor did any of these print the model's citation and glossary.
        printed = re.sub(r"\nModel: .*(\n  .*)*", "", repr(fit)).splitlines()
        assert [k for k in printed if not k.startswith(added)] == expected["printed"]
        assert fit.data.fingerprint == expected["fingerprint"]
        # From this file's stream, NumPy 2.6 draws a few other binomials than 2.4 did.
        same = pytest.approx(expected["replicates"], rel=0, abs=40 * (name == "v1_mle.nc"))
        assert fit.predictive().sum(["draw", "condition"]).values.tolist() == same
        if "last_draw" in expected:
            assert fit.draws().iloc[-1].tolist() == pytest.approx(expected["last_draw"], abs=1e-12)
            pointwise = fit.to_arviz().log_likelihood["counts"]
            assert float(pointwise.sum()) == pytest.approx(expected["log_likelihood"])


def test_a_file_has_named_variables_and_none_of_our_classes(fits, tmp_path):
    fits["moderated"].save(tmp_path / "fit.nc")
    with xr.open_datatree(tmp_path / "fit.nc", engine="h5netcdf") as tree:
        assert tree["igmstan/coefficients"].dims == ("chain", "draw", "parameter", "column")
        assert tree["posterior/b"].dims == ("chain", "draw", "condition")
        assert {"log_likelihood", "posterior_predictive", "sample_stats"} < set(tree.children)
        assert not re.search("Fit|Population|Selections|Factor", tree.attrs["igmstan_fit"])


def test_many_pooled_conditions_make_a_small_file_and_are_checked_in_parts(tmp_path):
    fit = igm.fit_bayes(igm.simulate(0.26, 0.31, [30] * 2000, seed=1), method="exact", seed=1)
    fit.save(tmp_path / "fit.nc")
    assert (tmp_path / "fit.nc").stat().st_size < 5_000_000
    tracemalloc.start()
    checks = igm.check_fit(igm.load_fit(tmp_path / "fit.nc"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # All 4,000 replicates at once would take 256 MB.
    assert peak < 150_000_000 and checks.p_value > 0.01 and checks.misfitting == []

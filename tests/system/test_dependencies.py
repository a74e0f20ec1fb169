"""One short tour through every dependency. `.ci/run` repeats it on their lowest versions."""

import hashlib

import numpy as np
import pandas as pd
import pytest
from helpers import long_table, simulate_experiment

import igmstan as igm
from igmstan.selections import datasets


@pytest.mark.parametrize("name", ["counts.csv", "counts.xlsx"])
def test_files_are_read(example, tmp_path, name):
    table = example[:3].to_frame().assign(condition=["Größe", "Übung", "Maß"])
    table.to_csv(tmp_path / "counts.csv", index=False, sep=";", encoding="utf-16")
    table.to_excel(tmp_path / "counts.xlsx", index=False)
    pd.testing.assert_frame_equal(igm.read_selections(tmp_path / name).to_frame(), table)


@pytest.mark.parametrize("estimator", ["mle", "nuts", "exact"])
def test_the_pooled_estimators_agree_with_the_paper(fits, estimator):
    assert fits[estimator].summary()["estimate"]["a"] == pytest.approx(0.258, abs=0.002)


@pytest.mark.parametrize("estimator", ["mle", "bayes"])
def test_many_rows_are_fitted_at_once(paper, estimator):
    table = igm.fit_many(pd.concat([paper.to_frame()] * 3), estimator=estimator)
    assert table["a"].tolist() == pytest.approx([0.258] * 3, abs=0.002)


@pytest.mark.parametrize("estimator", ["mle", "exact", "moderated"])
def test_a_saved_fit_is_loaded_and_reported(fits, tmp_path, estimator):
    fits[estimator].save(tmp_path / "fit.nc")
    loaded = igm.load_fit(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.summary(), fits[estimator].summary())
    igm.write_report(loaded, tmp_path / "report.html")
    assert "<img" in (tmp_path / "report.html").read_text("utf-8")


def test_arviz_compares_and_holds_fits(fits):
    table = igm.compare_loo({name: fits[name] for name in ("hierarchical", "moderated")})
    assert table["weight"].sum() == pytest.approx(1)
    converted = fits["nuts"].to_arviz().posterior["a"]
    assert np.array_equal(converted.values.ravel(), fits["nuts"].draws()["a"])


def test_two_workers_fit_a_batch(tmp_path):
    igm.run_batch(long_table(3, 2), tmp_path / "out", workers=2, method="nuts", seed=1)
    table = igm.collect_batch(tmp_path / "out", tmp_path / "table.parquet")
    assert table["status"].tolist() == ["ok"] * 3
    assert pd.read_parquet(tmp_path / "table.parquet")["a"].equals(table["a"])


def test_a_downloaded_data_set_is_found_in_the_cache(example, tmp_path, monkeypatch):
    (tmp_path / "datasets").mkdir()
    content = example.to_frame().to_csv(index=False).encode()
    (tmp_path / "datasets" / "ragni2018.csv").write_bytes(content)
    monkeypatch.setattr(datasets, "RAGNI_SHA256", hashlib.sha256(content).hexdigest())
    monkeypatch.setenv("IGMSTAN_CACHE", str(tmp_path))
    monkeypatch.setenv("IGMSTAN_OFFLINE", "1")
    assert np.array_equal(igm.load_dataset("ragni2018").counts, example.counts)


def test_a_formula_is_read_fitted_and_tabulated():
    table = simulate_experiment(12, 4, np.random.default_rng(1)).rename(columns={"group": "an age"})
    formula = "C(`an age`) * content - C(`an age`):content + (1 + content || participant)"
    fit = igm.fit_regression(table, formula, seed=1)
    assert fit.formula["c"] == "`an age` + content + (1 + content | participant)"
    assert fit.terms()["numerical_error"].lt(0.15).all() and len(fit.loo().elpd_i) == 12
    assert "| abstract − deontic" in igm.format_estimates(fit.contrasts("content"), "markdown")

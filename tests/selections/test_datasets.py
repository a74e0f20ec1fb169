"""Ragni's studies, which the download does not name."""

import numpy as np
import pandas as pd
import pytest
from helpers import PATTERNS

import igmstan as igm
from igmstan.selections import datasets


def loaded(path, monkeypatch):
    monkeypatch.setattr(datasets, "_download_ragni", lambda: str(path))
    return igm.load_dataset("ragni2018")


def test_each_row_has_its_sources_study(real_data, monkeypatch):
    data = loaded(real_data / "ragni2018_as_published.csv", monkeypatch)
    source = pd.read_csv(real_data / "ragni2018_studies.csv")
    for name in ("study", "content"):
        assert data.columns[name].tolist() == source[name].tolist()
    # The files have the same rows in the same order, and differ in one count.
    differences = np.argwhere(data.patterns != source[PATTERNS].to_numpy())
    assert differences.tolist() == [[98, PATTERNS.index("1010")]]


@pytest.mark.parametrize(
    ("study", "rows"),
    [("Wason 1968", range(2)), ("Klauer, Stahl & Erdfelder 2007", range(87, 99))],
)
def test_99_rows_get_16_studies_with_their_credit(study, rows, tmp_path, monkeypatch):
    invented = pd.DataFrame(2, range(99), PATTERNS).assign(content="abstract")
    invented.to_csv(tmp_path / "file.csv", index=False)
    data = loaded(tmp_path / "file.csv", monkeypatch)
    assert len(data.levels("study")[1]) == 16 and "mptpy" in data.notes[0]
    assert np.flatnonzero(data.column("study") == study).tolist() == list(rows)

import numpy as np
import pandas as pd
import pytest

import igmstan as igm
from igmstan.selections.reading.read import as_selections

GOOD = [22, 4, 15, 6]


@pytest.fixture(autouse=True)
def nothing_can_be_built(tmp_path, monkeypatch):
    monkeypatch.setenv("IGMSTAN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("IGMSTAN_OFFLINE", "1")
    yield
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize(
    "estimator", [igm.fit_mle, igm.fit_bayes, igm.fit_hierarchical, igm.fit_many]
)
@pytest.mark.parametrize(
    ("counts", "n", "message"),
    [
        ([GOOD, [26, 4, 15, 6]], 25, "Row 2: p is 26, more than n = 25. Give"),
        ([GOOD, [22, -4, 15, 6]], 25, "Row 2: not_p is -4. Give"),
        ([GOOD, [22, 4, 15.5, 6]], 25, "Row 2: q is 15.5, not a whole number"),
        ([GOOD, [22, 4, 15, None]], 25, "Row 2: not_q is missing. Fill"),
        ([GOOD, [22, 4, 15, np.inf]], 25, "Row 2: not_q is inf"),
        ([GOOD, [0.9, 0.2, 0.6, 0.2]], 25, "Row 2: p is 0.9, which looks like a proportion"),
        ([GOOD, [0, 0, 0, 0]], [25, 0], "Row 2: n is 0"),
        ([GOOD, GOOD], [25, 10**7 + 1], "limit is 10,000,000"),
        ([22, 4, 15], 25, "four counts"),
        ([GOOD, [1, 2]], 25, "four counts"),
        ([GOOD, GOOD], [25, 25, 25], "3 values for 2 conditions"),
        ([GOOD, GOOD], None, "need n"),
    ],
)
def test_bad_counts(estimator, counts, n, message):
    with pytest.raises(igm.InputError, match=message):
        estimator(counts, n)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: igm.fit_mle(GOOD, 25, epsilon=0), "epsilon is 0"),
        (lambda: igm.fit_bayes(GOOD, 25, epsilon=1.5), "epsilon is 1.5"),
        (lambda: igm.fit_bayes(GOOD, 25, epsilon=np.nan), "epsilon is nan"),
        (lambda: igm.fit_bayes(GOOD, 25, level=95), "level is 95"),
        (lambda: igm.fit_bayes(GOOD, 25, design_effect=0.5), "design_effect is 0.5"),
        (lambda: igm.fit_bayes(GOOD, 25, seed=-1), "seed is -1"),
        (lambda: igm.fit_bayes(GOOD, 25, chains=0), "chains is 0"),
        (lambda: igm.fit_bayes(GOOD, 25, method="gibbs"), "'nuts', 'exact'"),
        (lambda: igm.fit_bayes(GOOD, 25, prior="flat"), "'uniform', 'jeffreys'"),
        (lambda: igm.BetaPrior(a=(0, 1)), "shape"),
        (lambda: igm.BetaPrior.from_moments(a=(0.2, 0.5)), "SD of a"),
        (lambda: igm.fit_hierarchical(GOOD, 25), "at least 2 conditions"),
        (lambda: igm.fit_hierarchical([GOOD] * 3, 25, moderators="age"), "no column 'age'"),
        (lambda: igm.selection_probabilities(0.5, 0.2), "b must be from 0.45 to 0.95"),
        (lambda: igm.information_gain([0.2, 1], 0.5), "position 1.*a must be above 0"),
        (lambda: igm.simulate(0.5, 0.99, 10), "impossible"),
        (lambda: igm.simulate(0.3, 0.4, 0), "n is 0"),
        (lambda: igm.load_dataset("other"), "oaksford_chater_1994"),
    ],
)
def test_bad_options(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_named_counts_are_matched_by_name():
    named = {"p": 22, "q": 15, "not_p": 4, "not_q": 6}
    for data in (named, pd.Series(named), pd.DataFrame([named])):
        assert as_selections(data, 25).counts.tolist() == [GOOD]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"counts": np.array([[99, 4, 15, 6]])}, "p is 99, more than n = 25"),
        ({"counts": [[22, 4, 15.5, 6]]}, "not a whole number"),
        ({"labels": ("x", "y")}, "a row for each of the 1 conditions"),
        ({"patterns": np.eye(1, 16) * 25}, "patterns do not give its counts"),
        ({"patterns": np.ones((1, 4))}, "16 for each"),
    ],
)
def test_selections_check_themselves(changes, message):
    good = {"counts": [GOOD], "n": [25], "labels": ("x",), "columns": pd.DataFrame(index=[0])}
    assert igm.Selections(**good).counts.tolist() == [GOOD]
    with pytest.raises(igm.InputError, match=message):
        igm.Selections(**good | changes)

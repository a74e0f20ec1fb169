"""Figures, checks and reports of the 16 patterns, and of models with many parameters."""

import html
import re

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from helpers import BITS, PATTERNS

import igmstan as igm
from igmstan import plots

HOSTILE = r"<b>$\mine"


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def data():
    return igm.load_dataset("simulated_patterns")


@pytest.fixture(scope="module")
def table(data):
    return igm.compare_models(data, {"paper": "information_gain", HOSTILE: "independence"})


def texts(labels):
    return [label.get_text() for label in labels]


def independent(data):
    """Each condition's expected patterns at the independence model's maximum."""
    rates = (data.counts / data.n[:, None])[:, None]
    return np.where(BITS, rates, 1 - rates).prod(axis=2) * data.n[:, None]


def page_of(result, folder):
    igm.write_report(result, folder / "report.html")
    page = (folder / "report.html").read_text("utf-8")
    assert HOSTILE not in page
    return html.unescape(re.sub("<[^>]*>", " ", page))


def test_the_patterns_of_a_comparison(data, table):
    each = pd.DataFrame(table.attrs["by_condition"]).set_index(["condition", "model"])
    each.attrs = table.attrs
    for ax, own in [
        (plots.patterns(table), data),
        (plots.patterns(table[1:], condition=data.labels[1]), data[1]),
        (plots.patterns(each[:2]), data[0]),
    ]:
        ax.figure.canvas.draw()
        assert texts(ax.get_xticklabels()) == PATTERNS
        heights = [bar.get_height() for bar in ax.patches]
        assert heights == pytest.approx(own.patterns.sum(axis=0) / own.trials)
        expected = independent(own).sum(axis=0) / own.trials
        assert ax.lines[-1].get_ydata() == pytest.approx(expected, abs=1e-4)
    assert texts(plots.patterns(table[:1]).get_legend().get_texts()) == ["Observed", "paper"]


def test_the_patterns_of_one_fit(data, table, fits):
    (line,) = plots.patterns(igm.fit_mle(data, model="independence")).lines
    assert line.get_ydata() == pytest.approx(independent(data.pooled())[0] / data.trials, abs=1e-4)
    cards = igm.fit_mle(data[0])
    rates = igm.selection_probabilities(*cards.summary()["estimate"][["a", "b"]])
    expected = np.where(BITS, rates, 1 - rates).prod(axis=1)
    assert plots.patterns(cards).lines[0].get_ydata() == pytest.approx(expected)
    for bad in (fits["mle"], table[:0], pd.DataFrame(table.to_dict()), None):
        with pytest.raises(igm.InputError):
            plots.patterns(bad)


def test_the_report_of_a_comparison(data, table, tmp_path):
    text = page_of(table, tmp_path)
    for part in ("By condition", data.labels[1], HOSTILE, "Figure 1", "16 answer patterns"):
        assert part in text
    assert f"{table['aic']['paper']:.3f}" in text and "doi:10.1037/0278-7393.33.4.680" in text
    with pytest.raises(igm.InputError, match="lost its attrs"):
        igm.write_report(pd.DataFrame(table.to_dict(), table.index), tmp_path / "report.html")


def test_a_maximum_that_matches_its_counts_passes_its_checks(tmp_path):
    counts = pd.DataFrame([{"1000": 5, "1001": 1, "1010": 6, "1100": 1}], columns=PATTERNS)
    fit = igm.fit_mle(counts.fillna(0), model="inference_guessing", seed=1)
    assert fit.g_squared < 1e-3 and igm.check_fit(fit).cards["p_value"].min() > 0.05
    assert igm.format_estimates(fit).loc["a", "estimate"] == "– [0.00, 1.00]"
    fit.save(tmp_path / "fit.nc")
    text = page_of(igm.load_fit(tmp_path / "fit.nc"), tmp_path)
    assert "not identified" in text and "(a, b)" not in text


@pytest.mark.slow
def test_a_regression_with_ten_parameters(tmp_path):
    truth = {"a": 0.8, "c": np.resize([0.3, 0.7], 8), "x": 0.9, "d": 0.8, "s": 0.9, "i": 0.8}
    truth |= {"g_p": 0.5, "g_not_p": 0.2, "g_q": 0.4, "g_not_q": 0.3}
    patterns = igm.simulate(truth, n=300, model="inference_guessing", seed=1).patterns
    table = pd.DataFrame(patterns, columns=PATTERNS).assign(hint=["no", "yes"] * 4, size=range(8))
    fit = igm.fit_regression(table, "hint + size", model="inference_guessing", seed=1)
    contrasts = fit.contrasts("hint")
    ax = plots.differences(contrasts)
    assert texts(ax.get_yticklabels()) == [f"no − yes: {name}" for name in truth]
    assert [line.get_xdata()[0] for line in ax.lines[1:]] == contrasts["estimate"].tolist()
    assert texts(plots.differences(contrasts[:1]).get_legend().get_texts()) == ["a"]
    assert len(plots.levels(fit, "hint").lines) == 10
    assert plots.curve(fit, "size", by="hint").get_ylabel() == "a"
    ax = plots.predictive(fit, by="row")
    commonest = PATTERNS.index(texts(ax.get_legend().get_texts())[0])
    assert commonest == patterns.sum(axis=0).argmax()
    assert ax.lines[0].get_xdata() == pytest.approx(patterns[:, commonest] / 300)
    text = page_of(fit, tmp_path)
    assert "every pattern in every condition" in text and "joint posterior" not in text

"""The methods paragraph, and reports of comparisons and of regressions."""

import html
import json
import re

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT

import igmstan as igm


@pytest.fixture
def report(tmp_path):
    """Write one, for its text."""

    def write(first, *more):
        igm.write_report(first, tmp_path / "report.html", *more)
        page = (tmp_path / "report.html").read_text("utf-8")
        assert "<script" not in page
        return html.unescape(re.sub("<[^>]*>", " ", page))

    return write


@pytest.fixture(scope="module")
def within():
    """The adults."""
    return pd.read_csv(ROOT / "data" / "simulated_within.csv").query("age == 'adult'")


def test_the_link_is_stated(fits, paper, example):
    assert "fixed at the published values, −2.37 and 9.06" in fits["mle"].methods()
    steep = igm.fit_mle(paper, link=(-4.4, 16.5), epsilon=0.2).methods()
    assert "fixed at −4.4 and 16.5, in place of the published" in steep and "at 0.2" in steep
    free = igm.fit_regression(example, "content", link="free", seed=1)
    slope = "{:.2f} [{:.2f}, {:.2f}]".format(*free.summary().loc["slope"])
    assert "estimated from the data" in free.methods() and slope in free.methods()
    assert "fixed at" not in free.methods()


def test_misfit_and_heterogeneity_are_stated(fits, example):
    assert "poorly" not in fits["mle"].methods()
    poor = igm.fit_mle([10, 10, 10, 10], 100, seed=1)
    assert f"fitted the data poorly (G² = {poor.g_squared:.1f}, p < 0.001)" in poor.methods()
    assert "although these differed" in igm.fit_mle(example, seed=1).methods()


def test_a_comparison_alone_says_what_was_run(report):
    rows = {"group": ["<script>", "b"], "n": 100, "p": [10, 90], "not_p": [10, 15]}
    data = pd.DataFrame(rows | {"q": [10, 60], "not_q": [10, 25]})
    table = igm.compare_groups(data, "group", prior="jeffreys", link=(-3, 11), design_effect=1.5)
    text = report(table)
    for expected in (
        "2 conditions with 200 participants",
        "Jeffreys' prior",
        "fixed at −3 and 11",
        "design effect of 1.5, which we set",
        "fitted the data poorly (p < 0.01 in '<script>')",
        "Warning.",
        "Kass, R. E.",
        f"{table['bayes_factor']['c_differs']:.4g}",
    ):
        assert expected in text
    assert "Savage" not in text and "No-U-Turn" not in text
    assert json.loads(json.dumps(table.attrs)) == table.attrs
    table.attrs = {}
    with pytest.raises(igm.InputError, match="lost its attrs"):
        report(table)


def test_differences_within_people_know_that_their_design_effect_was_estimated(within, report):
    text = report(igm.group_differences(within, "content", level=0.9, seed=1))
    assert "dependence that this effect leaves" in text and "It was estimated" in text
    assert "content + (1 | participant)" in text and "medians with 90%" in text
    assert "which we set" not in text


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_comparisons_beside_a_fit_with_no_grouping_term(within, report):
    fit = igm.fit_regression(within, "content", design_effect=1, seed=1)
    terms, loo = fit.terms(), igm.compare_loo({"<script>": fit, "same": fit})
    order = fit.hypothesis("b[content=abstract] > b[content=deontic]")
    text = report(fit, terms, loo, order, igm.BayesFactor(np.log(12.5), 0.01), fit.contrasts())
    assert f"{terms['bayes_factor']['content']:.4g}" in text and "12.5" in text
    assert "No draw obeyed" in text and "for an order" in text and "for an equality" not in text
    assert "2 models" in text and "Lodewyckx, T." in text and "at each level of content" in text
    assert "participant effect" not in text and "diamond" not in text
    assert "do not record their data" in report(terms) and "do not record" not in text


def test_a_fit_with_no_fixed_term(within, report):
    text = report(igm.fit_regression(within, "(1 | participant)", design_effect=1, seed=1))
    assert "Each participant's estimate and interval" in text and "p90" in text
    assert "Given that effect, every choice was treated as independent" in text
    assert "Oaksford, M., & Chater, N. (2003)" in text and "Kass" not in text


def test_sensitivity(paper, report):
    text = report(igm.sensitivity(paper, epsilons=[0.1]))
    assert "2 combinations of prior (uniform, jeffreys)" in text and "0.258 [0.24" in text
    numbers = {"a0": 0.3, "a0_lower": 0.2, "a0_upper": 0.4, "warnings": ["", "Look."]}
    text = report(pd.DataFrame(numbers, pd.Index(["as fitted", "link=free"], name="setting")))
    assert "one setting at a time (link=free)" in text and "link=free: Look." in text


def test_what_is_no_comparison_is_refused(fits, tmp_path):
    for first, *more in ([pd.DataFrame({"x": [1]})], ["fit"], [fits["mle"], fits["mle"]]):
        with pytest.raises(igm.InputError, match="not a comparison"):
            igm.write_report(first, tmp_path / "report.html", *more)
    assert list(tmp_path.iterdir()) == []

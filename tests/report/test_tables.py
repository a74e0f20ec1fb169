"""Estimates as text for a manuscript."""

import numpy as np
import pandas as pd
import pytest

import igmstan as igm


def table_of(keys, names, numbers=None):
    index = pd.MultiIndex.from_tuples(keys, names=names)
    return pd.DataFrame(numbers or [[0.5, 0.25, 0.75]] * len(keys), index, ENDS)


ENDS = ["estimate", "lower", "upper"]
DIFFERENCES = table_of(
    [("z", "y", "b"), ("z", "y", "a"), ("k", "y", "b"), ("m", "y", "b")],
    ["group", "minus", "parameter"],
    [[-0.154, -0.236, -0.004], [0.1, np.nan, np.nan], [np.nan] * 3, [1, 0, 2]],
)


def test_the_papers_numbers(fits):
    table = igm.format_estimates(fits["exact"], parameters=["b", "a"])
    assert [*table["estimate"].items()] == [("b", "0.31 [0.29, 0.33]"), ("a", "0.26 [0.24, 0.27]")]


def test_signs_missing_values_and_order():
    table = igm.format_estimates(DIFFERENCES)
    assert table.index.tolist() == ["z − y", "k − y", "m − y"] and [*table] == ["b", "a"]
    assert table.to_numpy().tolist() == [
        ["−0.15 [−0.24, 0.00]", "0.10 [–, –]"],
        ["–", "–"],
        ["1.00 [0.00, 2.00]", "–"],
    ]
    assert igm.format_estimates(DIFFERENCES, decimals=3).iloc[0, 0] == "−0.154 [−0.236, −0.004]"
    latex = igm.format_estimates(DIFFERENCES, "latex")
    assert latex.isascii() and r"z $-$ y & $-$0.15 [$-$0.24, 0.00] & 0.10 [--, --] \\" in latex
    html = igm.format_estimates(DIFFERENCES, "html")
    assert html.isascii() and "<td>&#8722;0.15 [&#8722;0.24, 0.00]</td>" in html


def test_rows_with_one_label_stay_apart():
    many = igm.fit_many([[754, 137, 522, 215], [20, 3, 6, 18]], [845, 25]).set_axis(["x", "x"])
    assert [text[:4] for text in igm.format_estimates(many)["b"]] == ["0.31", "0.59"]


@pytest.mark.parametrize(
    ("to", "expected"),
    [
        (
            "latex",
            r"{[}1{]} a\_b \& 5\% $|$ \textless{}i\textgreater{} \textbackslash{}x \$",
        ),
        ("markdown", r"\[1\] a\_b \& 5% \| \<i\> \\x \$"),
        ("html", r"[1] a_b &amp; 5% | &lt;i&gt; \x $"),
    ],
)
def test_labels_stay_text(to, expected):
    label = "[1] a_b & 5%\n| <i> \\x $"
    table = table_of([(label, "007", "b")], [label, "b", "parameter"])
    text = igm.format_estimates(table, to)
    assert text.count(expected) == 2 and "007" in text and "0.50 [0.25, 0.75]" in text


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ([1, 2], {}, "Give a fit"),
        (DIFFERENCES[:0], {}, "Give a fit"),
        (DIFFERENCES, {"to": "word"}, "'html'"),
        (DIFFERENCES, {"decimals": -1}, "decimals"),
        (DIFFERENCES, {"parameters": "c"}, "choose from 'b', 'a'"),
        (DIFFERENCES, {"parameters": []}, "empty"),
        (DIFFERENCES.xs("b", level="parameter"), {"parameters": "b"}, "no effect"),
    ],
)
def test_bad_input(table, options, message):
    with pytest.raises(igm.InputError, match=message):
        igm.format_estimates(table, **options)

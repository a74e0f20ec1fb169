"""Workbooks are read as Excel shows them."""

import zipfile

import openpyxl
import pytest
from helpers import CARDS

import igmstan as igm

HEADER = ["condition", "n", *CARDS]
X, Y = ["x", 25, 22, 4, 15, 6], ["y", 30, 20, 3, 6, 18]


@pytest.fixture
def book():
    return openpyxl.Workbook()


@pytest.fixture
def saved(book, tmp_path):
    def save(rows, *edits):
        """`edits` are replacements in the XML, for what openpyxl cannot write."""
        for row in rows:
            book.worksheets[0].append(row)
        book.save(tmp_path / "raw.xlsx")
        path = tmp_path / "book.xlsx"
        with zipfile.ZipFile(tmp_path / "raw.xlsx") as raw, zipfile.ZipFile(path, "w") as edited:
            for name in raw.namelist():
                content = raw.read(name).replace(b"<v />", b"<v></v>").replace(b"<v/>", b"<v></v>")
                for old, new in edits:
                    content = content.replace(old, new)
                edited.writestr(name, content)
        return path

    return save


def test_a_hidden_sheet_is_read_only_by_name(book, saved):
    old = book.create_sheet("old")
    old.append(HEADER)
    old.append(Y)
    old.sheet_state = "hidden"
    path = saved([["condition", "n", *"EK47"], X])
    with pytest.raises(igm.InputError, match="sheet 'Sheet' has no columns for the cards"):
        igm.read_selections(path)
    data = igm.read_selections(path, cards=dict(zip("EK47", CARDS, strict=True)))
    assert data.labels == ("x",) and "Hidden, and not read: 'old'" in data.notes[0]
    assert igm.read_selections(path, sheet="old").labels == ("y",)


def test_hidden_rows_are_left_out_and_named(book, saved):
    book.active.row_dimensions[3].hidden = True
    data = igm.read_selections(saved([HEADER, X, ["pilot", 9, 1, 1, 1, 1], Y]))
    assert data.labels == ("x", "y") and "1 row that Excel hides or filters out: 3" in data.notes[0]


def test_a_merged_label_names_all_its_rows(book, saved):
    saved([["condition", "n", "Selected"], [None, None, *CARDS], X, [None, *Y[1:]], Y])
    for cells in ("A1:A2", "B1:B2", "C1:F1", "A3:A4", *(f"{c}5:{c}6" for c in "ABCDEF")):
        book.active.merge_cells(cells)
    data = igm.read_selections(saved([]))
    assert data.labels == ("x", "x", "y") and data.n.tolist() == [25, 30, 30]


def test_formulas_count_only_with_their_stored_values(saved):
    path = saved([[*HEADER, "share"], [*X, "=C2/B2"]])
    assert igm.read_selections(path).n.tolist() == [25]
    formulas = [f"={column}2" for column in "ABCDEF"]
    for rows, stored in (([formulas], b"<v></v>"), ([], b"<v>0</v>")):
        with pytest.raises(igm.InputError, match="row 3: n is a formula with no stored value"):
            igm.read_selections(saved(rows, (b"<v></v>", stored)))
    calculated = saved([], (b"<v></v>", b"<v>5</v>"), (b'fullCalcOnLoad="1"', b""))
    assert igm.read_selections(calculated).n.tolist() == [25, 5]


def test_an_error_value_is_missing_and_leaves_a_column_numeric(saved):
    path = saved([[*HEADER, "age"], [*X, 20.5], [*Y, "#DIV/0!"]])
    assert igm.read_selections(path).columns["age"].fillna(-1).tolist() == [20.5, -1]
    with pytest.raises(igm.InputError, match="row 3: age is '#DIV/0!', a missing value"):
        igm.read_selections(path, moderators="age")


def test_an_empty_row_among_ticks_may_be_an_answer(saved):
    with pytest.raises(igm.InputError, match="row 3 is empty"):
        igm.read_selections(saved([CARDS, [1, None, 1], [], [1]]))


def test_a_merged_count_is_not_counted_twice(book, saved):
    saved([[*HEADER, "source"], [*X, "Table 1"], [None] * 6 + ["page 3"], [*Y, "Table 2"]])
    for column in "ABCDEF":
        book.active.merge_cells(f"{column}2:{column}3")
    with pytest.raises(igm.InputError, match="row 3: p is merged with the row above"):
        igm.read_selections(saved([]))


def test_a_summary_is_not_chosen_over_a_wide_sheet(book, saved):
    summary = book.create_sheet("Summary")
    summary.append(HEADER)
    summary.append(X)
    with pytest.raises(igm.InputError, match="several sheets"):
        igm.read_selections(saved([[f"{k}_{card}" for k in "ab" for card in CARDS], [1, 0] * 4]))

import csv
import functools
import hashlib
import http.server
import io
import json
import threading
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from helpers import CARDS, PATTERNS, ROOT
from hypothesis import given, settings, strategies as st

import igmstan as igm
from igmstan.selections import datasets

HEADER = "condition,n,p,not_p,q,not_q\n"
ROWS = "x,25,22,4,15,6\ny,30,20,3,6,18\n"
COUNTS = [[22, 4, 15, 6], [20, 3, 6, 18]]
FACES = {"A": "p", "K": "not_p", "2": "q", "7": "not_q"}
SPELLINGS = [CARDS, ["P", "Not P", "Q", "not-q"], ["p", "¬p", "q", "~q"], ["TA", "FA", "TC", "FC"]]


def workbook(**sheets):
    book, content = openpyxl.Workbook(write_only=True), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(content)
    return content.getvalue()


def test_the_real_files(real_data):
    published = igm.read_selections(real_data / "ragni2018_as_published.csv")
    expected = pd.read_csv(real_data / "ragni2018_counts.csv")
    assert published.counts.tolist() == expected[CARDS].to_numpy().tolist()
    assert published.n.tolist() == expected["n"].tolist()
    assert published.columns["content"].nunique() == 3
    trials = igm.read_selections(real_data / "delidata_trials.csv")
    assert (trials.counts.tolist(), trials.n.tolist()) == ([[1491, 427, 1039, 598]], [1952])
    klauer = igm.fit_hierarchical(real_data / "klauer2007_patterns.csv", seed=1)
    assert klauer.diagnostics.converged and klauer.data.counts[0].tolist() == [241, 44, 153, 54]


def as_layout(layout, answers, labels, names, draw):
    """`answers` has a list of pattern numbers for each condition."""
    bits = [[[int(digit) for digit in PATTERNS[answer]] for answer in own] for own in answers]
    if layout == "counts":
        rows = [
            [k, len(own), *map(int, np.sum(own, axis=0))]
            for k, own in zip(labels, bits, strict=True)
        ]
        return ["condition", "N", *names], rows
    if layout == "patterns":
        style = draw(st.sampled_from([str, lambda p: str(int(p)), "X{}".format]))
        rows = [
            [k, *(own.count(p) for p in range(16))] for k, own in zip(labels, answers, strict=True)
        ]
        return ["condition", *map(style, PATTERNS)], rows
    trials = [(label, row) for label, own in zip(labels, bits, strict=True) for row in own]
    if layout == "cards":
        words = draw(st.sampled_from([(0, 1), ("FALSE", "TRUE"), ("no", "Yes")]))
        return ["condition", *names], [[k, *(words[bit] for bit in row)] for k, row in trials]
    join = draw(st.sampled_from([json.dumps, lambda faces: ",".join(faces) or "none"]))
    chosen = [[k, join([f for f, bit in zip(FACES, row, strict=True) if bit])] for k, row in trials]
    return ["condition", "chosen"], chosen


@settings(max_examples=150)
@given(data=st.data())
def test_a_table_written_in_many_ways_reads_back(tmp_path_factory, data):
    draw = data.draw
    labels = draw(st.permutations(["NA", "007", "déontique, hard", 'say "x"', "1.10"]))[
        : draw(st.integers(1, 4))
    ]
    answers = [[15, 15, *draw(st.lists(st.integers(0, 15), max_size=6))] for _ in labels]
    layout = draw(st.sampled_from(["counts", "patterns", "cards", "list"]))
    header, rows = as_layout(layout, answers, labels, draw(st.sampled_from(SPELLINGS)), draw)

    delimiter = draw(st.sampled_from([",", ";", "\t", "xlsx"]))
    if draw(st.booleans()):
        point = {";": "{},0".format, "xlsx": float}.get(delimiter, "{}.0".format)
        rows = [
            [point(cell) if isinstance(cell, int) else f" {cell} " for cell in row] for row in rows
        ]
    order = draw(st.permutations(range(len(header) + 1)))
    table = [[[*row, None][column] for column in order] for row in [header, *rows]]
    blank = [None] * len(order)
    if draw(st.booleans()):
        table = [["Study 1: results", *blank[1:]], blank, *table[:2], blank, *table[2:], blank]

    path = tmp_path_factory.getbasetemp() / ("table.xlsx" if delimiter == "xlsx" else "table.csv")
    if delimiter == "xlsx":
        path.write_bytes(workbook(data=table))
    else:
        text = io.StringIO()
        ending = draw(st.sampled_from(["\n", "\r\n"]))
        csv.writer(text, delimiter=delimiter, lineterminator=ending).writerows(table)
        encoding = draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
        path.write_bytes(text.getvalue().encode(encoding))

    found = igm.read_selections(path, cards=FACES if layout == "list" else None, keep_totals=True)
    patterns = [np.bincount(own, minlength=16) for own in answers]
    assert list(found.labels) == labels
    assert found.n.tolist() == [len(own) for own in answers]
    assert (
        found.counts.tolist()
        == (patterns @ np.array([list(map(int, p)) for p in PATTERNS])).tolist()
    )
    assert found.patterns is None if layout == "counts" else (found.patterns == patterns).all()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HEADER + ROWS + "Total,55,42,7,21,24\n", "line 4 looks like a totals row"),
        (HEADER + ROWS + ",55,42,7,21,24\n", "line 4 looks like a totals row"),
        (HEADER + ROWS + "total xy,55,42,7,21,24\nz,9,1,1,1,1\n", "line 4 looks like a totals row"),
        ("Title\n\n" + HEADER + "x,25,22,,15,6\n", "line 4: not_p is missing"),
        (
            HEADER + '"two\nlines",25,22,4,15,6\ny,30,n/a,3,6,18\n',
            "line 4: p is 'n/a', not a number",
        ),
        (HEADER + "x,25,88%,16%,60%,24%\n", "line 2: p is '88%', a percentage"),
        (HEADER + "x,25,88,16,60,24\n", "line 2: p is 88, more than n.*percentages"),
        (HEADER + "x,25,.88,.16,.6,.24\n", "line 2: p is 0.88, which looks like a proportion"),
        (HEADER + "x,25,1,0,1,0\n", "several ways.*`layout`"),
        ('selection,n\n"p,q",59\np,42\n', "two ways.*'frequencies' if 'n'"),
        ("p,not_p,q,not_q,Freq\n1,0,1,0,59\n1,0,0,0,42\n", "two ways.*'frequencies' if 'Freq'"),
        (",".join(PATTERNS) + "\n" + "6," * 15 + "11\n", "about 100, as percentages do"),
        (HEADER + ROWS + ",55,42,7,21,24\nz,9,1,1,1,1\n", "line 4 looks like a totals row"),
        (HEADER + "x, y,25,22,4,15,6\n" + ROWS, "line 2: '6' stands beyond"),
        (HEADER + 'x,25,22,4,15,6\n"y,30,20,3,6,18\n', "line 3.*quotation"),
        ("n;p;not_p;q;not_q\n1.200;900;100;600;200\n", "line 2: n is '1.200'.*`decimal`"),
        ("n,p,p,not_p,q,not_q\n25,22,1,4,15,6\n", "2 columns named 'p'"),
        ("n,p,TA,not_p,q,not_q\n25,22,1,4,15,6\n", "duplicate columns for p"),
        ("n,p,not_p,q\n25,22,4,15\n", "no column for not_q"),
        ("n,A,K,two,seven\n25,22,4,15,6\n", "no columns for the cards.*`cards`"),
        ("p,not_p,q,not_q\n1,0,1,0\n1,,0,0\n", "line 3: not_p is missing"),
        ("p,not_p,q,not_q\n1,0,1,0\n1,0,0,0\n2,0,1,0\n", "line 4: p is '2'.*totals row"),
        ("condition,p,not_p,q,not_q\nx,1,0,1,0\n,1,0,0,0\n", "line 3: condition is missing"),
        ("id,chosen\n1,p\n2,\n", "line 3: the answer in 'chosen' is blank"),
        ("chosen\np\n\nq\n", "line 3 is empty, which may be an answer"),
        ('id,chosen\n1,"A,7"\n', "line 2.*'A' is not a known card"),
        (",".join(PATTERNS[:15]) + "\n" + "1," * 14 + "1\n", "no column for 1111"),
        (
            ",".join([*PATTERNS, "n"]) + "\n" + "1," * 16 + "20\n",
            "n is 20, but the patterns give 16",
        ),
        (HEADER + ROWS.replace("y", "y\0"), "NUL|not text"),
        (HEADER, "no data"),
        ("", "empty"),
    ],
)
def test_a_doubtful_file_names_the_place_and_the_remedy(read, content, message):
    with pytest.raises(igm.InputError, match=message):
        read(content)


def test_the_options_that_settle_a_doubt(read):
    assert len(read(HEADER + ROWS + "z,55,42,7,21,24\n", keep_totals=True)) == 3
    assert read("n;p;not_p;q;not_q\n1.200;900;100;600;200\n", decimal=",").n[0] == 1200
    assert read('n,p,not_p,q,not_q\n"1,200",900,100,600,200\n').n[0] == 1200
    assert read(HEADER + "x,25,1,0,1,0\n", layout="counts").n[0] == 25
    assert read(HEADER + "x,25,1,0,1,0\n", layout="trials").n[0] == 1
    named = read("size,A,2,K,7,p\n25,22,15,4,6,.03\n", cards=FACES, n_column="size")
    assert named.counts.tolist() == COUNTS[:1] and named.columns["p"][0] == 0.03


def test_a_table_of_answers_with_their_frequencies(read):
    listed = 'selection,votes\n"p,q",59\np,42\n"p,not_q",5\nnone,0\n'
    columns = "p,not_p,q,not_q,count\n1,0,1,0,59\n1,0,0,0,42\n1,0,0,1,5\n"
    for data in (read(listed, n_column="votes"), read(columns, layout="frequencies")):
        assert (data.n.tolist(), data.counts.tolist()) == ([106], [[106, 0, 59, 5]])
        assert data.patterns[0, 0b1010] == 59
    assert read(columns, layout="trials").n[0] == 3
    assert read("chosen,frequency\np,high\nq,low\n").n[0] == 2
    with pytest.raises(igm.InputError, match=r"line 2: count is 0\.59"):
        read(columns.replace("59", "0.59"), layout="frequencies")


def test_grouping_by_other_columns_does_not_replace_the_files_conditions(read):
    content = "condition,id,lab,chosen\nx,1,k,p\nx,2,k,q\ny,3,k,p\n"
    people = read(content, by="id")
    assert people.column("condition").tolist() == ["x", "x", "y"]
    assert people.to_frame()["label"].tolist() == ["1", "2", "3"]
    with pytest.raises(igm.InputError, match="varied between rows that were added up"):
        read(content, by="lab").column("condition")


def test_an_option_that_would_be_ignored_or_misapplied_is_refused(read):
    with pytest.raises(igm.InputError, match="`decimal` has no effect on a DataFrame"):
        igm.read_selections(pd.DataFrame(COUNTS, columns=CARDS).assign(n=30), decimal=",")
    with pytest.raises(igm.InputError, match=r"`decimal` has no effect.*workbook"):
        read(workbook(data=[["n", *CARDS], [25, *COUNTS[0]]]), "book.xlsx", decimal=",")


def test_a_fit_shows_how_its_file_was_read(read):
    assert "Skipped 1 line above" in repr(igm.fit_mle(read("Title\n" + HEADER + ROWS), seed=1))


def test_rows_merge_only_when_asked(read):
    content = "condition;age;n;p;not_p;q;not_q\nx;20,5;25;22;4;15;6\nx;31;30;20;3;6;18\n"
    apart, merged = read(content), read(content, by="condition")
    assert apart.counts.tolist() == COUNTS and apart.columns["age"].tolist() == [20.5, 31]
    assert merged.counts.tolist() == [[42, 7, 21, 24]] and "'age'" in merged.notes[0]


def test_trials_group_by_any_columns(read):
    content = "id,sex,p,not_p,q,not_q\n01,f,1,0,1,0\n01,f,1,0,0,1\n02,m,0,0,1,0\n"
    people = read(content, by="id")
    assert people.labels == ("01", "02") and people.columns["sex"].tolist() == ["f", "m"]
    assert people.counts.tolist() == [[2, 0, 1, 1], [0, 0, 1, 0]]
    assert read(content, by=["sex", "id"]).labels == ("f / 01", "m / 02")
    assert "trials: 1 condition, 2 participants, 3 trials" in repr(read(content))


def test_data_frames():
    frame = pd.DataFrame(COUNTS, columns=CARDS, index=["x", "y"]).assign(n=[25, 30])
    assert igm.read_selections(frame).labels == ("x", "y")
    lists = pd.DataFrame({"chosen": [["A", 7], [], ("K",)]})
    assert igm.read_selections(lists, cards=FACES).counts.tolist() == [[1, 1, 0, 1]]
    arrow = pd.Series([["p", "q"], []], dtype=pd.ArrowDtype(pa.list_(pa.string())))
    assert igm.read_selections(arrow.to_frame("chosen")).counts.tolist() == [[1, 0, 1, 0]]
    indexed = (
        frame.assign(lab="k", year=[1, 2])
        .set_index("lab")
        .set_index("year", drop=False, append=True)
    )
    assert list(igm.read_selections(indexed).columns) == ["lab", "year"]
    with pytest.raises(igm.InputError, match="duplicate columns for p"):
        igm.read_selections(frame.assign(**{"p.1": 3}))


def test_workbooks_with_several_sheets(read):
    table = [["n", *CARDS], [25, *COUNTS[0]]]
    assert read(workbook(notes=[["about"]], data=table), "book.xlsx").n[0] == 25
    two = workbook(first=table, second=[table[0], [30, *COUNTS[1]]])
    with pytest.raises(igm.InputError, match=r"several sheets.*`sheet`"):
        read(two, "book.xlsx")
    assert read(two, "book.xlsx", sheet="second").n[0] == 30
    with pytest.raises(igm.InputError, match="not a readable xlsx"):
        read(two[:200], "book.xlsx")


def test_limits(read, tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(200_000_001)
    with pytest.raises(igm.InputError, match="limit of 200 MB"):
        igm.read_selections(tmp_path / "huge.csv")
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("sheet.xml", "x")
        archive.infolist()[0].file_size = 600_000_000
    with pytest.raises(igm.InputError, match="unpacks to 600 MB"):
        read(content.getvalue(), "bomb.xlsx")


def test_the_shipped_examples_agree():
    trials, patterns = (igm.load_dataset(f"simulated_{name}") for name in ("trials", "patterns"))
    expected = pd.read_csv(ROOT / "data" / "simulated_trials.csv").groupby("condition")[CARDS].sum()
    assert trials.counts.tolist() == patterns.counts.tolist() == expected.to_numpy().tolist()
    assert "Simulated" in trials.notes[0]


def test_the_pinned_hash_is_the_published_files(real_data):
    content = (real_data / "ragni2018_as_published.csv").read_bytes()
    assert hashlib.sha256(content).hexdigest() == datasets.RAGNI_SHA256


def test_downloading(tmp_path, monkeypatch):
    content = (";".join(["content", *PATTERNS]) + "\ngeneralization " + ";2" * 16).encode()
    (tmp_path / "file.csv").write_bytes(content)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    monkeypatch.setenv("IGMSTAN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(
            datasets, "RAGNI_URL", f"http://127.0.0.1:{server.server_port}/file.csv"
        )
        monkeypatch.setenv("IGMSTAN_OFFLINE", "1")
        with pytest.raises(igm.BackendError, match="IGMSTAN_OFFLINE"):
            igm.load_dataset("ragni2018")
        monkeypatch.delenv("IGMSTAN_OFFLINE")
        with pytest.raises(igm.BackendError, match="intact"):
            igm.load_dataset("ragni2018")
        monkeypatch.setattr(datasets, "RAGNI_SHA256", hashlib.sha256(content).hexdigest())
        igm.load_dataset("ragni2018")
        server.shutdown()
    cached = igm.load_dataset("ragni2018")
    assert (cached.n[0], cached.columns["content"][0]) == (32, "everyday")
    assert "Ragni, Kola and Johnson-Laird" in cached.notes[0]

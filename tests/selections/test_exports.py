"""What experiment software, surveys and R export. The files in files/ are invented."""

import json
import shlex

import numpy as np
import pandas as pd
import pytest
from helpers import CARDS, PATTERNS, ROOT, commands_in
from hypothesis import given, settings, strategies as st

import igmstan as igm

FILES = ROOT / "tests" / "files"
FACES = {"E": "p", "K": "not_p", "4": "q", "7": "not_q"}
NEGATED = FACES | {"4": "not_q", "7": "q"}
FACE_FLAGS = "--cards E=p K=not_p 4=q 7=not_q"
SIX = [[6, 5, 1, 3, 2]]
R_TABLE = [[20, 17, 3, 11, 4], [22, 19, 2, 6, 13]]
ANSWERS = ["1010", "1000", "1001", "1010", "0100", "1011"]


def numbers(data):
    return np.column_stack([data.n, data.counts]).tolist()


def printed_numbers(out):
    return [list(map(int, row.split()[-5:])) for row in out.splitlines()[1:]]


def lines(header, rows):
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n"


@pytest.mark.parametrize(
    ("command", "expected", "said"),
    [
        ("long_one_row_per_click.csv --layout cards", SIX, "6 participants"),
        ("long_one_row_per_card.csv", SIX, "as cards"),
        ("long_one_row_per_card.csv --chosen card", SIX, "as cards"),
        ("long_one_row_per_card.csv --chosen selected", SIX, "as cards"),
        (
            "frequencies_unusual_name.csv --layout frequencies --n-column exp1",
            [[55, 55, 0, 30, 5]],
            "55 participants",
        ),
        (
            "faces_vary_by_item.csv --by rule --cards roles_by_rule.csv",
            [[2, 2, 0, 1, 1], [2, 2, 0, 0, 2]],
            "if E then not 4",
        ),
        ("tab_with_json.tsv", SIX, ""),
        (f"tab_with_json.tsv --chosen shown {FACE_FLAGS}", SIX, ""),
        ("r_write_table.txt", R_TABLE, "hint"),
        ("r_write_table_no_rownames.txt", R_TABLE, "hint"),
        ("r_write_table_tab.txt", R_TABLE, "hint"),
        (f"r_row_names_header.csv --chosen picked {FACE_FLAGS}", [[3, 3, 0, 1, 1]], ""),
        ("r_matrix_column.csv", SIX, "ctl"),
        ("pattern_column_trials.csv", SIX, "digits were read as p, not-p"),
        (
            "pattern_column_frequencies.csv --by group --layout frequencies",
            [[12, 11, 0, 7, 1], [9, 9, 0, 3, 6]],
            "hint",
        ),
        (f"qualtrics_list.csv --chosen Q1 {FACE_FLAGS}", SIX, "2 extra header rows"),
        ("qualtrics_split.csv --cards Q1_1=p Q1_2=not_p Q1_3=q Q1_4=not_q", SIX, ""),
        ("checkbox_blanks.csv", SIX, "only ticks and blanks"),
        (f"faces_run_together.csv {FACE_FLAGS}", SIX, ""),
        (f"jspsych_multi_select.csv --chosen response {FACE_FLAGS}", SIX, ""),
        (f"python_sets.csv {FACE_FLAGS}", [[3, 3, 0, 1, 1]], ""),
        ("wide_two_items.csv --by item", [*SIX, [6, 6, 0, 0, 6]], "6 participants, 12 trials"),
    ],
)
def test_an_export_is_read(cli, monkeypatch, command, expected, said):
    monkeypatch.chdir(FILES)
    status, out, err = cli("read", *shlex.split(command))
    assert status == 0, err
    assert printed_numbers(out) == expected
    assert said in out + err


def test_the_manuals_recipes(cli, monkeypatch):
    monkeypatch.chdir(FILES / "software")
    expected = {
        "qualtrics.csv": ([[2, 2, 0, 1, 0], [2, 2, 0, 1, 2]], "2 participants, 4 trials"),
        "jspsych": ([[2, 2, 0, 1, 0], [2, 2, 0, 0, 2]], "2 participants, 4 trials"),
        "psychopy": ([[4, 3, 0, 1, 1]], "2 participants, 4 trials"),
        "r_table.txt": ([[11, 11, 0, 7, 0], [9, 9, 0, 3, 6]], "20 participants"),
    }
    for arguments in commands_in("files.md"):
        _, out, err = cli(*arguments)
        counts, people = expected.pop(arguments[1])
        assert printed_numbers(out) == counts and people in err
    assert not expected


@pytest.mark.parametrize(
    ("command", "causes"),
    [
        ("read long_one_row_per_click.csv", ["clicks or trials", "`layout`"]),
        ("read frequencies_unusual_name.csv", ["`layout`", "'exp1'"]),
        ("fit r_missing_moderator.csv --moderators trained", ["line 6", "--keep-na"]),
        ("compare r_missing_moderator.csv --by trained", ["line 6", "--keep-na"]),
        (f"read faces_vary_by_item.csv --by rule {FACE_FLAGS}", ["a map for each rule"]),
        ("read r_row_names_header.csv", ["'id', 'picked'"]),
        ("read proportions_no_header.csv", ["no header", "proportions"]),
        ("read canonical_four_patterns.txt", ["whole answers", "12 of the 16 are missing"]),
        ("read unclosed_quote_header.txt", ['line 1: the quotation marks of the cell "p do']),
    ],
)
def test_a_stop_names_its_cause(cli, monkeypatch, command, causes):
    monkeypatch.chdir(FILES)
    status, out, err = cli(*shlex.split(command))
    assert status == 2 and not out
    assert all(cause in err for cause in causes), err


def in_shape(shape, trials, draw):
    """A table and its options, from rows of person, item and pattern. Everyone sees every item."""
    roles = {item: draw(st.permutations(list(FACES))) for item in trials["item"].unique()}
    options = {"cards": {k: dict(zip(v, CARDS, strict=True)) for k, v in roles.items()}}
    options["cards_by"] = "item"
    cards = [
        {"subject": who, "item": item, "card": face, "turned": int(digit)}
        for who, item, pattern in trials.itertuples(index=False)
        for face, digit in zip(roles[item], pattern, strict=True)
    ]
    cards = pd.DataFrame(draw(st.permutations(cards)))
    if shape == "a row for each card":
        return cards, options
    chosen = cards[cards["turned"] == 1].groupby(["subject", "item"])["card"].agg(list)
    lists = trials.join(chosen, on=["subject", "item"]).drop(columns="pattern")
    lists["card"] = [own if isinstance(own, list) else [] for own in lists["card"]]
    if shape == "a row for each click":
        return lists.explode("card").fillna("none"), options | {"layout": "cards", "trial": "item"}
    if shape == "lists":
        spell = draw(
            st.sampled_from(
                [
                    lambda own: "".join(own) or "none",
                    lambda own: str(set(own)),
                    lambda own: json.dumps({"Q0": own}),
                    lambda own: json.dumps({face: face in own for face in FACES}),
                    lambda own: f"c({json.dumps(own)[1:-1]})",
                    lambda own: str(np.array(own)),
                    lambda own: str(tuple(own)),
                ]
            )
        )
        return lists.assign(card=lists["card"].map(spell)), options | {"layout": "trials"}
    if shape == "wide":
        name = draw(st.sampled_from(["{0}_{1}", "{1}.{0}", "{0} - {1}", "{0}[{1}]"]))
        wide = cards.pivot(index="subject", columns=["item", "card"], values="turned")
        wide.columns = [name.format(*column) for column in wide.columns]
        return wide.reset_index(), options
    if shape == "pattern columns":
        prefix = draw(st.sampled_from(["y.", "f", "exp1_", "P1"]))
        marks = {prefix + own: (trials["pattern"] == own) * 1 for own in PATTERNS}
        return trials.drop(columns="pattern").assign(**marks), {}
    return trials, {}


SHAPES = ["a row for each card", "a row for each click", "lists", "wide", "pattern columns"]


@pytest.mark.parametrize("shape", [*SHAPES, "a pattern column"])
@settings(max_examples=12)
@given(data=st.data())
def test_every_shape_gives_back_who_answered_what(tmp_path_factory, shape, data):
    items, people = ["beer", "abstract", "post"], [f"s{k}" for k in range(1, 5)]
    rows = [
        (who, item, data.draw(st.sampled_from(PATTERNS[:15]))) for who in people for item in items
    ]
    rows[0] = (*rows[0][:2], "1010")
    trials = pd.DataFrame(rows, columns=["subject", "item", "pattern"])
    table, options = in_shape(shape, trials, data.draw)
    path = tmp_path_factory.getbasetemp() / "shape.txt"
    table.to_csv(path, sep=data.draw(st.sampled_from(",;\t ")), index=data.draw(st.booleans()))

    for source in (path, table):
        found = igm.read_selections(source, by="item", **options)
        who = found.participants
        answers = zip(who.person, who.condition, who.pattern, strict=True)
        read = [(who.names[p], found.labels[c], PATTERNS[a]) for p, c, a in answers]
        assert sorted(read) == sorted(rows) and (who.times == 1).all()


CLICKS = [
    (f"s{k}", c)
    for k, own in enumerate(ANSWERS)
    for c, d in zip(CARDS, own, strict=True)
    if d == "1"
]
CARD_ROWS = [
    (f"s{k}", c, d) for k, own in enumerate(ANSWERS) for c, d in zip(CARDS, own, strict=True)
]
GROUPED = [(g, own, 7 * k + g) for g in (1, 2) for k, own in enumerate(["1010", "1000", "1001"])]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (lines("subject,stimulus,turned", CARD_ROWS), {}),
        (lines("who,card,pressed", CARD_ROWS), {"chosen": "pressed", "participant": "who"}),
        (lines("id,card,selected", [(k, c, "x" * int(d)) for k, c, d in CARD_ROWS]), {}),
        (lines("id,card", CLICKS), {"layout": "cards"}),
        (lines("pattern", [[int(own)] for own in ANSWERS]), {}),
        (
            lines("id,resp", enumerate(f'"{list(map(int, a))}"' for a in ANSWERS)),
            {"chosen": "resp"},
        ),
        (lines("sel_p,sel_notp,sel_q,sel_notq", ANSWERS), {}),
        (lines("n,n_p,n_not_p,n_q,n_not_q", SIX), {}),
        (lines("p,not_p,q,not_q", ANSWERS).replace("0", "NA"), {}),
        (lines("p,not_p,q,not_q", ANSWERS).replace("0", "").replace("1", "✓"), {}),
        ("E,K,4,7\nE,,4,\nE,,,\nE,,,7\nE,,4,\n,K,,\nE,,4,7\n", {"cards": FACES}),
        ('"chosen"\n"p,q"\n"p"\n"p,not_q"\n"p,q"\n"not_p"\n"p,q,not_q"\n', {}),
        (
            lines("Which cards?", [['"p, q"'], "p", ["p not_q"], ["p q"], ["¬p"], ["p q ¬q"]]),
            {"chosen": "Which cards?"},
        ),
        ('"pattern"\n' + "".join(f'"{k}" "{own}"\n' for k, own in enumerate(ANSWERS)), {}),
        ("n p not_p q not_q\nctl 6 5 1 3 2\n", {}),
        (
            lines("w___1,w___2,w___3,w___4", ANSWERS),
            {"cards": dict(zip("1234", CARDS, strict=True))},
        ),
        (
            "id,first,second,third\n1,p,q,\n2,p,,\n3,not_q,p,\n4,q,p,\n5,not_p,,\n6,p,q,not_q\n",
            {
                "chosen": ["first", "second", "third"],
                "layout": "cards",
                "trial": "id",
                "blank": "skip",
            },
        ),
        ("chosen\npq\np\np_notq\np & q\n¬p\np and q and not q\n", {}),
        ("n p not_p q not_q\n1 6 5 1 3 2\n", {}),
        ('"x" "n" "p" "not_p" "q" "not_q" \n"7" "a \\"b\\"" 6 5 1 3 2 \n \n', {}),
        (
            '"p" "not_p" "q" "not_q"\n"1" 1  1 \n"2" 1   \n'
            '"3" 1   1\n"4" 1  1 \n"5"  1  \n"6" 1  1 1',
            {},
        ),
    ],
)
def test_other_spellings(read, content, options):
    assert (
        numbers(read(content, "study.txt" if content[1] == " " else "study.csv", **options)) == SIX
    )


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (lines("who,selected", CLICKS), {}, "clicks or trials"),
        (lines("id,card,pressed", CARD_ROWS), {}, "clicks or trials"),
        (lines("id,card,pressed", CARD_ROWS), {"layout": "cards"}, "'pressed' with `chosen`"),
        (lines("id,card,pressed", CARD_ROWS), {"layout": "cards", "trial": "id"}, "all four cards"),
        (lines("who,card", CLICKS), {"layout": "cards"}, "which rows make up a trial"),
        (lines("id,card", [*CLICKS, CLICKS[0]]), {"layout": "cards"}, "line 13.*`trial`"),
        (lines("id,card,selected", CARD_ROWS[:-1]), {}, "line 22.*lacks some other card"),
        (lines("id,card,selected", [("s0", "p", ""), *CARD_ROWS[1:]]), {}, "line 2: selected is m"),
        (
            lines("id,card,trial", [(*own, k) for k, own in enumerate(CLICKS)]),
            {"layout": "cards"},
            "every row would be a trial",
        ),
        ("card,n\np,22\nnot_p,4\nq,15\nnot_q,6\n", {"n_column": "n"}, "how many chose each card"),
        ("pattern,share\n1010,46%\n1000,33%\n1001,21%\n", {}, "'frequencies' if 'share'"),
        (lines("exp,pattern,votes", GROUPED), {}, "'frequencies' if 'votes'"),
        (lines("id,pattern,k", [(k, p, k % 5) for k, p in enumerate(PATTERNS)]), {}, "if 'k'"),
        ("a_p,a_not_p,a_q,a_not_q,b_p,b_q,b_not_q\n1,0,1,0,1,0,1\n", {}, "only 'b_p'"),
        ("p1,not_p1,q1,not_q1,p2,not_p2,q2,not_q2\n1,0,1,0,1,0,2,0\n", {}, "line 2, item '2': q"),
        ("id,p,not_p,q,not_q\n1,1,,1,\n2,,,,\n", {}, "line 3.*blank.*`blank`"),
        ("p,not_p,q,not_q\n1,,1,\n1,,,\n,,,\n", {}, "line 4 is empty"),
        ("id,p,not_p,q,not_q\n1,1,,1,\n2,-99,-99,-99,-99\n", {}, "line 3: p is '-99'"),
        ("p,not_p,q,not_q\n1,2,1,2\n2,2,1,\n", {}, "line 3: p is '2'"),
        ("id,p,not_p,q,not_q\n1,1,,1,\n2,NA,,1,\n", {}, "line 3: p is 'NA'"),
        (lines("id,card,selected", [*CARD_ROWS, ("s6", "z", 1)]), {}, "line 26: card is 'z'"),
        (
            lines("id,card,selected", [("s0", "p", 7), *CARD_ROWS[1:]]),
            {},
            "line 2: selected is '7'",
        ),
        ("id,p,not_p,q,not_q,\n1,1,0,1,0,1\n2,1,0,0,0,1\n", {}, "'1' stands beyond"),
        ("p,not_p,q,not_q\n22,,15,6\n", {}, "p is '22'"),
        ("id,p,not_p,q,not_q\n1,ja,nein,ja,nein\n2,ja,nein,,nein\n", {}, "line 2: p is 'ja'"),
        ("id,p,not_p,q,not_q\n1,x,,x,\n2,x,lost,,\n", {}, "line 3: not_p is 'lost'"),
        ("id,p,not_p,q,not_q\n1,1,,1,\n2,1,99,,\n", {}, "line 3: not_p is '99'"),
        ("condition,p,not_p,q,not_q\nx,17,,11,4\ny,17,2,,4\n", {}, "line 2: p is '17'"),
        (lines("subject,chosen", [(k, [c]) for k, c in CLICKS] + [("s9", [])]), {}, "clicks or t"),
        (lines("id,name,chosen", [(k, *own) for k, own in enumerate(CLICKS)]), {}, "clicks or t"),
        ("pattern,subjects\n1010,20\n1000,15\n1001,3\n", {}, "if 'subjects'"),
        ("g,pattern,k\nx,1010,7\nx,1000,4\ny,1001,9\nz,1001,12\n", {}, "if 'k'"),
        (lines("exp,pattern,name,k", [(g, p, f"n{p}", k) for g, p, k in GROUPED]), {}, "if 'k'"),
        ("chosen,k\np q,3\np,4\np not_q,-\n", {}, "if 'k'"),
        ("pattern,freq\n1010,1\n1000,0\n", {}, "if 'freq'"),
        ("id,n,p,not_p,q,not_q\n1,30,20,3,11,4,0\n2,32,22,2,6,13,1\n", {}, "'0' stands beyond"),
        ("id,kind,card\n1,x,p\n1,y,q\n2,x,q\n2,y,p\n", {"layout": "cards"}, "'kind' changes"),
        (
            lines("id,card,selected", [(k, c, 2 - int(d)) for k, c, d in CARD_ROWS]),
            {},
            "is '2', but",
        ),
        ("p,not_p,q,not_q,p2,not_p2,q2,not_q2\n1,0,1,0,1,0,0,1\n", {}, "beside the plain cards"),
        ("rule,chosen\nif E then 4,E4\nif E then not 4,E4\n", {"cards": FACES}, "each rule"),
        ("condition,chosen\n#REF!,p q\n", {}, "line 2: condition is '#REF!'"),
        ("id,chosen\nNA,p q\n2,p\n", {"keep_na": True}, "line 2: id is 'NA'"),
        ("id,selected\n1,1\n2,0\n", {}, "'1' is not a known card"),
        ("id,chosen\n1,p-q\n", {}, "'p-q' is not a known card"),
        ("chosen\n121\n", {"cards": dict(zip([1, 2, 12, 21], CARDS, strict=True))}, "several ways"),
        ("chosen\nNA\n", {"cards": dict(zip("AN47", CARDS, strict=True))}, "cards or a missing"),
        ('id,chosen\n1,"{""a"":[""p""],""b"":[""q""]}"\n', {}, "just one list"),
        ("id,chosen\n1," + "[" * 5000 + "]" * 5000, {}, "line 2.*not a list of cards"),
        ("id,chosen\nNA,p q\nNA,p\n3,q\n", {}, "line 2: id is 'NA'"),
        ("g,chosen\nx,p q\n#N/A,p\n", {"by": "g"}, "line 3: g is '#N/A', a missing value"),
        ("id,a,b,c,d,said\n1,E,K,4,7,E4\n2,E,K,4,7,E\n", {"cards": FACES}, "'id', 'a', 'b'"),
        ("id,task,said\n1,selection,p q\n2,selection,p\n", {}, "'id', 'task', 'said'"),
        ("n,p,not_p,q,not_q\n25,22,4,15,6,9\n", {}, "'9' stands beyond"),
        ("n,p,not_p,q,not_q,p_q,p_notq\n40,9,1,2,3,20,5\n", {}, "whole answers.*'counts'"),
        ("r,chosen\nx,E4\ny,E\n", {"cards": {"x": FACES}, "cards_by": "r"}, "line 3: r is 'y'"),
        ("r,chosen\nx,E4\n", {"cards": {"x": FACES}}, "`cards_by`"),
        ("r,chosen\nx,p q\n", {"where": {"r": "z"}}, "No row has 'z' as r; it holds 'x'"),
    ],
)
def test_a_doubt_is_a_stop(read, content, options, message):
    with pytest.raises(igm.InputError, match=message):
        read(content, **options)


def test_ordinary_trials_beside_whole_numbers_are_not_doubted(read):
    one_each = lines("id,age,pattern", [(1, 20, 1010), (2, 35, 1000), (3, 27, 1001)])
    assert read(one_each).n.tolist() == [3]
    six = [(k, "ab"[k // 3], 20 + k * k, own) for k, own in enumerate(ANSWERS)]
    assert numbers(read(lines("id,group,age,pattern", six))) == SIX
    repeated = [(who, 20 + who, k, own) for who in (1, 2) for k, own in enumerate(ANSWERS[:3])]
    assert read(lines("subject,age,order,pattern", repeated)).people == 2
    twice = [(who, k, 900 + 37 * who * k, ANSWERS[k]) for who in range(20) for k in (1, 2)]
    assert read(lines("subject,kind,rt,pattern", twice)).people == 20
    remarks = "chosen,remark\nE4,see if E has a 4\nE,see if there is no 4\n"
    assert read(remarks, cards=FACES).people == 2
    assert read("subject,selected\n1,p\n2,q\n3,p\n4,p\n5,not_q\n").n.tolist() == [5]


def test_the_user_says_what_a_blank_answer_means(read):
    ticks = "id,p,not_p,q,not_q\n1,1,,1,\n2,,,,\n3,1,,,\n"
    lists = "id,chosen\n1,p q\n2,\n3,p\n"
    cards = lines("id,card,selected", [*CARD_ROWS[:8], *(("x", card, "NA") for card in CARDS)])
    for content in (ticks, lists, cards):
        assert numbers(read(content, blank="none")) == [[3, 2, 0, 1, 0]]
        skipped = read(content, blank="skip")
        assert numbers(skipped) == [[2, 2, 0, 1, 0]] and skipped.people == 2
        assert any("Left out" in note for note in skipped.notes)


def test_wide_tables_keep_the_person_and_each_items_own_columns(read):
    content = "Q1_1,Q1_2,Q1_3,Q1_4,Q1_kind,Q2_1,Q2_2,Q2_3,Q2_4,Q2_kind\n"
    content += "E,,4,,plain,beer,,,16,social\nE,,,,plain,beer,,25,16,social\n"
    by_number = dict(zip("1234", CARDS, strict=True))
    by_name = {f"{item}_{k}": role for item in ("Q1", "Q2") for k, role in by_number.items()}
    for cards in (by_number, by_name):
        data = read(content, cards=cards)
        assert numbers(data) == [[2, 2, 0, 1, 0], [2, 2, 0, 1, 2]] and data.labels == ("Q1", "Q2")
        assert data.people == 2 and data.columns["kind"].tolist() == ["plain", "social"]
    beer = dict(zip(["beer", "coke", "25", "16"], CARDS, strict=True))
    header = ",".join([*(f"abs_{face}" for face in FACES), *(f"beer_{face}" for face in beer)])
    data = read(f"{header}\n1,0,1,0,1,0,0,1\n", cards=FACES | beer)
    assert numbers(data) == [[1, 1, 0, 1, 0], [1, 1, 0, 0, 1]]
    assert read("pattern_x,pattern_y\n1010,1001\n").counts.tolist() == data.counts.tolist()
    lists = read("id,Q1,Q2\n1,E4,E7\n2,E,\n", chosen=["Q1", "Q2"], cards=FACES, blank="skip")
    assert numbers(lists) == [[2, 2, 0, 1, 0], [1, 1, 0, 0, 1]] and lists.people == 2
    counts = "n,a_n,a_p,a_np,a_q,a_nq,b_n,b_p,b_np,b_q,b_nq\n55,25,22,4,15,6,30,20,3,6,18\n"
    data = read(counts, cards={"np": "not_p", "nq": "not_q"})
    assert numbers(data) == [[25, 22, 4, 15, 6], [30, 20, 3, 6, 18]]


def test_maps_that_vary_serve_counts_and_several_columns(read):
    counts = "rule,n,E,K,4,7\nplain,25,22,4,15,6\nnegated,30,20,3,18,7\n"
    data = read(counts, cards={"plain": FACES, "negated": NEGATED}, cards_by="rule")
    assert numbers(data) == [[25, 22, 4, 15, 6], [30, 20, 3, 7, 18]]
    table = pd.DataFrame([[1, "x", *"EK47"], [2, "x", *"KE74"]], columns=["list", "item", *CARDS])
    trials = read("list,item,chosen\n1,x,E4\n2,x,E7\n", cards=table, by="list")
    assert numbers(trials) == [[1, 1, 0, 1, 0], [1, 0, 1, 1, 0]]
    with pytest.raises(igm.InputError, match="Row 2 needs four different faces"):
        read(counts, cards=table.assign(list=1))


def test_sixteen_columns_named_by_their_cards_are_patterns(read):
    names = ["+".join(c for c, d in zip(CARDS, p, strict=True) if d == "1") for p in PATTERNS]
    data = read(lines(",".join(["none", *names[1:]][::-1]), [range(16, 0, -1)]))
    assert data.patterns.tolist() == [list(range(1, 17))]


def test_na_is_a_level_only_on_request_or_as_a_label(read):
    path = FILES / "r_missing_moderator.csv"
    with pytest.raises(igm.InputError, match=r"'c5'.*keep_na"):
        igm.fit_hierarchical(igm.read_selections(path), moderators="trained")
    kept = igm.read_selections(path, moderators="trained", keep_na=True)
    assert kept.levels("trained")[1] == ["yes", "no", "NA"]
    negations = read("condition,chosen\nAA,p q\nNA,p\n")
    assert (
        negations.labels == ("AA", "NA")
        and "line 3: 'NA' was read as a label" in negations.notes[0]
    )


def test_r_row_names_label_a_table_of_counts(read):
    for content in (
        '"n" "p" "not_p" "q" "not_q"\n"ctl" 6 5 1 3 2\n',
        ",n,p,not_p,q,not_q\nctl,6,5,1,3,2",
    ):
        data = read(content)
        assert (data.labels, numbers(data)) == (("ctl",), SIX)


def test_qualtrics_headers_are_skipped_in_a_data_frame_and_without_the_ids(read):
    frame = pd.read_csv(FILES / "qualtrics_list.csv")
    for table in (frame, frame.drop(index=1), frame[["Q1"]]):
        assert numbers(igm.read_selections(table, chosen="Q1", cards=FACES)) == SIX


@pytest.fixture
def folder(tmp_path):
    """As jsPsych leaves it: a file for each person, with screens that are no trials."""
    for number, answers in enumerate([("E4", "E7"), ("E", "E7"), ("K", "E")], 1):
        rows = [{"task": "welcome", "response": "f", "stimulus": "<p>Hello, you; " * 20_000}]
        for item, answer in zip(["letters", "beer"], answers, strict=True):
            rows.append({"task": "wason", "item": item, "response": json.dumps({"Q0": [*answer]})})
        pd.DataFrame(rows).iloc[:, :: (-1) ** number].to_csv(
            tmp_path / f"s{number}.csv", index=False
        )
    (tmp_path / "s1.log").write_text("not data")
    return tmp_path


TRIALS = {"chosen": "response", "cards": FACES, "where": {"task": "wason"}, "by": "item"}


def test_a_folder_is_one_data_set_whose_files_are_people(folder, cli):
    expected = [[3, 2, 1, 1, 0], [3, 3, 0, 0, 2]]
    for source in (folder, sorted(folder.glob("*.csv"))):
        data = igm.read_selections(source, **TRIALS)
        assert numbers(data) == expected
        assert data.participants.names == ("s1.csv", "s2.csv", "s3.csv")
    assert igm.read_selections(folder, participant=False, **TRIALS).people == 6
    flags = shlex.split(f"--chosen response {FACE_FLAGS} --where task=wason --by item")
    status, _, err = cli("read", folder, *flags)
    assert status == 0 and "3 participants, 6 trials" in err and "'s1.log'" in err
    status, _, err = cli("stan", "data", folder, *flags, "--output", folder / "s2.csv")
    assert status == 2 and "already this command's input" in err


def test_what_can_go_wrong_among_several_files(folder):
    (folder / "s4.csv").write_text("task,item,response\nwason,beer,E9\n")
    with pytest.raises(igm.InputError, match=r"s4\.csv, line 2: response is 'E9'"):
        igm.read_selections(folder, **TRIALS)
    (folder / "s4.csv").write_text("task,item,answer\nwason,beer,E4\n")
    with pytest.raises(igm.InputError, match=r"s4\.csv has no column 'response'"):
        igm.read_selections(folder, blank="skip", **TRIALS)
    (folder / "s4.xlsx").write_text("")
    with pytest.raises(igm.InputError, match="s4 is there twice"):
        igm.read_selections(folder, **TRIALS)


def test_where_takes_every_spelling_of_a_value(read):
    content = "done,block,chosen\nTrue,1,p q\nTRUE,1.0,p\nFalse,1,p\nTrue,2,q\n"
    assert numbers(read(content, where={"done": True, "block": 1})) == [[2, 2, 0, 1, 0]]


def test_a_wide_file_that_lacks_a_column_is_not_taken_for_unticked(tmp_path):
    header = "a_p,a_not_p,a_q,a_not_q,b_p,b_not_p,b_q,b_not_q"
    for name, own in (("1.csv", header), ("2.csv", header.replace("b_not_q", "b_nq"))):
        (tmp_path / name).write_text(f"{own}\n1,,1,,1,,,1\n")
    with pytest.raises(igm.InputError, match=r"2\.csv has no column 'b_not_q'"):
        igm.read_selections(tmp_path)


def test_a_batch_does_not_take_one_data_sets_gap_for_an_unticked_box(tmp_path):
    content = "dataset,p,not_p,q,not_q\nx,1,0,1,0\nx,1,0,0,1\ny,1,1,NA,1\n"
    (tmp_path / "long.csv").write_text(content)
    igm.run_batch(tmp_path / "long.csv", tmp_path / "out", seed=1)
    assert igm.collect_batch(tmp_path / "out")["status"].tolist() == ["ok", "bad"]


def test_who_answered_across_files(tmp_path):
    def read_files(*contents, **options):
        paths = [tmp_path / f"{number}.csv" for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_text(content)
        return igm.read_selections(paths, **options)

    sessions = ["participant,chosen\nann,p q\n", "Participant;Chosen\nann;p\n"]
    assert read_files(*sessions, "participant,chosen\n,q\n").participants.names == ("ann", "2.csv")
    restarting = ["id,chosen\n1,p q\n2,p\n"] * 2
    with pytest.raises(igm.InputError, match="same 'id' stands in several files"):
        read_files(*restarting)
    assert read_files(*restarting, participant=["file", "id"]).people == 4
    counts = read_files(*[lines("n,p,not_p,q,not_q", SIX)] * 2)
    assert counts.people == 12 and counts.columns["file"].tolist() == ["0.csv", "1.csv"]
    assert igm.fit_mle(sorted(tmp_path.glob("[01].csv")), seed=1).data.trials == 12


def test_a_batch_reads_the_same_shapes(tmp_path):
    wide = pd.read_csv(FILES / "wide_two_items.csv")
    igm.run_batch(wide, tmp_path / "wide", estimator="mle", dataset_column="item", seed=1)
    table = igm.collect_batch(tmp_path / "wide").set_index("dataset")
    alone = igm.fit_mle(FILES / "pattern_column_trials.csv", seed=1).summary()
    assert table.loc["abs", "a"] == pytest.approx(alone.loc["a", "estimate"], abs=1e-4)

    rows = [(name, *row) for name in "xy" for row in CARD_ROWS]
    rows = [*rows[:-1], *(("z", "s0", card, None) for card in CARDS)]
    long = pd.DataFrame(rows, columns=["dataset", "id", "card", "selected"])
    for name, own, reason in (("a", long, "blank"), ("b", long[long["dataset"] != "y"], "Every")):
        igm.run_batch(own, tmp_path / name, reading={"blank": "skip"}, seed=1)
        table = igm.collect_batch(tmp_path / name).set_index("dataset")
        assert table["status"]["x"] == "ok" and reason in table["reason"]["z"]


def test_a_face_is_not_taken_for_a_path(cli, tmp_path):
    (tmp_path / "counts.csv").write_text(lines("n,E,~E,F,~F", SIX))
    cards = ["--cards", "E=p", "~E=not_p", "F=q", "~F=not_q"]
    output = tmp_path / "data.json"
    status, _, err = cli("stan", "data", tmp_path / "counts.csv", *cards, "--output", output)
    assert status == 0 and "6 participants" in err

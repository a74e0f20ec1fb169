"""What a formula means, and what is refused. Nothing here samples."""

import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import CARDS, simulate_experiment

import igmstan as igm
from igmstan.estimators.choice import make_estimator
from igmstan.inference.regression.formula import parse_formula


@pytest.fixture(scope="module")
def table():
    table = simulate_experiment(12, 4, np.random.default_rng(1))
    number = table["participant"].str[1:].astype(int)
    return table.assign(age=20 + 3 * number, code=number % 3, lab=np.where(number < 6, "x", "y"))


def prior_of(table, formula, **options):
    estimator = make_estimator("regression", {"formula": formula, **options})
    return estimator.prior(estimator.arranged(igm.read_selections(table)))


@pytest.mark.parametrize(
    ("text", "a", "c"),
    [
        ("x * y", "x + y + x:y", None),
        ("x * y - x:y + (x + z)**2", "x + y + z + x:z", None),
        ("~ x + (x || p)", "x + (1 + x | p)", None),
        ("(1 | s/t)", "1 + (1 | s) + (1 | s:t)", None),
        ("(1 | p) + (0 + x | p)", "1 + (1 + x | p)", None),
        ("`reading age; ~ (y)` + C(`2nd`)", "`reading age; ~ (y)` + `2nd`", None),
        ("c ~ y * x; a ~ x", "x", "x + y + y:x"),
        ({"a": "1", "c": "x + (1 | p)"}, "1", "x + (1 | p)"),
        (["a ~ x * y", "c ~ y * x"], "x + y + x:y", None),
    ],
)
def test_a_formula_is_written_out(text, a, c):
    formula = parse_formula(text, "ac")
    assert (formula.text("a"), formula.text("c")) == (a, c or a)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("group content", "from 'content' on"),
        ("group +", "cannot be read"),
        ("", "cannot be read"),
        (None, "must be text"),
        ("0 + group", "leaves out the intercept"),
        ("content + (0 + content | participant)", "intercept within participant"),
        ("group + group:content", "without content"),
        ("__import__('os').getcwd()", "cannot be read"),
        ("log(age)", "'log\\(age\\)', which is not a column"),
        ("group * content - content:group", "takes away a term"),
        ("age + age**2", "power of one name"),
        ("(group + content) * (content + group)", "with itself"),
        ("group[old]", "not a column"),
        ("b ~ group", "one for each of 'a', 'c'"),
        ("c ~ group", "one for each of 'a', 'c'"),
        ("grup", "no column 'grup'; choose from .*'group'"),
        ("(1 | school)", "no column 'school'"),
        ("content + item", "'item' is collinear with 'content'"),
        ("content * item", "'item' is collinear with 'content'"),
        ("group + (group | participant)", "'group' never varies within a level"),
        ("group + (1 | group)", "cannot tell \\(1 \\| group\\) from the fixed terms \\('group'\\)"),
        ("(1 | participant) + (1 | age)", "cannot tell \\(1 \\| age\\) from \\(1 \\| participant"),
        ("(1 | lab/participant) + (1 | participant)", "cannot tell"),
        ("content + (content | participant) + (1 | participant:content)", "cannot tell"),
        ("(1 | participant:item)", "has one trial"),
        ("participant * item * age", "at most 50"),
    ],
)
def test_what_cannot_be_fitted_is_refused_by_name(table, formula, message):
    with pytest.raises(igm.InputError, match=message):
        prior_of(table, formula)


def test_an_empty_cell_and_a_missing_value_are_named(table):
    gap = table[(table["group"] == "old") | (table["content"] == "abstract")]
    with pytest.raises(igm.InputError, match="group = 'young' and content = 'deontic'"):
        prior_of(gap, "group * content")
    assert prior_of(gap, "group + content").used.shape == (2, 3)
    with pytest.raises(igm.InputError, match="age is missing"):
        prior_of(table.assign(age=table["age"].where(table.index > 0)), "age")


def test_options_with_no_effect_are_refused(table):
    for name in ("sigma_scale", "numeric_scale"):
        with pytest.raises(igm.InputError, match=f"`{name}` has no effect"):
            igm.fit_regression(table, "group", **{name: 2})
    with pytest.raises(igm.InputError, match="needs several conditions"):
        igm.fit_regression(table, "1", link="free")
    with pytest.raises(igm.InputError, match="needs several conditions"):
        igm.fit_bayes(table, link="free")


def test_the_priors_are_those_of_the_manual(table):
    prior = prior_of(table, "C(code) * content + age * content", factor_scale=2)
    drawn = prior.draw(100_000, np.random.default_rng(1)).named()
    assert np.std(drawn["beta_a[code=0]"] - drawn["beta_a[code=2]"]) == pytest.approx(2, rel=0.01)
    assert prior.design.prior_sd == pytest.approx([2**0.5] * 3 + [0.5] + [2**0.5] * 2 + [0.5])
    age = prior.design.predictors["age"]
    assert (age.mean, age.sd) == pytest.approx((table["age"].mean(), table["age"].std()))


def test_splitting_gives_what_reading_by_those_columns_gives(table):
    whole = pickle.loads(pickle.dumps(igm.read_selections(table)))
    expected = igm.read_selections(table, by=["group", "content"])
    by_group = igm.read_selections(table, by="group")
    for found in (whole.split(["group", "content"]), by_group.split(["Content", "group"])):
        assert found.fingerprint == expected.fingerprint and found.labels == expected.labels
        assert found.split(["content"]) is found
    young = table[table["group"] == "young"].groupby("item")[CARDS].sum()
    assert by_group[1].split(["item"]).counts.tolist() == young.to_numpy().tolist()


def chosen(data, *moderators):
    estimator = make_estimator("hierarchical", {"moderators": moderators})
    return estimator.formula_for(estimator.arranged(data)).text("c")


def test_a_hierarchical_fit_chooses_its_formula(table):
    read, once = igm.read_selections, table.drop(columns="participant")
    cells = "group + content + group:content"
    assert chosen(read(once), "group", "content") == cells
    assert chosen(read(table), "group", "content") == f"{cells} + (1 | participant)"
    assert chosen(read(table), "group") == "group"
    assert chosen(read(table), "age") == "age"
    assert chosen(read(once, by="item"), "content") == "content + (1 | condition)"
    assert chosen(read(table, by="item")) == "1 + (1 | condition) + (1 | participant)"
    assert chosen(read(table, by="participant"), "age") == "age + (1 | condition)"
    named = once.assign(condition=once["group"] + once["content"])
    assert chosen(read(named), "group", "content") == cells
    assert chosen(read(once.assign(condition=once["content"])), "content", "age") == "content + age"
    assert chosen(read(once.assign(condition=table["participant"])), "age").endswith("condition)")
    counts = read(read(once, by=["group", "content"]).to_frame())
    assert chosen(counts, "group", "content") == "group + content + (1 | condition)"
    incomplete = pd.concat([once[once["group"] == "old"], once[once["content"] == "abstract"]])
    assert chosen(read(incomplete), "group", "content") == "group + content"


@pytest.mark.parametrize("moderator", ["content", "age"])
def test_the_printed_formula_gives_the_same_model_again(table, moderator):
    once = table.drop(columns="participant").rename(columns={"lab": "condition"})[5:]
    estimator = make_estimator("hierarchical", {"moderators": moderator})
    first = estimator.prior(data := estimator.arranged(igm.read_selections(once))).design
    again = prior_of(once, first.formula.text("a")).design
    assert first.formula.text("a") == f"{moderator} + (1 | row)"
    assert len(data.levels("row")[1]) == len(data) > 2 and again.predictors == first.predictors


def test_people_nested_in_labs_are_the_participants(table):
    formula = prior_of(table, "(1 | lab/participant)").design.formula
    assert formula.text("a") == "1 + (1 | lab) + (1 | participant)"

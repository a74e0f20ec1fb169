"""Trees: those that ship, EQN files, and restrictions."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import PATTERNS, reference, run_cmdstan
from scipy.special import expit, logit
from scipy.stats import chi2

import igmstan as igm
from igmstan.backend.programs import build

TREES = Path(__file__).with_name("trees")
GUESSING = (TREES / "inference_guessing.eqn").read_text()
POINT = dict(
    zip(igm.read_tree("inference_guessing").parameters, np.linspace(0.15, 0.9, 10), strict=True)
)


def cells(tree, values):
    return np.exp(tree.log_cells(logit(np.array([values[name] for name in tree.parameters]))))


@pytest.fixture
def read(tmp_path):
    def read(text, *restrictions, encoding="utf-8"):
        (tmp_path / "mine.eqn").write_bytes(text.encode(encoding))
        return igm.read_tree(tmp_path / "mine.eqn", restrictions)

    return read


def test_probabilities_are_the_references():
    for _, row in reference("tree_probabilities").iterrows():
        values = {k: float(v) for k, v in (pair.split("=") for pair in row["parameters"].split())}
        file = TREES / f"{row['model']}.eqn"
        for source in [row["model"], *[file] * file.exists()]:
            assert cells(igm.read_tree(source), values) == pytest.approx(
                row[PATTERNS].tolist(), abs=1e-12
            )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["inference_guessing", "heuristic_analytic_relaxed"])
def test_stans_density_is_numpys(name, tmp_path):
    tree, random = igm.read_tree(name), np.random.default_rng(1)
    data = igm.read_selections(pd.DataFrame(random.poisson(3, (1, 16)), columns=PATTERNS))
    values = igm.stan_data(data, model=tree, formula="1")
    empty = (
        "log_spread",
        "drift",
        "widening",
        "origin",
        "prior_share",
        "entries",
        "root_",
        "pull_",
    )
    values = {k: v for k, v in values.items() if not k.startswith(empty)} | {"N": 0}
    theta = random.normal(0, 2, (5, len(tree.parameters)))
    (tmp_path / "at.json").write_text(f'{{"params_r": {theta.tolist()}}}')
    built = build(tree.program("regression"))[0]
    found = run_cmdstan(built, tmp_path, values, "log_prob unconstrained_params=at.json")["lp__"]
    expected = tree.log_cells(theta) @ data.patterns[0] + np.log(expit(theta) * expit(-theta)).sum(
        1
    )
    assert found.tolist() == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "\r\n").rstrip(),
        lambda text: text.split("\n", 1)[1],
        lambda text: (
            "# Mine\n\nmy tree for Wason\n" + text.split("\n", 1)[1].replace("\n", " # note\n\n")
        ),
        lambda text: text.replace("*", " * ").replace("(1-", "( 1 − ").replace("wst s", "1\tX"),
        lambda text: text.replace("wst s", "wst "),
        lambda text: "\ufeff" + text.split("\n", 1)[1],
        lambda text: text.replace("a*c*d*s*i", "0.25*a*c*d*s*i\nwst s1000 .75*a*c*d*s*i*x^0"),
        lambda text: text.replace("s1000 a*", "s1000 a^2*c*d*s*i\nwst s1000 a*(1-a)*"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_file_as_programs_write_it_is_the_same_tree(read, change, encoding):
    expected = cells(igm.read_tree("inference_guessing"), POINT)
    text = change(GUESSING).removeprefix("\ufeff" * (encoding == "utf-16"))
    assert cells(read(text, encoding=encoding), POINT) == pytest.approx(expected, abs=1e-14)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("wst s0001 a*c*(1-d)*(1-s)*i\n", "", r"lacks a branch a\*c\*i\*\(1-d\)\*\(1-s\)"),
        ("s1000 a*c*d*s*i", "s1000 a*c*d*S*i", "Look at line 9 or 17"),
        ("s1000 a*c*d*s*i", "s1000 a*c*d*s*i\nwst s1000 a*c*d*s*i", "line 17 or 18"),
        ("s1000 a*c*d*s*i", "s1000 1-a*c", "line 17 has the factor '1-a'"),
        ("s1000 a*c*d*s*i", "s1000 a c", "line 17 has the factor 'a c'"),
        ("s1000 a*c*d*s*i", "s1000 __import__('os')", "line 17 has the factor"),
        ("s1000 a*c*d*s*i", "s1000 (1-3)*a", "line 17 is negative"),
        ("s1000 a*c*d*s*i", "s1000", "line 17 needs a tree"),
        ("s1000 a*c*d*s*i", "9 a*c*d*s*i", "line 17 has the category '9'"),
        ("wst s1000 a*", "two s1000 a*", "line 17 starts a second tree"),
        ("g_q", "aic", "'aic' is given twice, or is the name"),
        ("32\n", "32\n" + "wst s0000 0\n" * 2000, "2,032 branches"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_is_named(read, old, new, message):
    with pytest.raises(igm.InputError, match=message):
        read(GUESSING.replace(old, new))


def test_restrictions_give_the_full_tree_at_those_values(read):
    tree = read(GUESSING, "d = s", "x=0.5", "g_p=g_q=g_not_q", "1=i")
    assert sorted(tree.parameters) == ["a", "c", "g_not_p", "g_not_q", "s"]
    fixed = {"d": POINT["s"], "x": 0.5, "i": 1, "g_p": POINT["g_not_q"], "g_q": POINT["g_not_q"]}
    assert cells(tree, POINT) == pytest.approx(cells(read(GUESSING), POINT | fixed), abs=1e-14)
    # With no reasoning, nothing depends on how people would reason.
    assert read(GUESSING, "a=0").parameters == igm.read_tree("independence").parameters


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        (["D=s"], "must set parameters equal"),
        (["x=2"], "must set parameters equal"),
        (["x<s"], "must set parameters equal"),
        (["x=0.5", "s=x", "s=1"], "makes 0.5 equal to 1"),
        (["a=0", "g_p=g_q=g_not_p=g_not_q=0.5"], "0 free parameters"),
    ],
)
def test_a_bad_restriction_is_refused(rules, message):
    with pytest.raises(igm.InputError, match=message):
        igm.read_tree("inference_guessing", rules)


@pytest.mark.parametrize("fit", [igm.fit_mle, igm.fit_bayes, igm.fit_many, igm.fit_hierarchical])
def test_data_that_a_tree_cannot_describe_are_refused(fit, example):
    with pytest.raises(igm.InputError, match="only the four card counts"):
        fit(example, model="independence")
    patterns = igm.read_selections(
        pd.DataFrame(np.eye(16, dtype=int)[[8, 5]] * 9, columns=PATTERNS)
    )
    with pytest.raises(igm.InputError, match="Pattern 0101 has a count of 9 in condition '2'"):
        fit(patterns, model=igm.read_tree(TREES / "model_theory.eqn"))
    with pytest.raises(igm.InputError, match="`epsilon` has no effect"):
        fit(patterns, model="independence", epsilon=0.2)
    with pytest.raises(igm.InputError, match="choose from 'information_gain'"):
        fit(patterns, model="guessing")


def test_the_information_gain_models_prior_is_not_taken_for_a_trees():
    data = igm.simulate(POINT, n=50, model="inference_guessing", seed=1)
    with pytest.raises(igm.InputError, match="as `priors`"):
        igm.fit_bayes(data, model="inference_guessing", prior=igm.BetaPrior(a=(2, 8)))


def test_twins_are_flagged():
    tree = igm.read_tree(TREES / "model_theory.eqn")
    data = igm.simulate({"c": 0.2, "e": 0.6, "f": 0.3}, n=2000, model=tree, seed=1)
    best, posterior = igm.fit_mle(data, model=tree), igm.fit_bayes(data, model=tree, seed=1)
    assert best.results["tied"] and "not unique" in " ".join(best.warnings)
    assert posterior.results["multimodal"] and posterior.modes().shape[1] == 2


def test_a_pattern_with_no_branch_adds_no_degree_of_freedom():
    tree, counts = igm.read_tree(TREES / "model_theory.eqn", "f=0.35"), np.zeros((1, 16), int)
    counts[0, [0b1000, 0b1010, 0b1001, 0b1011]] = 96, 106, 24, 7
    data = igm.read_selections(pd.DataFrame(counts, columns=PATTERNS))
    fit = igm.fit_mle(data, model=tree)
    assert (
        fit.df == 1
        and fit.p_value == pytest.approx(chi2.sf(fit.g_squared, 1))
        and fit.p_value < 0.01
    )
    assert igm.compare_models(data, [tree, "information_gain"])["df"].tolist() == [1, 13]

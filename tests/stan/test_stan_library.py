"""The compiled Stan functions and programs, with no Python model in between."""

import json
import re
from dataclasses import replace
from pathlib import Path

import mpmath
import numpy as np
import pytest
import twin
from helpers import CARDS, ROOT, reference, run, run_cmdstan, simulate_experiment
from scipy import stats
from scipy.special import logit

import igmstan as igm
from igmstan.backend.programs import build, load_program
from igmstan.models.information_gain import default_programs, information_gain_model
from igmstan.models.tree import Tree

ONCE = "sample num_warmup=0 num_samples=1 adapt engaged=0 algorithm=fixed_param"
GAINS = [f"gain_{card}" for card in CARDS]


@pytest.fixture(scope="module")
def probe():
    return build(load_program(Path(__file__).with_name("probe.stan")))[0]


@pytest.fixture(scope="module")
def exported(programs):
    """The two programs that modellers get."""
    return {**programs, "pooled": build(load_program(igm.stan_include_path() / "pooled.stan"))[0]}


def probe_data(a, b, epsilon=0.1, n=25, counts=(22, 4, 15, 6)):
    size = len(a)
    rows = {"n": [n] * size, "counts": [list(counts)] * size}
    return {"N": size, "a": list(a), "b": list(b), "epsilon": epsilon, **rows}


def variable(output, name):
    return output.filter(regex=rf"^{name}(\.|$)").to_numpy()


@pytest.mark.parametrize("epsilon", [0.1, 0.01, 0.3])
def test_values_match_the_reference(probe, tmp_path, epsilon):
    rows = reference("probabilities").query("epsilon == @epsilon")
    out = run_cmdstan(probe, tmp_path, probe_data(rows.a, rows.b, epsilon), ONCE)
    for name, columns in (("probabilities", CARDS), ("gain", GAINS)):
        expected = rows[columns].to_numpy()
        assert pytest.approx(expected, abs=1e-8) == variable(out, name).reshape(4, -1).T
        assert variable(out, f"one_{name}")[0] == pytest.approx(expected[-1], abs=1e-8)
    assert variable(out, "c")[0] == pytest.approx(rows.c.to_numpy(), abs=1e-8)
    assert variable(out, "b_again")[0] == pytest.approx(rows.b.to_numpy(), abs=1e-12)
    assert out.one_b[0] == pytest.approx(rows.b.iloc[-1])
    log_lik = stats.binom.logpmf([22, 4, 15, 6], 25, rows[CARDS]).sum(axis=1)
    assert out.log_lik[0] == pytest.approx(log_lik.sum(), abs=1e-4)
    assert out.one_log_lik[0] == pytest.approx(log_lik[-1], abs=1e-6)


def test_gradients_on_the_singular_line_and_toward_every_edge(probe, tmp_path):
    line = logit(0.9)
    points = [(x, line + d) for x in (-6, -1, 3) for d in (0, 1e-9, -1e-6, 1e-5, 1e-4, -1e-2)]
    points += [(x, y) for x in (-35, -14, 0, 14, 35) for y in (-36, -15, 0.3, 15, 36)]
    (tmp_path / "at.json").write_text(
        json.dumps({"params_r": np.transpose(points).ravel().tolist()})
    )
    data = probe_data([0.3] * len(points), [0.4] * len(points))
    out = run_cmdstan(probe, tmp_path, data, "log_prob unconstrained_params=at.json")

    def kernel(x, y):
        pairs = zip((22, 4, 15, 6), twin.precise_log_odds(x, y, 0.1), strict=True)
        return sum(k * z - 25 * mpmath.log(1 + mpmath.exp(z)) for k, z in pairs)

    with mpmath.workdps(250):
        h = mpmath.mpf(10) ** -30
        expected = [
            [(kernel(x + dx, y + dy) - kernel(x - dx, y - dy)) / (2 * h) for x, y in points]
            for dx, dy in ((h, 0), (0, h))
        ]
    assert out.to_numpy()[0, 1:] == pytest.approx(np.array(expected, float).ravel(), abs=2e-5)


def test_rng_and_priors(probe, tmp_path):
    a, c = 0.3, 0.2
    data = probe_data([a], [0.9 * a + c * (1 - a)], n=1000)
    out = run_cmdstan(probe, tmp_path, data, ONCE.replace("num_samples=1", "num_samples=500"))
    for name in ("drawn", "one_drawn"):
        rates = variable(out, name).mean(axis=0) / 1000
        assert rates == pytest.approx(twin.probabilities(a, c), abs=0.003)
    jacobian = np.log(a * (1 - a) * c * (1 - c))
    assert out.uniform_prior[0] == pytest.approx(np.log(2 * (1 - a)) + jacobian)
    beta = stats.beta.logpdf(a, 2, 8) + stats.beta.logpdf(c, 3, 5)
    assert out.beta_prior[0] == pytest.approx(beta + jacobian)
    assert out.jeffreys_prior[0] == pytest.approx(twin.log_jeffreys(a, c) + jacobian, abs=1e-5)


@pytest.mark.parametrize(("a", "b"), [(0.5, 0.2), (0.5, 0.99), (1.2, 0.9), (-0.1, 0.3)])
def test_an_impossible_pair_is_rejected(probe, tmp_path, a, b):
    assert np.isnan(run_cmdstan(probe, tmp_path, probe_data([a], [b]), ONCE).log_lik[0])
    said = run(probe.path, "data", "file=data.json", *ONCE.split(), cwd=tmp_path)
    assert "b from a (1 - epsilon) to 1 - a epsilon" in said.stdout + said.stderr


@pytest.mark.parametrize("name", ["pooled", "hierarchical"])
def test_programs_run_under_plain_cmdstan(exported, example, tmp_path, name):
    data = igm.stan_data(example[:5])
    out = run_cmdstan(exported[name], tmp_path, data, "sample num_warmup=300 num_samples=400")
    a, c = (np.broadcast_to(variable(out, key), (400, 5)) for key in "ac")
    expected = twin.log_likelihood(example.counts[:5], example.n[:5, None], a, c)
    assert variable(out, "log_lik") == pytest.approx(expected, abs=1e-5)
    replicated = variable(out, "counts_rep").reshape(400, 4, 5).mean(axis=0).T / example.n[:5, None]
    assert replicated == pytest.approx(twin.probabilities(a, c).mean(axis=0), abs=0.02)

    data["counts"][2][0] = 999
    with pytest.raises(RuntimeError, match="counts in row 3"):
        run_cmdstan(exported[name], tmp_path, data, "sample")


def without_coordinates(data):
    names = list(data)
    return {name: data[name] for name in names[: names.index("N")]} | {"N": 0}


def test_the_regression_runs_under_plain_cmdstan_with_or_without_coordinates(programs, tmp_path):
    """The two share no change of variables, so a wrong Jacobian would part them."""
    trials = simulate_experiment(8, 6, np.random.default_rng(1), slopes=0.5)
    formula = "a ~ (1 | participant); c ~ content + (content | participant) + (1 | item)"
    data = igm.stan_data(trials, formula=formula, link="free", design_effect=1)
    arguments = "sample num_warmup=500 num_samples=2500 adapt delta=0.9"
    fitted, plain = (
        run_cmdstan(programs["regression"], tmp_path, own, arguments).filter(
            regex=r"^(sigma|coefficients|link|effects\.\d$)"
        )
        for own in (data, without_coordinates(data))
    )
    gaps = (fitted.agg(["mean", "std"]) - plain.agg(["mean", "std"])) / plain.std()
    assert fitted.shape[1] == 18 and (gaps.abs() < 0.16).all(axis=None)


def test_the_mle_agrees_with_stans_own_optimiser(exported, paper, fits, tmp_path):
    flat = {"shape_a": [1e-12, 1e-12], "shape_c": [1e-12, 1e-12]}
    out = run_cmdstan(exported["pooled"], tmp_path, igm.stan_data(paper) | flat, "init=0 optimize")
    ours = fits["mle"].summary()["estimate"].to_numpy()
    assert ours == pytest.approx(out[["a", "b", "c"]].to_numpy()[0], abs=1e-4)
    assert fits["mle"].log_likelihood == pytest.approx(out["log_lik.1"][0], abs=1e-4)


def test_the_hierarchical_gradient_keeps_the_fast_layout(programs, tmp_path):
    stanc, folder = programs["hierarchical"].toolchain.stanc, igm.stan_include_path()
    flags = ["--O1", "--debug-mem-patterns", f"--include-paths={folder}", f"--o={tmp_path}/h.hpp"]
    patterns = run(stanc, *flags, folder / "hierarchical.stan").stdout
    assert ": SoA" in patterns
    assert ": AoS" not in patterns


def test_the_regressions_rows_keep_it_too(programs, tmp_path):
    exported = igm.export_stan(tmp_path)[3]
    flags = ["--O1", "--debug-mem-patterns", f"--o={tmp_path}/r.hpp"]
    patterns = run(programs["regression"].toolchain.stanc, *flags, exported).stdout
    assert "theta: SoA" in patterns
    assert re.findall(r"(\w+): AoS", patterns) == ["ratio", "variance"]


def test_every_function_is_in_the_manual():
    library = (igm.stan_include_path() / "igm.stanfunctions").read_text()
    names = set(re.findall(r"^\S.* (igm_\w+)\(", library, re.MULTILINE))
    manual = (ROOT / "docs" / "stan.md").read_text("utf-8")
    assert len(names) > 15
    assert [name for name in names if f"`{name}(" not in manual] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "program",
    [*(p for p in default_programs() if p.stanc_flags), Tree.program("regression")],
    ids=lambda p: p.name,
)
def test_stancs_optimiser_changes_no_density_or_gradient(program, example, tmp_path):
    builds = [*build(program), *build(replace(program, stanc_flags=()))]
    random, plain = np.random.default_rng(1), igm.stan_data(example, design_effect=1.7)
    pooled = plain | information_gain_model().stan_data | {"shapes": [[2, 8], [1.5, 3]]}
    trials = simulate_experiment(5, 4, random)
    crossed = {"formula": "content + (content | participant) + (1 | item)", "design_effect": 1.7}
    fixed, free = (igm.stan_data(trials, link=link, **crossed) for link in ((-3, 11), "free"))
    cells = igm.stan_data(trials, formula="content * group")
    cases = {
        "regression": [(fixed, 38), (free, 40), (without_coordinates(free), 40), (cells, 8)],
        "pooled": [(pooled, 2), (pooled | {"jeffreys": 1}, 2)],
        "hierarchical": [(plain, 52), (igm.stan_data(example, moderators="content"), 54)],
    }
    if program is Tree.program("regression"):
        # Unlike a single row, several show a matrix product that was taken elementwise.
        own = {"formula": "content + (1 | item)", "model": "heuristic_analytic"}
        cases["regression"] = [(igm.stan_data(trials, **own), 63)]
    for data, size in cases[program.name]:
        points = {"params_r": random.normal(0, 1.5, (20, size)).tolist()}
        (tmp_path / "at.json").write_text(json.dumps(points))
        optimised, literal = (
            run_cmdstan(built, tmp_path, data, "log_prob unconstrained_params=at.json").to_numpy()
            for built in builds
        )
        assert optimised.shape == (20, size + 1)
        assert optimised == pytest.approx(literal, rel=1e-6, abs=1e-6)

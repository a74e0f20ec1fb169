"""The manual's examples. Those that need Slurm, a build or many fits are among the slow tests."""

import re
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from helpers import PAGES, ROOT, code_blocks, commands_in, long_table

import igmstan as igm
from igmstan.cli import main
from igmstan.selections import datasets


def tutorial_figures(made):
    """The page's figures are those that it makes, but for rounding and Monte Carlo error."""
    text = PAGES["tutorial.md"].read_text("utf-8").replace("−", "-")

    def stated(pattern):
        return np.array(re.findall(pattern, text), float)

    fit, varied, ends = made["fit"], made["varied"], ["estimate", "lower", "upper"]
    levels = fit.levels("content").loc[["abstract", "everyday", "deontic"], ends]
    intervals = stated(r"(-?[\d.]+) \[(-?[\d.]+), (-?[\d.]+)\]")
    # A mode is noisier than a quantile.
    assert near(levels.drop("c", level="parameter").to_numpy(), intervals[:6], 0.035)
    without = made["no_studies"].contrasts("content").loc[("abstract", "deontic", "b"), ends]
    differences = np.vstack([without, varied.filter(like="b[content: abstract - deontic]")])
    assert near(differences, intervals[6:], 0.02)
    factors = [made[name]["bayes_factor"]["content"] for name in ("on_a", "on_c")]
    factors.append(made["order"].bayes_factor)
    assert factors == pytest.approx(stated(r"(?m)\| ([\d.]+) \|$"), rel=0.3)
    assert near([varied["slope"]["link=free"]], stated(r"slope\sof (\d+)"), 1.5)
    assert near(np.diff(varied["log_marginal_likelihood"]), stated(r"factor of (\d+)"), 1)
    assert near([len(made["checks"].misfitting)], stated(r"(\d+) of the 99"), 3)
    return f"of {fit.design_effect:.2f}, since" in text and Path("report.html").stat().st_size


def experiment_figures(made):
    """The sampler's draws may change, so the page's two decimals get Monte Carlo error."""
    text = PAGES["tutorial-experiment.md"].read_text("utf-8").replace("−", "-")
    stated = np.array(re.findall(r"(-?\d\.\d\d) \[(\S+), (\S+)\]", text), float)
    tables = (made["simple"], made["fit"].levels("age", "content").drop("c", level="parameter"))
    found = np.vstack([table[["estimate", "lower", "upper"]] for table in tables])
    terms = np.array(re.findall(r"(?m)^\| `[\w:]+` \| (\S+) \|", text), float)
    after = re.search(r"to (\d\.\d\d) after", text)[1]
    return (
        near(found, stated, 0.025)
        and near(made["terms"]["log_bayes_factor"].to_numpy(), terms, 0.3)
        and near(made["rises"].posterior_probability, float(after), 0.04)
        and f"of {made['fit'].design_effect:.2f} " in text
        and not made["checks"].misfitting
        and all(Path(name).stat().st_size for name in ("table.html", "figure.pdf", "report.html"))
    )


def rivals_figures(made):
    text = PAGES["rivals.md"].read_text("utf-8").replace("−", "-")
    stated = [row.split(" | ") for row in re.findall(r"(?m)^\| `\w+` \| (\d.*) \|$", text)]
    found = made["table"].drop(columns=["log_likelihood", "numerical_error"]).to_numpy()
    return (
        near(found, np.array(stated, float), 0.05)
        and "fits these data poorly" in made["out"]
        and all(Path(name).stat().st_size for name in ("patterns.pdf", "models.html"))
    )


def near(found, expected, tolerance):
    return found == pytest.approx(expected, abs=tolerance)


# What each page's examples must have made: the paper's figures, a simulated truth, or its own text.
EXPECTED = {
    "models.md": lambda made: (
        made["mine"].parameters == ("m", "f")
        and len(made["smaller"].parameters) == 8
        and code_blocks("models.md", "stan")[0] in made["file"].read_text()
    ),
    "README.md": lambda m: "G2 = 4.29" in m["out"] and Path("report.html").stat().st_size,
    "checks.md": lambda m: m["checks"].independence.df == 11 * len(m["data"]),
    "cluster.md": lambda m: (
        m["table"]["dataset"].tolist()
        == m["studies"].columns["experiment"].astype(str).unique().tolist()
    ),
    "dependence.md": lambda m: m["papers"].design_effect == 1 < m["fit"].design_effect,
    "evidence.md": lambda m: (
        near(m["blood"].log_marginal_likelihood, -6.82958, 1e-3)
        and near(m["fit"].log_marginal_likelihood, -23.25636, 1e-3)
        and near(m["table"]["a"].mean(), 0.26, 0.015)
    ),
    "files.md": lambda m: m["data"].counts.tolist() == [[1, 0, 1, 0], [1, 0, 0, 1]],
    "interface.md": lambda m: (
        near(m["mle"].g_squared, 4.29, 0.005) and m["again"].summary().equals(m["fit"].summary())
    ),
    "regression.md": lambda m: (
        near(m["rises"].prior_probability, 1 / 6, 0.005) and "age:content" in m["out"]
    ),
    "rivals.md": rivals_figures,
    "stan.md": lambda m: (
        m["result"].diagnostics.converged and near(m["result"].summary()["mean"]["a0"], 0.27, 0.03)
    ),
    "studies.md": lambda m: m["study"].summary()["coverage"].between(0.9, 0.99).all(),
    "tutorial.md": tutorial_figures,
    "tutorial-experiment.md": experiment_figures,
}


@pytest.mark.parametrize("page", [page for page in PAGES if code_blocks(page, "python")])
def test_the_examples_give_their_results(page, tmp_path, monkeypatch, request, capsys):
    if page in ("tutorial.md", "rivals.md"):
        published = request.getfixturevalue("real_data") / "ragni2018_as_published.csv"
        monkeypatch.setattr(datasets, "_download_ragni", lambda: str(published))
    monkeypatch.chdir(tmp_path)
    exec("\n".join(code_blocks(page, "python")), made := {})
    plt.close("all")
    assert EXPECTED[page](made | {"out": capsys.readouterr().out})


@pytest.mark.parametrize("page", [page for page in PAGES if commands_in(page)])
def test_the_commands_run(page, example, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(ROOT / "data", tmp_path / "data").parent)
    shutil.copytree(ROOT / "tests" / "files" / "software", tmp_path, dirs_exist_ok=True)
    for name in ("counts.csv", "conditions.csv"):
        example[:10].to_frame().to_csv(name, index=False)
    long_table(2, 4).to_csv("long.csv", index=False)
    for arguments in commands_in(page):
        if not {"--slurm", "calibration"} & set(arguments):
            assert main(arguments) == 0, capsys.readouterr().err
            written = re.findall(r"--(?:output|plot|report|save)\t([^\t]+)", "\t".join(arguments))
            assert all((tmp_path / name).stat().st_size for name in written)


def test_the_readmes_result_is_the_real_one(fits):
    shown = re.findall(r"(?m)^[abc] +(\S+) +(\S+) +(\S+)", code_blocks("README.md", "text")[0])
    exact = fits["exact"].summary()[["estimate", "lower", "upper"]].to_numpy()
    assert np.array(shown, float) == pytest.approx(exact, abs=0.002)


def test_every_public_name_is_in_the_manual():
    manual = "".join(page.read_text("utf-8") for page in PAGES.values())
    assert [name for name in igm.__all__ if not re.search(rf"[`.]{name}\b", manual)] == []


@pytest.mark.parametrize("page", PAGES.values(), ids=PAGES)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([\w/.-]+)[#)]", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []

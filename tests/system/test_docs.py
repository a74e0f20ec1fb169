"""The manual's examples. Those that need Slurm, a build or many fits are among the slow tests."""

import re
import shutil

import matplotlib.pyplot as plt
import numpy as np
import pytest
from helpers import PAGES, ROOT, code_blocks, commands_in, long_table

import igmstan as igm
from igmstan.cli import main
from igmstan.selections import datasets


@pytest.mark.parametrize("page", [page for page in PAGES if code_blocks(page, "python")])
def test_the_examples_run(page, tmp_path, monkeypatch, request, capsys):
    if page == "tutorial.md":
        published = request.getfixturevalue("real_data") / "ragni2018_as_published.csv"
        monkeypatch.setattr(datasets, "_download_ragni", lambda: str(published))
    monkeypatch.chdir(tmp_path)
    exec("\n".join(code_blocks(page, "python")), {})
    plt.close("all")
    assert capsys.readouterr().out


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

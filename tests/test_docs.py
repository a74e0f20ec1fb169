import re

import matplotlib.pyplot as plt
import pytest
from helpers import ROOT

from igmstan import datasets

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {
    page.name: blocks
    for page in PAGES
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
}


@pytest.mark.parametrize("page", EXAMPLES)
def test_the_examples_run(page, tmp_path, monkeypatch, request, capsys):
    if page == "tutorial.md":
        published = request.getfixturevalue("real_data") / "ragni2018_as_published.csv"
        monkeypatch.setattr(datasets, "_download_ragni", lambda: str(published))
    monkeypatch.chdir(tmp_path)
    exec("\n".join(EXAMPLES[page]), {})
    plt.close("all")
    assert capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([\w/.-]+)[#)]", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []

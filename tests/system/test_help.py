"""What `help()` shows."""

import doctest
import inspect
import pydoc
import re

import matplotlib.pyplot as plt
import pandas as pd
import pytest

import igmstan as igm

PUBLIC = {name: getattr(igm, name) for name in igm.__all__}
PUBLIC |= {f"plots.{name}": getattr(igm.plots, name) for name in igm.plots.__all__}
FUNCTIONS = {name: item for name, item in PUBLIC.items() if inspect.isfunction(item)}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_gives_its_parameters_result_and_example(name):
    described, result = inspect.getdoc(FUNCTIONS[name]).split("Returns:")
    parameters = inspect.signature(FUNCTIONS[name]).parameters
    explained = re.findall(r"\w+", " ".join(re.findall(r"(?m)^    ([\w, ]+):", described)))
    assert set(explained) == set(parameters) - {"ax"} and ">>>" in result


@pytest.mark.parametrize("name", [name for name in PUBLIC if name != "plots"])
def test_no_type_union_is_written_out(name):
    assert not re.search("_SupportsArray|numpy.ndarray\\[", pydoc.render_doc(PUBLIC[name]))


@pytest.mark.parametrize("name", [name for name, v in PUBLIC.items() if ">>>" in (v.__doc__ or "")])
def test_the_example_gives_what_it_shows(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"igm": igm, "pd": pd}
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, names, name, None, 0)
    result = doctest.DocTestRunner().run(example)
    plt.close("all")
    assert result.attempted and not result.failed

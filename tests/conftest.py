import os

import pytest
from helpers import SHARED
from hypothesis import HealthCheck, settings

import igmstan as igm
from igmstan.backend.programs import build
from igmstan.cli import main
from igmstan.models.information_gain import default_programs

os.environ["MPLBACKEND"] = "Agg"
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def programs():
    """The built programs, by name. A fit builds what it needs by itself."""
    wanted = default_programs()
    return dict(zip((program.name for program in wanted), build(*wanted), strict=True))


@pytest.fixture(scope="session")
def real_data():
    if not SHARED.is_dir():
        pytest.skip("the real data files are not beside the checkout")
    return SHARED


@pytest.fixture(scope="session")
def paper():
    return igm.load_dataset("oaksford_chater_1994")


@pytest.fixture(scope="session")
def example():
    return igm.load_dataset("simulated_counts")


@pytest.fixture(scope="session")
def fits(paper, example):
    return {
        "mle": igm.fit_mle(paper, seed=1),
        "nuts": igm.fit_bayes(paper, seed=1),
        "exact": igm.fit_bayes(paper, method="exact", seed=1),
        "hierarchical": igm.fit_hierarchical(example, seed=1),
        "moderated": igm.fit_hierarchical(example, moderators="content", seed=1),
    }


@pytest.fixture
def read(tmp_path):
    """Write a file, and read it with `read_selections`."""

    def read(content, name="study.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return igm.read_selections(tmp_path / name, **options)

    return read


@pytest.fixture
def cli(capsys):
    """Run a command, for its exit status, output and messages."""

    def call(*arguments):
        status = main(list(map(str, arguments)))
        return status, *capsys.readouterr()

    return call

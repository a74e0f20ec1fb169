import re

import numpy as np
import pandas as pd
import pytest
import twin
from helpers import IGMSTAN, commands_in, run

import igmstan as igm
from igmstan.studies.calibration import Calibration


def test_the_papers_recovery_study_against_the_recomputed_table():
    study = igm.recovery_study(n=[20, 100], seed=1)
    summary = study.summary()
    assert summary["fits"].eq(2500).all() and summary["coverage"].between(0.93, 0.98).all()
    sd = summary["sd"]
    found = [sd[name, "bayes", n] for name in "ab" for n in (20, 100)] + [
        sd["a", "mle", n] for n in (20, 100)
    ]
    assert found == pytest.approx([0.067, 0.039, 0.070, 0.041, 0.090, 0.049], abs=0.007)
    assert (sd.xs("mle", level="estimator") > sd.xs("bayes", level="estimator")).all()
    assert study.plot("b").has_data()


def test_a_coarse_grid_understates_how_much_the_mle_of_b_varies():
    """The recomputed table's .101 at n = 20 comes from a grid that cannot reach the corners."""
    values = np.array([0.1, 0.25, 0.5, 0.75, 0.9])
    a, c = (axis.ravel().repeat(100) for axis in np.meshgrid(values, values + 1e-4))
    counts = np.random.default_rng(1).binomial(20, twin.probabilities(a, c))
    nodes = (np.arange(200) + 0.5) / 200
    grid_a, grid_c = (axis.ravel() for axis in np.meshgrid(nodes, nodes))
    theta = twin.probabilities(grid_a, grid_c)
    best = [
        (k @ np.log(theta / (1 - theta)).T + 20 * np.log1p(-theta).sum(1)).argmax(1)
        for k in np.split(counts, 10)
    ]
    on_grid = (0.9 * grid_a + grid_c * (1 - grid_a))[np.concatenate(best)]
    b = 0.9 * a + c * (1 - a)
    assert np.std(on_grid - b) == pytest.approx(0.101, abs=0.007)
    assert (
        np.nanstd(igm.fit_many(counts, 20, estimator="mle")["b"] - b) > np.std(on_grid - b) + 0.005
    )


def test_recovery_counts_failures_and_resumes(tmp_path):
    first = igm.recovery_study(0.02, 0.5, 10, replicates=200, estimators="mle", folder=tmp_path)
    undefined = first.fits.query("parameter == 'b'")["estimate"].isna().sum()
    assert first.summary()["failures"]["b", "mle", 10] == undefined > 0
    again = igm.recovery_study(0.02, 0.5, 10, replicates=200, estimators="mle", folder=tmp_path)
    assert again.seed == first.seed and again.summary().equals(first.summary())


def test_hierarchical_recovery():
    design = {"conditions": 12, "sigma_a": 0.3, "sigma_c": 0.5, "replicates": 6, "workers": 1}
    summary = igm.recovery_study(0.3, 0.41, 100, seed=1, **design).summary()
    assert (summary["rmse"].to_numpy() < [0.04, 0.04, 0.15, 0.25]).all()


def test_design_analysis():
    study = igm.design_study([0.26, 0.33], [0.31, 0.45], [20, 80, 320], replicates=150, seed=1)
    table, random = study.summary(), np.random.default_rng(2)
    rates = twin.probabilities(np.array([0.26, 0.33]), np.array([0.076 / 0.74, 0.153 / 0.67]))
    nodes = (np.arange(150) + 0.5) / 150
    theta = twin.probabilities(nodes[:, None], nodes).reshape(-1, 4)
    prior = np.repeat(2 - 2 * nodes, 150) / 150**2
    counts = random.binomial(80, rates, (400, 2, 4))
    likelihood = np.exp(counts @ np.log(theta).T + (80 - counts) @ np.log1p(-theta).T + 170)
    factors = (likelihood @ prior).prod(axis=1) / (likelihood.prod(axis=1) @ prior)
    assert table["decisive"][80] == pytest.approx((factors > 10).mean(), abs=0.13)
    assert table["a_width"][80] / table["a_width"][320] == pytest.approx(2, abs=0.1)
    assert study.required_n(0.9) == 320 and study.plot().has_data()

    alike = igm.design_study([0.3, 0.3], [0.4, 0.4], 100, replicates=100, seed=1)
    assert alike.truth == "same" and alike.summary()["misleading"][100] < 0.05


def test_a_study_from_the_command_line(tmp_path):
    design = ["--a", 0.2, 0.4, "--b", 0.3, 0.6, "--n", 10, 40, "--replicates", 50, "--seed", 1]
    result = run(
        *IGMSTAN, "study", "design", *design, "--plot", "p.pdf", "--output", "t.csv", cwd=tmp_path
    )
    assert "n = 40 a group" in result.stdout
    assert sorted(path.name for path in tmp_path.iterdir()) == ["p.pdf", "t.csv"]


def test_calibration_needs_the_samplers_own_ranks():
    assert not Calibration(pd.DataFrame({"a": []}), {"failed": 50}, 0, 1).passed
    uniform = pd.DataFrame({"a": range(100)})
    assert Calibration(uniform, {"ok": 100}, 5, 1).passed
    assert not Calibration(uniform, {"ok": 100}, 50, 1).passed
    assert not Calibration(uniform, {"ok": 100, "timeout": 400}, 0, 1).passed


def test_options_that_a_study_cannot_honour_are_refused(tmp_path):
    with pytest.raises(igm.InputError, match="without the hierarchical"):
        igm.calibration_study("bayes", true_sigma_scale=0.2)
    with pytest.raises(igm.InputError, match="must wait"):
        igm.recovery_study(folder=tmp_path, executor=igm.Slurm(wait=False))


@pytest.mark.slow
@pytest.mark.parametrize(("which", "verdict", "size"), [(0, "passed", 500), (1, "FAILED", 100)])
def test_the_manuals_calibrations_of_the_hierarchical_sampler(tmp_path, which, verdict, size):
    command = [c for c in commands_in("studies.md") if "calibration" in c][which]
    result = run(*IGMSTAN, *command, cwd=tmp_path)
    print(result.stdout)
    assert f"Calibration {verdict}" in result.stdout and result.returncode == 3 * which
    assert sum(map(int, re.findall(r"(\d+) (?:ok|unconverged)", result.stdout))) == size


@pytest.mark.slow
def test_the_pooled_sampler_is_calibrated_but_not_under_a_wrong_prior():
    study = igm.calibration_study("bayes", simulations=200, seed=1)
    assert study.passed and len(study.ranks) == 200 and study.plot().has_data()
    wrong = {"true_prior": igm.BetaPrior(c=(1, 12)), "n": 5}
    assert not igm.calibration_study("bayes", simulations=100, seed=1, **wrong).passed

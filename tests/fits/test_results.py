"""What every fit offers: text, replicates, ArviZ, files, figures and the report."""

import html.parser
import pickle
import sys

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import twin
import xarray as xr
from helpers import STORED, run
from scipy import stats

import igmstan as igm
from igmstan import plots

KINDS = ["mle", "nuts", "exact", "hierarchical", "moderated"]
HOSTILE = ["<script>alert(1)</script>", r"$\broken{ and $5", "_x & y"]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def hostile(example):
    table = example[:6].to_frame().assign(condition=HOSTILE * 2)
    return igm.fit_hierarchical(
        table.assign(**{"<b>$kind$": HOSTILE[:2] * 3}), moderators="<b>$kind$", seed=1
    )


@pytest.mark.parametrize("kind", KINDS)
def test_summary_text_and_replicates(fits, kind):
    fit = fits[kind]
    assert fit.summary().columns[:4].tolist() == ["estimate", "lower", "upper", "sd"]
    for text in (repr(fit), fit._repr_html_()):
        assert f"{fit.summary().iloc[0, 0]:.3f}" in text
    replicated = fit.predictive()
    assert replicated.dims == ("draw", "condition", "card")
    assert len(replicated) == (4000 if kind == "mle" else len(fit.draws()))
    assert replicated.equals(fit.predictive()) and not replicated.equals(fit.predictive(seed=2))
    shares = replicated.sum("condition").mean("draw") / fit.data.n.sum()
    assert shares.values == pytest.approx(fit.data.counts.sum(axis=0) / fit.data.n.sum(), abs=0.03)
    assert pickle.loads(pickle.dumps(fit)).summary().equals(fit.summary())


@pytest.mark.parametrize("kind", KINDS[1:])
def test_arviz(fits, kind):
    fit = fits[kind]
    container, name = fit.to_arviz(), fit.summary().index[0]
    assert float(az.summary(container)["mean"][name]) == pytest.approx(
        fit.summary()["mean"][name], abs=0.002
    )
    az.plot_trace(container, var_names=[name])
    assert container.posterior_predictive["counts"].dims == ("chain", "draw", "condition", "card")
    assert container.log_likelihood["condition"].values.tolist() == list(fit.data.labels)
    assert ("sample_stats" in container) == (kind != "exact")


def test_the_pooled_pointwise_log_likelihood(fits):
    draws = fits["nuts"].draws()
    expected = twin.log_likelihood(
        [754, 137, 522, 215], 845, draws.a.to_numpy(), draws.c.to_numpy()
    )
    found = fits["nuts"].to_arviz().log_likelihood["counts"].values.ravel()
    assert found == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_a_saved_fit_comes_back_whole(fits, tmp_path, kind):
    fit, path = fits[kind], tmp_path / "my fit.nc"
    fit.save(path)
    loaded = igm.load_fit(path)
    assert type(loaded) is type(fit) and repr(loaded) == repr(fit)
    assert (loaded.settings, loaded.seed, loaded.versions) == (fit.settings, fit.seed, fit.versions)
    pd.testing.assert_frame_equal(loaded.summary(), fit.summary())
    pd.testing.assert_frame_equal(loaded.data.to_frame(), fit.data.to_frame())
    assert loaded.predictive().equals(fit.predictive())
    assert az.from_netcdf(path).observed_data["counts"].values.tolist() == fit.data.counts.tolist()
    assert [file.name for file in tmp_path.iterdir()] == ["my fit.nc"]


def test_a_saved_fit_on_an_edge_still_prints(tmp_path):
    fit = igm.fit_mle([40, 0, 0, 0], 40, seed=1)
    fit.save(tmp_path / "edge.nc")
    loaded = igm.load_fit(tmp_path / "edge.nc")
    assert fit.edge and repr(loaded) == repr(fit) and loaded.summary().equals(fit.summary())


@pytest.mark.parametrize("version", ["v1", "v2", "v3", "v4"])
def test_stored_files_open_with_no_cmdstan(tmp_path, version):
    code = f"""
import pathlib, igmstan as igm
for path in sorted(pathlib.Path({str(STORED)!r}).glob("{version}_*.nc")):
    fit = igm.load_fit(path)
    print(path.stem, round(fit.summary().iloc[0, 0], 2), fit.predictive().shape[1])
    if fit.estimator != "mle":
        fit.draws(), fit.to_arviz(), igm.write_report(fit, "report.html")
"""
    bare = {"IGMSTAN_CACHE": tmp_path / "empty", "IGMSTAN_OFFLINE": 1, "CMDSTAN": tmp_path}
    result = run(sys.executable, "-c", code, cwd=tmp_path, **bare)
    assert result.returncode == 0, result.stderr
    assert result.stdout.splitlines() == (STORED / f"{version}_fits.txt").read_text().splitlines()


def test_other_files_are_refused(fits, tmp_path):
    path = tmp_path / "fit.nc"
    path.write_text("not netCDF")
    with pytest.raises(igm.InputError, match="not a fit"):
        igm.load_fit(path)
    xr.Dataset(attrs={"igmstan_format": 99}).to_netcdf(path, engine="h5netcdf")
    with pytest.raises(igm.InputError, match="Upgrade"):
        igm.load_fit(path)


def test_a_failed_save_leaves_the_old_file(fits, tmp_path, monkeypatch):
    path = tmp_path / "fit.nc"
    path.write_text("old")

    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(igm.BackendError, match="No space"):
        fits["mle"].save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_figures_use_the_given_axes_and_restyle_nothing(fits, hostile):
    before = dict(plt.rcParams)
    calls = [
        lambda ax: plots.selections(hostile.data, by="<b>$kind$", ax=ax),
        lambda ax: plots.surface(fits["mle"], ax=ax),
        lambda ax: plots.traces(fits["nuts"], "b", ax=ax),
        lambda ax: plots.joint_posterior(fits["exact"], ax=ax),
        lambda ax: plots.joint_posterior(hostile, ax=ax),
        lambda ax: plots.predictive(hostile, condition=hostile.data.distinct_labels[1], ax=ax),
        lambda ax: plots.forest(hostile, "b", ax=ax),
        lambda ax: plots.prior_and_posterior(hostile, hostile.summary().index[-1], ax=ax),
        lambda ax: plots.differences(hostile.contrasts(), ax=ax),
    ]
    for call in calls:
        ax = plt.subplots()[1]
        assert call(ax) is ax and ax.has_data()
        ax.figure.canvas.draw()
    assert dict(plt.rcParams) == before


def test_the_forest_puts_each_label_beside_its_estimate(fits):
    ax = plots.forest(fits["moderated"], "b")
    drawn = np.vstack([line.get_xydata() for line in ax.lines[1:]])
    labels = dict(zip(ax.get_yticks(), (k.get_text() for k in ax.get_yticklabels()), strict=True))
    expected = fits["moderated"].conditions()["estimate"].xs("b", level="parameter")
    assert {labels[int(y)]: x for x, y in drawn} == expected.to_dict()


def test_differences_stay_beside_their_labels_when_sorted_or_filtered(example):
    table = igm.group_differences(example[:3], "condition", seed=1)
    for shown in (table.sort_values("estimate"), table.iloc[[1, 2, 5]], table.iloc[1::2]):
        ax = plots.differences(shown)
        labels = [label.get_text() for label in ax.get_yticklabels()]
        names = [text.get_text()[0] for text in ax.get_legend().get_texts()]
        drawn = {
            (*labels[round(y)].split(" − "), name): x
            for name, line in zip(names, ax.lines[1:], strict=True)
            for x, y in line.get_xydata()
        }
        assert drawn == shown["estimate"].to_dict()


def test_a_narrow_prior_is_drawn_as_narrow_as_it_is(paper):
    fit = igm.fit_bayes(paper, prior=igm.BetaPrior((2000, 8000)), method="exact", seed=1)
    x, density = plots.prior_and_posterior(fit).lines[0].get_xydata().T
    assert density == pytest.approx(stats.beta.pdf(x, 2000, 8000), abs=3)
    assert density.max() > 95


def test_a_report_is_refused_under_another_ending(fits, tmp_path):
    with pytest.raises(igm.InputError, match=r"must end in \.html"):
        igm.write_report(fits["exact"], tmp_path / "r.docx")
    assert list(tmp_path.iterdir()) == []


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_the_report_is_self_contained_and_keeps_labels_as_text(hostile, tmp_path):
    igm.write_report(hostile, tmp_path / "report.html")
    page = Page((tmp_path / "report.html").read_text("utf-8"))
    assert not {tag for tag, _ in page.tags} & {"script", "link", "a"}
    sources = [attributes["src"] for _, attributes in page.tags if "src" in attributes]
    assert len(sources) == 8 and all(source.startswith("data:image/png") for source in sources)
    for text in (*HOSTILE, "<b>$kind$", hostile.data.fingerprint, "4 chains", "Checks"):
        assert text in page.text
    assert "script" not in [tag for tag, _ in Page(hostile._repr_html_()).tags]


def test_the_methods_paragraph_says_what_was_run(tmp_path):
    igm.write_report(igm.fit_bayes([309, 400, 0, 100], 400, level=0.9, seed=1), tmp_path / "r.html")
    text = Page((tmp_path / "r.html").read_text("utf-8")).text
    assert "quadrature, because NUTS chains" in text and "90% equal-tailed" in text
    assert "No-U-Turn" not in text

"""`write_report`, and its figures as images that need no other file."""

import base64
import io
import os
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jinja2
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from igmstan import plots
from igmstan._support.files import write_file
from igmstan._support.text import format_table
from igmstan.checks.predictive import check_fit
from igmstan.fits.fit import Fit
from igmstan.fits.hierarchical import HierarchicalFit
from igmstan.fits.posterior import PosteriorFit
from igmstan.options import check_ending
from igmstan.plots.intervals import rows_height

_MOST_ROWS = 10_000


def write_report(fit: Fit, path: str | os.PathLike[str]) -> None:
    """Write one HTML page with estimates, diagnostics, checks, figures, methods and provenance.

    Args:
        fit, path: any fit, and a name that ends in .html.

    Returns:
        Nothing. The page needs no other file.

    Example:
        >>> igm.write_report(igm.fit_mle([754, 137, 522, 215], 845), "report.html")
    """
    check_report_path(path)
    checks = check_fit(fit)
    check_tables = {f"{fit.data.cell_kind.title()}s": format_table(checks.cards)}
    if len(fit.data) > 1:
        check_tables["The worst-fitting conditions"] = format_table(checks.conditions.head(10))
    if checks.independence:
        check_tables["Pairs of cards"] = format_table(checks.independence.pairs)
    data = fit.data.to_frame().head(_MOST_ROWS)
    title = "The data" + f" (the first {_MOST_ROWS:,} conditions)" * (len(fit.data) > _MOST_ROWS)
    details = {title: data.astype(str).mask(data.isna(), "-").rename(index=lambda row: row + 1)}
    if isinstance(fit, HierarchicalFit):
        details["Each condition's estimates"] = format_table(fit.conditions())

    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["rows"] = _rows
    template = environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
    page = template.render(
        fit=fit,
        estimates={"Parameters": format_table(fit.estimates), **fit.more_tables()},
        findings=checks.findings(),
        check_tables=check_tables,
        figures=report_figures(fit),
        details=details,
    )
    write_file(path, page.encode())


def check_report_path(path: str | os.PathLike[str]) -> None:
    """The report is a web page, and no other program would open it under another ending."""
    check_ending(path, (".html", ".htm"))


def _rows(table: pd.DataFrame) -> list[tuple[tuple[object, ...], list[str]]]:
    labels = (label if isinstance(label, tuple) else (label,) for label in table.index)
    return list(zip(labels, table.to_numpy().tolist(), strict=True))


class Image(NamedTuple):
    caption: str
    png_base64: str


def _image(caption: str, panels: Sequence[Callable[..., Axes]], height: float = 3.8) -> Image:
    figure = Figure((4.8 * len(panels), height), layout="constrained")
    for panel, ax in zip(panels, figure.subplots(1, len(panels), squeeze=False)[0], strict=True):
        panel(ax=ax)
    content = io.BytesIO()
    with warnings.catch_warnings():
        # The tables show in full any label that matplotlib's font cannot.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(content, format="png", dpi=130)
    return Image(caption, base64.b64encode(content.getvalue()).decode())


def report_figures(fit: Fit) -> list[Image]:
    """The figures that suit this kind of fit."""
    hierarchical = fit if isinstance(fit, HierarchicalFit) else None
    factors = hierarchical.population.design.factor_names if hierarchical else []
    images = [
        _image(
            "Left: observed selections; with several conditions, each is a dot, around their mean "
            "± 1 SD. Right: the rates over all trials that the fit predicts.",
            [
                partial(plots.selections, fit.data, by=next(iter(factors), None)),
                partial(plots.predictive, fit),
            ],
        )
    ]
    if not isinstance(fit, PosteriorFit):
        caption = "The probability of selecting p and q at each (a, b). The dot is the estimate."
        return [*images, _image(caption, [partial(plots.surface, fit)])]
    names = list(fit.estimates.index[:2])
    images += [
        _image(
            "The joint posterior, with its mean and highest-density regions.",
            [partial(plots.joint_posterior, fit)],
            4.4,
        ),
        _image(
            "Prior and posterior.", [partial(plots.prior_and_posterior, fit, n) for n in names], 3
        ),
    ]
    if fit.sampler_statistics:
        images.append(_image("The chains.", [partial(plots.traces, fit, n) for n in names], 2.4))
    if hierarchical and hierarchical.population.design.terms:
        contrasts = hierarchical.contrasts()
        height = rows_height(3 * len(contrasts) // 2 + 6)
        images.append(_image("Differences.", [partial(plots.differences, contrasts)], height))
    if hierarchical:
        caption = "Each condition's estimate and interval. The band is the population's interval."
        forests = [partial(plots.forest, fit, name) for name in fit.model.main]
        images.append(_image(caption, forests, rows_height(len(fit.data))))
    return images

"""`write_report`, and its figures as images that need no other file."""

import base64
import os
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.axes import Axes

from igmstan import plots
from igmstan._support.files import write_file
from igmstan._support.text import format_table
from igmstan.checks.predictive import check_fit
from igmstan.fits.fit import Fit
from igmstan.fits.posterior import PosteriorFit
from igmstan.fits.regression import RegressionFit
from igmstan.options import check_ending
from igmstan.plots.intervals import rows_height
from igmstan.plots.style import rendered

_MOST_ROWS = 10_000


def write_report(fit: Fit, path: str | os.PathLike[str]) -> None:
    """Write one HTML page with estimates, diagnostics, checks, figures, methods and provenance.

    Args:
        fit, path: any fit, and a name that ends in .html.

    Returns: nothing. The page needs no other file.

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
    if isinstance(fit, RegressionFit):
        details["Each condition's estimates"] = format_table(fit.conditions())

    with warnings.catch_warnings():
        # The tables show in full any label that matplotlib's font cannot.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figures = {
            caption: base64.b64encode(rendered(panels, height, "png", 130)).decode()
            for caption, height, panels in _figures(fit)
        }
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    template = environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
    page = template.render(
        fit=fit,
        findings=checks.findings(),
        check_tables=check_tables,
        figures=figures,
        details=details,
    )
    write_file(path, page.encode())


def check_report_path(path: str | os.PathLike[str]) -> None:
    """The report is a web page, and no other program would open it under another ending."""
    check_ending(path, (".html", ".htm"))


def _figures(fit: Fit) -> Iterator[tuple[str, float, list[Callable[..., Axes]]]]:
    """The caption, the height in inches and the panels of each figure that suits the fit."""
    factors = fit.design.factor_names if isinstance(fit, RegressionFit) else []
    observed = partial(plots.selections, fit.data, by=next(iter(factors), None))
    caption = "Left: observed selections; with several conditions, each is a dot, around their "
    caption += "mean ± 1 SD. Right: the rates over all trials that the fit predicts."
    yield caption, 3.8, [observed, partial(plots.predictive, fit)]
    if not isinstance(fit, PosteriorFit):
        caption = "The probability of selecting p and q at each (a, b). The dot is the estimate."
        yield caption, 3.8, [partial(plots.surface, fit)]
        return
    caption = "The joint posterior, with its mean and highest-density regions."
    yield caption, 4.4, [partial(plots.joint_posterior, fit)]
    names = fit.estimates.index[:2]
    yield "Prior and posterior.", 3, [partial(plots.prior_and_posterior, fit, k) for k in names]
    if fit.sampler_statistics:
        yield "The chains.", 2.4, [partial(plots.traces, fit, name) for name in names]
    if isinstance(fit, RegressionFit):
        if fit.design.terms:
            height = rows_height(3 * len(contrasts := fit.contrasts()) // 2 + 6)
            yield "Differences.", height, [partial(plots.differences, contrasts)]
        forests: Any = [partial(plots.forest, fit, name) for name in fit.model.main]
        caption = "Each condition's estimate and interval. The band is the population's interval."
        yield caption, rows_height(len(fit.data)), forests

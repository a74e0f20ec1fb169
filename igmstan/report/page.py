"""`write_report`."""

from __future__ import annotations

import os
from pathlib import Path

import jinja2
import pandas as pd

from igmstan._support.files import write_file
from igmstan._support.text import format_table
from igmstan.checks.predictive import check_fit
from igmstan.fits.fit import Fit
from igmstan.fits.hierarchical import HierarchicalFit
from igmstan.options import check_ending
from igmstan.report.figures import report_figures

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

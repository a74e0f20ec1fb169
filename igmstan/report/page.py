"""`write_report`: what goes on the page."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2

from igmstan._support.files import current_versions, write_file
from igmstan._support.text import format_p, format_table
from igmstan.checks.predictive import check_fit
from igmstan.fits.fit import Fit
from igmstan.fits.methods import misfit_methods, paragraph, references
from igmstan.fits.regression import RegressionFit
from igmstan.options import check_ending
from igmstan.plots.intervals import Members
from . import figures
from .comparisons import MOST_ROWS, Comparison, section_of

# The chains' diagnostics for more rows would take longer than all the rest.
_MOST_DIAGNOSED = 300


def write_report(
    fit: Fit | Comparison, path: str | os.PathLike[str], *comparisons: Comparison
) -> None:
    """Write one HTML page with results, checks, figures, methods, references and provenance.

    Args:
        fit, path: any fit or comparison, and a name that ends in .html.
        comparisons: more to show beside it: results of `compare_models`, `compare_groups`,
            `group_differences`, `compare_loo`, `sensitivity`, `bayes_factor`, `contrasts`, `terms`
            or `hypothesis`.

    Returns: nothing. The page needs no other file.

    >>> igm.write_report(igm.fit_mle([754, 137, 522, 215], 845), "report.html")
    >>> groups = igm.compare_groups(igm.load_dataset("simulated_trials"), "condition")
    >>> igm.write_report(groups, "groups.html")
    """
    check_report_path(path)
    sections = [*map(section_of, comparisons if isinstance(fit, Fit) else (fit, *comparisons))]
    if isinstance(fit, Fit):
        page = _about_fit(fit)
    else:
        heading = next((each.record["data"] for each in sections if each.record), "")
        page = {"fit": None, "title": sections[0].title, "heading": heading, "details": {}}
        page |= {name: [] for name in ("warnings", "notes", "pictures", "methods", "provenance")}

    for each in sections:
        record = each.record
        page["warnings"] += [*record.get("warnings", ()), *each.warnings]
        page["notes"] += record.get("notes", ())
        page["pictures"] += each.pictures
        if record:
            page["provenance"].append((each.title, _provenance(record)))
    # A table with its own data and model gets its own paragraph.
    page["methods"].append(paragraph(dict.fromkeys(s.methods for s in sections if not s.record)))
    page["methods"] += [each.methods for each in sections if each.record]
    if not page["provenance"]:
        page["notes"].append(
            "These results do not record their data or model. Give their fit first, as in "
            "write_report(fit, path, comparison), for a full methods paragraph."
        )
        page["provenance"].append(("This report", _provenance({"versions": current_versions()})))
    page |= {k: [*filter(None, dict.fromkeys(page[k]))] for k in ("warnings", "notes", "methods")}

    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    template = environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
    cited, images = references(paragraph(page["methods"])), figures.images(page["pictures"])
    text = template.render(page, comparisons=sections, references=cited, figures=images)
    write_file(path, text.encode())


def check_report_path(path: str | os.PathLike[str]) -> None:
    """The report is a web page, and no other program would open it under another ending."""
    check_ending(path, (".html", ".htm"))


def _about_fit(fit: Fit) -> dict[str, Any]:
    checks = check_fit(fit)
    check_tables = {f"{fit.data.cell_kind.title()}s": format_table(checks.cards)}
    if len(fit.data) > 1:
        check_tables["The worst-fitting conditions"] = format_table(checks.conditions.head(10))
    if checks.independence:
        check_tables["Pairs of cards"] = format_table(checks.independence.pairs)
    data = fit.data.to_frame().head(MOST_ROWS)
    title = "The data" + f" (the first {MOST_ROWS:,} conditions)" * (len(fit.data) > MOST_ROWS)
    details = {title: data.astype(str).mask(data.isna(), "-").rename(index=lambda row: row + 1)}
    members = []
    if isinstance(fit, RegressionFit):
        members = [Members.of(fit, name) for name in fit.design.groupings]
        for each in members or [Members.of(fit, "condition")]:
            table = each.table.head(MOST_ROWS)
            if members and len(table) <= _MOST_DIAGNOSED:
                table = fit.effects(each.name)
            details[f"Each {each.name}'s estimates"] = format_table(table)
    # A fit warns only of gross misfit, so the milder kind is stated here.
    checked = (
        f"A check of the predicted against the observed counts gave {format_p(checks.p_value)}"
    )
    checked += ", which indicates misfit." if checks.p_value < 0.05 else "."
    record = {"seed": fit.seed, "fingerprint": fit.data.fingerprint, "versions": fit.versions}
    return {
        "fit": fit,
        "title": fit.model.title[:1].upper() + fit.model.title[1:],
        "heading": fit.heading(),
        "warnings": [*fit.warnings],
        "notes": [*fit.notes, *fit.data.notes],
        "findings": checks.findings(),
        "check_tables": check_tables,
        "pictures": [*figures.of_fit(fit, members)],
        "methods": [paragraph([fit.methods(), checked * (not misfit_methods(fit.warnings))])],
        "provenance": [("The fit", _provenance(record | {"settings": fit.settings}))],
        "details": details,
    }


def _provenance(record: Mapping[str, Any]) -> dict[str, object]:
    entries = {
        "Seed": record.get("seed"),
        "SHA-256 of the data": record.get("fingerprint"),
        "Versions": ", ".join(f"{name} {version}" for name, version in record["versions"].items()),
        "Settings": "; ".join(f"{k} = {v}" for k, v in record.get("settings", {}).items()) or None,
    }
    return {name: value for name, value in entries.items() if value is not None}

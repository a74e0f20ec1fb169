"""A comparison as a section of the report. Tables are told apart by their columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from igmstan._support.text import count_of
from igmstan.comparison.contest import is_comparison
from igmstan.comparison.loo import loo_caveats, loo_methods
from igmstan.errors import InputError
from igmstan.fits.methods import in_words
from igmstan.inference.regression.hypotheses import BayesFactor, Hypothesis
from igmstan.plots.intervals import DIFFERENCE_LEVELS
from . import figures
from .tables import MISSING, format_estimates

Comparison = pd.DataFrame | Hypothesis | BayesFactor
_FORMATS = {"bayes_factor": ".4g", "numerical_error": ".1g", "upper_bound": ".1g", "rank": ".0f"}
_DENSITY_RATIO = "Savage–Dickey density ratio (Wagenmakers, Lodewyckx, Kuriyal & Grasman, 2010)"
_ERROR = "numerical_error is that of the logarithm."
_LOST = "This table has lost its attrs, which say what was run. Give it as {} returned it."
_LOO_LEGEND = (
    "elpd_diff is how far a model is below the best, dse the standard error of that, p the "
    "effective number of parameters, and weight the stacking weight."
)
MOST_ROWS = 10_000


@dataclass(frozen=True)
class Section:
    """`record` is the `attrs` of a table that knows its data and its methods.

    `more` holds further tables, by title.
    """

    title: str
    table: pd.DataFrame
    legend: str
    methods: str
    record: Mapping[str, Any] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    pictures: Sequence[figures.Picture] = ()
    more: Mapping[str, pd.DataFrame] = field(default_factory=dict)


def section_of(result: object) -> Section:
    if isinstance(result, Hypothesis):
        return _hypothesis(result)
    if isinstance(result, BayesFactor):
        numbers = {"bayes_factor": result.value, "log_bayes_factor": result.log}
        table = pd.DataFrame(numbers | {"numerical_error": result.numerical_error}, [""])
        legend = f"Above 1, the data favour the first model. {_ERROR}"
        methods = (
            "Two models were compared by their Bayes factor (Kass & Raftery, 1995), the ratio of "
            "their marginal likelihoods under one design effect."
        )
        return Section("Bayes factor", _as_text(table), legend, methods)
    if isinstance(result, pd.DataFrame) and len(result):
        columns, levels = set(result.columns), list(result.index.names)
        if levels[-1] == "model" and ("aic" in columns or "expected" in result.attrs):
            return _models(result)
        if {"meaning", "bayes_factor", "posterior_probability"} <= columns:
            return _groups(result)
        if levels[-3:] == DIFFERENCE_LEVELS and "estimate" in columns:
            return _differences(result)
        if {"elpd", "elpd_diff"} <= columns:
            return _loo(result)
        if {"parameters", "bayes_factor"} <= columns and levels == ["term"]:
            return _terms(result)
        if {"epsilon", "setting"} & {*levels} and any(
            str(name).endswith("_lower") for name in columns
        ):
            return _sensitivity(result)
    raise InputError(
        f"This {type(result).__name__} is not a comparison that a report can show. Give one fit "
        "first, or none, and results of compare_models, compare_groups, group_differences, "
        "compare_loo, sensitivity, bayes_factor, or a fit's contrasts(), terms() or hypothesis()."
    )


def _as_text(table: pd.DataFrame) -> pd.DataFrame:
    def as_text(column: pd.Series) -> pd.Series:
        form = _FORMATS.get(str(column.name).removeprefix("hypothesis_"), "z.3f")
        form = form if column.dtype.kind == "f" else ""
        return column.map(lambda value: MISSING if pd.isna(value) else format(value, form))

    return table.apply(as_text)


def _own_record(table: pd.DataFrame) -> Mapping[Any, Any]:
    return table.attrs if {"methods", "fingerprint"} <= set(table.attrs) else {}


def _withheld(table: pd.DataFrame) -> tuple[str, ...]:
    names = [str(name) for name in table.index[table["bayes_factor"].isna()]]
    return (f"The Bayes factor for {in_words(names)} did not converge.",) * bool(names)


def _groups(table: pd.DataFrame) -> Section:
    if not (record := _own_record(table)):
        raise InputError(_LOST.format("compare_groups"))
    shown = _as_text(table.drop(columns=["prior", "design_effect"], errors="ignore"))
    legend = f"Bayes factors are against the hypothesis of no difference. {_ERROR}"
    return Section(
        f"Evidence for differences by {record['by']}", shown, legend, record["methods"], record
    )


def _differences(table: pd.DataFrame) -> Section:
    record = _own_record(table)
    title = "Differences" + (f" by {record['by']}" if record else "")
    usual = "Differences are given as posterior medians with equal-tailed credible intervals."
    shown, methods = format_estimates(table, decimals=3), record.get("methods", usual)
    pictures = [*figures.of_differences(table)]
    return Section(title, shown, "Medians, with their intervals.", methods, record, (), pictures)


def _loo(table: pd.DataFrame) -> Section:
    title, doubts = "Prediction of what is left out", tuple(loo_caveats(table))
    return Section(title, _as_text(table), _LOO_LEGEND, loo_methods(table), {}, doubts)


def _models(table: pd.DataFrame) -> Section:
    """Whichever of the two tables was given is shown as it stands, and the other beside it."""
    if not is_comparison(table):
        raise InputError(_LOST.format("compare_models"))
    record = _own_record(table)
    total, each = (pd.DataFrame(record[name]) for name in ("total", "by_condition"))
    total, each = total.set_index("model"), each.set_index([*each.columns[:2]])
    unit, several = each.index.names[0], len(each) > len(total)
    total, each = (total, table) if table.index.nlevels > 1 else (table, each)
    legend = (
        "Lower g_squared, aic and bic are better. Posterior probabilities take the models as "
        f"equally likely beforehand. {_ERROR}"
    )
    title = f"By {unit}" + f" (the first {MOST_ROWS:,} rows)" * (len(each) > MOST_ROWS)
    return Section(
        "Comparison of models",
        _as_text(total),
        _LOO_LEGEND if "elpd" in record["total"] else legend,
        record["methods"],
        record,
        pictures=[*figures.of_models(table)],
        more={title: _as_text(each.head(MOST_ROWS))} if several else {},
    )


def _terms(table: pd.DataFrame) -> Section:
    methods = (
        f"The evidence for each fixed term ({in_words(map(str, table.index))}) was the Bayes "
        "factor (Kass & Raftery, 1995) of the full model against the same model without that term, "
        f"which kept all other terms. It was computed as a {_DENSITY_RATIO} by importance sampling."
    )
    legend = f"Above 1, the data favour the term's effect on the parameters named. {_ERROR}"
    return Section("Evidence for each term", _as_text(table), legend, methods, {}, _withheld(table))


def _hypothesis(result: Hypothesis) -> Section:
    names = ["prior_probability", "posterior_probability", "bayes_factor", "numerical_error"]
    legend = f"The Bayes factor is against no restriction. {_ERROR}"
    if result.upper_bound is not None:
        names[2:] = ["upper_bound"]
        legend = "No draw obeyed the hypothesis. upper_bound is a 95% limit for its Bayes factor."
    numbers = {name: [float(getattr(result, name))] for name in names}
    table = pd.DataFrame(numbers, pd.Index([result.text], name="hypothesis"))
    # Signs within brackets only name a cell, as in b[age=child].
    signs = "".join(part.rpartition("]")[2] for part in result.text.split("["))
    ways = {
        "the ratio of posterior to prior probability for an order": "<" in signs or ">" in signs,
        f"the {_DENSITY_RATIO} for an equality": "=" in signs,
    }
    methods = (
        f'We weighed the hypothesis "{result.text}" against the unrestricted model by a Bayes '
        f"factor, using {in_words(way for way, used in ways.items() if used)}."
    )
    return Section("Hypothesis", _as_text(table), legend, methods)


def _sensitivity(table: pd.DataFrame) -> Section:
    estimates = format_estimates(table, decimals=3)
    ends = {f"{name}{end}" for name in estimates for end in ("", "_lower", "_upper")}
    rest = _as_text(table[[name for name in table if name not in {*ends, "warnings"}]])
    shown = pd.concat([estimates.set_axis(rest.index), rest], axis=1)
    settings = (
        f"{name} ({', '.join(map(str, table.index.unique(place)))})"
        for place, name in enumerate(table.index.names)
    )
    methods = (
        f"To assess sensitivity, we fitted the model under {count_of(len(table), 'combination')} "
        f"of {in_words(settings)}."
    )
    if table.index.names == ["setting"]:
        changes = in_words(str(name) for name in table.index if "=" in str(name))
        methods = f"To assess sensitivity, we changed one setting at a time ({changes})."
    legend = "bayes_factor is against the best row." * ("bayes_factor" in table)
    warnings = tuple(f"{k}: {v}" for k, v in table.get("warnings", pd.Series()).items() if v)
    return Section("Sensitivity", shown, legend, methods, {}, warnings)

"""Saved fits of earlier formats, rewritten in memory one format at a time."""

from typing import Any

import numpy as np

from igmstan.models.model import Arrays
from .bayes import outline_points

_ESTIMATORS = {"MLEFit": "mle", "BayesFit": "bayes", "HierarchicalFit": "hierarchical"}
_RESULTS = ["log_likelihood", "g_squared", "p_value", "bootstrap_p_value", "edge"]
_RESULTS += ["correlation", "log_marginal_likelihood", "numerical_error"]


def from_format_3(record: dict[str, Any]) -> None:
    """Its only formula was moderators + (1 | condition), and its only link the published one."""
    record["data"] |= {"grouped_by": None, "people_column": ""}
    if design := record.get("design"):
        record["design"] = {
            "terms": [[[term["name"]], design["moderated"]] for term in design["terms"]],
            "varying": [[[], [], name] for name in "ac"],
            "predictors": design["terms"],
            "person": None,
        }


def from_formats_1_and_2(
    stored: list[Any], variables: Arrays
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The record and the arrays of format 3.

    Their JSON is the fit and then its cached results. An object in it is {"type": …, "fields": …},
    and an array is named by its place among the variables array0, array1 and so on.
    """
    fit, cached = _plain(stored, variables)
    data, results = fit["data"], {k: fit[k] for k in _RESULTS if fit.get(k) is not None}
    record = fit | {"estimator": _ESTIMATORS[stored[0]["type"]], "summary": fit["estimates"]}
    record["model"] = {"name": "information_gain", "epsilon": fit["settings"]["epsilon"]}
    record |= {"results": results, "data": data | {"cell_kind": "card"}}
    logits = np.stack([fit["logit_a"], fit["logit_c"]], axis=-1)
    arrays = {"logits": np.array(logits, ndmin=4), "log_cells": cached["log_odds"]}
    if data["patterns"] is not None:
        arrays["patterns"] = data["patterns"]
    if who := data.get("participants"):
        record["data"]["people"] = who["names"]
        arrays["answers"] = np.stack([who[k] for k in ("condition", "person", "pattern", "times")])
    if "log_likelihood" in results:
        people, deviance = len(who["names"]) if who else data["n"].sum(), -2 * fit["log_likelihood"]
        results |= {"aic": 4 + deviance, "bic": float(2 * np.log(people) + deviance)}
        results.setdefault("edge", "")
    if "prior" in fit:
        record["prior"] = list(fit["prior"].values()) or "jeffreys"
        arrays["outlines"] = outline_points(cached["outlines"])
    if "prior_histograms" in cached:
        arrays["prior_density"] = np.array([cached["prior_histograms"][name] for name in "abc"])
    if population := fit.get("population"):
        record["design"] = population["design"]
        both = [population["coefficients_a"], population["coefficients_c"]]
        width = max(values.shape[-1] for values in both)
        padded = [np.pad(v, [(0, 0), (0, 0), (0, width - v.shape[-1])]) for v in both]
        arrays["coefficients"] = np.stack(padded, axis=2)
        arrays["spreads"] = np.dstack([population["sigma_a"], population["sigma_c"]])
    return record, arrays


def _plain(value: Any, variables: Arrays) -> Any:
    if isinstance(value, list):
        return [_plain(item, variables) for item in value]
    if not isinstance(value, dict):
        return value
    kind, fields = value["type"], value["fields"]
    if kind in ("array", "table"):
        return variables[fields] if kind == "array" else fields
    if kind == "tuple":
        return _plain(fields, variables)
    return {name: _plain(item, variables) for name, item in fields.items()}

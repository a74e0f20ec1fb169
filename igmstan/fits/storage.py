"""A fit on disk, in format 4: netCDF with ArviZ's groups. Opening it runs no code.

The root's attribute "igmstan_fit" is a JSON record of all but the arrays. Those are the counts, n
and sampler statistics in ArviZ's groups, and the variables of _DIMENSIONS in the group "igmstan".
A checksum follows the end of the netCDF data, where other readers never look.
"""

import io
import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from igmstan._support.files import BLANK, is_intact, with_checksum, write_file
from igmstan._support.text import clean_text
from igmstan.backend.sampling import Sampling
from igmstan.errors import InputError
from igmstan.inference.nuts import Attempt, Diagnostics
from igmstan.inference.regression.design import Design, Factor, Numeric
from igmstan.inference.regression.formula import Formula, Varies
from igmstan.inference.regression.population import Population, PopulationPrior
from igmstan.inference.regression.units import Rows, Units
from igmstan.models import model_from
from igmstan.models.model import Arrays, Model
from igmstan.models.priors import BetaPrior, NamedPrior
from igmstan.selections.cards import Participants
from igmstan.selections.data import CellCounts, PatternCounts, Selections
from .bayes import BayesFit
from .fit import Fit
from .migration import from_format_3, from_formats_1_and_2
from .mle import MLEFit
from .regression import HierarchicalFit, RegressionFit

FORMAT_VERSION = 4
_DIMENSIONS = {
    "logits": ("chain", "draw", "unit", "parameter"),
    "coefficients": ("chain", "draw", "parameter", "column"),
    "spreads": ("chain", "draw", "spread"),
    "link_shift": ("chain", "draw", "intercept_log_slope"),
    "effects": ("chain", "draw", "effect"),
    "patterns": ("condition", "pattern"),
    "answers": ("condition_person_pattern_times", "answer"),
}
# What would otherwise need CmdStan.
_KEPT = {
    "log_cells": ("sample", "unit", "cell"),
    "spline": ("first_node", "second_node", "cell"),
    "origin": ("parameter",),
    "outlines": ("point", "region_curve_x_y"),
    "prior_density": ("reported", "bin"),
}
_FITS = {kind.estimator: kind for kind in (MLEFit, BayesFit, HierarchicalFit, RegressionFit)}
_DATA = {kind.cell_kind: kind for kind in (Selections, CellCounts, PatternCounts)}
# Draws × conditions beyond which each condition's draws would dwarf the file, or fill the memory.
_MOST_POOLED, _MOST_APART = 400_000, 20_000_000


def save_fit(fit: Fit, path: str | os.PathLike[str]) -> None:
    """Write the file whole or not at all."""
    import xarray as xr

    record, arrays = _record_of(fit)
    size = fit.draw_count * len(fit.data)
    tree = fit.data_tree(by_condition=size <= (_MOST_POOLED if fit.pools else _MOST_APART))
    dims = _DIMENSIONS | _KEPT
    tree["igmstan"] = xr.Dataset(
        {k: (dims[k], v) for k, v in arrays.items() if k in dims and v.size}
    )
    text = json.dumps(record, default=lambda number: number.item())
    tree.attrs |= {"igmstan_format": FORMAT_VERSION, "igmstan_fit": text}
    packed = {"counts": {"zlib": True, "complevel": 1}}
    encoding = {"/posterior_predictive": packed} if "posterior_predictive" in tree else {}
    # In memory first: HDF5 can crash when its disk fills.
    tree.to_netcdf(file := io.BytesIO(), engine="h5netcdf", encoding=encoding)
    write_file(path, with_checksum(file, BLANK))


def load_fit(path: str | os.PathLike[str]) -> Fit:
    """Open a saved fit, of this format or an earlier one.

    Args:
        path: a file that `fit.save` wrote.

    Returns: the fit. Its summaries, draws, replicates and plots need no CmdStan.

    >>> igm.fit_mle([754, 137, 522, 215], 845).save("fit.nc")
    >>> round(igm.load_fit("fit.nc").g_squared, 2)
    4.29
    """
    import xarray as xr

    if not (file := Path(path).expanduser()).is_file():
        raise InputError(f"Cannot read {path}: there is no such file.")
    try:
        # Before HDF5 sees the file, since damage can hang it.
        if (intact := is_intact(file.read_bytes())) is False:
            raise ValueError("it does not match its checksum")
        with xr.open_datatree(file, engine="h5netcdf") as tree:
            if (version := int(tree.attrs["igmstan_format"])) > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format {version}, and this igmstan reads up to {FORMAT_VERSION}. "
                    "Upgrade igmstan."
                )
            if version > 1 and not intact:
                raise ValueError("its checksum is missing")
            record, arrays = json.loads(tree.attrs["igmstan_fit"]), _variables(tree, "igmstan")
            if version < 3:
                record, arrays = from_formats_1_and_2(record, arrays)
            arrays |= _variables(tree, "observed_data") | _variables(tree, "constant_data")
            if version < 4:
                from_format_3(record)
            if pointwise := _variables(tree, "log_likelihood"):
                arrays["log_likelihood"] = pointwise["counts"]
            return _fit_of(record, arrays, _variables(tree, "sample_stats"))
    except InputError:
        raise
    except (OSError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is not a fit saved by igmstan, or is damaged ({error})."
        ) from error


def _variables(tree: Any, group: str) -> dict[str, np.ndarray]:
    return {k: v.values for k, v in tree[group].data_vars.items()} if group in tree else {}


def _record_of(fit: Any) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    data, arrays = fit.data, dict(fit.to_keep())
    plain = ("estimator", "settings", "seed", "results", "warnings", "notes", "versions")
    record = {name: getattr(fit, name) for name in plain}
    record["model"] = fit.model.record
    record["summary"] = _from_table(fit.estimates)
    record["data"] = {"cell_kind": data.cell_kind, "labels": data.labels, "layout": data.layout}
    record["data"] |= {"notes": data.notes, "columns": _from_table(data.columns)}
    record["data"]["grouped_by"] = data.grouped_by
    if data.patterns is not None:
        arrays["patterns"] = data.patterns
    if who := data.participants:
        record["data"] |= {"people": who.names, "people_column": who.column}
        arrays["answers"] = np.stack([who.condition, who.person, who.pattern, who.times])
    if checks := getattr(fit, "diagnostics", None):
        record["diagnostics"] = asdict(checks)
    if population := getattr(fit, "population", None):
        record["design"] = _from_design(population.design)
        arrays |= {"coefficients": population.coefficients, "spreads": population.sigma}
        arrays |= {"link_shift": population.link, "effects": population.effects}
    else:
        arrays["logits"] = fit.theta
    if prior := getattr(fit, "prior", None):
        record["prior"] = [prior.a, prior.c] if isinstance(prior, BetaPrior) else prior
    return record, arrays


def _fit_of(record: dict[str, Any], arrays: Arrays, sampler_statistics: Arrays) -> Fit:
    model, about = model_from(record["model"]), record["data"]
    answers = arrays.get("answers")
    data = _DATA[about["cell_kind"]](
        arrays["counts"],
        arrays["n"],
        tuple(about["labels"]),
        _to_table(about["columns"]),
        arrays.get("patterns"),
        about["layout"],
        tuple(about["notes"]),
        None
        if answers is None
        else Participants(*answers, tuple(about["people"]), about["people_column"]),  # type: ignore[call-arg]
        None if about["grouped_by"] is None else tuple(about["grouped_by"]),
    )
    parts = {name: record[name] for name in ("settings", "seed", "results", "versions")}
    parts |= {name: tuple(record[name]) for name in ("warnings", "notes")}
    parts["kept"] = {name: arrays[name] for name in (*_KEPT, "log_likelihood") if name in arrays}
    if checks := record.get("diagnostics"):
        runs = (Attempt(**v | {"sampling": Sampling(**v["sampling"])}) for v in checks["attempts"])
        parts["diagnostics"] = Diagnostics(**checks | {"attempts": tuple(runs)})
        parts["sampler_statistics"] = sampler_statistics
    if "design" in record:
        parts["population"] = _population(record, arrays, model, data)
    else:
        parts["theta"] = arrays["logits"]
    if prior := record.get("prior"):
        parts["prior"] = NamedPrior(prior) if isinstance(prior, str) else BetaPrior(*prior)
    estimates = _to_table(record["summary"])
    kind = _FITS[record["estimator"]]
    return kind(model=model, data=data, estimates=estimates, **parts)


def _from_design(design: Design) -> dict[str, object]:
    """As names and numbers. A formula's text is never parsed again."""
    predictors = [asdict(predictor) for predictor in design.predictors.values()]
    terms = {"terms": [*design.terms.items()], "varying": design.varying}
    return terms | {"predictors": predictors, "person": design.person}


def _to_design(stored: dict[str, Any], data: Selections) -> Design:
    predictors: dict[str, Factor | Numeric] = {
        v["name"]: Factor(**v | {"levels": tuple(v["levels"])}) if "levels" in v else Numeric(**v)
        for v in stored["predictors"]
    }
    formula = Formula(
        {tuple(term): tuple(parameters) for term, parameters in stored["terms"]},
        tuple(Varies(tuple(group), tuple(slope), name) for group, slope, name in stored["varying"]),
        tuple(name for name, own in predictors.items() if isinstance(own, Factor)),
        data.name_of_each,
    )
    return Design(formula, predictors, stored["person"])


def _population(
    record: dict[str, Any], arrays: Arrays, model: Model, data: Selections
) -> Population:
    design, coefficients = _to_design(record["design"], data), arrays["coefficients"]
    prior = PopulationPrior(
        model, design, record["settings"]["sigma_scale"], "link_shift" in arrays
    )
    rest = (
        arrays.get(name, coefficients[..., 0, :0]) for name in ("spreads", "link_shift", "effects")
    )
    population = Population(prior, coefficients, *rest)
    if "logits" not in arrays:
        return population
    # Formats 1 to 3 hold each condition's logits in place of its effects.
    matrix = Rows.of(Units(data), design, model.parameters).matrix
    return population.with_conditions(arrays["logits"].astype(float), matrix)


def _from_table(table: pd.DataFrame) -> dict[str, object]:
    """Numbers stay numbers; anything else, such as a date, is kept as its text."""
    columns, levels = {}, {}
    for name, column in table.items():
        numeric = column.dtype.kind in "iufb"
        cells = zip(column.notna(), column.tolist(), strict=True)
        columns[str(name)] = [(v if numeric else clean_text(v)) if ok else None for ok, v in cells]
        if isinstance(column.dtype, pd.CategoricalDtype):
            levels[str(name)] = [*map(clean_text, column.cat.categories)]
    return {"index": table.index.tolist(), "columns": columns, "levels": levels}


def _to_table(stored: dict[str, Any]) -> pd.DataFrame:
    table = pd.DataFrame(stored["columns"], index=stored["index"])
    for name, levels in stored.get("levels", {}).items():
        table[name] = pd.Categorical(table[name], list(dict.fromkeys(levels)))
    # Such as the standard errors on an edge.
    return table.astype(dict.fromkeys(table.columns[table.isna().all()], float))

"""For modellers: the Stan files and their data, and a runner for their own programs."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from igmstan._support.arrays import Floats
from igmstan._support.files import STAN_FOLDER, write_file
from igmstan._support.messages import issue_warnings
from igmstan._support.seeds import random_stream, resolve_seed
from igmstan._support.text import column_names, format_table
from igmstan.backend.programs import build, load_program
from igmstan.errors import InputError
from igmstan.inference.design_effect import design_effect_for
from igmstan.inference.draw_summaries import describe_draws
from igmstan.inference.nuts import Diagnostics, Request, run_chains
from igmstan.inference.regression.dependence import regression_design_effect
from igmstan.inference.regression.formula import FormulaText
from igmstan.inference.regression.units import Rows, Units
from igmstan.inference.samplers import centred_data, regression_data
from igmstan.models import DEFAULT_MODEL
from igmstan.models.information_gain import InformationGain
from igmstan.models.model import Model
from igmstan.models.priors import UNIFORM, BetaPrior, resolve_prior
from igmstan.models.tree import Tree
from igmstan.options import (
    DEFAULT_EPSILON,
    DEFAULT_LEVEL,
    DEFAULT_LINK,
    Link,
    check_level,
    check_link,
    refuse_unused,
)
from igmstan.selections.reading.read import Data, as_selections
from .choice import make_estimator

_PROGRAMS = (
    "pooled",
    "hierarchical",
    "generic/regression",
    "examples/free_epsilon",
    "examples/nested",
)
# Each goes out by itself, and inside the regression program under its own name.
_MODELS = (Tree.stan_file, STAN_FOLDER / "examples" / "probability_gain.stanfunctions")
_LIBRARY = "igm.stanfunctions"


def stan_include_path() -> Path:
    """Where the Stan library is, for `#include igm.stanfunctions`.

    Returns: the folder to give stanc's --include-paths.

    >>> (igm.stan_include_path() / "igm.stanfunctions").is_file()
    True
    """
    return STAN_FOLDER


def export_stan(folder: str | os.PathLike[str], *, overwrite: bool = False) -> list[Path]:
    """Write the library, the models' functions, and each program with its includes written out.

    Args:
        folder: where to write them.
        overwrite: replace files that differ from ours.

    Returns: the files.

    >>> [path.name for path in igm.export_stan("my study")][:3]
    ['igm.stanfunctions', 'pooled.stan', 'hierarchical.stan']
    """
    texts = {_LIBRARY: (STAN_FOLDER / _LIBRARY).read_text("utf-8")}
    for name in _PROGRAMS:
        program = load_program(STAN_FOLDER / f"{name}.stan", InformationGain.stan_file)
        texts[f"{program.name}.stan"] = program.self_contained()
    for file in _MODELS:
        program = load_program(STAN_FOLDER / "generic" / "regression.stan", file)
        texts |= {file.name: file.read_text("utf-8"), f"{file.stem}.stan": program.self_contained()}
    files = {Path(folder).expanduser() / name: text.encode() for name, text in texts.items()}
    for path, content in files.items():
        if not overwrite and path.is_file() and path.read_bytes() != content:
            raise InputError(
                f"{path} exists and differs from ours, so nothing was written. Choose another "
                "folder, or give the option `overwrite`."
            )
    for path, content in files.items():
        write_file(path, content)
    return list(files)


def stan_data(
    data: Data,
    *,
    model: str | Model = DEFAULT_MODEL,
    formula: FormulaText | None = None,
    epsilon: float = DEFAULT_EPSILON,
    link: Link | Literal["free"] = DEFAULT_LINK,
    design_effect: float | None = None,
    prior: str | BetaPrior = "uniform",
    sigma_scale: float = 1.0,
    moderators: str | Sequence[str] = (),
    factors: str | Sequence[str] = (),
    group: str | None = None,
) -> dict[str, object]:
    """The data of regression.stan for a `formula`, or else one set that the other programs accept.

    Args:
        data, epsilon, prior: as in `fit_bayes`.
        model: as in `fit_bayes`. Another than the default gives the data of the regression program
            with that model in it, such as tree.stan, by default for the formula "1".
        formula, link: as in `fit_regression`. Only a formula can have a free link.
        design_effect: for several conditions, the estimate is that of a hierarchical fit.
        sigma_scale, moderators, factors: as in `fit_hierarchical`.
        group: a column to number from 1, in the order of its levels, as `group` with `G` values.

    Returns: the data by name, ready for `json.dump`.

    >>> igm.stan_data(igm.load_dataset("oaksford_chater_1994"))["counts"]
    [[754, 137, 522, 215]]
    """
    options = {"sigma_scale": sigma_scale, "factors": factors, "epsilon": epsilon, "link": link}
    if formula is not None or model != DEFAULT_MODEL:
        where = "on the regression program, which takes a `formula`"
        where = where if formula is None else "with a formula"
        refuse_unused(stan_data, where, prior=prior, moderators=moderators, group=group)
        own = {"model": model, "formula": "1" if formula is None else formula}
        return _formula_data(data, {**options, **own, "design_effect": design_effect})
    options |= {"moderators": moderators, "link": check_link(link)}
    estimator = make_estimator("hierarchical", options)
    selections = as_selections(data, None, [*estimator.formula.predictors, *filter(None, [group])])
    effect = design_effect_for(selections, design_effect, estimator.model)
    population = estimator.prior(selections, replace(estimator.formula, varying=()))
    matrix = Rows.of(Units(selections), population.design, estimator.model.parameters).matrix
    values = centred_data(population, selections, matrix, effect) | {"detail": 1}
    beta = chosen if isinstance(chosen := resolve_prior(prior), BetaPrior) else UNIFORM
    values |= {"jeffreys": int(beta is not chosen), "shape_a": [*beta.a], "shape_c": [*beta.c]}
    if group is not None:
        codes, levels = selections.levels(group)
        values |= {"G": len(levels), "group": (codes + 1).tolist()}
    return values


def _formula_data(data: Data, options: dict[str, Any]) -> dict[str, object]:
    estimator = make_estimator("regression", options)
    selections = estimator.arranged(as_selections(data, None))
    prior, model = estimator.prior(selections), estimator.model
    rows = Rows.of(Units(selections, prior.design.person), prior.design, model.parameters)
    effect = regression_design_effect(selections, prior.design, estimator.design_effect, model)
    return {k: np.asarray(v).tolist() for k, v in regression_data(prior, rows, effect)[0].items()}


@dataclass(frozen=True, repr=False)
class StanRun:
    """The draws of a user's program: each variable by chain, draw and then its own axes.

    A tuple's slots are `name.1` and so on, and a complex number is `name.real` and `name.imag`.
    """

    draws: dict[str, Floats]
    sampler_statistics: dict[str, np.ndarray]
    estimates: pd.DataFrame
    diagnostics: Diagnostics
    seed: int

    def summary(self) -> pd.DataFrame:
        """A row for each monitored number. The estimate is the median."""
        return self.estimates.rename_axis("parameter").copy()

    def to_arviz(self) -> Any:
        """The draws in ArviZ's groups, as an xarray DataTree."""
        from arviz_base import from_dict

        groups = {"posterior": self.draws, "sample_stats": self.sampler_statistics}
        return from_dict(groups, sample_dims=["chain", "draw"])

    def __repr__(self) -> str:
        table = format_table(self.estimates).to_string(max_rows=40)
        return f"{table}\n\nMedians; {self.diagnostics.divergences} divergences, seed {self.seed}"


def run_stan(
    program: str | os.PathLike[str],
    data: Mapping[str, object],
    *,
    monitor: str | Sequence[str] | None = None,
    level: float = DEFAULT_LEVEL,
    chains: int = 4,
    warmup: int | None = None,
    draws: int | None = None,
    thin: int = 1,
    target_accept: float | None = None,
    seed: int | None = None,
) -> StanRun:
    """Build and sample your own Stan program, which may include the library.

    Args:
        program, data: the Stan file, and its data by name.
        monitor: the variables to summarise and check; by default, every one that is not constant
            or a whole number.
        level, chains, warmup, draws, thin, target_accept, seed: as in `fit_bayes`, with its reruns.

    Returns: the draws of every variable, with a summary and the chains' diagnostics.

    >>> data = igm.stan_data(igm.load_dataset("oaksford_chater_1994"))
    >>> run = igm.run_stan(igm.stan_include_path() / "pooled.stan", data, monitor="a", seed=1)
    >>> run.summary()["estimate"].round(2).to_dict()
    {'a': 0.26}
    """
    loaded = load_program(Path(program).expanduser())
    level, seed = check_level(level), resolve_seed(seed)
    request = Request(chains, warmup, draws, thin, target_accept)
    request.check_memory(1)
    wanted = None if monitor is None else column_names(monitor)
    sampling, random = request.first(1000, "diag"), random_stream(seed, "stan")
    scalars = partial(_scalars, wanted=wanted)
    run = run_chains(build(loaded)[0], data, request, sampling, random, None, scalars)
    issue_warnings(run.complaints, [])
    monitored = np.stack(list(run.monitored.values()))
    columns = {"estimate": np.median(monitored, axis=(1, 2)), **describe_draws(monitored, level)}
    estimates = pd.DataFrame(columns, index=list(run.monitored)).join(run.convergence)
    return StanRun(run.draws, run.sampler_statistics, estimates, run.diagnostics, seed)


def _scalars(draws: dict[str, Floats], wanted: list[str] | None) -> dict[str, Floats]:
    names = [name for name in draws if not name.endswith("__")]
    # A tuple's name stands for all of its slots.
    parts = {key: [n for n in names if f"{n}.".startswith(f"{key}.")] for key in wanted or names}
    if unknown := [name for name, found in parts.items() if not found]:
        raise InputError(f"The program has no variable {unknown[0]!r}; choose from {names}.")
    scalars = {}
    for name in chain(*parts.values()):
        for index in np.ndindex(draws[name].shape[2:]):
            values = draws[name][(..., *index)]
            if wanted or (np.ptp(values) > 0 and (values != np.round(values)).any()):
                place = ",".join(str(position + 1) for position in index)
                scalars[f"{name}[{place}]" if index else name] = values
    return scalars or {"lp__": draws["lp__"]}

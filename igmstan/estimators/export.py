"""The Stan code for use without Python: its files, and their data."""

import os
from collections.abc import Sequence
from pathlib import Path

from igmstan._support.files import STAN_FOLDER, write_file
from igmstan._support.text import column_names
from igmstan.backend.programs import load_program
from igmstan.errors import InputError
from igmstan.estimators.hierarchical import check_sigma_scale
from igmstan.estimators.stan_data import hierarchical_data, pooled_data
from igmstan.inference.design_effect import design_effect_for
from igmstan.inference.moderators import make_design
from igmstan.models.priors import BetaPrior, resolve_prior
from igmstan.options import DEFAULT_EPSILON, check_epsilon
from igmstan.selections.inputs import Data, as_selections

_EXPORTED = ("pooled", "hierarchical", "examples/free_epsilon", "examples/nested")
_LIBRARY = "igm.stanfunctions"


def stan_include_path() -> Path:
    """The folder to give stanc's --include-paths, for `#include igm.stanfunctions`."""
    return STAN_FOLDER


def export_stan(folder: str | os.PathLike[str], *, overwrite: bool = False) -> list[Path]:
    """Write the library, and each program with its includes written out. Returns the files."""
    texts = {_LIBRARY: (STAN_FOLDER / _LIBRARY).read_text("utf-8")}
    for name in _EXPORTED:
        program = load_program(STAN_FOLDER / f"{name}.stan")
        texts[f"{program.name}.stan"] = program.self_contained()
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
    epsilon: float = DEFAULT_EPSILON,
    design_effect: float | None = None,
    prior: str | BetaPrior = "uniform",
    sigma_scale: float = 1.0,
    moderators: str | Sequence[str] = (),
    factors: str | Sequence[str] = (),
    group: str | None = None,
) -> dict[str, object]:
    """One set of data that all the shipped programs accept, ready for `json.dump`.

    `group` names a column to number from 1, in the order of its levels, as `group` with `G` values.
    For several conditions, the estimated `design_effect` is that of a hierarchical fit.
    """
    names = column_names(moderators)
    selections = as_selections(data, None, [*names, *filter(None, [group])])
    epsilon = check_epsilon(epsilon)
    effect = design_effect_for(selections, design_effect, epsilon).value
    design = make_design(selections, names, column_names(factors), "ac", 1, 0.5)
    values = pooled_data(selections, epsilon, effect, resolve_prior(prior), detail=True)
    values |= hierarchical_data(
        selections, epsilon, effect, check_sigma_scale(sigma_scale), design, detail=True
    )
    if group is not None:
        codes, levels = selections.levels(group)
        values |= {"G": len(levels), "group": (codes + 1).tolist()}
    return values

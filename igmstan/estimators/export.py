"""The Stan code for use without Python: its files, and their data."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from igmstan._support.files import STAN_FOLDER, write_file
from igmstan.backend.programs import load_program
from igmstan.errors import InputError
from igmstan.estimators.choice import make_estimator
from igmstan.inference.design_effect import design_effect_for
from igmstan.inference.samplers import centred_data
from igmstan.models.priors import UNIFORM, BetaPrior, resolve_prior
from igmstan.options import DEFAULT_EPSILON
from igmstan.selections.inputs import Data, as_selections

_EXPORTED = ("pooled", "hierarchical", "examples/free_epsilon", "examples/nested")
_LIBRARY = "igm.stanfunctions"


def stan_include_path() -> Path:
    """Where the Stan library is, for `#include igm.stanfunctions`.

    Returns:
        The folder to give stanc's --include-paths.

    Example:
        >>> (igm.stan_include_path() / "igm.stanfunctions").is_file()
        True
    """
    return STAN_FOLDER


def export_stan(folder: str | os.PathLike[str], *, overwrite: bool = False) -> list[Path]:
    """Write the library, and each program with its includes written out.

    Args:
        folder: where to write them.
        overwrite: replace files that differ from ours.

    Returns:
        The files.

    Example:
        >>> [path.name for path in igm.export_stan("my study")][:3]
        ['igm.stanfunctions', 'pooled.stan', 'hierarchical.stan']
    """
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
    """One set of data that all the exported programs accept.

    Args:
        data, epsilon, prior: as in `fit_bayes`.
        design_effect: for several conditions, the estimate is that of a hierarchical fit.
        sigma_scale, moderators, factors: as in `fit_hierarchical`.
        group: a column to number from 1, in the order of its levels, as `group` with `G` values.

    Returns:
        The data by name, ready for `json.dump`.

    Example:
        >>> igm.stan_data(igm.load_dataset("oaksford_chater_1994"))["counts"]
        [[754, 137, 522, 215]]
    """
    options = {"sigma_scale": sigma_scale, "moderators": moderators, "factors": factors}
    estimator = make_estimator("hierarchical", options | {"epsilon": epsilon})
    selections = as_selections(data, None, [*estimator.moderators, *filter(None, [group])])
    effect = design_effect_for(selections, design_effect, estimator.model).value
    values = centred_data(estimator.prior(selections), selections, effect) | {"detail": 1}
    beta = chosen if isinstance(chosen := resolve_prior(prior), BetaPrior) else UNIFORM
    values |= {"jeffreys": int(beta is not chosen), "shape_a": [*beta.a], "shape_c": [*beta.c]}
    if group is not None:
        codes, levels = selections.levels(group)
        values |= {"G": len(levels), "group": (codes + 1).tolist()}
    return values

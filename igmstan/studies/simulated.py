"""What the studies share: simulated data sets, and running them as a batch."""

import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from igmstan._support.arrays import ArrayLike, Floats, Ints
from igmstan._support.cpus import available_cpus
from igmstan._support.seeds import resolve_seed
from igmstan._support.text import listing
from igmstan.batch.executors import local_processes
from igmstan.batch.folder import open_folder
from igmstan.batch.results import collect_batch
from igmstan.batch.run import run_batch
from igmstan.errors import InputError, UnusedOptionError
from igmstan.models.model import Model
from igmstan.options import check_design_effect, check_number, refuse_unused
from igmstan.selections.data import Selections, make_selections

FolderPath = str | os.PathLike[str]
Values = ArrayLike | Mapping[str, ArrayLike]
_LARGE_STUDY = 10_000


def sample_sizes(n: ArrayLike) -> Ints:
    """One n or several, checked."""
    sizes = np.ravel(n)
    return make_selections(np.zeros((len(sizes), 4)), sizes, name_row=lambda i: f"Size {i + 1}").n


def true_logits(model: Model, a: Any, b: ArrayLike | None) -> Floats:
    """A row for each set of a user's values: a and b, or all parameters by name in place of a."""
    if a is None or isinstance(a, Mapping) != (b is None):
        raise InputError(
            f"Give both a and b, or else the parameters of the {model.title} by name "
            f"({listing(model.main, 20)}) and then n=, by keyword. The command line takes "
            "them as --values."
        )
    theta = model.logits_from(a if b is None else {"a": a, "b": b})
    return theta.reshape(-1, len(model.parameters))


def take_spreads(model: Model, options: dict[str, Any], **given: float) -> dict[str, float]:
    """Each parameter's true spread, such as sigma_a. Those in `options` are removed from it."""
    spreads = dict.fromkeys((f"sigma_{name}" for name in model.parameters), 0.0)
    named = [key for key in options if key.startswith("sigma_") and key != "sigma_scale"]
    for key, value in (given | {key: options.pop(key) for key in named}).items():
        sigma = check_number(key, value, 0, 10, 0.5)
        if key in spreads:
            spreads[key] = sigma
        elif sigma or key in named:
            raise InputError(
                f"The {model.title} has no {key}; choose from {listing([*spreads], 20)}."
            )
    return spreads


def refuse_spreads(spreads: Mapping[str, float], where: str) -> None:
    """As `refuse_unused` does for the options that a signature names."""
    if given := [name for name, sigma in spreads.items() if sigma]:
        raise UnusedOptionError(f"The option `{given[0]}` has no effect {where}. Leave it out.")


def model_options(model: Model) -> dict[str, Any]:
    """The options that give an estimator this model."""
    return {name: model if name == "model" else value for name, value in model.settings.items()}


@contextmanager
def study(
    folder: FolderPath | None, seed: int | None, options: Mapping[str, Any], datasets: int = 0
) -> Iterator[tuple[int, Callable[..., pd.DataFrame]]]:
    """Yield the seed (when resuming, the stored one), and a function that fits data as a batch."""
    if options.get("shard") or not getattr(options.get("executor"), "wait", True):
        raise InputError("A study needs all its results, so it must wait, and takes no shard.")
    with ExitStack() as stack:
        if folder is None:
            if options.get("executor"):
                raise InputError("A study on an executor needs a `folder` that its workers see.")
            kept = {name: options[name] for name in ("save_fits", "retry") if name in options}
            refuse_unused(run_batch, "in a study that has no `folder`", **kept)
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="igmstan-"))
        root, shared = Path(folder).expanduser(), dict[str, Any]()
        if seed is None and (earlier := sorted(root.glob("*/plan"))):
            seed = open_folder(earlier[0].parent).settings.seed
        seed, placed = resolve_seed(seed), {"executor", "workers"} & set(options)
        if datasets >= _LARGE_STUDY and available_cpus() > 1 and not placed:
            # Its batches share one set of processes, started once.
            shared["executor"] = stack.enter_context(local_processes(available_cpus()))

        def fit_all(data: Selections, estimator: str, **own: Any) -> pd.DataFrame:
            run_batch(data, root / estimator, estimator=estimator, seed=seed, **own | shared)
            return collect_batch(root / estimator)

        yield seed, fit_all


def simulated_datasets(
    model: Model,
    theta: Floats,
    n: Ints,
    random: np.random.Generator,
    design_effect: float | None = None,
    link: Floats | None = None,
) -> Selections:
    """`n` broadcasts to data sets × conditions, and `theta` too before its last axis.

    `link` is each data set's `Population.link`.
    """
    shape = np.broadcast_shapes(theta.shape[:-1], n.shape)
    rows = np.broadcast_to(theta, (*shape, theta.shape[-1])).reshape(-1, theta.shape[-1])
    people, effect = np.broadcast_to(n, shape).ravel(), check_design_effect(design_effect) or 1
    dataset = pd.DataFrame({"dataset": np.arange(1, shape[0] + 1).repeat(shape[1])})
    log_cells = model.log_cells(rows)
    if link is not None:
        log_cells = model.relinked(log_cells, link.repeat(shape[1], axis=0))
    return model.selections(model.family.draw(people, log_cells, effect, random), people, dataset)


def share_with_error(name: str, happened: np.ndarray) -> dict[str, float]:
    """A proportion and its Monte Carlo error, which is not 0 even when the proportion is."""
    size = len(happened)
    adjusted = (happened.sum() + 1) / (size + 2)
    share = float(happened.mean()) if size else np.nan
    return {name: share, f"{name}_mcse": float(np.sqrt(adjusted * (1 - adjusted) / max(size, 1)))}

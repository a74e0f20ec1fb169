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
from igmstan.batch.executors import local_processes
from igmstan.batch.folder import open_folder
from igmstan.batch.results import collect_batch
from igmstan.batch.run import run_batch
from igmstan.errors import InputError
from igmstan.models.model import Model
from igmstan.options import check_design_effect, refuse_unused
from igmstan.selections.data import Selections, make_selections

FolderPath = str | os.PathLike[str]
_LARGE_STUDY = 10_000


def sample_sizes(n: ArrayLike) -> Ints:
    """One n or several, checked."""
    sizes = np.ravel(n)
    return make_selections(np.zeros((len(sizes), 4)), sizes, name_row=lambda i: f"Size {i + 1}").n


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
    """Card counts. `n` broadcasts to data sets × conditions, and `theta` too before its last axis.

    `link` is each data set's `Population.link`.
    """
    shape = np.broadcast_shapes(theta.shape[:-1], n.shape)
    rows = np.broadcast_to(theta, (*shape, theta.shape[-1])).reshape(-1, theta.shape[-1])
    people, effect = np.broadcast_to(n, shape).ravel(), check_design_effect(design_effect) or 1
    dataset = pd.DataFrame({"dataset": np.arange(1, shape[0] + 1).repeat(shape[1])})
    log_cells = model.log_cells(rows)
    if link is not None:
        log_cells = model.relinked(log_cells, link.repeat(shape[1], axis=0))
    return make_selections(
        model.family.draw(people, log_cells, effect, random), people, columns=dataset
    )


def share_with_error(name: str, happened: np.ndarray) -> dict[str, float]:
    """A proportion and its Monte Carlo error, which is not 0 even when the proportion is."""
    size = len(happened)
    adjusted = (happened.sum() + 1) / (size + 2)
    share = float(happened.mean()) if size else np.nan
    return {name: share, f"{name}_mcse": float(np.sqrt(adjusted * (1 - adjusted) / max(size, 1)))}

"""`run_batch`."""

import os
import re
from collections.abc import Mapping
from concurrent.futures import Executor
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from igmstan._support.cpus import available_cpus
from igmstan._support.messages import announce, progress_bar
from igmstan._support.seeds import resolve_seed
from igmstan._support.text import column_names
from igmstan.backend.programs import prebuilt_only
from igmstan.errors import InputError
from igmstan.estimators.choice import make_estimator, options_of
from igmstan.estimators.regression import Regression
from igmstan.models import DEFAULT_MODEL
from igmstan.models.information_gain import InformationGain
from igmstan.models.model import Model
from igmstan.models.priors import BetaPrior, resolve_prior
from igmstan.options import (
    check_link,
    check_number,
    check_whole,
    refuse_unused,
    unused_options_allowed,
)
from igmstan.selections.data import Selections
from .executors import Slurm, check_slurm, local_processes, run_on_executor, run_on_slurm
from .folder import Folder, Settings, create_or_resume, open_folder
from .questions import question_of, term_in
from .results import Status, status_of
from .splitting import Needs, Source, is_folder, read_datasets
from .worker import run_pieces

# Below this many vectorised pieces, starting processes costs more than our own threads lose.
_FEW_PIECES = 10
_VECTORISED_PIECE = 1000
# Other models have no table of their cells, so a row takes from 20 ms to seconds.
_SEARCHED_PIECE = 20


def run_batch(
    source: Source,
    folder: str | os.PathLike[str],
    *,
    estimator: str | None = None,
    dataset_column: str = "dataset",
    reading: Mapping[str, Any] | None = None,
    save_fits: bool = False,
    ranks: bool = False,
    term: str | None = None,
    hypothesis: str | None = None,
    seed: int | None = None,
    workers: int | None = None,
    executor: Executor | Slurm | None = None,
    shard: str | None = None,
    time_limit: float | None = None,
    retry: bool = False,
    **options: Any,
) -> Status:
    """Fit many data sets into `folder`. Running it again resumes.

    Args:
        source: a long table (a file, DataFrame or Selections), or a folder with a file for each.
        estimator: "mle", "bayes" (exact, unless `method="nuts"`), "hierarchical" or "regression".
            By default "regression" if there is a `formula`, and otherwise "bayes".
        dataset_column: the long table's column that names each row's data set.
        reading: options for `read_selections`.
        save_fits: also save each full fit.
        ranks: rank each column `true_<parameter>` among 99 draws, as calibration does.
        term, hypothesis: one of them, to test in each regression fit.
        seed: each data set's own seed comes from this and its name. Resuming reuses the stored one.
        workers: local processes; by default one for each CPU that we were given.
        executor: a `Slurm`, or any Executor whose workers see `folder` and the cache.
        shard: "I/N" does the I-th of N shares, from 1, and never builds or downloads.
        time_limit: seconds for one data set's chains.
        retry: fit again the data sets that failed or timed out.
        folder: where the plan and the results go.
        options: for the estimator, such as `model`, `formula` and `link`.

    Returns: how many data sets are done, and how they ended.

    >>> data = igm.load_dataset("simulated_counts")
    >>> igm.run_batch(data, "out", dataset_column="content", seed=1).outcomes
    {'ok': 2}
    """
    if estimator is None:
        estimator = "regression" if "formula" in options else "bayes"
    if estimator != "regression":
        refuse_unused(run_batch, "without a formula", term=term, hypothesis=hypothesis)
    question = question_of(term, hypothesis)
    given = options_of(estimator, ({"method": "exact"} if estimator == "bayes" else {}) | options)
    first, step = _parse_shard(shard)
    if workers is not None:
        workers = check_whole("workers", workers, 1, 4096)
    if time_limit is not None:
        time_limit = check_number("time_limit", time_limit, 0.001, 1e9, 600)
    if executor is not None:
        refuse_unused(run_batch, "beside an executor", workers=workers)
        if not isinstance(executor, Executor | Slurm):
            raise InputError("executor must be a Slurm or a concurrent.futures.Executor.")
    if isinstance(executor, Slurm):
        check_slurm()

    earlier = open_folder(folder) if (Path(folder).expanduser() / "plan").exists() else None
    if earlier:
        given |= {name: old for name, old in earlier.implied.items() if options.get(name) is None}
    # A plan of format 1 may hold options that have no effect, and must be given them to resume.
    # It does not keep who answered, so no doubt about that may stop it either.
    is_old = earlier is not None and earlier.format == 1
    reading = {"participant": False, **(reading or {})} if is_old else reading or {}
    with unused_options_allowed() if is_old else nullcontext():
        fitter = make_estimator(estimator, given)
        stored = _as_json(given, fitter.model)
        _refuse_unused_on(source, dataset_column, reading)
        if term is not None:
            term_in(fitter.formula, term)
        if not fitter.has_draws:
            refuse_unused(run_batch, "on maximum likelihood, which has no draws", ranks=ranks)
        if not fitter.runs_chains:
            refuse_unused(run_batch, "where no chains are run", time_limit=time_limit)
        needs = _needs(fitter, ranks, earlier is None or earlier.has_formulas)
        data = read_datasets(source, dataset_column, needs, reading)
        if len(data.rows) and not data.has_truths:
            refuse_unused(run_batch, "without a column such as `true_a`", ranks=ranks)
        if len(data.rows) and not data.has_patterns:
            # A model of the patterns would refuse every data set as it does this one.
            fitter.model.observed(data.selections([int(data.index["stop"].gt(0).argmax())])[0])
        size = _VECTORISED_PIECE if isinstance(fitter.model, InformationGain) else _SEARCHED_PIECE
        size = size if fitter.vectorised and not save_fits and not ranks else 1
        kinds = set[str]()
        if isinstance(fitter, Regression):
            fixed = [term[0] for term in fitter.formula.terms if len(term) == 1]
            kinds = data.moderator_kinds(fixed, fitter.formula.factors)
        fitter.refuse_idle_options(kinds, keeps_fits=size == 1)
    seed = None if seed is None else resolve_seed(seed)
    settings = Settings(
        estimator, stored, bool(save_fits), ranks, size, len(data.index), seed, question
    )
    batch = create_or_resume(folder, settings, data)
    del data

    mine = range(first, batch.settings.pieces, step)
    _forget_unusable(batch, mine, retry)
    pieces = sorted(set(mine) - set(batch.finished_pieces()))
    job = None
    if pieces:
        with prebuilt_only() if shard else nullcontext():
            fitter.prepare()
        job = _dispatch(batch, pieces, executor, workers, time_limit)
    return replace(status_of(batch), job=job)


def _needs(fitter: Any, ranks: bool, has_formulas: bool) -> Needs:
    """A formula's parameters are known only from the data, so any truth may be wanted."""
    is_regression = isinstance(fitter, Regression)
    moderators = fitter.structure.get("moderators", []) if is_regression else []
    if is_regression and has_formulas:
        return Needs(moderators, fitter.formula.columns, ranks)
    return Needs([*moderators, *(f"true_{name}" for name in fitter.parameters if ranks)])


def _refuse_unused_on(source: Source, dataset_column: str, reading: Mapping[str, Any]) -> None:
    if is_folder(source):
        refuse_unused(run_batch, "on a folder of files", dataset_column=dataset_column)
    if isinstance(source, Selections):
        refuse_unused(run_batch, "on data that are already read", reading=reading or None)


def _parse_shard(shard: str | None) -> tuple[int, int]:
    found = re.fullmatch(r"(\d+)/(\d+)", "1/1" if shard is None else str(shard))
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise InputError(f"shard is {shard!r}, but must be I/N with I from 1 to N, such as 3/10.")
    return int(found[1]) - 1, int(found[2])


def _forget_unusable(batch: Folder, mine: range, retry: bool) -> None:
    """Delete the results that are damaged, and on request those that failed, so they are redone."""
    tables, damaged = batch.read_results(mine, ["status"], with_fits=True)
    for piece, table in tables.items():
        if retry and table["status"].isin(["failed", "timeout"]).any():
            batch.result(piece).unlink(missing_ok=True)
    for piece, path in damaged.items():
        announce(f"{path} is damaged, so its data sets are fitted again.")
        batch.result(piece).unlink(missing_ok=True)


def _as_json(options: Mapping[str, Any], model: Model) -> dict[str, Any]:
    """An estimator's checked options, in the form that the plan keeps."""
    stored = {k: v.item() if isinstance(v, np.generic) else v for k, v in options.items()}
    del stored["seed"], stored["model"]
    if model.name != DEFAULT_MODEL or options["model"] != DEFAULT_MODEL:
        stored["model"] = model.record
    if stored.get("moderated", ()) is None:
        stored["moderated"] = model.parameters
    for name in {"moderators", "factors", "moderated"} & set(stored):
        stored[name] = column_names(stored[name])
    if not isinstance(stored["link"], str):
        stored["link"] = [*check_link(stored["link"])]
    if not isinstance(formula := stored.get("formula", ""), str):
        stored["formula"] = dict(formula) if isinstance(formula, Mapping) else list(formula)
        if isinstance(stored["formula"], list) and len(formula) == 1:  # as the command line has it
            stored["formula"] = stored["formula"][0]
    if "prior" in stored:
        prior = resolve_prior(stored["prior"])
        stored["prior"] = [[*prior.a], [*prior.c]] if isinstance(prior, BetaPrior) else str(prior)
    return stored


def _dispatch(
    batch: Folder,
    pieces: list[int],
    executor: Executor | Slurm | None,
    workers: int | None,
    seconds: float | None,
) -> str | None:
    total = sum(len(batch.settings.numbers(piece)) for piece in pieces)
    workers = workers or available_cpus()
    quick = batch.settings.piece_size > _SEARCHED_PIECE and len(pieces) < _FEW_PIECES
    with progress_bar("Data sets", total) as advance:
        if isinstance(executor, Slurm):
            return run_on_slurm(executor, batch, pieces, seconds, advance)
        if executor is None and (workers == 1 or len(pieces) == 1 or quick):
            for piece in pieces:
                advance(run_pieces(str(batch.path), [piece], seconds, workers))
            return None
        pools = nullcontext(executor) if executor else local_processes(min(workers, len(pieces)))
        with pools as pool:
            run_on_executor(pool, batch, pieces, seconds, advance)
    return None

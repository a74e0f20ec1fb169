"""What a worker does: fit pieces of a batch, and write each one's rows."""

import hashlib
import signal
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from igmstan._support.arrays import Ints
from igmstan._support.cpus import cpu_limit
from igmstan._support.files import current_versions
from igmstan._support.messages import no_progress_bars
from igmstan.backend.processes import time_limit
from igmstan.backend.programs import build, prebuilt_only
from igmstan.errors import AccuracyError, InputError, ProgramError, TimeLimitError
from igmstan.estimators.estimator import Estimator
from igmstan.fits.posterior import PosteriorFit
from igmstan.fits.regression import RegressionFit
from igmstan.models.model import Model
from igmstan.models.stan_model import StanModel
from igmstan.options import unused_options_allowed
from .folder import Folder, open_folder
from .questions import answer

RANK_DRAWS = 99
# A full disk or a killed chain is not the data set's fault, so it stops the worker instead.
_FAILURES = (AccuracyError, ProgramError, ValueError, ArithmeticError)
_STATUS_OF = {InputError: "bad", TimeLimitError: "timeout", **dict.fromkeys(_FAILURES, "failed")}


def run_pieces(path: str, pieces: Sequence[int], seconds: float | None, cpus: int | None) -> int:
    """Fit each piece that is not done yet. Returns how many data sets the pieces hold."""
    folder = open_folder(path)
    with prebuilt_only(), cpu_limit(cpus), no_progress_bars(), unused_options_allowed():
        for piece in pieces:
            if not folder.result(piece).exists():
                folder.write_result(piece, _fit_piece(folder, piece, seconds))
    return sum(len(folder.settings.numbers(piece)) for piece in pieces)


def run_slurm_task(path: str, pieces: Sequence[int], seconds: float | None) -> int:
    """run_pieces, ending at once on scancel, and working up to the time limit.

    submitit would ignore the first, and stop 90 seconds before the second.
    """
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    return run_pieces(path, pieces, seconds, None)


def _fit_piece(folder: Folder, piece: int, seconds: float | None) -> pd.DataFrame:
    numbers = folder.settings.numbers(piece)
    index = folder.data.index.iloc[numbers.start : numbers.stop]
    table = index[["dataset"]].assign(
        status=np.where(index["problem"] == "", "ok", "bad"),
        reason=index["problem"],
        conditions=index["stop"] - index["start"],
        seed=[_seed_of(folder, name) for name in index["dataset"]],
        igmstan=current_versions()["igmstan"],
    )
    readable = table.index[table["status"] == "ok"]
    estimator = folder.make_estimator()
    if isinstance(estimator.model, StanModel):
        # Left to the fits, a program that is missing would count against each data set.
        build(Model.program(estimator.model, "evaluate"))

    def rows_of(alike: Ints) -> list[pd.DataFrame]:
        if folder.settings.piece_size > 1:
            try:
                return [estimator.table(*folder.data.selections(alike)).set_axis(alike)]
            except _FAILURES:
                # Halving finds those that cannot be fitted, and leaves the others' rows the same.
                if len(alike) > 1:
                    return [rows for half in np.array_split(alike, 2) for rows in rows_of(half)]
        rows = [_fit_one(folder, estimator, k, int(table["seed"][k]), seconds) for k in alike]
        return [pd.DataFrame(rows, alike)]

    parts = [rows for alike in folder.data.alike(readable) for rows in rows_of(alike)]
    results = pd.concat(parts) if parts else pd.DataFrame()
    if "unconverged" in results:
        flagged = results[results["unconverged"].eq(True)]
        table.update(pd.DataFrame({"status": "unconverged", "reason": flagged["warnings"]}))
    outcome = ["status", "reason"]
    table.update(results.filter(outcome))
    return table.join(results.drop(columns=outcome, errors="ignore"))


def _seed_of(folder: Folder, dataset: str) -> int:
    """From the batch's seed and the data set's name alone, and small enough for a spreadsheet."""
    digest = hashlib.sha256(f"{folder.settings.seed}\0{dataset}".encode()).digest()
    return int.from_bytes(digest[:6])


def _fit_one(
    folder: Folder, estimator: Estimator, number: int, seed: int, seconds: float | None
) -> dict[str, Any]:
    settings = folder.settings
    try:
        with time_limit(seconds):
            fit = estimator.fit(data := folder.data.selections([number])[0], seed)
        row = fit.row()
        if settings.question and isinstance(fit, RegressionFit) and not fit.complaints:
            row |= answer(fit, settings.question)
    except tuple(_STATUS_OF) as error:
        status = next(status for kind, status in _STATUS_OF.items() if isinstance(error, kind))
        return {"status": status, "reason": str(error)}
    if not folder.has_formulas:
        row.pop("formula", None)
    if fit.complaints:
        row |= {"status": "unconverged", "reason": fit.complaints[0]}
    if settings.ranks and isinstance(fit, PosteriorFit):
        draws = fit.draws()
        spaced = draws.iloc[np.linspace(0, len(draws) - 1, RANK_DRAWS).astype(int)]
        for name in draws:
            given = data.columns.get(f"true_{name}", [np.nan])[0]
            if np.isfinite(truth := pd.to_numeric(given, errors="coerce")):
                row[f"{name}_rank"] = (spaced[name] < truth).sum()
    if settings.save_fits:
        fit.save(path := folder.saved_fit(number))
        row["file"] = path.relative_to(folder.path).as_posix()
    return row

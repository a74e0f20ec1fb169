"""What a worker does: fit pieces of a batch, and write each one's rows."""

import hashlib
import signal
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from igmstan._support.arrays import Floats
from igmstan._support.cpus import cpu_limit
from igmstan._support.messages import no_progress_bars, warnings_kept_in_fits
from igmstan.backend.build import prebuilt_only
from igmstan.backend.processes import time_limit
from igmstan.batch.folder import Folder, open_folder
from igmstan.batch.settings import estimator_arguments
from igmstan.batch.splitting import DataSets
from igmstan.errors import AccuracyError, InputError, ProgramError, TimeLimitError
from igmstan.estimators.caveats import MISFIT_LEVEL
from igmstan.estimators.choice import estimator_named
from igmstan.estimators.many import many_maxima, many_posteriors
from igmstan.fits.fit import Fit, current_versions
from igmstan.fits.posterior import PosteriorFit
from igmstan.inference.design_effect import each_effect
from igmstan.models.priors import resolve_prior
from igmstan.options import unused_options_allowed
from igmstan.selections.cards import CARDS
from igmstan.selections.data import MAX_N
from igmstan.selections.reading.names import PATTERNS

RANK_DRAWS = 99
# A full disk or a killed chain is not the data set's fault, so it stops the worker instead.
_STATUS_OF = {
    InputError: "bad",
    TimeLimitError: "timeout",
    AccuracyError: "failed",
    ProgramError: "failed",
    ValueError: "failed",
    ArithmeticError: "failed",
}
_FLAG_COLUMNS = {
    "tied": "The maximum is not unique. ",
    "multimodal": "The posterior has several modes or a sharply curved ridge. ",
    "weakly_identified": "A parameter is weakly identified. ",
}


def run_pieces(path: str, pieces: Sequence[int], seconds: float | None, cpus: int | None) -> int:
    """Fit each piece that is not done yet. Returns how many data sets the pieces hold."""
    folder = open_folder(path)
    with prebuilt_only(), cpu_limit(cpus), no_progress_bars():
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
    table = pd.DataFrame(
        {
            "dataset": index["dataset"],
            "status": np.where(index["problem"] == "", "ok", "bad"),
            "reason": index["problem"],
            "conditions": index["stop"] - index["start"],
            "seed": [_seed_of(folder, name) for name in index["dataset"]],
            "igmstan": current_versions()["igmstan"],
        }
    )
    readable = table.index[table["status"] == "ok"]
    together = _fit_together(folder, readable) if folder.settings.piece_size > 1 else pd.DataFrame()
    singly = {
        number: _fit_one(folder, number, int(table["seed"][number]), seconds)
        for number in readable.difference(together.index)
    }
    results = pd.concat([together, pd.DataFrame.from_dict(singly, orient="index")])
    outcome = ["status", "reason"]
    table.update(results.filter(outcome))
    return table.join(results.drop(columns=outcome, errors="ignore"))


def _seed_of(folder: Folder, dataset: str) -> int:
    """From the batch's seed and the data set's name alone, and small enough for a spreadsheet."""
    digest = hashlib.sha256(f"{folder.settings.seed}\0{dataset}".encode()).digest()
    return int.from_bytes(digest[:6])


def _fit_together(folder: Folder, numbers: pd.Index) -> pd.DataFrame:
    """The rows of the data sets that can be fitted at once; the rest are left to _fit_one."""
    index, options = folder.data.index.loc[numbers], estimator_arguments(folder.settings)
    if index.empty:
        return pd.DataFrame()
    first = index["start"].iloc[0]
    rows = folder.data.rows.iloc[first : index["stop"].iloc[-1]][["n", *CARDS]].to_numpy(np.int64)
    totals = np.add.reduceat(rows, index["start"].to_numpy() - first)
    effects, fits = _design_effects(folder.data, index, options), totals[:, 0] <= MAX_N
    index, effects, totals = index[fits], effects[fits], totals[fits] / effects[fits, None]
    if index.empty:
        return pd.DataFrame()
    data, level = (totals[:, 1:], totals[:, 0], options["epsilon"]), options["level"]
    try:
        if folder.settings.estimator == "mle":
            columns = many_maxima(*data, options["grid_resolution"], level)
        else:
            columns = many_posteriors(*data, resolve_prior(options["prior"]), level)
    except AccuracyError:
        return pd.DataFrame()
    table = pd.DataFrame(columns, index=index.index).drop(
        columns=["logit_a", "logit_c"], errors="ignore"
    )
    flags = {
        "Several conditions were pooled. ": index["stop"] - index["start"] > 1,
        "The maximum is on an edge, so it has no standard error. ": table.get("edge", "") != "",
        **{text: table.pop(name) for name, text in _FLAG_COLUMNS.items() if name in table},
        "The model fits these data poorly. ": table["p_value"] < MISFIT_LEVEL,
    }
    texts = pd.Series("", table.index)
    for text, raised in flags.items():
        texts += np.where(raised, text, "")
    return table.assign(design_effect=effects, warnings=texts.str.strip())


def _design_effects(data: DataSets, index: pd.DataFrame, options: dict[str, Any]) -> Floats:
    """Of each data set in `index`, with its conditions pooled."""
    first, last = index["start"].iloc[0], index["stop"].iloc[-1]
    patterns = data.rows.iloc[first:last].filter(PATTERNS).fillna(0).to_numpy(np.int64)
    if options["design_effect"] is not None or not patterns.size:
        return np.full(len(index), float(options["design_effect"] or 1))
    patterns = np.add.reduceat(patterns, index["start"].to_numpy() - first)
    who = data.participants(first, last)
    owner = np.repeat(range(len(index)), index["stop"] - index["start"])
    effects = each_effect(patterns, who and who.merged(owner), options["epsilon"])
    # A folder may hold files of card counts beside files of patterns.
    return np.where(patterns.any(axis=1), effects, 1)


def _fit_one(folder: Folder, number: int, seed: int, seconds: float | None) -> dict[str, Any]:
    settings = folder.settings
    try:
        with time_limit(seconds), warnings_kept_in_fits(), unused_options_allowed():
            data = folder.data.selections(number)
            fit = estimator_named(settings.estimator)(
                data, seed=seed, **estimator_arguments(settings)
            )
    except tuple(_STATUS_OF) as error:
        status = next(status for kind, status in _STATUS_OF.items() if isinstance(error, kind))
        return {"status": status, "reason": str(error)}
    row = _row_of(fit)
    if settings.ranks and isinstance(fit, PosteriorFit):
        draws = fit.draws()
        spaced = draws.iloc[np.linspace(0, len(draws) - 1, RANK_DRAWS).astype(int)]
        for name in draws:
            if (truth := data.columns.get(f"true_{name}")) is not None:
                row[f"{name}_rank"] = (spaced[name] < truth[0]).sum()
    if settings.save_fits:
        fit.save(path := folder.saved_fit(number))
        row["file"] = path.relative_to(folder.path).as_posix()
    return row


def _row_of(fit: Fit) -> dict[str, Any]:
    row: dict[str, Any] = {}
    for name, values in fit.summary().iterrows():
        row[str(name)] = values["estimate"]
        row |= {f"{name}_{k}": values[k] for k in ("lower", "upper", "sd", "mean") if k in values}
    row |= fit.statistics()
    if isinstance(fit, PosteriorFit):
        checks = fit.diagnostics
        row |= {
            k: getattr(checks, k)
            for k in ("divergences", "r_hat", "ess_bulk", "ess_tail", "reruns")
        }
        row |= {"method": fit.method, "estimate": fit.settings["estimate"]}
        if not checks.converged:
            row |= {"status": "unconverged", "reason": fit.warnings[0]}
    return row | {"warnings": " ".join([*fit.warnings, *fit.notes])}

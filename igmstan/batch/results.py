"""What a batch has done so far, and its table."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from igmstan._support.files import write_file
from igmstan._support.messages import announce
from igmstan._support.text import count_of
from igmstan.errors import DamageError, InputError
from igmstan.options import check_ending
from .folder import Folder, open_folder

_FLAG_COLUMNS = ("misfit", "multimodal", "weakly_identified", "tied", "unconverged")
_LAST_COLUMNS = ("formula", "conditions", "seed", "igmstan", "reason", "warnings")
# Text that a spreadsheet would run as a formula, or rewrite as a number or a date.
_MONTH = "jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
_MONTH += "|oct(ober)?|nov(ember)?|dec(ember)?"
_NOT_KEPT_AS_TEXT = re.compile(
    r"(?i)[=+\-@\t\r]|(?!(0|[1-9]\d{0,14})$)(?=.*\d)"
    rf"([\d .,/:%$()-]|(?<=\d)e\+?|{_MONTH}|[ap]m)+$"
)


@dataclass(frozen=True)
class Status:
    """A batch's progress.

    Attributes:
        outcomes: how many data sets ended "ok", "unconverged", "bad", "failed" or "timeout".
        missing: how many have no result yet.
        damaged: files that are not as they were written. Their data sets count as missing.
        job: Slurm's job number, if this call submitted one.
    """

    folder: Path
    datasets: int
    outcomes: dict[str, int]
    missing: int
    seed: int | None
    damaged: tuple[Path, ...] = ()
    job: str | None = None

    @property
    def problems(self) -> int:
        """Data sets that ended with anything but "ok"."""
        return self.datasets - self.missing - self.outcomes.get("ok", 0)

    def __repr__(self) -> str:
        outcomes = "".join(f", {size:,} {name}" for name, size in sorted(self.outcomes.items()))
        job = f" (Slurm job {self.job})" if self.job else ""
        done = f"{self.datasets - self.missing:,} of {count_of(self.datasets, 'data set')} done"
        damage = f" {_damage_text(self.damaged)}" if self.damaged else ""
        return f"{done}{outcomes}; {self.missing:,} to go{job}. Seed {self.seed}.{damage}"


def _damage_text(files: Sequence[Path]) -> str:
    names = ", ".join(map(str, files[:5])) + (f" and {len(files) - 5:,} more" if files[5:] else "")
    return f"Damaged: {names}. Run the batch again to fit those data sets anew."


def batch_status(folder: str | os.PathLike[str]) -> Status:
    """How far a batch has come.

    Args:
        folder: the batch's. It may be running.

    Returns: how many data sets are done, how they ended, and any damaged files.

    >>> _ = igm.run_batch(igm.load_dataset("simulated_counts"), "out", dataset_column="content")
    >>> igm.batch_status("out").missing
    0
    """
    return status_of(open_folder(folder), with_fits=True)


def status_of(batch: Folder, *, with_fits: bool = False) -> Status:
    """`with_fits` checks the saved fits for damage too."""
    pieces = range(batch.settings.pieces)
    tables, damaged = batch.read_results(pieces, ["status"], with_fits=with_fits)
    outcomes = Counter(status for table in tables.values() for status in table["status"].tolist())
    total, files = batch.settings.datasets, tuple(damaged.values())
    missing = total - outcomes.total()
    return Status(batch.path, total, dict(outcomes), missing, batch.settings.seed, files)


def collect_batch(
    folder: str | os.PathLike[str],
    path: str | os.PathLike[str] | None = None,
    *,
    partial: bool = False,
) -> pd.DataFrame:
    """Gather a batch's results.

    Args:
        folder, path: the batch, and a .csv or .parquet file to write the table to as well.
        partial: allow an unfinished batch, whose other rows get the status "missing".

    Returns: A row for each data set, in the order of the input.

    >>> _ = igm.run_batch(igm.load_dataset("simulated_counts"), "out", dataset_column="content")
    >>> igm.collect_batch("out", "table.csv")["dataset"].tolist()
    ['abstract', 'deontic']
    """
    if path is not None:
        check_table_path(path)
    batch = open_folder(folder)
    tables, damaged = batch.read_results(range(batch.settings.pieces))
    if damaged:
        text = _damage_text(list(damaged.values()))
        if not partial:
            raise DamageError(text)
        announce(text)
    missing = pd.DataFrame()
    if len(tables) < batch.settings.pieces:
        done = np.isin(batch.data.index.index // batch.settings.piece_size, list(tables))
        missing = batch.data.index.loc[~done, ["dataset"]].assign(status="missing")
    if len(missing) and not partial:
        names = ", ".join(map(repr, missing["dataset"][:5]))
        raise InputError(
            f"The batch is unfinished: {len(missing):,} of {batch.settings.datasets:,} data sets "
            f"are missing ({names}{', …' if len(missing) > 5 else ''}). Run it again to finish it, "
            "or give the option `partial`."
        )
    parts = [part.set_axis(batch.settings.numbers(piece)) for piece, part in tables.items()]
    table = pd.concat([*parts, missing] if len(missing) else parts).sort_index()
    if "design_effect" in batch.implied:
        fitted = table["status"].isin(["ok", "unconverged"])
        table["design_effect"] = np.where(fitted, batch.implied["design_effect"], np.nan)
    # A data set that was not fitted has no flags, and must not make the others' into objects.
    table = table.astype({name: "boolean" for name in _FLAG_COLUMNS if name in table})
    first, last = ["dataset", "status"], [name for name in _LAST_COLUMNS if name in table]
    table = table[[*first, *table.columns.drop([*first, *last]), *last]]
    if path is not None:
        write_table(table, path)
    return table


def check_table_path(path: str | os.PathLike[str]) -> None:
    """Refuse an ending that we do not write."""
    check_ending(path, (".csv", ".parquet"))


def write_table(table: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """In CSV, an apostrophe goes before any text that a spreadsheet would not keep as text."""
    if Path(path).suffix.lower() == ".parquet":
        write_file(path, table.to_parquet(index=False))
        return

    def as_text(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and _NOT_KEPT_AS_TEXT.match(cell) else cell

    texts = [name for name in table if table[name].dtype.kind not in "iufb" and name != "igmstan"]
    safe = table.assign(**{str(name): table[name].map(as_text) for name in texts})
    # A cell is quoted for the characters that end a line, so both must be among them.
    write_file(path, safe.to_csv(index=False, lineterminator="\r\n").encode("utf-8-sig"))

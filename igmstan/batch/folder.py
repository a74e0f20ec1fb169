"""A batch's folder. Every file in it appears whole or not at all, so it needs no lock.

plan/settings.json, plan/index.parquet, plan/rows.parquet    written once
results/<piece>.parquet    a row for each data set of one piece of the work
fits/<data set's number>.nc    if the full fits are saved
"""

import json
import os
import shutil
import uuid
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from igmstan.batch.datasets import DataSets
from igmstan.errors import BackendError, InputError
from igmstan.seeds import resolve_seed
from igmstan.writing import written_atomically

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Settings:
    """All that decides the results. A piece is `piece_size` data sets, however many work on it."""

    estimator: str
    options: dict[str, Any]
    save_fits: bool
    ranks: bool
    piece_size: int
    datasets: int
    seed: int | None

    @property
    def pieces(self) -> int:
        return -(-self.datasets // self.piece_size)

    def numbers(self, piece: int) -> range:
        """The data sets of one piece."""
        return range(piece * self.piece_size, min((piece + 1) * self.piece_size, self.datasets))


@dataclass(frozen=True)
class Folder:
    """`identity` tells this plan from any that stood at the same path before."""

    path: Path
    settings: Settings
    identity: str

    @property
    def data(self) -> DataSets:
        return _stored_data(self.path, self.identity)

    def result(self, piece: int) -> Path:
        return self.path / "results" / f"{piece:07d}.parquet"

    def finished_pieces(self) -> list[int]:
        names = (path.stem for path in (self.path / "results").glob("*.parquet"))
        return sorted(int(name) for name in names if name.isdigit())

    def write_result(self, piece: int, table: pd.DataFrame) -> None:
        _write(self.result(piece), table.to_parquet(index=False))

    def read_result(self, piece: int, columns: list[str] | None = None) -> pd.DataFrame:
        try:
            return pd.read_parquet(self.result(piece), columns=columns)
        except (OSError, ValueError) as error:
            raise InputError(
                f"{self.result(piece)} is damaged ({error}). Delete it and run the batch again."
            ) from error


def open_folder(path: str | os.PathLike[str]) -> Folder:
    """An existing batch."""
    root = Path(path).expanduser().resolve()
    try:
        stored = json.loads((root / "plan" / "settings.json").read_text("utf-8"))
        if stored["format"] > FORMAT_VERSION:
            raise InputError(
                f"{path} has format {stored['format']}, and this igmstan reads up to "
                f"{FORMAT_VERSION}. Upgrade igmstan."
            )
        return Folder(root, Settings(**stored["settings"]), stored["identity"])
    except (OSError, KeyError, TypeError, json.JSONDecodeError) as error:
        raise InputError(f"{path} is not a batch folder ({error}).") from error


def create_or_resume(path: str | os.PathLike[str], settings: Settings, data: DataSets) -> Folder:
    """Start a batch, or join the one that is there if it has the same data and settings."""
    root = Path(path).expanduser().resolve()
    if not (root / "plan").exists():
        _create(root, settings, data)
    folder = open_folder(root)
    if difference := _difference(folder, settings, data):
        raise InputError(
            f"{path} holds another batch: {difference}. Repeat the original command to resume it, "
            "or choose a new folder."
        )
    return folder


def _create(root: Path, settings: Settings, data: DataSets) -> None:
    if root.is_file() or ((root / "results").exists() and not (root / "plan").exists()):
        raise InputError(f"{root} exists and is not a batch folder. Choose a new folder.")
    identity = uuid.uuid4().hex
    draft = root / f"partial-{identity}"
    chosen = asdict(replace(settings, seed=resolve_seed(settings.seed)))
    try:
        text = json.dumps({"format": FORMAT_VERSION, "identity": identity, "settings": chosen})
        _write(draft / "settings.json", text.encode())
        _write(draft / "index.parquet", data.index.to_parquet(index=False))
        _write(draft / "rows.parquet", data.rows.to_parquet(index=False))
        draft.rename(root / "plan")
    except OSError:
        # Another run was first, and its plan stands.
        if not (root / "plan").exists():
            raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _write(path: Path, content: bytes) -> None:
    try:
        with written_atomically(path) as partial:
            partial.write_bytes(content)
    except OSError as error:
        raise BackendError(
            f"Cannot write {path}: {error.strerror}. Finished work is kept: mend that, and run the "
            "same command again."
        ) from error


@lru_cache(maxsize=1)
def _stored_data(root: Path, identity: str) -> DataSets:
    return DataSets(
        *(pd.read_parquet(root / "plan" / f"{name}.parquet") for name in ("index", "rows"))
    )


def _difference(folder: Folder, settings: Settings, data: DataSets) -> str | None:
    def flat(these: Settings) -> dict[str, object]:
        named = {"estimator": these.estimator, "save_fits": these.save_fits, "ranks": these.ranks}
        return {
            **named,
            **these.options,
            "seed": these.seed,
            "the number of data sets": these.datasets,
        }

    was = flat(folder.settings)
    now = flat(replace(settings, seed=folder.settings.seed) if settings.seed is None else settings)
    for name in was | now:
        # An option that a later release added is absent from an older plan.
        if name in was and was[name] != now.get(name):
            return f"{name} was {was[name]!r} and is now {now.get(name)!r}"

    stored, names = folder.data, data.index["dataset"]
    if (row := _first_change(stored.index[["dataset"]], data.index[["dataset"]])) is not None:
        return f"data set {row + 1} was {stored.index['dataset'][row]!r} and is now {names[row]!r}"
    number = _first_change(stored.index[["stop"]], data.index[["stop"]])
    if number is None and (row := _first_change(stored.rows, data.rows)) is not None:
        number = int(np.searchsorted(data.index["stop"], row, side="right"))
    return None if number is None else f"the data of {names[number]!r} have changed"


def _first_change(was: pd.DataFrame, now: pd.DataFrame) -> int | None:
    if list(was.columns) != list(now.columns):
        return 0
    changed = np.zeros(len(now), dtype=bool)
    for name in now.columns:
        before, after = (t[name].to_numpy(dtype=object, na_value="") for t in (was, now))
        changed |= before != after
    return int(changed.argmax()) if changed.any() else None

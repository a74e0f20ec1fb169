"""A batch's folder. Every file in it appears whole or not at all, so it needs no lock.

plan/settings.json, and index, rows and answers as plan/*.parquet    written once
results/<piece>.parquet    a row for each data set of one piece of the work
fits/<data set's number>.nc    if the full fits are saved

Each file holds a checksum. In a folder of format 1, only those that were added later do. Format 3
added what a formula needs to know: how trials were grouped, and the name for who answered. It
also keeps the record of any model but the information gain model.
"""

import io
import json
import os
import shutil
import uuid
from collections.abc import Container
from dataclasses import asdict, dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from igmstan._support.files import BLANK, is_intact, with_checksum, written_atomically
from igmstan._support.seeds import resolve_seed
from igmstan.errors import BackendError, DamageError, InputError
from igmstan.estimators.choice import make_estimator
from igmstan.estimators.hierarchical import Hierarchical
from igmstan.models import DEFAULT_MODEL, model_from, resolve_model
from igmstan.models.priors import BetaPrior
from igmstan.options import DEFAULT_LINK
from .splitting import DataSets

FORMAT_VERSION = 3
# What a plan that lacks an option means by it: the behaviour before the option existed.
_OLD_VALUES = {"design_effect": 1.0, "link": [*DEFAULT_LINK]}
# These parts of a model's record change no result, so a renamed file or a new wording may resume.
_WORDS = ("label", "title", "citation", "glossary", "restrictions")
_PARTS = {"branches": "equations", "shapes": "priors", "source": "lines of code", "size": "cells"}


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
    question: dict[str, str] = field(default_factory=dict)

    @property
    def pieces(self) -> int:
        return -(-self.datasets // self.piece_size)

    def numbers(self, piece: int) -> range:
        """The data sets of one piece."""
        return range(piece * self.piece_size, min((piece + 1) * self.piece_size, self.datasets))


@dataclass(frozen=True)
class Folder:
    """`identity` tells this plan from any that stood at the same path before.

    `implied` are the options that the plan is too old to name.
    """

    path: Path
    settings: Settings
    identity: str
    format: int
    implied: dict[str, Any]

    @property
    def has_formulas(self) -> bool:
        """Before format 3, every hierarchical fit was `moderators + (1 | condition)`."""
        return self.format > 2

    def make_estimator(self) -> Any:
        """From the options as JSON keeps them."""
        options = dict(self.settings.options)
        if isinstance(options.get("prior"), list):
            options["prior"] = BetaPrior(*options["prior"])
        if "model" in options:
            options["model"] = model_from(options["model"])
        estimator = make_estimator(self.settings.estimator, options)
        if isinstance(estimator, Hierarchical):
            estimator.adapts = self.has_formulas
        return estimator

    @property
    def data(self) -> DataSets:
        return _stored_data(self.path, self.identity, self.format)

    def result(self, piece: int) -> Path:
        return self.path / "results" / f"{piece:07d}.parquet"

    def finished_pieces(self) -> list[int]:
        names = (path.stem for path in (self.path / "results").glob("*.parquet"))
        return sorted(int(name) for name in names if name.isdigit())

    def write_result(self, piece: int, table: pd.DataFrame) -> None:
        _write(self.result(piece), _as_parquet(table))

    def read_results(
        self, pieces: Container[int], columns: list[str] | None = None, *, with_fits: bool = False
    ) -> tuple[dict[int, pd.DataFrame], dict[int, Path]]:
        """The tables of those `pieces` that are done, and the file of each that is damaged.

        `with_fits` checks the saved fits too, which may be large.
        """
        tables, damaged = {}, {}
        for piece in filter(pieces.__contains__, self.finished_pieces()):
            fit = self.saved_fit(piece)
            if with_fits and fit.exists() and _fails_checksum(_read(fit), self.format):
                damaged[piece] = fit
                continue
            try:
                tables[piece] = _read_parquet(self.result(piece), self.format, columns)
            except DamageError:
                damaged[piece] = self.result(piece)
        return tables, damaged

    def saved_fit(self, number: int) -> Path:
        """Where fits are saved, each data set is a piece of its own."""
        return self.path / "fits" / f"{number + 1:07d}.nc"


def open_folder(path: str | os.PathLike[str]) -> Folder:
    """An existing batch."""
    root = Path(path).expanduser().resolve()
    try:
        content = (root / "plan" / "settings.json").read_bytes()
        stored = json.loads(content)
        if stored["format"] > FORMAT_VERSION:
            raise InputError(
                f"{path} has format {stored['format']}, and this igmstan reads up to "
                f"{FORMAT_VERSION}. Upgrade igmstan."
            )
        if _fails_checksum(content, stored["format"]):
            raise _damage(root / "plan" / "settings.json")
        settings = Settings(**stored["settings"])
        implied = {name: v for name, v in _OLD_VALUES.items() if name not in settings.options}
        settings = replace(settings, options=settings.options | implied)
        return Folder(root, settings, stored["identity"], stored["format"], implied)
    except (UnicodeError, json.JSONDecodeError) as error:
        raise _damage(root / "plan" / "settings.json") from error
    except (OSError, KeyError, TypeError) as error:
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
        plan = {"format": FORMAT_VERSION, "identity": identity, "settings": chosen}
        text = json.dumps(plan | {"checksum": BLANK.decode()})
        _write(draft / "settings.json", text.encode())
        for name, table in vars(data).items():
            _write(draft / f"{name}.parquet", _as_parquet(table))
        draft.rename(root / "plan")
    except OSError:
        # Another run was first, and its plan stands.
        if not (root / "plan").exists():
            raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _write(path: Path, content: bytes) -> None:
    """`content` has a blank for its checksum."""
    try:
        with written_atomically(path) as partial:
            partial.write_bytes(with_checksum(io.BytesIO(content)))
    except OSError as error:
        raise BackendError(
            f"Cannot write {path}: {error.strerror}. Finished work is kept: mend that, and run the "
            "same command again."
        ) from error


def _as_parquet(table: pd.DataFrame) -> bytes:
    """With room for the checksum."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    columns, content = pa.Table.from_pandas(table, preserve_index=False), pa.BufferOutputStream()
    metadata = {**columns.schema.metadata, b"checksum": BLANK}
    pq.write_table(columns.replace_schema_metadata(metadata), content)
    return bytes(content.getvalue())


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError as error:
        raise _damage(path) from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def _fails_checksum(content: bytes, version: int) -> bool:
    intact = is_intact(content)
    return intact is False or (intact is None and version > 1)


def _damage(path: Path) -> DamageError:
    return DamageError(f"{path} is damaged. Restore it from a copy, or start in a new folder.")


def _read_parquet(path: Path, version: int, columns: list[str] | None = None) -> pd.DataFrame:
    from pyarrow.fs import LocalFileSystem

    if _fails_checksum(_read(path), version):
        raise _damage(path)
    try:
        # Through a Python file object, Arrow's threads can abort the interpreter as it exits.
        return pd.read_parquet(path, columns=columns, filesystem=LocalFileSystem())
    except (OSError, ValueError) as error:
        raise _damage(path) from error


@lru_cache(maxsize=1)
def _stored_data(root: Path, identity: str, version: int) -> DataSets:
    names = ["index", "rows", *["answers"] * (version > 1)]
    return DataSets(*(_read_parquet(root / "plan" / f"{name}.parquet", version) for name in names))


def _difference(folder: Folder, settings: Settings, data: DataSets) -> str | None:
    def flat(these: Settings) -> dict[str, object]:
        named = {name: getattr(these, name) for name in ("estimator", "save_fits", "ranks")}
        named |= these.question
        seed = folder.settings.seed if these.seed is None else these.seed
        return {**named, **these.options, "seed": seed, "the number of data sets": these.datasets}

    was, now = flat(folder.settings), flat(settings)
    if change := _change_of_model(was.pop("model", None), now.pop("model", None)):
        return change
    for name in was | now:
        if was.get(name) != now.get(name):
            return f"{name} was {was.get(name)!r} and is now {now.get(name)!r}"

    stored, names = folder.data, data.index["dataset"]
    if (row := _first_change(stored.index[["dataset"]], data.index[["dataset"]])) is not None:
        return f"data set {row + 1} was {stored.index['dataset'][row]!r} and is now {names[row]!r}"
    number = _first_change(stored.index[["stop"]], data.index[["stop"]])
    if number is None and (row := _first_change(stored.rows, data.rows)) is not None:
        number = int(np.searchsorted(data.index["stop"], row, side="right"))
    if number is None and folder.has_formulas:
        number = _first_change(stored.index[["origin"]], data.index[["origin"]])
    # Format 1 did not keep who answered.
    if number is None and folder.format > 1:
        both = pd.concat([stored.answers, data.answers]).drop(columns="place")
        changed = both.drop_duplicates(keep=False)
        if len(changed):
            number = int(np.searchsorted(data.index["stop"], changed["row"].min(), side="right"))
    return None if number is None else f"the data of {names[number]!r} have changed"


def _change_of_model(was: Any, now: Any) -> str | None:
    """Between two records, which are too long to show. A plan has none for the default model."""
    models = [model_from(each) if each else resolve_model(DEFAULT_MODEL) for each in (was, now)]
    before, after = (model.record for model in models)
    changed = [k for k in before | after if k not in _WORDS and before.get(k) != after.get(k)]
    if not changed:
        return None
    if models[0].title != models[1].title:
        return f"the model was the {models[0].title} and is now the {models[1].title}"
    return f"the {_PARTS.get(changed[0], changed[0])} of the {models[0].title} have changed"


def _first_change(was: pd.DataFrame, now: pd.DataFrame) -> int | None:
    if list(was.columns) != list(now.columns):
        return 0
    changed = np.zeros(len(now), dtype=bool)
    for name in now.columns:
        before, after = (t[name].to_numpy(dtype=object, na_value="") for t in (was, now))
        changed |= before != after
    return int(changed.argmax()) if changed.any() else None

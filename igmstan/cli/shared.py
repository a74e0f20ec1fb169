"""From parsed arguments to the Python interface's."""

import json
import math
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from igmstan.errors import InputError
from igmstan.models.priors import BetaPrior
from igmstan.selections.data import Selections
from igmstan.selections.reading.read import read_selections
from igmstan.selections.reading.sources import files_in
from .arguments import READING

Given = dict[str, Any]


def take(given: Given, names: Iterable[str]) -> Given:
    """Remove and return those of `names` that were given."""
    return {name: given.pop(name) for name in names if name in given}


def _cards_file(given: Given) -> str | None:
    """--cards gives a file or NAME=ROLE pairs."""
    cards: list[str] = given.get("cards", [])
    return cards[0] if len(cards) == 1 and "=" not in Path(cards[0]).name else None


def take_reading(given: Given) -> Given:
    """The options of `read_selections`."""
    reading = take(given, READING)
    if file := _cards_file(reading):
        reading["cards"] = file
    elif cards := reading.get("cards"):
        pairs = [p for text in cards for p in (text.split(",") if text.count("=") > 1 else [text])]
        if not all("=" in pair for pair in pairs):
            raise InputError("--cards takes NAME=ROLE pairs, as in A=p K=not_p 2=q 7=not_q.")
        reading["cards"] = dict(pair.rsplit("=", 1) for pair in pairs)
    for pair in reading.pop("where", []):
        column, equals, value = pair.partition("=")
        if not equals:
            raise InputError("--where takes COLUMN=VALUE pairs, as in phase=test.")
        reading.setdefault("where", {}).setdefault(column, []).append(value)
    return reading


def read_file(given: Given, needed: Sequence[str] = ()) -> Selections:
    """Read the command's files, and say what was in them."""
    paths = given.pop("files")
    data = read_selections(paths, moderators=needed, **take_reading(given))
    name = paths[0] if len(paths) == 1 else "the files"
    said = f"Read {name} as {data.layout}: {data.describe()}."
    print(said, *data.notes, sep="\n", file=sys.stderr)
    return data


def with_prior(given: Given) -> Given:
    """Turn --prior 2,8,1,1 into a BetaPrior."""
    shaped = [name for name in ("prior", "true_prior") if "," in given.get(name, "")]
    return given | {name: _beta_prior(given[name]) for name in shaped}


def _beta_prior(shapes: str) -> BetaPrior:
    try:
        a1, a2, c1, c2 = map(float, shapes.split(","))
    except ValueError as error:
        raise InputError(
            "A Beta prior takes four shapes, two for a and two for c: 2,8,1,1."
        ) from error
    return BetaPrior((a1, a2), (c1, c2))


def check_outputs(given: Given, *outputs: str | None) -> None:
    """Refuse before the work, and never write over the files that the command reads."""
    if not any(outputs):
        return
    sources = [*given.get("files", []), _cards_file(given), given.get("source"), given.get("fit")]
    sources += [given.get("model"), *given.get("models", [])]
    taken = {Path(source).expanduser().resolve() for source in sources if source}
    folders = [path for path in taken if path.is_dir()]
    taken |= {path.resolve() for folder in folders for path in files_in(folder)[0]}
    for output in filter(None, outputs):
        path = Path(output).expanduser().resolve()
        if path in taken:
            raise InputError(
                f"{output} is already this command's input or output. Choose another name."
            )
        if path.is_dir():
            raise InputError(f"{output} is a folder. Give a file's name.")
        taken.add(path)


def check_results(given: Given, wanted: Given) -> None:
    """The same for --report and --save."""
    check_outputs(given, wanted.get("report"), wanted.get("save"))
    if "report" in wanted:
        from igmstan.report.page import check_report_path

        check_report_path(wanted["report"])


def nested(table: pd.DataFrame) -> dict[str, Any]:
    """A table as nested objects, one level for each of its index's."""
    result: dict[str, Any] = {}
    for key, row in zip(table.index, table.to_dict("records"), strict=True):
        *outer, last = key if isinstance(key, tuple) else (key,)
        place = result
        for part in outer:
            place = place.setdefault(part, {})
        place[last] = row
    return result


def print_json(value: object) -> None:
    """Strict JSON: a number that does not exist is null."""

    def finite(item: object) -> object:
        if isinstance(item, dict):
            return {key: finite(inner) for key, inner in item.items()}
        return None if isinstance(item, float) and not math.isfinite(item) else item

    print(json.dumps(finite(value), indent=2, allow_nan=False))

"""Reading each shape of file, at a quarter of a million rows and at a million."""

import csv
import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from measure import timed_process

import igmstan as igm
from igmstan.selections.cards import CARDS, CARDS_IN_PATTERN, PATTERNS

_FACES = dict(zip("EK47", CARDS, strict=True))
_READ = """
import json, pathlib, sys, time
from igmstan import read_selections
start = time.perf_counter()
read_selections(sys.argv[1], **json.loads(sys.argv[2]))
pathlib.Path(sys.argv[3]).write_text(str(time.perf_counter() - start))
"""


def _shapes(rows: int) -> Iterator[tuple[str, pd.DataFrame, dict[str, Any]]]:
    """Unless a shape groups its rows, each has an id of its own, which is the slowest case."""
    random, row = np.random.default_rng(1), np.arange(rows)
    answer, ids = random.integers(1, 16, rows), np.char.add("s", row.astype(str))
    base = pd.DataFrame({"id": ids, "condition": random.choice(["abstract", "deontic"], rows)})
    cards = pd.DataFrame(CARDS_IN_PATTERN[answer].astype(int), columns=CARDS)
    lists = [[face for face, d in zip(_FACES, own, strict=True) if d == "1"] for own in PATTERNS]
    objects = np.array([json.dumps({"Q0": own}) for own in lists])[answer]
    maps = {"abstract": _FACES, "deontic": _FACES | {"4": "not_q", "7": "q"}}
    patterns, names = np.array(PATTERNS), np.array(CARDS)

    yield "Trials", base.join(cards), {}
    yield "Trials from write.table", base.join(cards), {}
    yield "Ticks and blanks", base.join(cards.replace({0: "", 1: "x"})), {}
    by_rule = {"cards": maps, "cards_by": "condition"}
    yield "jsPsych's objects, a map for each rule", base.assign(chosen=objects), by_rule
    yield "A column of patterns", base.assign(pattern=patterns[answer]), {}
    single = pd.DataFrame(np.eye(16, dtype=int)[answer], columns=PATTERNS).add_prefix("y.")
    yield "Trials in 16 columns", base.join(single), {}
    yield "Two items in a row", base.join([cards.add_prefix("a_"), cards.add_prefix("b_")]), {}
    long = {"id": ids[row // 16], "item": row // 4 % 4, "card": names[row % 4]}
    yield "A row for each card", pd.DataFrame(long).assign(selected=answer % 2), {}
    clicks = pd.DataFrame({"id": ids[row // 2], "card": names[row % 2 * 2 + answer % 2]})
    yield "A row for each click", clicks, {"layout": "cards"}
    counted = {"condition": ids[row // 16], "pattern": patterns[row % 16], "n": answer}
    yield "Frequencies", pd.DataFrame(counted), {"layout": "frequencies"}
    for size in (1000, 100):
        yield f"Files of {size} trials", base[["condition"]].join(cards).assign(rt=row % 9000), {}
    conditions = pd.DataFrame({"condition": ids})
    yield (
        "Counts",
        conditions.assign(n=40, **{c: random.integers(40, size=rows) for c in CARDS}),
        {},
    )
    yield "Patterns", conditions.assign(**{p: random.integers(30, size=rows) for p in PATTERNS}), {}


def _write(shape: str, table: pd.DataFrame, folder: Path) -> Path:
    if shape.startswith("Files of"):
        size = int(shape.split()[2])
        for start in range(0, len(table), size):
            table[start : start + size].to_csv(folder / f"{start}.csv", index=False)
        return folder
    as_r = {"sep": " ", "index_label": False, "quoting": csv.QUOTE_NONNUMERIC}
    table.to_csv(folder / "table.csv", **(as_r if "write.table" in shape else {"index": False}))
    return folder / "table.csv"


def every_shape(_: igm.Selections) -> None:
    """The median of three first calls, and the whole process's peak memory."""
    results: dict[str, list[str]] = {}
    for rows in (250_000, 1_000_000):
        for shape, table, options in _shapes(rows):
            with tempfile.TemporaryDirectory() as folder:
                path, clock = _write(shape, table, Path(folder)), Path(folder, ".seconds")
                command = [sys.executable, "-c", _READ, str(path), json.dumps(options), str(clock)]
                runs = [(timed_process(command)[1], float(clock.read_text())) for _ in range(3)]
            peak, seconds = np.median(runs, axis=0)
            results.setdefault(shape, []).append(f"{seconds:.1f} s, {peak:.2f} GB")
    for shape, figures in results.items():
        print(f"| {shape} | {' | '.join(figures)} |")

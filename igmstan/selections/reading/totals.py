"""Finds a totals row, which would count everyone twice."""

import re

import numpy as np

from igmstan._support.arrays import Floats, Ints
from igmstan.errors import RowError
from igmstan.selections.reading.sheet import Sheet

_TOTAL = r"(?:grand ?|sub-? ?)?(?:totals?|totaal|totale|sum|summe|suma|somme|gesamt|overall)"
_NAME = re.compile(rf"(?i){_TOTAL}:?")
_WORDS = re.compile(f"{_TOTAL}|all|pooled")
_HINT = re.compile(rf"(?i)\b(?:{_WORDS.pattern})\b")
# Below this n, one condition can equal the sum of the others by chance.
_BEYOND_CHANCE = 10


def refuse_totals_row(sheet: Sheet, numbers: Floats, labels: list[str], dataset: Ints) -> None:
    """`numbers` has n in its first column, and then counts. `dataset` numbers each row's."""
    rows = np.bincount(dataset)[dataset]
    if rows.max() < 2:
        return
    named = np.zeros(len(numbers), dtype=bool)
    hinted = np.zeros(len(numbers), dtype=bool)
    for column in labels:
        # One quick search of the whole column spares most columns a search of every label.
        if not _WORDS.search("\n".join(texts := sheet.texts(column)).lower()):
            continue
        found = [*filter(_HINT.search, texts)]
        hinted |= sheet.holds(column, found)
        for text in filter(_NAME.fullmatch, found):
            # A word that several rows share may be a moderator's level.
            here = sheet.holds(column, [text])
            named |= here & (np.bincount(dataset, here)[dataset] == 1) & (rows > 1)

    if labels and not (unlabelled := sheet.holds(labels[0], [""])).all():
        hinted |= unlabelled & (numbers[:, 0] >= _BEYOND_CHANCE) & (rows > 1)

    sums_others = np.ones(len(numbers), dtype=bool)
    for counts in numbers.T:
        if sums_others.any():
            sums_others &= 2 * counts == np.bincount(dataset, counts)[dataset]
    suspects = named | (sums_others & (hinted | ((numbers[:, 0] >= _BEYOND_CHANCE) & (rows > 2))))
    if hinted.any():
        # A subtotal is the sum of an unbroken run of rows just above it.
        running = np.vstack([np.zeros_like(numbers[0]), np.cumsum(numbers, axis=0)])
        start = np.searchsorted(running[:, 0], running[:-1, 0] - numbers[:, 0])
        suspects |= hinted & (running[:-1] - running[start] == numbers).all(axis=1)
    if suspects.any():
        raise RowError(
            f"{sheet.name_row(int(suspects.argmax()))} looks like a totals row, which would count "
            "everyone twice. Remove it, or give the option `keep_totals` if it is a real condition."
        )

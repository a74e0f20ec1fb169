"""Finds a totals row, which would count everyone twice."""

import re

import numpy as np

from igmstan.arrays import Floats
from igmstan.errors import InputError
from igmstan.reading.sheet import Column, Sheet

_TOTAL = r"(grand ?|sub-? ?)?(totals?|totaal|totale|sum|summe|suma|somme|gesamt|overall)"
# Below this n, one condition can equal the sum of the others by chance.
_BEYOND_CHANCE = 10


def refuse_totals_row(sheet: Sheet, numbers: Floats, labels: list[Column]) -> None:
    """`numbers` has n in its first column, and then counts."""
    if len(numbers) < 2:
        return
    named = np.zeros(len(numbers), dtype=bool)
    hinted = np.zeros(len(numbers), dtype=bool)
    for column in labels:
        found = [code for code in column.used if re.search(rf"(?i)\b({_TOTAL}|all|pooled)\b", column.texts[code])]
        exact = [code for code in found if re.fullmatch(rf"(?i){_TOTAL}:?", column.texts[code])]
        hinted |= np.isin(column.codes, found)
        # A word that several rows share, among other words, may be a moderator's level.
        named |= np.isin(column.codes, [c for c in exact if (column.codes == c).sum() == 1])

    running = np.vstack([np.zeros_like(numbers[0]), np.cumsum(numbers, axis=0)])
    sums_others = (2 * numbers == running[-1]).all(axis=1)
    suspects = named | (sums_others & (hinted | (numbers[:, 0] >= _BEYOND_CHANCE) & (len(numbers) > 2)))
    # A subtotal is the sum of an unbroken run of rows just above it.
    start = np.searchsorted(running[:, 0], running[:-1, 0] - numbers[:, 0]).clip(max=len(numbers))
    suspects |= hinted & (running[:-1] - running[start] == numbers).all(axis=1)
    if suspects.any():
        raise InputError(
            f"{sheet.name_row(int(suspects.argmax()))} looks like a totals row, which would count "
            "everyone twice. Remove it, or give the option `keep_totals` if it is a real condition."
        )

"""The rows that a formula's likelihood sees: conditions, or each person within each condition."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from igmstan._support.arrays import Bools, Counts, Floats, Ints
from igmstan.selections.data import Selections
from .design import Design
from .formula import Names


class Units:
    """In the order of their conditions. `person` is the name that stands for the participants."""

    def __init__(self, data: Selections, person: str | None = None) -> None:
        self.data, self.person = data, person
        self.condition, self.counts, self.n = np.arange(len(data)), data.counts, data.n
        if person and data.participants:
            totals = data.participants.totals(data.cells_in_pattern)
            order = np.lexsort([totals.person, totals.condition])
            self.condition, self.who, self.n, self.counts = (
                column[order].astype(np.int64) for column in totals
            )

    def __len__(self) -> int:
        return len(self.n)

    def answers(self) -> tuple[Ints, Ints, Ints]:
        """Rows that each say: this unit gave this pattern so many times."""
        if self.person and (who := self.data.participants):
            size = len(who.names)
            unit = np.searchsorted(
                self.condition * size + self.who, who.condition * size + who.person
            )
            return unit, who.pattern, who.times
        assert self.data.patterns is not None
        unit, pattern = np.nonzero(self.data.patterns)
        return unit, pattern, self.data.patterns[unit, pattern]

    def is_each_condition(self, grouping: Names) -> bool:
        """Whether the grouping's levels are the conditions."""
        return self.person not in grouping and len(self.levels(grouping)[1]) == len(self.data)

    def column(self, name: str) -> pd.Series:
        if name == self.person:
            codes, names = self.levels((name,))
            return pd.Series(np.array(names, dtype=object)[codes])
        return self.data.column(name).iloc[self.condition].reset_index(drop=True)

    def levels(self, grouping: Names) -> tuple[Ints, list[str]]:
        """Each unit's level in some columns together, and the levels in the user's order."""
        if not grouping:
            return self.condition, self.data.distinct_labels
        if grouping == (self.person,) and self.data.participants:
            return self.who, list(self.data.participants.names)
        if len(grouping) == 1:
            codes, labels = self.data.levels(grouping[0])
            return codes[self.condition], labels
        each, names = zip(*(self.levels((name,)) for name in grouping), strict=True)
        cells, codes = np.unique(np.column_stack(each), axis=0, return_inverse=True)
        return codes, [":".join(own[i] for own, i in zip(names, c, strict=True)) for c in cells]


def adder(group: Ints) -> csr_array:
    """The matrix that adds up the rows of each group."""
    return csr_array((np.ones(len(group)), (group, np.arange(len(group)))))


def added_up(add: csr_array, values: np.ndarray) -> Floats:
    """An `adder` applied along the second axis."""
    rows = add @ values.swapaxes(0, 1).reshape(values.shape[1], -1)
    return np.asarray(rows.reshape(-1, len(values), *values.shape[2:]).swapaxes(0, 1))


def first_of(group: Ints) -> Ints:
    """Each group's first row."""
    return np.unique(group, return_index=True)[1]


def is_constant_within(values: np.ndarray, group: Ints) -> bool:
    return bool((values[first_of(group)][group] == values).all())


class Block(NamedTuple):
    """One column of a grouping term for one parameter, which has an effect for each level."""

    spread: int
    parameter: int
    effects: slice

    @property
    def size(self) -> int:
        return int(self.effects.stop - self.effects.start)


@dataclass(frozen=True)
class Rows:
    """A design's numbers. `level` and `weight` have a row for each of `blocks`."""

    matrix: Floats
    blocks: tuple[Block, ...]
    level: Ints
    weight: Floats
    counts: Counts
    n: Counts

    @classmethod
    def of(
        cls, units: Units, design: Design, parameters: Sequence[str], within: Ints | None = None
    ) -> "Rows":
        """A row for each unit, or for each group of units that `within` numbers.

        A predictor or an effect that varies within such a group is at its centre there. So are the
        effects of a grouping that is nested within those groups.
        """
        size = len(units)

        group = np.arange(size) if within is None else within
        first = first_of(group)

        def holds(values: np.ndarray) -> Bools:
            """For each unit, whether its whole group has one row of `values`."""
            return np.asarray(
                np.bincount(group, (values != values[first][group]).any(axis=1)) == 0
            )[group]

        coded = design.code({name: units.column(name) for name in design.predictors})
        coded = {name: columns * holds(columns)[:, None] for name, columns in coded.items()}
        blocks, levels, weights, start = [], [], [], 0
        for spread, (grouping, slope, parameter) in enumerate(design.varying):
            codes, labels = units.levels(grouping)
            # By the alphabet, so that the order of the file's rows cannot change a draw.
            codes = np.argsort(np.argsort(labels, kind="stable"))[codes] if grouping else codes
            nested = len(labels) > len(first) and is_constant_within(group, codes)
            for column in design.columns(slope, coded, size).T:
                effects = slice(start, start := start + len(labels))
                blocks.append(Block(spread, parameters.index(parameter), effects))
                levels.append(codes)
                weights.append(column * holds(codes[:, None]) * (not nested))
        level, weight = (
            np.array(levels, np.int64).reshape(-1, size),
            np.reshape(weights, (-1, size)),
        )
        matrix = design.matrix(coded, size)
        return cls(matrix, tuple(blocks), level, weight, units.counts, units.n).only(first)

    def __len__(self) -> int:
        return len(self.n)

    def only(self, kept: Ints | slice) -> "Rows":
        numbers = self.level[:, kept], self.weight[:, kept], self.counts[kept], self.n[kept]
        return Rows(self.matrix[kept], self.blocks, *numbers)

    @cached_property
    def spread_of_effect(self) -> Ints:
        sizes = [block.size for block in self.blocks]
        return np.repeat([block.spread for block in self.blocks], sizes).astype(np.int64)

    def merged(self, design_effect: float, apart: Ints | None = None) -> tuple["Rows", Ints]:
        """Rows that share all their numbers added up and sorted, and where each row went.

        The counts are divided by the design effect. Rows that differ in `apart` stay apart.
        """
        keys = [self.matrix, self.level.T, self.weight.T, *([] if apart is None else [apart])]
        _, first, into = np.unique(np.column_stack(keys), True, True, axis=0)
        counts, n = (adder(into) @ values / design_effect for values in (self.counts, self.n))
        return replace(self.only(first), counts=counts, n=n), into

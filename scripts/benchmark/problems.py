"""A model's numbers for the peers. They are igmstan's own, so that the model is the same."""

from typing import NamedTuple

import numpy as np

from igmstan import Selections, read_tree, stan_data


class Block(NamedTuple):
    """An effect for each level, times each row's weight. `spread` and `level` count from 0."""

    spread: int
    level: np.ndarray
    weight: np.ndarray

    @property
    def size(self) -> int:
        return int(self.level.max()) + 1

    @property
    def is_slope(self) -> bool:
        return bool((self.weight != 1).any())


class Predictor(NamedTuple):
    """What a logit has besides its centre."""

    matrix: np.ndarray
    beta_sd: np.ndarray
    blocks: list[Block]


class Problem(NamedTuple):
    """`logits` has a and c. Without them it is the pooled model of one row."""

    n: np.ndarray
    counts: np.ndarray
    logits: dict[str, Predictor]
    spreads: int = 0
    free_link: bool = False


class TreeProblem(NamedTuple):
    """Each row of pattern counts has its own logits, from a normal for each parameter.

    `up` and `down` are each branch's powers of the parameters and of their complements. `member`
    has its constant in its pattern's column.
    """

    n: np.ndarray
    counts: np.ndarray
    up: np.ndarray
    down: np.ndarray
    member: np.ndarray


def tree_problem(data: Selections, model: str) -> TreeProblem:
    tree = read_tree(model)
    return TreeProblem(data.n, tree.observed(data).counts, tree.up, tree.down, tree.member)


def pooled_problem(data: Selections) -> Problem:
    return Problem(data.n, data.counts, {})


def formula_problem(data: Selections, formula: str, **options: object) -> Problem:
    """Rows that share all of the formula's columns are added up."""
    given = stan_data(data, formula=formula, design_effect=1, **options)
    values, logits = {name: np.array(value) for name, value in given.items()}, {}
    for number, name in enumerate("ac", 1):
        own, blocks = values["predicts"][2:] == number, []
        for b in np.flatnonzero(values["block_predicts"] == number):
            # Levels with a row each are exchangeable, so they may stand in the rows' order.
            one_each = values["levels"][b] == given["J"]
            level = np.arange(given["J"]) if one_each else values["level"][b] - 1
            blocks.append(Block(int(values["block_spread"][b]) - 1, level, values["weight"][b]))
        logits[name] = Predictor(values["X"][:, 2:][:, own], values["beta_sd"][own], blocks)
    n, counts = (values[name].round().astype(int) for name in ("n", "counts"))
    return Problem(n, counts, logits, given["S"], bool(given["free_link"]))

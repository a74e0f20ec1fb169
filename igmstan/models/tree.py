"""Multinomial processing trees over the 16 patterns. A tree is data, so one program serves all."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from igmstan._support.arrays import Counts, Floats
from igmstan._support.files import STAN_FOLDER
from igmstan.backend.programs import Program, load_program
from igmstan.errors import InputError
from igmstan.selections.cards import PATTERNS
from igmstan.selections.data import Selections
from .families import MULTINOMIAL
from .model import FAR_LOGIT, Arrays, Model

# A cell that no branch reaches still needs a logarithm.
_NEVER = 1e-300
_VALUES_AT_ONCE = 60_000


class Branch(NamedTuple):
    """Its probability is `constant` × each parameter to `up` × each complement to `down`."""

    pattern: int
    constant: float
    up: tuple[int, ...]
    down: tuple[int, ...]


class Tree(Model):
    """A tree model, from `read_tree`. Give it to an estimator as `model`.

    Attributes:
        parameters: the names of the free parameters.
        branches: its equations, after the restrictions.
        restrictions: those that were applied, such as "x=1".
    """

    family, cells = MULTINOMIAL, PATTERNS
    stan_file = STAN_FOLDER / "models" / "tree.stanfunctions"

    def __init__(
        self,
        label: str,
        title: str,
        parameters: Sequence[str],
        branches: Iterable[Sequence[Any]],
        shapes: Sequence[Sequence[float]],
        restrictions: Sequence[str] = (),
        citation: str = "",
        glossary: str = "",
    ) -> None:
        self.name, self.title, self.citation, self.glossary = label, title, citation, glossary
        self.parameters, self.restrictions = tuple(parameters), tuple(restrictions)
        self.branches = [Branch(k, c, tuple(up), tuple(down)) for k, c, up, down in branches]
        self._shapes = [(u, v) for u, v in shapes]
        patterns, constants, up, down = map(np.array, zip(*self.branches, strict=True))
        self.up, self.down = up.astype(float), down.astype(float)
        self.member = np.eye(16)[patterns] * constants[:, None]
        self._powers = np.vstack([self.up.T, self.down.T])
        self.constants = tuple(np.hstack([self.up, self.down, self.member]).ravel().tolist())

    def __repr__(self) -> str:
        return f"Tree {self.name}: {len(self.branches)} branches, with {', '.join(self.parameters)}"

    @property
    def record(self) -> dict[str, Any]:
        words = {name: getattr(self, name) for name in ("title", "citation", "glossary")}
        return {"name": "tree", "label": self.name, **words} | {
            "parameters": [*self.parameters],
            "branches": [[k, c, [*up], [*down]] for k, c, up, down in self.branches],
            "shapes": [[*pair] for pair in self._shapes],
            "restrictions": [*self.restrictions],
        }

    @property
    def uniform(self) -> list[tuple[float, float]]:
        return self._shapes

    @property
    def free_cells(self) -> int:
        """A pattern that no branch reaches is no test of the tree."""
        return int(self.member.any(axis=0).sum()) - 1

    @staticmethod
    @cache
    def program(name: str) -> Program:
        sampler = name != "evaluate"
        path = STAN_FOLDER / "generic" / f"{name}.stan"
        return load_program(path, Tree.stan_file, optimised=sampler, stanc_o1=name == "regression")

    def observed(self, data: Selections) -> Selections:
        data = super().observed(data)
        if (impossible := (data.counts > 0) & ~self.member.any(axis=0)).any():
            row, pattern = np.argwhere(impossible)[0]
            raise InputError(
                f"Pattern {PATTERNS[pattern]} has a count of {data.counts[row, pattern]} in "
                f"condition {data.labels[row]!r}, but the {self.title} gives it no probability. A "
                "tree needs a branch for every pattern that was observed, as guessing provides."
            )
        return data

    def log_cells(self, theta: Floats, kept: Arrays | None = None) -> Floats:
        rows = np.asarray(theta, float).reshape(-1, theta.shape[-1])
        cells, step = np.empty((len(rows), 16)), _VALUES_AT_ONCE // len(self.branches)
        for start in range(0, len(rows), step):
            part = rows[start : start + step].clip(-FAR_LOGIT, FAR_LOGIT)
            shared = np.log1p(np.exp(-np.abs(part)))
            logs = np.hstack([np.minimum(part, 0) - shared, np.minimum(-part, 0) - shared])
            cells[start : start + step] = np.exp(logs @ self._powers) @ self.member
        return np.log(cells + _NEVER).reshape(*theta.shape[:-1], 16)

    def excerpt(self, theta: Floats) -> Arrays:
        return {}

    def allocated(
        self, rates: Floats, rests: Floats, counts: Counts
    ) -> tuple[Floats, Floats, Floats]:
        """The cells, the branches without their constants, and each branch's expected count.

        `rests` are the complements of `rates`, given apart since they are precise near 1.
        """
        branches = np.exp(np.log(np.hstack([rates, rests])) @ self._powers)
        cells = branches @ self.member + _NEVER
        return cells, branches, branches * (counts / cells @ self.member.T)


def simplified(branches: Iterable[Branch]) -> list[Branch]:
    """With equal branches added up, and each pair t·p and t·(1 − p) of a pattern made into t."""
    terms: dict[tuple[int, tuple[int, ...], tuple[int, ...]], float] = defaultdict(float)
    for pattern, constant, up, down in branches:
        terms[pattern, up, down] += constant

    def moved(powers: tuple[int, ...], place: int, by: int) -> tuple[int, ...]:
        return (*powers[:place], powers[place] + by, *powers[place + 1 :])

    size = 0
    while size != (size := len(terms)):
        for place in range(len(next(iter(terms))[1])):
            for pattern, up, down in list(terms):
                less = moved(up, place, -1)
                twin = pattern, less, moved(down, place, 1)
                if twin in terms and terms[twin] == terms.get((pattern, up, down)):
                    del terms[twin]
                    terms[pattern, less, down] += terms.pop((pattern, up, down))
    return [Branch(k, constant, up, down) for (k, up, down), constant in sorted(terms.items())]

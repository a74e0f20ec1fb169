"""Simulated data to time."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit, logit

import igmstan as igm

SIMULATED = Path(__file__).parents[2] / "tests" / "reference"
MODERATORS = ("kind", "age")
CROSSED = "group * content + (1 + content | participant) + (1 | item)"
TREE = "inference_guessing"
_TREE_CENTRES = {"a": 0.7, "c": 0.55, "x": 0.9, "d": 0.8, "s": 0.85, "i": 0.8}
_TREE_CENTRES |= {"g_p": 0.55, "g_not_p": 0.2, "g_q": 0.45, "g_not_q": 0.4}


def population(
    n: ArrayLike, a0: ArrayLike, c0: ArrayLike, sigmas: Sequence[float], seed: int = 1
) -> igm.Selections:
    centres = logit(np.column_stack([a0, c0]))
    a, c = expit(np.random.default_rng(seed).normal(centres, sigmas, (np.size(n), 2))).T
    return igm.simulate(a, 0.9 * a + c * (1 - a), n, seed=seed)


def moderated_population(size: int, seed: int) -> igm.Selections:
    """A factor with three levels moves c, and a number moves a."""
    random = np.random.default_rng([seed, size])
    level, z = np.arange(size) % 3, random.normal(size=size)
    centres = expit(-0.9 + 0.2 * z), expit(-2.2 + 0.5 * level)
    data = population(random.integers(15, 80, size), *centres, (0.3, 0.5), seed)
    columns = {"kind": np.array(list("xyz"))[level], "age": np.round(40 + 12 * z)}
    return replace(data, columns=pd.DataFrame(columns))


def tree_population(n: Sequence[int], sigma: float, seed: int = 77) -> igm.Selections:
    """Patterns from TREE, around values like those of abstract rules."""
    random = np.random.default_rng([seed, len(n)])
    rates = {k: expit(random.normal(logit(v), sigma, len(n))) for k, v in _TREE_CENTRES.items()}
    return igm.simulate(rates, n=n, model=TREE, seed=seed)


def crossed_trials(people: int, items: int, seed: int = 76) -> pd.DataFrame:
    """Everyone answers every item. Half the people are in each group, and half the items deontic.

    The logits of a and c have all the terms of CROSSED.
    """
    random = np.random.default_rng([seed, people, items])
    person, item = np.divmod(np.arange(people * items), items)
    group, content = (person % 2 - 0.5)[:, None], (item % 2 - 0.5)[:, None]
    slopes = random.normal([0.1, 0.8], [0.3, 0.5], (people, 2))[person] + group * [0, 0.4]
    logits = logit([0.3, 0.2]) + group * [0.2, 0.4] + content * slopes
    logits += random.normal(0, [0.5, 0.8], (people, 2))[person]
    logits += random.normal(0, [0.2, 0.3], (items, 2))[item]
    a, c = expit(logits).T
    answers = igm.simulate(a, 0.9 * a + c * (1 - a), 1, seed=seed)
    return pd.DataFrame(answers.counts, columns=answers.cells).assign(
        participant=[f"person {number}" for number in person],
        item=[f"rule {number}" for number in item],
        group=np.array(["control", "trained"])[person % 2],
        content=np.array(["abstract", "deontic"])[item % 2],
    )


def distinct_datasets(size: int, seed: int = 1) -> igm.Selections:
    """Over the range of the paper's recovery study, with no two alike."""
    random = np.random.default_rng(seed)
    a, c = random.uniform(0.1, 0.9, (2, 2 * size))
    data = igm.simulate(a, 0.9 * a + c * (1 - a), random.integers(20, 101, 2 * size), seed=seed)
    first = np.unique(np.column_stack([data.n, data.counts]), axis=0, return_index=True)[1]
    return data[np.sort(first)[:size]]

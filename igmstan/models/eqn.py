"""`read_tree`: a tree from an EQN file, with restrictions. Nothing in either is evaluated."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from igmstan._support.text import column_names, count_of, listing
from igmstan.errors import InputError
from igmstan.selections.cards import PATTERNS
from igmstan.selections.reading.text_files import decoded
from .model import checked_names
from .priors import named_shapes
from .rivals import CITATION, RIVALS, glossary
from .tree import Branch, Tree, simplified

# The 16 patterns have 15 free probabilities, so no more parameters can be identified.
MAX_PARAMETERS, MAX_BRANCHES, _MOST_NAMES, _MOST_BYTES, _HIGHEST_POWER = (
    15,
    2000,
    100,
    1_000_000,
    50,
)
_NAME, _NUMBER = r"[^\W\d_][\w.]*", r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_FACTOR = re.compile(
    rf"(?:(?P<bare>{_NAME}|{_NUMBER})|\((?P<rest>1-)?(?P<inner>{_NAME}|{_NUMBER})\))"
    r"(?:\^(?P<power>[0-9]{1,2}))?"
)
_CATEGORY = re.compile(r"\D*([01]{4})")


class _Line(NamedTuple):
    """A branch as it was written. `powers` are by name, and by whether it is the complement."""

    number: int
    pattern: int
    constant: float
    powers: Counter[tuple[str, bool]]


def read_tree(
    source: str | os.PathLike[str],
    restrictions: str | Sequence[str] = (),
    *,
    priors: Mapping[str, tuple[float, float]] | None = None,
) -> Tree:
    """Read a tree over the 16 patterns, to give an estimator as `model`.

    Args:
        source: an EQN file, or the name of a tree that comes with igmstan.
        restrictions: such as ["d=s", "x=0.5"]. Equal parameters take the last one's name.
        priors: the two shapes of a Beta prior, by parameter. The others are uniform.

    Returns: the tree.

    >>> igm.read_tree("inference_guessing", ["x=1", "g_not_q=g_not_p"]).parameters
    ('a', 'c', 'd', 's', 'i', 'g_p', 'g_not_p', 'g_q')
    """
    rules = ["".join(rule.split()) for rule in column_names(restrictions)]
    if rival := isinstance(source, str) and RIVALS.get(source):
        label, title, names = str(source), rival.title, rival.parameters
        lines = [_line(number, *pair) for number, pair in enumerate(rival.equations, 1)]
    else:
        path = Path(source).expanduser()
        try:
            lines = [*_lines_of(path)]
            names = [*dict.fromkeys(name for line in lines for name, _ in line.powers)]
            _check_sum(lines, names)
        except InputError as error:
            where = "" if str(path) in str(error) else f"{path}: "
            raise InputError(f"{where}{error}") from None
        label, title = path.stem, f"tree {path.stem}"
    lines = _restricted(lines, names, rules)
    free, branches = _branches(lines, names)
    if not 1 <= len(free) <= MAX_PARAMETERS:
        raise InputError(
            f"The {title} has {count_of(len(free), 'free parameter')}, and needs from 1 to "
            f"{MAX_PARAMETERS}: the 16 patterns cannot identify more. Change the restrictions."
        )
    if rules:
        label, title = f"{label} ({', '.join(rules)})", f"{title} with {', '.join(rules)}"
    words = (CITATION, glossary(free)) if rival else ()
    parameters = checked_names(f"The list of parameters in the {title}", free)
    return Tree(label, title, parameters, branches, named_shapes(free, priors), rules, *words)


def _lines_of(path: Path) -> Iterator[_Line]:
    if not path.is_file():
        raise InputError(f"there is no such file, and our trees are {listing([*RIVALS])}.")
    if path.stat().st_size > _MOST_BYTES:
        raise InputError("the file is over the limit of 1 MB.")
    texts = enumerate(decoded(path, path.read_bytes(), None)[0].splitlines(), 1)
    rows = [(k, fields) for k, text in texts if (fields := text.partition("#")[0].split(None, 2))]
    if rows and not (len(rows[0][1]) == 3 and _CATEGORY.fullmatch(rows[0][1][1])):
        del rows[0]  # the header
    if not 1 <= len(rows) <= MAX_BRANCHES:
        raise InputError(f"it has {len(rows):,} branches, and needs from 1 to {MAX_BRANCHES:,}.")
    for number, fields in rows:
        if len(fields) < 3:
            raise InputError(
                f"line {number} needs a tree, a pattern and a product: wst 1010 a*(1-b)."
            )
        if fields[0] != rows[0][1][0]:
            raise InputError(
                f"line {number} starts a second tree, {fields[0]!r}. Give one tree: conditions are "
                "rows of the data."
            )
        yield _line(number, *fields[1:])


def _line(number: int, category: str, product: str) -> _Line:
    if not (pattern := _CATEGORY.fullmatch(category)):
        raise InputError(
            f"line {number} has the category {category!r}, which is no pattern. Write four digits "
            "for p, not-p, q and not-q, such as 1010 or s1010."
        )
    constant, powers, factors = 1.0, Counter[tuple[str, bool]](), product.split("*")
    for factor in factors:
        text = re.sub(r"\s*([()^-])\s*", r"\1", factor.strip().replace("−", "-").replace("–", "-"))
        # Only a lone complement needs no brackets: 1-a*b would be another number.
        if not (
            found := _FACTOR.fullmatch(text)
            or (len(factors) == 1 and _FACTOR.fullmatch(f"({text})"))
        ):
            raise InputError(
                f"line {number} has the factor {factor.strip()!r}. Write a name, (1-name) or a "
                "number, with * between factors and ^ for a power."
            )
        base, rest, power = (
            found["bare"] or found["inner"],
            bool(found["rest"]),
            int(found["power"] or 1),
        )
        if re.fullmatch(_NAME, base):
            powers[base, rest] += power
        else:
            constant *= (1 - min(float(base), 1e6) if rest else min(float(base), 1e6)) ** min(
                power, _HIGHEST_POWER
            )
    if not 0 <= constant < 1e12 or max(powers.values(), default=0) > _HIGHEST_POWER:
        raise InputError(f"line {number} is negative or vast, so it is no probability.")
    return _Line(number, PATTERNS.index(pattern[1]), constant, +powers)


def _check_sum(lines: list[_Line], names: list[str]) -> None:
    """At random points. If one line is all that is wrong, say which it could be."""
    if len(names) > _MOST_NAMES:
        raise InputError(f"it has {len(names)} names, and the limit is {_MOST_NAMES}.")
    rates = np.random.default_rng(0).uniform(0.2, 0.8, (2 * len(names) + 20, len(names)))
    logs, keys = (
        np.log(np.hstack([rates, 1 - rates])),
        [(k, r) for r in (False, True) for k in names],
    )
    powers = np.array([[line.powers[key] for key in keys] for line in lines], float)
    branches = np.exp(logs @ powers.T) * [line.constant for line in lines]
    # Constants such as 0.3333333 are rounded.
    if np.abs(lacking := 1 - branches.sum(axis=1)).max() < 1e-6:
        return
    # Without a wrong line, the tree lacks nothing or one product, whose log is linear in `logs`.
    terms, without = np.column_stack([logs, np.ones(len(logs))]), lacking[:, None] + branches
    gaps = np.log(np.column_stack([without, lacking]).clip(1e-300))
    weights = np.linalg.lstsq(terms, gaps, rcond=None)[0]
    single = (np.abs(terms @ weights - gaps).max(axis=0) < 1e-5) & (gaps.min(axis=0) > -600)
    wrong = single[:-1] | (np.abs(without).max(axis=0) < 1e-9)
    if single[-1]:
        own = zip(keys, weights[:-1, -1].round().astype(int), strict=True)
        product = "*".join(f"(1-{k})" if rest else k for (k, rest), n in own for _ in range(n))
        hint = f"It lacks a branch {np.exp(weights[-1, -1]):.6g}*{product}".replace(
            " 1*", " "
        ).rstrip("*")
    elif wrong.any():
        hint = (
            f"Look at line {' or '.join(str(lines[k].number) for k in np.flatnonzero(wrong)[:8])}"
        )
    else:
        hint = "Several lines are wrong or missing; names are case-sensitive"
    total = 1 - lacking[np.abs(lacking).argmax()]
    raise InputError(f"the branches must sum to 1, but can sum to {total:.7g}. {hint}.")


def _restricted(lines: list[_Line], names: list[str], rules: list[str]) -> list[_Line]:
    """With each restricted name replaced by another, or by its number."""
    becomes: dict[str | float, str | float] = {}

    def end(part: str | float) -> str | float:
        return end(becomes[part]) if part in becomes else part

    for rule in rules:
        parts = [float(k) if re.fullmatch(_NUMBER, k) else k for k in rule.split("=")]
        if len(parts) < 2 or any(k not in names if isinstance(k, str) else k > 1 for k in parts):
            raise InputError(
                f"The restriction {rule!r} must set parameters equal to each other or to a number "
                f"from 0 to 1, as in d=s or x=0.5. The parameters are {listing(names, 30)}."
            )
        *others, kept = sorted(dict.fromkeys(map(end, parts)), key=lambda k: isinstance(k, float))
        if others and isinstance(others[-1], float):
            raise InputError(f"The restriction {rule!r} makes {others[-1]:g} equal to {kept:g}.")
        becomes |= dict.fromkeys(others, kept)
    result = []
    for line in lines:
        constant, powers = line.constant, Counter[tuple[str, bool]]()
        for (name, rest), power in line.powers.items():
            if isinstance(value := end(name), str):
                powers[value, rest] += power
            else:
                constant *= (1 - value if rest else value) ** power
        result += [line._replace(constant=constant, powers=powers)] * (constant > 0)
    return result


def _branches(lines: list[_Line], names: list[str]) -> tuple[list[str], list[Branch]]:
    """The parameters that any pattern depends on, and the fewest branches that we can find."""
    branches = simplified(
        Branch(
            v.pattern, v.constant, *(tuple(v.powers[k, r] for k in names) for r in (False, True))
        )
        for v in lines
    )
    used = [i for i in range(len(names)) if any(b.up[i] or b.down[i] for b in branches)]
    return [names[i] for i in used], [
        b._replace(up=tuple(b.up[i] for i in used), down=tuple(b.down[i] for i in used))
        for b in branches
    ]

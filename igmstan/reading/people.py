"""Finds the column that says who answered."""

import re
from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd

from igmstan.errors import InputError
from igmstan.reading.headers import name_key
from igmstan.reading.sheet import Column, Sheet

Named = Sequence[str] | Literal[False] | None
_PERSON = re.compile(
    r"(participant(private|public)?|subject|subj|sub|person|respondent|worker|user|ppt?|vp)"
    r"(idx?|index|code|name|n[or]?|num|number|#)?|(p|s|u|sona|prolificp?)id"
)
# These may number conditions or kinds of answer, so they count only where a row is a trial.
_ROW_OR_PERSON = ("id", "responseid", "runid", "subjects")
_IF_NONE = "If no column says who answered, give participant=False (--no-participant)."
NAME_THE_PERSON = f"Say who answered on every row, or give the option `participant`. {_IF_NONE}"


def with_a_persons_name(columns: Sequence[Column]) -> list[Column]:
    """Those whose name says that they hold people."""
    return [column for column in columns if _PERSON.fullmatch(name_key(column.name))]


def participant_columns(
    sheet: Sheet, others: Sequence[Column], named: Named, *, trials: bool
) -> list[Column]:
    """The columns that the user named, or else the one among `others` with a usual name."""
    if named is not None:
        return [sheet.named(name) for name in named or ()]
    filled = [column for column in others if (column.codes != column.texts.index("")).any()]
    found = with_a_persons_name(filled)
    # A `subject` that holds only words may be a field of study, so it must agree with any `id`.
    if trials and not any(re.search(r"\d", c.texts[code]) for c in found for code in c.used[:100]):
        found += [column for column in filled if name_key(column.name) in _ROW_OR_PERSON]
    for other in found[1:]:
        if not np.array_equal(pd.factorize(found[0].codes)[0], pd.factorize(other.codes)[0]):
            raise InputError(
                f"In {sheet.name} both {found[0].name!r} and {other.name!r} could say who "
                "answered, and they disagree. Name the right one with the option `participant`. "
                f"{_IF_NONE}"
            )
    return found[:1]


def repeats_note(column: Column) -> str:
    """Say what was assumed, since the same number in two groups may be two people."""
    return (
        f"Rows with the same {column.name!r} were taken as one person's trials. If it starts again "
        "in each group, name both columns in the option `participant`."
    )


def counts_note(column: Column) -> str:
    """Say that a table of card counts cannot use its column of people."""
    return (
        f"Card counts do not keep who answered, so {column.name!r} is an ordinary column and every "
        "trial counts as another person's. Read a row for each trial, or give `design_effect`."
    )

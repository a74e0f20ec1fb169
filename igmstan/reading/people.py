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
    r"(id|code|name|n[or]?|num|number|#)?|pid|prolificp?id"
)
# These may number conditions or kinds of answer, so they count only where a row is a trial.
_ROW_OR_PERSON = ("id", "responseid", "runid")


def participant_columns(
    sheet: Sheet, others: Sequence[Column], named: Named, *, trials: bool
) -> list[Column]:
    """The columns that the user named, or else the one among `others` with a usual name."""
    if named is not None:
        return [sheet.named(name) for name in named or ()]
    filled = [column for column in others if (column.codes != column.texts.index("")).any()]
    found = [column for column in filled if _PERSON.fullmatch(name_key(column.name))]
    if not found and trials:
        found = [column for column in filled if name_key(column.name) in _ROW_OR_PERSON]
    for other in found[1:]:
        if not np.array_equal(pd.factorize(found[0].codes)[0], pd.factorize(other.codes)[0]):
            raise InputError(
                f"In {sheet.name} both {found[0].name!r} and {other.name!r} could say who "
                "answered, and they disagree. Name the right one with the option `participant`."
            )
    return found[:1]


def repeats_note(column: Column) -> str:
    """Say what was assumed, since the same number in two groups may be two people."""
    return (
        f"Rows with the same {column.name!r} were taken as one person's trials. If it starts again "
        "in each group, name both columns in the option `participant`."
    )

"""Finds out who answered."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from igmstan._support.arrays import Ints
from igmstan.errors import InputError
from .columns import Reading
from .sheet import Sheet
from .spellings import MISSING, as_texts, name_key

_PERSON = re.compile(
    r"(participant(private|public)?|subject|subj|sub|person|respondent|worker|user|ppt?|vp)"
    r"(idx?|index|code|name|n[or]?|num|number|#)?|(p|s|u|sona|prolificp?)id"
)
# These may number conditions or kinds of answer, so they count only where a row is a trial.
_ROW_OR_PERSON = ("id", "responseid", "runid", "subjects")
_IF_NONE = "If no column says who answered, give participant=False (--no-participant)."


class People(NamedTuple):
    """Each row's `person` as a position in `names`, and what was assumed if anyone repeats."""

    person: Ints
    names: Sequence[str]
    columns: list[str]
    assumed: str


def with_a_persons_name(names: Sequence[str]) -> list[str]:
    """The columns whose name says that they hold people."""
    return [name for name in names if _PERSON.fullmatch(name_key(name))]


def participant_columns(sheet: Sheet, reading: Reading, trials: bool) -> list[str]:
    """The columns that the user named, or else the one with a usual name."""
    if reading.participant is not None:
        return [*map(sheet.named, reading.participant or ())]

    def filled(names: list[str]) -> list[str]:
        return [n for n in names if n != reading.within and not sheet.holds(n, MISSING).all()]

    found = filled(with_a_persons_name(sheet.names))
    # A `subject` that holds only words may be a field of study, so it must agree with any `id`.
    if trials and not any(re.search(r"\d", t) for name in found for t in sheet.texts(name)[:100]):
        found += filled(sheet.with_names(_ROW_OR_PERSON))
    for other in found[1:]:
        if not np.array_equal(sheet.groups(found[:1])[0], sheet.groups([other])[0]):
            raise InputError(
                f"In {sheet.name} both {found[0]!r} and {other!r} could say who answered, and they "
                f"disagree. Name the right one with the option `participant`. {_IF_NONE}"
            )
    return found[:1]


def who_answered(sheet: Sheet, reading: Reading) -> People | None:
    """With no column for it, a row of a wide table is one person's, and so is a file of trials."""
    trials, files, assumed = reading.of_trials, sheet.file_column, ""
    who = participant_columns(sheet, reading, trials)
    if reading.participant is None and who:
        assumed = (
            f"Rows with the same {who[0]!r} were taken as one person's trials. If it starts again "
            "in each group, name both columns in the option `participant`."
        )
        if files and trials:
            sheet = _with_files_for_missing(sheet, who[0], files)
    elif reading.participant is None and trials and sheet.stacked:
        person, first = sheet.groups([sheet.cells.index.to_numpy()])
        return People(person, [*map(str, range(1, len(first) + 1))], [], "")
    elif reading.participant is None and trials and files:
        who, assumed = [files], f"Each file was taken as one person's trials. {_IF_NONE}"
    if not who:
        return None
    # NA may be someone's initials, but keep_na alone may be meant for another column.
    no_name = [""] if reading.keep_na and reading.participant else MISSING
    for name in who:
        if (missing := sheet.holds(name, no_name)).any():
            advice = "Say who answered on every row, or give the option `participant`."
            raise sheet.refusal(name, missing, f". {advice} {_IF_NONE}")
    person, first = sheet.groups(who)
    return People(person, sheet.take(first).labels(who), who, assumed)


def _with_files_for_missing(sheet: Sheet, who: str, files: str) -> Sheet:
    blank, file = sheet.holds(who, MISSING), sheet.codes(files)
    if (unnamed := np.bincount(file, ~blank)[file] == 0).any():
        names = np.where(unnamed, sheet.cells[files].to_numpy(), sheet.cells[who].to_numpy())
        sheet = replace(sheet, cells=sheet.cells.assign(**{who: as_texts(names)}))
    pairs, people, each = (len(sheet.groups(by)[1]) for by in ([who, files], [who], [files]))
    if name_key(who) in _ROW_OR_PERSON and pairs > people and (pairs > each or people == 1):
        raise InputError(
            f"The same {who!r} stands in several files, so it may number trials or start again in "
            f"each. Give the option `participant`: {files!r} if each file is one person's, "
            f"{who!r} if it names people throughout, or both."
        )
    return sheet

"""Data sets that come with igmstan, or that it downloads from their public home."""

from dataclasses import replace

import pandas as pd

from igmstan._support.files import DATA_FOLDER
from igmstan._support.messages import announce
from igmstan.backend.cache import cache_folder, is_offline
from igmstan.errors import BackendError
from igmstan.options import check_choice
from .data import Selections
from .reading.read import read_selections

_SIMULATED = "Simulated data, for trying igmstan out: no real participants."
_SHIPPED = {
    "oaksford_chater_1994": "Totals of Oaksford and Chater's (1994) meta-analysis, as given by "
    "Stringer, Borsboom and Wagenmakers (2011).",
    "simulated_counts": _SIMULATED,
    "simulated_trials": _SIMULATED,
    "simulated_within": _SIMULATED,
    "simulated_patterns": _SIMULATED,
}
RAGNI_URL = (
    "https://raw.githubusercontent.com/CognitiveComputationLab/cogmods/"
    "ac73fb60387aad37d3b3fb823f9b2c205c6cb458/wason_analyse/R/16pattern_ragni.csv"
)
RAGNI_SHA256 = "a02d3df92f64b80c78ba08f6d957a040c4bd389b47644f9c034e2cf7c884ae51"
_RAGNI_CREDIT = (
    "Data of Ragni, Kola and Johnson-Laird (2018), from CognitiveComputationLab/cogmods on GitHub "
    "(MIT licence). Please cite them. The studies' names are from CognitiveComputationLab/mptpy "
    "(MIT licence)."
)
# How many of the file's rows each study has, in order. The file does not say. The same rows stand
# with these names in CognitiveComputationLab/mptpy on GitHub, at commit 49dc7ab.
_RAGNI_STUDIES = {
    "Wason 1968": 2,
    "Pollard 1981": 2,
    "Chrostowski & Griggs 1985": 4,
    "Manktelow & Over 1991": 7,
    "Platt & Griggs 1993": 13,
    "Kirby 1994": 8,
    "Platt & Griggs 1995": 5,
    "Sperber, Cara & Girotto 1995": 10,
    "Green, Over & Pyne 1997": 3,
    "Feeney & Handley 2000": 5,
    "Jones & Sugden 2001": 12,
    "Sperber & Girotto 2002": 3,
    "Fiddick 2004": 7,
    "Von Sydow et al 2005": 4,
    "De Neys 2006": 2,
    "Klauer, Stahl & Erdfelder 2007": 12,
}


def load_dataset(name: str) -> Selections:
    """Load a data set that comes with igmstan.

    Args:
        name: "oaksford_chater_1994" has the paper's totals. "ragni2018" has 99 conditions with
            their `content` and `study`, and is downloaded on first use. "simulated_counts",
            "simulated_trials", "simulated_within" and "simulated_patterns" are examples.

    Returns: the data, whose `notes` give their source.

    >>> igm.load_dataset("oaksford_chater_1994").describe()
    '1 condition, 845 participants'
    """
    if check_choice("name", name, [*_SHIPPED, "ragni2018"]) in _SHIPPED:
        return replace(read_selections(DATA_FOLDER / f"{name}.csv"), notes=(_SHIPPED[name],))
    data = read_selections(_download_ragni())
    # The file's word for everyday content is "generalization".
    columns = data.columns.replace({"content": {"generalization": "everyday"}})
    studies = pd.Series([study for study, rows in _RAGNI_STUDIES.items() for _ in range(rows)])
    return replace(data, columns=columns.assign(study=studies), notes=(_RAGNI_CREDIT,))


def _download_ragni() -> str:
    import pooch

    path = cache_folder() / "datasets" / "ragni2018.csv"
    if path.is_file() and pooch.file_hash(str(path)) == RAGNI_SHA256:
        return str(path)
    if is_offline():
        raise BackendError(
            "ragni2018 is not in the cache, and IGMSTAN_OFFLINE forbids downloads. Load it once "
            f"without IGMSTAN_OFFLINE, or save {RAGNI_URL} as {path}."
        )
    announce(_RAGNI_CREDIT)
    try:
        return str(pooch.retrieve(RAGNI_URL, RAGNI_SHA256, fname=path.name, path=path.parent))
    except (OSError, ValueError) as error:
        raise BackendError(
            f"Could not download ragni2018 intact ({error}). Try again, or save {RAGNI_URL} as "
            f"{path}."
        ) from error

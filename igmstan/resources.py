"""Where the shipped Stan programs and data sets are."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
# A wheel holds the folders inside the package; a checkout holds them beside it.
_ROOT = _PACKAGE if (_PACKAGE / "stan").is_dir() else _PACKAGE.parent

STAN_FOLDER = _ROOT / "stan"
DATA_FOLDER = _ROOT / "data"

"""How a fit's warnings reach the user."""

import warnings
from contextlib import AbstractContextManager
from contextvars import ContextVar

from igmstan.context import setting
from igmstan.errors import ConvergenceWarning, FitWarning

_aloud = ContextVar("aloud", default=True)


def issue_warnings(convergence: list[str], others: list[str]) -> tuple[str, ...]:
    """Warn the estimator's caller, and return the texts for the fit to keep."""
    if _aloud.get():
        for category, texts in ((ConvergenceWarning, convergence), (FitWarning, others)):
            for text in texts:
                warnings.warn(text, category, stacklevel=3)
    return (*convergence, *others)


def warnings_kept_in_fits() -> AbstractContextManager[None]:
    """For a caller that reports them itself. Python's own filters would affect every thread."""
    return setting(_aloud, False)

"""What the user sees apart from results: notices and progress on stderr, and warnings."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

from tqdm import tqdm

from igmstan.errors import ConvergenceWarning, FitWarning
from igmstan.options import setting

BAR_DELAY = 1
_bars = ContextVar("bars", default=True)


def announce(message: str) -> None:
    """Say something that must be seen even in a log, such as a download."""
    print(f"igmstan: {message}", file=sys.stderr, flush=True)


def _watched() -> bool:
    return sys.stderr.isatty() or "ipykernel" in sys.modules


def mention(message: str) -> None:
    """Say something only when a person is watching."""
    if _watched():
        announce(message)


def no_progress_bars() -> AbstractContextManager[None]:
    """For work whose caller shows progress itself."""
    return setting(_bars, False)


@contextmanager
def progress_bar(label: str, total: int) -> Iterator[Callable[[int], object]]:
    """Yield a function that advances a bar, which appears once the work has taken a second."""
    if not (_watched() and _bars.get()):
        yield lambda _: None
        return
    with tqdm(desc=label, total=total, delay=BAR_DELAY, leave=False) as bar:
        yield bar.update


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

"""What the user sees apart from results: notices and progress on stderr, and warnings."""

import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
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


def shows_progress() -> bool:
    """Whether a bar would be seen."""
    return _watched() and _bars.get()


@contextmanager
def progress_bar(label: str, total: int) -> Iterator[Callable[[int], object]]:
    """Yield a function that advances a bar, which appears once the work has taken a second."""
    if not shows_progress():
        yield lambda _: None
        return
    with tqdm(desc=label, total=total, delay=BAR_DELAY, leave=False) as bar:
        yield bar.update


def issue_warnings(convergence: Sequence[str], others: Sequence[str]) -> None:
    """Warn at the user's own line, which is the first outside this package."""
    frame, depth = sys._getframe(), 1
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith("igmstan."):
        frame, depth = frame.f_back, depth + 1
    for category, texts in ((ConvergenceWarning, convergence), (FitWarning, others)):
        for text in texts:
            warnings.warn(text, category, stacklevel=depth)

"""What the user sees while waiting. All of it goes to stderr."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

from tqdm import tqdm

from igmstan.context import setting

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

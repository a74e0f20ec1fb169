"""The command line. Results go to stdout, and all else to stderr."""

import gc
import io
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib import import_module

from igmstan.errors import AccuracyError, BackendError, FitWarning, InputError
from .arguments import make_parser, with_link_joined

USER_MISTAKE, CANNOT_WORK, INTERRUPTED = 2, 1, 130


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Sweeping what SciPy and pandas import, now and at exit, takes a sixth of a short command."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    given = vars(make_parser().parse_args(with_link_joined(sys.argv[1:] if argv is None else argv)))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Imported only now, so that --help is instant.
    module, name = given.pop("command").split(":")
    try:
        # A batch makes any number of fits, so it needs its garbage collected.
        with nullcontext() if module == "batch" else _collector_paused(), warnings.catch_warnings():
            command = getattr(import_module(f"igmstan.cli.{module}"), name)
            warnings.simplefilter("always", FitWarning)
            warnings.showwarning = lambda text, *_, **__: print(f"Warning: {text}", file=sys.stderr)
            status = int(command(given) or 0)
        sys.stdout.flush()
    except (InputError, BackendError, AccuracyError) as error:
        print(f"igmstan: error: {error}", file=sys.stderr)
        return USER_MISTAKE if isinstance(error, InputError) else CANNOT_WORK
    except KeyboardInterrupt:
        print("igmstan: interrupted", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:
        # The reader, such as `head`, has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return CANNOT_WORK
    return status

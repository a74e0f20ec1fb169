"""What igmstan raises and warns."""


class InputError(ValueError):
    """The data or an option cannot be used. The message says what to change."""


class RowError(InputError):
    """An InputError that is about one row, so the other rows may be fine."""


class UnusedOptionError(InputError):
    """An InputError about an option that would have no effect."""

    option = ""


class DamageError(InputError):
    """An InputError about a file of ours that is no longer as it was written."""


class BackendError(RuntimeError):
    """CmdStan could not be installed, built or run. The message says what to do."""

    output = ""
    """All that the failed step printed."""


class ProgramError(BackendError):
    """A Stan program ended with an error of its own, as it may on some data."""


class TimeLimitError(RuntimeError):
    """The chains ran past their time limit, and were stopped."""


class AccuracyError(RuntimeError):
    """A numerical method could not reach its accuracy, so it gives no answer."""


class FitWarning(UserWarning):
    """Something to know before reporting a fit, such as misfit or an unidentified parameter."""


class ConvergenceWarning(FitWarning):
    """The chains failed their checks: the numbers cannot be trusted."""

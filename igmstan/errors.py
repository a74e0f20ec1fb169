"""What igmstan raises and warns."""


class InputError(ValueError):
    """The data or an option cannot be used. The message says what to change."""


class BackendError(RuntimeError):
    """CmdStan could not be installed, built or run. The message says what to do."""

    output = ""
    """All that the failed step printed."""


class AccuracyError(RuntimeError):
    """A numerical method could not reach its accuracy, so it gives no answer."""


class FitWarning(UserWarning):
    """Something to know before reporting a fit, such as misfit or an unidentified parameter."""


class ConvergenceWarning(FitWarning):
    """The chains failed their checks: the numbers cannot be trusted."""

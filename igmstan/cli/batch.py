"""`igmstan batch`, `status`, `collect` and `study`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import igmstan as igm
from igmstan._support.files import write_file
from igmstan._support.messages import announce
from igmstan.batch.results import Status, check_table_path, write_table
from igmstan.errors import InputError
from igmstan.options import check_ending, refuse_unused
from igmstan.studies.recovery import Recovery
from .arguments import SLURM
from .models import with_model, with_truth
from .shared import Given, check_outputs, read_file, take, take_reading, with_prior

SOME_FAILED, UNFINISHED = 3, 4


def _with_executor(given: Given) -> Given:
    slurm = take(given := with_model(given), SLURM)
    if given.pop("slurm", False):
        return with_prior(given) | {"executor": igm.Slurm(**slurm)}
    if slurm:
        raise InputError(f"The option `{next(iter(slurm))}` needs --slurm.")
    return with_prior(given)


def _exit_status(state: Status, *, must_be_whole: bool) -> int:
    print(state)
    if state.missing and must_be_whole:
        return UNFINISHED
    return SOME_FAILED if state.problems else 0


def run(given: Given) -> int:
    check_outputs(given, output := given.pop("output", None))
    reading = take_reading(given)
    if output:
        check_table_path(output)
    must_be_whole = "shard" not in given and given.get("wait", True)
    if not must_be_whole:
        where = "when the command may end before the batch: use `igmstan collect` afterwards"
        refuse_unused(_finish, where, output=output)
    state = igm.run_batch(reading=reading, **_with_executor(given))
    _finish(state, output)
    return _exit_status(state, must_be_whole=must_be_whole)


def _finish(state: Status, output: str | None = None) -> None:
    if output and state.missing:
        announce(f"{output} was not written, since the batch is unfinished.")
    elif output:
        igm.collect_batch(state.folder, output)


def status(given: Given) -> int:
    return _exit_status(igm.batch_status(given["folder"]), must_be_whole=True)


def collect(given: Given) -> int:
    check_outputs({}, given["output"])
    igm.collect_batch(given["folder"], given["output"], partial="partial" in given)
    return status(given)


def _study(study: Callable[..., Any], given: Given) -> Any:
    plot, output = given.pop("plot", None), given.pop("output", None)
    check_outputs(given, plot, output)
    kind = check_ending(plot, (".png", ".pdf", ".svg")) if plot else ""
    if output:
        check_table_path(output)
    if "fit" in given:
        given["fit"] = igm.load_fit(given["fit"])
    if "files" in given:
        given["data"] = read_file(given)
    elif reading := take_reading(given):
        raise InputError(f"The option `{next(iter(reading))}` needs --data.")
    result = study(**_with_executor(with_truth(given)))
    print(result)
    if output:
        write_table(result.summary().reset_index(), output)
    if plot:
        from igmstan.plots.style import rendered

        write_file(plot, rendered(_panels(result), 4.6, kind[1:], 200))
    return result


def _panels(result: Any) -> list[Callable[..., Any]]:
    """A recovery study has one for each parameter, or for its centre where that was estimated."""
    if not isinstance(result, Recovery):
        return [result.plot]
    suffix = "0" * bool(result.fits["estimator"].eq("hierarchical").any())
    return [partial(result.plot, name.removeprefix("true_") + suffix) for name in result.truths]


def recovery(given: Given) -> None:
    _study(igm.recovery_study, given)


def design(given: Given) -> None:
    _study(igm.design_study, given)


def calibration(given: Given) -> int:
    return 0 if _study(igm.calibration_study, given).passed else SOME_FAILED

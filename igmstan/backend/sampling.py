"""Runs a built program and reads its output into arrays."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from igmstan._support.arrays import Floats
from igmstan._support.cpus import available_cpus
from igmstan._support.messages import progress_bar
from igmstan.backend.build import Executable, build
from igmstan.backend.failures import failure
from igmstan.backend.processes import Workspace, workspace
from igmstan.backend.programs import EVALUATE

_PROGRESS_EVERY = 100
_DEFAULT_WINDOWS = 150


@dataclass(frozen=True)
class Sampling:
    """NUTS settings. `draws` counts those kept from each chain, after thinning."""

    chains: int
    warmup: int
    draws: int
    thin: int
    target_accept: float
    metric: str
    max_depth: int = 10


def sample(
    executable: Executable,
    data: Mapping[str, object],
    settings: Sampling,
    seed: int,
    variables: Collection[str] | None = None,
) -> dict[str, Floats]:
    """Return draws of `variables` (or of all) and the sampler's columns, by chain and draw."""
    iterations = settings.draws * settings.thin
    method = (
        f"sample num_warmup={settings.warmup} num_samples={iterations} thin={settings.thin} "
        f"adapt delta={settings.target_accept} {_windows(settings.warmup)} "
        f"algorithm=hmc engine=nuts max_depth={settings.max_depth} metric={settings.metric}_e"
    )
    total = settings.chains * (settings.warmup + iterations)
    with workspace("run the chains") as space, progress_bar("Sampling", total) as advance:
        _write_data(space, data)

        def chain(number: int) -> dict[str, Floats]:
            done = 0

            def follow(line: str) -> None:
                nonlocal done
                if line.startswith("Iteration:"):
                    reached = int(line.split()[1])
                    advance(reached - done)
                    done = reached

            arguments = f"id={number} random seed={seed} {method}"
            output = _run(space, executable, f"chain{number}.csv", 8, arguments, follow)
            return _read(output, settings.draws, variables)

        chains = space.map(chain, range(1, settings.chains + 1), available_cpus())
    return {name: np.stack([draws[name] for draws in chains]) for name in chains[0]}


def _windows(warmup: int) -> str:
    """Stan says that it shrinks its windows to fit a short warm-up, but then never ends one."""
    if warmup >= _DEFAULT_WINDOWS:
        return ""
    third = warmup // 3
    return f"init_buffer={third} window={third} term_buffer={warmup - 2 * third}"


def evaluate(data: Mapping[str, object]) -> Floats:
    """Run evaluate.stan, and return a row of four values for each of its points."""
    (executable,) = build(EVALUATE)
    with workspace("evaluate the model") as space:
        _write_data(space, data)
        method = "sample num_warmup=0 num_samples=1 adapt engaged=0 algorithm=fixed_param"
        numbers = _rows(_run(space, executable, "values.csv", 17, method), 1, None)[0]
    # Stan writes a matrix column by column, after the sampler's two columns.
    return np.asarray(numbers[2:].reshape(4, -1).T)


def _write_data(space: Workspace, data: Mapping[str, object]) -> None:
    from cmdstanpy import write_stan_json  # slow to import, and not needed with a cached table

    write_stan_json(str(space.folder / "data.json"), data)


def _run(
    space: Workspace,
    executable: Executable,
    output: str,
    digits: int,
    arguments: str,
    on_line: Callable[[str], object] | None = None,
) -> list[str]:
    """Return the header and the rows that the program wrote."""
    files = f"data file=data.json output file={output} sig_figs={digits} refresh={_PROGRESS_EVERY}"
    command: list[str | Path] = [executable.path, *files.split(), *arguments.split()]
    space.run(command, executable.toolchain.environment(), on_line)
    path = space.folder / output
    lines = path.read_text().splitlines()
    # CmdStan ignores a failed write, but always ends a whole file with its timings.
    if not any("(Total)" in line for line in lines[-3:]):
        raise failure(space.doing, "CmdStan's output was cut short, as it is on a full disk.")
    path.unlink()
    return [line for line in lines if line and not line.startswith("#")]


def _rows(lines: list[str], expected: int, columns: list[int] | None) -> Floats:
    if len(lines) != expected + 1:
        raise failure("read CmdStan's output", f"It has {len(lines) - 1} draws, not {expected}.")
    return np.loadtxt(lines[1:], delimiter=",", usecols=columns, ndmin=2)


def _read(lines: list[str], draws: int, variables: Collection[str] | None) -> dict[str, Floats]:
    import stanio

    names = lines[0].split(",")
    wanted = [
        column
        for column, name in enumerate(names)
        if variables is None or name.endswith("__") or name.partition(".")[0] in variables
    ]
    layout = stanio.parse_header(",".join(names[column] for column in wanted))
    values = stanio.stan_variables(layout, _rows(lines, draws, wanted), object=False)
    return dict(part for name, value in values.items() for part in _real_parts(name, value))


def _real_parts(name: str, values: np.ndarray) -> Iterator[tuple[str, Floats]]:
    """A tuple's slots as name.1 and so on, and a complex number as name.real and name.imag."""
    if values.dtype.names:
        for slot in values.dtype.names:
            yield from _real_parts(f"{name}.{slot}", values[slot])
    elif values.dtype.kind == "c":
        yield from ((f"{name}.real", values.real), (f"{name}.imag", values.imag))
    else:
        yield name, values

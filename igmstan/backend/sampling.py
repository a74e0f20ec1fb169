"""Runs a built program through cmdstanpy."""

import io
import logging
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from igmstan._support.arrays import Floats, Ints
from igmstan._support.cpus import available_cpus
from igmstan._support.messages import progress_bar, shows_progress
from .processes import failure, workspace
from .programs import Executable, Program, build

_DEFAULT_WINDOWS = 150
_BYTES_AT_ONCE = 1 << 24
_CUT_SHORT = "CmdStan's output was cut short, as it is on a full disk."
# What cmdstanpy logs during a run of ours is in our diagnostics and errors.
_running: list[Executable] = []
logging.getLogger("cmdstanpy").addFilter(lambda _: not _running)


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
    options: dict[str, Any] = {
        "seed": seed,
        "iter_warmup": settings.warmup,
        "iter_sampling": settings.draws * settings.thin,
        "thin": settings.thin,
        "adapt_delta": settings.target_accept,
        "max_treedepth": settings.max_depth,
        "metric": f"{settings.metric}_e",
        "sig_figs": 8,
    }
    if settings.warmup < _DEFAULT_WINDOWS:
        # Stan says that it shrinks its windows to fit a short warm-up, but then never ends one.
        third = settings.warmup // 3
        options |= {"adapt_init_phase": third, "adapt_metric_window": third}
        options["adapt_step_size"] = settings.warmup - 2 * third
    with progress_bar("Sampling", settings.chains * settings.draws) as advance:
        chains = _run(executable, data, settings.chains, variables, options, advance)
    return {name: np.stack([draws.pop(name) for draws in chains]) for name in list(chains[0])}


def evaluate(program: Program, data: Mapping[str, object]) -> Floats:
    """The generated quantity `value` of a program that has no parameters."""
    once = {"fixed_param": True, "iter_warmup": 0, "iter_sampling": 1, "adapt_engaged": False}
    (values,) = _run(build(program)[0], data, 1, ["value"], {**once, "sig_figs": 17})
    return np.asarray(values["value"][0])


def _run(
    executable: Executable,
    data: Mapping[str, object],
    chains: int,
    variables: Collection[str] | None,
    options: dict[str, Any],
    advance: Callable[[int], object] = int,
) -> list[dict[str, Floats]]:
    """Each CPU gets one process for its share of the chains, so the data are set up only once."""
    from cmdstanpy import write_stan_json  # slow to import, and not needed with a cached table

    def share(numbers: Ints) -> list[dict[str, Floats]]:
        folder = space.folder / f"chain{numbers[0]}"
        own = {"chains": len(numbers), "chain_ids": numbers.tolist(), "output_dir": folder}
        own |= {"parallel_chains": 1, "force_one_process_per_chain": False, "show_progress": False}
        try:
            fit = _model(executable).sample(space.folder / "data.json", **own, **options)
        except (RuntimeError, ValueError, FileNotFoundError) as error:
            # cmdstanpy does not say why a program cannot start.
            space.run([executable.path, "info"], executable.toolchain.environment())
            if status := re.search(r"retcodes=\[(-?\d+)", str(error)):
                printed = "".join(file.read_text(errors="replace") for file in folder.glob("*.txt"))
                raise failure(space.doing, printed, int(status[1])) from error
            # CmdStan ignores a failed write, so it can succeed and leave too little.
            raise failure(space.doing, f"{error}\n{_CUT_SHORT}") from error
        return [_read(fit, Path(file), variables) for file in fit.csv_files]

    def follow() -> None:
        for file in space.folder.glob("chain*/*.csv") if shows_progress() else ():
            with suppress(FileNotFoundError), file.open("rb") as rows:
                rows.seek(read.get(file, 0))
                advance(len(re.findall(rb"\n[-\d]", rows.read())))
                read[file] = rows.tell()

    read: dict[Path, int] = {}
    threads = os.environ.get("STAN_NUM_THREADS")
    _running.append(executable)
    try:
        with workspace("run Stan") as space:
            write_stan_json(str(space.folder / "data.json"), data)
            shares = np.array_split(np.arange(1, chains + 1), min(chains, available_cpus()))
            return [draws for part in space.map(share, shares, follow) for draws in part]
    finally:
        _running.pop()
        if threads:  # cmdstanpy sets it to 1, which is Stan's default, for the whole process
            os.environ["STAN_NUM_THREADS"] = threads


@lru_cache(maxsize=16)
def _model(executable: Executable) -> Any:
    from cmdstanpy import CmdStanModel

    if os.name == "nt":  # it finds TBB through PATH, and cmdstanpy's children get ours
        os.environ["PATH"] = executable.toolchain.environment()["PATH"]
    model: Any = CmdStanModel(exe_file=executable.path)
    model.exe_info = cache(model.exe_info)  # or each run would start the program once more
    return model


def _read(fit: Any, path: Path, variables: Collection[str] | None) -> dict[str, Floats]:
    """cmdstanpy's own reader is several times slower, and silences every thread's warnings."""
    blocks = []
    with path.open("rb") as file:
        while lines := file.readlines(_BYTES_AT_ONCE):
            if text := b"".join(line for line in lines if not line.startswith((b"#", b"lp__"))):
                # As one column, since pandas is slow on wide tables.
                numbers = io.BytesIO(text.replace(b",", b"\n"))
                blocks.append(pd.read_csv(numbers, header=None, dtype=float).to_numpy())
    rows = np.concatenate(blocks).reshape(fit.num_draws_sampling, -1)
    return {
        name: values.copy()
        for key, layout in (fit.metadata.method_vars | fit.metadata.stan_vars).items()
        if variables is None or key in variables or key.endswith("__")
        for name, values in _real_parts(key, layout.extract_reshape(rows, object=False))
    }


def _real_parts(name: str, values: np.ndarray) -> Iterator[tuple[str, Floats]]:
    """A tuple's slots as name.1 and so on, and a complex number as name.real and name.imag."""
    if values.dtype.names:
        for slot in values.dtype.names:
            yield from _real_parts(f"{name}.{slot}", values[slot])
    elif values.dtype.kind == "c":
        yield from ((f"{name}.real", values.real), (f"{name}.imag", values.imag))
    else:
        yield name, values

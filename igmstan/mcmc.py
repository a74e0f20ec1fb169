"""Runs NUTS, checks the chains, and runs again when they fail."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pandas as pd

from igmstan.arrays import Floats
from igmstan.backend.build import build
from igmstan.backend.programs import EVALUATE, Program
from igmstan.backend.run import Sampling, sample
from igmstan.errors import InputError
from igmstan.formatting import count_of
from igmstan.options import check_number, check_whole

MAX_R_HAT = 1.01
MIN_ESS = 400
DEFAULT_DRAWS = 1000
DEFAULT_TARGET = 0.8
_RERUN_TARGETS = (0.95, 0.99)
_LONG_WARMUP = 500
_MOST_STORED_VALUES = 250_000_000


@dataclass(frozen=True)
class Attempt:
    """One run of the sampler, and its worst diagnostics over the population parameters."""

    sampling: Sampling
    divergences: int
    r_hat: float
    ess_bulk: float
    ess_tail: float

    @property
    def problems(self) -> list[str]:
        """The checks that failed, in words. An undefined diagnostic fails."""
        ess = np.min([self.ess_bulk, self.ess_tail])
        checks = {
            count_of(self.divergences, "divergent transition"): self.divergences == 0,
            f"R-hat {self.r_hat:.3f} (should be at most {MAX_R_HAT})": self.r_hat <= MAX_R_HAT,
            f"ESS {ess:.0f} (should be at least {MIN_ESS})": ess >= MIN_ESS,
        }
        return [problem for problem, passed in checks.items() if not passed]


@dataclass(frozen=True)
class Diagnostics:
    """The checks of the draws that a fit holds.

    Attributes:
        r_hat, ess_bulk, ess_tail: the worst over the population parameters. Independent draws
            from an exact posterior have no R-hat, and their number as their ESS.
        converged: whether every check passed.
        attempts: every run of the sampler, in order.
    """

    divergences: int
    r_hat: float
    ess_bulk: float
    ess_tail: float
    converged: bool
    attempts: tuple[Attempt, ...]

    @property
    def reruns(self) -> int:
        return max(len(self.attempts) - 1, 0)


@dataclass(frozen=True)
class Request:
    """The sampler options that the user gave. A rerun changes only those left as None."""

    chains: int
    warmup: int | None
    draws: int | None
    thin: int
    target_accept: float | None

    def __post_init__(self) -> None:
        check_whole("chains", self.chains, 1, 256)
        check_whole("thin", self.thin, 1, 1000)
        if self.warmup is not None:
            check_whole("warmup", self.warmup, 20, 1_000_000)
        if self.draws is not None:
            check_whole("draws", self.draws, 10, 1_000_000)
        if self.target_accept is not None:
            check_number("target_accept", self.target_accept, 0.1, 0.9999, 0.9)

    def first(
        self, warmup: int, metric: str, values_per_draw: int, target_accept: float = DEFAULT_TARGET
    ) -> Sampling:
        """The first run's settings, given the program's own defaults."""
        draws = int(self.draws or DEFAULT_DRAWS)
        if self.chains * draws * values_per_draw > _MOST_STORED_VALUES:
            raise InputError(
                f"{self.chains} chains of {draws:,} draws of {values_per_draw:,} parameters would "
                "take more than 2 GB. Ask for fewer draws, or fit fewer conditions at once."
            )
        return Sampling(
            chains=int(self.chains),
            warmup=int(self.warmup or warmup),
            draws=draws,
            thin=int(self.thin),
            target_accept=float(self.target_accept or target_accept),
            metric=metric,
        )

    def after(self, attempts: list[Attempt]) -> Sampling | None:
        """The settings of the next run; None if the last one passed or nothing can be changed."""
        last = attempts[-1]
        if not last.problems or len(attempts) > len(_RERUN_TARGETS):
            return None
        if last.divergences and self.target_accept is None:
            sampling = replace(last.sampling, target_accept=_RERUN_TARGETS[len(attempts) - 1])
        elif not last.divergences and self.draws is None:
            sampling = replace(last.sampling, draws=3 * last.sampling.draws)
        else:
            return None
        metric = "diag" if sampling.metric == "unit" else sampling.metric
        return replace(sampling, warmup=int(self.warmup or _LONG_WARMUP), metric=metric)


@dataclass(frozen=True)
class Chains:
    """Draws by chain and draw, with the sampler's statistics under ArviZ's names."""

    draws: dict[str, Floats]
    monitored: dict[str, Floats]
    sampler_statistics: dict[str, np.ndarray]
    convergence: pd.DataFrame
    diagnostics: Diagnostics
    cmdstan_version: str

    @property
    def notes(self) -> list[str]:
        """Why each rerun was made."""
        attempts = self.diagnostics.attempts
        return [
            f"Run {number} of the sampler had {', '.join(failed.problems)}, so it was run again "
            f"with {then.sampling.draws:,} draws a chain and target_accept = "
            f"{then.sampling.target_accept}."
            for number, (failed, then) in enumerate(pairwise(attempts), 1)
        ]

    @property
    def complaints(self) -> list[str]:
        """What to warn of."""
        last = self.diagnostics.attempts[-1]
        if not last.problems:
            return []
        remedy = "a higher target_accept" if last.divergences else "more draws and warmup"
        return [
            f"The chains did not converge: {', '.join(last.problems)}. Do not report these "
            f"numbers; fit again with {remedy}."
        ]


def convergence_table(draws: Floats) -> dict[str, Floats]:
    """R-hat and ESS of draws whose last two axes are chain and draw."""
    from arviz_stats.base import array_stats

    if draws.shape[-2] == 1:
        # R-hat needs two chains, so a lone chain's halves stand in.
        half = draws.shape[-1] // 2
        draws = draws[..., : 2 * half].reshape(*draws.shape[:-2], 2, half)
    with np.errstate(divide="ignore", invalid="ignore"):
        return {
            "r_hat": array_stats.rhat(draws),
            "ess_bulk": array_stats.ess(draws, method="bulk"),
            "ess_tail": array_stats.ess(draws, method="tail", prob=(0.05, 0.95)),
        }


def run_chains(
    program: Program,
    data: Mapping[str, object],
    request: Request,
    sampling: Sampling,
    random: np.random.Generator,
    variables: Collection[str] | None,
    monitor: Callable[[dict[str, Floats]], dict[str, Floats]],
) -> Chains:
    """Sample until the scalars that `monitor` derives pass their checks, or reruns are used up."""
    # Our own fits also need the table, so a first fit builds both programs side by side.
    executable = build(program, *[EVALUATE] * program.shipped)[0]
    attempts: list[Attempt] = []
    while True:
        seed = int(random.integers(1, 2**31 - 1))
        draws = sample(executable, data, sampling, seed, variables)
        monitored = monitor(draws)
        table = convergence_table(np.stack(list(monitored.values())))
        worst = table["r_hat"].max(), table["ess_bulk"].min(), table["ess_tail"].min()
        last = Attempt(sampling, int(draws["divergent__"].sum()), *map(float, worst))
        attempts.append(last)
        following = request.after(attempts)
        if following is None:
            break
        sampling = following

    statistics = {
        "lp": draws.pop("lp__"),
        "acceptance_rate": draws.pop("accept_stat__"),
        "step_size": draws.pop("stepsize__"),
        "tree_depth": draws.pop("treedepth__").astype(np.int64),
        "n_steps": draws.pop("n_leapfrog__").astype(np.int64),
        "diverging": draws.pop("divergent__").astype(bool),
        "energy": draws.pop("energy__"),
    }
    diagnostics = Diagnostics(
        last.divergences, last.r_hat, last.ess_bulk, last.ess_tail, not last.problems, (*attempts,)
    )
    convergence = pd.DataFrame(table, index=list(monitored))
    version = executable.toolchain.version_text
    return Chains(draws, monitored, statistics, convergence, diagnostics, version)

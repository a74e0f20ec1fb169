"""Runs NUTS, checks the chains, and runs again when they fail."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from igmstan._support.arrays import Floats
from igmstan._support.files import current_versions
from igmstan._support.text import count_of
from igmstan.backend.programs import Executable
from igmstan.backend.sampling import Sampling, sample
from igmstan.errors import InputError
from igmstan.options import check_number, check_whole

MAX_R_HAT = 1.01
MIN_ESS = 400
MIN_E_BFMI = 0.3
# The share of transitions that may be cut short at the largest tree depth.
MAX_SATURATED = 0.01
DEFAULT_DRAWS = 1000
DEFAULT_TARGET = 0.8
_RERUN_TARGETS = (0.95, 0.99)
_LONG_WARMUP = 500
_MOST_STORED_VALUES = 250_000_000


@dataclass(frozen=True)
class Attempt:
    """One run of the sampler, and its worst diagnostics over the population parameters.

    `e_bfmi` is the lowest chain's, and `saturated` the share of transitions at the depth limit.
    """

    sampling: Sampling
    divergences: int
    r_hat: float
    ess_bulk: float
    ess_tail: float
    e_bfmi: float | None = None
    saturated: float = 0.0

    @property
    def too_deep(self) -> bool:
        return self.saturated > MAX_SATURATED

    @property
    def problems(self) -> list[str]:
        """The checks that failed, in words. An undefined diagnostic fails."""
        ess = np.min([self.ess_bulk, self.ess_tail])
        checks = {
            count_of(self.divergences, "divergent transition"): self.divergences == 0,
            f"R-hat {self.r_hat:.3f} (should be at most {MAX_R_HAT})": self.r_hat <= MAX_R_HAT,
            f"ESS {ess:.0f} (should be at least {MIN_ESS})": ess >= MIN_ESS,
            f"{self.saturated:.0%} of transitions at the tree depth limit of "
            f"{self.sampling.max_depth}": not self.too_deep,
        }
        if self.e_bfmi is not None:
            problem = f"E-BFMI {self.e_bfmi:.2f} (should be at least {MIN_E_BFMI})"
            checks[problem] = self.e_bfmi >= MIN_E_BFMI
        return [problem for problem, passed in checks.items() if not passed]


@dataclass(frozen=True)
class Diagnostics:
    """The checks of the draws that a fit holds.

    Attributes:
        r_hat, ess_bulk, ess_tail: the worst over the population parameters. Draws that are
            from no chain have no R-hat.
        converged: whether every check passed.
        attempts: every run of the sampler, in order.
    """

    divergences: int
    r_hat: float
    ess_bulk: float
    ess_tail: float
    converged: bool
    attempts: tuple[Attempt, ...]

    @classmethod
    def independent(cls, ess: float, attempts: tuple[Attempt, ...]) -> "Diagnostics":
        """For draws that are from no chain. `attempts` are those that they replace."""
        return cls(0, np.nan, ess, ess, True, attempts)

    def statistics(self) -> dict[str, object]:
        """The single numbers, by name."""
        names = ("divergences", "r_hat", "ess_bulk", "ess_tail", "reruns")
        return {name: getattr(self, name) for name in names}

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
    repeats: bool = True

    def __post_init__(self) -> None:
        check_whole("chains", self.chains, 1, 256)
        check_whole("thin", self.thin, 1, 1000)
        if self.warmup is not None:
            check_whole("warmup", self.warmup, 20, 1_000_000)
        if self.draws is not None:
            check_whole("draws", self.draws, 10, 1_000_000)
        if self.target_accept is not None:
            check_number("target_accept", self.target_accept, 0.1, 0.9999, 0.9)

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Request":
        """From a function's options by name."""
        return cls(*(options[k] for k in ("chains", "warmup", "draws", "thin", "target_accept")))

    @property
    def shape(self) -> tuple[int, int]:
        """The chains, and the draws that each keeps in a first run."""
        return int(self.chains), int(self.draws or DEFAULT_DRAWS)

    def check_memory(self, values_per_draw: int) -> None:
        """Refuse a run whose draws would not fit."""
        draws = self.shape[1]
        if self.chains * draws * values_per_draw > _MOST_STORED_VALUES:
            raise InputError(
                f"{self.chains} chains of {draws:,} draws of {values_per_draw:,} parameters would "
                "take more than 2 GB. Ask for fewer draws, or fit fewer conditions at once."
            )

    def first(self, warmup: int, metric: str, target_accept: float = DEFAULT_TARGET) -> Sampling:
        """The first run's settings, given the program's own defaults."""
        (chains, draws), target = self.shape, float(self.target_accept or target_accept)
        return Sampling(chains, int(self.warmup or warmup), draws, int(self.thin), target, metric)

    def after(self, attempts: list[Attempt], values_per_draw: int) -> Sampling | None:
        """The settings of the next run; None if the last one passed or nothing can be changed."""
        last = attempts[-1]
        if not (last.problems and self.repeats) or len(attempts) > len(_RERUN_TARGETS):
            return None
        sampling = last.sampling
        if last.too_deep:
            sampling = replace(sampling, max_depth=sampling.max_depth + 2)
        if last.divergences and self.target_accept is None:
            sampling = replace(sampling, target_accept=_RERUN_TARGETS[len(attempts) - 1])
        elif not last.divergences and not last.too_deep and self.draws is None:
            most = _MOST_STORED_VALUES // (sampling.chains * values_per_draw)
            sampling = replace(sampling, draws=max(min(3 * sampling.draws, most), sampling.draws))
        elif not last.too_deep:
            return None
        metric = "diag" if sampling.metric == "unit" else sampling.metric
        warmup = int(self.warmup or max(sampling.warmup, _LONG_WARMUP))
        return replace(sampling, warmup=warmup, metric=metric)


@dataclass(frozen=True)
class Chains:
    """Draws by chain and draw, with the sampler's statistics under ArviZ's names."""

    draws: dict[str, Floats]
    monitored: dict[str, Floats]
    sampler_statistics: dict[str, np.ndarray]
    convergence: pd.DataFrame
    diagnostics: Diagnostics
    versions: dict[str, str]

    @property
    def notes(self) -> list[str]:
        """Why each rerun was made."""
        attempts = self.diagnostics.attempts
        return [
            f"Run {number} of the sampler had {', '.join(failed.problems)}, so it was run again "
            f"with {then.sampling.draws:,} draws a chain, target_accept = "
            f"{then.sampling.target_accept} and a tree depth of up to {then.sampling.max_depth}."
            for number, (failed, then) in enumerate(pairwise(attempts), 1)
        ]

    @property
    def lasting_failure(self) -> str | None:
        """What was still wrong after a rerun, if anything."""
        if self.diagnostics.converged or not self.diagnostics.reruns:
            return None
        problems = ", ".join(self.diagnostics.attempts[-1].problems)
        return (
            f"The chains still had {problems} after being run again. That happens when the "
            "posterior has several modes, which chains do not cross, or lies in a corner."
        )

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


def _lowest_e_bfmi(energy: Floats) -> float:
    """How far the momentum's resampling moves the energy, against how far it must go."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return float((np.mean(np.diff(energy) ** 2, axis=1) / energy.var(axis=1)).min())


def run_chains(
    executable: Executable,
    data: Mapping[str, object],
    request: Request,
    sampling: Sampling,
    random: np.random.Generator,
    variables: Collection[str] | None,
    monitor: Callable[[dict[str, Floats]], dict[str, Floats]],
) -> Chains:
    """Sample until the scalars that `monitor` derives pass their checks, or reruns are used up."""
    attempts: list[Attempt] = []
    while True:
        seed = int(random.integers(1, 2**31 - 1))
        draws = sample(executable, data, sampling, seed, variables)
        monitored = monitor(draws)
        table = convergence_table(np.stack(list(monitored.values())))
        r_hat, ess_bulk = float(table["r_hat"].max()), float(table["ess_bulk"].min())
        ess_tail = float(table["ess_tail"].min())
        numbers = int(draws["divergent__"].sum()), r_hat, ess_bulk, ess_tail
        saturated = float((draws["treedepth__"] >= sampling.max_depth).mean())
        attempts.append(Attempt(sampling, *numbers, _lowest_e_bfmi(draws["energy__"]), saturated))
        following = request.after(attempts, sum(v[0, 0].size for v in draws.values()))
        if following is None:
            break
        sampling = following
        del draws, monitored

    statistics = {
        "lp": draws.pop("lp__"),
        "acceptance_rate": draws.pop("accept_stat__"),
        "step_size": draws.pop("stepsize__"),
        "tree_depth": draws.pop("treedepth__").astype(np.int64),
        "n_steps": draws.pop("n_leapfrog__").astype(np.int64),
        "diverging": draws.pop("divergent__").astype(bool),
        "energy": draws.pop("energy__"),
    }
    diagnostics = Diagnostics(*numbers, not attempts[-1].problems, tuple(attempts))
    convergence = pd.DataFrame(table, index=list(monitored))
    versions = current_versions() | {"cmdstan": executable.toolchain.version_text}
    return Chains(draws, monitored, statistics, convergence, diagnostics, versions)

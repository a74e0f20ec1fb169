"""NUTS for each structure: a model's program, its data, and its draws in our terms."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from igmstan._support.arrays import Floats
from igmstan._support.cpus import single_threaded_blas
from igmstan.backend.programs import Executable, build
from igmstan.backend.sampling import Sampling
from igmstan.models.model import Model
from igmstan.models.priors import UNIFORM, BetaPrior, Prior, shapes_of
from igmstan.models.tree import Tree
from igmstan.selections.data import Effective, Selections
from .nuts import DEFAULT_TARGET, Chains, Request, run_chains
from .regression.approximation import Approximation
from .regression.arrow import Arrow
from .regression.coordinates import coordinate_data, model_data, stan_blocks, stan_effects
from .regression.modes import is_crossed, is_nearer, modes_of
from .regression.population import Population, PopulationPrior
from .regression.units import Rows

_POOLED_WARMUP, _GENERIC_WARMUP = 300, 1000
# The centred program's coordinates are already standardised, so warm-up has only a step to find.
_CENTRED_WARMUP = 100
# With this many conditions, even the lower target takes steps no longer than a small fit's.
_MANY_CONDITIONS, _MANY_LEVELS, _TARGET_FOR_MANY = 500, 50, 0.65
# A free link bends the posterior.
_TARGET_FOR_LINK = 0.88
# With so few trials a condition no likelihood is near a normal, and those coordinates are rough.
_FEW_TRIALS, _WARMUP_FOR_FEW, _TARGET_FOR_FEW = 3, 300, 0.95
_MOST_RIVALS, _BRIEF_DEPTH, _STAYED = 3, 6, 0.2


def built(model: Model, name: str) -> Executable:
    """Stan also evaluates any model but a tree, so a first fit builds both side by side."""
    names = [name] if isinstance(model, Tree) else [name, "evaluate"]
    return build(*map(model.program, names))[0]


def sample_pooled(
    model: Model, prior: Prior, totals: Effective, request: Request, random: np.random.Generator
) -> Chains:
    """The draws are `theta`, and those of the reported parameters are monitored."""
    beta = prior if isinstance(prior, BetaPrior) else UNIFORM
    data = {**model.stan_data, "J": len(totals.n), **totals._asdict()}
    data |= {"shapes": np.array(shapes_of(beta, model)), "jeffreys": int(beta is not prior)}
    sampling, executable = request.first(_POOLED_WARMUP, "dense"), built(model, "pooled")
    return run_chains(
        executable, data, request, sampling, random, ["theta"], lambda d: model.report(d["theta"])
    )


class Sampled(NamedTuple):
    """A population's draws, and if the chains did not cross to all modes: the others, and draws."""

    chains: Chains
    population: Population
    rivals: Sequence[Approximation] = ()
    elsewhere: Sequence[Population] = ()


def sample_population(
    prior: PopulationPrior,
    rows: Rows,
    design_effect: float,
    request: Request,
    random: np.random.Generator,
) -> Sampled:
    """By the one program that serves every formula and model."""
    executable = built(prior.model, "regression")
    values, modes, order = regression_data(prior, rows, design_effect)
    effects, sampling = stan_effects(rows, order), request.first(_GENERIC_WARMUP, "diag")
    if modes:
        sampling = _first_regression_run(request, prior, rows, design_effect)

    def population_of(draws: dict[str, Floats]) -> Population:
        shape, model = draws["coefficients"].shape[:2], prior.model
        sigma, link = (draws.get(name, np.empty((*shape, 0))) for name in ("sigma", "link"))
        if prior.free_link:
            link = np.dstack([link[..., 0] - model.link[0], np.log(link[..., 1] / model.link[1])])
        return prior.unpacked(np.dstack([draws["coefficients"], link, np.log(sigma)]))

    def run_in(data: dict[str, Any], request: Request, sampling: Sampling) -> Sampled:
        variables = ["coefficients", "sigma", "link", "effects"]
        run = run_chains(
            executable,
            data,
            request,
            sampling,
            random,
            variables,
            lambda d: population_of(d).named(),
        )
        population = population_of(run.draws)
        if len(effects):
            # CmdStan writes 8 digits, so single precision loses little and halves the memory.
            drawn: Any = run.draws.pop("effects").astype(np.float32)[..., effects.argsort()]
            population = replace(population, effects=drawn)
        return Sampled(run, population)

    # The approximation only suggests a mode. It is one if a chain that starts there stays a while.
    brief = replace(sampling, chains=min(sampling.chains, 2), max_depth=_BRIEF_DEPTH)
    elsewhere = list[Population]()
    for rival in modes[1:]:
        if len(elsewhere) == _MOST_RIVALS:
            break
        own = values | coordinate_data(rival, order)
        visit = run_in(own, replace(request, repeats=False), brief).population
        stayed = is_nearer(rival, modes[0], visit).mean() > _STAYED
        elsewhere += [visit] * bool(stayed and not is_crossed(modes[0], rival, visit))
    # No rerun would make chains cross between such modes.
    main = run_in(values, replace(request, repeats=not elsewhere), sampling)
    return main._replace(rivals=modes[1:] if elsewhere else (), elsewhere=elsewhere)


def _first_regression_run(
    request: Request, prior: PopulationPrior, rows: Rows, effect: float
) -> Sampling:
    finest = max(rows.level, key=np.max, default=np.zeros(len(rows), np.int64))
    if prior.free_link:
        return request.first(_WARMUP_FOR_FEW, "diag", _TARGET_FOR_LINK)
    if np.bincount(finest, rows.n).mean() / effect < _FEW_TRIALS:
        return request.first(_WARMUP_FOR_FEW, "diag", _TARGET_FOR_FEW)
    # Few levels leave a spread uncertain, and its tails need short steps.
    fewest = min((block.size for block in rows.blocks), default=0)
    target = _TARGET_FOR_MANY if fewest >= _MANY_LEVELS else DEFAULT_TARGET
    return request.first(_CENTRED_WARMUP, "unit", target)


def regression_data(
    prior: PopulationPrior, rows: Rows, design_effect: float
) -> tuple[dict[str, Any], list[Approximation], list[int]]:
    """For stan/generic/regression.stan; the modes that were found; and its order of the blocks."""
    rows, modes = rows.merged(design_effect)[0], []
    order = stan_blocks(rows, arrow := Arrow.finest(rows, prior))
    values = model_data(prior, rows, order)
    if arrow.fits_in_memory:
        with single_threaded_blas():
            modes = modes_of(arrow)
            values |= coordinate_data(modes[0], order)
    return values, modes, order


def sample_conditions(
    prior: PopulationPrior,
    data: Selections,
    matrix: Floats,
    design_effect: float,
    request: Request,
    random: np.random.Generator,
) -> Sampled:
    """By the information gain model's own program, for a formula with (1 | condition) alone."""
    values = centred_data(prior, data, matrix, design_effect) | {"detail": 0}
    sampling = _first_centred_run(request, data.n / design_effect)
    variables = [f"{k}_{name}" for k in ("coefficients", "sigma", "logit") for name in "ac"]

    def population_of(draws: dict[str, Floats]) -> Population:
        sigma = np.dstack([draws["sigma_a"], draws["sigma_c"]])
        coefficients = np.zeros((*sigma.shape, prior.used.shape[1]))
        coefficients[..., prior.used] = np.dstack(
            [draws["coefficients_a"], draws["coefficients_c"]]
        )
        return Population(prior, coefficients, sigma, sigma[..., :0], sigma[..., :0])

    executable = built(prior.model, "hierarchical")
    run = run_chains(
        executable, values, request, sampling, random, variables, lambda d: population_of(d).named()
    )
    theta: Any = np.stack([run.draws.pop(name) for name in variables[-2:]], -1, dtype=np.float32)
    return Sampled(run, population_of(run.draws).with_conditions(theta, matrix))


def centred_data(
    prior: PopulationPrior, data: Selections, matrix: Floats, effect: float
) -> dict[str, object]:
    """For stan/hierarchical.stan."""
    epsilon, *link = prior.model.constants
    values: dict[str, Any] = {"J": len(data), "n": data.n.tolist(), "counts": data.counts.tolist()}
    values |= {"design_effect": effect, "epsilon": epsilon, "link": link}
    for name, columns in zip("ac", prior.used[:, 1:], strict=True):
        values[f"K_{name}"] = int(columns.sum())
        if columns.any():
            values[f"X_{name}"] = matrix[:, 1:][:, columns].tolist()
            values[f"beta_sd_{name}"] = prior.design.prior_sd[columns].tolist()
    return values | {"sigma_scale": prior.sigma_scale}


def _first_centred_run(request: Request, effective_n: Floats) -> Sampling:
    if effective_n.mean() < _FEW_TRIALS:
        return request.first(_WARMUP_FOR_FEW, "diag", _TARGET_FOR_FEW)
    target = _TARGET_FOR_MANY if len(effective_n) >= _MANY_CONDITIONS else DEFAULT_TARGET
    return request.first(_CENTRED_WARMUP, "unit", target)

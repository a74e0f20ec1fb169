"""NUTS for each structure: a model's program, its data, and its draws in our terms."""

from typing import Any

import numpy as np

from igmstan._support.arrays import Floats
from igmstan.backend.programs import Executable, build
from igmstan.backend.sampling import Sampling
from igmstan.models.information_gain import InformationGain
from igmstan.models.model import Model
from igmstan.models.priors import UNIFORM, BetaPrior, Prior, shapes_of
from igmstan.selections.data import Effective, Selections
from .nuts import DEFAULT_TARGET, Chains, Request, run_chains
from .population import Population, PopulationPrior

_POOLED_WARMUP, _GENERIC_WARMUP = 300, 1000
# The centred program's coordinates are already standardised, so warm-up has only a step to find.
_CENTRED_WARMUP = 100
# With this many conditions, even the lower target takes steps no longer than a small fit's.
_MANY_CONDITIONS, _TARGET_FOR_MANY = 500, 0.65
# With so few trials a condition no likelihood is near a normal, and those coordinates are rough.
_FEW_TRIALS, _WARMUP_FOR_FEW, _TARGET_FOR_FEW = 3, 300, 0.95


def built(model: Model, name: str) -> Executable:
    """A fit also evaluates its model, so a first fit builds both programs side by side."""
    return build(model.program(name), model.program("evaluate"))[0]


def sample_pooled(
    model: Model, prior: Prior, totals: Effective, request: Request, random: np.random.Generator
) -> Chains:
    """The draws are `theta`, and those of the reported parameters are monitored."""
    beta = prior if isinstance(prior, BetaPrior) else UNIFORM
    data = _generic_data(model, totals, beta) | {"jeffreys": int(beta is not prior)}
    sampling, executable = request.first(_POOLED_WARMUP, "dense"), built(model, "pooled")
    return run_chains(
        executable, data, request, sampling, random, ["theta"], lambda d: model.report(d["theta"])
    )


def sample_population(
    prior: PopulationPrior,
    data: Selections,
    design_effect: float,
    request: Request,
    random: np.random.Generator,
) -> tuple[Chains, Population, Floats]:
    """The chains, the population, and the logits by chain, draw, condition and parameter."""
    model, design, used = prior.model, prior.design, prior.used
    variables = ["coefficients", "sigma", "theta"]
    if centred := isinstance(model, InformationGain):
        values = centred_data(prior, data, design_effect) | {"detail": 0}
        sampling = _first_centred_run(request, data.n / design_effect)
        variables = [f"{k}_{name}" for k in ("coefficients", "sigma", "logit") for name in "ac"]
    else:
        values = _generic_data(model, data.effective(design_effect), UNIFORM)
        values |= {"K": len(design.prior_sd), "X": design.matrix(data), "beta_sd": design.prior_sd}
        values |= {"used": used * 1, "sigma_scale": prior.sigma_scale}
        sampling = request.first(_GENERIC_WARMUP, "diag")

    def population_of(draws: dict[str, Floats]) -> Population:
        if not centred:
            return Population(prior, draws["coefficients"] * used, draws["sigma"])
        sigma = np.dstack([draws["sigma_a"], draws["sigma_c"]])
        coefficients = np.zeros((*sigma.shape, used.shape[1]))
        coefficients[..., used] = np.dstack([draws["coefficients_a"], draws["coefficients_c"]])
        return Population(prior, coefficients, sigma)

    executable = built(model, "hierarchical")
    run = run_chains(
        executable, values, request, sampling, random, variables, lambda d: population_of(d).named()
    )
    logits = [run.draws.pop(name) for name in (variables[-2:] if centred else ["theta"])]
    # CmdStan writes 8 digits, so single precision loses next to nothing and halves the memory.
    theta: Any = np.stack(logits, axis=-1, dtype=np.float32)
    return run, population_of(run.draws), theta if centred else theta[..., 0]


def _generic_data(model: Model, observed: Effective, prior: BetaPrior) -> dict[str, object]:
    shapes = np.array(shapes_of(prior, model))
    return {**model.stan_data, "J": len(observed.n), **observed._asdict(), "shapes": shapes}


def centred_data(prior: PopulationPrior, data: Selections, effect: float) -> dict[str, object]:
    """For stan/hierarchical.stan, the information gain model's own program."""
    epsilon, *link = prior.model.constants
    values: dict[str, Any] = {"J": len(data), "n": data.n.tolist(), "counts": data.counts.tolist()}
    values |= {"design_effect": effect, "epsilon": epsilon, "link": link}
    for name, columns in zip("ac", prior.used[:, 1:], strict=True):
        values[f"K_{name}"] = int(columns.sum())
        if columns.any():
            values[f"X_{name}"] = prior.design.matrix(data).tolist()
            values[f"beta_sd_{name}"] = prior.design.prior_sd.tolist()
    return values | {"sigma_scale": prior.sigma_scale}


def _first_centred_run(request: Request, effective_n: Floats) -> Sampling:
    if effective_n.mean() < _FEW_TRIALS:
        return request.first(_WARMUP_FOR_FEW, "diag", _TARGET_FOR_FEW)
    target = _TARGET_FOR_MANY if len(effective_n) >= _MANY_CONDITIONS else DEFAULT_TARGET
    return request.first(_CENTRED_WARMUP, "unit", target)

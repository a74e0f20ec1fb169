"""The hierarchical Bayesian fit."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd

from igmstan._support.arrays import ArrayLike, Floats
from igmstan._support.seeds import random_stream, resolve_seed
from igmstan._support.text import column_names, format_p, listing
from igmstan.errors import AccuracyError, InputError
from igmstan.fits.hierarchical import HierarchicalFit
from igmstan.fits.replicates import Comparison, compare_with_replicates
from igmstan.inference.design_effect import as_separate_groups, design_effect_for
from igmstan.inference.draw_summaries import describe_draws, marginal_modes
from igmstan.inference.nuts import Diagnostics, Request
from igmstan.inference.population import Population, PopulationPrior, make_design
from igmstan.inference.samplers import sample_population
from igmstan.inference.two_parameter.importance import draw_population
from igmstan.inference.two_parameter.integrated import Likelihood, conditions_with_missed_modes
from igmstan.models.model import Model, TwoParameterModel
from igmstan.options import (
    DEFAULT_EPSILON,
    DEFAULT_LEVEL,
    check_choice,
    check_number,
    refuse_unused,
)
from igmstan.selections.data import Selections
from igmstan.selections.reading.read import Data, as_selections
from .estimator import MISFIT_LEVEL, Estimator, announced, identification_caveats, misfit_caveat

_MOST_CONDITIONS = 10_000
_CHECK_DRAWS = 400
_REPLACED = (
    "In their place are draws by importance sampling of the population, with each condition "
    "integrated out by quadrature."
)


def fit_hierarchical(
    data: Data,
    n: ArrayLike | None = None,
    *,
    moderators: str | Sequence[str] = (),
    factors: str | Sequence[str] = (),
    moderated: str | Sequence[str] = ("a", "c"),
    sigma_scale: float = 1.0,
    factor_scale: float = 1.0,
    numeric_scale: float = 0.5,
    epsilon: float = DEFAULT_EPSILON,
    design_effect: float | None = None,
    level: float = DEFAULT_LEVEL,
    chains: int = 4,
    warmup: int | None = None,
    draws: int | None = None,
    thin: int = 1,
    target_accept: float | None = None,
    seed: int | None = None,
) -> HierarchicalFit:
    """Give each condition its own a and b, drawn from a population.

    Args:
        data, n: two or more conditions, in any form that `fit_bayes` takes.
        moderators: columns that predict logit a and logit c. Text is a factor.
        factors: moderators whose numbers are codes for levels.
        moderated: which of "a" and "c" the moderators predict.
        sigma_scale: the scale of the half-normal prior on the spreads of logit a and logit c.
        factor_scale: the prior SD of the difference between two levels, in logits.
        numeric_scale: the prior SD of the effect of one SD of a numeric moderator, in logits.
        epsilon, design_effect, level, seed: as in `fit_bayes`.
        chains, warmup, draws, thin, target_accept: as in `fit_bayes`. If chains miss a mode, or
            still fail after a rerun, importance sampling replaces them.

    Returns: the population's posterior, with each condition's and any moderators' effects.

    >>> data = igm.load_dataset("simulated_counts")
    >>> fit = igm.fit_hierarchical(data, moderators="content", seed=1)
    >>> fit.contrasts()["estimate"]["content", "abstract", "deontic", "b"].round(1).item()
    -0.2
    """
    estimator = Hierarchical(locals())
    selections = as_selections(data, n, estimator.moderators)
    return announced(estimator.fit(selections, resolve_seed(seed)))


class Hierarchical(Estimator):
    """The estimator of `fit_hierarchical`. `structure` holds the options that define its model."""

    runs_chains = has_draws = True
    program = "hierarchical"

    def __init__(self, options: Mapping[str, Any], model: Model | None = None) -> None:
        super().__init__(options, model)
        self.request, self.moderators = Request.of(options), column_names(options["moderators"])
        factors, moderated = (column_names(options[name]) for name in ("factors", "moderated"))
        if not [check_choice("moderated", name, self.model.parameters) for name in moderated]:
            raise InputError(f"moderated is empty; choose from {listing(self.model.parameters)}.")
        if strays := [name for name in factors if name not in self.moderators]:
            raise InputError(f"factors names {strays[0]!r}, which is not one of the moderators.")
        self.structure: dict[str, Any] = {
            "moderators": self.moderators,
            "factors": factors,
            "moderated": [name for name in self.model.parameters if name in moderated],
        }
        # A wider prior reaches logits at which every probability is an edge.
        for name in ("sigma_scale", "factor_scale", "numeric_scale"):
            self.structure[name] = check_number(name, options[name], 0.001, 10, 1)

    @property
    def parameters(self) -> Sequence[str]:
        model = self.model
        return [*(f"{k}0" for k in model.reported), *(f"sigma_{k}" for k in model.parameters)]

    def refuse_idle_options(self, kinds: Collection[str], *, keeps_fits: bool) -> None:
        if not kinds and len(self.structure["moderated"]) < len(self.model.parameters):
            refuse_unused(fit_hierarchical, "without moderators", moderated=None)
        for kind in ("factor", "numeric"):
            if kind not in kinds:
                scale = {f"{kind}_scale": self.structure[f"{kind}_scale"]}
                refuse_unused(fit_hierarchical, f"without a {kind} moderator", **scale)

    def prior(self, data: Selections) -> PopulationPrior:
        """With the design that the moderators have in these data."""
        options = dict(self.structure)
        scale = options.pop("sigma_scale")
        return PopulationPrior(self.model, make_design(data, **options), scale)

    def fit(self, data: Selections, seed: int) -> HierarchicalFit:
        _check_size(data)
        prior = self.prior(data)
        self.refuse_idle_options(prior.design.kinds, keeps_fits=True)
        self.request.check_memory(len(self.model.parameters) * len(data))
        # Stan sees the rows sorted, so that their order in the file cannot change a single draw.
        order = np.lexsort(np.column_stack([prior.design.matrix(data), data.counts, data.n]).T)
        ordered, request = data[order], self.request
        random = random_stream(seed, "hierarchical", ordered.counts_key)
        effect = design_effect_for(ordered, self.design_effect, self.model)
        run, population, theta = sample_population(prior, ordered, effect, request, random)
        parts: dict[str, Any] = {"data": data, "seed": seed, "notes": tuple(run.notes)}
        parts |= {"diagnostics": run.diagnostics, "versions": run.versions}
        settings = self._settings(data, effect) | self.structure
        sampling = {"method": "nuts", **asdict(run.diagnostics.attempts[-1].sampling)}
        fit = _fit_of(population, theta[:, :, order.argsort()], settings | sampling, **parts)
        estimates = fit.estimates.join(run.convergence)
        fit = replace(fit, estimates=estimates, sampler_statistics=run.sampler_statistics)
        test, complaints = compare_with_replicates(fit, _CHECK_DRAWS), run.complaints

        replaceable = isinstance(self.model, TwoParameterModel)
        if reason := replaceable and (run.lasting_failure or _missed_modes(fit, test)):
            likelihood, shape = Likelihood(ordered, effect), request.shape
            try:
                population, ess = draw_population(likelihood, population, shape, random)
            except AccuracyError as error:
                complaints = [f"{reason} {error} Do not report these numbers."]
                fit = replace(fit, diagnostics=replace(run.diagnostics, converged=False))
            else:
                theta = likelihood.draw_conditions(population, random)[:, :, order.argsort()]
                parts["notes"] += (f"{reason} {_REPLACED}",)
                parts["diagnostics"] = Diagnostics.independent(ess, run.diagnostics.attempts)
                settings |= {"method": "importance", "chains": shape[0], "draws": shape[1]}
                fit, complaints = _fit_of(population, theta, settings, **parts), []
                test = compare_with_replicates(fit, _CHECK_DRAWS)
        caveats = _misfit_caveats(data, test)
        if fit.design_effect_estimated and data.repeated:
            caveats += _shared_people_caveats(self.model, data, effect)
        caveats += identification_caveats(fit.estimates["sd"].to_dict(), prior.sds())
        return replace(fit, warnings=(*complaints, *caveats))


def _fit_of(
    population: Population, theta: Floats, settings: dict[str, Any], **parts: Any
) -> HierarchicalFit:
    named, model = population.named(), population.model
    draws = np.stack(list(named.values()))
    points = dict(zip(named, marginal_modes(draws), strict=True))
    centre = model.derive(np.array([points[f"{name}0"] for name in model.parameters]))
    points |= {f"{name}0": value for name, value in centre.items()}
    # A spread's mode is often zero, and so outside its interval.
    points |= {f"sigma_{k}": np.median(named[f"sigma_{k}"]) for k in model.parameters}
    columns = {"estimate": [*points.values()], **describe_draws(draws, settings["level"])}
    settings = settings | {"estimate": "MAP", "spread_estimate": "median"}
    parts |= {"settings": settings, "estimates": pd.DataFrame(columns, [*named])}
    parts["results"] = {name: settings[name] for name in ("design_effect", "method", "estimate")}
    return HierarchicalFit(model=model, theta=theta, population=population, **parts)


def _missed_modes(fit: HierarchicalFit, test: Comparison) -> str | None:
    some = np.concatenate(fit.theta[:, :: max(fit.replicate_count // _CHECK_DRAWS, 1)])
    likelihood = Likelihood(fit.data, fit.design_effect)
    missed = conditions_with_missed_modes(likelihood, fit.population, some, test.g_squared)
    text = "The chains missed a distant mode in these conditions, which fit badly"
    return f"{text}: {listing(missed)}." if missed else None


def _misfit_caveats(data: Selections, test: Comparison) -> list[str]:
    if test.p_value >= MISFIT_LEVEL:
        return []
    worst = [data.distinct_labels[row] for row in np.argsort(-test.excess)[: min(3, len(data) - 1)]]
    return [misfit_caveat(f"predictive {format_p(test.p_value, '<=')}; worst: {listing(worst)}")]


def _check_size(data: Selections) -> None:
    if len(data) < 2:
        raise InputError(
            "A hierarchical fit needs at least 2 conditions, and the data have 1. Use the bayes "
            "or mle estimator (fit_bayes, fit_mle) for a single condition."
        )
    if len(data) > _MOST_CONDITIONS:
        raise InputError(
            f"The data have {len(data):,} conditions, and a hierarchical fit takes at most "
            f"{_MOST_CONDITIONS:,}. Fit a subset, or each by itself with fit_many."
        )


def _shared_people_caveats(model: Model, data: Selections, effect: float) -> list[str]:
    """Say that a design effect which protects the means has hidden some of the spreads."""
    within = design_effect_for(as_separate_groups(data), None, model)
    if effect < 1.2 * within:
        return []
    return [
        f"People answered in several conditions, which raises the design effect from {within:.3g} "
        f"to {effect:.3g}. The population's means and contrasts need that, but it makes the "
        "conditions look more alike than they are: take the spreads as lower limits."
    ]

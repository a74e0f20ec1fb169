"""`fit_regression`: the one estimator of every formula."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd

from igmstan._support.seeds import resolve_seed
from igmstan._support.text import column_names, format_p, listing
from igmstan.errors import AccuracyError, InputError
from igmstan.fits.regression import RegressionFit
from igmstan.fits.replicates import Comparison, compare_with_replicates
from igmstan.inference.draw_summaries import describe_draws, point_estimates
from igmstan.inference.nuts import Diagnostics, Request
from igmstan.inference.regression.building import make_design
from igmstan.inference.regression.design import spread_name
from igmstan.inference.regression.formula import Formula, FormulaText, parse_formula
from igmstan.inference.regression.population import Population, PopulationPrior
from igmstan.inference.regression.units import Rows, Units
from igmstan.inference.samplers import built
from igmstan.models import DEFAULT_MODEL
from igmstan.models.information_gain import InformationGain
from igmstan.models.model import Model, TwoParameterModel
from igmstan.models.priors import UNIFORM, estimate_kind
from igmstan.options import (
    DEFAULT_EPSILON,
    DEFAULT_LEVEL,
    DEFAULT_LINK,
    Link,
    check_number,
    refuse_unused,
)
from igmstan.selections.data import Selections
from igmstan.selections.reading.read import Data, as_selections
from .estimator import (
    MISFIT_LEVEL,
    WEIGHTED_MODES,
    Estimator,
    announced,
    identification_caveats,
    misfit_caveat,
    modes_caveat,
)
from .routes import CHECK_DRAWS, AnyFormula, ByCondition

SCALES = ("sigma_scale", "factor_scale", "numeric_scale")
# A wider prior reaches logits at which every probability is an edge.
SCALE_RANGE = (0.001, 10)
_NARROWING = 1.2
_NARROWED = (
    "The design effect takes some differences between people for noise, so the spreads over "
    "participants may be too low. Before reporting them, compare a fit with design_effect=1."
)
_SIDE_BY_SIDE = "modes() has them side by side. The intervals span them all, with no right weights."
_REPLACED = "In their place are draws by importance sampling of the population"


def fit_regression(
    data: Data,
    formula: FormulaText,
    *,
    model: str | Model = DEFAULT_MODEL,
    factors: str | Sequence[str] = (),
    sigma_scale: float = 1.0,
    factor_scale: float = 1.0,
    numeric_scale: float = 0.5,
    epsilon: float = DEFAULT_EPSILON,
    link: Link | Literal["free"] = DEFAULT_LINK,
    design_effect: float | None = None,
    level: float = DEFAULT_LEVEL,
    chains: int = 4,
    warmup: int | None = None,
    draws: int | None = None,
    thin: int = 1,
    target_accept: float | None = None,
    seed: int | None = None,
) -> RegressionFit:
    """Let the parameters' logits depend on factors, numbers, and groups such as participants.

    Args:
        data: Selections, a DataFrame or a file.
        formula: such as "age * content + (1 + content | participant) + (1 | item)". For one each,
            give {"a": "1", "c": "age"} or "a ~ 1; c ~ age". Put backticks around odd names.
        factors: predictors whose numbers are codes for levels, as C(column) in the formula says.
        sigma_scale: the scale of the half-normal prior on every spread.
        factor_scale: the prior SD of the difference between two levels, in logits.
        numeric_scale: the prior SD of the effect of one SD of a number, in logits.
        link: as in `fit_bayes`, or "free" to estimate it.
        model, epsilon, design_effect, level, seed: as in `fit_bayes`.
        chains, warmup, draws, thin, target_accept: as in `fit_bayes`.

    Returns: the posterior, with `levels`, `contrasts`, `effects`, `terms` and `hypothesis`.

    >>> data = igm.load_dataset("simulated_within")
    >>> fit = igm.fit_regression(data, "age * content + (1 | participant)", seed=1)
    >>> fit.contrasts("content")["estimate"].round(1).tolist()
    [0.0, -0.1]
    """
    return announced(Regression(locals()).fit(as_selections(data, None), resolve_seed(seed)))


class Regression(Estimator):
    """The estimator of `fit_regression`. `structure` holds the options that define its model."""

    runs_chains = has_draws = True
    program = "regression"
    result: ClassVar[type[RegressionFit]] = RegressionFit

    def __init__(self, options: Mapping[str, Any], model: Model | None = None) -> None:
        self.free_link = isinstance(options["link"], str) and options["link"] == "free"
        super().__init__({**options, "link": DEFAULT_LINK} if self.free_link else options, model)
        if self.free_link and not self.model.link:
            raise InputError(f"The {self.model.title} has no link to estimate.")
        self.request = Request.of(options)
        self.structure: dict[str, Any] = {
            k: check_number(k, options[k], *SCALE_RANGE, 1) for k in SCALES
        }
        self.structure["factors"] = column_names(options["factors"])
        self.formula = self._read_formula(options)
        if strays := [k for k in self.structure["factors"] if k not in self.formula.predictors]:
            raise InputError(f"factors names {strays[0]!r}, which is not one of the moderators.")
        factors = dict.fromkeys([*self.formula.factors, *self.structure["factors"]])
        self.formula = replace(self.formula, factors=tuple(factors))

    def _read_formula(self, options: Mapping[str, Any]) -> Formula:
        return parse_formula(options["formula"], self.model.parameters)

    @property
    def parameters(self) -> Sequence[str]:
        return [*(f"{k}0" for k in self.model.reported), *map(spread_name, self.formula.varying)]

    def prepare(self) -> None:
        super().prepare()
        if isinstance(self.model, InformationGain):
            built(self.model, "hierarchical")

    def refuse_idle_options(self, kinds: Collection[str], *, keeps_fits: bool) -> None:
        idle = {f"{k}_scale": f"a {k} moderator" for k in ("factor", "numeric") if k not in kinds}
        idle |= {} if self.formula.varying else {"sigma_scale": "a grouping term"}
        for name, lacking in idle.items():
            refuse_unused(fit_regression, f"without {lacking}", **{name: self.structure[name]})

    def formula_for(self, data: Selections) -> Formula:
        return self.formula

    def arranged(self, data: Selections) -> Selections:
        """With a condition for each combination of the formula's columns, people aside."""
        data = self.model.observed(data)
        return data.split([name for name in self.formula.columns if not data.names_people(name)])

    def prior(self, data: Selections, formula: Formula | None = None) -> PopulationPrior:
        """With the design that the formula has in arranged data."""
        sigma_scale, *scales = (self.structure[name] for name in SCALES)
        design = make_design(data, formula or self.formula_for(data), *scales)
        return PopulationPrior(self.model, design, sigma_scale, self.free_link)

    def fit(self, data: Selections, seed: int) -> RegressionFit:
        prior = self.prior(data := self.arranged(data))
        self.refuse_idle_options(prior.design.kinds, keeps_fits=True)
        return self.fit_prior(data, prior, seed)

    def fit_prior(self, data: Selections, prior: PopulationPrior, seed: int) -> RegressionFit:
        """Sample, check the chains, and replace them if they failed and that can be done."""
        units, data = Units(data, prior.design.person), replace(data, varying=None)
        rows, request = Rows.of(units, prior.design, self.model.parameters), self.request
        request.check_memory(int(prior.used.sum()) + len(rows.spread_of_effect))
        if self.free_link and len(rows.merged(1)[0]) < 2:
            raise InputError("A free link needs several conditions that the formula tells apart.")
        plain = prior.is_plain(units) and isinstance(self.model, InformationGain)
        sampler = (ByCondition if plain else AnyFormula)(
            data, prior, rows, self.design_effect, seed
        )
        run, population, *_ = sampled = sampler.sample(request)

        settings = self._settings(data, sampler.effect) | self.structure
        settings |= {"link": "free"} if self.free_link else {}
        parts: dict[str, Any] = {"data": data, "seed": seed, "notes": tuple(run.notes)}
        parts["notes"] += (_NARROWED,) * (bool(prior.design.person) and sampler.effect > _NARROWING)
        parts |= {"diagnostics": run.diagnostics, "versions": run.versions}
        sampling = {"method": "nuts", **asdict(run.diagnostics.attempts[-1].sampling)}
        fit = self._fit_of(population, settings | sampling, **parts)
        estimates = fit.estimates.join(run.convergence)
        fit = replace(fit, estimates=estimates, sampler_statistics=run.sampler_statistics)
        test, complaints = compare_with_replicates(fit, CHECK_DRAWS), run.complaints

        if reason := sampler.reason_to_distrust(sampled, fit, test):
            try:
                population, ess = sampler.replacement(sampled, request.shape)
            except AccuracyError as error:
                complaints = [f"{reason} {error} Do not report these numbers."]
                parts["diagnostics"] = replace(run.diagnostics, converged=False)
                fit = replace(fit, diagnostics=parts["diagnostics"])
                if sampled.elsewhere:
                    population = population.beside(sampled.elsewhere)
                    sampling["chains"] = population.shape[0]
                    fit = self._fit_of(population, settings | sampling, **parts)
            else:
                integrated = ", with each condition integrated out by quadrature" * plain
                parts["notes"] += (f"{reason} {_REPLACED}{integrated}.",)
                parts["diagnostics"] = Diagnostics.independent(ess, run.diagnostics.attempts)
                settings |= dict(zip(("chains", "draws"), request.shape, strict=True))
                fit, complaints = (
                    self._fit_of(population, settings | {"method": "importance"}, **parts),
                    [],
                )
                test = compare_with_replicates(fit, CHECK_DRAWS)
        caveats = _misfit_caveats(data, test)
        if sampled.elsewhere or not isinstance(self.model, TwoParameterModel):
            apart = bool(sampled.elsewhere) and not fit.diagnostics.converged
            fit = replace(
                fit, results=fit.results | {"multimodal": apart or fit.modes().shape[1] > 1}
            )
        if not fit.has_several_modes:
            caveats += identification_caveats(fit.estimates["sd"].to_dict(), prior.sds())
        elif fit.diagnostics.converged:
            caveats.append(modes_caveat(WEIGHTED_MODES))
        else:
            complaints = [f"{complaints[0]} {_SIDE_BY_SIDE}"]
            fit = replace(fit, estimates=fit.estimates.assign(estimate=np.nan))
        return replace(fit, warnings=(*complaints, *caveats))

    def _fit_of(
        self, population: Population, settings: dict[str, Any], **parts: Any
    ) -> RegressionFit:
        named, model, design = population.named(), population.model, population.design
        draws = np.stack(list(named.values()))
        points = dict(zip(named, point_estimates(model, draws), strict=True))
        centre = model.derive(np.array([points[f"{name}0"] for name in model.parameters]))
        points |= {f"{name}0": value for name, value in centre.items()}
        # A spread's mode is often zero, and so outside its interval.
        points |= {name: np.median(named[name]) for name in map(spread_name, design.varying)}
        columns = {"estimate": [*points.values()], **describe_draws(draws, settings["level"])}
        formula = "; ".join(f"{name} ~ {design.formula.text(name)}" for name in model.parameters)
        settings = settings | {"formula": formula, "estimate": estimate_kind(model, UNIFORM)}
        settings["spread_estimate"] = "median"
        parts |= {"settings": settings, "estimates": pd.DataFrame(columns, [*named])}
        shown = ("design_effect", "method", "estimate", "formula")
        return self.result(
            model=model, population=population, results={k: settings[k] for k in shown}, **parts
        )


def _misfit_caveats(data: Selections, test: Comparison) -> list[str]:
    if test.p_value >= MISFIT_LEVEL:
        return []
    worst = [data.distinct_labels[row] for row in np.argsort(-test.excess)[: min(3, len(data) - 1)]]
    where = f"; worst: {listing(worst)}" * bool(worst)
    return [
        misfit_caveat(
            f"predictive {format_p(test.p_value, '<=')}{where}", data.patterns is not None
        )
    ]

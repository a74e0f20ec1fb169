"""A formula and its priors in words: as lines to print, and as sentences for a paper."""

from collections.abc import Mapping
from typing import Any

from igmstan.inference.regression.design import Factor
from igmstan.inference.regression.population import LINK_SD, PopulationPrior
from igmstan.models.model import Model, TwoParameterModel
from igmstan.models.priors import shapes_in_words
from .methods import in_words

UNIFORM_PRIOR_ON = "a uniform prior on the admissible region of"


def _own_prior(model: Model, of: str) -> str:
    if stated := shapes_in_words(model):
        return f"independent priors ({stated}) on {of}"
    return (
        f"{UNIFORM_PRIOR_ON if isinstance(model, TwoParameterModel) else 'uniform priors on'} {of}"
    )


def prior_in_words(prior: object, model: Model) -> str:
    """A pooled prior."""
    named = {"uniform": _own_prior(model, f"({', '.join(model.main)})")}
    named |= {"jeffreys": "Jeffreys' prior", "haldane": "Haldane's prior"}
    return named.get(str(prior), f"the priors {prior}")


def _sharing(prior: PopulationPrior) -> dict[str, list[str]]:
    """Each formula, with the parameters that have it."""
    sharing: dict[str, list[str]] = {}
    for name in prior.model.parameters:
        sharing.setdefault(prior.design.formula.text(name), []).append(name)
    return sharing


def _formulas(prior: PopulationPrior) -> list[str]:
    return [f"{in_words(f'logit {k}' for k in v)} ~ {text}" for text, v in _sharing(prior).items()]


def _centres(prior: PopulationPrior) -> str:
    return f"({', '.join(f'{name}0' for name in prior.model.main)})"


def _link_priors(prior: PopulationPrior) -> str:
    intercept, slope = prior.model.link
    return (
        f"intercept ~ Normal({intercept:g}, {LINK_SD[0]:g}) and slope ~ LogNormal(log {slope:g}, "
        f"{LINK_SD[1]:g})"
    )


def _interaction_priors(prior: PopulationPrior) -> list[str]:
    design = prior.design
    sds = {term: design.prior_sd[place.start - 1] for term, place in design.places.items()}
    return [
        f"Normal(0, {sd:.3g}) on each coefficient of {':'.join(k)}"
        for k, sd in sds.items()
        if k[1:]
    ]


def structure_facts(prior: PopulationPrior, settings: Mapping[str, Any]) -> list[str]:
    """The lines that a printed fit has on its formula."""
    design, facts = prior.design, list[str]()
    priors = [f"{shapes_in_words(prior.model) or 'uniform'} on {_centres(prior)}"]
    if design.varying:
        # Fits that were saved in format 1 have the mode.
        facts.append(
            f"Spreads are {settings.get('spread_estimate', 'mode')}s, on the logit scale, with "
            f"half-Normal(0, {prior.sigma_scale:g}) priors."
        )
    for name in design.fixed_names:
        if isinstance(own := design.predictors[name], Factor):
            facts.append(
                f"{name} is a factor: each beta is a level's departure from the mean logit."
            )
            priors.append(f"Normal(0, {settings['factor_scale']:g}) on differences between levels")
        else:
            facts.append(
                f"{name} is numeric: its beta is the change in the logit for one SD ({own.sd:.4g})."
            )
            priors.append(f"Normal(0, {own.prior_sd:g}) on the effect of one SD")
    priors += _interaction_priors(prior)
    link = [f"The link is free: {_link_priors(prior)}."] if prior.free_link else []
    return [
        f"Formula: {'; '.join(_formulas(prior))}",
        f"Priors: {'; '.join(dict.fromkeys(priors))}.",
        *link,
        *facts,
    ]


def structure_methods(prior: PopulationPrior, settings: Mapping[str, Any]) -> list[str]:
    """The same for the methods paragraph."""
    design = prior.design
    regressions = "; ".join(
        f"the logit{'s' * (len(names) > 1)} of {in_words(names)} followed the formula {text}"
        for text, names in _sharing(prior).items()
    )
    sentences = [
        f"In the regression, {regressions}.",
        f"We placed {_own_prior(prior.model, f'the population values {_centres(prior)}')}.",
    ]
    if design.varying:
        sentences.append(
            f"The effects of {in_words(f'each {name}' for name in design.groupings)} were "
            f"independent and normally distributed, with half-Normal(0, {prior.sigma_scale:g}) "
            "priors on their standard deviations."
        )
    # Predictors that were treated alike share a sentence.
    alike: dict[tuple[bool, str], list[str]] = {}
    for name, own in design.predictors.items():
        if isinstance(own, Factor):
            described = f"{name} ({len(own.levels)} levels)"
            on = f"Normal(0, {settings['factor_scale']:g}) prior on differences between levels"
        else:
            described = f"{name} (mean {own.mean:.4g}, SD {own.sd:.4g})"
            on = f"Normal(0, {own.prior_sd:g}) prior on the effect of one SD"
        key = isinstance(own, Factor), f", with a {on}" * (name in design.fixed_names)
        alike.setdefault(key, []).append(described)
    for (factor, on), names in alike.items():
        coding = "coded by orthonormal sum-to-zero contrasts" if factor else "standardised"
        plural, verb = ("s", "were") if names[1:] else ("", "was")
        noun = "factor" if factor else "predictor"
        sentences.append(f"The {noun}{plural} {in_words(names)} {verb} {coding}{on}.")
    if interactions := _interaction_priors(prior):
        sentences.append(f"The prior for interactions was {in_words(interactions)}.")
    link = (
        f"The link's priors were {_link_priors(prior)}.".replace("-", "−")
        if prior.free_link
        else ""
    )
    return [*sentences, link]

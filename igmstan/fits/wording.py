"""A formula and its priors in words: as lines to print, and as sentences for a paper."""

from collections.abc import Mapping
from typing import Any

from igmstan.inference.regression.design import Factor
from igmstan.inference.regression.population import LINK_SD, PopulationPrior
from .posterior import UNIFORM_PRIOR_ON


def _formulas(prior: PopulationPrior) -> list[str]:
    """Parameters with the same formula share a line."""
    sharing: dict[str, list[str]] = {}
    for name in prior.model.parameters:
        sharing.setdefault(prior.design.formula.text(name), []).append(f"logit {name}")
    return [f"{' and '.join(names)} ~ {text}" for text, names in sharing.items()]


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
    design, facts, priors = prior.design, list[str](), [f"uniform on {_centres(prior)}"]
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
    model, design = prior.model, prior.design
    sentences = [
        f"Here {model.glossary}" * bool(model.glossary),
        f"The regression was {' and '.join(_formulas(prior))}, with {UNIFORM_PRIOR_ON} the "
        f"population values {_centres(prior)}.",
    ]
    if design.varying:
        sentences.append(
            f"The effects of each {' and each '.join(design.groupings)} were independent and "
            f"normally distributed, with half-Normal(0, {prior.sigma_scale:g}) priors on their "
            "standard deviations."
        )
    for name, own in design.predictors.items():
        fixed = name in design.fixed_names
        if isinstance(own, Factor):
            coding = f"a factor with {len(own.levels)} levels, coded by orthonormal sum-to-zero contrasts"
            on = f"Normal(0, {settings['factor_scale']:g}) prior on differences between levels"
        else:
            coding, on = "standardised", f"Normal(0, {own.prior_sd:g}) prior on its coefficient"
        sentences.append(f"The predictor {name} was {coding}{f', with a {on}' * fixed}.")
    if interactions := _interaction_priors(prior):
        sentences.append(f"The interactions' priors were {' and '.join(interactions)}.")
    return [*sentences, f"The link's priors were {_link_priors(prior)}." if prior.free_link else ""]

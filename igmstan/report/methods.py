"""A methods paragraph, built from what was really run."""

from igmstan._support.text import count_of
from igmstan.fits.bayes import BayesFit
from igmstan.fits.fit import Fit
from igmstan.fits.hierarchical import HierarchicalFit
from igmstan.fits.mle import MLEFit
from igmstan.fits.posterior import PosteriorFit
from igmstan.inference.moderators import Factor
from igmstan.selections.data import Selections

_UNIFORM = "a uniform prior on the admissible region of"


def methods_paragraph(fit: Fit) -> str:
    """Sentences for a paper's methods section."""
    sentences = [
        "We fitted the information gain model (Oaksford & Chater, 2003; Stringer, Borsboom & "
        f"Wagenmakers, 2011) to {_size(fit.data)}, fixing the "
        f"exception rate at {fit.epsilon:g} and using igmstan {fit.versions['igmstan']}."
    ]
    if len(fit.data) > 1 and not isinstance(fit, HierarchicalFit):
        sentences.append("Counts were summed over the conditions.")
    sentences.append(_dependence(fit))
    if isinstance(fit, MLEFit):
        sentences += _maximum_likelihood(fit)
    if isinstance(fit, BayesFit):
        named = {"uniform": f"{_UNIFORM} (a, b)", "jeffreys": "Jeffreys' prior"}
        sentences.append(f"We used {named.get(str(fit.prior), f'the priors {fit.prior}')}.")
    if isinstance(fit, HierarchicalFit):
        sentences += _hierarchy(fit)
    if isinstance(fit, PosteriorFit):
        sentences += _posterior(fit)
    return " ".join(sentences)


def _size(data: Selections) -> str:
    trials = f", who gave {count_of(data.trials, 'trial')}" if data.repeated else ""
    return f"{count_of(len(data), 'condition')} with {count_of(data.people, 'participant')}{trials}"


def _units(fit: Fit) -> str:
    return "participants" if fit.data.people > 1 else "trials"


def _dependence(fit: Fit) -> str:
    divided = (
        f"the counts and sample sizes were divided by a design effect of {fit.design_effect:.3g}"
    )
    if fit.design_effect_estimated:
        return (
            f"Since {fit.data.what_goes_together} may be correlated, {divided}. It was estimated "
            f"as the largest factor by which the variance of the score, with {_units(fit)} as "
            "the units, exceeded what independent choices would give."
        )
    if fit.design_effect > 1:
        return f"To allow for correlated choices, {divided}, which we set."
    return "Every choice of a card was treated as independent of the others (a design effect of 1)."


def _maximum_likelihood(fit: MLEFit) -> list[str]:
    settings = fit.settings
    kind = {"profile": "profile likelihood", "wald": "Wald", "bootstrap": "percentile bootstrap"}
    sentences = [
        "The likelihood was maximised by Newton's method from the local maxima of a grid with a "
        f"spacing of {settings['grid_resolution']:g}, extended towards the edges. Intervals are "
        f"{100 * settings['level']:g}% {kind[settings['interval']]} intervals."
    ]
    if fit.edge:
        sentences.append(f"The maximum lay on the boundary ({fit.edge}).")
    if settings["bootstrap"]:
        how = f"resampled {_units(fit)}" if fit.design_effect_estimated else "was parametric"
        sentences.append(f"The bootstrap {how}, with {settings['bootstrap']:,} replicates.")
    return sentences


def _hierarchy(fit: HierarchicalFit) -> list[str]:
    settings, design = fit.settings, fit.population.design
    sentences = [
        "Each condition's logit a and logit c, where c = (b − a(1 − ε)) / (1 − a), were normally "
        f"distributed, with {_UNIFORM} the population values (a0, b0) and half-Normal(0, "
        f"{settings['sigma_scale']:g}) priors on both standard deviations."
    ]
    means = " and ".join(f"logit {name}" for name in design.moderated)
    for term in design.terms:
        coding = (
            f"a factor with {len(term.levels)} levels, coded by orthonormal sum-to-zero contrasts, "
            f"with a Normal(0, {settings['factor_scale']:g}) prior on differences between levels"
            if isinstance(term, Factor)
            else f"standardised, with a Normal(0, {term.prior_sd:g}) prior on its coefficient"
        )
        sentences.append(f"The mean of {means} depended on {term.name} ({coding}).")
    return sentences


def _posterior(fit: PosteriorFit) -> list[str]:
    settings, checks = fit.settings, fit.diagnostics
    if fit.method == "importance":
        sentences = [
            "Because NUTS chains failed their checks, the population's posterior was drawn by "
            "adaptive importance sampling, with each condition's parameters integrated out by "
            f"quadrature (effective sample size {checks.ess_bulk:,.0f})."
        ]
    elif fit.method == "exact":
        why = ", because NUTS chains did not reproduce it" if checks.attempts else ""
        sentences = [f"The posterior was computed by adaptive quadrature{why}."]
    else:
        thinning = f", keeping one in {settings['thin']}" if settings["thin"] > 1 else ""
        sentences = [
            f"We ran {count_of(settings['chains'], 'chain')} of Stan's No-U-Turn sampler (CmdStan "
            f"{fit.versions['cmdstan']}; target acceptance {settings['target_accept']:g}), each "
            f"with {settings['warmup']:,} warm-up iterations and {settings['draws']:,} retained "
            f"draws{thinning}. The run had {count_of(checks.divergences, 'divergent transition')}; "
            f"over the reported parameters the largest R-hat was {checks.r_hat:.3f} and the "
            f"smallest bulk and tail effective sample sizes were {checks.ess_bulk:,.0f} and "
            f"{checks.ess_tail:,.0f}."
        ]
        if checks.reruns:
            sentences.append(
                f"It followed {count_of(checks.reruns, 'run')} that failed these checks."
            )
        if not checks.converged:
            sentences.append("The chains did not converge.")
    point = {"MAP": "marginal posterior modes, with b derived from a and c", "median": "medians"}
    medians = isinstance(fit, HierarchicalFit) and fit.spread_estimate == "median"
    spreads = ", and medians for the standard deviations" * medians
    return [
        *sentences,
        f"Estimates are {point[settings['estimate']]}{spreads}; intervals are "
        f"{100 * settings['level']:g}% equal-tailed credible intervals.",
    ]

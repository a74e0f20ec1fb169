"""What a user must know about a fit, in plain words."""

from collections.abc import Mapping

import numpy as np
from scipy.special import expit

from igmstan._support.arrays import Bools, Floats
from igmstan.inference.design_effect import DesignEffect, as_separate_groups, design_effect_for
from igmstan.inference.heterogeneity import heterogeneity_test
from igmstan.models.families import draw_counts, g_squared
from igmstan.selections.data import Selections

MISFIT_LEVEL = 0.01
# A posterior that keeps this share of its prior's SD has learnt little.
_UNINFORMED = 0.7
_CHECK_DRAWS = 400


def pooling_flags(data: Selections, design_effect: float | None) -> list[str]:
    """Say that several conditions were added up. `design_effect` is the user's, if any."""
    if len(data) == 1:
        return []
    test = heterogeneity_test(data, design_effect=design_effect)
    return [
        f"The {len(data):,} conditions were pooled: their counts were added up, as if all shared "
        f"one a and b. {test} If they differ, these intervals are too narrow; "
        "fit_hierarchical allows for that."
    ]


def shared_people_flags(data: Selections, effect: DesignEffect, epsilon: float) -> list[str]:
    """Say that a design effect which protects the means has hidden some of the spreads."""
    if not (effect.estimated and data.repeated):
        return []
    within = design_effect_for(as_separate_groups(data), None, epsilon).value
    if effect.value < 1.2 * within:
        return []
    return [
        f"People answered in several conditions, which raises the design effect from {within:.3g} "
        f"to {effect.value:.3g}. The population's means and contrasts need that, but it makes the "
        "conditions look more alike than they are: take the spreads as lower limits."
    ]


def misfit_flag(evidence: str) -> str:
    """Say that the model cannot produce the data."""
    return (
        f"The model fits these data poorly ({evidence}). The estimates describe the nearest "
        "pattern that the model can produce: compare predictive() with the counts."
    )


def check_draws(total: int) -> np.ndarray:
    """Evenly spaced draws, enough for the check that every Bayesian fit makes."""
    return np.linspace(0, total - 1, min(total, _CHECK_DRAWS)).astype(np.intp)


def predictive_flags(
    data: Selections, log_odds: Floats, design_effect: float, random: np.random.Generator
) -> list[str]:
    """Flag misfit by one predictive p-value over all conditions. `log_odds` is by draw."""
    replicated = draw_counts(data.n, expit(log_odds), design_effect, random)
    excess = g_squared(data.counts, data.n, log_odds) - g_squared(replicated, data.n, log_odds)
    p_value = float((excess.sum(axis=1) <= 0).mean())
    if p_value >= MISFIT_LEVEL:
        return []
    evidence = f"predictive p {f'= {p_value:.3f}' if p_value else f'< {1 / len(excess):.2g}'}"
    if len(data) > 1:
        worst = np.argsort(-excess.mean(axis=0))[: min(3, len(data) - 1)]
        evidence += f"; worst: {', '.join(repr(data.distinct_labels[row]) for row in worst)}"
    return [misfit_flag(evidence)]


def mode_flags(multimodal: bool) -> list[str]:
    """Say that one estimate cannot describe the posterior."""
    if not multimodal:
        return []
    return [
        "The posterior has several modes or a sharply curved ridge, so no single estimate or "
        "interval describes it well. Look at regions() or plots.joint_posterior."
    ]


def is_uninformed(sd: Floats | float, prior_sd: float) -> Bools:
    """Whether a posterior is nearly as wide as its prior."""
    return np.asarray(sd > _UNINFORMED * prior_sd)


def identification_flags(sds: Mapping[str, float], prior_sds: Mapping[str, float]) -> list[str]:
    """Name the parameters that the data say little about."""
    vague = [name for name, sd in prior_sds.items() if is_uninformed(sds[name], sd)]
    if not vague:
        return []
    return [
        f"These data leave {' and '.join(vague)} weakly identified or not identified: the "
        "posterior is nearly as wide as the prior, so the estimate owes much to the prior."
    ]

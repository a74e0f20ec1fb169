"""What a user must know about a fit, in plain words."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from igmstan.inference.design_effect import DesignEffect, as_separate_groups, design_effect_for
from igmstan.inference.heterogeneity import Heterogeneity
from igmstan.models.model import Model
from igmstan.selections.data import Selections

MISFIT_LEVEL = 0.01
# A posterior that keeps this share of its prior's SD has learnt little.
UNINFORMED = 0.7


def pooling_caveats(model: Model, test: Heterogeneity | None) -> list[str]:
    """Say that several conditions were added up, if there is a test of them."""
    if test is None:
        return []
    return [
        f"The {test.df + 1:,} conditions were pooled: their counts were added up, as if all shared "
        f"one {' and '.join(model.main)}. {test} If they differ, these intervals are too narrow; "
        "fit_hierarchical allows for that."
    ]


def shared_people_caveats(model: Model, data: Selections, effect: DesignEffect) -> list[str]:
    """Say that a design effect which protects the means has hidden some of the spreads."""
    if not (effect.estimated and data.repeated):
        return []
    within = design_effect_for(as_separate_groups(data), None, model).value
    if effect.value < 1.2 * within:
        return []
    return [
        f"People answered in several conditions, which raises the design effect from {within:.3g} "
        f"to {effect.value:.3g}. The population's means and contrasts need that, but it makes the "
        "conditions look more alike than they are: take the spreads as lower limits."
    ]


def misfit_caveat(evidence: str) -> str:
    """Say that the model cannot produce the data."""
    return (
        f"The model fits these data poorly ({evidence}). The estimates describe the nearest "
        "pattern that the model can produce: compare predictive() with the counts."
    )


def shape_caveats(row: Mapping[str, Any], names: Sequence[str]) -> list[str]:
    """Say that a pooled row's estimate is on an edge, or is not the only good one."""
    unidentified = [name for name in names if math.isnan(row[name])]
    texts = {
        f"The maximum is on the edge of the parameter space ({row.get('edge')}), so there is no "
        "standard error or Wald interval. Report the profile interval.": row.get("edge"),
        f"On that edge {' and '.join(unidentified)} {'are' if len(unidentified) > 1 else 'is'} "
        "not identified: every value fits equally well, so no estimate is given.": unidentified,
        "The maximum is not unique: a distant point fits equally well. The estimate is one of "
        "them, and the profile intervals span both.": row.get("tied"),
        "The posterior has several modes or a sharply curved ridge, so no single estimate or "
        "interval describes it well. Look at regions() or plots.joint_posterior.": row.get(
            "multimodal"
        ),
    }
    return [text for text, raised in texts.items() if raised]


def identification_caveats(sds: Mapping[Any, float], prior_sds: Mapping[str, float]) -> list[str]:
    """Name the parameters that the data say little about."""
    vague = [name for name, sd in prior_sds.items() if sds[name] > UNINFORMED * sd]
    if not vague:
        return []
    return [
        f"These data leave {' and '.join(vague)} weakly identified or not identified: the "
        "posterior is nearly as wide as the prior, so the estimate owes much to the prior."
    ]

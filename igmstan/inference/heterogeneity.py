"""Do the conditions differ by more than chance? If so, pooling them misleads."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import chdtrc, fdtrc

from igmstan._support.text import format_p
from igmstan.errors import InputError
from igmstan.inference.design_effect import card_effects
from igmstan.options import check_design_effect
from igmstan.selections.cards import CARDS
from igmstan.selections.inputs import Data, as_selections


@dataclass(frozen=True, repr=False)
class Heterogeneity:
    """Pearson's test for each card. `p_value` is the smallest, times four.

    That correction holds however a person's four choices depend on each other.
    """

    p_value: float
    cards: pd.DataFrame

    def __repr__(self) -> str:
        card = str(self.cards["p_value"].idxmin())
        verdict = "they differ" if self.p_value < 0.05 else "no difference was detected"
        return (
            f"Test of heterogeneity between the conditions: {verdict} ({format_p(self.p_value)}; "
            f"largest for {card}, X2 = {self.cards['chi_squared'][card]:.1f} on "
            f"{self.cards['df'][card]:,} df)."
        )


def heterogeneity_test(
    data: Data, n: ArrayLike | None = None, *, design_effect: float | None = None
) -> Heterogeneity:
    """Test whether each card is selected at the same rate in every condition.

    Each statistic is divided by `design_effect`. By default that is 1, unless people answered
    several times: then each card's own is estimated.
    """
    selections, given = as_selections(data, n), check_design_effect(design_effect)
    if len(selections) < 2:
        raise InputError(
            "A test of heterogeneity needs at least 2 conditions, and the data have 1."
        )
    sizes, conditions = selections.n.astype(float), len(selections)
    total = sizes.sum()
    rate = selections.counts.sum(axis=0) / total
    varies = (rate > 0) & (rate < 1)
    spread = np.where(varies, rate * (1 - rate), 1)
    statistic = ((selections.counts - sizes[:, None] * rate) ** 2 / sizes[:, None]).sum(0) / spread
    estimated = given is None and selections.repeated
    effects, effects_df = card_effects(selections) if estimated else (given or 1.0, None)
    statistic /= effects

    # Small conditions spoil the usual χ², so it is scaled to the statistic's exact mean and
    # variance given the margins.
    p_values = np.ones(4)
    if total > 3:
        mean = (conditions - 1) * total / (total - 1)
        unevenness = (total * (1 / sizes).sum() - conditions**2) / (total - 2)
        rarity = (1 / spread - 4) / (total - 2)
        by_rows = (conditions - 1) * (total - conditions) / (total - 1) - unevenness
        variance = 2 * total / (total - 3) * by_rows * ((total - 2) / (total - 1) - rarity)
        variance += total**2 / (total - 1) * unevenness * rarity
        testable = varies & (variance > 1e-9 * mean)
        scale = np.where(testable, variance, 1) / (2 * mean)
        tail = (
            chdtrc(mean / scale, statistic / scale)
            if effects_df is None
            else fdtrc(mean / scale, effects_df, statistic / mean)
        )
        p_values = np.where(testable, tail, 1)
    cards = pd.DataFrame(
        {"chi_squared": statistic, "df": conditions - 1, "p_value": p_values},
        index=pd.Index(CARDS, name="card"),
    )
    return Heterogeneity(min(4 * float(p_values.min()), 1), cards)

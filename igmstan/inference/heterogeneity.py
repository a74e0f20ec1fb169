"""Do the conditions differ by more than chance? If so, pooling them misleads.

Pearson's X² of a card's table of r conditions by (selected, not) is far from χ² when conditions are
small. Given the margins, with N trials, sizes n and the overall rate p, it has exactly

    mean      (r − 1) N / (N − 1)
    variance  2N / (N − 3) × (v − s)(m − t) + N² / (N − 1) × s t,  where
    v = (r − 1)(N − r) / (N − 1)     m = (N − 2) / (N − 1)
    s = (N Σ 1/n − r²) / (N − 2)     t = (1 / (p (1 − p)) − 4) / (N − 2)

s is 0 for equal sizes, and t for p = ½. X² is taken as scale × χ², with the scale and the df that
match those moments. Once it is divided by an estimated design effect, F replaces χ².
"""

from dataclasses import dataclass
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import chdtrc, fdtrc

from igmstan._support.arrays import ArrayLike, Floats, Ints
from igmstan._support.text import format_p
from igmstan.errors import InputError
from igmstan.options import check_design_effect
from igmstan.selections.cards import CARDS, CARDS_IN_PATTERN
from igmstan.selections.data import PatternCounts, Selections
from igmstan.selections.reading.read import Data, as_selections
from .design_effect import as_separate_groups, card_effects, pattern_effect

# Single patterns are too rare to test, so a model of them adds how often each two cards agree.
_FEATURES = dict(zip(CARDS, CARDS_IN_PATTERN.T, strict=True))
_FEATURES |= {
    f"{one} agreeing with {other}": 1 - (_FEATURES[one] ^ _FEATURES[other])
    for one, other in combinations(CARDS, 2)
}


@dataclass(frozen=True, repr=False)
class Heterogeneity:
    """Pearson's test for each card. `p_value` is the smallest, times their number.

    That correction holds however a person's four choices depend on each other.
    """

    cells: tuple[str, ...]
    chi_squared: Floats
    df: int
    p_values: Floats

    @property
    def p_value(self) -> float:
        return min(len(self.cells) * float(self.p_values.min()), 1)

    @property
    def cards(self) -> pd.DataFrame:
        """A row for each card."""
        columns = {"chi_squared": self.chi_squared, "df": self.df, "p_value": self.p_values}
        return pd.DataFrame(columns, index=pd.Index(self.cells, name="card"))

    def __repr__(self) -> str:
        worst = self.p_values.argmin()
        verdict = "they differ" if self.p_value < 0.05 else "no difference was detected"
        return (
            f"Test of heterogeneity between the conditions: {verdict} ({format_p(self.p_value)}; "
            f"largest for {self.cells[worst]}, X2 = {self.chi_squared[worst]:.1f} on "
            f"{self.df:,} df)."
        )


def heterogeneity_test(
    data: Data, n: ArrayLike | None = None, *, design_effect: float | None = None
) -> Heterogeneity:
    """Test whether each card is selected at the same rate in every condition.

    Args:
        data, n: two or more conditions, in any form that `fit_bayes` takes.
        design_effect: divides each statistic. By default it is 1, unless people answered several
            times. Then each card's own is estimated.

    Returns: the overall `p_value`, and the table `cards`.

    >>> igm.heterogeneity_test([[22, 4, 15, 6], [20, 3, 6, 18]], 25).p_value < 0.01
    True
    """
    selections, given = as_selections(data, n), check_design_effect(design_effect)
    if len(selections) < 2:
        raise InputError(
            "A test of heterogeneity needs at least 2 conditions, and the data have 1."
        )
    return heterogeneity_within(selections, np.zeros(1, np.int64), given)[0]


def heterogeneity_within(
    data: Selections, starts: Ints, given: float | None
) -> dict[int, Heterogeneity]:
    """The test of each run of several conditions, by its place in `starts`."""
    counts, cells = data.counts, data.cells
    if of_patterns := isinstance(data, PatternCounts):
        counts, cells = counts @ np.transpose([*_FEATURES.values()]), tuple(_FEATURES)
    add_up, lengths = partial(np.add.reduceat, indices=starts), np.diff(starts, append=len(data))
    sizes, r = data.n[:, None].astype(float), lengths[:, None]
    total = add_up(sizes)
    rate = add_up(counts) / total
    varies = (rate > 0) & (rate < 1)
    spread = np.where(varies, rate * (1 - rate), 1)
    statistic = add_up((counts - sizes * rate.repeat(lengths, axis=0)) ** 2 / sizes) / spread
    effects, effects_df = np.full(rate.shape, given or 1.0), np.full(r.shape, np.nan)
    several = np.flatnonzero(lengths > 1).tolist()
    for run in several if given is None and data.repeated else ():
        if (part := data[starts[run] : starts[run] + lengths[run]]).repeated:
            if of_patterns:
                effects[run] = pattern_effect(as_separate_groups(part).participants, False)
            else:
                effects[run], effects_df[run] = card_effects(part)
    statistic /= effects

    with np.errstate(divide="ignore", invalid="ignore"):
        mean = (r - 1) * total / (total - 1)
        s, t = (total * add_up(1 / sizes) - r**2) / (total - 2), (1 / spread - 4) / (total - 2)
        v, m = (r - 1) * (total - r) / (total - 1), (total - 2) / (total - 1)
        variance = 2 * total / (total - 3) * (v - s) * (m - t) + total**2 / (total - 1) * s * t
        scale = variance / (2 * mean)
        by_f = fdtrc(mean / scale, effects_df, statistic / mean)
        tail = np.where(np.isnan(effects_df), chdtrc(mean / scale, statistic / scale), by_f)
    p_values = np.where(varies & (total > 3) & (variance > 1e-9 * mean), tail, 1)
    return {
        run: Heterogeneity(cells, statistic[run], int(lengths[run]) - 1, p_values[run])
        for run in several
    }

"""Can the fitted model produce data like these?"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from igmstan._support.text import format_p
from igmstan.fits.fit import Fit
from igmstan.fits.replicates import compare_with_replicates
from igmstan.inference.heterogeneity import Heterogeneity, heterogeneity_within
from .independence import CANNOT_BE_TESTED, Independence, independence_test

_ALPHA = 0.05
# For each cell: enough for a two-sided p-value below _ALPHA over their number.
_FEWEST_REPLICATES = 50
_TIED_COUNTS, _TIED_SHARES = 0.01, 1e-6


@dataclass(frozen=True, repr=False)
class Checks:
    """Predictive p-values, and the tests of the model's assumptions.

    Attributes:
        p_value: of G² summed over the conditions. For the maximum likelihood fit of one condition
            it is the fit's own. For pooled conditions it is twice the smaller of the totals' and
            of `heterogeneity`'s.
        cards: each card's, or pattern's, observed and predicted share of all trials, with a
            two-sided p-value.
        conditions: each one's mean G² and p-value, worst first. `adjusted_p_value` compares it
            with the worst of all replicated conditions, which allows for their number.
        heterogeneity: when a fit pooled several conditions.
        independence: when the data have trials or patterns.
    """

    p_value: float
    cards: pd.DataFrame
    conditions: pd.DataFrame
    heterogeneity: Heterogeneity | None
    independence: Independence | None

    @property
    def misfitting(self) -> list[str]:
        """The conditions whose adjusted p-value is below 0.05, worst first."""
        return list(self.conditions.index[self.conditions["adjusted_p_value"] < _ALPHA])

    def findings(self) -> list[str]:
        """The results in words."""
        verdict = "does not reproduce" if self.p_value < _ALPHA else "is consistent with"
        lines = [f"Overall the model {verdict} the counts ({format_p(self.p_value)})."]
        kind = "pattern " * (self.cards.index.name == "pattern")
        for card, row in self.cards[self.cards["p_value"] < _ALPHA / len(self.cards)].iterrows():
            lines.append(
                f"It predicts {row['predicted']:.3f} for {kind}{card}, against "
                f"{row['observed']:.3f} observed ({format_p(row['p_value'])})."
            )
        if len(self.conditions) > 1:
            worst = ", ".join(map(repr, self.conditions.index[: max(len(self.misfitting), 3)][:10]))
            lines.append(
                f"{len(self.misfitting)} of {len(self.conditions):,} conditions fit poorly, "
                f"allowing for their number. The worst are {worst}."
            )
        if self.heterogeneity:
            lines.append(repr(self.heterogeneity))
        if self.cards.index.name == "card":
            lines.append(repr(self.independence) if self.independence else CANNOT_BE_TESTED)
        return lines

    def __repr__(self) -> str:
        return "\n".join(self.findings())


def check_fit(fit: Fit) -> Checks:
    """Compare a fit's replicates with its data, and test the assumptions that the data allow.

    Args:
        fit: from any estimator.

    Returns: the p-values, which print as findings in words.

    >>> igm.check_fit(igm.fit_mle([754, 137, 522, 215], 845, seed=1)).findings()[0]
    'Overall the model is consistent with the counts (p = 0.117).'
    """
    data = fit.data
    size = max(fit.replicate_count, _FEWEST_REPLICATES * max(len(data.cells), 4))
    test = compare_with_replicates(fit, size)
    seen = data.counts.sum(axis=0) / max(data.trials, 1)
    lower, upper = np.quantile(test.shares, [0.025, 0.975], axis=0)
    # A maximum may match a cell exactly. Its replicates then differ only by the search's error.
    tie = max(_TIED_COUNTS / max(data.trials, 1), _TIED_SHARES)
    beyond = np.minimum((test.shares >= seen - tie).sum(0), (test.shares <= seen + tie).sum(0))
    cards = pd.DataFrame(
        {"observed": seen, "predicted": test.shares.mean(axis=0), "lower": lower, "upper": upper},
        index=pd.Index(data.cells, name=data.cell_kind),
    ).assign(p_value=np.minimum(2 * (beyond + 1) / (size + 1), 1))
    conditions = pd.DataFrame(
        {"g_squared": test.g_squared, "p_value": test.each, "adjusted_p_value": test.adjusted},
        index=pd.Index(data.distinct_labels, name="condition"),
    )
    p_value, own, heterogeneity = test.p_value, fit.own_p_value, None
    if fit.pools:
        # Pooling claims two things: that the totals fit, and that the conditions are alike.
        given = None if fit.design_effect_estimated else fit.design_effect
        heterogeneity = heterogeneity_within(data, np.zeros(1, np.int64), given)[0]
        if own is None:
            totals = replace(fit, data=data.pooled())
            own = compare_with_replicates(totals, totals.replicate_count).p_value
        p_value = min(2 * own, 2 * heterogeneity.p_value, 1)
    elif own is not None:
        p_value = conditions["p_value"] = conditions["adjusted_p_value"] = own
    shuffles = int(np.clip(20_000_000 // len(data), 200, 2000))
    independence = None
    if data.patterns is not None and not fit.model.family.multinomial:
        independence = independence_test(data, permutations=shuffles, seed=fit.seed)
    worst_first = conditions.sort_values("g_squared", ascending=False)
    return Checks(p_value, cards, worst_first, heterogeneity, independence)

"""Can the fitted model produce data like these?"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from igmstan.arrays import Floats
from igmstan.checks.independence import CANNOT_BE_TESTED, Independence, independence_test
from igmstan.fits.fit import Fit
from igmstan.formatting import format_p
from igmstan.heterogeneity import Heterogeneity, heterogeneity_test
from igmstan.likelihood import g_squared
from igmstan.parameters import CARDS

_ALPHA = 0.05


@dataclass(frozen=True, repr=False)
class Checks:
    """Predictive p-values, and the tests of the model's assumptions.

    Attributes:
        p_value: of G² summed over the conditions.
        cards: each card's observed and predicted share of all people, with a two-sided p-value.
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
        lines = [f"Overall the model {verdict} the counts (predictive {format_p(self.p_value)})."]
        for card, row in self.cards[self.cards["p_value"] < _ALPHA / len(CARDS)].iterrows():
            lines.append(
                f"It predicts {row['predicted']:.3f} for {card}, against {row['observed']:.3f} "
                f"observed ({format_p(row['p_value'])})."
            )
        if len(self.conditions) > 1:
            worst = ", ".join(map(repr, self.conditions.index[: max(len(self.misfitting), 3)][:10]))
            lines.append(
                f"{len(self.misfitting)} of {len(self.conditions):,} conditions fit poorly, "
                f"allowing for their number. The worst are {worst}."
            )
        if self.heterogeneity:
            lines.append(repr(self.heterogeneity))
        return [*lines, repr(self.independence) if self.independence else CANNOT_BE_TESTED]

    def __repr__(self) -> str:
        return "\n".join(self.findings())


def check_fit(fit: Fit) -> Checks:
    """Compare a fit's replicates with its data, and test the assumptions that the data allow."""
    data = fit.data
    replicated = fit.predictive().values
    observed = g_squared(data.counts, data.n, fit.log_odds)
    expected = g_squared(replicated, data.n, fit.log_odds)

    shares, seen = replicated.sum(axis=1) / data.n.sum(), data.counts.sum(axis=0) / data.n.sum()
    lower, upper = np.quantile(shares, [0.025, 0.975], axis=0)
    one_sided = np.minimum(_as_large(shares, seen), _as_large(-shares, -seen))
    cards = pd.DataFrame(
        {
            "observed": seen,
            "predicted": shares.mean(axis=0),
            "lower": lower,
            "upper": upper,
            "p_value": np.minimum(2 * one_sided, 1),
        },
        index=pd.Index(CARDS, name="card"),
    )
    conditions = pd.DataFrame(
        {
            "g_squared": observed.mean(axis=0),
            "p_value": _as_large(expected, observed),
            "adjusted_p_value": _as_large(expected.max(axis=1, keepdims=True), observed),
        },
        index=pd.Index(data.distinct_labels, name="condition"),
    )
    pooled = len(data) > 1 and fit.log_odds.shape[1] == 1
    return Checks(
        p_value=float(_as_large(expected.sum(axis=1), observed.sum(axis=1))),
        cards=cards,
        conditions=conditions.sort_values("g_squared", ascending=False),
        heterogeneity=heterogeneity_test(data) if pooled else None,
        independence=None if data.patterns is None else independence_test(data, seed=fit.seed),
    )


def _as_large(replicated: Floats, observed: Floats) -> Floats:
    """The share of draws that are at least as large. The data count as one, so it is never 0."""
    share: Floats = ((replicated >= observed - 1e-9).sum(axis=0) + 1) / (len(replicated) + 1)
    return share

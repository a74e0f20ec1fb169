"""Can the fitted model produce data like these?"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from igmstan._support.arrays import Floats, Ints
from igmstan._support.seeds import random_stream
from igmstan._support.text import format_p
from igmstan.checks.independence import CANNOT_BE_TESTED, Independence, independence_test
from igmstan.estimators.many import many_maxima
from igmstan.fits.fit import Fit
from igmstan.fits.mle import MLEFit
from igmstan.inference.heterogeneity import Heterogeneity, heterogeneity_test
from igmstan.models.families import draw_counts, g_squared
from igmstan.models.spline import table_for
from igmstan.selections.cards import CARDS

_ALPHA = 0.05


@dataclass(frozen=True, repr=False)
class Checks:
    """Predictive p-values, and the tests of the model's assumptions.

    Attributes:
        p_value: of G² summed over the conditions. For the maximum likelihood fit of one condition
            it is the fit's own. For pooled conditions it is twice the smaller of the totals' and
            of `heterogeneity`'s.
        cards: each card's observed and predicted share of all trials, with a two-sided p-value.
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
    # A maximum was chosen to suit the data, so each replicate is compared with its own.
    own_log_odds = _refitted(fit, replicated) if isinstance(fit, MLEFit) else fit.log_odds
    observed = g_squared(data.counts, data.n, fit.log_odds) / fit.design_effect
    expected = g_squared(replicated, data.n, own_log_odds) / fit.design_effect

    shares, seen = replicated.sum(axis=1) / data.n.sum(), data.counts.sum(axis=0) / data.n.sum()
    if isinstance(fit, MLEFit):
        shares += (expit(fit.log_odds) - expit(own_log_odds))[:, 0]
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
    p_value, heterogeneity = float(_as_large(expected.sum(axis=1), observed.sum(axis=1))), None
    if isinstance(fit, MLEFit) and len(data) == 1:
        p_value = conditions["p_value"] = conditions["adjusted_p_value"] = fit.best_p_value
    elif len(data) > 1 and fit.log_odds.shape[1] == 1:
        # Pooling claims two things: that the totals fit, and that the conditions are alike.
        given = None if fit.design_effect_estimated else fit.design_effect
        heterogeneity = heterogeneity_test(data, design_effect=given)
        p_value = min(2 * _totals_p_value(fit), 2 * heterogeneity.p_value, 1)
    return Checks(
        p_value=p_value,
        cards=cards,
        conditions=conditions.sort_values("g_squared", ascending=False),
        heterogeneity=heterogeneity,
        independence=None if data.patterns is None else independence_test(data, seed=fit.seed),
    )


def _totals_p_value(fit: Fit) -> float:
    if isinstance(fit, MLEFit):
        return fit.best_p_value
    totals = fit.data.pooled()
    random = random_stream(fit.seed, "totals", totals.counts_key)
    replicated = draw_counts(totals.n, expit(fit.log_odds), fit.design_effect, random)
    observed, expected = (g_squared(k, totals.n, fit.log_odds) for k in (totals.counts, replicated))
    return float(_as_large(expected, observed)[0])


def _refitted(fit: MLEFit, replicated: Ints) -> Floats:
    """The log odds at each replicate's maximum, by replicate, a single condition and card."""
    totals, resolution = replicated.sum(axis=1), fit.settings["grid_resolution"]
    maxima = many_maxima(
        totals, np.full(len(totals), fit.data.trials), fit.epsilon, resolution, None
    )
    return table_for(fit.epsilon).log_odds(maxima["logit_a"], maxima["logit_c"])[:, None]


def _as_large(replicated: Floats, observed: Floats) -> Floats:
    """The share of draws that are at least as large. The data count as one, so it is never 0."""
    share: Floats = ((replicated >= observed - 1e-9).sum(axis=0) + 1) / (len(replicated) + 1)
    return share

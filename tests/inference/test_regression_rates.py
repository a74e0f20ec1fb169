"""False positives in within-participant studies whose people and cards break the model.

With IGMSTAN_TEST_STUDIES=200, `pytest -m slow -rP` on this file prints the figures of the manual.
"""

import numpy as np
import pandas as pd
import pytest
from helpers import BITS, STUDIES, simulate_experiment

import igmstan as igm
from igmstan.estimators.choice import make_estimator
from igmstan.inference.regression.dependence import regression_design_effect

FORMULA = "group * content + (1 | participant)"
# Invented: p and not-p are seldom chosen together, and not-p goes with not-q.
ODDS = np.exp(2.2 * BITS[:, 1] * BITS[:, 3] - 1.5 * BITS[:, 0] * BITS[:, 1])


def design_effect(table, formula=FORMULA):
    estimator = make_estimator("regression", {"formula": formula})
    data = estimator.arranged(igm.read_selections(table))
    return regression_design_effect(data, estimator.prior(data).design, None, estimator.model)


def test_the_design_effect_covers_only_what_the_participant_effect_leaves():
    random = np.random.default_rng(1)
    plain = simulate_experiment(400, 8, random, (1, 1.2))
    assert design_effect(plain) < 1.15 and design_effect(plain, "group * content") > 2.5
    # Neither a number that tells people apart nor an effect on c alone stands in for that effect.
    aged = plain.assign(age=plain.index // 8)
    assert min(design_effect(aged, k) for k in ("age", "a ~ age; c ~ (1 | participant)")) > 2.5
    # Counting each trial twice doubles the variance of every sum.
    assert design_effect(plain.loc[plain.index.repeat(2)]) > 1.8
    assert 1.2 < design_effect(simulate_experiment(400, 8, random, odds=ODDS)) < 1.6
    sloped = simulate_experiment(400, 16, random, slopes=1.2)
    assert (
        design_effect(sloped, "content + (content | participant)")
        < 1.15
        < 1.8
        < design_effect(sloped)
    )


def test_a_slope_is_found_in_one_group_in_one_contrast_and_under_any_name():
    random = np.random.default_rng(1)
    sloped, plain = (simulate_experiment(n, 16, random, slopes=s) for n, s in ((60, 1.5), (240, 0)))
    alone = design_effect(sloped, "content + (1 | participant)")
    renamed = sloped.rename(columns={"participant": "kid"})
    assert design_effect(renamed, "content + (1 | kid)") == alone > 3
    others = plain.assign(participant="other " + plain["participant"], group="middle")
    assert design_effect(pd.concat([sloped.assign(group="adult"), others])) > 0.7 * alone
    # The same people answer six more kinds of rule, on which they do not differ.
    more = simulate_experiment(60, 48, random, (0, 0))
    more["content"] = "kind " + (more.index % 6).astype(str)
    assert design_effect(pd.concat([sloped, more]), "content + (1 | participant)") > 0.7 * alone


@pytest.mark.slow
@pytest.mark.parametrize(("people", "sigmas", "slopes"), [(30, (0.5, 0.8), 0), (30, (1, 1.2), 0.7)])
def test_null_effects_are_seldom_excluded(people, sigmas, slopes):
    random, excluded, converged = np.random.default_rng(1), [], []
    estimator = make_estimator("regression", {"formula": FORMULA, "chains": 2})
    for seed in range(STUDIES):
        table = simulate_experiment(people, 8, random, sigmas, slopes, ODDS)
        fit = estimator.fit(igm.read_selections(table), seed)
        cells = ["group=old", "content=deontic", "group=old:content=deontic"]
        rows = [fit.summary().loc[[f"beta_{k}[{cell}]" for cell in cells]] for k in "ac"]
        rows += [fit.contrasts().xs(k, level="parameter") for k in "b"]
        excluded.append(np.hstack([(own["lower"] > 0) | (own["upper"] < 0) for own in rows]))
        converged.append(
            [
                fit.diagnostics.converged,
                fit.diagnostics.reruns,
                fit.design_effect,
                bool(fit.warnings),
            ]
        )
    rates = np.mean(excluded, axis=0)
    print(
        people,
        sigmas,
        slopes,
        "between, within, interaction for a; for c; b's two:",
        rates.round(3),
    )
    print("converged, reruns, design effect, warned", np.mean(converged, axis=0))
    # One rate of so few studies is too noisy for the limit, which holds for their mean.
    assert rates.mean() <= 0.08 and rates.max() <= 0.08 + 2 * np.sqrt(0.08 / STUDIES)

"""Do groups differ? The four hypotheses, and the posterior of the differences."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from igmstan._support.arrays import Columns, Floats
from igmstan._support.cpus import single_threaded_blas
from igmstan._support.files import current_versions
from igmstan._support.messages import issue_warnings
from igmstan._support.seeds import random_stream, resolve_seed
from igmstan._support.text import count_of, listing
from igmstan.errors import AccuracyError, InputError
from igmstan.estimators.choice import make_estimator
from igmstan.estimators.estimator import MISFIT_LEVEL, misfit_caveat
from igmstan.fits.methods import (
    dependence_methods,
    in_words,
    link_methods,
    misfit_methods,
    model_methods,
    paragraph,
)
from igmstan.fits.wording import prior_in_words, structure_methods
from igmstan.inference.design_effect import design_effect_for, is_estimated
from igmstan.inference.draw_summaries import difference_table
from igmstan.inference.regression.building import levels_of
from igmstan.inference.regression.dependence import regression_design_effect
from igmstan.inference.regression.hypotheses import ratio_from_log
from igmstan.inference.two_parameter.exact import exact_posterior, surface_for, weights_of
from igmstan.inference.two_parameter.quadrature.integrate import integrate, shared_evidence
from igmstan.inference.two_parameter.quadrature.joint import draw_logits
from igmstan.models import DEFAULT_MODEL, resolve_model
from igmstan.models.information_gain import InformationGain
from igmstan.models.model import Model
from igmstan.models.priors import BetaPrior, resolve_prior
from igmstan.options import (
    DEFAULT_EPSILON,
    DEFAULT_LEVEL,
    DEFAULT_LINK,
    Link,
    check_level,
    refuse_unused,
)
from igmstan.selections.reading.read import Data, as_selections

MEANINGS = {
    "same": "no difference",
    "a_differs": "Pr(p) differs, and Pr(q) moves with it",
    "c_differs": "only Pr(q) differs",
    "both_differ": "Pr(p) and Pr(q) differ freely",
}
MAX_GROUPS = 50
_DIFFERENCE_DRAWS = 100_000
_MODERATED = {"a_differs": "a", "c_differs": "c", "both_differ": "ac"}
# These draws only shape the importance sampler's proposal. Fewer often fail R-hat by chance.
_PROPOSAL_DRAWS = 600


def compare_groups(
    data: Data,
    by: str,
    *,
    model: str | Model = DEFAULT_MODEL,
    prior: str | BetaPrior = "uniform",
    sigma_scale: float = 1.0,
    factor_scale: float = 1.0,
    epsilon: float = DEFAULT_EPSILON,
    link: Link = DEFAULT_LINK,
    design_effect: float | None = None,
    seed: int | None = None,
) -> pd.DataFrame:
    """The evidence for each way in which the groups in column `by` could differ.

    With one condition in each group, and nobody in two groups, the answer is exact. Otherwise the
    group is a moderator in the formula that `fit_hierarchical` chooses. The result's `attrs` then
    record the `seed` and that `formula`. They always hold `methods` and `warnings`.

    Args:
        data, epsilon, link, seed: as in `fit_bayes`.
        by: the column that names the groups.
        model: only "information_gain", whose hypotheses these are.
        prior: as in `fit_bayes`, for the exact answer.
        sigma_scale, factor_scale: as in `fit_hierarchical`, for any other.
        design_effect: shared by the hypotheses; by default estimated from trials or patterns.

    Returns: A row for each of four hypotheses. `bayes_factor` is against `same`, and
        `posterior_probability` takes them as equally likely beforehand.

    >>> table = igm.compare_groups(igm.load_dataset("simulated_trials"), "condition")
    >>> table["posterior_probability"].idxmax()
    'c_differs'
    """
    groups = _Groups(locals())
    described = str(groups.prior)
    if groups.exact:
        log, error = groups.exact_evidence().T
    else:
        log, error = np.array([groups.hierarchical_evidence(name) for name in MEANINGS]).T
        described = (
            f"hierarchical: uniform (a0, b0), half-Normal(0, {sigma_scale:g}) spreads, "
            f"Normal(0, {factor_scale:g}) differences between logits"
        )
    table = {
        "meaning": list(MEANINGS.values()),
        "log_marginal_likelihood": log,
        "bayes_factor": ratio_from_log(log - log[0]),
        "posterior_probability": softmax(log),
        "numerical_error": error,
        "prior": described,
        "design_effect": groups.design_effect,
    }
    result = pd.DataFrame(table, index=pd.Index(list(MEANINGS), name="hypothesis"))
    how = "adaptive quadrature" if groups.exact else "importance sampling"
    compared = (
        f"We compared four hypotheses about the {len(groups.names)} levels of {groups.by}: that "
        "they shared a and c, that only a differed, that only c differed, and that both differed. "
        f"Marginal likelihoods were computed by {how} and compared by Bayes factors (Kass & "
        "Raftery, 1995) against no difference; posterior probabilities take the hypotheses as "
        "equally likely beforehand."
    )
    withheld = [name for name, value in zip(MEANINGS, log, strict=True) if np.isnan(value)]
    failed = f"No reliable marginal likelihood was obtained for {in_words(withheld)}."
    result.attrs |= groups.record(groups.methods(compared, failed * bool(withheld)))
    if not groups.exact:
        result.attrs |= {"seed": groups.seed, "formula": groups.formula.text("c")}
    return result


def group_differences(
    data: Data,
    by: str,
    *,
    model: str | Model = DEFAULT_MODEL,
    prior: str | BetaPrior = "uniform",
    sigma_scale: float = 1.0,
    factor_scale: float = 1.0,
    epsilon: float = DEFAULT_EPSILON,
    link: Link = DEFAULT_LINK,
    design_effect: float | None = None,
    level: float = DEFAULT_LEVEL,
    seed: int | None = None,
) -> pd.DataFrame:
    """The posterior of each pair of groups' difference in a and in b, when both may differ.

    Args:
        data, by, model, prior, sigma_scale, factor_scale, epsilon, link, design_effect, seed: as in
            `compare_groups`.
        level: the probability of the equal-tailed intervals.

    Returns: A row for each pair and parameter, whose estimate is the median of the draws. `attrs`
        records the `seed`, the `design_effect`, a `methods` paragraph and the `warnings`.

    >>> table = igm.group_differences(igm.load_dataset("simulated_trials"), "condition", seed=1)
    >>> (table["upper"] < 0).tolist()
    [False, True]
    """
    groups, level = _Groups(locals()), check_level(level)
    table: pd.DataFrame
    summarised = (
        f"Differences between the levels of {groups.by} are given as posterior medians with "
        f"{100 * level:g}% equal-tailed credible intervals."
    )
    if groups.exact:
        draws = []
        rows = np.argsort(groups.data.levels(groups.by)[0])
        for row, name in zip(rows, groups.names, strict=True):
            counts, n = groups.data[row].effective(groups.design_effect)
            integral = exact_posterior(groups.model, groups.prior, level, counts, n).integral
            random = random_stream(groups.seed, "group", name)
            logits = draw_logits(integral, _DIFFERENCE_DRAWS, random)
            draws.append([*groups.model.report(logits).values()])
        table = difference_table(groups.model, level, np.array(draws), groups.names)
        groups.exact_rows()
        drawn = (
            f"Each group had its own a and c, whose posterior was computed by adaptive quadrature "
            f"and sampled {_DIFFERENCE_DRAWS:,} times."
        )
        methods = groups.methods(drawn, summarised)
    else:
        fit = groups.fit("both_differ", level=level)
        groups.warn(fit.complaints, fit.warnings[len(fit.complaints) :])
        groups.versions |= fit.versions
        table = fit.contrasts().droplevel("moderator")
        # The fit was handed its design effect, and does not know where that came from.
        settings = fit.settings | {"design_effect_estimated": groups.estimated}
        methods = paragraph([replace(fit, settings=settings).methods(), summarised])
    table.attrs |= groups.record(methods) | {
        "seed": groups.seed,
        "meanings": {**groups.model.meanings},
    }
    return table


class _Groups:
    """A comparison's checked data and options. `names` are in the user's order."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        model, self.by = (
            resolve_model(options["model"], options["epsilon"], options["link"]),
            options["by"],
        )
        if not isinstance(model, InformationGain):
            raise InputError(
                f"This compares the information gain model's a and c. For the {model.title}, give "
                f"fit_regression the formula {self.by!r}, and call its terms() or contrasts()."
            )
        self.model = model
        self.prior, self.seed = resolve_prior(options["prior"]), resolve_seed(options["seed"])
        self.scales = {name: options[name] for name in ("sigma_scale", "factor_scale")}
        data = self.data = as_selections(options["data"], None, [self.by])
        self.names, self.warnings = levels_of(data, self.by), list[str]()
        self.estimated = is_estimated(data, options["design_effect"])
        self.versions = dict(current_versions())
        if not 2 <= len(self.names) <= MAX_GROUPS:
            raise InputError(
                f"Column {self.by!r} has {count_of(len(self.names), 'distinct value')}, and a "
                f"comparison needs from 2 to {MAX_GROUPS} groups."
            )
        cells = len(self.names) == len(data)
        self.exact = cells and not (data.participants and data.participants.cross_conditions)
        if self.exact:
            where = "when each group is one condition: `prior` sets the priors then"
            refuse_unused(compare_groups, where, **self.scales)
            self.design_effect = design_effect_for(data, options["design_effect"], self.model)
            return
        where = (
            "when groups hold several conditions or share people, as `sigma_scale` and "
            "`factor_scale` set the priors then"
        ) + f" (reading the data with by={self.by!r} adds each group's conditions up)" * (not cells)
        refuse_unused(compare_groups, where, prior=str(self.prior))
        estimator = self._estimator({"design_effect": options["design_effect"]})
        self.formula = estimator.formula_for(estimator.arranged(data), fixed=cells)
        self.population = estimator.prior(data, self.formula)
        self.design_effect = regression_design_effect(
            data, self.population.design, estimator.design_effect, self.model
        )

    def warn(self, convergence: Sequence[str], others: Sequence[str]) -> None:
        """Issue warnings, and keep them for the report."""
        self.warnings += [*convergence, *others]
        issue_warnings(convergence, others)

    def methods(self, *own: str) -> str:
        """The paragraph for a paper, around the sentences that say what was computed."""
        if self.exact:
            person = False
            prior = f"We used {prior_in_words(self.prior, self.model)}, with an independent copy"
            priors = [f"{prior} in each group for any parameter that differed."]
        else:
            design = self.population.design
            person = design.person in design.groupings
            priors = structure_methods(self.population, self.scales)
            priors.append(f"A parameter that did not differ had no term for {self.by}.")
        effect = dependence_methods(
            self.data, self.design_effect, estimated=self.estimated, person_effect=person
        )
        model = model_methods(self.model, self.data, self.versions["igmstan"])
        return paragraph(
            [*model, link_methods(self.model), effect, *priors, *own, misfit_methods(self.warnings)]
        )

    def record(self, methods: str) -> dict[str, Any]:
        """A result's `attrs`. They are plain text and numbers, which pandas can copy and save."""
        return {
            "by": self.by,
            "design_effect": self.design_effect,
            "data": self.data.describe(),
            "fingerprint": self.data.fingerprint,
            "methods": methods,
            "notes": list(self.data.notes),
            "warnings": self.warnings,
            "versions": self.versions,
        }

    def _estimator(self, options: dict[str, Any]) -> Any:
        moderator = {"moderators": self.by, "factors": self.by}
        return make_estimator("hierarchical", options | moderator | self.scales, self.model)

    def fit(self, hypothesis: str, **options: Any) -> Any:
        """The hierarchical model, with the group as a moderator of what differs."""
        estimator = self._estimator(options | {"design_effect": self.design_effect})
        moderated = tuple(_MODERATED.get(hypothesis, ""))
        formula = replace(
            self.formula, terms=dict.fromkeys(self.formula.terms, moderated) if moderated else {}
        )
        return estimator.fit_prior(self.data, estimator.prior(self.data, formula), self.seed)

    def hierarchical_evidence(self, hypothesis: str) -> tuple[float, float]:
        """NaN, with a warning, for an estimate that is withheld."""
        if (fit := self.fit(hypothesis, draws=_PROPOSAL_DRAWS)).complaints:
            fit = self.fit(hypothesis)
        self.versions |= fit.versions
        others = fit.warnings[len(fit.complaints) :] if hypothesis == "both_differ" else []
        self.warn([f"{hypothesis}: {text}" for text in fit.complaints], others)
        try:
            return fit.log_marginal_likelihood, fit.numerical_error
        except AccuracyError as error:
            self.warn([f"{hypothesis}: {error}"], [])
            return np.nan, np.nan

    def exact_rows(self) -> Columns:
        """Each group's own fit. A comparison means little if even those cannot produce the data."""
        options = {"method": "exact", "prior": self.prior, "design_effect": self.design_effect}
        estimator = make_estimator("bayes", options, self.model)
        rows: Columns = estimator.solve(estimator.pool(self.data, range(len(self.data))))
        if len(poor := np.sort(self.data.levels(self.by)[0][rows["p_value"] < MISFIT_LEVEL])):
            names = listing([self.names[number] for number in poor], MAX_GROUPS)
            self.warn(
                [],
                [misfit_caveat(f"p < {MISFIT_LEVEL} in {names}", self.data.patterns is not None)],
            )
        return rows

    def exact_evidence(self) -> Floats:
        """Each hypothesis's log marginal likelihood and its error."""
        each, totals = (d.effective(self.design_effect) for d in (self.data, self.data.pooled()))
        surface, family = surface_for(self.model, self.prior), self.model.family
        with single_threaded_blas():
            (same,) = integrate(surface, weights_of(*totals), family.saturated_kernel(*totals))
            shared = [shared_evidence(surface, weights_of(*each), axis) for axis in (1, 0)]
        evidence = np.array([(same.log_total[0], same.error[0]), *shared])
        evidence[:, 0] += family.log_coefficients(*each).sum()
        rows = self.exact_rows()
        apart = rows["log_marginal_likelihood"].sum(), rows["numerical_error"].sum()
        return np.vstack([evidence, apart])

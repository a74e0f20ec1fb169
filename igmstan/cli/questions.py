"""What `igmstan fit` can be asked of a formula's fit, beside its summary."""

from dataclasses import asdict
from typing import Any, NamedTuple

from igmstan._support.messages import issue_warnings
from igmstan._support.text import format_table
from igmstan.errors import AccuracyError, InputError
from igmstan.estimators.estimator import Estimator
from igmstan.estimators.regression import Regression
from igmstan.fits.regression import RegressionFit
from igmstan.inference.regression.restrictions import Restrictions
from igmstan.options import check_choice
from igmstan.selections.data import Selections
from .shared import Given, nested

QUESTIONS = ("conditions", "effects", "terms", "hypothesis")


class Answer(NamedTuple):
    """For JSON, and to print."""

    document: dict[str, Any]
    text: str


def check_questions(asked: Given, fitter: Estimator, data: Selections) -> None:
    """Refuse before the chains run."""
    if not asked:
        return
    if not isinstance(fitter, Regression):
        raise InputError(f"--{next(iter(asked))} needs the hierarchical estimator, or a --formula.")
    prior = fitter.prior(fitter.arranged(data))
    design = prior.design
    if "terms" in asked and not design.terms:
        raise InputError("--terms needs a fixed term, from --formula or --moderators.")
    if "effects" in asked:
        if not design.groupings:
            raise InputError("--effects needs a grouping term, such as (1 | participant).")
        if not (data.names_people(asked["effects"]) and design.person in design.groupings):
            check_choice("--effects", asked["effects"], design.groupings)
    for text in asked.get("hypothesis", ()):
        Restrictions(text, prior)


def answers(asked: Given, fit: RegressionFit) -> dict[str, Answer]:
    """By their names in JSON. Evidence that is withheld is null, with a warning."""
    tables = {"conditions": fit.conditions()} if "conditions" in asked else {}
    tables |= {"effects": fit.effects(asked["effects"])} if "effects" in asked else {}
    found = {k: Answer(nested(v), format_table(v).to_string()) for k, v in tables.items()}
    if "terms" in asked:
        found["terms"] = _terms(fit)
    if each := {text: _hypothesis(fit, text) for text in asked.get("hypothesis", ())}:
        documents = {text: own.document or None for text, own in each.items()}
        found["hypotheses"] = Answer(documents, "\n\n".join(own.text for own in each.values()))
    return found


def _terms(fit: RegressionFit) -> Answer:
    title = "Bayes factors for each term, against the same fit without it"
    try:
        table = fit.terms()
    except AccuracyError as error:
        issue_warnings([str(error)], [])
        return Answer(dict.fromkeys(map(":".join, fit.design.terms)), f"{title}: withheld.")
    formats: Any = {"bayes_factor": "{:.4g}".format, "numerical_error": "{:.1g}".format}
    text = table.to_string(formatters=formats, float_format="{:.3f}".format, na_rep="withheld")
    return Answer(nested(table), f"{title}\n{text}")


def _hypothesis(fit: RegressionFit, text: str) -> Answer:
    try:
        found = fit.hypothesis(text)
    except AccuracyError as error:
        issue_warnings([f"{text}: {error}"], [])
        return Answer({}, f"{text}\nThe Bayes factor is withheld.")
    return Answer({k: v for k, v in asdict(found).items() if k != "text"}, str(found))

"""The term or the hypothesis that a batch tests in each of its fits."""

from collections.abc import Mapping

import numpy as np

from igmstan._support.text import clean_text, listing
from igmstan.errors import InputError
from igmstan.fits.regression import RegressionFit
from igmstan.inference.regression.formula import Formula, Names


def question_of(term: object, hypothesis: object) -> dict[str, str]:
    """The one that was given, if any, by its name."""
    given = {k: v for k, v in {"term": term, "hypothesis": hypothesis}.items() if v is not None}
    if len(given) > 1 or not all(isinstance(text, str) for text in given.values()):
        raise InputError("Give either one `term` or one `hypothesis`, as text.")
    return {name: str(text) for name, text in given.items()}


def term_in(formula: Formula, text: str) -> Names:
    """The fixed term that `text` names. x:y and y:x are one."""
    parts = sorted(clean_text(part.strip(" `")) for part in text.split(":"))
    for term in formula.terms:
        if text == ":".join(term) or parts == sorted(term):
            return term
    names = [":".join(term) for term in formula.terms]
    choices = f"choose from {listing(names)}" if names else "it has none"
    raise InputError(f"term is {text!r}, which is no fixed term of the formula; {choices}.")


def answer(fit: RegressionFit, question: Mapping[str, str]) -> dict[str, float]:
    """The evidence, and the mean width of the intervals at the predictors' levels."""
    if "term" in question:
        term = term_in(fit.design.formula, question["term"])
        factor = fit.term_evidence(term, fit.design.terms[term])
        row = {"log_bayes_factor": factor.log, "numerical_error": factor.numerical_error}
    else:
        found = fit.hypothesis(question["hypothesis"])
        with np.errstate(divide="ignore"):
            row = {"log_bayes_factor": float(np.log(found.bayes_factor))}
        names = ("numerical_error", "prior_probability", "posterior_probability")
        row |= {name: getattr(found, name) for name in names}
    centres = {f"{name}0": name for name in fit.model.main}
    table = fit.levels() if fit.design.terms else fit.summary().loc[[*centres]].rename(centres)
    widths = (table["upper"] - table["lower"]).groupby(level="parameter").mean()
    return row | {f"{name}_width": widths[name] for name in fit.model.main}

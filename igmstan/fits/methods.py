"""The sentences that the methods paragraphs of fits and comparisons share, and their references."""

import re
from collections.abc import Iterable, Sequence

import pandas as pd

from igmstan._support.text import count_of, format_p
from igmstan.models.model import Model
from igmstan.options import DEFAULT_LINK
from igmstan.selections.data import Selections

# By the citation in the text. The details are as in Stringer, Borsboom and Wagenmakers (2011),
# and Klauer's as in the manual of the R package mpt.
_REFERENCES = {
    "Hattori, 1999": "Hattori, M. (1999). The effects of probabilistic information in Wason's "
    "selection task: An analysis of strategy based on the ODS model. Proceedings of the Second "
    "International Conference on Cognitive Science, 16, 623–626.",
    "Kass & Raftery, 1995": "Kass, R. E., & Raftery, A. E. (1995). Bayes factors. Journal of the "
    "American Statistical Association, 90, 773–795.",
    "Klauer, Stahl & Erdfelder, 2007": "Klauer, K. C., Stahl, C., & Erdfelder, E. (2007). The "
    "abstract selection task: New data and an almost comprehensive model. Journal of Experimental "
    "Psychology: Learning, Memory, and Cognition, 33, 680–703. doi:10.1037/0278-7393.33.4.680",
    "Oaksford & Chater, 2003": "Oaksford, M., & Chater, N. (2003). Optimal data selection: "
    "Revision, review, and reevaluation. Psychonomic Bulletin & Review, 10, 289–318.",
    "Stringer, Borsboom & Wagenmakers, 2011": "Stringer, S., Borsboom, D., & Wagenmakers, E.-J. "
    "(2011). Bayesian inference for the information gain model. doi:10.3758/s13428-010-0057-5",
    "Wagenmakers, Lodewyckx, Kuriyal & Grasman, 2010": "Wagenmakers, E.-J., Lodewyckx, T., "
    "Kuriyal, H., & Grasman, R. (2010). Bayesian hypothesis testing for psychologists: A tutorial "
    "on the Savage–Dickey method. Cognitive Psychology, 60, 158–189.",
}
# A saved fit keeps the evidence of misfit only in this warning.
_MISFIT = re.compile(r"The model fits these data poorly \((.*)\)\. The estimates", re.DOTALL)


def references(text: str) -> list[str]:
    """The works that a text cites."""
    return [entry for citation, entry in _REFERENCES.items() if citation in text]


def paragraph(sentences: Iterable[str]) -> str:
    return " ".join(filter(None, sentences))


def in_words(items: Iterable[str]) -> str:
    """As in "a, b and c"."""
    *first, last = [*items] or [""]
    return f"{', '.join(first)} and {last}" if first else last


def model_methods(model: Model, data: Selections, version: str) -> list[str]:
    """What was fitted to what."""
    trials = f", who gave {count_of(data.trials, 'trial')}" * data.repeated
    epsilon = model.settings.get("epsilon")
    fixed = model.fixed if epsilon is None else f"epsilon at {epsilon:g}"
    return [
        f"We fitted the {model.title}{f' ({model.citation})' * bool(model.citation)} to "
        f"{count_of(len(data), 'condition')} with {count_of(data.people, 'participant')}{trials}, "
        f"using igmstan {version}.",
        f"In this model {model.glossary[:1].lower()}{model.glossary[1:]}" * bool(model.glossary),
        f"We fixed {fixed}." * bool(fixed),
    ]


def link_methods(
    model: Model, estimates: pd.DataFrame | None = None, level: float | None = None
) -> str:
    """`estimates` has the rows of a free link's intercept and slope, with intervals at `level`."""
    if not model.link:
        return ""

    def number(value: float, form: str = "g") -> str:
        return format(value, form).replace("-", "−")

    link = (
        "A logistic link turned each card's share of the expected information gain into its "
        "probability of selection; its intercept and slope were"
    )
    source = "Hattori, 1999, as cited in Oaksford & Chater, 2003"
    published, own = (" and ".join(map(number, pair)) for pair in (DEFAULT_LINK, model.link))
    instead = f"in place of the published {published} ({source})"
    if estimates is not None and level:
        intercept, slope = (
            "{} [{}, {}]".format(*(number(value, ".2f") for value in row))
            for row in estimates[["estimate", "lower", "upper"]].to_numpy()
        )
        found = f"{intercept} and {slope} ({100 * level:g}% intervals)"
        return f"{link} estimated from the data, as {found}, {instead}."
    if tuple(model.link) == DEFAULT_LINK:
        return f"{link} fixed at the published values, {published} ({source})."
    return f"{link} fixed at {own}, {instead}."


def pooling_methods(heterogeneity_p_value: float | None) -> str:
    summed = "Counts were summed over the conditions"
    if heterogeneity_p_value is None or not heterogeneity_p_value < 0.05:
        return f"{summed}."
    return (
        f"{summed}, although these differed (test of heterogeneity, "
        f"{format_p(heterogeneity_p_value)}), so the intervals understate the uncertainty."
    )


def independent_units(data: Selections) -> str:
    return "participants" if data.people > 1 else "trials"


def dependence_methods(
    data: Selections, design_effect: float, *, estimated: bool, person_effect: bool
) -> str:
    """With a participant effect in the model, the design effect covers only what that leaves."""
    divided = f"the counts and sample sizes were divided by a design effect of {design_effect:.3g}"
    how = "It was estimated as the largest factor by which the variance of the score"
    excess = "exceeded what independent choices would give, and is at least 1."
    unit = "answer" if data.cell_kind == "pattern" else "choice"
    independent = f"{unit} was treated as independent of the others (a design effect of 1)."
    if person_effect:
        modelled = "Dependence among a person's trials was modelled by a participant effect."
        left = "For the dependence that this effect leaves,"
        left += " as among the four choices of a trial," * (unit == "choice")
        if estimated:
            return f"{modelled} {left} {divided}. {how} {excess}"
        if design_effect > 1:
            return f"{modelled} {left} {divided}, which we set."
        return f"{modelled} Given that effect, every {independent}"
    if estimated:
        why = f"Since {data.what_goes_together} may be correlated"
        return f"{why}, {divided}. {how}, with {independent_units(data)} as the units, {excess}"
    if design_effect > 1:
        return f"To allow for correlated choices, {divided}, which we set."
    return f"Every {independent}"


def misfit_methods(warnings: Sequence[str]) -> str:
    """Empty unless a warning says that the model cannot produce the data."""
    found = next(filter(None, map(_MISFIT.match, warnings)), None)
    if found is None:
        return ""
    evidence = re.sub("^G2", "G²", found[1]).replace("p <=", "p ≤", 1)
    evidence = evidence.replace("; worst: ", "; worst in ", 1)
    return (
        f"The model fitted the data poorly ({evidence}), so the results describe the nearest "
        "pattern of selections that it can produce."
    )

"""Which figures suit a fit, as images that need no other file."""

import base64
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import pandas as pd
from matplotlib.axes import Axes

from igmstan import plots
from igmstan.fits.fit import Fit
from igmstan.fits.posterior import PosteriorFit
from igmstan.fits.regression import RegressionFit
from igmstan.inference.regression.design import Factor
from igmstan.models.model import TwoParameterModel
from igmstan.plots.intervals import Members, differences_height, draw_forest
from igmstan.plots.moderators import stands_in_rows
from igmstan.plots.rates import MOST_VIOLINS
from igmstan.plots.style import WIDE, legend_height, rendered, rows_height

# More rows than this go into a figure of a page's height, or are left to the tables.
_MOST_LABELLED, _PAGE = 120, 9.0
_MOST_DIFFERENCES, _MOST_TERMS = 80, 8


class Picture(NamedTuple):
    """`height` and `width` are each panel's, in inches."""

    caption: str
    height: float
    panels: Sequence[Callable[..., Axes]]
    width: float = 5


def images(pictures: Iterable[Picture]) -> list[tuple[str, str]]:
    """Each one's caption, and its PNG in base 64."""
    with warnings.catch_warnings():
        # The tables show in full any label that matplotlib's font cannot.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        return [
            (caption, base64.b64encode(rendered(panels, height, "png", 130, width)).decode())
            for caption, height, panels, width in pictures
        ]


def of_differences(table: pd.DataFrame) -> Iterator[Picture]:
    if len(table) <= _MOST_DIFFERENCES:
        panels = [partial(plots.differences, table)]
        yield Picture("Differences, with their intervals.", differences_height(table), panels, 8)


def of_models(table: pd.DataFrame) -> Iterator[Picture]:
    caption = "The observed proportions over all trials (bars), and each model's (points)."
    height = 4 + legend_height(["Observed", *table.attrs["expected"]])
    yield Picture(caption, height, [partial(plots.patterns, table)], WIDE)


def of_fit(fit: Fit, members: Sequence[Members]) -> Iterator[Picture]:
    """`members` are the rows of a regression's forest plots."""
    yield from _of_predictions(fit)
    if not isinstance(fit, PosteriorFit):
        if isinstance(fit.model, TwoParameterModel):
            caption = (
                "The probability of selecting p and q at each (a, b). The dot is the estimate."
            )
            yield Picture(caption, 3.8, [partial(plots.surface, fit)])
        return
    if isinstance(fit, RegressionFit):
        yield from _of_terms(fit)
        yield from (_forests(fit, each) for each in members)
    names = fit.estimates.index[: len(fit.model.parameters)]
    if len(names) == 2:
        caption = "The joint posterior, with its mean and highest-density regions."
        yield Picture(caption, 4.4, [partial(plots.joint_posterior, fit)])
    panels = [partial(plots.prior_and_posterior, fit, name) for name in names]
    yield Picture("Prior and posterior.", 3 if len(names) <= 2 else 2.2, panels)
    if fit.sampler_statistics:
        panels = [partial(plots.traces, fit, name) for name in names]
        yield Picture("The chains.", 2.4 if len(names) <= 2 else 1.7, panels)


def _of_predictions(fit: Fit) -> Iterator[Picture]:
    factors = fit.design.factor_names if isinstance(fit, RegressionFit) else []
    by = next((k for k in factors if len(fit.grouped(k)[2]) <= MOST_VIOLINS), None)
    seen = "observed selections; with several conditions, each is a dot, around their mean ± 1 SD."
    rates = f"rates {f'by {by}' if by else 'over all trials'} that the fit predicts."
    # A factor that stands for the people is no column of the conditions.
    column = None if by is None or fit.data.names_people(by) else by
    panels = [partial(plots.selections, fit.data, by=column), partial(plots.predictive, fit, by=by)]
    height, kind = 3.8 + legend_height(fit.grouped(by)[2] if by else ()), fit.data.cell_kind
    if kind == "pattern":
        yield Picture(f"The {seen}", height, panels[:1])
        yield Picture(f"The patterns' {rates}", height, panels[1:], WIDE)
    else:
        yield Picture(f"Left: {seen} Right: the {rates}", height, panels)
    if len(fit.data) > 1:
        caption = f"Observed against predicted rates, for every {kind} in every condition."
        yield Picture(caption, 5, [partial(plots.observed_predicted, fit)])


def _of_terms(fit: RegressionFit) -> Iterator[Picture]:
    """A figure for each pair that interacts, and for each predictor that is in none."""
    design = fit.design
    points = {name: [*own.points] for name, own in design.predictors.items()}

    def along_first(name: str) -> tuple[bool, int]:
        return isinstance(design.predictors[name], Factor), -len(points[name])

    pairs = [sorted(term, key=along_first) for term in design.terms if len(term) == 2]
    pairs = [pair for pair in pairs if len(points[pair[1]]) <= MOST_VIOLINS]
    alone = [[name] for name in design.fixed_names if not any(name in pair for pair in pairs)]
    for name, *by in [*pairs, *alone][:_MOST_TERMS]:
        draw, height, shown = plots.curve, 3.8, "Means with pointwise intervals along"
        if isinstance(design.predictors[name], Factor):
            draw, shown = plots.levels, "Estimates and intervals at each level of"
            if stands_in_rows(points[name]):
                height = _height(len(points[name]) * (len(points[by[0]]) if by else 1) + 8)
        height += legend_height(points[by[0]] if by else ())
        panels = [partial(draw, fit, name, *by, parameter=k) for k in fit.model.main]
        yield Picture(f"{shown} {', by '.join([name, *by])}.", height, panels)
    if design.terms:
        yield from of_differences(fit.contrasts())


def _height(rows: int) -> float:
    return rows_height(rows) if rows <= _MOST_LABELLED else _PAGE


def _forests(fit: RegressionFit, members: Members) -> Picture:
    caption = (
        f"Each {members.name}'s estimate and interval. The band is the population's interval, and "
        "any diamond a subgroup's."
    )
    panels = [partial(draw_forest, fit, members, name) for name in fit.model.main]
    return Picture(caption, _height(int(members.of_unit.max()) + 12), panels)

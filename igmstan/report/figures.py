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
from igmstan.plots.intervals import Members, draw_forest
from igmstan.plots.moderators import stands_in_rows
from igmstan.plots.rates import MOST_VIOLINS
from igmstan.plots.style import legend_height, rendered, rows_height

# More rows than this go into a figure of a page's height, or are left to the tables.
_MOST_LABELLED, _PAGE = 120, 9.0
_MOST_DIFFERENCES, _MOST_TERMS = 80, 8


class Picture(NamedTuple):
    """`height` is in inches."""

    caption: str
    height: float
    panels: Sequence[Callable[..., Axes]]


def images(pictures: Iterable[Picture]) -> list[tuple[str, str]]:
    """Each one's caption, and its PNG in base 64."""
    with warnings.catch_warnings():
        # The tables show in full any label that matplotlib's font cannot.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        return [
            (caption, base64.b64encode(rendered(panels, height, "png", 130)).decode())
            for caption, height, panels in pictures
        ]


def of_differences(table: pd.DataFrame) -> Iterator[Picture]:
    if len(table) <= _MOST_DIFFERENCES:
        height = rows_height(3 * len(table) // 2 + 6)
        yield Picture(
            "Differences, with their intervals.", height, [partial(plots.differences, table)]
        )


def of_fit(fit: Fit, members: Sequence[Members]) -> Iterator[Picture]:
    """`members` are the rows of a regression's forest plots."""
    factors = fit.design.factor_names if isinstance(fit, RegressionFit) else []
    by = next((k for k in factors if len(fit.grouped(k)[2]) <= MOST_VIOLINS), None)
    caption = "Left: observed selections; with several conditions, each is a dot, around their "
    caption += f"mean ± 1 SD. Right: the rates {f'by {by}' if by else 'over all trials'} that the "
    # A factor that stands for the people is no column of the conditions.
    column = None if by is None or fit.data.names_people(by) else by
    panels = [partial(plots.selections, fit.data, by=column), partial(plots.predictive, fit, by=by)]
    yield Picture(
        f"{caption}fit predicts.", 3.8 + legend_height(fit.grouped(by)[2] if by else ()), panels
    )
    if len(fit.data) > 1:
        caption = "Observed against predicted rates, for every card in every condition."
        yield Picture(caption, 5, [partial(plots.observed_predicted, fit)])
    if not isinstance(fit, PosteriorFit):
        caption = "The probability of selecting p and q at each (a, b). The dot is the estimate."
        yield Picture(caption, 3.8, [partial(plots.surface, fit)])
        return
    if isinstance(fit, RegressionFit):
        yield from _of_terms(fit)
        yield from (_forests(fit, each) for each in members)
    caption = "The joint posterior, with its mean and highest-density regions."
    yield Picture(caption, 4.4, [partial(plots.joint_posterior, fit)])
    names = fit.estimates.index[:2]
    yield Picture(
        "Prior and posterior.", 3, [partial(plots.prior_and_posterior, fit, k) for k in names]
    )
    if fit.sampler_statistics:
        yield Picture("The chains.", 2.4, [partial(plots.traces, fit, name) for name in names])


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

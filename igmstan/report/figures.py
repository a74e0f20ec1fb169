"""The report's figures, as images that need no other file."""

import base64
import io
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from igmstan import plots
from igmstan.fits.fit import Fit
from igmstan.fits.hierarchical import HierarchicalFit
from igmstan.fits.posterior import PosteriorFit
from igmstan.plots.intervals import rows_height


class Image(NamedTuple):
    caption: str
    png_base64: str


def _image(caption: str, panels: Sequence[Callable[..., Axes]], height: float = 3.8) -> Image:
    figure = Figure((4.8 * len(panels), height), layout="constrained")
    for panel, ax in zip(panels, figure.subplots(1, len(panels), squeeze=False)[0], strict=True):
        panel(ax=ax)
    content = io.BytesIO()
    with warnings.catch_warnings():
        # The tables show in full any label that matplotlib's font cannot.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(content, format="png", dpi=130)
    return Image(caption, base64.b64encode(content.getvalue()).decode())


def report_figures(fit: Fit) -> list[Image]:
    """The figures that suit this kind of fit."""
    hierarchical = fit if isinstance(fit, HierarchicalFit) else None
    factors = hierarchical.population.design.factor_names if hierarchical else []
    images = [
        _image(
            "Left: observed selections; with several conditions, each is a dot, around their mean "
            "± 1 SD. Right: the rates over all trials that the fit predicts.",
            [
                partial(plots.selections, fit.data, by=next(iter(factors), None)),
                partial(plots.predictive, fit),
            ],
        )
    ]
    if not isinstance(fit, PosteriorFit):
        caption = "The probability of selecting p and q at each (a, b). The dot is the estimate."
        return [*images, _image(caption, [partial(plots.surface, fit)])]
    names = list(fit.estimates.index[:2])
    images += [
        _image(
            "The joint posterior, with its mean and highest-density regions.",
            [partial(plots.joint_posterior, fit)],
            4.4,
        ),
        _image(
            "Prior and posterior.", [partial(plots.prior_and_posterior, fit, n) for n in names], 3
        ),
    ]
    if fit.sampler_statistics:
        images.append(_image("The chains.", [partial(plots.traces, fit, n) for n in names], 2.4))
    if hierarchical and hierarchical.population.design.terms:
        contrasts = hierarchical.contrasts()
        height = rows_height(3 * len(contrasts) // 2 + 6)
        images.append(_image("Differences.", [partial(plots.differences, contrasts)], height))
    if hierarchical:
        caption = "Each condition's estimate and interval. The band is the population's interval."
        forests = [partial(plots.forest, fit, name) for name in fit.model.main]
        images.append(_image(caption, forests, rows_height(len(fit.data))))
    return images

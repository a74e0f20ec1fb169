"""Maximum likelihood for any model, a row for each data set."""

import numpy as np
from scipy.special import chdtrc, ndtri

from igmstan._support.arrays import Columns, Counts, Floats
from igmstan.models.information_gain import InformationGain
from igmstan.models.model import Model
from .any_model.maximum import searched_maxima
from .two_parameter.maximum import tabulated_maxima


def many_maxima(
    model: Model,
    resolution: float,
    level: float | None,
    counts: Counts,
    n: Counts,
    near: Floats | None = None,
) -> Columns:
    """With `level` None there are no intervals. Replicates give the logits that they are `near`."""
    if isinstance(model, InformationGain):
        columns = tabulated_maxima(model, resolution, level, counts, n)
    else:
        columns = searched_maxima(model, level, counts, n, near)
    family, top = model.family, columns.pop("_log_kernel")
    flags = {name: columns.pop(name) for name in ("edge", "tied")}
    g_squared = np.maximum(2 * (family.saturated_kernel(counts, n) - top), 0)
    # A maximum on an edge has fewer ways to absorb noise. The cells' own df are a safe bound.
    columns["_unidentified"] = np.any([np.isnan(columns[k]) for k in model.parameters], axis=0)
    regular = (flags["edge"] == "") & ~columns["_unidentified"]
    absorbed = len(model.parameters) * regular * (len(model.parameters) < model.free_cells)
    return columns | {
        "log_likelihood": top + family.log_coefficients(counts, n),
        "g_squared": g_squared,
        "p_value": chdtrc(model.free_cells - absorbed, g_squared),
        **flags,
    }


def wald_interval(estimate: Floats, sd: Floats, level: float) -> tuple[Floats, Floats]:
    """The estimate ± z standard errors, kept within [0, 1]."""
    margin = ndtri((1 + level) / 2) * sd
    return np.maximum(estimate - margin, 0), np.minimum(estimate + margin, 1)

"""Maximum likelihood estimates with their uncertainty, a row for each data set."""

from functools import partial

import numpy as np
from scipy.special import chdtrc, expit, ndtri

from igmstan._support.arrays import Columns, Counts, Floats
from igmstan._support.cpus import in_chunks
from igmstan.models.model import Domain, Model

from .profile import profile_intervals
from .search import EDGES, INTERIOR, expand_log_kernel, find_maxima, inverse_form


def many_maxima(
    model: Model, resolution: float, level: float | None, counts: Counts, n: Counts
) -> Columns:
    """Columns of results, in bounded memory. With `level` None there are no intervals."""
    chunk = min(int(2_000_000 / (1 / resolution + 20 + 5 * model.table.shift) ** 2), 1024)
    return in_chunks(partial(_maxima, model, resolution, level), counts, n, chunk)


def _maxima(
    model: Model, resolution: float, level: float | None, counts: Counts, n: Counts
) -> Columns:
    """On an edge there is no standard error, and a parameter that is not identified is NaN."""
    table, family = model.table, model.family
    maxima = find_maxima(table, counts, n, resolution)
    interior = maxima.edge == INTERIOR
    estimates = np.column_stack(list(model.report(maxima.point).values()))
    estimates[estimates < 1e-40] = 0
    estimates[maxima.edge == 0, 1:] = estimates[maxima.edge == 1, 2] = np.nan

    hessian = expand_log_kernel(table, counts, n, maxima.point).hessian
    slopes = _logit_slopes(maxima.point, table.epsilon)
    variances = np.column_stack([inverse_form(hessian, slope) for slope in slopes])
    logit_sd = np.sqrt(np.where(interior[:, None], variances, np.nan))
    ends = profile_intervals(table, counts, n, maxima, logit_sd, level) if level else None
    columns = Columns()
    for number, name in enumerate(model.reported):
        estimate = columns[name] = estimates[:, number]
        if ends is not None:
            columns[f"{name}_lower"] = np.fmin(ends[:, number, 0], estimate)
            columns[f"{name}_upper"] = np.fmax(ends[:, number, 1], estimate)
        columns[f"{name}_sd"] = logit_sd[:, number] * estimate * (1 - estimate)

    g_squared = np.maximum(2 * (family.saturated_kernel(counts, n) - maxima.log_kernel), 0)
    return columns | {
        "log_likelihood": maxima.log_kernel + family.log_coefficients(counts, n),
        "g_squared": g_squared,
        # A maximum on an edge has fewer ways to absorb noise. The cells' own df are a safe bound.
        "p_value": chdtrc(model.free_cells - len(model.parameters) * interior, g_squared),
        "edge": np.array([*EDGES, ""])[maxima.edge],
        "tied": maxima.tied,
        "_logits": maxima.point,
    }


def _logit_slopes(points: Floats, epsilon: float) -> list[Floats]:
    """The gradients of logit a, logit b and logit c at each (logit a, logit c)."""
    x, y = points.T
    b, not_b = Domain(epsilon).second(x, y)
    of_b = np.column_stack([expit(x) * (expit(-y) - epsilon), expit(y) * expit(-y)])
    of_a, of_c = (np.broadcast_to(unit, points.shape) for unit in np.eye(2))
    return [of_a, of_b * (expit(-x) / (b * not_b))[:, None], of_c]


def wald_interval(estimate: Floats, sd: Floats, level: float) -> tuple[Floats, Floats]:
    """The estimate ± z standard errors, kept within [0, 1]."""
    margin = ndtri((1 + level) / 2) * sd
    return np.maximum(estimate - margin, 0), np.minimum(estimate + margin, 1)

"""Maximum likelihood estimates with their uncertainty, a row for each data set."""

import numpy as np
from scipy.special import chdtrc, expit, ndtri

from igmstan._support.arrays import Counts, Floats
from igmstan.inference.two_parameter.maximum.newton import expand_log_kernel, inverse_form
from igmstan.inference.two_parameter.maximum.profile import profile_intervals
from igmstan.inference.two_parameter.maximum.search import EDGES, INTERIOR, find_maxima
from igmstan.models.families import log_coefficients, saturated_kernel
from igmstan.models.information_gain import PARAMETERS, b_and_complement, natural_scale
from igmstan.models.spline import Table

DEGREES_OF_FREEDOM = 2


def maximum_likelihood(
    table: Table, counts: Counts, n: Counts, resolution: float, level: float | None
) -> dict[str, np.ndarray]:
    """Columns of results. With `level` None there are no intervals, which is much faster.

    On an edge there is no standard error, and a parameter that is not identified is NaN.
    """
    maxima = find_maxima(table, counts, n, resolution)
    interior = maxima.edge == INTERIOR
    estimates = natural_scale(maxima.point[:, 0], maxima.point[:, 1], table.epsilon)
    for values in estimates.values():
        values[values < 1e-40] = 0
    estimates["b"][maxima.edge == 0] = np.nan
    estimates["c"][(maxima.edge == 0) | (maxima.edge == 1)] = np.nan

    hessian = expand_log_kernel(table, counts, n, maxima.point).hessian
    slopes = _logit_slopes(maxima.point, table.epsilon)
    variances = np.column_stack([inverse_form(hessian, slope) for slope in slopes])
    logit_sd = np.sqrt(np.where(interior[:, None], variances, np.nan))
    intervals = profile_intervals(table, counts, n, maxima, logit_sd, level) if level else {}
    columns: dict[str, np.ndarray] = {}
    for number, name in enumerate(PARAMETERS):
        estimate = columns[name] = estimates[name]
        if intervals:
            columns[f"{name}_lower"] = np.fmin(intervals[name][:, 0], estimate)
            columns[f"{name}_upper"] = np.fmax(intervals[name][:, 1], estimate)
        columns[f"{name}_sd"] = logit_sd[:, number] * estimate * (1 - estimate)

    g_squared = np.maximum(2 * (saturated_kernel(counts, n) - maxima.log_kernel), 0)
    return {
        **columns,
        "log_likelihood": maxima.log_kernel + log_coefficients(counts, n),
        "g_squared": g_squared,
        # A maximum on an edge has fewer ways to absorb noise. All four df is a safe bound there.
        "p_value": chdtrc(np.where(interior, DEGREES_OF_FREEDOM, 4), g_squared),
        "edge": np.array([*EDGES, ""])[maxima.edge],
        "tied": maxima.tied,
        "logit_a": maxima.point[:, 0],
        "logit_c": maxima.point[:, 1],
    }


def _logit_slopes(points: Floats, epsilon: float) -> list[Floats]:
    """The gradients of logit a, logit b and logit c at each (logit a, logit c)."""
    x, y = points.T
    b, not_b = b_and_complement(x, y, epsilon)
    of_b = np.column_stack([expit(x) * (expit(-y) - epsilon), expit(y) * expit(-y)])
    of_a, of_c = (np.broadcast_to(unit, points.shape) for unit in np.eye(2))
    return [of_a, of_b * (expit(-x) / (b * not_b))[:, None], of_c]


def wald_interval(estimate: Floats, sd: Floats, level: float) -> tuple[Floats, Floats]:
    """The estimate ± z standard errors, kept within [0, 1]."""
    margin = ndtri((1 + level) / 2) * sd
    return np.maximum(estimate - margin, 0), np.minimum(estimate + margin, 1)

"""The data of the two Stan programs."""

from igmstan.inference.moderators import Design
from igmstan.models.information_gain import LINK
from igmstan.models.priors import UNIFORM, BetaPrior, Prior
from igmstan.selections.data import Selections


def _shared(
    data: Selections, epsilon: float, design_effect: float, detail: bool
) -> dict[str, object]:
    return {
        "J": len(data),
        "n": data.n.tolist(),
        "counts": data.counts.tolist(),
        "design_effect": design_effect,
        "epsilon": epsilon,
        "link": LINK,
        "detail": int(detail),
    }


def pooled_data(
    data: Selections, epsilon: float, design_effect: float, prior: Prior, *, detail: bool
) -> dict[str, object]:
    """For pooled.stan. With `detail` it writes predictive draws and the log likelihood."""
    beta = prior if isinstance(prior, BetaPrior) else UNIFORM
    shapes = {"shape_a": list(beta.a), "shape_c": list(beta.c)}
    return {
        **_shared(data, epsilon, design_effect, detail),
        "jeffreys": int(beta is not prior),
        **shapes,
    }


def hierarchical_data(
    data: Selections,
    epsilon: float,
    design_effect: float,
    sigma_scale: float,
    design: Design,
    *,
    detail: bool,
) -> dict[str, object]:
    """For hierarchical.stan."""
    values = {**_shared(data, epsilon, design_effect, detail), "sigma_scale": sigma_scale}
    for name in "ac":
        values[f"K_{name}"] = design.width(name)
        if design.width(name):
            values[f"X_{name}"] = design.matrix(data).tolist()
            values[f"beta_sd_{name}"] = design.prior_sd.tolist()
    return values

"""Checks a batch's options once, so that a mistake is not made by every data set."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from igmstan._support.seeds import resolve_seed
from igmstan._support.text import column_names
from igmstan.batch.folder import Settings
from igmstan.batch.splitting import DataSets
from igmstan.estimators.bayes import fit_bayes, refuse_chain_options
from igmstan.estimators.choice import options_of
from igmstan.estimators.hierarchical import check_sigma_scale, refuse_unused_scales
from igmstan.estimators.mle import check_interval_options
from igmstan.inference.moderators import check_design_options
from igmstan.inference.nuts import Request
from igmstan.models.priors import BetaPrior, resolve_prior
from igmstan.options import (
    check_choice,
    check_design_effect,
    check_epsilon,
    check_level,
    refuse_unused,
)

_VECTORISED_PIECE = 1000
_NAME_LISTS = ("moderators", "factors", "moderated")


def checked_options(estimator: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Every option, in a form that JSON keeps. In a batch, bayes is exact unless told otherwise."""
    options = options_of(estimator, {"method": "exact", **given} if estimator == "bayes" else given)
    del options["seed"]
    check_epsilon(options["epsilon"])
    check_level(options["level"])
    check_design_effect(options["design_effect"])
    if estimator == "mle":
        check_interval_options(
            options["interval"], options["bootstrap"], options["grid_resolution"]
        )
    else:
        Request(*(options[name] for name in inspect.signature(Request).parameters))
    if estimator == "bayes":
        check_choice("method", options["method"], ("nuts", "exact"))
        prior = resolve_prior(options["prior"])
        options["prior"] = (
            [list(prior.a), list(prior.c)] if isinstance(prior, BetaPrior) else str(prior)
        )
    if estimator == "hierarchical":
        options |= {name: column_names(options[name]) for name in _NAME_LISTS}
        check_sigma_scale(options["sigma_scale"])
        check_design_options(*(options[k] for k in (*_NAME_LISTS, "factor_scale", "numeric_scale")))
    return {k: v.item() if isinstance(v, np.generic) else v for k, v in options.items()}


def make_settings(
    estimator: str,
    options: dict[str, Any],
    save_fits: bool,
    ranks: bool,
    datasets: int,
    seed: int | None,
) -> Settings:
    """Fits that need no draws are done a thousand at a time."""
    plain_mle = options.get("interval") == "profile" and not options["bootstrap"]
    vectorised = (plain_mle or options.get("method") == "exact") and not save_fits and not ranks
    size = _VECTORISED_PIECE if vectorised else 1
    seed = None if seed is None else resolve_seed(seed)
    return Settings(estimator, options, bool(save_fits), ranks, size, datasets, seed)


def refuse_unused_by_estimator(settings: Settings, data: DataSets) -> None:
    """Refuse the estimator's options that no data set of this batch would use."""
    options = settings.options
    if options.get("method") == "exact":
        refuse_chain_options(options["warmup"], options["thin"], options["target_accept"])
        if settings.piece_size > 1:
            sizes = {name: options[name] for name in ("chains", "draws")}
            refuse_unused(fit_bayes, "in a batch that keeps no draws", **sizes)
    if settings.estimator == "hierarchical":
        kinds = data.moderator_kinds(options["moderators"], options["factors"])
        refuse_unused_scales(
            kinds, options["moderated"], options["factor_scale"], options["numeric_scale"]
        )


def estimator_arguments(settings: Settings) -> dict[str, Any]:
    """The stored options as the estimator takes them."""
    options = dict(settings.options)
    if isinstance(options.get("prior"), list):
        options["prior"] = BetaPrior(*options["prior"])
    return options

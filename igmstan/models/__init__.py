"""Families (what is observed), models (from parameters to its probabilities), and priors."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from igmstan._support.text import listing
from igmstan.errors import InputError
from igmstan.options import DEFAULT_EPSILON, DEFAULT_LINK, Link, refuse_unused
from .cell_function import CellFunction
from .eqn import read_tree
from .information_gain import information_gain_model
from .model import Model
from .rivals import RIVALS
from .stan_model import StanModel
from .tree import Tree

DEFAULT_MODEL = "information_gain"
MODEL_NAMES = (DEFAULT_MODEL, *RIVALS)
# The kinds of model that a file can name. Each is made from its `record`.
MODELS: dict[str, Callable[..., Model]] = {
    DEFAULT_MODEL: information_gain_model,
    "cell_function": CellFunction,
    "tree": Tree,
    "stan": StanModel,
}
_rival = cache(read_tree)


def model_from(record: Mapping[str, Any]) -> Model:
    """The reverse of `Model.record`."""
    return MODELS[record["name"]](**{k: v for k, v in record.items() if k != "name"})


def resolve_model(
    model: object, epsilon: float = DEFAULT_EPSILON, link: Link = DEFAULT_LINK
) -> Model:
    """The model that a user's `model` argument names."""
    if isinstance(model, str) and model == DEFAULT_MODEL:
        return information_gain_model(epsilon, link)
    if not isinstance(found := _rival(model) if model in MODEL_NAMES else model, Model):
        raise InputError(
            f"model is {model!r}; choose from {listing(MODEL_NAMES)}, or give the result of "
            "read_tree or read_stan_model."
        )
    refuse_unused(resolve_model, f"on the {found.title}", epsilon=epsilon, link=link)
    return found

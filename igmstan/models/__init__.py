"""Families (what is observed), models (from parameters to its probabilities), and priors."""

from collections.abc import Callable

from .cell_function import CellFunction
from .information_gain import information_gain_model
from .model import Model

# The models that a saved fit can name. Each is made from its `settings`.
MODELS: dict[str, Callable[..., Model]] = {
    "information_gain": information_gain_model,
    "cell_function": CellFunction,
}

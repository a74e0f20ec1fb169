"""`read_stan_model`: a user's own model, as one Stan function from parameters to cells."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import logsumexp

from igmstan._support.arrays import ArrayLike, Floats
from igmstan.backend.programs import Program, build, find_built, load_program
from igmstan.errors import InputError, ProgramError
from igmstan.options import check_whole
from igmstan.selections.cards import CARDS, PATTERNS
from igmstan.selections.data import as_numbers
from .eqn import MAX_PARAMETERS
from .families import CARD_COUNTS, MULTINOMIAL
from .model import Arrays, Model, checked_names
from .priors import named_shapes

# Beyond this logit, 1 − inv_logit(x) in a user's formula has no digits left.
_REACH = 30.0
# A probability of 0 still needs a logarithm, and four odds must have a product.
_FARTHEST = 170.0


class StanModel(Model):
    """A user's model, from `read_stan_model`. Give it to an estimator as `model`.

    Attributes:
        parameters: their names.
        cells: the four cards, or the 16 patterns.
    """

    stan_file: str

    def __init__(
        self,
        label: str,
        source: str,
        parameters: Sequence[str],
        size: int,
        constants: Sequence[float],
        shapes: Sequence[Sequence[float]],
    ) -> None:
        self.name, self.title, self.stan_file = label, f"Stan model {label}", source
        self.parameters, self.constants = tuple(parameters), tuple(constants)
        self.family, self.cells = (MULTINOMIAL, PATTERNS) if size == 16 else (CARD_COUNTS, CARDS)
        self._shapes = [(u, v) for u, v in shapes]

    def __repr__(self) -> str:
        return f"{self.title}: {len(self.cells)} cells from {', '.join(self.parameters)}"

    @property
    def record(self) -> dict[str, Any]:
        return {"name": "stan", "label": self.name, "source": self.stan_file} | {
            "parameters": [*self.parameters],
            "size": len(self.cells),
            "constants": [*self.constants],
            "shapes": [[*pair] for pair in self._shapes],
        }

    @property
    def uniform(self) -> list[tuple[float, float]]:
        return self._shapes

    def program(self, name: str) -> Program:
        """Only `read_stan_model` builds the first, so code from a file never runs unasked."""
        if not find_built(super().program("evaluate")):
            raise InputError(
                f"This needs the code of the {self.title}, and a stored fit never builds code. "
                "Call read_stan_model on its file first. `fit.model.stan_file` has the text."
            )
        return super().program(name)

    def log_cells(self, theta: Floats, kept: Arrays | None = None) -> Floats:
        values = self.evaluate(np.clip(theta, -_REACH, _REACH))
        if (undefined := np.isnan(values).any(axis=-1)).any():
            raise InputError(
                f"The {self.title} gives a cell that is not a number at the logits "
                f"{np.clip(theta, -_REACH, _REACH)[undefined][0].round(2).tolist()}. It must be "
                f"defined for all logits up to ±{_REACH:g}."
            )
        return values.clip(-_FARTHEST, _FARTHEST)


def read_stan_model(
    path: str | os.PathLike[str],
    parameters: str | Sequence[str],
    *,
    constants: ArrayLike = (),
    priors: Mapping[str, tuple[float, float]] | None = None,
) -> StanModel:
    """Read and build your own model, to give an estimator as `model`.

    Args:
        path: a file that defines `matrix model_log_cells(matrix theta, vector constants)`. From a
            row of logits for each unit, it returns the log odds of selecting each of the four
            cards, or the log probabilities of the 16 patterns. It may call the `igm_` library.
        parameters: the names of the columns of `theta`. Each parameter is between 0 and 1.
        constants: numbers for the function's second argument.
        priors: the two shapes of a Beta prior, by parameter. The others are uniform.

    Returns: the model.

    >>> file = igm.stan_include_path() / "examples" / "probability_gain.stanfunctions"
    >>> igm.read_stan_model(file, ["a", "c"], priors={"a": (1, 2)})
    Stan model probability_gain: 4 cells from a, c
    """
    file, names = Path(path).expanduser(), checked_names("parameters", parameters)
    check_whole("The number of parameters", len(names), 1, MAX_PARAMETERS)
    numbers, shapes = np.ravel(as_numbers("constants", constants)), named_shapes(names, priors)
    own = load_program(file)
    # Every program has the library already.
    own.files.update(dict.fromkeys({"igm.stanfunctions"} & set(own.files), ""))
    if "model_log_cells" not in (source := own.self_contained()):
        raise InputError(
            f"{file} must define matrix model_log_cells(matrix theta, vector constants)."
        )
    parts = {"label": file.stem, "source": source, "parameters": names, "shapes": shapes}
    model = StanModel(**parts, size=4, constants=numbers.tolist())  # type: ignore[arg-type]
    try:
        build(Model.program(model, "evaluate"))
        size = _checked_size(model)
    except (InputError, ProgramError) as error:
        raise InputError(f"{file}: {error}".replace("model.stanfunctions", file.name)) from error
    return StanModel(**parts, size=size, constants=numbers.tolist())  # type: ignore[arg-type]


def _checked_size(model: StanModel) -> int:
    """The number of cells, if the function is a model of the cards or of the patterns."""
    theta = np.random.default_rng(0).normal(0, 1.5, (40, len(model.parameters)))
    values = model.evaluate(theta)
    if values.shape[1] not in (4, 16):
        raise InputError(f"it returns {values.shape[1]} columns, but must return 4 or 16.")
    if not np.isfinite(values).all():
        row, cell = np.argwhere(~np.isfinite(values))[0]
        raise InputError(
            f"cell {cell + 1} is {values[row, cell]} at the logits {theta[row].round(2)}."
        )
    if not np.allclose(model.evaluate(theta[3:]), values[3:]):
        raise InputError("a row of its result must depend on that row of theta alone.")
    if values.shape[1] == 16 and np.abs(totals := logsumexp(values, axis=1)).max() > 1e-6:
        total = np.exp(totals[np.abs(totals).argmax()])
        raise InputError(
            f"it must return log probabilities that sum to 1, and they can sum to {total:.4g}."
        )
    if values.shape[1] == 4 and ((values >= 0) & (values <= 1)).all():
        raise InputError(
            "it must return log odds, and seems to return probabilities. Take their logit."
        )
    return int(values.shape[1])

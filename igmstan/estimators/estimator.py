"""What the estimators share. Each is a model with checked options, ready for any data."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from igmstan._support.messages import issue_warnings
from igmstan.fits.fit import Fit
from igmstan.inference.design_effect import DesignEffect
from igmstan.inference.samplers import built
from igmstan.models.information_gain import information_gain_model
from igmstan.models.model import Model
from igmstan.options import check_design_effect, check_level
from igmstan.selections.data import Selections

Result = TypeVar("Result", bound=Fit)


class Estimator(ABC):
    """`options` are those of its public function. They are checked here, and nowhere else.

    Attributes:
        runs_chains, has_draws: whether its fits do.
        vectorised: whether its rows can be made for many data sets at once, with no fit.
        program: the model's Stan program that it needs.
    """

    runs_chains = has_draws = vectorised = False
    program = "evaluate"

    def __init__(self, options: Mapping[str, Any], model: Model | None = None) -> None:
        self.model = model or information_gain_model(options["epsilon"])
        self.level = check_level(options["level"])
        self.design_effect = check_design_effect(options["design_effect"])

    @abstractmethod
    def fit(self, data: Selections, seed: int) -> Fit:
        """The fit keeps its warnings, and issues none."""

    @property
    def parameters(self) -> Sequence[str]:
        """The rows that every summary has."""
        return self.model.reported

    def refuse_idle_options(self, kinds: Collection[str], *, keeps_fits: bool) -> None:  # noqa: B027
        """`kinds` holds "factor" and "numeric" if some moderator in the data is one."""

    def prepare(self) -> None:
        """Build and tabulate all that workers will need."""
        built(self.model, self.program)
        self.model.log_cells(np.zeros(len(self.model.parameters)))

    def _settings(self, effect: DesignEffect) -> dict[str, Any]:
        return {**self.model.settings, **effect.settings, "level": self.level}


def announced(fit: Result) -> Result:
    """Issue a fit's warnings, for a public function that returns it."""
    issue_warnings(fit.complaints, fit.warnings[len(fit.complaints) :])
    return fit

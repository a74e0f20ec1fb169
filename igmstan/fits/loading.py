"""`load_fit`."""

import os

from igmstan.backend.sampling import Sampling
from igmstan.fits.bayes import BayesFit
from igmstan.fits.fit import Fit
from igmstan.fits.hierarchical import HierarchicalFit
from igmstan.fits.mle import MLEFit
from igmstan.fits.storage import read_fit
from igmstan.inference.moderators import Design, Factor, Numeric
from igmstan.inference.nuts import Attempt, Diagnostics
from igmstan.inference.population import Population
from igmstan.models.priors import BetaPrior, JeffreysPrior
from igmstan.selections.data import Selections
from igmstan.selections.participants import Participants

_FITS = (MLEFit, BayesFit, HierarchicalFit)
_PARTS = (Selections, Participants, Diagnostics, Attempt, Sampling, BetaPrior, JeffreysPrior)
_HIERARCHY = (Population, Design, Factor, Numeric)


def load_fit(path: str | os.PathLike[str]) -> Fit:
    """Open a fit that `fit.save` wrote. Its summaries, draws and plots need no CmdStan."""
    fit: Fit = read_fit(path, {kind.__name__: kind for kind in (*_FITS, *_PARTS, *_HIERARCHY)})
    return fit

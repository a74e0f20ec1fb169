from . import plots as plots
from .batch.executors import Slurm as Slurm
from .batch.results import (
    Status as Status,
    batch_status as batch_status,
    collect_batch as collect_batch,
)
from .batch.run import run_batch as run_batch
from .checks.independence import (
    Independence as Independence,
    independence_test as independence_test,
)
from .checks.predictive import Checks as Checks, check_fit as check_fit
from .comparison.evidence import (
    bayes_factor as bayes_factor,
    compare_loo as compare_loo,
)
from .comparison.groups import (
    compare_groups as compare_groups,
    group_differences as group_differences,
)
from .comparison.models import compare_models as compare_models
from .comparison.sensitivity import sensitivity as sensitivity
from .errors import (
    AccuracyError as AccuracyError,
    BackendError as BackendError,
    ConvergenceWarning as ConvergenceWarning,
    FitWarning as FitWarning,
    InputError as InputError,
)
from .estimators.bayes import fit_bayes as fit_bayes
from .estimators.choice import fit_many as fit_many
from .estimators.hierarchical import fit_hierarchical as fit_hierarchical
from .estimators.mle import fit_mle as fit_mle
from .estimators.multinomial import fit_multinomial as fit_multinomial
from .estimators.plain_stan import (
    StanRun as StanRun,
    export_stan as export_stan,
    run_stan as run_stan,
    stan_data as stan_data,
    stan_include_path as stan_include_path,
)
from .estimators.regression import fit_regression as fit_regression
from .fits.bayes import BayesFit as BayesFit
from .fits.fit import Fit as Fit
from .fits.mle import MLEFit as MLEFit
from .fits.regression import HierarchicalFit as HierarchicalFit, RegressionFit as RegressionFit
from .fits.storage import load_fit as load_fit
from .inference.heterogeneity import (
    Heterogeneity as Heterogeneity,
    heterogeneity_test as heterogeneity_test,
)
from .inference.nuts import Diagnostics as Diagnostics
from .inference.predictions import (
    information_gain as information_gain,
    prior_predictive as prior_predictive,
    selection_probabilities as selection_probabilities,
    simulate as simulate,
)
from .inference.regression.hypotheses import BayesFactor as BayesFactor, Hypothesis as Hypothesis
from .inference.two_parameter.quadrature.joint import Region as Region
from .models.eqn import read_tree as read_tree
from .models.priors import BetaPrior as BetaPrior
from .models.stan_model import StanModel as StanModel, read_stan_model as read_stan_model
from .models.tree import Tree as Tree
from .report.page import write_report as write_report
from .report.tables import format_estimates as format_estimates
from .selections.data import Selections as Selections
from .selections.datasets import load_dataset as load_dataset
from .selections.reading.read import read_selections as read_selections
from .studies.calibration import Calibration as Calibration, calibration_study as calibration_study
from .studies.design import DesignAnalysis as DesignAnalysis, design_study as design_study
from .studies.recovery import Recovery as Recovery, recovery_study as recovery_study

__version__: str

"""Fast, differentiable regularized regression in JAX."""

from jaxreg import losses
from jaxreg.analysis import *  # noqa: F403
from jaxreg.fitting.notices import ConvergenceWarning
from jaxreg.fitting.regression import fit, path
from jaxreg.fitting.results import Fit, Path
from jaxreg.optimize import *  # noqa: F403
from jaxreg.penalties import *  # noqa: F403
from jaxreg.selection.cross_validation import GridEdgeWarning, cross_validate, cv_score
from jaxreg.selection.results import CrossValidation
from jaxreg.tuning import *  # noqa: F403

__version__ = "0.1.0"

__all__ = [
    "ConvergenceWarning",
    "CrossValidation",
    "Fit",
    "GridEdgeWarning",
    "Path",
    "cross_validate",
    "cv_score",
    "fit",
    "losses",
    "path",
]

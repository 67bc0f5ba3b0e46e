"""Fast, differentiable regularized regression in JAX."""

import importlib
from types import ModuleType

from jaxreg import losses, solvers
from jaxreg.analysis import (
    ErrorDecomposition,
    InformationCriteria,
    RidgeDiagnostics,
    error_decomposition,
    information_criteria,
    relaxed_lasso,
    ridge_covariance,
    ridge_diagnostics,
)
from jaxreg.fitting.equivalence import equivalent_bound, equivalent_lam
from jaxreg.fitting.notices import ConvergenceWarning
from jaxreg.fitting.regression import fit, path
from jaxreg.fitting.results import Fit, Path
from jaxreg.operators import Operator
from jaxreg.optimize import Minimum, minimize, proximal_adam, proximal_step
from jaxreg.penalties import (
    Family,
    Penalty,
    Structure,
    adaptive_lasso,
    benjamini_hochberg,
    box,
    constrained,
    custom_penalty,
    elastic_net,
    fused_lasso,
    group_lasso,
    lasso,
    lq,
    mcp,
    nonnegative,
    nuclear,
    quadratic,
    ridge,
    scad,
    slope,
    sparse_group_lasso,
    total_variation,
)
from jaxreg.selection.cross_validation import GridEdgeWarning, cross_validate, cv_score
from jaxreg.selection.results import CrossValidation
from jaxreg.selection.stability import StabilitySelection, stability_selection
from jaxreg.storage import publish as _publish
from jaxreg.storage import restore
from jaxreg.tuning import Tuned, tune

__version__ = "0.1.0"

__all__ = [
    "ConvergenceWarning",
    "CrossValidation",
    "ErrorDecomposition",
    "Family",
    "Fit",
    "GridEdgeWarning",
    "InformationCriteria",
    "Minimum",
    "Operator",
    "Path",
    "Penalty",
    "RidgeDiagnostics",
    "StabilitySelection",
    "Structure",
    "Tuned",
    "adaptive_lasso",
    "benjamini_hochberg",
    "box",
    "constrained",
    "cross_validate",
    "custom_penalty",
    "cv_score",
    "elastic_net",
    "equivalent_bound",
    "equivalent_lam",
    "error_decomposition",
    "fit",
    "fused_lasso",
    "group_lasso",
    "information_criteria",
    "lasso",
    "losses",
    "lq",
    "mcp",
    "minimize",
    "nonnegative",
    "nuclear",
    "path",
    "proximal_adam",
    "proximal_step",
    "quadratic",
    "relaxed_lasso",
    "restore",
    "ridge",
    "ridge_covariance",
    "ridge_diagnostics",
    "scad",
    "slope",
    "solvers",
    "sparse_group_lasso",
    "stability_selection",
    "total_variation",
    "tune",
]
_publish(globals())


def __getattr__(name: str) -> ModuleType:
    # These import scikit-learn and matplotlib, so they load on first use.
    if name in ("estimators", "plot"):
        return importlib.import_module(f"jaxreg.{name}")
    raise AttributeError(f"module 'jaxreg' has no attribute {name!r}")

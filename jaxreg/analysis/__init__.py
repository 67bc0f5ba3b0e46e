"""Diagnostics and procedures built on fits."""

from jaxreg.analysis.criteria import InformationCriteria, information_criteria
from jaxreg.analysis.decomposition import ErrorDecomposition, error_decomposition
from jaxreg.analysis.relaxed import relaxed_lasso
from jaxreg.analysis.ridge_theory import RidgeDiagnostics, ridge_covariance, ridge_diagnostics

__all__ = [
    "ErrorDecomposition",
    "InformationCriteria",
    "RidgeDiagnostics",
    "error_decomposition",
    "information_criteria",
    "relaxed_lasso",
    "ridge_covariance",
    "ridge_diagnostics",
]

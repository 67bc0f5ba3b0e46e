"""Diagnostics and procedures built on fits."""

from jaxreg.analysis.ridge_theory import RidgeDiagnostics, ridge_covariance, ridge_diagnostics

__all__ = ["RidgeDiagnostics", "ridge_covariance", "ridge_diagnostics"]

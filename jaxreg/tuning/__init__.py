"""Tuning a penalty's hyperparameters by gradient."""

from jaxreg.tuning.results import Tuned
from jaxreg.tuning.search import tune

__all__ = ["Tuned", "tune"]

"""Solvers: pass one as ``solver=``, or leave the choice to ``"auto"``."""

from jaxreg.problem import Problem
from jaxreg.solvers.base import Settings, Solver, certified
from jaxreg.solvers.compact.solver import SemismoothNewton
from jaxreg.solvers.first_order.solver import FISTA, ISTA
from jaxreg.solvers.first_order.stepping import Iterate
from jaxreg.solvers.lasso_path.solver import BlockPivoting
from jaxreg.solvers.prox_newton.solver import ProxNewton
from jaxreg.solvers.solution import Solution
from jaxreg.solvers.spectral import Spectral
from jaxreg.solvers.working_set.solver import WorkingSet

__all__ = [
    "FISTA",
    "ISTA",
    "BlockPivoting",
    "Iterate",
    "Problem",
    "ProxNewton",
    "SemismoothNewton",
    "Settings",
    "Solution",
    "Solver",
    "Spectral",
    "WorkingSet",
    "certified",
]

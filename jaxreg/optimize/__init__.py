"""Penalties on any function of a pytree: a solver, and steps for a training loop."""

from jaxreg.optimize.minimization import Minimum, minimize
from jaxreg.optimize.training import proximal_adam, proximal_step

__all__ = ["Minimum", "minimize", "proximal_adam", "proximal_step"]

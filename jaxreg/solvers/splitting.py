"""Davis-Yin splitting is `proximal_gradient` with several proxes."""

from jaxreg.solvers.proximal_gradient import proximal_gradient as davis_yin

__all__ = ["davis_yin"]

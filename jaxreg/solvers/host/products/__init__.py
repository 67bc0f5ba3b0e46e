"""Quadratic models that are known only by their products, for when no Hessian is worth storing."""

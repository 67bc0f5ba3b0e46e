"""Plots. Each draws on `ax`, or on a new figure, and returns the Axes."""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError("jaxreg.plot needs matplotlib: pip install 'jaxreg[plot]'") from error

from jaxreg.plot.coefficients import path
from jaxreg.plot.contours import penalty_contours
from jaxreg.plot.selection import cv, cv_surface, tuning
from jaxreg.plot.stability import stability

__all__ = ["cv", "cv_surface", "path", "penalty_contours", "stability", "tuning"]

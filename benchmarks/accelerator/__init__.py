"""Checks and times jaxreg on an accelerator, beside scikit-learn and plain FISTA."""

"""Derivatives and tuning, beside jaxopt, random search and Optuna."""

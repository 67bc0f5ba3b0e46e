"""Tuning hyperparameters by gradient."""

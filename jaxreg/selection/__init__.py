"""Choosing a model: folds, scores, cross-validation and tuning."""

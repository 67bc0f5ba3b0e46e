"""The accelerator's plan: ISTA or FISTA over folds, lambdas and grid points, as wide products."""

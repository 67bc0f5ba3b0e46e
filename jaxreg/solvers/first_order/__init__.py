"""ISTA and FISTA, and the queue that runs them over folds and lambdas in compiled code."""

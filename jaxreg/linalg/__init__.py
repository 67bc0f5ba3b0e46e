"""Linear algebra over stacks of matrices, which knows nothing of regression."""

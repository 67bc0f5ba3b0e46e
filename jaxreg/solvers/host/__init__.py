"""The CPU plan: working sets and factorizations of changing size, on NumPy and BLAS."""

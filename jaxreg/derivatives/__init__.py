"""The implicit rule applied to penalized regression, in JAX and on the host."""

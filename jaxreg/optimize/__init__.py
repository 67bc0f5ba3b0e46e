"""Penalties applied to any JAX function."""

"""`jit(vmap(fit))`, and a lambda for each response."""

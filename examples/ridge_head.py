"""A ridge head trained through a network: the last layer is solved, and the rest is learned."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxreg

rng = np.random.default_rng(0)
X = rng.standard_normal((900, 8))
y = np.sin(X[:, 0] + X[:, 1]) + abs(X[:, 2]) + 0.1 * rng.standard_normal(900)
fitting, validation, test = np.split(np.arange(900), 3)


def error(params, rows):
    """Of a head that is fitted to other rows."""
    features = jnp.tanh(X @ params["weights"] + params["bias"])
    head = jaxreg.fit(features[fitting], y[fitting], jaxreg.ridge(jnp.exp(params["log_lam"])))
    return head.mse(features[rows], y[rows])


@jax.jit
def step(params, state):
    updates, state = optimizer.update(jax.grad(error)(params, validation), state)
    return optax.apply_updates(params, updates), state


params = {
    "weights": rng.standard_normal((8, 16)) / 4,
    "bias": rng.standard_normal(16),
    "log_lam": -4.0,
}
optimizer = optax.adam(0.02)
state, before = optimizer.init(params), error(params, test)
for _ in range(200):
    params, state = step(params, state)
after = error(params, test)
print(f"Test error: {before:.3f} with random features, {after:.3f} with learned ones")

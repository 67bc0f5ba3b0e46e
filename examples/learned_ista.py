"""Unrolled ISTA with a learned size for each step (Ablin et al., 2019)."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxreg
from jaxreg.solvers import ISTA

rng = np.random.default_rng(0)
A = rng.standard_normal((30, 60)) / np.sqrt(30)
signals = rng.standard_normal((400, 60)) * (rng.random((400, 60)) < 0.08)
training, test = np.split(signals @ A.T, 2)
penalty = jaxreg.lasso(0.1)


def misfit(x, y):
    return ((A @ x - y) ** 2).sum() / 2


def objective_after(log_steps, y):
    def layer(state, log_step):
        return ISTA(step_size=jnp.exp(log_step)).step(misfit, state, penalty, (y,)), None

    state, _ = jax.lax.scan(layer, ISTA().init(misfit, jnp.zeros(60), penalty, (y,)), log_steps)
    return misfit(state.x, y) + penalty(state.x)


@jax.jit
@jax.value_and_grad
def mean_objective(log_steps, measurements):
    return jax.vmap(objective_after, (None, 0))(log_steps, measurements).mean()


log_steps = jnp.full(10, -2 * np.log(np.linalg.norm(A, 2)))  # the safe step, 1 / L
optimizer = optax.adam(0.05)
state, before = optimizer.init(log_steps), mean_objective(log_steps, test)[0]
for _ in range(100):
    updates, state = optimizer.update(mean_objective(log_steps, training)[1], state)
    log_steps = optax.apply_updates(log_steps, updates)
after = mean_objective(log_steps, test)[0]
print(f"Objective after 10 steps: {before:.3f} with 1 / L, {after:.3f} with learned sizes")

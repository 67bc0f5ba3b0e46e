"""A small network that selects its inputs: a group lasso on each input's outgoing weights."""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax

import jaxreg

rng = np.random.default_rng(0)
X = rng.standard_normal((2400, 20))
y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.2 * rng.standard_normal(len(X))
(X, X_new), (y, y_new) = np.split(X, [400]), np.split(y, [400])
start = {
    "first": rng.normal(0, 0.2, (20, 24)),
    "bias": rng.normal(0, 1, 24),
    "last": rng.normal(0, 0.2, 24),
}


def loss(params, X, y):
    return jnp.mean((jnp.tanh(X @ params["first"] + params["bias"]) @ params["last"] - y) ** 2)


def train(optimizer):
    def step(_, carry):
        params, state = carry
        updates, state = optimizer.update(jax.grad(loss)(params, X, y), state, params)
        return optax.apply_updates(params, updates), state

    return jax.lax.fori_loop(0, 3000, step, (start, optimizer.init(start)))[0]


rate = optax.cosine_decay_schedule(0.01, 3000, alpha=0.01)


def train_sparse(weights):
    first = jaxreg.group_lasso(0.02, np.arange(20), weights)
    # The ridge stops the last layer from growing to make up for a shrunken first layer.
    penalty = {"first": first, "bias": None, "last": jaxreg.ridge(0.002)}
    return train(jaxreg.proximal_adam(penalty, rate))


# A second round presses hardest on the inputs that the first one barely used.
sizes = np.linalg.norm(train_sparse(np.ones(20))["first"], axis=1)
networks = {"Adam": train(optax.adam(rate)), "Proximal Adam": train_sparse(1 / (sizes + 1e-3))}

figure, axes = plt.subplots(1, 2, figsize=(8, 3.6), sharey=True, layout="constrained")
for ax, (name, params) in zip(axes, networks.items(), strict=True):
    inputs, error = params["first"].any(axis=1).sum(), loss(params, X_new, y_new)
    print(f"{name}: {inputs} of 20 inputs, error on new data {error:.3f}")
    image = ax.imshow(params["first"], cmap="RdBu", vmin=-1, vmax=1, aspect="auto")
    ax.set(title=f"{name}: error {error:.2f}", xlabel="Hidden unit")
axes[0].set(ylabel="Input", yticks=range(0, 20, 5))
figure.colorbar(image, label="First-layer weight")
figure.savefig(Path(*sys.argv[1:2], "sparse_network.png"), dpi=90)

"""A lasso as a layer: learn a transform of X by differentiating the CV error through the fits."""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax

import jaxreg

rng = np.random.default_rng(0)
X = rng.uniform(-2, 2, (150, 30))
y = np.tanh(3 * X[:, :4]).sum(axis=1) + 0.3 * rng.standard_normal(150)
knots = np.linspace(-2, 2, 9)


def transform(heights, x):
    """One piecewise linear curve, applied to every feature."""
    return jnp.interp(x, knots, heights)


def cv_error(heights):
    return jaxreg.cv_score(transform(heights, X), y, jaxreg.lasso(0.05), standardize=True)


optimizer = optax.adam(0.05)
heights = jnp.asarray(knots)
state, errors = optimizer.init(heights), []
value_and_gradient = jax.jit(jax.value_and_grad(cv_error))
for _ in range(60):
    error, gradient = value_and_gradient(heights)
    updates, state = optimizer.update(gradient, state)
    heights = optax.apply_updates(heights, updates)
    errors.append(error)
print(f"CV error: {errors[0]:.3f} on X itself, {errors[-1]:.3f} on the learned transform")

figure, (left, right) = plt.subplots(1, 2, figsize=(8, 3.3), layout="constrained")
left.plot(errors)
left.set(xlabel="Step", ylabel="CV error")
x = np.linspace(-2, 2, 200)
learned = transform(heights, x)  # standardization leaves its level and scale free
right.plot(x, (learned - learned.mean()) / learned.std(), label="learned")
right.plot(x, np.tanh(3 * x) / np.tanh(3 * x).std(), "--", color="0.3", label="true")
right.set(xlabel="Feature value", ylabel="Transform, standardized")
right.legend()
figure.savefig(Path(*sys.argv[1:2], "lasso_layer.png"), dpi=90)

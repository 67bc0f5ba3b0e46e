"""One ridge strength for each block of features, when only some blocks hold signal."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import jaxreg

rng = np.random.default_rng(0)
blocks = np.repeat(np.arange(8), 25)
spread = np.array([0.6, 0.3, 0.15, 0.05, 0, 0, 0, 0])
X = rng.standard_normal((5150, 200))
y = X @ rng.normal(0, spread[blocks]) + rng.standard_normal(len(X))
(X, X_new), (y, y_new) = np.split(X, [150]), np.split(y, [150])

single = jaxreg.tune(X, y, jaxreg.ridge, 1.0)
tuned = jaxreg.tune(X, y, lambda lams: jaxreg.ridge(1.0, lams[blocks]), np.ones(8), outer_cv=3)
for name, model in [("One strength", single), ("Eight strengths", tuned)]:
    error = np.mean((model.predict(X_new) - y_new) ** 2)
    print(f"{name}: CV error {model.loss:.2f}, error on new data {error:.2f}")
print(f"Nested estimate, from 100 rows a fold: {tuned.outer_score:.2f} +- {tuned.outer_se:.2f}")

figure, ax = plt.subplots(figsize=(6.5, 3.6), layout="constrained")
ax.bar(range(8), tuned.params, log=True, label="one strength per block")
ax.axhline(single.params, color="0.2", linestyle="--", label="one strength for all")
ax.set_xticks(range(8), [f"{value:g}" for value in spread])
ax.set(xlabel="Standard deviation of the block's true coefficients", ylabel="Ridge strength")
ax.legend(loc="upper left")
figure.savefig(Path(*sys.argv[1:2], "tune_blocks.png"), dpi=90)

"""Bias and variance against lambda: some ridge always beats least squares.

Variance falls in proportion to lambda at first, while squared bias grows only as its square.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import jaxreg

rng = np.random.default_rng(0)
X, X_test = rng.standard_normal((50, 30)), rng.standard_normal((500, 30))
coef = rng.standard_normal(30) / 3
lams = np.append(0, np.geomspace(1e-3, 30, 40))
parts = jaxreg.error_decomposition(X, coef, jaxreg.ridge, lams, X_test=X_test)
print(f"Least squares: error {parts.error[0]:.3g}")
print(parts)

figure, ax = plt.subplots(figsize=(6.5, 3.8), layout="constrained")
ax.semilogx(lams[1:], parts.error[1:], label="expected error", linewidth=2.5)
ax.semilogx(lams[1:], parts.variance[1:], label="variance")
ax.semilogx(lams[1:], parts.squared_bias[1:], label="squared bias")
ax.axhline(parts.noise, color="0.3", linestyle=":", label="noise")
ax.axhline(parts.error[0], color="0.3", linestyle="--", label="least squares")
ax.set(xlabel=r"$\lambda$", ylabel="Squared error")
ax.legend()
figure.savefig(Path(*sys.argv[1:2], "bias_variance.png"), dpi=90)

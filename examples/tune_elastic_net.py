"""Both elastic-net strengths by gradient, drawn over the cross-validation surface."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import BoundaryNorm

import jaxreg

rng = np.random.default_rng(1)
X = np.repeat(rng.standard_normal((80, 20)), 5, axis=1) + 0.7 * rng.standard_normal((80, 100))
y = X[:, :15].sum(axis=1) / 2 + 2 * rng.standard_normal(80)


def penalty(l1, l2):
    return jaxreg.lasso(l1) + jaxreg.ridge(l2)


tuned = jaxreg.tune(X, y, lambda params: penalty(**params), {"l1": 2.0, "l2": 0.2})
l1, l2 = np.geomspace(0.01, 3, 30), np.geomspace(0.003, 5, 20)
surface = jaxreg.cross_validate(X, y, penalty, l1, grid={"l2": l2}, cv=5).mean
print(f"{surface.size} grid points: CV error {surface.min():.3f}")
print(f"{len(tuned.history.loss)} steps of tune: CV error {tuned.loss:.3f}")

figure, ax = plt.subplots(figsize=(6.5, 4.2), layout="constrained")
levels = surface.min() * (1 + np.append(0, np.geomspace(0.01, 1.5, 12)))
shades = ax.contourf(l1, l2, surface, levels, cmap="Blues_r", norm=BoundaryNorm(levels, 256))
figure.colorbar(shades, label="CV error", format="%.1f")
tried, descent = tuned.history.params, tuned.history.by_gradient
ax.plot(tried["l1"][~descent], tried["l2"][~descent], "s", color="0.5", label="overall scale")
ax.plot(tried["l1"][descent], tried["l2"][descent], ".-", color="orange", label="gradient steps")
ax.plot(tuned.params["l1"], tuned.params["l2"], "*", color="red", markersize=14, label="chosen")
ax.set(xscale="log", yscale="log", xlim=l1[[0, -1]], ylim=l2[[0, -1]])
ax.set(xlabel="Lasso strength", ylabel="Ridge strength")
ax.legend(loc="upper left")
figure.savefig(Path(*sys.argv[1:2], "tune_elastic_net.png"), dpi=90)

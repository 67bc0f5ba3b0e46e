"""Correlated groups with p > n.

The lasso takes about one feature from each group, and never more features than there are rows.
The elastic net shares the weight within a group, and has no such limit.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import jaxreg

n, p, size = 30, 200, 15
rng = np.random.default_rng(0)
factors, X = rng.standard_normal((n, 3)), rng.standard_normal((n, p))
X[:, : 3 * size] = np.repeat(factors, size, axis=1) + 0.01 * X[:, : 3 * size]
y = factors @ [3, -2, 2] + 0.5 * rng.standard_normal(n)

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
lams = np.geomspace(10, 1e-3, 41)
kept, most = {}, {}
for name, family in (("lasso", jaxreg.lasso), ("elastic net", jaxreg.elastic_net)):
    path = jaxreg.path(X, y, family, lams)
    coef = jaxreg.fit(X, y, family(0.3)).coef
    kept[name] = np.count_nonzero(coef[: 3 * size].reshape(3, size), axis=1).tolist()
    most[name] = path.n_selected.max()
    print(f"{name}: keeps {kept[name]} of each {size}; at most {most[name]} features")
    left.plot(coef[:60], "o", markersize=4, label=name)
    right.semilogx(lams, path.n_selected, label=name)

for edge in (size, 2 * size, 3 * size):
    left.axvline(edge - 0.5, color="0.8", zorder=0)
left.set(xlabel="Feature (three groups, then noise)", ylabel=r"Coefficient at $\lambda$ = 0.3")
right.axhline(n, color="0.3", linestyle="--", label="rows")
right.set(xlabel=r"$\lambda$", ylabel="Selected features")
left.legend()
right.legend()
figure.savefig(Path(*sys.argv[1:2], "correlated_groups.png"), dpi=90)

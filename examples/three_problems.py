"""Lasso, ridge or a mixture? Three simulated problems, and no penalty wins them all."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import jaxreg
from jaxreg import plot

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", nargs="?", type=Path, default=Path())
parser.add_argument("--full", action="store_true", help="1000 x 5000 rather than 60 x 300")
parser.add_argument("--only", choices=["sparse", "dense", "correlated"], help="run one problem")
args = parser.parse_args()

n, p, few, n_lams = (1000, 5000, 15, 100) if args.full else (60, 300, 3, 20)
PROBLEMS = {  # rows, features, correlation of neighbours, nonzero coefficients
    "sparse": (n, p, 0.0, [1] * few),
    "dense": (n, p, 0.0, [1] * (3 * p // 10)),
    "correlated": (100, 50, 0.7, [10, 10, 5, 5] + [1] * 10),
}
L1_RATIOS = [i / 10 for i in range(11)]


def simulate(rng, n, p, correlation, coef):
    X = rng.standard_normal((p, n))
    for j in range(1, p):
        X[j] = correlation * X[j - 1] + np.sqrt(1 - correlation**2) * X[j]
    return X.T, coef @ X[: len(coef)] + rng.standard_normal(n)


winners = {}
for name in [args.only] if args.only else PROBLEMS:
    n, *truth = PROBLEMS[name]
    rng = np.random.default_rng(0)
    (X, y), test = simulate(rng, n, *truth), simulate(rng, 2000, *truth)
    grid = {"l1_ratio": L1_RATIOS}
    cv = jaxreg.cross_validate(X, y, jaxreg.elastic_net, grid=grid, cv=10, n_lams=n_lams)

    # Each l1_ratio gets the lambda that its own row of the search prefers.
    errors = [
        jaxreg.fit(X, y, jaxreg.elastic_net(lams[mean.argmin()], l1_ratio)).mse(*test)
        for l1_ratio, lams, mean in zip(L1_RATIOS, cv.lams, cv.mean, strict=True)
    ]
    winners[name] = L1_RATIOS[np.argmin(errors)]
    print(
        f"{name}: cross-validation picks l1_ratio {cv.best_params['l1_ratio']} and the test set "
        f"{winners[name]}. Test MSE: ridge {errors[0]:.4g}, "
        f"l1_ratio 0.5 {errors[5]:.4g}, lasso {errors[-1]:.4g}, picked {cv.best.mse(*test):.4g}"
    )
    figure, (left, middle, right) = plt.subplots(1, 3, figsize=(12, 3.4), layout="constrained")
    plot.path(cv, labels=5, ax=left)
    plot.cv_surface(cv, ax=middle)
    right.plot(L1_RATIOS, errors, marker="o")
    right.set(xlabel="l1_ratio", ylabel="Test MSE")
    figure.savefig(args.folder / f"three_problems_{name}.png", dpi=80)

"""A bootstrap by `vmap`: a resample is a vector of row counts, so all of them share one X."""

import jax
import numpy as np

import jaxreg

rng = np.random.default_rng(0)
X = rng.standard_normal((200, 20))
y = X[:, :3] @ [2.0, -1.0, 0.3] + rng.standard_normal(200)
counts = rng.multinomial(200, np.full(200, 1 / 200), size=1000)


@jax.jit
@jax.vmap
def refit(counts):
    return jaxreg.fit(X, y, jaxreg.lasso(0.1), sample_weight=counts)


fits = refit(counts)
shares = (fits.coef != 0).mean(axis=0)
low, high = np.percentile(fits.coef, [2.5, 97.5], axis=0)
print(f"{fits.converged.sum()} fits converged")
for j in range(5):
    print(f"x{j}: selected in {shares[j]:4.0%}, 95% of fits from {low[j]:5.2f} to {high[j]:5.2f}")

"""A new penalty: the reverse Huber, a lasso up to `delta` and a ridge beyond (Owen, 2007)."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxreg


class Berhu(jaxreg.Penalty):
    strength: float
    delta: float = 1.0

    structure = jaxreg.Structure(coupling="entry")

    def value(self, coef):
        size = jnp.abs(coef)
        each = size + jnp.maximum(size - self.delta, 0) ** 2 / (2 * self.delta)
        return (self.strength * each).sum(axis=(-2, -1), keepdims=True)

    def proximal_map(self, step):
        cut = step * self.strength

        def prox(v):
            shrunk = jnp.sign(v) * jnp.maximum(jnp.abs(v) - cut, 0)
            return jnp.where(jnp.abs(shrunk) <= self.delta, shrunk, v / (1 + cut / self.delta))

        return prox


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    X = rng.standard_normal((100, 300))
    y = X[:, :3] @ [2.0, -1.0, 0.5] + rng.standard_normal(100)

    print(jaxreg.fit(X, y, Berhu(0.3)).solver)
    print(jaxreg.cross_validate(X, y, Berhu, n_lams=20, cv=5).best_1se)
    print(jax.grad(lambda delta: jaxreg.cv_score(X, y, Berhu(0.3, delta)))(1.0))

"""A new loss: asymmetric least squares, which fits an expectile (Newey and Powell, 1987)."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxreg


class Expectile(jaxreg.losses.Loss):
    tau: float

    def pointwise(self, eta, y):
        return jnp.where(y > eta, self.tau, 1 - self.tau) * (y - eta) ** 2


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 10))
    y = X[:, 0] + np.exp(X[:, 1] / 2) * rng.standard_normal(200)

    print(jaxreg.fit(X, y, jaxreg.lasso(0.05), loss=Expectile(0.9)))
    print(jaxreg.cross_validate(X, y, jaxreg.lasso, loss=Expectile(0.9), n_lams=20, cv=5).lam_min)
    slope = jax.grad(lambda tau: jaxreg.fit(X, y, jaxreg.lasso(0.05), loss=Expectile(tau)).coef[1])
    print(slope(0.9))

"""Each contender's lasso and ridge, as functions of X, y, row weights and lambda."""

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.linear_model import Lasso

import jaxreg


def ours(family):
    return lambda X, y, w, lam: jaxreg.fit(X, y, family(lam), sample_weight=w).coef


def _gram(X, y, w):
    w = jnp.full(len(y), 1 / len(y)) if w is None else w / w.sum()
    X, y = X - w @ X, y - w @ y
    return (X.T * w) @ X, (w * y) @ X


def _fista(gradient, step, thresholds, like):
    """Restarted FISTA in float32, until a step moves less than 1e-5."""

    def advance(state):
        x, ahead, t, _ = state
        v = ahead - step * gradient(ahead)
        new = jnp.sign(v) * jnp.maximum(abs(v) - step * thresholds, 0)
        t = jnp.where((ahead - new) @ (new - x) > 0, 1, t)
        following = (1 + jnp.sqrt(1 + 4 * t * t)) / 2
        return new, new + (t - 1) / following * (new - x), following, abs(new - ahead).max()

    start = (0 * like, 0 * like, jnp.float32(1), jnp.float32(1))
    return jax.lax.while_loop(lambda state: state[3] > 1e-5, advance, start)[0]


def handwritten_lasso(X, y, w, lam):
    gram, right = _gram(X, y, w)
    step = 1 / jnp.linalg.eigvalsh(gram)[-1]
    return _fista(lambda coef: gram @ coef - right, step, lam, right)


def handwritten_logistic(X, y, w, lam):
    """The intercept comes last."""
    X, w = jnp.c_[X, jnp.ones(len(X))], w / w.sum()
    step = 4 / jnp.linalg.eigvalsh((X.T * w) @ X)[-1]
    thresholds = jnp.full(X.shape[1], lam).at[-1].set(0)
    return _fista(lambda coef: (w * (jax.nn.sigmoid(X @ coef) - y)) @ X, step, thresholds, X[0])


def handwritten_ridge(X, y, w, lam):
    gram, right = _gram(X, y, w)
    return jnp.linalg.solve(gram + lam * jnp.eye(len(gram)), right)


def with_jaxopt(prox):
    def solve(X, y, w, lam):
        import jaxopt

        gram, right = _gram(X, y, w)
        step = 1 / jnp.linalg.eigvalsh(gram)[-1]
        solver = jaxopt.ProximalGradient(
            lambda coef, gram, right: coef @ gram @ coef / 2 - coef @ right,
            getattr(jaxopt.prox, prox),
            stepsize=1.0,
            tol=1e-5,
            maxiter=5000,
        )
        return solver.run(0 * right, lam * step, gram * step, right * step).params

    return solve


def scikit_learn(X, y, w, lam, tol=1e-6):
    model = Lasso(float(lam), tol=tol, max_iter=10**7, precompute=w is None and len(y) > X.shape[1])
    return model.fit(np.float64(X), np.float64(y), None if w is None else np.float64(w)).coef_

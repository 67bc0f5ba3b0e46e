"""What a gradient costs."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxreg
from benchmarks.gradients.shared import best_times, signals, simulate


def _data(n, p, correlation, n_signals):
    rng = np.random.default_rng(0)
    return simulate(n, signals(p, rng.choice(p, n_signals, False), rng), correlation, rng)[:2]


def beside_the_value():
    for n, p in [(500, 5000), (2000, 1000), (2000, 300)]:
        X, y = _data(n, p, 0.7, 40)
        for make, point in [
            (lambda a: jaxreg.lasso(a[0]) + jaxreg.ridge(a[1]), jnp.array([0.1, 0.01])),
            (lambda weights: jaxreg.lasso(0.1, weights), jnp.ones(p)),
        ]:

            def score(params, X=X, y=y, make=make):
                return jaxreg.cv_score(X, y, make(params))

            row = {"rows x features": f"{n} x {p}", "hyperparameters": point.size}
            for name, wrap in [("eager", lambda f: f), ("jit", jax.jit)]:
                value, both = best_times([wrap(score), wrap(jax.value_and_grad(score))], point)
                row[f"{name}: value"] = f"{value * 1e3:.0f} ms"
                row[f"{name}: with gradient"] = f"{both / value:.2f}x"
            yield row


def beside_jaxopt():
    for n, p, correlation in [(100, 300, 0.95), (300, 2000, 0.7)]:
        yield _race(n, p, correlation)


def _race(n, p, correlation):
    """The gradient of a validation error in one lasso weight per feature."""
    import jaxopt

    X, y = _data(2 * n, p, correlation, 10)
    (X, X_new), (y, y_new), weights = np.split(X, 2), np.split(y, 2), jnp.full(p, 0.1)

    def error(coef):
        return jnp.mean((X_new @ coef - y_new) ** 2)

    def ours(weights):
        return error(jaxreg.fit(X, y, jaxreg.lasso(1.0, weights), fit_intercept=False).coef)

    def theirs(tol, solve):
        solver = jaxopt.ProximalGradient(
            lambda coef: jnp.mean((X @ coef - y) ** 2) / 2,
            jaxopt.prox.prox_lasso,
            tol=tol,
            maxiter=100_000,
            implicit_diff_solve=solve,
        )
        return jax.jit(jax.value_and_grad(lambda w: error(solver.run(jnp.zeros(p), w).params)))

    # The closed form needs only the support and its signs.
    signs = np.sign(jaxreg.fit(X, y, jaxreg.lasso(0.1), fit_intercept=False).coef)
    support, exact = np.flatnonzero(signs), np.zeros(p)
    gram, signs = X[:, support].T @ X[:, support] / n, signs[support]
    coef = np.linalg.solve(gram, X[:, support].T @ y / n - 0.1 * signs)
    residual = X_new[:, support] @ coef - y_new
    exact[support] = -signs * np.linalg.solve(gram, 2 * X_new[:, support].T @ residual / n)

    def miss(function):
        return np.linalg.norm(function(weights)[1] - exact) / np.linalg.norm(exact)

    def tight(matvec, right):
        return jaxopt.linear_solve.solve_normal_cg(matvec, right, tol=1e-11)

    for tol in 10.0 ** -np.arange(5, 12):  # the loosest setting that is accurate enough
        if miss(peer := theirs(tol, tight)) <= 1e-5:
            break
    own = jax.jit(jax.value_and_grad(ours))
    own_time, peer_time = best_times([own, peer], weights, repeats=2)
    return {
        "rows x features, correlation": f"{n} x {p}, {correlation}",
        "jaxreg": f"{own_time * 1e3:.1f} ms (error {miss(own):.0e})",
        "jaxopt": f"{peer_time * 1e3:.0f} ms (error {miss(peer):.0e})",
        "ratio": f"{peer_time / own_time:.0f}x",
        "error of jaxopt's default linear solve": f"{miss(theirs(1e-10, None)):.0e}",
    }

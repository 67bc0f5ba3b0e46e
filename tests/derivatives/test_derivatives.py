import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from problems import H, Y, correlated

import jaxreg
from jaxreg.linalg.conjugate_gradient import conjugate_gradient

X, y = correlated(30, 8)
GROUPS = [0, 1, 0, 1, 2, 2, 3, 3]


def difference(function, point, direction=1.0, step=1e-4):
    """A shorter step would magnify the solver's own error beyond the tolerance."""
    return (function(point + step * direction) - function(point - step * direction)) / (2 * step)


def assert_close(actual, expected, rtol=1e-5):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=rtol * np.abs(expected).max())


def lasso_slope(X, coef):
    """d coef / d lam, from the optimality conditions on the support."""
    support = np.flatnonzero(coef)
    columns = X[:, support] - X[:, support].mean(axis=0)
    slope = np.zeros(len(coef))
    slope[support] = -np.linalg.solve(columns.T @ columns / len(X), np.sign(coef[support]))
    return slope


@pytest.mark.parametrize(
    ("transform", "solver"),
    [(jax.jacfwd, "auto"), (jax.jacrev, "auto"), (lambda f: jax.jit(jax.jacrev(f)), "fista")],
)
def test_correlated_wide_lasso_matches_the_closed_form(x64, transform, solver):
    X, y = correlated(40, 100, correlation=0.95)
    slope = transform(lambda lam: jaxreg.fit(X, y, jaxreg.lasso(lam), solver=solver).coef)(0.03)
    assert_close(slope, lasso_slope(X, np.asarray(jaxreg.fit(X, y, jaxreg.lasso(0.03)).coef)))


def test_trace_of_the_prediction_jacobian_is_the_support_size(x64):
    X, y = correlated(40, 100, correlation=0.95)
    penalty = jaxreg.lasso(0.05)
    jacobian = jax.jit(jax.jacfwd(lambda y: jaxreg.fit(X, y, penalty).predict(X)))(y)
    support = np.count_nonzero(jaxreg.fit(X, y, penalty).coef)
    assert np.trace(jacobian) == pytest.approx(support + 1, abs=1e-7)  # with the intercept


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_gradient_in_all_data_through_standardization(x64, loss):
    rng = np.random.default_rng(1)
    point = [X, np.exp(y / 3), rng.uniform(0.5, 2, 30), rng.normal(0, 0.2, 30), np.ones(8)]

    def score(X, y, sample_weight, offset, weights):
        penalty = jaxreg.elastic_net(0.1, 0.7, weights)
        options = {"sample_weight": sample_weight, "offset": offset, "standardize": True}
        return jaxreg.cv_score(X, y, penalty, cv=3, loss=loss, **options)

    gradients = jax.jit(jax.grad(score, range(5)))(*point)
    for i, gradient in enumerate(gradients):
        direction = rng.standard_normal(gradient.shape)
        expected = difference(
            lambda a, i=i: score(*point[:i], a, *point[i + 1 :]), point[i], direction
        )
        assert_close(np.vdot(gradient, direction), expected)


RESPONSES = {
    "huber": y,
    "logistic": y > 0,
    "multinomial": np.digitize(y, [-1, 1]),
    "cox": np.column_stack([np.exp(-y / 2).round(1) + 0.1, np.arange(30) % 4 > 0]),
}


@pytest.mark.parametrize("loss", RESPONSES)
def test_every_loss(x64, loss):
    def score(lam):
        return jaxreg.cv_score(X, RESPONSES[loss], jaxreg.elastic_net(lam), cv=3, loss=loss)

    assert_close(jax.grad(score)(0.1), difference(score, 0.1))


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_without_an_intercept(x64, wrap):
    def score(lam):
        return jaxreg.cv_score(X + 1, y + 3, jaxreg.elastic_net(lam), cv=3, fit_intercept=False)

    assert_close(wrap(jax.grad(score))(0.1), difference(score, 0.1))


FAMILIES = {
    "fused": lambda lam: jaxreg.total_variation(lam) + jaxreg.lasso(lam / 2),
    "smooth": jaxreg.custom_penalty(lambda coef: jnp.sqrt(coef**2 + 1).sum()),
    "sparse group": lambda lam: jaxreg.sparse_group_lasso(lam, GROUPS),
    "slope": lambda lam: jaxreg.slope(lam, np.linspace(2, 0.5, 8)),
    "mcp": lambda lam: jaxreg.mcp(lam, 8.0),
    "moving bounds": lambda lam: jaxreg.lasso(0.05) + jaxreg.box(-lam, 3 * lam),
    "no exact prox": lambda lam: jaxreg.group_lasso(lam, GROUPS) + jaxreg.box(-0.1, 3 * lam),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_every_kind_of_penalty(x64, name):
    def score(lam):
        return jaxreg.cv_score(X, y, FAMILIES[name](lam), cv=3)

    assert_close(jax.grad(score)(0.2), difference(score, 0.2, step=3e-4))


def test_second_derivative_under_vmap(x64):
    def score(lam):
        return jaxreg.cv_score(X, y, jaxreg.sparse_group_lasso(lam, GROUPS), cv=3)

    lams = np.array([0.1, 0.2])
    second = jax.jit(jax.vmap(jax.hessian(score)))(lams)
    assert_close(second, [difference(jax.grad(score), lam) for lam in lams])


def test_ridge_with_more_features_than_rows_and_a_free_one(x64):
    (X, y), rng = correlated(12, 40), np.random.default_rng(1)
    weights, centred = np.append(0, rng.uniform(1, 2, 39)), X - X.mean(axis=0)
    system = centred.T @ centred / 12 + 0.3 * np.diag(weights)
    coef = np.linalg.solve(system, centred.T @ y / 12)
    slope = jax.jacfwd(lambda lam: jaxreg.fit(X, y, jaxreg.ridge(lam, weights)).coef)(0.3)
    assert_close(slope, -np.linalg.solve(system, weights * coef), 1e-8)


def test_path_of_sparse_input_in_float32():
    sparse, lams = scipy.sparse.csr_array(X), np.array([0.05, 0.3])
    slopes = jax.jit(jax.jacfwd(lambda s: jaxreg.path(sparse, y, jaxreg.lasso, s * lams).coef))(1.0)
    assert slopes.dtype == np.float32
    for slope, lam in zip(slopes, lams, strict=True):
        assert_close(slope, lam * lasso_slope(X, jaxreg.fit(X, y, jaxreg.lasso(lam)).coef), 1e-4)


@pytest.mark.parametrize(
    ("X", "penalty", "expected"),
    [
        (H, lambda lam: jaxreg.lasso(lam, [1, np.inf, 1]), [-1, 0, 0]),
        (H, lambda lam: jaxreg.lasso(10 * lam), [0, 0, 0]),
        (H, lambda lam: jaxreg.group_lasso(lam, [0, 1, 2]), [-1, 1, 0]),
        (np.column_stack([H[:, :2], (H[:, 0] + H[:, 2]) / 2]), jaxreg.lasso, [-1, 1, 0]),
    ],
    ids=["infinite weight", "empty support", "zero group", "tie at the threshold"],
)
def test_edges(x64, X, penalty, expected):
    slope = jax.jacrev(lambda lam: jaxreg.fit(X, Y, penalty(lam)).coef)(0.5)
    np.testing.assert_allclose(slope, expected, atol=1e-8)


@pytest.mark.parametrize("factorize", [True, False])
def test_duplicate_columns(x64, monkeypatch, factorize):
    if not factorize:
        monkeypatch.setattr("jaxreg.derivatives.fits._MAX_PROBE_ENTRIES", -1)
    X = np.column_stack([H, H[:, 0]])
    slope = jax.jacfwd(lambda lam: jaxreg.fit(X, Y, jaxreg.lasso(lam)).coef)(0.5)
    np.testing.assert_allclose([slope[0] + slope[3], *slope[1:3]], [-1, 1, 0], atol=1e-6)


def test_an_unconverged_fit_has_a_nan_derivative(x64):
    def score(lam):
        return jaxreg.cv_score(X, y, jaxreg.elastic_net(lam), cv=3, max_iter=1, tol=1e-12)

    with pytest.warns(jaxreg.ConvergenceWarning):
        assert np.isnan(jax.grad(score)(0.01))


@pytest.mark.usefixtures("usual_modes")
def test_a_failed_linear_solve_is_nan():
    rotation = np.array([[0.0, 1.0], [-1.0, 0.0]])
    assert np.isnan(conjugate_gradient(lambda u: u @ rotation, np.ones((1, 2)))).all()


def test_new_values_and_new_data_do_not_compile(x64, caplog):
    def gradient(X, lam):
        return jax.grad(lambda lam: jaxreg.cv_score(X, y, jaxreg.elastic_net(lam), cv=3))(lam)

    gradient(X, 0.1)
    with jax.log_compiles():
        gradient(X + 1, 0.5)
        assert "Compiling" not in caplog.text
        jax.jit(lambda a: a + 1)(jnp.ones(1))
        assert "Compiling" in caplog.text

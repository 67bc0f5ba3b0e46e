"""What every operator must do: agree with the dense matrix that it stands for."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from new_operator import Convolution
from numpy.testing import assert_allclose

import jaxreg as jr
from jaxreg.losses import resolve
from jaxreg.operators import DenseMatrix, ImplicitMatrix, SparseMatrix
from jaxreg.operators.resident import ResidentMatrix
from jaxreg.problem import make_problem
from jaxreg.problem.grams import fold_grams

pytestmark = [
    pytest.mark.usefixtures("x64"),
    pytest.mark.filterwarnings("ignore::jaxreg.GridEdgeWarning"),
]

N = 24
KERNEL = 0.6 ** np.arange(N) * (np.arange(N) < 7)
X = scipy.linalg.circulant(KERNEL)
y = X @ np.isin(np.arange(N), [3, 15]) + 0.1 * np.sin(np.arange(N) ** 2)

OPERATORS = {
    "dense": lambda X=X: DenseMatrix(X),
    "sparse": lambda X=X: SparseMatrix.from_scipy(scipy.sparse.csc_array(X)),
    "resident": lambda X=X: ResidentMatrix(jnp.asarray(X)),
    "implicit": lambda: ImplicitMatrix.of(Convolution(KERNEL)),
}
rng = np.random.default_rng(0)
FOLDS = {
    "one": rng.random((1, N)) * (np.arange(N) > 2),
    "partition": np.r_[np.arange(N) % 3 != np.c_[0:3], np.ones((1, N))] * rng.random(N),
    "bootstrap": rng.poisson(1.0, (4, N)) * 1.0,
}


@pytest.mark.parametrize("xp", [np, jnp])
@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.usefixtures("usual_modes")
def test_products_moments_and_columns(name, xp):
    matrix, (vectors, weights) = OPERATORS[name](), rng.random((2, 3, N))
    stack = xp.asarray(vectors[None, :, None])
    assert isinstance(matrix.dot(stack), xp.ndarray)
    assert_allclose(matrix.dot(stack)[0, :, 0], vectors @ X.T)
    assert_allclose(matrix.transpose_dot(stack)[0, :, 0], vectors @ X)
    assert_allclose(matrix.moments(xp.asarray(weights)), [weights @ X, weights @ X**2])
    assert_allclose(matrix.take_columns(np.array([5, 2])).to_dense(), X[:, [5, 2]], atol=1e-15)
    assert 0 < matrix.cost <= X.size


def problem_and_grams(matrix, X, weights):
    options = {"dtype": np.dtype(float), "n_outputs": 1, "fit_intercept": True, "standardize": True}
    problem = make_problem(matrix, y[None], weights, None, resolve("squared"), **options)
    covariances = np.array([np.cov(X.T, aweights=row, bias=True) for row in weights])
    gain = problem.design.gain[:, 0]
    return problem, covariances * gain * gain.mT


@pytest.mark.parametrize("folds", FOLDS)
@pytest.mark.parametrize("name", ["dense", "sparse", "resident"])
@pytest.mark.usefixtures("usual_modes")
def test_fold_grams_are_weighted_correlations(name, folds):
    problem, expected = problem_and_grams(OPERATORS[name](), X, FOLDS[folds])
    assert_allclose(fold_grams(problem), expected, atol=1e-12)


@pytest.mark.parametrize("outlier", [0, 1e7])
@pytest.mark.parametrize("name", ["dense", "sparse"])
def test_a_held_out_outlier_leaves_a_folds_gram_exact(name, outlier):
    spoiled = X + outlier * (np.arange(N) == 0)[:, None]
    problem, expected = problem_and_grams(OPERATORS[name](spoiled), spoiled, FOLDS["partition"])
    assert_allclose(fold_grams(problem), expected, atol=1e-10)


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_a_users_operator_gives_the_fits_of_its_matrix(loss):
    def results(X):
        options = {"loss": loss, "standardize": True, "sample_weight": 1 + np.arange(N) % 2}
        free = np.arange(N) > 0
        cv = jr.cross_validate(
            X, abs(y), lambda lam: jr.lasso(lam, free), n_lams=5, cv=3, **options
        )
        return np.r_[cv.lams, cv.mean[:2], cv.best_1se.predict(X)]

    assert_allclose(results(Convolution(KERNEL)), results(X), rtol=1e-3, atol=1e-4)


def test_derivatives_flow_to_an_operators_arrays():
    def score(kernel):
        return jr.cv_score(Convolution(kernel), y, jr.elastic_net(0.02), cv=3)

    h = 1e-5 * np.cos(np.arange(N))
    expected = (score(KERNEL + h) - score(KERNEL - h)) / 2
    assert_allclose(jax.jit(jax.grad(score))(KERNEL) @ h, expected, rtol=1e-4)


def test_a_faulty_operator_is_refused():
    class Untransposed(Convolution):
        def transpose_dot(self, vectors):
            return self.dot(vectors)

    class Flat(Convolution):
        def dot(self, coef):
            return super().dot(coef).ravel()

    for operator, message in [
        (Convolution(KERNEL * np.nan), "holds NaN"),
        (Untransposed(KERNEL), "not the transpose"),
        (Flat(KERNEL), "must map"),
    ]:
        with pytest.raises(ValueError, match=message):
            jr.fit(operator, y, jr.lasso(0.1))

import tracemalloc

import jax
import numpy as np
import pytest
import scipy.sparse
from jax.experimental.sparse import BCOO
from numpy.testing import assert_allclose, assert_array_equal
from problems import correlated

import jaxreg as jr

pytestmark = pytest.mark.filterwarnings("ignore::jaxreg.GridEdgeWarning")

X, y = correlated(70, 100)
X = X * (abs(X) > 1)
X[:, 0], X[:, 1] = 0, 1e9 + y  # an empty column, and a full one far from zero
OPTIONS = {"standardize": True, "sample_weight": np.arange(70) % 3}
DENSE = jr.fit(X, y, jr.elastic_net(0.1), **OPTIONS)


def untidy():
    """Every entry twice, at half its value, in no order."""
    rows, columns = (np.tile(index, 2) for index in np.nonzero(X))
    order = np.random.default_rng(0).permutation(len(rows))
    return X[rows, columns][order] / 2, np.c_[rows, columns][order]


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok", "bsr"])
def test_every_scipy_format(form, kind):
    sparse = getattr(scipy.sparse, f"{form}_{kind}")(X)
    fit = jr.fit(sparse, y, jr.elastic_net(0.1), **OPTIONS)
    assert_allclose(fit.coef, DENSE.coef, atol=1e-8)
    assert_allclose(fit.predict(sparse), DENSE.predict(X), atol=1e-5)


def test_unsorted_duplicate_entries_add_up_and_stay_as_given():
    values, indices = untidy()
    order = np.argsort(indices[:, 1], stable=True)
    starts = np.searchsorted(indices[order, 1], np.arange(101))
    sparse = scipy.sparse.csc_array((values[order], indices[order, 0], starts), X.shape)
    assert_allclose(jr.fit(sparse, y, jr.elastic_net(0.1), **OPTIONS).coef, DENSE.coef, atol=1e-8)
    assert_array_equal(sparse.data, values[order])
    assert_array_equal(sparse.indices, indices[order, 0])


def test_bcoo_eagerly_and_traced(x64):
    values, indices = untidy()
    padded = BCOO((np.r_[values, 5.0], np.r_[indices, [X.shape]]), shape=X.shape)

    def coef(X, lam):
        return jr.fit(X, y, jr.elastic_net(lam), **OPTIONS).coef

    assert_allclose(coef(padded, 0.1), DENSE.coef, atol=1e-8)
    value, slope = jax.jit(lambda X: jax.jvp(lambda lam: coef(X, lam), (0.1,), (1.0,)))(padded)
    assert_allclose(value, DENSE.coef, atol=1e-8)
    assert_allclose(slope, (coef(X, 0.10001) - coef(X, 0.09999)) / 2e-5, atol=1e-4)


@pytest.mark.parametrize("l1_ratio", [1.0, 0.0])
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_a_large_matrix_is_never_made_dense(loss, l1_ratio):
    rng = np.random.default_rng(0)
    sparse = scipy.sparse.random_array((6000, 30_000), density=1e-3, format="csc", rng=rng)
    target = sparse[:, :300].sum(axis=1) + 0.1 * rng.normal(size=6000)
    target = target > 0.2 if loss == "logistic" else target
    family, ratio = (lambda lam: jr.elastic_net(lam, l1_ratio)), 0.3 if l1_ratio else 1e-6
    tracemalloc.start()
    cv = jr.cross_validate(sparse, target, family, loss=loss, cv=3, n_lams=5, min_ratio=ratio)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert cv.converged and cv.path.coef[-1].any()
    assert peak < 6000 * 30_000 * 8 / 5

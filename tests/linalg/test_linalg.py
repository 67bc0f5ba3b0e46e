import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxreg.linalg.anderson import anderson_weights
from jaxreg.linalg.cholesky import solve_positive

pytestmark = pytest.mark.usefixtures("x64", "usual_modes")
BOTH = pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["numpy", "jax"])


@BOTH
@pytest.mark.parametrize("first", [0, 1, 2])
def test_anderson_weights_give_the_shortest_mix_of_those_that_count(first, transform):
    residuals = np.random.default_rng(0).standard_normal((3, 7))
    others = np.linalg.lstsq((residuals[first:2] - residuals[2]).T, -residuals[2])[0]
    weights = transform(anderson_weights)(residuals, np.arange(3) < first)
    assert_allclose(weights, np.r_[np.zeros(first), others, 1 - others.sum()], atol=1e-11)


@BOTH
def test_an_indefinite_system_gives_nan_and_spoils_no_other(transform):
    matrices = np.array([[[4.0, 2], [2, 3]], [[1, 2], [2, 1]]])
    solved, pivots = transform(solve_positive)(matrices, np.ones((2, 2, 1)))
    assert_allclose(solved[..., 0], [[1 / 8, 1 / 4], [np.nan] * 2])
    assert_allclose(pivots, [[4, 2], [np.nan] * 2])

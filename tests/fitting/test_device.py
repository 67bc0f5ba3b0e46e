import pickle

import jax
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from problems import correlated
from sklearn.base import clone

import jaxreg as jr
from jaxreg import estimators
from jaxreg.devices import Placement

X, y = correlated(40, 6)
LAST = jax.devices()[-1]


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(Placement, "is_one_cpu", False)


@pytest.mark.parametrize("device", [LAST, f"{LAST.platform}:{LAST.id}"])
@pytest.mark.gpu
def test_a_frame_goes_to_the_device_with_its_names(device, as_on_a_gpu):
    frame = pytest.importorskip("pandas").DataFrame(X.astype(np.float32), columns=list("abcdef"))
    fit, expected = (jr.fit(frame, y, jr.lasso(0.1), device=each) for each in (device, None))
    assert fit.coef.devices() == {LAST} and fit.solver[0] == "DouglasRachford"
    assert fit.selected == expected.selected
    assert_allclose(fit.coef, expected.coef, atol=1e-6)


@pytest.mark.gpu
def test_float64_keeps_its_precision_for_a_32_bit_caller_and_under_jit(as_on_a_gpu):
    def coef(lam):
        return jr.fit(X + 1e7, y, jr.ridge(lam), device=LAST).coef

    expected = jr.fit(X, y, jr.ridge(0.1)).coef
    assert_allclose(coef(0.1), expected, atol=1e-8)
    assert_allclose(jax.jit(coef)(0.1), expected, atol=1e-6)


@pytest.mark.filterwarnings("ignore::jaxreg.GridEdgeWarning")
@pytest.mark.parametrize("name", ["Ridge", "RidgeCV", "LassoCV", "PenalizedRegressor"])
def test_an_estimator_with_a_device_clones_fits_and_pickles(name, as_on_a_gpu):
    kind = getattr(estimators, name)
    model = pickle.loads(pickle.dumps(clone(kind(device=LAST)).fit(X, y)))
    assert model.model_.solver[0] in ("DouglasRachford", "Cholesky")
    assert model.device == f"{LAST.platform}:{LAST.id}"
    assert_allclose(model.predict(X), kind().fit(X, y).predict(X), atol=1e-6)


def test_what_cannot_be_placed_is_refused(as_on_a_gpu):
    with pytest.raises(ValueError, match="JAX has no device 'tpu:99'"):
        jr.fit(X, y, jr.lasso(0.1), device="tpu:99")
    with pytest.raises(TypeError, match="device must be"):
        jr.fit(X, y, jr.lasso(0.1), device=0)
    with pytest.raises(ValueError, match="device needs a dense X"):
        jr.fit(scipy.sparse.csr_array(X), y, jr.lasso(0.1), device=LAST)


def test_a_subclass_without_the_keyword_still_clones():
    class Mild(estimators.Lasso):
        def __init__(self, alpha=0.1):
            super().__init__(alpha)

    assert_allclose(clone(Mild()).fit(X, y).coef_, jr.fit(X, y, jr.lasso(0.1)).coef)

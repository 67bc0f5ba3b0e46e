"""X sharded by rows, or copied, over four CPU devices."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from numpy.testing import assert_allclose
from problems import correlated

import jaxreg as jr
from jaxreg.solvers.first_order import driver

pytestmark = pytest.mark.usefixtures("x64")

CPUS = jax.devices("cpu")
GRID = {"grid": {"l1_ratio": [0.3, 0.6, 1.0]}, "cv": 4, "n_lams": 12}


def on_mesh(shape, spec, *arrays, kind=AxisType.Explicit):
    names, devices = ("rows", "copies"), CPUS[: np.prod(shape)]
    mesh = jax.make_mesh(shape, names, axis_types=(kind,) * 2, devices=devices)
    return jax.device_put(arrays, NamedSharding(mesh, PartitionSpec(*spec)))


@pytest.mark.parametrize(
    ("shape", "size", "loss"),
    [
        ((4, 1), (200, 12), "squared"),
        ((2, 2), (200, 12), "squared"),
        ((2, 2), (60, 80), "logistic"),
    ],
)
@pytest.mark.slow
def test_cross_validation_equals_that_on_one_cpu(shape, size, loss):
    X, y = correlated(*size)
    X[:, 0] += 1e6
    y = y if loss == "squared" else 1.0 * (y > 0)
    weights = np.arange(len(y)) % 3 * 1.0
    options = {"loss": loss, "standardize": True, **GRID}
    expected = jr.cross_validate(X, y, jr.elastic_net, sample_weight=weights, **options)
    X[weights == 0] = np.nan  # as padding might be
    Xs, ys, ws = on_mesh(shape, ["rows"], X, y, weights)
    cv = jr.cross_validate(Xs, ys, jr.elastic_net, sample_weight=ws, **options)
    assert cv.converged and cv.best_params == expected.best_params
    assert_allclose(np.asarray(cv.scores), expected.scores, rtol=1e-4)
    assert_allclose(np.asarray(cv.best.coef), expected.best.coef, atol=1e-7)
    assert cv.mean.sharding.is_fully_replicated and cv.mean.devices() == Xs.devices()


def test_folds_and_grid_points_are_shared_among_copies_of_x(monkeypatch):
    shares, run = [], driver._run

    def spy(task, queue, *rest):
        x = queue.slots.state.x
        shares.append((len(x), len(x.addressable_shards[0].data), task.n_fits))
        return run(task, queue, *rest)

    monkeypatch.setattr(driver, "_run", spy)
    X, y = correlated(40, 50)
    cv = jr.cross_validate(*on_mesh((1, 4), [], X), y, jr.elastic_net, **GRID)
    assert_allclose(np.asarray(cv.mean), jr.cross_validate(X, y, jr.elastic_net, **GRID).mean, 1e-4)
    # 5 folds x 3 grid points: no device has more than 4 of the 15 paths.
    assert shares[0] == (16, 4, 12)


@pytest.mark.parametrize("set_mesh", [False, True])
def test_fits_predict_by_rows_and_differentiate_eagerly(set_mesh):
    X, y = correlated(40, 50)
    Xs, ys = on_mesh((4, 1), ["rows"], X, y)

    def slope(X, y):
        return jax.grad(lambda lam: jr.fit(X, y, jr.lasso(lam)).coef.sum())(0.2)

    with jax.set_mesh(Xs.sharding.mesh) if set_mesh else contextlib.nullcontext():
        errors, found = jr.fit(Xs, ys, jr.lasso(0.2)).predict(Xs) - ys, slope(Xs, ys)
    assert errors.sharding.is_equivalent_to(ys.sharding, 1)
    assert_allclose(np.asarray(errors), jr.fit(X, y, jr.lasso(0.2)).predict(X) - y, atol=1e-7)
    assert_allclose(float(found), slope(X, y), rtol=1e-7)


@pytest.mark.slow
def test_memory_falls_in_proportion_to_the_row_shards_and_gradients_hold():
    X, y = correlated(4000, 24)

    def score(lam, X, y):
        return jr.cv_score(X, y, jr.lasso(lam), cv=3)

    gradient = jax.jit(jax.grad(score, argnums=(0, 1)))
    expected, memory = gradient(0.1, *jax.device_put((X, y), CPUS[0])), []
    for shards, kind in ((2, AxisType.Auto), (4, AxisType.Explicit)):
        data = on_mesh((shards, 1), ["rows"], X, y, kind=kind)
        compiled = gradient.lower(0.1, *data).compile()
        in_lam, in_x = compiled(0.1, *data)
        assert_allclose(float(in_lam), expected[0], rtol=1e-6)
        assert_allclose(np.asarray(in_x), expected[1], atol=1e-9)
        assert in_x.addressable_shards[0].data.shape == (4000 // shards, 24)
        used = compiled.memory_analysis()
        memory.append(
            used.argument_size_in_bytes + used.temp_size_in_bytes + used.output_size_in_bytes
        )
    assert memory[1] < 0.55 * memory[0]


def test_a_missing_value_in_a_shard_is_named():
    X, y = correlated(40, 50)
    X[33, 7] = np.nan
    with pytest.raises(ValueError, match=r"X has a missing value \(NaN\) at row 33, column 7"):
        jr.fit(*on_mesh((4, 1), ["rows"], X, y), jr.lasso(0.1))


def test_results_live_on_the_device_of_x():
    X, y = correlated(40, 6)
    X = jax.device_put(X, CPUS[2])
    cv = jr.cross_validate(X, jnp.asarray(y), jr.lasso, cv=3, n_lams=20)
    tuned = jr.tune(X, y, jr.ridge, 1.0, cv=3)
    for array in (cv.mean, cv.best.coef, cv.path.coef, cv.predict(X), tuned.best.coef):
        assert array.devices() == {CPUS[2]}
    assert cv.predict(jax.device_put(X, CPUS[1])).devices() == {CPUS[1]}

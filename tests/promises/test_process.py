"""jaxreg as a guest in a process: threads, forks, precision, memory and pickles."""

import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import G, T, correlated, with_timestamp
from threadpoolctl import threadpool_info

import jaxreg as jr
from jaxreg import memory, threads

pytestmark = pytest.mark.filterwarnings("ignore::jaxreg.GridEdgeWarning")

X, y = correlated(600, 800)


def run_alone(code):
    finished = subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=120)
    assert finished.returncode == 0, finished.stderr.decode()


@pytest.fixture
def two_threads(monkeypatch):
    monkeypatch.setattr(threads._limit, "usual", lambda: [2])


def search(score):
    return jr.cross_validate(X, y, jr.lasso, [1.0, 0.5], cv=2, score=score, greater_is_better=False)


def test_a_score_function_may_fit_and_other_calls_do_not_wait_for_it(two_threads):
    inside, other_is_done, limits = threading.Event(), threading.Event(), threadpool_info()

    def score(target, prediction, sample_weight):
        assert threading.current_thread() is not threading.main_thread()
        inside.set()
        assert other_is_done.wait(30)
        return np.mean((target - prediction) ** 2) + 0 * jr.cv_score(X, y, jr.lasso(1.0), cv=2)

    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(search, score)
        assert inside.wait(30)
        plain = search("mse")
        other_is_done.set()
        assert_allclose(waiting.result(60).mean, plain.mean)
    assert threadpool_info() == limits


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_during_a_fit_can_fit():
    run_alone("""
import os, signal, threading, time
import numpy as np, jaxreg as jr
from jaxreg import threads
X = np.random.default_rng(0).standard_normal((600, 800))
y, before, done = X[:, :300].sum(axis=1), threads.available(), threading.Event()
def keep_fitting():
    while not done.is_set():
        jr.cross_validate(X, y, jr.lasso, [0.5], cv=2)  # on the pool's threads
        jr.fit(X, y, jr.ridge(0.1))  # on those of BLAS
threading.Thread(target=keep_fitting).start()
for _ in range(12):
    time.sleep(0.03)
    if not (child := os.fork()):
        signal.alarm(60)
        fit = jr.cross_validate(X[:, :200], y, jr.lasso, [0.5], cv=2)
        os._exit(0 if fit.converged and threads.available() == before else 1)
    if os.waitpid(child, 0)[1]:
        os._exit(1)
done.set()
""")


@pytest.mark.parametrize("wide", [False, True])
def test_a_score_function_runs_in_the_callers_mode_on_every_thread(wide, two_threads):
    seen = set()

    def score(target, prediction, sample_weight):
        seen.add(jnp.asarray(prediction).dtype.name)
        return jnp.mean((target - prediction) ** 2)

    with jax.enable_x64(wide):
        search(score)
    assert seen == {"float64" if wide else "float32"}


def test_each_worker_limits_a_blas_that_counts_by_thread(monkeypatch):
    class PerThread(threading.local):
        num_threads = 4

        def set_num_threads(self, count):
            self.num_threads = count

    library = PerThread()
    monkeypatch.setattr(threads, "_libraries", lambda _: [library])
    assert threads.run(lambda job: library.num_threads, range(4), 2) == [1] * 4
    assert library.num_threads == threads.available() == 4


def test_a_blas_that_cannot_be_asked_gets_the_cores(monkeypatch):
    monkeypatch.setattr(threads, "_libraries", lambda _: [])
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert threads.available() == 8
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert threads.available() == 3


def test_calls_leave_the_process_as_it_was():
    run_alone("""
import io, multiprocessing, sys, threading, tracemalloc
import jax, numpy as np, scipy.linalg, scipy.optimize, scipy.sparse
tracemalloc.start()
import jaxreg as jr
now, peak = tracemalloc.get_traced_memory()
assert peak - now < 2**23  # freeing a large block would change glibc's thresholds
tracemalloc.stop()
from jaxreg.estimators import LassoCV
X = np.random.default_rng(0).standard_normal((30, 3)).astype("float32")
LassoCV().fit(X, X[:, 0] + X[:, 1] ** 2).predict(X)
from jax._src import xla_bridge
assert not xla_bridge.backends_are_initialized()  # each joblib worker would claim GPU memory
from threadpoolctl import threadpool_info
limits, large = threadpool_info(), np.random.default_rng(0).standard_normal((600, 800))
jr.cross_validate(large, large[:, 0], jr.lasso, [0.5], cv=3)
assert threadpool_info() == limits
terminal, errors = io.StringIO(), sys.stderr
terminal.isatty = lambda: True
for sys.stderr in (errors, terminal, None):
    jr.path(X, X[:, 0], jr.lasso)
    jr.tune(X, X[:, 0], jr.ridge, 1.0, steps=1, progress=True)
sys.stderr = errors
multiprocessing.set_start_method("spawn")
assert threading.active_count() == 1
""")


def test_results_for_numpy_x_stay_on_the_cpu():
    first, *_, last = jax.devices()
    with jax.default_device(last):
        fit = jr.fit(G.astype("float32"), T, jr.lasso(0.1))
    assert fit.coef.device == first
    assert (jax.device_put(G, last) @ fit.coef).device == last


def test_without_a_cpu_backend_nothing_calls_back(monkeypatch):
    def only_accelerators(*args, backend=None, **options):
        raise RuntimeError("Unknown backend cpu")

    def score(lam):
        return jr.cv_score(G, T, jr.lasso(lam))

    expected = jax.grad(score)(0.1)
    monkeypatch.setattr(jax, "local_devices", only_accelerators)
    slope = jax.jit(jax.grad(score))
    assert "callback" not in slope.lower(0.1).as_text()
    assert_allclose(slope(0.1), expected, rtol=1e-3)
    assert jr.fit(G.astype("float32"), T, jr.lasso(0.1)).converged


@pytest.mark.parametrize("stats", [None, {}, {"bytes_in_use": 5}])
def test_a_device_need_not_report_its_memory(stats):
    device = SimpleNamespace(memory_stats=lambda: stats)
    assert memory.device_memory(device, 1).total == memory.host_memory().total


@pytest.mark.parametrize(
    ("membership", "folder", "files"),
    [
        ("0::/pod/job", "pod", ("memory.max", "memory.current", "inactive_file")),
        (
            "4:memory:/elsewhere",
            "memory",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
        ),
    ],
)
def test_a_containers_limit_counts(membership, folder, files, tmp_path, monkeypatch):
    (tmp_path / "membership").write_text(f"1:cpu:/\n{membership}\n")
    (tmp_path / folder / "job").mkdir(parents=True)
    (tmp_path / folder / "job" / "memory.max").write_text("max\n")
    contents = {files[0]: "9000\n", files[1]: "5000\n", "memory.stat": f"anon 1\n{files[2]} 2000\n"}
    for name, text in contents.items():
        (tmp_path / folder / name).write_text(text)
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(memory, "_CONTROL_GROUPS", tmp_path)
    assert memory.host_memory() == (9000, 6000)
    with pytest.raises(MemoryError):
        jr.fit(G, T, jr.lasso(0.1), solver="fista")


@pytest.mark.parametrize("first", ["eager", "traced"])
@pytest.mark.slow
def test_32_bit_and_64_bit_uses_of_the_same_arrays_come_in_either_order(first):
    X, y, blocks = G.copy(), T.copy(), np.array([0, 0, 1, 1, 2])
    groups, scales = [0, 0, 1, 1, len(first)], np.linspace(1, 2, 5)

    def error(b):
        return jnp.mean((X @ b - y) ** 2) / 2

    own = jr.custom_penalty(lambda b: ((scales * b) ** 2).sum() / 2)
    jitted, kept = jax.jit(error), []

    def eager():
        jr.tune(X, y, lambda lam: jr.group_lasso(lam, groups), 0.1, steps=1)
        jr.tune(X, y, lambda lams: jr.ridge(1.0, lams[blocks]), np.ones(3), steps=1)
        assert_allclose(
            jr.fit(X, y, own(0.1)).coef, jr.fit(X, y, jr.ridge(0.1, scales**2)).coef, 1e-7
        )
        expected = jr.fit(X, y, jr.lasso(0.1), fit_intercept=False).coef
        for fun in (error, jitted):
            assert_allclose(jr.minimize(fun, np.zeros(5), jr.lasso(0.1)).x, expected, atol=1e-9)

    def traced():
        kept.append(jax.jit(lambda b: error(b * scales) + b[blocks].sum()))
        slope = jax.grad(lambda lam: jr.cv_score(X, y, jr.group_lasso(lam, groups)))(0.1)
        assert slope > 0 and kept[-1](jnp.ones(5)).dtype == jitted(jnp.ones(5)).dtype == np.float32

    for step in (eager, traced) if first == "eager" else (traced, eager):
        step()


def test_a_fit_made_in_64_bit_mode_unpickles_whole_in_the_default_one():
    X = with_timestamp(G[:, ::-1], 3.0)
    with jax.enable_x64(True):
        results = [jr.fit(X, T, jr.lasso(0.01)), jr.tune(X, T, jr.lasso, 0.1, steps=1)]
        expected, stored = [np.asarray(each.predict(X)) for each in results], pickle.dumps(results)
    assert_array_equal([each.predict(X) for each in pickle.loads(stored)], expected)


def gamma(eta, y):
    return y * jnp.exp(-eta) + eta


@pytest.mark.parametrize("function", [gamma, lambda eta, y: gamma(eta, y), jax.jit(gamma)])
def test_users_functions_pickle(function):
    fit = jr.fit(G, np.exp(T), jr.lasso(0.1), loss=jr.losses.custom(function, mean=jnp.exp))
    penalty = jr.custom_penalty(jnp.linalg.norm, lambda v, step: v / 2)(2.0)
    restored = pickle.loads(pickle.dumps((fit, penalty)))
    assert_array_equal(restored[0].predict(G), fit.predict(G))
    assert restored[1]([3.0, 4.0]) == 10 and restored[1].prox([3.0])[0] == 1.5


def test_importing_loads_no_heavy_library():
    run_alone("""
import sys, jaxreg
heavy = "optax sklearn matplotlib pandas scipy.linalg scipy.optimize scipy.sparse scipy.special"
assert not (loaded := set(heavy.split()) & set(sys.modules)), loaded
""")

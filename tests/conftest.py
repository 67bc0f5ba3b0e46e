from pathlib import Path

import jax
import pytest

# Several devices, for the tests of sharding. This must come before JAX's first operation.
jax.config.update("jax_num_cpu_devices", 4)
# Most of the suite's time is compilation. The benchmarks check optimized code.
jax.config.update("jax_disable_most_optimizations", True)
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")

DATA = Path(__file__).parents[1] / "examples" / "data"


def read(name):
    """The tests for a GPU must run without pandas."""
    return pytest.importorskip("pandas").read_csv(DATA / f"{name}.csv")


@pytest.fixture
def x64():
    """Run as a 64-bit caller. Without it, tests run in JAX's default 32-bit mode."""
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="session")
def boston():
    frame = read("Boston")
    return frame.drop(columns="medv"), frame["medv"]


@pytest.fixture(scope="session")
def hitters():
    frame = pytest.importorskip("pandas").get_dummies(read("Hitters").dropna(), drop_first=True)
    return frame.drop(columns="Salary"), frame["Salary"]


@pytest.fixture
def usual_modes():
    """For optax, for users' own code, and for the package's insides, which broadcast freely."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield

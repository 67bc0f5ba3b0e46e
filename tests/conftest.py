from pathlib import Path

import jax
import pandas as pd
import pytest

# Several devices, for the tests of sharding. This must come before JAX's first operation.
jax.config.update("jax_num_cpu_devices", 4)

DATA = Path(__file__).parents[1] / "examples" / "data"


@pytest.fixture
def x64():
    """Run as a 64-bit caller. Without it, tests run in JAX's default 32-bit mode."""
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="session")
def boston():
    frame = pd.read_csv(DATA / "Boston.csv")
    return frame.drop(columns="medv"), frame["medv"]


@pytest.fixture(scope="session")
def hitters():
    frame = pd.get_dummies(pd.read_csv(DATA / "Hitters.csv").dropna(), drop_first=True)
    return frame.drop(columns="Salary"), frame["Salary"]

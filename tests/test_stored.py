"""Pickles written by released versions open, print and give the same numbers."""

import pickle
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from stored_objects import observe

STORED = sorted((Path(__file__).parent / "stored").glob("format_*/*.pkl"))

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


@pytest.mark.parametrize("file", STORED, ids=lambda file: f"{file.parent.name}/{file.stem}")
def test_a_stored_object_gives_the_same_numbers(file):
    stored = pickle.loads(file.read_bytes())
    expected = np.load(file.with_name("observed.npz"))[file.stem]
    for each in (stored, pickle.loads(pickle.dumps(stored))):
        assert_allclose(observe(file.stem, each), expected, rtol=1e-6, atol=1e-7)
        assert repr(each) == repr(stored)
    assert jnp.ones(1).dtype == np.float32


def test_a_damaged_pickle_leaves_the_precision_as_it_was():
    (file,) = (file for file in STORED if file.match("format_1/result-in_64_bit_mode.pkl"))
    with pytest.raises((pickle.UnpicklingError, EOFError)):
        pickle.loads(file.read_bytes()[:-900])
    assert jnp.ones(1).dtype == np.float32

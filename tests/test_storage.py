"""Pickles written by released versions open, print and give the same numbers."""

import copy
import io
import pickle
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from stored_objects import distance, observe, towards

import jaxreg as jr
from jaxreg import storage

STORED = sorted((Path(__file__).parent / "stored").glob("format_*/*.pkl"))

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


@pytest.mark.parametrize("file", STORED, ids=lambda file: f"{file.parent.name}/{file.stem}")
def test_a_stored_object_gives_the_same_numbers(file):
    stored = pickle.loads(file.read_bytes())
    expected = np.load(file.with_name("observed.npz"))[file.stem]
    for each in (stored, pickle.loads(pickle.dumps(stored)), copy.copy(stored)):
        assert_allclose(observe(file.stem, each), expected, rtol=1e-6, atol=1e-7)
        assert repr(each) == repr(stored)
    assert jnp.ones(1).dtype == np.float32


def test_a_damaged_pickle_leaves_the_precision_as_it_was():
    (file,) = (file for file in STORED if file.match("format_1/result-in_64_bit_mode.pkl"))
    with pytest.raises((pickle.UnpicklingError, EOFError)):
        pickle.loads(file.read_bytes()[:-900])
    assert jnp.ones(1).dtype == np.float32


class PublicOnly(pickle.Unpickler):
    def find_class(self, module, name):
        if module.startswith("jaxreg"):
            assert module in ("jaxreg", "jaxreg.losses") and name in sys.modules[module].__all__
        return super().find_class(module, name)


@pytest.mark.parametrize("file", STORED, ids=lambda file: f"{file.parent.name}/{file.stem}")
def test_a_new_pickle_names_only_what_is_public(file):
    stored = pickle.loads(file.read_bytes())
    assert type(PublicOnly(io.BytesIO(pickle.dumps(stored))).load()) is type(stored)


@pytest.mark.parametrize(
    "family",
    [jr.elastic_net, jr.sparse_group_lasso, jr.fused_lasso, jr.custom_penalty(distance, towards)],
)
def test_families_and_their_penalties_pickle_by_public_names(family):
    again, penalty = PublicOnly(io.BytesIO(pickle.dumps((family, family(0.5))))).load()
    assert repr(again(0.5)) == repr(penalty) == repr(family(0.5))


def test_a_later_format_is_refused(monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(storage, "FORMAT", storage.FORMAT + 1)
        stored = pickle.dumps(jr.lasso(0.1))
    with pytest.raises(pickle.UnpicklingError, match="upgrade"):
        pickle.loads(stored)


def test_a_users_subclass_keeps_its_class():
    assert type(pickle.loads(pickle.dumps(OwnLasso(0.5)))) is OwnLasso


class OwnLasso(jr.estimators.Lasso):
    pass


def test_a_custom_family_of_format_1_opens():
    family = pickle.loads((Path(__file__).parent / "stored" / "custom_family_1.pkl").read_bytes())
    assert_allclose(family(0.5)(np.array([1.0, 2.0])), 8.5)

"""Penalties print as they were written."""

import pickle

import jax
import numpy as np
import pytest

import jaxreg

WRITTEN = [
    "lasso(0.1)",
    "lasso(0.1, weights=[1, 0, 2.5])",
    "ridge(2, weights={'age': 0})",
    "elastic_net(0.3)",
    "elastic_net(0.3, l1_ratio=0.9, weights=[1, 0, 2.5]) + nonnegative()",
    "sparse_group_lasso(1, groups=['a', 'a', 'b'], l1_ratio=0.25)",
    "fused_lasso(1) + box(lower=-1, upper=[1, 2, 3])",
    "group_lasso(1)",
    "group_lasso(1, groups=[5, 5, 2], weights=[1, 3])",
    "group_lasso(1, groups={'age': 'a', 'dose': 'b'})",
    "lq(1, q=0.5)",
    "mcp(0.2) + ridge(1e-05)",
    "2 * scad(0.2, gamma=4)",
    "slope(1, weights=[3, 2, 1])",
    "nuclear(1) + total_variation(2) + box(upper=0)",
    "quadratic(1, matrix=[[2, 0], [0, 1]])",
    "constrained(lasso(1), 3)",
    "adaptive_lasso(0.1, gamma=2, pilot=ridge(1))",
]


@pytest.mark.parametrize("text", WRITTEN)
def test_a_penalty_prints_as_written(text):
    penalty = eval(text, vars(jaxreg).copy())
    assert repr(penalty) == text
    assert repr(jax.tree.map(np.asarray, penalty)) == text
    assert repr(pickle.loads(pickle.dumps(penalty))) == text


def test_long_and_traced_parameters_show_their_size():
    assert repr(jaxreg.lasso(1.0, np.ones(50))) == "lasso(1, weights=<array (50,)>)"
    assert repr(jaxreg.group_lasso(1.0, np.arange(50) // 5)) == "group_lasso(1, groups=<50 values>)"
    assert "shape=()" in repr(jax.eval_shape(jaxreg.elastic_net, 1.0))
    seen = []
    jax.jit(lambda lam: seen.append(repr(jaxreg.lasso(lam) + jaxreg.mcp(lam))))(1.0)
    assert seen == ["lasso(<traced>) + mcp(<traced>)"]


def test_a_custom_penalty_names_its_function():
    def pinball(coef, tilt):
        return (abs(coef) + tilt * coef).sum()

    penalty = jaxreg.custom_penalty(pinball)(0.5, tilt=0.25)
    assert repr(penalty) == "custom_penalty(pinball)(0.5, tilt=0.25)"

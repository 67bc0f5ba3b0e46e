"""Checks on a user's penalty, whose mistakes the solvers and the certificate would agree on."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.backend import Array, as_floats, lane_sum
from jaxreg.penalties import lanes
from jaxreg.penalties.base import Penalty
from jaxreg.penalties.structure import COUPLINGS, Structure
from jaxreg.tracing import is_transformed
from jaxreg.tracing.closures import call_compiled, trace

_STEPS = np.geomspace(1e-2, 1e2, 5).reshape(-1, 1, 1, 1)
_NEARBY = np.array([1, 0.8, 1.25]).reshape(1, -1, 1, 1)


def check_user_terms(penalty: Penalty, shape: tuple[int, int]) -> None:
    """`penalty` is in lanes, and `shape` is (outputs, features). Values are checked eagerly."""
    for term in penalty.terms:
        structure = term.structure
        if not isinstance(structure, Structure) or structure.coupling not in COUPLINGS:
            raise TypeError(
                f"{type(term).__name__}.structure must be a jaxreg.Structure whose coupling is one "
                f"of {COUPLINGS}, not {structure!r}"
            )
        if structure.portable:
            continue
        _check_lanes(term, shape)
        if is_transformed():
            continue
        if not term.is_valid():
            raise ValueError(f"{type(term).__name__}.strength must be at least 0")
        if structure.convex and structure.has_prox:
            _check_prox(lanes.select(term, slice(1), slice(1)), shape)


def _check_lanes(term: Penalty, shape: tuple[int, int]) -> None:
    both = np.broadcast_shapes((2, 1), *(x.shape[:2] for x in jax.tree.leaves(term)))
    coef = jax.ShapeDtypeStruct((*both, *shape), np.float32)
    found = trace(lambda term, coef: term.value(coef), term, coef)[1].shape
    if found != (*both, 1, 1):
        raise ValueError(
            f"{type(term).__name__}.value must give one number for each lane, as "
            f".sum(axis=(-2, -1), keepdims=True) does, but maps {coef.shape} to {found}. "
            "Its fields come with four axes too, unless they are marked static."
        )


def _check_prox(term: Penalty, shape: tuple[int, int]) -> None:
    term = term.replace(strength=np.full((1, 1, 1, 1), 0.3)) if hasattr(term, "strength") else term
    v = np.random.RandomState(0).standard_normal(shape)
    if call_compiled(_is_beaten, *as_floats((term, v), np, np.float64)):
        raise ValueError(
            f"the prox of {type(term).__name__} does not agree with its value: it must minimize "
            "step * value(b) + ||b - v||**2 / 2, but its result for another step is lower"
        )


def _is_beaten(term: Penalty, v: Array) -> Array:
    """Other steps give rivals that are sure to respect any constraint."""
    steps = _STEPS * _NEARBY
    points = term.proximal_map(steps)(jnp.broadcast_to(v, (*steps.shape[:2], *v.shape)))
    cost, distance = _STEPS * term.value(points), lane_sum((points - v) ** 2) / 2
    slack = 1e-2 * distance + 1e-5 * abs(cost) + 1e-10  # the prox may be iterative, or in float32
    return ((cost + distance - slack)[:, :1] > cost + distance).any()

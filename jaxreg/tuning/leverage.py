"""How strongly each row pulls its own prediction: the basis of leave-one-out and SURE.

For a sparse fit the exact leverages jump when a feature enters and are flat in between, so their
gradient would not see the cost of a larger model. The prox's slope is therefore averaged over a
narrow window. For ridge, whose prox is linear, that changes nothing.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.backend import Array, as_floats, is_traced, lane_sum, matmul, namespace, stop_gradient
from jaxreg.derivatives.host_linear import HostLinear
from jaxreg.derivatives.implicit import LinearMap
from jaxreg.fitting.job import Job
from jaxreg.penalties import Penalty
from jaxreg.solvers.solution import Solution

_WINDOW = 0.15  # in standard errors of a coefficient


class Leverage(NamedTuple):
    """Each field has shape (1, 1, 1, rows)."""

    eta: Array
    slope: Array  # the loss's derivative in eta
    influence: Array  # how far a row's eta falls when its slope rises by one
    hat: Array  # the diagonal of the hat matrix


def leverage(job: Job, penalty: Penalty, solution: Solution) -> Leverage:
    if penalty.coupling != "entry" or len(penalty.pieces) > 1 or penalty.smooth:
        raise ValueError(
            "criterion 'loo' and 'sure' need a penalty that acts on each coefficient alone, "
            f"not {penalty}: use 'cv'"
        )
    problem = job.problem
    design, loss, y, w = problem.design, problem.loss, problem.y, problem.weights
    dot: LinearMap = design.dot
    transpose_dot: LinearMap = design.transpose_dot
    penalty, coef, intercept = as_floats((penalty, *solution[:2]), jnp, np.float64)
    if namespace(y) is np:
        dot = HostLinear(design.dot, design.transpose_dot, coef.shape, w.shape)
        transpose_dot = HostLinear(design.transpose_dot, design.dot, w.shape, coef.shape)
    eta = dot(coef) + intercept + (0 if problem.offset is None else problem.offset)
    slope, curvature = loss.derivative(eta, y, w), w * loss.curvature(eta, y, w)
    step = 1 / problem.curvature
    variance = lane_sum((w * slope) ** 2) / problem.null_curvature
    passed = _mean_slope(penalty, coef - step * transpose_dot(w * slope), step, variance)

    index = _padded_support(stop_gradient(passed))
    columns = design.take(index).columns()[0, 0]
    intercept_step = problem.fit_intercept / problem.null_curvature.reshape(1)
    influence = w * _quadratic_forms(columns, passed, step, index, intercept_step, curvature)
    return Leverage(eta, slope, influence, influence * loss.curvature(eta, y, w))


@jax.jit
def _mean_slope(penalty: Penalty, point: Array, step: Array, variance: Array) -> Array:
    width = _WINDOW * jnp.sqrt(step * variance + 1e-300) + 1e-6 * abs(point)
    prox = penalty.proximal_map(step)
    return (prox(point + width) - prox(point - width)).ravel() / (2 * width.ravel())


def _padded_support(passed: Array) -> np.ndarray:
    """The features that count, then others up to a power of 4, so that few shapes compile."""
    if is_traced(passed):
        return np.arange(len(passed))
    unused = np.asarray(passed) == 0
    size = 4 ** int(np.ceil(np.log2(max((~unused).sum(), 64)) / 2))
    return np.argsort(unused, stable=True)[:size]


@jax.jit
def _quadratic_forms(
    columns: Array, passed: Array, step: Array, index: Array, intercept_step: Array, weights: Array
) -> Array:
    """``z' (Z W Z' + R)^-1 z`` for each row z, where ``R = (1 - passed) / (passed * step)``."""
    m, n = columns.shape
    columns, weights = jnp.concatenate([columns, jnp.ones((1, n))]), weights.ravel()
    reach = jnp.append((passed * step.ravel())[index], intercept_step)
    slack = jnp.append(1 - passed[index], 0)
    slack = jnp.where(abs(slack) < 1e-9, 1e-9, slack)  # keeps duplicate columns solvable
    if m <= n:
        system = reach[:, None] * matmul(columns * weights, columns.T) + jnp.diag(slack)
        return (columns * jnp.linalg.solve(system, reach[:, None] * columns)).sum(axis=0)
    kernel = matmul(columns.T * (reach / slack), columns)
    return jnp.linalg.solve(jnp.eye(n) + kernel * weights, kernel).diagonal()

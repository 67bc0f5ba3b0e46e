"""How strongly each row pulls its own prediction: the basis of leave-one-out and SURE.

For a sparse fit the exact leverages jump when a feature enters and are flat in between, so their
gradient would not see the cost of a larger model. The prox's slope is therefore averaged over a
narrow window. For ridge, whose prox is linear, that changes nothing.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.backend import Array, as_floats, lane_sum, matmul, namespace, stop_gradient
from jaxreg.fitting.job import Job
from jaxreg.losses import Loss
from jaxreg.penalties import Penalty
from jaxreg.solvers.solution import Solution
from jaxreg.tracing import is_concrete
from jaxreg.tuning.adjoint import Partials, padded_size

_WINDOW = 0.15  # in standard errors of a coefficient


class Leverage(NamedTuple):
    """Each field has shape (1, 1, 1, rows)."""

    eta: Array
    slope: Array  # the loss's derivative in eta
    influence: Array  # how far a row's eta falls when its slope rises by one
    hat: Array  # the diagonal of the hat matrix


class Rows(NamedTuple):
    """The problem without X, padded with rows of weight zero."""

    loss: Loss
    y: Array
    response: Array  # y as it was given, before any shift
    offset: Array
    weights: Array
    null_curvature: Array
    fit_intercept: Array


class Leverages:
    """The criterion ``finish(rows, leverage, *numbers)``, on the features that count.

    Rows and features are padded, so that data sets of similar sizes share one program.
    """

    def __init__(
        self, job: Job, finish: Callable[..., Array], *numbers: float, compiles: bool = True
    ) -> None:
        problem = self._problem = job.problem
        n = problem.design.n_rows
        unit = max(padded_size(n, 128, 2) // 8, 128)
        self._padding = -n % unit
        # Padding repeats a row that counts, at which the loss is sure to be finite.
        order = np.append(np.arange(n), np.full(self._padding, np.argmax(problem.weights)))
        offset = 0 * problem.y if problem.offset is None else problem.offset
        y, response, offset = (
            np.asarray(a, float)[:, order] for a in (problem.y, job.data.response.y, offset)
        )
        self._rows = Rows(
            problem.loss,
            y,
            response,
            offset,
            np.asarray(problem.weights)[..., order] * (np.arange(len(order)) < n),
            np.asarray(problem.null_curvature),
            np.float64(problem.fit_intercept),
        )
        self._finish, self._numbers = finish, numbers
        self._both = _compiled_both if compiles else _both

    def loss(self, penalty: Penalty, solution: Solution) -> Array:
        if penalty.structure.coupling != "entry" or penalty.structure.smooth:
            raise ValueError(
                "criterion 'loo' and 'sure' need a penalty that acts on each coefficient alone, "
                f"not {penalty}: use 'cv'"
            )
        if is_concrete((penalty, solution)):  # one program serves values and gradients
            return self.partials(penalty, solution)[0]
        return _criterion(self._finish, *self._arguments(penalty, solution)[1])

    def partials(self, penalty: Penalty, solution: Solution) -> tuple[Array, Partials]:
        index, arguments = self._arguments(penalty, solution)
        value, slopes = jax.device_get(self._both(self._finish, *arguments))

        def scattered(values: np.ndarray) -> np.ndarray:
            result = np.zeros(solution.coef.shape)
            result[..., index] = values[..., : len(index)]
            return result

        in_penalty, in_coef, in_intercept = slopes
        return value, Partials(
            scattered(in_coef), in_intercept, jax.tree.map(scattered, in_penalty)
        )

    def _arguments(self, penalty: Penalty, solution: Solution) -> tuple[np.ndarray, tuple]:
        index = self._counted(*stop_gradient((penalty, *solution[:2])))
        m = len(index)
        smallest = 256 if self._problem.design.n_rows <= 512 else 64
        size = min(padded_size(m, smallest, 4), padded_size(solution.coef.shape[-1], 64, 2))
        order, real = np.resize(index, size), np.arange(size) < m
        columns = np.asarray(self._problem.design.take(index).columns()[0, 0])
        columns = np.pad(columns, [(0, size - m), (0, self._padding)])

        def taken(values: Array) -> Array:
            return namespace(values).broadcast_to(values, solution.coef.shape)[..., order]

        fit = (jax.tree.map(taken, penalty), taken(solution.coef), solution.intercept)
        step = taken(1 / self._problem.curvature)
        fit = as_floats(fit, namespace(*jax.tree.leaves(fit)), np.float64)
        return index, (fit, columns, step, real, self._rows, self._numbers)

    def _counted(self, penalty: Penalty, coef: Array, intercept: Array) -> np.ndarray:
        """The features in the fit or near enough to enter it, and at least one."""
        problem = self._problem
        if not is_concrete((penalty, coef, intercept)):
            return np.arange(coef.shape[-1])
        penalty, coef, intercept = as_floats((penalty, coef, intercept), np, float)
        w, step = problem.weights, 1 / problem.curvature
        rows = w * problem.loss.derivative(problem.predict(coef, intercept), problem.y, w)
        point = coef - step * problem.design.transpose_dot(rows)
        passed = np.asarray(_mean_slope(penalty, point, step, rows, problem.null_curvature))
        return np.flatnonzero((passed != 0) | (coef.ravel() != 0) | (np.arange(len(passed)) == 0))


def _criterion(
    finish: Callable[..., Array],
    fit: tuple[Penalty, Array, Array],
    columns: Array,
    step: Array,
    real: Array,
    rows: Rows,
    numbers: tuple[float, ...],
) -> Array:
    (penalty, coef, intercept), (loss, y, _, offset, w, *_) = fit, rows
    eta = matmul(coef, columns) + intercept + offset
    slope, curvature = loss.derivative(eta, y, w), loss.curvature(eta, y, w)
    point = coef - step * matmul(w * slope, columns.T)
    passed = real * _mean_slope(penalty, point, step, w * slope, rows.null_curvature)
    intercept_step = rows.fit_intercept / rows.null_curvature.reshape(1)
    influence = w * _quadratic_forms(columns, passed, step, intercept_step, w * curvature)
    return finish(rows, Leverage(eta, slope, influence, influence * curvature), *numbers).sum()


def _both(finish: Callable[..., Array], *arguments: Any) -> tuple[Array, Any]:
    return jax.value_and_grad(_criterion, argnums=1)(finish, *arguments)


_compiled_both = jax.jit(_both, static_argnums=0)


def _mean_slope(
    penalty: Penalty, point: Array, step: Array, slopes: Array, null_curvature: Array
) -> Array:
    variance = lane_sum(slopes**2) / null_curvature
    width = _WINDOW * (step * variance + 1e-300) ** 0.5 + 1e-6 * abs(point)
    prox = penalty.proximal_map(step)
    return (prox(point + width) - prox(point - width)).ravel() / (2 * width.ravel())


@jax.jit
def _quadratic_forms(
    columns: Array, passed: Array, step: Array, intercept_step: Array, weights: Array
) -> Array:
    """``z' (Z W Z' + R)^-1 z`` for each row z, where ``R = (1 - passed) / (passed * step)``."""
    m, n = columns.shape
    columns, weights = jnp.concatenate([columns, jnp.ones((1, n))]), weights.ravel()
    reach = jnp.append(passed * step.ravel(), intercept_step)
    slack = jnp.append(1 - passed, 0)
    slack = jnp.where(abs(slack) < 1e-9, 1e-9, slack)  # keeps duplicate columns solvable
    if m <= n:
        system = reach[:, None] * matmul(columns * weights, columns.T) + jnp.diag(slack)
        return (columns * jnp.linalg.solve(system, reach[:, None] * columns)).sum(axis=0)
    kernel = matmul(columns.T * (reach / slack), columns)
    return jnp.linalg.solve(jnp.eye(n) + kernel * weights, kernel).diagonal()

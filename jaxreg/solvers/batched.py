"""The compiled plan: ISTA or FISTA over all folds and many lambdas, as wide matrix products."""

import functools

import jax
import jax.numpy as jnp

from jaxreg.backend import Array, lane_max
from jaxreg.penalties import Penalty, lanes
from jaxreg.problem import Problem, Status, certify, composite, evaluate
from jaxreg.problem.certificate import Certificate
from jaxreg.solvers.proximal_gradient import Composite, proximal_gradient
from jaxreg.solvers.solution import Settings, Solution
from jaxreg.solvers.splitting import davis_yin

_BATCH_ENTRIES = 2**24


def solve_batched(
    problem: Problem,
    penalty: Penalty,
    n_lams: int,
    free: Array,
    settings: Settings,
    start: Solution | None,
) -> Solution:
    """Solve consecutive batches of lambdas, each started from the end of the one before.

    Neighbouring lambdas take about equally long, so few lanes idle while a batch finishes.
    """
    per_lam = problem.n_folds * problem.n_outputs * sum(problem.design.matrix.shape)
    widest = 10 if jax.default_backend() == "cpu" else 50
    width = max(1, min(widest, n_lams, _BATCH_ENTRIES // per_lam)) if penalty.convex else 1
    if start is None:
        shape = (problem.n_folds, 1, problem.n_outputs, problem.design.n_features)
        origin = (jnp.zeros(shape, problem.dtype), problem.null_intercept)
    else:
        origin = (start.coef, start.intercept)
    # The residual costs few iterations to lower further, and is what bounds coefficient errors.
    aim = settings.tol * ((1e-4 if settings.polish else 0.1) if problem.dtype == "float64" else 1)
    limits = (settings.tol, min(settings.tol, max(aim, 1e-13)), jnp.int32(settings.max_iter))
    return _scan(problem, penalty, free, origin, limits, n_lams, width, settings.solver != "ista")


@functools.partial(jax.jit, static_argnums=(5, 6, 7))
def _scan(
    problem: Problem,
    penalty: Penalty,
    free: Array,
    origin: tuple[Array, Array],
    limits: tuple[Array, Array, Array],
    n_lams: int,
    width: int,
    accelerate: bool,
) -> Solution:
    def solve_batch(x: Array, batch: Array) -> tuple[Array, tuple[Array, ...]]:
        start = jnp.repeat(x, width, axis=1)
        fits = _solve(problem, lanes.select(penalty, lams=batch), free, start, limits, accelerate)
        return fits[0][:, -1:], fits

    def in_order(field: Array) -> Array:
        return jnp.moveaxis(field, 0, 1).reshape(problem.n_folds, -1, *field.shape[3:])[:, :n_lams]

    batches = jnp.minimum(jnp.arange(-(-n_lams // width) * width), n_lams - 1).reshape(-1, width)
    _, fits = jax.lax.scan(solve_batch, composite.join(*origin), batches)
    x, *reports = map(in_order, fits)
    return Solution(*composite.part(x), *(report[..., 0, 0] for report in reports))


def _solve(
    problem: Problem,
    penalty: Penalty,
    free: Array,
    start: Array,
    limits: tuple[Array, Array, Array],
    accelerate: bool,
) -> tuple[Array, Array, Array, Array]:
    tol, aim, max_iter = limits
    rough = composite.rough_part(penalty)
    has_smooth = any(term.smooth for term in penalty.terms)
    curvature = composite.diagonal(problem, penalty)

    def judge(x: Array, residual: Array) -> Certificate:
        coef, intercept = composite.part(x)
        evaluation = evaluate(problem, problem.predict(coef, intercept), free)
        if has_smooth:
            pull = evaluation.pull - composite.smooth_gradient(penalty, coef)
            evaluation = evaluation._replace(pull=pull, loss_gap=lambda scale: jnp.nan * scale)
        own = None
        if len(rough.pieces) > 1:
            own = lane_max(abs(composite.part(residual)[0]) / jnp.sqrt(curvature))
        return certify(rough, coef, evaluation, curvature, problem.null_objective, tol, own)

    def finished(x: Array, residual: Array) -> Array:
        certificate = judge(x, residual)
        reached = (certificate.status == Status.CONVERGED) & (certificate.residual <= aim)
        hopeless = (certificate.status == Status.UNBOUNDED) | jnp.isnan(certificate.residual)
        return (reached & (tol > 0)) | hopeless

    objective = Composite(
        functools.partial(composite.gradient, problem, penalty),
        tuple(functools.partial(composite.proximal, piece) for piece in rough.pieces),
        composite.metric(problem, penalty),
        longest_step=1.0 if problem.loss.quadratic or not penalty.convex else 1e6,
        affine=problem.loss.quadratic and not has_smooth,
    )
    method = proximal_gradient if len(rough.pieces) == 1 else davis_yin
    x, residual, n_iter = method(objective, start, finished, max_iter, accelerate)
    certificate = judge(x, residual)
    return x, certificate.gap, certificate.status, n_iter

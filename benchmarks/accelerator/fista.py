"""Textbook FISTA under `vmap`: a fixed step, no warm start, and no restart."""

import time
from collections.abc import Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import xlogy

from benchmarks.accelerator.device import matmul, put, timed
from benchmarks.accelerator.report import Row
from benchmarks.accelerator.workloads import ALL_ROWS, Source
from benchmarks.judge.losses import LOSSES
from benchmarks.ladder import PEER_ACCURACY
from benchmarks.problem import Solution

_CHUNK = 20  # iterations between looks at the gaps and the clock

State = tuple[Array, Array, Array]  # iterate and extrapolated point (intercept first), and t


def _advance(
    logistic: bool, X: Array, y: Array, step: Array, w: Array, l1: Array, l2: Array, state: State
) -> tuple[State, Array]:
    """A chunk of iterations for one lambda and one fold, whose row weights `w` sum to 1."""
    mean = jax.nn.sigmoid if logistic else lambda eta: eta

    def iterate(_: Array, state: State) -> State:
        x, z, t = state
        residual = w * (mean(matmul(X, z[1:]) + z[0]) - y)
        v = z[1:] - step * matmul(residual, X)
        coef = jnp.sign(v) * jnp.maximum(abs(v) - step * l1, 0) / (1 + step * l2)
        new, t_new = (
            jnp.append(z[0] - step * residual.sum(), coef),
            (1 + jnp.sqrt(1 + 4 * t**2)) / 2,
        )
        return new, new + (t - 1) / t_new * (new - x), t_new

    state = jax.lax.fori_loop(0, _CHUNK, iterate, state)
    coef = state[0][1:]
    eta = matmul(X, coef) + state[0][0]
    loss = jnp.logaddexp(0, eta) - y * eta if logistic else (y - eta) ** 2 / 2
    primal = jnp.sum(w * loss) + l1 * abs(coef).sum() + l2 / 2 * jnp.sum(coef**2)

    for _ in range(2 if logistic else 1):  # a dual point needs residuals that sum to zero
        m = mean(eta)
        eta -= jnp.sum(w * (m - y)) / (jnp.sum(w * m * (1 - m)) if logistic else 1)
    pull = abs(matmul(w * (mean(eta) - y), X))
    m = y + jnp.where(l2 > 0, 1, jnp.minimum(1, l1 / pull.max())) * (mean(eta) - y)
    conjugate = xlogy(m, m) + xlogy(1 - m, 1 - m) if logistic else (m**2 - y**2) / 2
    excess = jnp.where(l2 > 0, jnp.sum(jnp.maximum(pull - l1, 0) ** 2) / (2 * l2), 0)
    return state, primal + jnp.sum(w * conjugate) + excess


def _top_eigenvalue(X: Array) -> Array:
    """Of X'X, by power iteration, with a margin since that approaches from below."""

    def iterate(_: Array, v: Array) -> Array:
        return matmul(matmul(X, v / jnp.linalg.norm(v)), X)

    return 1.05 * jnp.linalg.norm(jax.lax.fori_loop(0, 50, iterate, X[0]))


def measure(source: Source, cap: float) -> Iterator[Row]:
    """All folds and lambdas of one l1_ratio at a time. Compilation and scoring are not timed."""
    work = source.load()
    logistic, n_ratios = work.loss == "logistic", len(work.ratios)
    training = work.folds != np.arange(ALL_ROWS + 1)[:, None]
    n_rows = training.sum(axis=1, keepdims=True)
    (X, y, weights), transfer = put("float64", work.X, work.y, training / n_rows)
    loss = LOSSES[work.loss](work.y)
    target = PEER_ACCURACY * loss.value(loss.null_predictor())

    lanes = (len(weights), work.lams.shape[1])
    zeros = jnp.zeros((*lanes, X.shape[1] + 1))
    origin = zeros, zeros, jnp.ones(lanes)
    over_lams = jax.vmap(partial(_advance, logistic), (None, None, None, None, 0, 0, 0))
    over_folds = jax.jit(jax.vmap(over_lams, (None, None, None, 0, None, None, 0)))
    lams = work.lams[0]
    advance = over_folds.lower(X, y, np.float64(1), weights, lams, lams, origin).compile()
    top, seconds = timed(partial(jax.jit(_top_eigenvalue).lower(X).compile(), X))
    step = np.float64(n_rows.min() / float(top) * (4 if logistic else 1))
    yield (row := Row(transfer=transfer))

    start, iterations, solved = time.perf_counter() - seconds, 0, {}
    # Golden-ratio steps through the ratios, so that the first few are a fair sample.
    for point in np.argsort((0.618 * np.arange(n_ratios) + 0.9) % 1):
        l1 = work.lams[point] * work.ratios[point]
        state, share = origin, 0.0
        while share < 1 and time.perf_counter() - start < cap:
            state, gaps = advance(X, y, step, weights, l1, work.lams[point] - l1, state)
            share, iterations = np.mean(np.asarray(gaps) <= target), iterations + _CHUNK
        if share < 1:
            break
        solved[point], seconds = state[0], time.perf_counter() - start

    elapsed = time.perf_counter() - start
    row.flops = 4 * work.X.size * iterations * lanes[0] * lanes[1] / elapsed
    if len(solved) == n_ratios:
        row.seconds, row.converged = seconds, True
    else:
        row.exceeded, row.note = elapsed, f"{len(solved)}/{n_ratios} ratios"
        # The unfinished ratio may already have taken longer than the mean of the others.
        shares = seconds / max(len(solved), 1), elapsed / (len(solved) + 1)
        row.estimate = n_ratios * max(shares) if solved else None
    yield row
    paths = {point: np.asarray(x)[ALL_ROWS] for point, x in solved.items()}
    gaps = [work.gap(i, Solution(work.lams[i], x[:, 1:], x[:, 0])) for i, x in paths.items()]
    row.gap = max(gaps, default=None)
    yield row

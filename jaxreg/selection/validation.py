"""Fitting folds and scoring them on their held-out rows."""

from typing import Any

import numpy as np

from jaxreg.backend import Array, as_floats, namespace, ratio
from jaxreg.fitting.job import Job, Options, checked
from jaxreg.fitting.precision import Mode
from jaxreg.selection.folds import make_folds
from jaxreg.selection.scores import HeldOut, resolve_score
from jaxreg.solvers.solution import Solution


class Validation(Job):
    """A job with one fold for each split of the rows and, if `refit`, a last fold of all rows."""

    def __init__(
        self,
        mode: Mode,
        X: Any,
        y: Any,
        options: Options,
        *,
        cv: Any,
        seed: int,
        groups: Any,
        score: Any,
        greater_is_better: bool | None,
        refit: bool,
    ) -> None:
        data = checked(mode, X, y, options)
        self.score = resolve_score(score, greater_is_better, data)
        training, held_out = make_folds(data, cv, seed, groups)
        self.n_folds = len(training)
        if refit:
            xp = namespace(training)
            training = xp.concatenate([training, xp.ones_like(training[:1])])
        super().__init__(mode, data, options, training)
        self._held_out = held_out * data.weights
        self._totals = self._held_out.sum(axis=1)

    def scores(self, solution: Solution, first: int = 0) -> Array:
        """Shape (folds, lambdas), for a solution whose folds start at `first`.

        The fold of all rows is skipped. A fold with no held-out weight scores NaN.
        """
        count = min(len(solution.coef), self.n_folds - first)
        problem = self.problem
        if solution.columns is not None:
            problem = problem.with_design(problem.design.take(solution.columns))

        def score(part: slice, rows: Any) -> Array:
            folds = slice(first + part.start, first + part.stop)
            design, xp = problem.design.select(folds), namespace(problem.y)
            design = design if isinstance(rows, slice) else design.take_rows(rows)
            y, offset, held_out, totals = as_floats(
                (
                    self.data.response.y,
                    self.data.offset,
                    self._held_out[folds],
                    self._totals[folds, None],
                ),
                xp,
                problem.dtype,
            )
            eta = design.dot(solution.coef[part]) + solution.intercept[part] + problem.y_shift
            eta = eta if offset is None else eta + offset[:, rows]
            weights = (
                ratio(w[:, rows], totals)[:, None, None]
                for w in (held_out, problem.raw_weights[folds])
            )
            values = self.score.compute(HeldOut(problem.loss, eta, y[:, rows], *weights))
            return xp.where(totals > 0, values[..., 0, 0], xp.nan)

        if namespace(problem.y) is not np:
            return score(slice(0, count), slice(None))
        scores = np.full((count, solution.coef.shape[1]), np.nan)
        for i in np.flatnonzero(self._totals[first : first + count]):
            everything = problem.loss.couples_rows and self.score.name == "deviance"
            rows = slice(None) if everything else np.flatnonzero(self._held_out[first + i])
            scores[i] = score(slice(i, i + 1), rows)[0]
        return scores

    def summarize(self, scores: Array) -> tuple[Array, Array]:
        """The mean over folds, each weighted by its held-out weight, and its standard error.

        Folds where the score is undefined at every lambda are left out.
        """
        xp = namespace(scores)
        defined = ~xp.isnan(scores).all(axis=-1, keepdims=True)
        shares = defined * xp.asarray(self._totals, scores.dtype).reshape(
            -1, *(1,) * (scores.ndim - 1)
        )
        shares = shares / shares.sum(axis=0)
        scores = xp.where(defined, scores, 0)
        mean = (shares * scores).sum(axis=0)
        variance = (shares * (scores - mean) ** 2).sum(axis=0) / xp.maximum(
            defined.sum(axis=0) - 1, 1
        )
        positive = variance != 0  # the square root has no derivative at 0
        return mean, (positive * xp.sqrt(xp.where(positive, variance, 1))).astype(mean.dtype)

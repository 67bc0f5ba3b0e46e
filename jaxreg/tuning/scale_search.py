"""The best overall scale of the hyperparameters, on a grid that needs no limits.

A gradient is zero where the penalty removes every feature, and the criterion often has several
local minima along this direction. So descent begins only after a walk in both directions.
"""

import numpy as np

from jaxreg.tuning.objective import Objective, Trial

_SPACING = np.log(2.0)
_MAX_POINTS = 60
_NULL_SIZE = 1e-3
_UNEQUAL = 1e4  # a ratio of columns' curvatures
_EARNING = 0.003  # the relative gain that a halving must bring once the fit has stopped growing


def best_scale(objective: Objective, start: Trial, direction: np.ndarray) -> Trial:
    """The best trial on the line through `start` along `direction`."""
    grid = {0: start}

    def visit(index: int) -> Trial:
        if index not in grid:
            grid[index] = objective(start.logs + index * _SPACING * direction)
        return grid[index]

    def handicapped(index: int) -> tuple[float, int]:
        # Near interpolation the criterion is flat, and a trivial gain there can refit badly.
        trial = grid[index]
        similar = (i for i in grid if grid[i].size > max(trial.size / 2, _NULL_SIZE))
        halvings = max(max(similar, default=index) - index, 0)
        return trial.loss * (1 + np.sign(trial.loss) * _EARNING * halvings), abs(index)

    def lowest() -> int:
        return min(grid, key=handicapped)

    # A huge column enters long before the others. In between, the criterion is level or worse,
    # which is no reason to stop.
    curvature = objective.criterion.job.problem.curvature
    unequal = curvature.max() > _UNEQUAL * curvature.min()

    for sign in (1, -1):
        index, last, stride, strikes = 0, start, 1, 0.0
        for _ in range(_MAX_POINTS):
            if sign > 0 and last.size <= _NULL_SIZE:
                break
            index += sign * stride
            trial, best = visit(index), grid[lowest()].loss
            if np.array_equal(trial.logs, last.logs):  # held by the bounds
                break
            steady = abs(trial.size - last.size) <= 1e-3 * last.size
            null = trial.size <= _NULL_SIZE
            if trial.loss <= best or (null and sign < 0) or trial.loss < last.loss:
                strikes = 0
            elif np.isfinite(best) or sign < 0:
                # Weak penalties are the slow ones to fit, so the way down ends sooner.
                clearly = trial.loss - best > (0.03 if sign < 0 else 0.1) * abs(best)
                strikes += 1 if clearly else 0.4 * (sign < 0)
            if strikes >= 2 or (sign < 0 and steady and not null):
                if not (sign < 0 and unequal and objective.holds_back()):
                    break
                steady = True
            last, stride = trial, 3 if steady or null else 1
    for _ in range(2):  # fill in what long strides skipped
        centre = lowest()
        visit(centre + 1)
        visit(centre - 1)
    return min(grid[lowest()], start, key=lambda trial: trial.loss)

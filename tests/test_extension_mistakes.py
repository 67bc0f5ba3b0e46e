"""A mistake in a user's loss, operator or solver is named. Penalties have their own file."""

import numpy as np
import pytest
from new_loss import Expectile
from problems import correlated

import jaxreg as jr

X, y = correlated(30, 4)


class Unsized(jr.Operator):
    length: int
    shape = property(lambda self: (self.length, self.length))
    dot = transpose_dot = lambda self, vectors: vectors


class Called(Unsized):
    def shape(self):
        return 30, 30


class Bare(jr.solvers.Solver):
    def solve(self, problem, penalty, init, settings):
        return problem.null_fit(settings.n_lams)


@pytest.mark.parametrize(
    ("design", "options", "message"),
    [
        (X, {"loss": Expectile}, "not the class"),
        (X, {"loss": Expectile(np.full(30, 0.5))}, "must be one number"),
        (X, {"loss": jr.losses.huber([1, 2])}, "each of the 1 outputs"),
        (X, {"solver": Bare()}, "must return the result of jaxreg.solvers.certified"),
        (Unsized(30), {}, "must be a static field too"),
        (Called(30), {}, "must be a property"),
    ],
)
def test_the_error_names_the_mistake(design, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jr.fit(design, y, jr.lasso(0.1), **options)

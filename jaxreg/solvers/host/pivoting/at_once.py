"""With few features, every fold and lambda in one batch, since the cost is then in the calls."""

import numpy as np

from jaxreg.solvers.host.models import LeastSquares
from jaxreg.solvers.host.pivoting import guesses
from jaxreg.solvers.host.pivoting.exchange import LIGHT_DAMPING, Net, pivot
from jaxreg.solvers.host.pivoting.rates import HUGE, Rates
from jaxreg.solvers.host.pivoting.stretches import Stretch
from jaxreg.solvers.host.pivoting.tableau import Tableau
from jaxreg.solvers.host.working_set import everything

_LASSO_FEATURES = 160
_NET_FEATURES = 64


def solve_at_once(
    model: LeastSquares, rates: Rates, tol: float, start: np.ndarray | None
) -> Stretch | None:
    """All the fits, or None if the method does not suit or does not settle."""
    n_folds, p = model.problem.n_folds, model.problem.design.n_features
    ridged, warm = bool(rates.ridge.any()), start is not None and len(rates.levels) == 1
    if model.full_grams is None or p > (_NET_FEATURES if ridged else _LASSO_FEATURES):
        return None
    splits = ridged or (len(rates.levels) == 1 and p <= _NET_FEATURES)  # one fit needs no path
    unit = model.curvature[:, 0] ** -0.5
    gram, linear = model.full_grams * unit * unit.mT, model.null_pull[:, 0] * unit
    weights = np.minimum(rates.weights[:, None] * unit, HUGE)
    null = model.problem.null_objective[:, 0]
    net = Net(rates.levels[:, None] * weights, rates.ridge * unit**2, null, tol, LIGHT_DAMPING)
    try:
        if warm:
            coef = np.asarray(start)[:, None] / unit
        elif splits:
            coef = guesses.by_splitting(gram, linear, net)
        else:
            coef = guesses.by_kinks(gram, linear, rates.levels, weights[:, 0])
        pull = linear - coef @ gram
        result = pivot(Tableau(gram, p, rough=False), net, coef, pull, fresh=splits or warm)
    except np.linalg.LinAlgError:
        return None
    if not result.settled:
        return None
    pull = linear - result.coef @ gram if result.n_iter else pull
    return Stretch(everything(n_folds, p), result.coef * unit, pull / unit, result.n_iter + 1)

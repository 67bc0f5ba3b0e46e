"""Who competes on what, and at which settings. Importing this imports none of them.

Each script in this folder defines `run(problem, job, tol, parallel) -> Solution`, except glmnet.R,
which is a whole worker.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from benchmarks.ladder import Ladder
from benchmarks.suites import Case


@dataclass(frozen=True)
class Contender:
    name: str
    library: str
    script: str
    supports: Callable[[Case], bool]
    ladder: Ladder | None = None  # None: it has a single setting
    role: Literal["subject", "peer", "reference"] = "peer"
    compiles: bool = False  # its first call says nothing about its warm time
    threaded_path: bool = False  # threads are an option of its path solver, worth trying


def _is_elastic_net(case: Case) -> bool:
    return case.penalty in ("lasso", "elastic_net") and not case.single_lam


def _is_least_squares(case: Case, *penalties: str) -> bool:
    dense_path = not (case.sparse or case.single_lam)
    return dense_path and case.loss == "squared" and case.penalty in penalties


def _adelie_supports(case: Case) -> bool:
    # Its multinomial penalty groups a feature's classes, which is another objective.
    return case.penalty == "group_lasso" or (_is_elastic_net(case) and case.loss != "multinomial")


def _skglm_supports(case: Case) -> bool:
    other_penalty = case.penalty in ("group_lasso", "mcp", "scad", "slope")
    return other_penalty or case.sparse or case.loss in ("logistic", "poisson", "cox")


# These stop on a squared step, so the gap follows the square root of the tolerance.
_SQUARED_STEP = Ladder(start=1e-9, tightest=1e-20, order=0.5)
# These stop on a gap relative to twice the intercept-only objective: 5e-6 just reaches 1e-5.
_DUALITY_GAP = Ladder(start=5e-6, tightest=5e-12)
_OTHER_RULE = Ladder(start=1e-5, tightest=1e-12)

# Likely winners come first, because the best time so far cuts slower runs short.
CONTENDERS = [
    Contender("jaxreg", "jaxreg", "jaxreg.py", lambda _: True, role="subject", compiles=True),
    Contender("glmnet-default", "glmnet", "glmnet.R", _is_elastic_net, role="reference"),
    Contender(
        "sklearn-lars", "sklearn", "sklearn_lars.py", lambda c: _is_least_squares(c, "lasso")
    ),
    Contender("glmnet", "glmnet", "glmnet.R", _is_elastic_net, _SQUARED_STEP),
    Contender("adelie", "adelie", "adelie.py", _adelie_supports, _SQUARED_STEP, threaded_path=True),
    Contender(
        "sklearn-cd",
        "sklearn",
        "sklearn_cd.py",
        lambda case: case.loss == "squared" and case.penalty in ("lasso", "elastic_net"),
        _DUALITY_GAP,
    ),
    Contender(
        "celer",
        "celer",
        "celer.py",
        lambda case: _is_least_squares(case, "lasso", "elastic_net", "group_lasso"),
        _DUALITY_GAP,
    ),
    Contender("sortedl1", "sortedl1", "sortedl1.py", lambda c: c.penalty == "slope", _OTHER_RULE),
    Contender("skglm", "skglm", "skglm.py", _skglm_supports, _OTHER_RULE, compiles=True),
    Contender(
        "sklearn-logistic",
        "sklearn",
        "sklearn_logistic.py",
        lambda case: case.loss in ("logistic", "multinomial"),
        _OTHER_RULE,
    ),
    Contender("sklearn-ridge", "sklearn", "sklearn_ridge.py", lambda c: c.penalty == "ridge"),
]

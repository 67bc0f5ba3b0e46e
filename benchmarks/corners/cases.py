"""Which cases run. Each axis is covered against the shapes, not against every other axis."""

from dataclasses import replace
from itertools import cycle

from benchmarks.corners.calls import LOSSES, PENALTIES, Case
from benchmarks.corners.inputs import SHAPES

_MATRIX_PENALTIES = ("rows", "nuclear")
_ON_PATHS = ("path", "information_criteria", "error_decomposition", "ridge_diagnostics")
_ON_FOLDS = ("cv_score", "jit", "grad", "vmap", "tune", "tune_loo")
_ON_FITS = ("predict", "minimize", "equivalent_bound", "equivalent_lam", "ridge_covariance")
_ESTIMATORS = ("Ridge", "Lasso", "ElasticNet", "PenalizedRegressor", "PenalizedClassifier")
_DENSE_ONLY = ("minimize", "ridge_diagnostics", "ridge_covariance", "error_decomposition")


def ranked() -> list[Case]:
    """Every penalty and loss meets every shape, in cross-validation or in one fit."""
    entries = cycle(["cross_validate", "fit", "path"])
    dtypes = cycle(["float64", "float64", "float64", "float32"])
    models = [(name, "multitask" if name in _MATRIX_PENALTIES else "squared") for name in PENALTIES]
    cases = [
        Case("cross_validate" if index < 3 else next(entries), shape, *model, next(dtypes))
        for index, model in enumerate(models)
        for shape in SHAPES
    ]
    others = cycle(["ridge", "group_lasso", "ridge", "mcp"])
    for loss in list(LOSSES)[1:]:
        cases += [Case("cross_validate", shape, "lasso", loss, next(dtypes)) for shape in SHAPES]
        cases += [Case("fit", shape, next(others), loss) for shape in SHAPES]
    larger = cycle(list(SHAPES)[1:])
    estimators = [name + suffix for name in _ESTIMATORS for suffix in ("", "CV")]
    for entry in ("fit", *_ON_PATHS, *_ON_FOLDS, *_ON_FITS, "relaxed_lasso", *estimators):
        loss = "logistic" if "Classifier" in entry else "squared"
        for shape in ("small", next(larger), next(larger)):
            if not (shape == "sparse" and entry in _DENSE_ONLY):
                cases.append(Case(entry, shape, "lasso", loss, next(dtypes)))
    return cases


def plain_lasso(case: Case) -> Case:
    """The nearest job for the lasso with the squared loss."""
    entry = "fit"
    if case.entry in _ON_PATHS:
        entry = "path"
    elif case.entry in _ON_FOLDS:
        entry = "cv_score"
    elif case.entry in ("cross_validate", "relaxed_lasso") or case.entry.endswith("CV"):
        entry = "cross_validate"
    return Case(entry, case.shape, seed=case.seed)


def scaled() -> list[tuple[Case, dict[str, Case]]]:
    """Cases, each with its tenfold versions."""
    n, p = 300, 100
    models = [("lasso", loss, "tall") for loss in ("squared", "logistic", "cox")]
    models += [("ridge", "squared", "tall"), ("group_lasso", "squared", "tall")]
    models += [("lasso", "logistic", "sparse")]
    changes = {
        "rows": {"size": (10 * n, p)},
        "columns": {"size": (n, 10 * p)},
        "folds": {"n_folds": 30},
        "lambdas": {"n_lams": 300},
    }
    bases = [
        Case("cross_validate", shape, penalty, loss, size=(n, p), n_folds=3, n_lams=30)
        for penalty, loss, shape in models
    ]
    return [(base, {axis: replace(base, **c) for axis, c in changes.items()}) for base in bases]


def looped() -> list[Case]:
    entries = ["fit", "cross_validate", "predict", "LassoCV", "RidgeCV", "relaxed_lasso"]
    entries += ["information_criteria", "ridge_diagnostics", "error_decomposition"]
    entries += ["tune", "tune_loo", "minimize"]
    cases = [Case(entry, "small", n_folds=3, n_lams=10) for entry in entries]
    return [*cases, Case("fit", "small", loss="custom"), Case("fit", "small", "custom")]

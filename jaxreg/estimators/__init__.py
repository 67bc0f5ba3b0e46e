"""scikit-learn estimators over jaxreg's functions."""

try:
    import sklearn  # noqa: F401
except ImportError as error:
    raise ImportError(
        "jaxreg.estimators needs scikit-learn: pip install 'jaxreg[estimators]'"
    ) from error

from jaxreg.estimators.elastic_net import ElasticNet, Lasso
from jaxreg.estimators.elastic_net_cv import ElasticNetCV, LassoCV
from jaxreg.estimators.penalized import PenalizedClassifier, PenalizedRegressor
from jaxreg.estimators.penalized_cv import PenalizedClassifierCV, PenalizedRegressorCV
from jaxreg.estimators.ridge import Ridge
from jaxreg.estimators.ridge_cv import RidgeCV

__all__ = [
    "ElasticNet",
    "ElasticNetCV",
    "Lasso",
    "LassoCV",
    "PenalizedClassifier",
    "PenalizedClassifierCV",
    "PenalizedRegressor",
    "PenalizedRegressorCV",
    "Ridge",
    "RidgeCV",
]

"""Operators: X, its products, columns and moments. Only they know how it is stored."""

from jaxreg.operators.base import Operator
from jaxreg.operators.dense import DenseMatrix
from jaxreg.operators.design import Design, make_design, typical_rows
from jaxreg.operators.implicit import ImplicitMatrix
from jaxreg.operators.matrix import Matrix
from jaxreg.operators.sparse import SparseMatrix

__all__ = [
    "DenseMatrix",
    "Design",
    "ImplicitMatrix",
    "Matrix",
    "Operator",
    "SparseMatrix",
    "make_design",
    "typical_rows",
]

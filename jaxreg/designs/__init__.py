"""Designs: products, column gathers and moments of X. Only they know about sparsity."""

from jaxreg.designs.dense import DenseMatrix
from jaxreg.designs.design import Design, Matrix, make_design, typical_rows
from jaxreg.designs.resident import ResidentMatrix
from jaxreg.designs.sparse import SparseMatrix

__all__ = [
    "DenseMatrix",
    "Design",
    "Matrix",
    "ResidentMatrix",
    "SparseMatrix",
    "make_design",
    "typical_rows",
]

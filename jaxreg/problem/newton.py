"""Newton steps in a few directions that no penalty acts on."""

import numpy as np

from jaxreg.backend import Array, matmul, namespace, ratio
from jaxreg.losses import Loss


def hessian(
    loss: Loss,
    eta: Array,
    y: Array,
    w: Array,
    columns: Array,
    outputs: Array,
    curvature: Array = None,
) -> Array:
    """The loss's Hessian in the coefficients of `columns`, of shape (..., m, rows).

    Column i feeds the predictor ``outputs[i]``. `curvature` replaces the loss's weighted own.
    """
    if curvature is None:
        curvature = w * loss.curvature(eta, y, w)
    curvature = curvature.astype(columns.dtype)
    if curvature.shape[-2] == 1:
        result = matmul(columns * curvature, columns.mT)
    elif namespace(columns, curvature) is np:  # only columns of one output meet, so skip the rest
        lanes = np.broadcast_shapes(columns.shape[:-2], curvature.shape[:-2])
        result = np.zeros((*lanes, len(outputs), len(outputs)), columns.dtype)
        for output in np.unique(outputs):
            (own,) = np.nonzero(outputs == output)
            block = columns[..., own, :]
            result[..., own[:, None], own] = (block * curvature[..., output, None, :]) @ block.mT
    else:
        result = matmul(columns * curvature[..., outputs, :], columns.mT) * (
            outputs[:, None] == outputs
        )
    if loss.structure.couples_predictors:
        result = result - loss.hessian_correction(eta, y, w, columns, outputs)
    return result


def pseudo_inverse(matrix: Array, loss: Loss, n_outputs: int) -> Array:
    """Invert a Hessian ordered by output, dropping directions by a rule that ignores units."""
    xp, size = namespace(matrix), matrix.shape[-1]
    if size == 1:
        return ratio(1.0, matrix)
    diagonal = abs(xp.diagonal(matrix, axis1=-2, axis2=-1))[..., None]
    if loss.structure.relative_outputs:
        # Moving all outputs alike changes nothing. Give that direction curvature, since rounding
        # would not leave it exactly none.
        column = np.arange(size) % (size // n_outputs)
        tied = diagonal * (column[:, None] == column)
        matrix = matrix + ratio(tied * diagonal.mT, tied.sum(axis=-2, keepdims=True))
    unit = ratio(1.0, xp.sqrt(diagonal))
    balanced = xp.nan_to_num(matrix * unit * unit.mT, posinf=0, neginf=0)
    cutoff = 4 * size * float(xp.finfo(matrix.dtype).eps)
    return xp.linalg.pinv(balanced, rtol=cutoff, hermitian=True) * unit * unit.mT


def newton_step(
    loss: Loss, eta: Array, y: Array, w: Array, rows: Array, columns: Array, curvature: Array = None
) -> Array:
    """The Newton step, of shape (..., outputs, m), in the coefficients of `columns`.

    `rows` is the gradient in `eta`. Every column feeds every output.
    """
    xp = namespace(eta, columns)
    k, m = eta.shape[-2], columns.shape[-2]
    gradient = matmul(rows, columns.mT)
    if loss.structure.quadratic:  # all outputs and lambdas share one Hessian
        return -matmul(gradient, pseudo_inverse(matmul(columns * w, columns.mT), loss, 1))
    stacked = xp.concatenate([columns] * k, axis=-2)
    outputs = np.repeat(np.arange(k), m)
    inverse = pseudo_inverse(hessian(loss, eta, y, w, stacked, outputs, curvature), loss, k)
    flat = gradient.reshape(*gradient.shape[:-2], 1, k * m)
    return -matmul(flat, inverse).reshape(gradient.shape)

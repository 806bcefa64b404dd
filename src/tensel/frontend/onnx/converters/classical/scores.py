"""What classifiers and regressors do with their raw scores."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tensel.error import ModelError
from tensel.frontend.building.node import Node, cast, dtype_of, scalar, shape_of
from tensel.relax import Constant, Expr, const, op
from tensel.relax.op.shape_rules import among

TRANSFORMS = "NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"
# The constant of Winitzki's approximation of the inverse error function.
_WINITZKI = 0.147


def as_rows(x: Expr, node: Node) -> Expr:
    """The features as a matrix, of float32 if they were, and otherwise of float64."""
    rank = among("the rank of the input", len(shape_of(x)), (1, 2))
    real = cast(x, "float32" if dtype_of(x) in ("float16", "float32") else "float64")
    return node.emit(op.expand_dims(real, [0]) if rank == 1 else real)


def transformed(scores: Expr, transform: str) -> Expr:
    match among("post_transform", transform, TRANSFORMS):
        case "SOFTMAX":
            return op.nn.softmax(scores)
        case "LOGISTIC":
            return op.sigmoid(scores)
        case "SOFTMAX_ZERO":  # Scores of 0 are left out of the softmax, and stay 0.
            is_zero = op.equal(scores, scalar(0, scores))
            shares = op.nn.softmax(op.where(is_zero, scalar(-np.inf, scores), scores))
            return op.where(is_zero, scores, shares)
        case "PROBIT":
            return _probit(scores)
    return scores


def _probit(p: Expr) -> Expr:
    """The normal quantile, by the approximation that ONNX's reference and ONNX Runtime both use."""
    one = scalar(1, p)
    x = op.subtract(op.add(p, p), one)
    log = op.log(op.multiply(op.subtract(one, x), op.add(one, x)))
    v = op.add(op.multiply(log, scalar(0.5, p)), scalar(2 / (math.pi * _WINITZKI), p))
    root = op.sqrt(op.subtract(op.square(v), op.multiply(log, scalar(1 / _WINITZKI, p))))
    return op.multiply(op.sign(x), op.sqrt(op.multiply(op.subtract(root, v), scalar(2, p))))


def both_classes(score: Expr, total: float, node: Node) -> Expr:
    """The scores of two classes, which add up to `total`, from a column of the second's."""
    return node.emit(op.concat([op.subtract(scalar(total, score), score), score], 1))


def best_label(scores: Expr, labels: Sequence[int]) -> Expr:
    """Of equal scores, the first wins."""
    return op.take(Constant(np.array(labels, np.int64)), op.argmax(scores, 1), 0, "clip")


def label_above(score: Expr, threshold: float, labels: Sequence[int]) -> Expr:
    """The second of two labels where a column of scores exceeds the threshold."""
    first, second = (const(each, "int64") for each in labels)
    return op.where(op.greater(op.squeeze(score, [1]), scalar(threshold, score)), second, first)


def matrix_of(values: Sequence[float], rows: int, what: str, x: Expr, node: Node) -> Constant:
    """An attribute with a row of weights for each of `rows` outputs, ready to multiply `x` by."""
    if rows <= 0 or len(values) % rows:
        raise ModelError(f"{len(values)} {what} do not fill {rows} rows")
    needed, given = len(values) // rows, shape_of(x)[1]
    node.rules.require(given == needed, f"the model needs {needed} features, but got {{}}", given)
    return Constant(np.array(values, dtype_of(x)).reshape(rows, needed).T.copy())

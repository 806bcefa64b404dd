"""The converters of linear models and support vector machines."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from tensel.error import ModelError
from tensel.frontend.building.node import Converter, Node, dtype_of, scalar
from tensel.frontend.onnx.converters.classical.scores import (
    as_rows,
    best_label,
    both_classes,
    label_above,
    matrix_of,
    transformed,
)
from tensel.relax import Constant, Expr, const, op
from tensel.relax.op.linalg.pairwise_coupling import CouplePairs
from tensel.relax.op.shape_rules import among

Reals = Sequence[float]
# As in LIBSVM, no pair's probability is nearer than this to 0 or 1.
_LEAST_PROBABILITY = 1e-7


def _vector(values: Reals, count: int, what: str, like: Expr) -> Constant:
    if len(values) != count:
        raise ModelError(f"needs {count} {what}, not {len(values)}")
    return Constant(np.array(values, dtype_of(like)))


def _affine(x: Expr, coefficients: Reals, intercepts: Reals, count: int, node: Node) -> Expr:
    product = op.matmul(x, matrix_of(coefficients, count, "coefficients", x, node))
    return node.emit(op.add(product, _vector(intercepts or [0] * count, count, "intercepts", x)))


def _linear_regressor(
    x: Expr,
    *,
    post_transform: str,
    targets: int,
    coefficients: Reals = (),
    intercepts: Reals = (),
    node: Node,
) -> Expr:
    scores = _affine(as_rows(x, node), coefficients, intercepts, targets, node)
    return op.astype(transformed(scores, post_transform), "float32")


def _linear_classifier(
    x: Expr,
    *,
    coefficients: Reals,
    post_transform: str,
    multi_class: int,
    classlabels_ints: Sequence[int] = (),
    intercepts: Reals = (),
    node: Node,
) -> list[Expr]:
    """`multi_class` says how the model was trained, and changes nothing here."""
    labels, count = classlabels_ints, len(intercepts or classlabels_ints)
    scores = _affine(as_rows(x, node), coefficients, intercepts, count, node)
    if (count, len(labels)) == (1, 2):
        label, scores = label_above(scores, 0, labels), both_classes(scores, 0, node)
    elif count == len(labels):
        label = best_label(scores, labels)
    else:
        raise ModelError(f"{len(labels)} classes cannot have {count} intercepts")
    return [label, op.astype(transformed(scores, post_transform), "float32")]


def _kernel(x: Expr, vectors: Constant, kind: str, parameters: Reals, node: Node) -> Expr:
    """The kernel of each row with each support vector. Those are the columns of `vectors`."""
    gamma, offset, degree = (scalar(each, x) for each in [*parameters, 0, 0, 0][:3])
    if among("kernel_type", kind, ("LINEAR", "POLY", "RBF", "SIGMOID")) == "RBF":
        # Expanded into a matmul, the distance between near points would cancel.
        distances = op.sum(op.square(op.subtract(op.expand_dims(x, [2]), vectors)), [1])
        return node.emit(op.exp(op.multiply(distances, op.negative(gamma))))
    products = op.matmul(x, vectors)
    if kind == "LINEAR":
        return node.emit(products)
    shifted = op.add(op.multiply(products, gamma), offset)
    return node.emit(op.tanh(shifted) if kind == "SIGMOID" else op.power(shifted, degree))


def _svm_regressor(
    x: Expr,
    *,
    kernel_type: str,
    n_supports: int,
    one_class: int,
    post_transform: str,
    coefficients: Reals = (),
    kernel_params: Reals = (),
    rho: Reals = (),
    support_vectors: Reals = (),
    node: Node,
) -> Expr:
    x = as_rows(x, node)
    if n_supports:
        vectors = matrix_of(support_vectors, n_supports, "elements of support vectors", x, node)
        x = _kernel(x, vectors, kernel_type, kernel_params, node)
    score = _affine(x, coefficients, rho, 1, node)
    if one_class:
        is_inside = op.greater(score, scalar(0, score))
        return op.where(is_inside, const(1, "float32"), const(-1, "float32"))
    return op.astype(transformed(score, post_transform), "float32")


def _one_against_one(coefficients: Reals, counts: Sequence[int]) -> list[float]:
    """For each pair of classes, the weights of all support vectors, from LIBSVM's packed form."""
    if min(counts) < 0 or len(coefficients) != (len(counts) - 1) * sum(counts):
        raise ModelError("each support vector needs a coefficient for each other class")
    packed = np.reshape(coefficients, (len(counts) - 1, -1))
    owners = np.repeat(np.arange(len(counts)), counts)
    return [
        weight
        for i, j in combinations(range(len(counts)), 2)
        for weight in np.select([owners == i, owners == j], [packed[j - 1], packed[i]]).tolist()
    ]


def _svm_classifier(
    x: Expr,
    *,
    kernel_type: str,
    post_transform: str,
    classlabels_ints: Sequence[int] = (),
    coefficients: Reals = (),
    kernel_params: Reals = (),
    prob_a: Reals = (),
    prob_b: Reals = (),
    rho: Reals = (),
    support_vectors: Reals = (),
    vectors_per_class: Sequence[int] = (),
    node: Node,
) -> list[Expr]:
    x, labels = as_rows(x, node), classlabels_ints
    if not sum(vectors_per_class):
        scores = _affine(x, coefficients, [*rho[:1]] * len(labels), len(labels), node)
        return [
            best_label(scores, labels),
            op.astype(transformed(scores, post_transform), "float32"),
        ]
    if len(vectors_per_class) != len(labels) or len(labels) < 2:
        raise ModelError("needs two classes or more, and a count of support vectors for each")
    pairs = np.array(list(combinations(range(len(labels)), 2)))
    vectors = matrix_of(
        support_vectors, sum(vectors_per_class), "support vectors' elements", x, node
    )
    kernels = _kernel(x, vectors, kernel_type, kernel_params, node)
    weights = _one_against_one(coefficients, vectors_per_class)
    scores = _affine(kernels, weights, rho, len(pairs), node)
    # A positive score is a vote for the first class of its pair, and any other for the second.
    first, second = np.eye(len(labels), dtype=np.float32)[pairs.T]
    wins = op.astype(op.greater(scores, scalar(0, scores)), "float32")
    votes = op.add(op.matmul(wins, Constant(first - second)), Constant(second.sum(0)))
    if prob_a:  # Platt's scaling makes each pair's score a probability.
        a, b = (
            _vector(each, len(pairs), "values of prob_a and prob_b", x) for each in (prob_a, prob_b)
        )
        shares = op.sigmoid(op.negative(op.add(op.multiply(scores, a), b)))
        shares = op.clip(shares, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
        scores = node.emit(CouplePairs(len(labels)).call(shares))
    elif len(labels) == 2:
        scores = both_classes(scores, 0, node)
    return [best_label(votes, labels), op.astype(transformed(scores, post_transform), "float32")]


CONVERTERS: dict[str, Converter] = {
    "ai.onnx.ml.LinearClassifier": _linear_classifier,
    "ai.onnx.ml.LinearRegressor": _linear_regressor,
    "ai.onnx.ml.SVMClassifier": _svm_classifier,
    "ai.onnx.ml.SVMRegressor": _svm_regressor,
}

"""Converters of matmuls and of layer and RMS normalisation."""

from __future__ import annotations

from tensel.error import ModelError
from tensel.frontend.building.formulas import add_terms, times
from tensel.frontend.building.node import Converter, Node, cast, dtype_of, scalar, shape_of, widened
from tensel.frontend.onnx.files import dtype_of_code
from tensel.frontend.onnx.widening import rounded_once, wide_dtype
from tensel.ir import dtype as dtypes
from tensel.relax import Expr, op
from tensel.relax.op.shape_rules import normalize_axis
from tensel.relax.struct_info import Dims


def gemm(
    a: Expr,
    b: Expr,
    c: Expr | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
    node: Node,
) -> Expr:
    rank, other = len(shape_of(a)), len(shape_of(b))
    if other != 2 or (rank != 2 and node.opset < 29):
        raise ModelError(f"needs two matrices, not tensors of rank {rank} and {other}")
    left = op.permute_dims(a, [*range(rank - 2), -1, -2]) if transA and rank > 1 else a
    result = node.emit(op.matmul(left, op.permute_dims(b) if transB else b, wide_dtype(a)))
    addend = None if c is None or beta == 0 else times(c, beta)
    return add_terms(node, times(result, alpha), addend)


def normalized_axes(x: Expr, axis: int) -> range:
    return range(normalize_axis(axis, len(shape_of(x))), len(shape_of(x)))


def _in_stash_dtype(node: Node, x: Expr, stash_type: int) -> Expr:
    """`x` in the dtype of its statistics. That is never less than float32, nor than its own."""
    if not dtypes.is_float(stash := dtype_of_code(stash_type)):
        raise ModelError(f"stash_type must be a float type, not {stash}")
    return node.emit(cast(x, stash)) if stash == "float64" else widened(node, x)


def _has_row_shape(node: Node, weight: Expr, row: Dims) -> bool:
    """Whether a weight has exactly the shape of a row, as the graph's norms need."""
    shape = shape_of(weight)
    if len(shape) != len(row):
        return False
    pairs = zip(shape, row, strict=True)
    return all(node.rules.same(a, b) or node.rules.analyzer.can_prove(a != 1) for a, b in pairs)


def layer_norm(
    x: Expr,
    scale: Expr,
    bias: Expr | None = None,
    *,
    axis: int = -1,
    epsilon: float,
    stash_type: int = 1,
    node: Node,
) -> list[Expr]:
    axes, shape, dtype = normalized_axes(x, axis), shape_of(x), dtype_of(x)
    x, *weights = (
        _in_stash_dtype(node, each, stash_type) for each in (x, scale, bias) if each is not None
    )
    if all(_has_row_shape(node, weight, shape[axis:]) for weight in weights):
        result = op.nn.layer_norm(
            x, weights[0], weights[-1], axes, epsilon, center=bias is not None
        )
    else:
        ones = op.ones(shape[axis:], dtype_of(x))
        result = op.nn.layer_norm(x, ones, ones, axes, epsilon, center=False, scale=False)
        for apply, weight in zip((op.multiply, op.add), weights, strict=False):
            node.rules.broadcast_to(shape_of(weight), shape)
            result = apply(result, weight)
    normalized = cast(node.emit(result), dtype)
    if node.outputs == 1:
        return [normalized]
    mean = op.mean(x, axes, True)
    variance = op.mean(op.square(op.subtract(x, mean)), axes, True)
    statistics = mean, op.rsqrt(op.add(variance, scalar(epsilon, x)))
    return [normalized, *(cast(node.emit(each), dtype_of_code(stash_type)) for each in statistics)]


def rms_norm(
    x: Expr, scale: Expr, *, axis: int, epsilon: float, stash_type: int, node: Node
) -> Expr:
    """The result has the dtype of the scale."""
    axes, shape, dtype = normalized_axes(x, axis), shape_of(x), dtype_of(scale)
    x, scale = (_in_stash_dtype(node, each, stash_type) for each in (x, scale))
    if _has_row_shape(node, scale, shape[axis:]) and dtype_of(scale) == dtype_of(x):
        return cast(node.emit(op.nn.rms_norm(x, scale, axes, epsilon)), dtype)
    node.rules.broadcast_to(shape_of(scale), shape)
    unit = node.emit(op.nn.rms_norm(x, op.ones(shape[axis:], dtype_of(x)), axes, epsilon))
    return cast(node.emit(op.multiply(cast(unit, dtype_of(scale)), scale)), dtype)


CONVERTERS: dict[str, Converter] = {
    "Gemm": rounded_once(gemm, factors=2),
    "LayerNormalization": rounded_once(layer_norm, other_outputs=(1, 2)),
    "MatMul": op.matmul,
    "RMSNormalization": rms_norm,
}

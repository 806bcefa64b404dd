"""Matrix products and normalisation."""

from __future__ import annotations

from tensel.error import ModelError, UnsupportedError
from tensel.frontend.building.node import Converter, Node, cast, dtype_of, scalar, shape_of
from tensel.frontend.onnx.files import dtype_of_code
from tensel.relax import Expr, op
from tensel.relax.op.shape_rules import normalize_axis
from tensel.relax.struct_info import Dims


def _gemm(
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
    result = node.emit(op.matmul(left, op.permute_dims(b) if transB else b))
    scaled = result if alpha == 1 else op.multiply(result, scalar(alpha, a))
    if c is None or beta == 0:
        return scaled
    node.rules.broadcast_to(shape_of(c), shape_of(result))
    return op.add(scaled, c if beta == 1 else op.multiply(c, scalar(beta, c)))


def _normalized_axes(x: Expr, axis: int, stash_type: int) -> range:
    if (stash := dtype_of_code(stash_type)) not in ("float32", dtype_of(x)):
        raise UnsupportedError(f"normalising {dtype_of(x)} in {stash}")
    return range(normalize_axis(axis, len(shape_of(x))), len(shape_of(x)))


def _fits(node: Node, weight: Expr, row: Dims) -> bool:
    """Whether a weight has exactly the shape of a row, as the graph's norms need."""
    shape = shape_of(weight)
    if len(shape) != len(row):
        return False
    pairs = zip(shape, row, strict=True)
    return all(node.rules.same(a, b) or node.rules.analyzer.can_prove(a != 1) for a, b in pairs)


def _layer_norm(
    x: Expr,
    scale: Expr,
    bias: Expr | None = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: int,
    node: Node,
) -> list[Expr]:
    axes, shape = _normalized_axes(x, axis, stash_type), shape_of(x)
    weights = [scale] if bias is None else [scale, bias]
    if all(_fits(node, weight, shape[axis:]) for weight in weights):
        result = op.nn.layer_norm(x, scale, weights[-1], axes, epsilon, center=bias is not None)
    else:
        ones = op.ones(shape[axis:], dtype_of(x))
        result = op.nn.layer_norm(x, ones, ones, axes, epsilon, center=False, scale=False)
        for apply, weight in zip((op.multiply, op.add), weights, strict=False):
            node.rules.broadcast_to(shape_of(weight), shape)
            result = apply(result, weight)
    if node.outputs == 1:
        return [result]
    stashed = node.emit(cast(x, dtype_of_code(stash_type)))
    mean = op.mean(stashed, axes, True)
    variance = op.mean(op.square(op.subtract(stashed, mean)), axes, True)
    return [result, mean, op.rsqrt(op.add(variance, scalar(epsilon, stashed)))]


def _rms_norm(
    x: Expr, scale: Expr, *, axis: int, epsilon: float, stash_type: int, node: Node
) -> Expr:
    axes, shape = _normalized_axes(x, axis, stash_type), shape_of(x)
    if _fits(node, scale, shape[axis:]) and dtype_of(scale) == dtype_of(x):
        return op.nn.rms_norm(x, scale, axes, epsilon)
    node.rules.broadcast_to(shape_of(scale), shape)
    unit = node.emit(op.nn.rms_norm(x, op.ones(shape[axis:], dtype_of(x)), axes, epsilon))
    return op.multiply(cast(unit, dtype_of(scale)), scale)


CONVERTERS: dict[str, Converter] = {
    "Gemm": _gemm,
    "LayerNormalization": _layer_norm,
    "MatMul": op.matmul,
    "RMSNormalization": _rms_norm,
}

"""Random operators. Each draws in a loop function, which no pass folds or merges with another."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from tensel import te
from tensel.error import ModelError
from tensel.frontend.building import control
from tensel.frontend.building.kernels import emit_kernel
from tensel.frontend.building.node import Converter, Node, cast, dtype_of, scalar, shape_of
from tensel.frontend.building.sequence import Value
from tensel.frontend.onnx.files import dtype_of_code
from tensel.ir import dtype as dtypes
from tensel.relax import Expr, ShapeExpr, const, op
from tensel.relax.op.shape_rules import need_rank
from tensel.relax.op.sorting import SearchRows
from tensel.relax.op.statistical import accumulator_of
from tensel.relax.struct_info import Dims
from tensel.tir.draws import rand_at
from tensel.tir.expr import ExprLike


def _draw(node: Node, shape: Iterable[ExprLike], dtype: str, seed: float | None) -> Expr:
    """A tensor that is uniform in [0, 1). The node's seed is one more coordinate of each draw."""
    stream = [] if seed is None else [int(np.float64(seed).view(np.int64))]
    for dim in (dims := node.rules.simplify(shape)):
        node.rules.require(dim >= 0, "a dimension cannot be negative, but got {}", dim)

    def drawn(sizes: Dims) -> te.Tensor:
        return te.compute(sizes, lambda *i: rand_at(dtype, 0, [*stream, *i]), "drawn")

    return emit_kernel(node, "draw", drawn, ShapeExpr(dims))


def _floats(dtype: str) -> str:
    if not dtypes.is_float(dtype):
        raise ModelError(f"draws floats, not {dtype}")
    return dtype


def _uniform(
    node: Node, shape: Sequence[ExprLike], dtype: str, seed: float | None, low: float, high: float
) -> Expr:
    unit = _draw(node, shape, accumulator_of(_floats(dtype)), seed)
    rest = op.subtract(scalar(1, unit), unit)  # The width of the range could overflow.
    value = op.add(op.multiply(rest, scalar(low, unit)), op.multiply(unit, scalar(high, unit)))
    # Rounding must not reach the upper end.
    first, end = np.array([low, high]).astype(dtypes.to_numpy(dtype))
    least, most = sorted([first, np.nextafter(end, first)])
    return op.clip(op.astype(value, dtype), float(least), float(most))


def _normal(
    node: Node, shape: Sequence[ExprLike], dtype: str, seed: float | None, mean: float, scale: float
) -> Expr:
    """By Box and Muller's method."""
    far, turn = (_draw(node, shape, accumulator_of(_floats(dtype)), seed) for _ in range(2))
    radius = op.sqrt(op.multiply(op.log(op.subtract(scalar(1, far), far)), scalar(-2, far)))
    unit = op.multiply(radius, op.cos(op.multiply(turn, scalar(math.tau, far))))
    return op.astype(op.add(op.multiply(unit, scalar(scale, far)), scalar(mean, far)), dtype)


def _of_shape(distribution: Callable[..., Expr]) -> Converter:
    def convert(
        *, shape: list[int], dtype: int, seed: float | None = None, node: Node, **rest: float
    ) -> Expr:
        return distribution(node, shape, dtype_of_code(dtype), seed, **rest)

    return convert


def _like(distribution: Callable[..., Expr]) -> Converter:
    def convert(
        x: Expr, *, dtype: int = 0, seed: float | None = None, node: Node, **rest: float
    ) -> Expr:
        chosen = dtype_of_code(dtype) if dtype else dtype_of(x)
        return distribution(node, shape_of(x), chosen, seed, **rest)

    return convert


def _bernoulli(chances: Expr, *, dtype: int = 0, seed: float | None = None, node: Node) -> Expr:
    """In float64, so that even a small chance is met as often as it should be."""
    is_met = op.less(_draw(node, shape_of(chances), "float64", seed), cast(chances, "float64"))
    return op.astype(is_met, dtype_of_code(dtype) if dtype else dtype_of(chances))


def _multinomial(
    logits: Expr, *, dtype: int, sample_size: int, seed: float | None = None, node: Node
) -> Expr:
    """Each sample is the first class at which the running sum of the chances passes a draw."""
    need_rank("the input", shape_of(logits), 2)
    batch, classes = shape_of(logits)
    if (chosen := dtype_of_code(dtype)) not in ("int32", "int64"):
        raise ModelError(f"samples must be int32 or int64, not {chosen}")
    node.rules.require((classes > 0) | (batch * sample_size == 0), "there is no class to draw")
    logits = node.emit(cast(logits, accumulator_of(dtype_of(logits))))
    weights = op.exp(op.subtract(logits, op.max(logits, [1], True)))
    sums = op.cumsum(weights, 1, "float64")
    marks = op.multiply(_draw(node, [batch, sample_size], "float64", seed), op.max(sums, [1], True))
    # Only NaN passes all the sums.
    found = op.minimum(
        SearchRows(out_int32=False, right=True).call(marks, sums),
        node.known_tensor([classes - 1], []),
    )
    return op.astype(found, chosen)


def _dropout(
    x: Expr,
    ratio: Expr | float | None = None,
    training_mode: Expr | None = None,
    *,
    seed: int | None = None,
    node: Node,
) -> list[Value]:
    """At inference nothing is dropped, whatever the ratio."""
    outputs = range(node.outputs)

    def infer() -> list[Value]:
        results = x, op.ones_like(x, "bool" if node.opset >= 10 else None)
        return [node.emit(results[each]) for each in outputs]

    def train() -> list[Value]:
        given = cast(ratio, "float64") if isinstance(ratio, Expr) else const(0.5, "float64")
        share, one = op.reshape(given, []), const(1, "float64")
        fits = op.logical_and(op.greater_equal(share, const(0, "float64")), op.less(share, one))
        is_valid = node.single(op.astype(fits, "int64"), "the ratio") != 0
        node.rules.require(is_valid, "the ratio must be at least 0 and below 1")
        wide = "float64" if dtype_of(x) == "float64" else "float32"
        mask = op.greater_equal(_draw(node, shape_of(x), wide, seed), op.astype(share, wide))
        scale = op.astype(op.divide(one, op.subtract(one, share)), wide)
        kept = op.multiply(op.multiply(cast(x, wide), op.astype(mask, wide)), scale)
        results = op.astype(kept, dtype_of(x)), mask
        return [node.emit(results[each]) for each in outputs]

    if training_mode is None:
        return infer()
    return control.branch(node, node.single(training_mode, "a mode").astype("bool"), train, infer)


CONVERTERS: dict[str, Converter] = {
    "Bernoulli": _bernoulli,
    "Dropout": _dropout,
    "Multinomial": _multinomial,
    "RandomNormal": _of_shape(_normal),
    "RandomNormalLike": _like(_normal),
    "RandomUniform": _of_shape(_uniform),
    "RandomUniformLike": _like(_uniform),
}

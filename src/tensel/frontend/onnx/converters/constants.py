"""Tensors made from attributes and from shapes."""

from __future__ import annotations

import numpy as np

from tensel.error import ModelError
from tensel.frontend.onnx.node import Converter, Node, dims, dtype_of, shape_of, single
from tensel.relax import Constant, Expr, op
from tensel.tir.op import product


def _constant(
    *,
    value: np.ndarray | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
) -> Expr:
    given = [] if value is None else [value]
    given += [np.array(v, np.float32) for v in (value_float, value_floats) if v is not None]
    given += [np.array(v, np.int64) for v in (value_int, value_ints) if v is not None]
    if len(given) != 1:
        raise ModelError(f"needs one value, not {len(given)}")
    return Constant(given[0])


def _constant_of_shape(shape: Expr, *, value: np.ndarray | None = None) -> Expr:
    fill = Constant(np.float32(0) if value is None else value)
    return op.full(dims(shape, "a shape"), op.reshape(fill, []))


def _shape(x: Expr, *, start: int = 0, end: int | None = None, node: Node) -> Expr:
    chosen = shape_of(x)[start:end]
    return node.known_tensor(chosen, [len(chosen)])


def _range(start: Expr, limit: Expr, delta: Expr, *, stash_type: int = 1) -> Expr:
    """`stash_type` is the least precision to compute in, and `arange` uses the highest."""
    first, last, step = (single(each, "a range") for each in (start, limit, delta))
    return op.arange(first, last, step, dtype_of(start))


CONVERTERS: dict[str, Converter] = {
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "Range": _range,
    "Shape": _shape,
    "Size": lambda x, *, node: node.known_tensor(node.rules.simplify([product(shape_of(x))]), []),
}

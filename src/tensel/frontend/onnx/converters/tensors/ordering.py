"""Converters of the operators that search: ArgMax, TopK, Hardmax, NonZero, Unique and the like."""

from __future__ import annotations

import math
from collections.abc import Callable

from tensel.frontend.building.axes import along
from tensel.frontend.building.indices import nonzero_coordinates
from tensel.frontend.building.node import Converter, Node, dimension, dtype_of, scalar, shape_of
from tensel.frontend.onnx.converters.tensors.activations import along_axis
from tensel.relax import Expr, TensorStructInfo, TupleStructInfo, op
from tensel.relax.op.selection.sorting import Extremes
from tensel.relax.op.shape_rules import need_rank, normalize_axis, replaced
from tensel.tir.expr import IntImm
from tensel.tir.op import product


def _arg_extreme(find: Callable[[Expr, int, bool], Expr]) -> Converter:
    def convert(x: Expr, *, axis: int, keepdims: int, select_last_index: int = 0) -> Expr:
        if not select_last_index:
            return find(x, axis, bool(keepdims))
        size = shape_of(x)[normalize_axis(axis, len(shape_of(x)))]
        return op.subtract(dimension(size - 1), find(op.flip(x, axis), axis, bool(keepdims)))

    return convert


def _top_k(
    x: Expr, k: Expr | int, *, axis: int, largest: int = 1, sorted: int = 1, node: Node
) -> list[Expr]:
    """The results are always sorted, which is also valid where `sorted` is 0."""
    count = k if isinstance(k, int) else node.single(k, "k")
    both = Extremes(axis, bool(largest)).call(x, count)
    return [both[0], both[1]]


def _hardmax(x: Expr, axis: int) -> Expr:
    rank = len(shape_of(x))
    axis = normalize_axis(axis, rank)
    size = shape_of(x)[axis]
    places = along(op.arange(size), axis, rank)
    padded = x
    if not isinstance(size, IntImm) or not size.value:
        # The axis may be empty, which `argmax` refuses. So append -inf, which changes no other
        # result, because the first maximum wins.
        floor = op.full(replaced(shape_of(x), axis, 1), scalar(-math.inf, x))
        padded = op.concat([x, floor], axis)
    return op.astype(op.equal(places, op.argmax(padded, axis, True)), dtype_of(x))


def _compress(x: Expr, condition: Expr, *, axis: int | None = None, node: Node) -> Expr:
    need_rank("the condition", shape_of(condition), 1)
    chosen = op.squeeze(nonzero_coordinates(node, condition), [0])
    return op.take(op.flatten(x), chosen, 0) if axis is None else op.take(x, chosen, axis)


def _unique(x: Expr, *, sorted: int, axis: int | None = None, node: Node) -> list[Expr]:
    shape = shape_of(x) if axis is not None else (product(shape_of(x)),)
    unique_axis = normalize_axis(axis or 0, len(shape))
    count = node.symbol("distinct")
    infos = [TensorStructInfo(replaced(shape, unique_axis, count), dtype_of(x))]
    infos += [TensorStructInfo([size], "int64") for size in (count, shape[unique_axis], count)]
    found = node.emit(op.unique(x, bool(sorted), True, True, True, axis))
    named = node.builder.match_cast(found, TupleStructInfo(infos))
    return [named[index] for index in range(len(infos))]


CONVERTERS: dict[str, Converter] = {
    "ArgMax": _arg_extreme(op.argmax),
    "ArgMin": _arg_extreme(op.argmin),
    "Compress": _compress,
    "Hardmax": along_axis(_hardmax),
    "NonZero": lambda x, *, node: nonzero_coordinates(node, x),
    "TopK": _top_k,
    "Unique": _unique,
}

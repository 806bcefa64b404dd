"""Converters of the operators that write or read at indices which come from tensors."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from tensel import tir
from tensel.error import ModelError
from tensel.frontend.building.axes import along, reshaped
from tensel.frontend.building.indices import require_non_negative, require_up_to
from tensel.frontend.building.node import (
    Converter,
    Node,
    cast,
    dimension,
    dtype_of,
    scalar,
    shape_of,
)
from tensel.ir import dtype as dtypes
from tensel.relax import Expr, const, op
from tensel.relax.op.shape_rules import among, need_least_rank, need_rank, normalize_axis, replaced
from tensel.tir.expr import is_constant

Function = Callable[..., Expr]


def _scattered(
    scatter: Function, gather: Function, x: Expr, indices: Expr, updates: Expr, reduction: str
) -> Expr:
    """Applies one of ONNX's reductions with `scatter`. `gather` reads at the same indices."""
    among("the reduction", reduction, ("none", "add", "mul", "max", "min", "mean"))
    if (dtype := dtype_of(x)) != dtype_of(updates):
        raise ModelError(f"cannot update {dtype} with {dtype_of(updates)}")
    if dtype == "bool":
        reduction = {"add": "max", "mul": "min"}.get(reduction, reduction)
    if reduction in ("add", "mul") and dtypes.is_half(dtype):
        wide_x, wide_updates = (cast(each, "float32") for each in (x, updates))
        return op.astype(scatter(wide_x, indices, wide_updates, reduction=reduction), dtype)
    if reduction != "mean":
        return scatter(
            x, indices, updates, reduction="update" if reduction == "none" else reduction
        )
    if dtype == "bool":
        raise ModelError("booleans have no mean")
    wide = "float64" if dtypes.is_float(dtype) else "uint64" if dtype == "uint64" else "int64"
    counts = scatter(op.ones_like(x, wide), indices, op.ones_like(updates, wide), reduction="add")
    x, updates = cast(x, wide), cast(updates, wide)
    if dtypes.is_float(dtype):
        return op.astype(op.divide(scatter(x, indices, updates, reduction="add"), counts), dtype)
    # The sum of integers could overflow, so sum their quotients and remainders separately.
    whole, rest = (
        scatter(part(x, counts), indices, part(updates, gather(counts, indices)), reduction="add")
        for part in (op.floor_divide, op.floor_mod)
    )
    return op.astype(op.add(whole, op.floor_divide(rest, counts)), dtype)


def _scatter_elements(
    x: Expr, indices: Expr, updates: Expr, *, axis: int, reduction: str = "none"
) -> Expr:
    scatter = partial(op.scatter_elements, axis=axis)
    gather = partial(op.gather_elements, axis=axis)
    return _scattered(scatter, gather, x, indices, updates, reduction)


def _scatter_nd(
    x: Expr, indices: Expr, updates: Expr, *, reduction: str = "none", node: Node
) -> Expr:
    need_least_rank("the indices", shape_of(indices), 1)
    *rows, given = shape_of(indices)
    if not isinstance(given, tir.IntImm):
        depth = len(shape_of(x)) + len(rows) - len(shape_of(updates))
        node.rules.require(given == depth, f"a row needs {depth} indices, but has {{}}", given)
        indices = node.emit(reshaped(indices, *rows, depth))
    # An empty row of indices selects the whole tensor.
    if is_constant(shape_of(indices)[-1], 0):
        x, indices = node.emit(op.expand_dims(x, [0])), node.emit(op.zeros([*rows, 1], "int64"))
        return op.squeeze(_scatter_nd(x, indices, updates, reduction=reduction, node=node), [0])
    return _scattered(op.scatter_nd, op.gather_nd, x, indices, updates, reduction)


def _tensor_scatter(
    cache: Expr, update: Expr, starts: Expr | None = None, *, axis: int, mode: str, node: Node
) -> Expr:
    """Writes `update` into a key-value cache, with a separate start for each batch entry."""
    shape = shape_of(cache)
    if not (axis := normalize_axis(axis, len(shape))):
        raise ModelError("axis 0 is the batch, and cannot be the sequence")
    need_rank("the update", shape_of(update), len(shape))
    size, length = shape[axis], shape_of(update)[axis]
    node.rules.same_shape(
        replaced(shape, axis, length), shape_of(update), "the cache and the update"
    )
    node.rules.require(length <= size, "cannot write {} places of {}", length, size)
    among("the mode", mode, ("linear", "circular"))
    if starts is None:
        return op.slice_scatter(cache, update, 0, length, 1, axis)
    node.rules.same_shape(shape[:1], shape_of(starts), "the batch and the write indices")
    ring = dimension(tir.max(size, 1))
    if mode == "linear":
        require_up_to(node, starts, size - length, "a write index")
    else:
        starts = require_non_negative(node, starts, "a write index")
    first = along(op.floor_mod(starts, ring), 0, axis + 1)
    places = op.floor_mod(op.add(first, along(op.arange(length), axis, axis + 1)), ring)
    leading = [along(op.arange(shape[other]), other, axis + 1) for other in range(axis)]
    return op.index_put(cache, [*leading, places], update)


def _reverse_sequence(
    x: Expr, lengths: Expr, *, batch_axis: int, time_axis: int, node: Node
) -> Expr:
    if {batch_axis, time_axis} != {0, 1} or len(shape := shape_of(x)) < 2:
        raise ModelError("the batch and the time must be axes 0 and 1, in either order")
    node.rules.same_shape([shape[batch_axis]], shape_of(lengths), "the batch and the lengths")
    require_up_to(node, lengths, shape[time_axis], "a length")
    time, ends = along(op.arange(shape[time_axis]), time_axis, 2), along(lengths, batch_axis, 2)
    mirrored = op.subtract(op.subtract(ends, time), scalar(1, lengths))
    indices = [along(op.arange(shape[batch_axis]), batch_axis, 2)]
    indices.insert(time_axis, op.where(op.less(time, ends), mirrored, time))
    return op.index_tensor(x, indices)


def _one_hot(indices: Expr, depth: Expr, values: Expr, *, axis: int, node: Node) -> Expr:
    rank, size = len(shape_of(indices)) + 1, node.single(cast(depth, "int64"), "the depth")
    axis = normalize_axis(axis, rank)
    node.rules.require(size >= 0, "the depth cannot be negative, but got {}", size)
    node.rules.same_shape(shape_of(values), [2], "the values and a pair")
    if dtype_of(indices) == "uint64":
        indices = node.emit(op.minimum(indices, scalar(2**63 - 1, indices)))
    chosen = op.expand_dims(cast(indices, "int64"), [axis])
    is_on = op.equal(chosen, along(op.arange(size), axis, rank))
    if node.opset >= 11:
        is_on = op.logical_or(is_on, op.equal(chosen, along(op.arange(-size, 0), axis, rank)))
    off, on = (op.take(values, const(index, "int64"), 0, "clip") for index in range(2))
    return op.where(is_on, on, off)


CONVERTERS: dict[str, Converter] = {
    "OneHot": _one_hot,
    "ReverseSequence": _reverse_sequence,
    "Scatter": _scatter_elements,
    "ScatterElements": _scatter_elements,
    "ScatterND": _scatter_nd,
    "TensorScatter": _tensor_scatter,
}

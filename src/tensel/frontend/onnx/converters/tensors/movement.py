"""Converters of the operators that gather, slice, join, repeat and transpose elements."""

from __future__ import annotations

from tensel import tir
from tensel.error import ModelError
from tensel.frontend.building.axes import reshaped, split_by_sizes, tiled
from tensel.frontend.building.node import Converter, Integers, Node, is_from_data, shape_of
from tensel.relax import Expr, op
from tensel.relax.expr import static_shape
from tensel.relax.op.shape_rules import normalize_axes, normalize_axis
from tensel.relax.struct_info import Dims, as_dims

# An index beyond the end of any axis, small enough that sums of it do not overflow.
_FAR = 1 << 60


def _bounds(values: Integers, node: Node) -> Dims:
    """The bounds of a slice.

    Those read from tensors are clamped, because models write the largest int64 for "to the end",
    which would overflow.
    """
    dims = node.dims(values, "a slice")
    return tuple(tir.min(tir.max(d, -_FAR), _FAR) if is_from_data(d) else d for d in dims)


def _slice(
    x: Expr,
    starts: Integers,
    ends: Integers,
    axes: Integers | None = None,
    steps: Integers | None = None,
    *,
    node: Node,
) -> Expr:
    shape, begins = shape_of(x), list(_bounds(starts, node))
    chosen = range(len(begins)) if axes is None else node.integers(axes, "axes")
    strides = as_dims([1] * len(begins)) if steps is None else _bounds(steps, node)
    cuts = zip(normalize_axes(chosen, len(shape)), begins, strides, strict=False)
    for position, (axis, begin, stride) in enumerate(cuts):
        # With a negative step and a start before the first element, ONNX takes the first element,
        # whereas `strided_slice`, like Python, takes none.
        if not node.rules.analyzer.can_prove((stride > 0) | (begin >= -1)):
            begins[position] = tir.max(begin, -shape[axis])
    return op.strided_slice(x, chosen, begins, _bounds(ends, node), strides)


def _split(
    x: Expr, split: Integers | None = None, *, axis: int, num_outputs: int | None = None, node: Node
) -> list[Expr]:
    shape, count = shape_of(x), node.outputs
    size = shape[normalize_axis(axis, len(shape))]
    if split is not None:
        sizes = node.dims(split, "the sizes of a split")
    elif num_outputs is None:
        sizes = (size // count,) * count
    else:
        part = tir.ceildiv(size, count)
        sizes = (part,) * (count - 1) + (size - part * (count - 1),)
    if len(sizes) != count or num_outputs not in (None, count):
        raise ModelError(f"{num_outputs or len(sizes)} parts cannot fill {count} outputs")
    return split_by_sizes(node, x, axis, sizes)


def _expand(x: Expr, shape: Expr, *, node: Node) -> Expr:
    """Unlike `broadcast_to`, a 1 in the given shape keeps the tensor's dimension."""
    target = node.dims(shape, "a shape")
    for dim in target:
        node.rules.require_size(dim)
    return op.broadcast_to(x, node.rules.broadcast(shape_of(x), target))


def _tile(x: Expr, repeats: Expr, *, node: Node) -> Expr:
    counts = node.dims(repeats, "repeats", len(shape_of(x)))
    return tiled(node, x, counts) if (fixed := static_shape(counts)) is None else op.tile(x, fixed)


def _transpose(x: Expr, *, perm: list[int] | None = None) -> Expr:
    if perm and min(perm) < 0:
        raise ModelError(f"perm cannot count from the end, but is {perm}")
    return op.permute_dims(x, perm)


def _trilu(x: Expr, k: Expr | None = None, *, upper: int, node: Node) -> Expr:
    return (op.triu if upper else op.tril)(x, 0 if k is None else node.single(k, "a diagonal"))


def _gather_nd(x: Expr, indices: Expr, *, batch_dims: int = 0, node: Node) -> Expr:
    """The last dimension of `indices` decides the result's rank, so it must become a constant."""
    if (shape := shape_of(indices)) and not isinstance(shape[-1], tir.IntImm):
        depth = node.specialize(shape[-1:], "the length of a row of indices")
        indices = reshaped(indices, *shape[:-1], *depth)
    return op.gather_nd(x, indices, batch_dims)


CONVERTERS: dict[str, Converter] = {
    "Concat": lambda *inputs, axis: op.concat(inputs, axis),
    "Expand": _expand,
    "Gather": lambda x, indices, *, axis: op.take(x, indices, axis),
    "GatherElements": lambda x, indices, *, axis: op.gather_elements(x, indices, axis),
    "GatherND": _gather_nd,
    "Slice": _slice,
    "Split": _split,
    "Tile": _tile,
    "Transpose": _transpose,
    "Trilu": _trilu,
}

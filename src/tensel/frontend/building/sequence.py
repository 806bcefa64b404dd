"""The values of a model that are not tensors: sequences of tensors, and the empty optional.

An optional that has a value is represented by that value. A sequence is `Listed` while its length
is known at import. Otherwise it is `Packed`: one vector of all its elements, which `Append` extends
in amortised linear time.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import reduce

from tensel.error import ModelError, UnsupportedError
from tensel.frontend.building.axes import reshaped, slice_axis
from tensel.frontend.building.indices import wrapped_index
from tensel.frontend.building.node import Node, dimension, dtype_of, shape_of
from tensel.relax import Expr, op
from tensel.relax.op.program.host import Append
from tensel.relax.op.shape_rules import ShapeRules
from tensel.relax.struct_info import Dims, as_dims
from tensel.runtime.values.sequences import HIGHEST_RANK, ROW
from tensel.tir.expr import IntImm, PrimExpr
from tensel.tir.op import product

# The shape that several tensors share, with None for each dimension in which they differ. It is
# None altogether if their ranks differ.
SharedShape = tuple[PrimExpr | None, ...] | None

_ZERO = IntImm("int64", 0)


@dataclass(frozen=True)
class Absent:
    """An optional without a value."""


@dataclass(frozen=True, eq=False)
class Listed:
    """A sequence whose length is known at import, as a tuple of its tensors."""

    dtype: str
    items: tuple[Expr, ...] = ()

    @property
    def count(self) -> PrimExpr:
        return IntImm("int64", len(self.items))


@dataclass(frozen=True, eq=False)
class Packed:
    """A sequence in the run-time layout of `tensel.runtime.values.sequences`.

    `data` holds the elements of all `count` tensors. `table` has a row for each tensor, with its
    start in `data`, its rank and its dimensions. It is None if all tensors have the shape `shared`.
    """

    dtype: str
    count: PrimExpr
    shared: SharedShape
    data: Expr
    table: Expr | None


Tensors = Listed | Packed
Value = Expr | Tensors | Absent


def is_fully_shared(shared: SharedShape) -> bool:
    """Whether the tensors share every dimension."""
    return shared is not None and all(dim is not None for dim in shared)


def shared_dims(shared: SharedShape) -> Dims:
    """The dimensions that the tensors share, without those in which they differ."""
    assert shared is not None
    return tuple(dim for dim in shared if dim is not None)


def common_shape(a: SharedShape, b: SharedShape) -> SharedShape:
    """The shape that two groups of tensors share."""
    if a is None or b is None or len(a) != len(b):
        return None
    rules, pairs = ShapeRules(), zip(a, b, strict=True)
    return tuple(
        x if x is not None and y is not None and rules.same(x, y) else None for x, y in pairs
    )


def shared_by(sequence: Tensors) -> SharedShape:
    """The shape that the tensors of a sequence share. Refuses one that is known to be empty."""
    if isinstance(sequence, Packed):
        return sequence.shared
    if not sequence.items:
        raise ModelError("the sequence is empty")
    shapes: list[SharedShape] = [shape_of(item) for item in sequence.items]
    return reduce(common_shape, shapes)


def flat(node: Node, tensor: Expr) -> Expr:
    return node.emit(reshaped(tensor, product(shape_of(tensor))))


def _table_row(node: Node, start: PrimExpr, dims: Dims) -> Expr:
    """The row of a `Packed` table for one tensor."""
    if len(dims) > HIGHEST_RANK:
        raise UnsupportedError(f"a sequence of tensors with a rank above {HIGHEST_RANK}")
    ones = [1] * (HIGHEST_RANK - len(dims))
    return node.known_tensor(as_dims([start, len(dims), *dims, *ones]), [1, ROW])


def _shifted(node: Node, rows: Expr, amounts: Expr) -> Expr:
    """Rows of a table, with `amounts` added to their starts."""
    is_start = node.known_tensor(as_dims([1] + [0] * (ROW - 1)), [ROW])
    return node.emit(op.add(rows, op.multiply(amounts, is_start)))


def packed(node: Node, sequence: Tensors, shared: SharedShape) -> Packed:
    """Packs a sequence, assuming of its tensors only the shape `shared`."""
    dtype, count, table = sequence.dtype, sequence.count, None
    if isinstance(sequence, Packed):
        if sequence.table is not None or is_fully_shared(shared):
            return replace(sequence, shared=shared)
        dims = shared_dims(sequence.shared)
        starts = op.multiply(op.expand_dims(op.arange(count), [1]), dimension(product(dims)))
        own_table = _shifted(node, _table_row(node, _ZERO, dims), starts)
        return replace(sequence, shared=shared, table=own_table)
    parts = [node.emit(op.zeros([0], dtype)), *(flat(node, item) for item in sequence.items)]
    if not is_fully_shared(shared):
        offsets = node.rules.running_sums(shape_of(part)[0] for part in parts[1:])
        rows = [_table_row(node, offsets[at], shape_of(x)) for at, x in enumerate(sequence.items)]
        table = node.emit(op.concat([op.zeros([0, ROW], "int64"), *rows]))
    return Packed(dtype, count, shared, node.emit(op.concat(parts)), table)


def _position(node: Node, sequence: Tensors, position: PrimExpr, past: int) -> PrimExpr:
    """Checks a position and makes it non-negative. With `past` = 1, it may equal the length."""
    message = "position {} is outside a sequence of {}"
    return wrapped_index(node, position, sequence.count, message, past)


def shape_in_row(node: Node, row: list[PrimExpr], shared: SharedShape) -> Dims:
    """The shape that a row of a `Packed` table holds, with the `shared` dimensions in place."""
    _, rank, *found = row
    if shared is None:
        shared = (None,) * node.specialize([rank], "the rank of a tensor in a sequence")[0]
    return tuple(node.size(f) if s is None else s for s, f in zip(shared, found, strict=False))


def _read_table_row(node: Node, sequence: Packed, position: PrimExpr) -> list[PrimExpr]:
    assert sequence.table is not None
    return node.known(op.take(sequence.table, dimension(position), 0, "clip"), "a tensor's shape")


def _start(node: Node, sequence: Packed, position: PrimExpr) -> PrimExpr:
    """The offset of a tensor in `data`. For the position after the last, the length of `data`."""
    if sequence.table is None:
        return position * product(shared_dims(sequence.shared))
    end = _table_row(node, shape_of(sequence.data)[0], ())
    closed = replace(sequence, table=node.emit(op.concat([sequence.table, end])))
    return node.size(_read_table_row(node, closed, position)[0])


def item_at(node: Node, sequence: Tensors, position: PrimExpr) -> Expr:
    position = _position(node, sequence, position, 0)
    if isinstance(sequence, Listed) and isinstance(position, IntImm):
        return sequence.items[position.value]
    sequence = packed(node, sequence, shared_by(sequence))
    if sequence.table is None:
        start, dims = _start(node, sequence, position), shared_dims(sequence.shared)
    else:
        row = _read_table_row(node, sequence, position)
        start, dims = row[0], shape_in_row(node, row, sequence.shared)
    elements = slice_axis(node, sequence.data, 0, start, start + product(dims))
    return node.emit(reshaped(elements, *dims))


def inserted(
    node: Node, sequence: Tensors, item: Expr, position: PrimExpr | None = None
) -> Tensors:
    """The sequence with `item` inserted at `position`, by default at the end."""
    if dtype_of(item) != sequence.dtype:
        raise ModelError(f"a sequence of {sequence.dtype} cannot hold {dtype_of(item)}")
    count, dims = sequence.count, shape_of(item)
    position = count if position is None else _position(node, sequence, position, 1)
    if isinstance(sequence, Listed) and (isinstance(position, IntImm) or not sequence.items):
        at = position.value if isinstance(position, IntImm) else 0
        return replace(sequence, items=(*sequence.items[:at], item, *sequence.items[at:]))
    old = packed(node, sequence, common_shape(shared_by(sequence), dims))
    if not node.rules.same(position, count):
        return _spliced(node, old, position, 0, [item])
    data, table = node.emit(Append().call(old.data, flat(node, item))), old.table
    if table is not None:
        row = _table_row(node, shape_of(old.data)[0], dims)
        table = node.emit(
            reshaped(Append().call(flat(node, table), flat(node, row)), count + 1, ROW)
        )
    return replace(old, count=count + 1, data=data, table=table)


def erased(node: Node, sequence: Tensors, position: PrimExpr) -> Tensors:
    """The sequence without the tensor at `position`."""
    position = _position(node, sequence, position, 0)
    if isinstance(sequence, Listed) and isinstance(position, IntImm):
        at = position.value
        return replace(sequence, items=(*sequence.items[:at], *sequence.items[at + 1 :]))
    return _spliced(node, packed(node, sequence, shared_by(sequence)), position, 1, [])


def _spliced(node: Node, old: Packed, position: PrimExpr, removed: int, new: list[Expr]) -> Packed:
    """Replaces `removed` tensors at `position` by those of `new`, which has at most one."""
    start, (total,) = _start(node, old, position), shape_of(old.data)
    end = _start(node, old, position + removed) if removed else start
    head, tail = slice_axis(node, old.data, 0, 0, start), slice_axis(node, old.data, 0, end, total)
    data, table = node.emit(op.concat([head, *(flat(node, x) for x in new), tail])), old.table
    if table is not None:
        before = slice_axis(node, table, 0, 0, position)
        rows = [_table_row(node, start, shape_of(x)) for x in new]
        after = slice_axis(node, table, 0, position + removed, old.count)
        moved = _shifted(node, after, dimension(shape_of(data)[0] - total))
        table = node.emit(op.concat([before, *rows, moved]))
    return replace(old, count=old.count + len(new) - removed, data=data, table=table)

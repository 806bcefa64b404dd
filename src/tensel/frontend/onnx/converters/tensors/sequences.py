"""Converters of the operators on sequences and optionals."""

from __future__ import annotations

from itertools import pairwise

from tensel import tir
from tensel.error import ModelError
from tensel.frontend.building import sequence
from tensel.frontend.building.axes import move_axis
from tensel.frontend.building.control_flow import Iteration, joined, repeat
from tensel.frontend.building.node import Converter, Node, dimension, dtype_of, shape_of
from tensel.frontend.building.sequence import Absent, Listed, Packed, Tensors, Value
from tensel.frontend.building.shape_arithmetic import MOST_ELEMENTS
from tensel.frontend.onnx.files import dtype_of_code
from tensel.relax import Expr, const, op
from tensel.relax.op.definition import common_dtype
from tensel.relax.op.shape_rules import normalize_axis, replaced
from tensel.tir.expr import IntImm, PrimExpr, is_constant


def _position(position: Expr, node: Node) -> PrimExpr:
    return node.single(position, "a position").astype("int64")


def _construct(*items: Expr) -> Listed:
    return Listed(common_dtype(*map(dtype_of, items)), items)


def _insert(tensors: Tensors, item: Expr, position: Expr | None = None, *, node: Node) -> Tensors:
    at = None if position is None else _position(position, node)
    return sequence.inserted(node, tensors, item, at)


def _erase(tensors: Tensors, position: Expr | None = None, *, node: Node) -> Tensors:
    return sequence.erased(node, tensors, _position(position or const(-1, "int64"), node))


def _concat(tensors: Tensors, *, axis: int, new_axis: int, node: Node) -> Expr:
    node.rules.require(tensors.count > 0, "the sequence is empty")
    return joined(node, tensors, axis, bool(new_axis))


def _split(x: Expr, split: Expr | None = None, *, axis: int, keepdims: int, node: Node) -> Tensors:
    """A few parts of known number become a `Listed` sequence, parts of size 1 are packed directly,
    and all others are cut in a loop.
    """
    shape, rules = shape_of(x), node.rules
    axis = normalize_axis(axis, len(shape))
    size, dtype = shape[axis], dtype_of(x)
    drops_axis = split is None and not keepdims

    def part(begin: PrimExpr, end: PrimExpr) -> Expr:
        piece = op.strided_slice(x, [axis], [begin], [end], assume_inbound=True)
        return node.with_plain_shape(node.emit(op.squeeze(piece, [axis]) if drops_axis else piece))

    # `split` is a vector with the size of each part, or a scalar `step` for all parts.
    sizes = split if split is not None and shape_of(split) else None
    step: PrimExpr = IntImm("int64", 0)
    if sizes is not None:
        count = shape_of(sizes)[0]
    else:
        (step,) = node.dims(split or [1], "the size of a part")
        rules.require(step > 0, "a part must have a positive size, not {}", step)
        (count,) = rules.simplify([tir.ceildiv(size, tir.max(step, 1))])
    if isinstance(count, IntImm) and count.value <= MOST_ELEMENTS:
        if sizes is not None:
            points = rules.running_sums(node.dims(sizes, "the sizes of a split"))
            rules.equal(points[-1], size, "the parts' total and the dimension")
        else:
            points = rules.simplify(tir.min(step * i, size) for i in range(count.value + 1))
        return Listed(dtype, tuple(part(*pair) for pair in pairwise(points)))
    if is_constant(step, 1):
        dims = (*shape[:axis], *shape[axis + 1 :]) if drops_axis else replaced(shape, axis, step)
        data = sequence.flat(node, node.emit(move_axis(x, axis, 0, len(shape))))
        return Packed(dtype, size, dims, data, None)

    def cut(index: PrimExpr, carried: list[Expr]) -> Iteration:
        begin = node.single(carried[0], "a position")
        if sizes is not None:
            end = begin + node.dims(op.take(sizes, dimension(index), 0), "a part's size")[0]
        else:
            end = tir.min(begin + step, size)
        rules.require((begin <= end) & (end <= size), "cannot cut {} to {} of {}", begin, end, size)
        return Iteration([node.known_tensor([end], [])], [part(begin, end)])

    (last,), (parts,) = repeat(node, count, [const(0, "int64")], cut)
    rules.equal(node.single(last, "a position"), size, "the parts' total and the dimension")
    return parts


def _content(optional: Value) -> Value:
    if isinstance(optional, Absent):
        raise ModelError("the optional holds nothing")
    return optional


CONVERTERS: dict[str, Converter] = {
    "ConcatFromSequence": _concat,
    "Optional": lambda value=None, *, type=None: Absent() if value is None else value,
    "OptionalGetElement": _content,
    "OptionalHasElement": lambda value=None: const(not isinstance(value, Absent | None), "bool"),
    "SequenceAt": lambda tensors, at, *, node: sequence.item_at(node, tensors, _position(at, node)),
    "SequenceConstruct": _construct,
    "SequenceEmpty": lambda *, dtype=1: Listed(dtype_of_code(dtype)),
    "SequenceErase": _erase,
    "SequenceInsert": _insert,
    "SequenceLength": lambda tensors, *, node: node.known_tensor([tensors.count], []),
    "SplitToSequence": _split,
}

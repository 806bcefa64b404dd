"""Slicing, splitting, broadcasting, reshaping and permuting a tensor along its axes."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from tensel import tir
from tensel.error import ModelError
from tensel.frontend.building.node import Integers, Node, shape_of
from tensel.relax import Expr, ShapeExpr, op
from tensel.relax.op.movement.views import inferred_dim
from tensel.relax.op.shape_rules import ShapeRules, need_rank, normalize_axis
from tensel.relax.struct_info import Dims, as_dims
from tensel.tir.expr import ExprLike, PrimExpr, is_constant

_SWAP_HEADS_AND_POSITIONS = [0, 2, 1, 3]


def distinct_axes(node: Node, axes: Integers, x: Expr) -> tuple[int, ...]:
    """Axes of `x` as non-negative numbers, without repeats."""
    given, rank = node.integers(axes, "axes"), len(shape_of(x))
    return tuple(dict.fromkeys(normalize_axis(axis, rank) for axis in given))


def slice_axis(node: Node, x: Expr, axis: int, begin: ExprLike, end: ExprLike) -> Expr:
    """The slice `begin:end` along an axis. The caller guarantees that the bounds are in range."""
    x = node.emit(x)
    if node.rules.same(begin, 0) and node.rules.same(end, shape_of(x)[axis]):
        return x
    return node.emit(op.strided_slice(x, [axis], [begin], [end], assume_inbound=True))


def reshaped(x: Expr, *shape: ExprLike) -> Expr:
    """`x` in exactly this shape. Unlike in a list for `op.reshape`, a 0 copies no dimension."""
    return op.reshape(x, ShapeExpr(shape))


def split_by_sizes(
    node: Node, x: Expr, axis: int, sizes: Sequence[PrimExpr], what: str = "the input"
) -> list[Expr]:
    """Slices of these sizes along an axis, not yet emitted. `what` names `x` in errors."""
    shape, points = shape_of(x), node.rules.running_sums(sizes)
    axis = normalize_axis(axis, len(shape))
    node.rules.equal(shape[axis], points[-1], f"the size of {what} and the total of its parts")
    return [op.strided_slice(x, [axis], [a], [b], assume_inbound=True) for a, b in pairwise(points)]


def along(vector: Expr, axis: int, rank: int) -> Expr:
    """Reshapes a vector to `rank` axes, with its elements along `axis`, for broadcasting."""
    return op.expand_dims(vector, [each for each in range(rank) if each != axis])


def inverse_permutation(order: Sequence[int]) -> list[int]:
    """The order of axes that undoes a transpose by `order`."""
    return sorted(range(len(order)), key=order.__getitem__)


def split_heads(node: Node, x: Expr, heads: ExprLike | None) -> Expr:
    """From (batch, position, heads * features) to (batch, head, position, feature)."""
    need_rank("a tensor whose heads are joined", shape := shape_of(x := node.emit(x)), 3)
    if heads is None:
        raise ModelError("an input of rank 3 needs the number of its heads")
    (count,) = node.rules.simplify([heads])
    divides = (count > 0) & (shape[2] % tir.max(count, 1) == 0)
    node.rules.require(divides, "{} features cannot be cut into {} heads", shape[2], count)
    split_shape = ShapeExpr(node.rules.simplify([*shape[:2], count, shape[2] // tir.max(count, 1)]))
    return node.emit(op.permute_dims(op.reshape(x, split_shape), _SWAP_HEADS_AND_POSITIONS))


def merge_heads(node: Node, x: Expr) -> Expr:
    """The inverse of `split_heads`."""
    batch, heads, length, features = shape_of(x := node.emit(x))
    joined = ShapeExpr(node.rules.simplify([batch, length, heads * features]))
    return node.emit(op.reshape(op.permute_dims(x, _SWAP_HEADS_AND_POSITIONS), joined))


def repeated_heads(node: Node, x: Expr, heads: PrimExpr) -> Expr:
    """Repeats the heads of keys or values to `heads`, for grouped-query attention."""
    *batch, shared, length, features = shape_of(x)
    (group,) = node.rules.simplify([heads // tir.max(shared, 1)])
    copies = op.broadcast_to(op.expand_dims(x, -3), [*batch, shared, group, length, features])
    return node.emit(op.reshape(copies, ShapeExpr([*batch, heads, length, features])))


def tiled(node: Node, x: Expr, counts: Dims) -> Expr:
    """Like `op.tile`, for `counts` that may be symbolic. There is at least one for each axis."""
    shape = as_dims([1] * (len(counts) - len(shape_of(x)))) + shape_of(x)
    pairs = list(zip(counts, shape, strict=True))
    spaced = reshaped(x, *(dim for size in shape for dim in (1, size)))
    copies = op.broadcast_to(spaced, [dim for pair in pairs for dim in pair])
    return reshaped(copies, *node.rules.simplify(count * dim for count, dim in pairs))


def move_axis(x: Expr, source: int, target: int, rank: int) -> Expr:
    """Transposes `x` so that axis `source` becomes axis `target`."""
    order = [axis for axis in range(rank) if axis != source]
    return op.permute_dims(x, [*order[:target], source, *order[target:]])


def with_inferred_dim(rules: ShapeRules, source: Dims, target: Sequence[PrimExpr]) -> Dims:
    """The target shape, with its -1 replaced by the dimension that keeps the number of elements."""
    others = [dim for dim in target if not is_constant(dim, -1)]
    return rules.simplify(inferred_dim(source, others) if is_constant(d, -1) else d for d in target)

"""Operators that give the same elements, in the same order, another shape."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from tensel import relax
from tensel.error import ModelError
from tensel.relax import op as R
from tensel.relax.op.movement.views import inferred_dim
from tensel.relax.op.shape_rules import normalize_axis
from tensel.relax.struct_info import Dims
from tensel.relay.expr import Call, Expr
from tensel.relay.op.op_attrs import ExpandDimsAttrs, ReshapeAttrs, SqueezeAttrs
from tensel.relay.op.record import Ints, Sizes
from tensel.relay.op.table import CallSite, length_of, operator, rank_of, register, unwrap_constant
from tensel.tir.expr import ExprLike, PrimExpr
from tensel.tir.op import product

# The special entries of `newshape`, which `reshape` explains.
INFER, COPY_REST, MERGE, SPLIT = -1, -2, -3, -4


def _inferred_size(site: CallSite, whole: Sequence[PrimExpr], parts: Sequence[Any]) -> PrimExpr:
    """The size that -1 stands for: the product of `whole` divided by the product of `parts`."""
    count, known = product(whole), product(parts)
    if site.same(known, 0):
        raise ModelError("-1 cannot be inferred beside a dimension of 0")
    size = inferred_dim(tuple(whole), site.shape(parts).values)
    site.require(size * known == count, "{} elements do not divide by {}", count, known)
    return size


def _resolve_newshape(site: CallSite, source: Dims, newshape: Sizes, allowzero: bool) -> list[Any]:
    """The dimensions that `newshape` gives for the shape `source`, reading from the left."""
    result: list[Any] = []
    entries = iter(newshape)
    position = 0  # The next axis of `source` to read.
    inferred = None  # The index of -1 in `result`.
    # Axes that are carried over to the result are left out of the division that infers -1, so that
    # it works for a batch that is empty or of unknown size.
    carried: set[int] = set()
    given: list[Any] = []

    def carry(count: int, entry: int) -> Dims:
        nonlocal position
        if position + count > len(source):
            raise ModelError(f"the entry {entry} reads past the {len(source)} dimensions")
        carried.update(range(position, position + count))
        position += count
        return source[position - count : position]

    for entry in entries:
        if isinstance(entry, PrimExpr) or entry > 0 or (entry == 0 and allowzero):
            result.append(entry)
            given.append(entry)
            position += 1
        elif entry == INFER:
            if inferred is not None:
                raise ModelError("only one dimension can be -1")
            inferred, position = len(result), position + 1
            result.append(None)
        elif entry == SPLIT:
            result += _split_dim(site, carry(1, entry), [next(entries, 0), next(entries, 0)])
        elif entry == COPY_REST:
            result += carry(len(source) - position, entry) if position < len(source) else ()
        else:
            result.append(product(carry(2 if entry == MERGE else 1, entry)))
    if inferred is not None:
        rest = [dim for axis, dim in enumerate(source) if axis not in carried]
        result[inferred] = _inferred_size(site, rest, given)
    return result


def _split_dim(site: CallSite, whole: Dims, pair: list[Any]) -> list[Any]:
    """The two dimensions that -4 makes of the one in `whole`. One of `pair` may be -1."""
    known = [entry for entry in pair if isinstance(entry, PrimExpr) or entry != INFER]
    if not known or any(isinstance(entry, int) and entry < 1 for entry in known):
        raise ModelError("-4 needs two sizes after it, of which one may be -1")
    if len(known) == 2:
        site.equal(whole[0], product(pair), "a dimension and the product of its parts")
        return pair
    return [entry if entry is known[0] else _inferred_size(site, whole, known) for entry in pair]


def _translate_reshape(site: CallSite, attrs: ReshapeAttrs, x: relax.Expr) -> Any:
    step = -1 if attrs.reverse else 1
    dims = _resolve_newshape(site, site.dims(x)[::step], attrs.newshape[::step], attrs.allowzero)
    return R.reshape(x, site.shape(dims[::step]))


_reshape = register("reshape", ReshapeAttrs, arity=1)(_translate_reshape)
_reverse_reshape = register("contrib_reverse_reshape", ReshapeAttrs, arity=1)(_translate_reshape)


@register("dyn.reshape", ReshapeAttrs, arity=2)
def _dynamic_reshape(
    site: CallSite, attrs: ReshapeAttrs, x: relax.Expr, newshape: relax.Expr
) -> Any:
    source, entries = site.dims(x), site.emit(R.astype(newshape, "int64"))
    rank, zero, one = length_of(entries), relax.const(0, "int64"), relax.const(1, "int64")
    if not attrs.allowzero:
        copied = (source[axis] if axis < len(source) else 0 for axis in range(rank))
        entries = R.where(R.equal(entries, zero), R.from_scalars(copied, [rank], "int64"), entries)
    is_inferred = R.equal(entries, relax.const(INFER, "int64"))
    known = R.maximum(R.prod(R.where(is_inferred, one, entries)), one)
    inferred = R.divide(R.from_scalars([product(source)], [], "int64"), known)
    return R.reshape(
        x, site.shape(site.symbols_for(site.emit(R.where(is_inferred, inferred, entries))))
    )


def reshape(data: Expr, newshape: int | Iterable[ExprLike] | Expr, allowzero: bool = False) -> Call:
    """Gives `data` another shape. The entries of `newshape` consume its dimensions in order.

    A positive entry is that size, 0 copies a dimension unless `allowzero`, and one -1 is inferred.
    -2 copies all the rest, -3 merges the next two, and -4 splits one into the next two entries, of
    which one may be -1. A `newshape` that is computed at run time cannot have -2, -3 or -4.
    """
    if isinstance(entries := unwrap_constant(newshape), Expr):
        return _dynamic_reshape(data, entries, newshape=(), allowzero=allowzero)
    return _reshape(data, newshape=entries, allowzero=allowzero)


def reverse_reshape(data: Expr, newshape: int | Iterable[ExprLike]) -> Call:
    """`reshape` with the entries and the dimensions both read from the right."""
    return _reverse_reshape(data, newshape=newshape, reverse=True)


@operator("reshape_like", "ReshapeLikeAttrs")
def reshape_like(
    site: CallSite,
    data: relax.Expr,
    shape_like: relax.Expr,
    lhs_begin: int = 0,
    lhs_end: int | None = None,
    rhs_begin: int = 0,
    rhs_end: int | None = None,
) -> Any:
    """Replaces a range of the dimensions of `data` by a range of another tensor's."""

    def span(rank: int, begin: int, end: int | None) -> slice:
        axes = range(rank)[begin:end]
        if any(abs(bound or 0) > rank for bound in (begin, end)) or axes.start > axes.stop:
            raise ModelError(f"{begin}:{end} is not a range of axes for rank {rank}")
        return slice(begin, end)

    dims, others = list(site.dims(data)), site.dims(shape_like)
    taken = others[span(len(others), rhs_begin, rhs_end)]
    dims[span(len(dims), lhs_begin, lhs_end)] = taken
    return R.reshape(data, site.shape(dims))


@operator("expand_dims", ExpandDimsAttrs)
def expand_dims(site: CallSite, data: relax.Expr, axis: int, num_newaxis: int = 1) -> Any:
    """Inserts dimensions of 1 before an axis. Axis -1 appends them."""
    first = normalize_axis(axis, rank_of(data) + 1)
    return R.expand_dims(data, range(first, first + num_newaxis))


@operator("squeeze", SqueezeAttrs)
def squeeze(site: CallSite, data: relax.Expr, axis: Ints | None = None) -> Any:
    """Drops dimensions of 1: those at the given axes, or all.

    A rank cannot depend on sizes, so with no axes a symbolic dimension stays, and must not be 1.
    """
    if axis is not None:
        return R.squeeze(data, axis)
    ones = []
    for each, dim in enumerate(site.dims(data)):
        if site.same(dim, 1):
            ones.append(each)
        else:
            message = f"squeeze needs its axes named to drop axis {each}, of {{}}"
            site.require(dim != 1, message, dim)
    return R.squeeze(data, ones)

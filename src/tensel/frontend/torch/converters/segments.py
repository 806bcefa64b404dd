"""Converters of `segment_reduce` and its gradient, as scatters to each element's segment."""

from __future__ import annotations

import math
from typing import NamedTuple

from tensel.frontend.building.axes import slice_axis
from tensel.frontend.building.indices import require_up_to, search_rows
from tensel.frontend.building.node import scalar, shape_of
from tensel.frontend.torch.site import Converter, Operand, Site
from tensel.relax import Expr, op
from tensel.relax.op.shape_rules import replaced
from tensel.relax.struct_info import Dims

# For each reduction, that of the scatter and the value of an empty segment.
_REDUCTIONS = {
    "max": ("max", -math.inf),
    "mean": ("add", 0),
    "min": ("min", math.inf),
    "prod": ("mul", 1),
    "sum": ("add", 0),
}


class _Segments(NamedTuple):
    """The segment of each element. Two more, the first and the last, hold what lies outside."""

    site: Site
    places: Expr
    axis: int
    shape: Dims

    @staticmethod
    def of(site: Site, x: Expr, axis: int, lengths: Expr | None, offsets: Expr | None) -> _Segments:
        axis, shape = site.axis(x, axis), shape_of(x)
        if offsets is None:
            assert lengths is not None
            require_up_to(site, lengths, shape[axis], "a segment's length")
            ends = op.cumsum(lengths, -1, "int64")
            offsets = op.concat([op.zeros([*shape[:axis], 1], "int64"), ends], -1)
        require_up_to(site, offsets := site.operand(offsets, "int64"), shape[axis], "an offset")
        index = op.broadcast_to(op.arange(shape[axis]), shape[: axis + 1])
        found = op.expand_dims(search_rows(site, offsets, index, True), range(axis + 1, len(shape)))
        totals = replaced(shape, axis, shape_of(offsets)[-1] + 1)
        return _Segments(site, site.emit(op.broadcast_to(found, shape)), axis, totals)

    def reduced(self, x: Expr, how: str, start: Operand) -> Expr:
        first = op.full(self.shape, self.site.wide(start))
        totals = op.scatter_elements(first, self.places, self.site.wide(x), self.axis, how)
        return slice_axis(self.site, totals, self.axis, 1, self.shape[self.axis] - 1)

    def spread(self, totals: Expr) -> Expr:
        """For each element the value of its segment, or 0 if it is in none."""
        zeros = op.zeros(replaced(self.shape, self.axis, 1), self.site.working)
        every = op.concat([zeros, self.site.wide(totals), zeros], self.axis)
        return self.site.emit(op.gather_elements(every, self.places, self.axis))


def _segment_reduce(
    site: Site,
    x: Expr,
    reduce: str,
    *,
    lengths: Expr | None,
    offsets: Expr | None,
    axis: int,
    unsafe: bool,
    initial: Operand | None,
) -> Expr:
    segments, (how, start) = _Segments.of(site, x, axis, lengths, offsets), _REDUCTIONS[reduce]
    result = segments.reduced(x, how, start if initial is None else initial)
    if reduce != "mean":
        return result
    counts = segments.reduced(op.ones_like(x), "add", 0)
    return op.divide(result, counts if initial is None else op.maximum(counts, scalar(1, counts)))


def _segment_reduce_backward(
    site: Site,
    adjoint: Expr,
    result: Expr,
    x: Expr,
    reduce: str,
    *,
    lengths: Expr | None,
    offsets: Expr | None,
    axis: int,
    initial: Operand | None,
) -> Expr:
    segments, x = _Segments.of(site, x, axis, lengths, offsets), site.wide(x)
    shares, zero, one = segments.spread(adjoint), scalar(0, x), scalar(1, x)

    def count(chosen: Expr) -> Expr:
        return segments.spread(segments.reduced(chosen, "add", 0))

    if reduce == "sum":
        return shares
    if reduce == "mean":
        return op.divide(shares, op.maximum(count(op.ones_like(x)), one))
    if reduce == "prod":
        # The product of the others is 0 if one of them is, so the zeros are counted apart.
        is_zero = op.equal(x, zero)
        factors = op.where(is_zero, one, x)
        whole = segments.spread(segments.reduced(factors, "mul", 1 if initial is None else initial))
        is_lost = op.greater(count(is_zero), site.wide(is_zero))
        return op.multiply(shares, op.where(is_lost, zero, op.divide(whole, factors)))
    wins = op.logical_or(op.equal(x, segments.spread(result)), op.isnan(x))
    # PyTorch divides an adjoint among equal extremes only if it is positive.
    shares = op.where(op.greater(shares, zero), op.divide(shares, count(wins)), shares)
    return op.where(wins, shares, zero)


CONVERTERS: dict[str, Converter] = {
    "_segment_reduce_backward": _segment_reduce_backward,
    "segment_reduce": _segment_reduce,
}

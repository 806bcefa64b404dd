"""Max and average pools as one pass along each axis.

    t[y, x] = max over i of data[y * stride + i, x]         # vectors along x, with no gathers
    pool[y, x] = max(t[y, x * stride], t[y, x * stride + 1], ...)

A window of k by k then takes 2k steps, not k * k. With the channels first, only the last pass has
strided loads, and checks that differ between lanes.
"""

from __future__ import annotations

import math
from functools import reduce

from tensel import te, tir
from tensel.relax.op.nn.pooling import Pool, Window
from tensel.relax.op.shape_rules import replaced
from tensel.relax.struct_info import Dims
from tensel.te.reduction import Reduce
from tensel.tir.analysis import identity_of
from tensel.tir.expr import PrimExpr

# With the channels last, a smaller window is as fast in one pass.
_LEAST_TAPS = 25
# Along the innermost axis, up to this many taps are written out.
_MOST_UNROLLED_TAPS = 32


def pool(operator: Pool, shape: Dims, x: te.Tensor) -> te.Tensor:
    is_channels_first = operator.layout.endswith("W")
    if not is_channels_first and math.prod(operator.pool_size) < _LEAST_TAPS:
        return operator.compute(shape, x)

    def by_axis(shape: Dims, window: Window) -> te.Tensor:
        for axis in range(2, len(shape)):
            is_unrolled = is_channels_first and axis == len(shape) - 1
            total = _along(operator, window, axis, shape[axis], is_unrolled)
            window = window._replace(data=total, term=lambda value: value)
        return window.data

    return operator.compute(shape, x, by_axis)


def _along(
    operator: Pool, window: Window, axis: int, count: PrimExpr, may_unroll: bool
) -> te.Tensor:
    """Reduces along one axis, to `count` windows."""
    x, taps = window.data, operator.pool_size[axis - 2]
    slide = operator.slides()[axis - 2]
    if isinstance(size := x.shape[axis], tir.IntImm):  # Later taps lie past the end in all windows.
        taps = max(min(taps, size.value + slide.before), 1)

    def term(index: tuple[PrimExpr, ...], tap: PrimExpr | int) -> PrimExpr:
        at = slide.position(index[axis], tap)
        is_inside = operator.is_inside(axis - 2, at, x.shape[axis], count)
        return window.term(
            tir.if_then_else(
                is_inside, x[replaced(index, axis, at)], identity_of(window.combine, x.dtype)
            )
        )

    def element(*index: PrimExpr) -> PrimExpr:
        if may_unroll and taps <= _MOST_UNROLLED_TAPS:
            return reduce(window.combine, (term(index, tap) for tap in range(taps)))
        tap = te.reduce_axis((tir.const(0, "int64"), taps), "k")
        return Reduce(window.combine.symbol, tap, term(index, tap.var))

    return te.compute(replaced(x.shape, axis, count), element, "pool")

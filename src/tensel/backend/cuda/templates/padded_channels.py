"""Copies a convolution's input so that each pixel's channels are whole, aligned runs.

An image has three channels, and often has them first. A feed would have to fetch such an input
element by element, once for each filter tap. After the copy, it takes asynchronous copies.
"""

from __future__ import annotations

from tensel import tir
from tensel.backend.cuda.teams import each_point
from tensel.backend.cuda.templates.operands import Operand
from tensel.backend.cuda.templates.tiles import per_run
from tensel.ir.traversal import substitute
from tensel.stages.contraction import nontrivial_axes
from tensel.tir.analysis import uses
from tensel.tir.expr import PrimExpr, is_constant
from tensel.tir.gpu import GpuNest

# With fewer channels, the padding would cost more to multiply than the copy saves.
_LEAST_CHANNELS = 3


def with_padded_channels(nest: GpuNest, left: Operand, right: Operand) -> tuple[Operand, Operand]:
    """The operands with zeros as further channels, if that pays. It launches the copy."""
    load, depths = left.value, nontrivial_axes(left.depths)
    if left.is_copyable or len(depths) < 2 or not isinstance(load, tir.BufferLoad):
        return left, right
    channel, count = depths[-1].var, depths[-1].dom.extent
    places = [axis for axis, index in enumerate(load.indices) if uses(index, {channel})]
    is_plain = len(places) == 1 and load.indices[places[0]] is channel
    is_enough = is_constant(count >= _LEAST_CHANNELS, 1)
    if not is_plain or not is_enough or uses(left.guard, {channel}):
        return left, right
    run, (place,) = per_run(left.dtype), places
    runs = tir.ceildiv(count, run)
    pixels = [dim for axis, dim in enumerate(load.buffer.shape) if axis != place]
    padded = nest.allocate([*pixels, runs * run], left.dtype, "channels")
    zero = tir.const(0, left.dtype)
    with each_point(nest, [runs, *pixels]) as (number, *pixel):
        elements = nest.allocate([run], left.dtype, "elements")
        with nest.unrolled(run, "element") as step:
            k = number * run + step
            element = load.buffer[*pixel[:place], k, *pixel[place:]].astype(left.dtype)
            nest.store(elements, [step], tir.if_then_else(k < count, element, zero))
        with nest.lanes(run) as lane:
            nest.store(padded, [*pixel, number * run + lane], elements[lane])

    wide = tir.IterVar(tir.Range(runs * run), "channel", tir.IterVar.CommReduce)
    new_depths = [wide if axis.var is channel else axis for axis in left.depths]

    def widened(old: Operand, guard: PrimExpr, value: PrimExpr) -> Operand:
        formula = tir.if_then_else(guard, value, tir.const(0, value.dtype))
        formula = substitute(formula, {channel: wide.var})
        return Operand(formula, old.batches, old.outer, new_depths, old.dtype)

    others = (index for axis, index in enumerate(load.indices) if axis != place)
    is_real = tir.const(True, "bool") if is_constant(count % run, 0) else channel < count
    return (
        widened(left, left.guard, padded[*others, channel]),
        widened(right, right.guard & is_real, right.value),
    )

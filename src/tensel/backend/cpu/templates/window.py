"""The window template, for depthwise convolutions, narrow groups and pools, all channels-last.

    for row, block of channels, run of pixels:              # parallel: one task each
        table = where each strip of the window lies
        results = window_kernel(table)                      # stays in the L1 cache
        for pixel, channel:
            y[row, pixel, channel] = epilogue(results[pixel, channel])

The padding is never materialised. `window_kernel` says what a strip is.
"""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

from tensel import tir
from tensel.arith import Analyzer
from tensel.backend.cpu.templates.microkernel import K_STEPS_PER_CALL, TemplateNest
from tensel.backend.cpu.templates.window_kernel import (
    DATA,
    END,
    FIRST,
    MOST_TAPS,
    PIXELS_PER_TILE,
    WEIGHTS,
    WindowTile,
    window_kernel,
)
from tensel.ir import dtype as dtypes
from tensel.ir.traversal import substitute
from tensel.optimize.machine import AddFunction
from tensel.stages.contraction import (
    analyzer_for,
    at,
    at_point,
    constant_points,
    flat_position,
    points,
    strided_axes,
)
from tensel.stages.epilogue import Nest, find_epilogue
from tensel.stages.long_sums import MAX_PLAIN_TERMS
from tensel.stages.windows import LEAST_CHANNELS, Window, as_window
from tensel.target import Target
from tensel.tir.analysis import loads, uses
from tensel.tir.expr import PrimExpr, is_constant
from tensel.tir.op import product, unravel
from tensel.tir.stage import Stage
from tensel.tir.stmt import ForKind

# The results of one task. They fit on the stack, and one tile of pixels fixes a block of channels.
_RESULT_BYTES = 8192
# One window over a block of channels. With the weights and a tile's other inputs, it fits in L1.
_WINDOW_BYTES = 10240


class _Plan(NamedTuple):
    """How the micro-kernel runs a window."""

    tile: WindowTile
    # The reduction axes: those within a strip, which the micro-kernel unrolls, and the others.
    unrolled: list[tir.IterVar]
    strips: list[tir.IterVar]
    # The micro-kernel's strides: of the data along the pixels, and of the weights along a strip's
    # taps and along the inputs of a group.
    strides: list[PrimExpr]


def window_nest(
    stages: list[Stage], outputs: Container[tir.Buffer], target: Target, add_function: AddFunction
) -> Nest | None:
    """The loop nest for the first stage and its epilogue, if that stage is a window."""
    stage, *later = stages
    if (window := as_window(stage)) is None or (plan := _plan(stage, window, target)) is None:
        return None
    epilogue, nest = find_epilogue(stage, later, outputs), TemplateNest(target, add_function)
    with nest.unless_empty(stage.spatial):
        _write(nest, stage, window, plan, epilogue.store)
    return Nest(nest.finish(), [stage, *epilogue.stages])


def _slope(analyzer: Analyzer, index: PrimExpr, axis: tir.IterVar) -> int:
    """The constant by which an index grows along an axis, or 0 if there is none."""
    split = analyzer.split_linear(index, axis.var)
    return split[0].value if split and isinstance(split[0], tir.IntImm) else 0


def _group(stage: Stage, index: PrimExpr) -> tuple[list[tir.IterVar], int] | None:
    """Reads `channel // outputs * inputs + input`. Gives `input`'s axis, if any, and `outputs`."""
    analyzer, channel = Analyzer(), stage.spatial[-1]
    summed = [axis for axis in stage.reduced if uses(index, {axis.var})]
    for outputs in (1, 2, 4, 8) if len(summed) < 2 else ():
        rest = index - channel.var // outputs * points(summed) - flat_position(summed)
        if not uses(analyzer.simplify(rest), {axis.var for axis in stage.axes}):
            return summed, outputs
    return None


def _plan(stage: Stage, window: Window, target: Target) -> _Plan | None:
    """None unless all indices and guards are linear, and the channels are contiguous."""
    *_, pixel, channel = stage.spatial
    analyzer, data, weight = analyzer_for(stage.axes), window.data, window.weight
    # A longer sum needs the compensation of the general schedule. An average pool may add as
    # many terms in sequence as any reduction, and a convolution as many as a matmul's micro-kernel.
    is_plain_sum = weight is None and window.combine is tir.Add
    most_terms = MAX_PLAIN_TERMS if is_plain_sum else K_STEPS_PER_CALL
    is_short = 0 < constant_points(stage.reduced) <= most_terms
    moving = [axis for axis, index in enumerate(data.indices) if uses(index, {pixel.var})]
    if not is_short or len(moving) != 1 or any(not is_constant(x.dom.min, 0) for x in stage.axes):
        return None
    if data.buffer.strides or uses(data.indices[:-1], {channel.var}):
        return None
    position, group = data.indices[moving[0]], _group(stage, data.indices[-1])
    if (stride := _slope(analyzer, position, pixel)) < 1 or group is None:
        return None
    (inputs, outputs), least = group, analyzer.const_int_bound(channel.dom.extent).min_value
    lanes = min(target.lanes(stage.buffer.dtype), 1 << max(least, 1).bit_length() - 1)
    is_whole = lanes % outputs == 0 and analyzer.can_prove_equal(channel.dom.extent % outputs, 0)
    if least < LEAST_CHANNELS or not is_whole or constant_points(inputs).bit_count() > 1:
        return None

    def is_strip(axis: tir.IterVar) -> bool:
        is_alone = sum(uses(index, {axis.var}) for index in data.indices) == 1
        return is_alone and _slope(analyzer, position, axis) == 1

    taps = [x for x in stage.reduced if is_strip(x) and constant_points([x]) <= MOST_TAPS][:1]
    slopes = [(pixel, stride), *((tap, 1) for tap in taps)]
    if not all(_is_bound(guard, slopes, [channel, *inputs]) for guard in window.guards):
        return None
    if (strides := _weight_strides(stage, weight, taps, inputs)) is None:
        return None
    types = data.dtype, "" if weight is None else weight.dtype, stage.buffer.dtype
    counts = constant_points(taps), stride, constant_points(inputs), outputs
    unrolled = [*taps, *inputs]
    return _Plan(
        WindowTile(window.combine, *types, lanes, *counts),
        unrolled,
        [axis for axis in stage.reduced if axis not in unrolled],
        [product(data.buffer.shape[moving[0] + 1 :]), *strides],
    )


def _is_bound(
    guard: PrimExpr, slopes: list[tuple[tir.IterVar, int]], others: list[tir.IterVar]
) -> bool:
    """Whether a guard holds for a whole strip or not at all, or bounds the strip's input pixels."""
    if uses(guard, {axis.var for axis in others}):
        return False
    if not uses(guard, {axis.var for axis, _ in slopes}):
        return True
    return isinstance(guard, tir.GE | tir.LT) and all(
        _slope(Analyzer(), guard.a - guard.b, axis) == slope for axis, slope in slopes
    )


def _weight_strides(
    stage: Stage, weight: tir.BufferLoad | None, *unrolled: list[tir.IterVar]
) -> list[PrimExpr] | None:
    """The stride along each of the `unrolled` axes, or 0 where there is no such axis."""
    if weight is None:
        return [product([0])] * len(unrolled)
    analyzer, offset = Analyzer(), weight.buffer.offset_of(weight.indices)
    variables = {axis.var for axis in stage.axes}
    found = [strided_axes(analyzer, offset, axes, variables) for axes in unrolled]
    is_linear = all(len(each.axes) == len(axes) for each, axes in zip(found, unrolled, strict=True))
    is_dense = _slope(analyzer, offset, stage.spatial[-1]) == 1
    return [each.stride for each in found] if is_linear and is_dense else None


def _write(
    nest: TemplateNest, stage: Stage, window: Window, plan: _Plan, epilogue: tir.BufferStore
) -> None:
    *outer, pixel, channel = stage.spatial
    tile, width, channels = plan.tile, pixel.dom.extent, channel.dom.extent
    capacity = _RESULT_BYTES // dtypes.itemsize(tile.total)
    vectors = tir.ceildiv(channels, tile.lanes)
    channel_bytes = constant_points(stage.reduced) * dtypes.itemsize(tile.total)
    most = min(capacity // PIXELS_PER_TILE, max(_WINDOW_BYTES // channel_bytes, 2 * tile.lanes))
    blocks = nest.let("blocks", tir.ceildiv(vectors, most // tile.lanes))
    widest = tir.ceildiv(vectors, blocks) * tile.lanes
    run = nest.let("run", capacity // PIXELS_PER_TILE // widest * PIXELS_PER_TILE)
    grid = [points(outer), blocks, tir.ceildiv(width, run)]
    cost = {"cost": tir.min(run, width) * widest // tile.lanes * (points(stage.reduced) // 2 + 4)}
    with nest.loop(product(grid), "task", ForKind.PARALLEL, cost) as task:
        row, block, part = map(nest.let, ("row", "block", "part"), unravel(task, grid))
        place = {var: nest.let(var.name, i) for var, i in at_point(outer, row).items()}
        left = nest.let("left", part * run)
        pixels = nest.let("pixels", tir.min(width - left, run))
        start = nest.let("start", block * vectors // blocks * tile.lanes)
        end = tir.min((block + 1) * vectors // blocks * tile.lanes, channels)
        count = nest.let("count", end - start)
        corner = place | at([pixel, channel], [left, start]) | at_point(plan.unrolled, 0)
        table = _table_of_strips(nest, window, plan, pixel, corner, pixels)
        results = nest.allocate([capacity], tile.total, "results")
        sources = [load.buffer for load in _operands(window)]
        origins = *(x[[0] * x.ndim] for x in sources), table[0, 0], results[0]
        sizes = points(plan.strips), pixels, count, *(product(x.shape) for x in sources)
        nest.call(window_kernel(tile), str(tile), origins, *sizes, *plan.strides)
        with nest.loop(pixels, "i") as i, nest.loop(count, "c", ForKind.VECTORIZED) as c:
            computed = dict.fromkeys(loads(epilogue, stage.buffer), results[i * count + c])
            element = place | at([pixel, channel], [left + i, start + c])
            nest.emit_prefetching(substitute(epilogue, computed | element), pixels * channels)


def _operands(window: Window) -> tuple[tir.BufferLoad, tir.BufferLoad]:
    """The data and the weights. A pool's micro-kernel never reads the second."""
    return window.data, window.data if window.weight is None else window.weight


def _table_of_strips(
    nest: TemplateNest,
    window: Window,
    plan: _Plan,
    pixel: tir.IterVar,
    corner: dict[tir.Var, PrimExpr],
    pixels: PrimExpr,
) -> tir.Buffer:
    """`corner` gives the task's first pixel and channel, and the first tap of a strip."""
    table = nest.allocate([points(plan.strips), END + 1], "int64", "table")
    with nest.loop(points(plan.strips), "strip") as strip:
        place = corner | at_point(plan.strips, strip)
        for column, load in zip((DATA, WEIGHTS), _operands(window), strict=True):
            offset = substitute(load.buffer.offset_of(load.indices), place)
            nest.store(table, [strip, column], offset)
        first, end = product([0]), (pixels - 1) * plan.tile.stride + plan.tile.taps
        for guard in window.guards:
            if not uses(guard, {pixel.var}):
                end = tir.Select.of(substitute(guard, place), end, 0)
                continue
            assert isinstance(guard, tir.GE | tir.LT)
            bound = substitute(guard.b - guard.a, place)
            if isinstance(guard, tir.GE):
                first = tir.max(first, bound)
            else:
                end = tir.min(end, bound)
        nest.store(table, [strip, FIRST], first)
        nest.store(table, [strip, END], end)
    return table

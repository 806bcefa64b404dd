"""Copies a matmul's left operand, if the micro-kernel cannot read it in place.

That happens if it has the wrong dtype, or no strides that `find_left_layout` accepts, or if it is
transposed and large, as in the gradient of a layer's weights. The copy is made once, in a parallel
loop ahead of the matmul.
"""

from __future__ import annotations

from tensel import tir
from tensel.backend.cpu.templates.inner_product import InnerProduct
from tensel.backend.cpu.templates.microkernel import TemplateNest
from tensel.backend.cpu.templates.operand_layouts import (
    LeftLayout,
    find_left_layout,
    has_whole_groups,
)
from tensel.backend.cpu.templates.transpose import transpose_nest
from tensel.ir import dtype as dtypes
from tensel.ir.traversal import substitute
from tensel.stages.contraction import Contraction, at, at_point, flat_position, points, runs_along
from tensel.tir.builder import NestBuilder
from tensel.tir.op import product, unravel
from tensel.tir.stage import Stage
from tensel.tir.stmt import ForKind

# K steps that lie further apart fall into few cache sets, and the processor does not prefetch them.
_NEAR_BYTES = 2048
# With fewer columns, transposing takes more than a tenth as long as the matmul.
_MIN_COLUMNS = 256


def prepare_left(
    nest: TemplateNest, contraction: Contraction, inner: InnerProduct
) -> tuple[tir.BufferLoad, LeftLayout]:
    """Writes any copy that is needed. Returns the load to use as left operand, and its layout."""
    left, layout = contraction.left, find_left_layout(contraction)
    if layout is not None and _is_worth_transposing(contraction, layout):
        layout = None
    if layout is not None and has_whole_groups(contraction, layout, inner.group):
        if left.dtype == inner.left:
            return left, layout
        # Only the dtype is wrong. The windows of a convolution overlap, so converting the image is
        # cheaper than im2col, which holds each element once for each filter tap.
        if layout.taps and not left.buffer.strides:
            return _converted_copy(nest, left, inner.left), layout
    left = _im2col(nest, contraction, inner)
    layout = find_left_layout(contraction._replace(left=left))
    assert layout is not None
    return left, layout


def _is_worth_transposing(contraction: Contraction, layout: LeftLayout) -> bool:
    """Whether the K steps lie far apart, and enough panels read them to repay a copy."""
    analyzer, stride = contraction.analyzer(), layout.within_tap.stride
    if layout.taps or len(contraction.depths) > 1 or not contraction.rows:
        return False
    is_near = analyzer.can_prove(stride * dtypes.itemsize(contraction.left.dtype) <= _NEAR_BYTES)
    is_wide = not is_near and analyzer.can_prove(contraction.column.dom.extent >= _MIN_COLUMNS)
    return is_wide and runs_along(contraction.left, contraction.rows[-1].var, analyzer)


def _converted_copy(nest: NestBuilder, left: tir.BufferLoad, dtype: str) -> tir.BufferLoad:
    """Converts the operand's whole buffer to `dtype`, and keeps its shape."""
    *outer, last = left.buffer.shape
    copy = nest.allocate(left.buffer.shape, dtype, "left")
    with (
        nest.loop(product(outer), "row", ForKind.PARALLEL) as row,
        nest.loop(last, "k", ForKind.VECTORIZED) as k,
    ):
        index = [*unravel(row, outer), k]
        nest.store(copy, index, left.buffer[index].astype(dtype))
    return left.replace(buffer=copy)


def _im2col(nest: TemplateNest, contraction: Contraction, inner: InnerProduct) -> tir.BufferLoad:
    """Copies the operand into a dense M by K matrix, with K zero-padded to whole groups."""
    outer, depths = contraction.batches + contraction.rows, contraction.depths
    depth = points(depths)
    padded = tir.ceildiv(depth, inner.group) * inner.group
    copy = nest.allocate([*(axis.dom.extent for axis in outer), padded], inner.left, "left")
    dense = tir.BufferLoad(copy, [*(axis.var for axis in outer), flat_position(depths)])
    store = tir.BufferStore(copy, contraction.left.astype(inner.left), dense.indices)
    last = depths[-1].dom.extent
    # A vector with only a few active lanes costs more than as many scalar loads.
    is_short = isinstance(last, tir.IntImm) and last.value <= 4
    if len(depths) == 1 and contraction.analyzer().can_prove_equal(padded, depth):
        axes = tuple(x.replace(iter_type=tir.IterVar.DataPar) for x in (*outer, *depths))
        stage = Stage("left", axes, store)
        if transposing := transpose_nest(stage, nest.target, nest.add_function):
            nest.emit(transposing.body)
            return dense
    with nest.loop(points(outer), "row", ForKind.PARALLEL) as row:
        with (
            nest.loop(points(depths[:-1]), "tap") as tap,
            nest.loop(last, "k", ForKind.UNROLLED if is_short else ForKind.VECTORIZED) as k,
        ):
            place = at_point(outer, row) | at_point(depths[:-1], tap) | at(depths[-1:], [k])
            nest.emit(substitute(store, place))
        if inner.group > 1:
            with nest.loop(padded - depth, "k") as k:
                nest.store(copy, [*at_point(outer, row).values(), depth + k], 0)
    return dense

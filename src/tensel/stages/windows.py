"""Recognises a stage that slides a window over channels-last images: a depthwise convolution, a
convolution with narrow groups, or a pool.

    y[n, i, j, c] = sum over p, q of if_then_else(inside, x[n, i + p, j + q, c], 0) * w[p, q, c]
"""

from __future__ import annotations

from typing import NamedTuple

from tensel import tir
from tensel.ir import dtype as dtypes
from tensel.stages.contraction import is_gather
from tensel.tir.analysis import as_accumulation, conjuncts, is_identity, loads, uses
from tensel.tir.expr import BinaryOp, PrimExpr
from tensel.tir.stage import Stage

# With fewer channels, vectors should run along the pixels.
LEAST_CHANNELS = 4


class Window(NamedTuple):
    """Each term is `data`, or `data * weight`. Where a guard fails, `data` is padding instead.

    The padding is the identity of `combine`. Both loads are converted to the stage's dtype.
    """

    combine: type[BinaryOp]
    data: tir.BufferLoad
    guards: list[PrimExpr]
    weight: tir.BufferLoad | None


def _without_cast(value: PrimExpr) -> PrimExpr:
    return value.value if isinstance(value, tir.Cast) else value


def guarded_load(
    value: PrimExpr, combine: type[BinaryOp]
) -> tuple[tir.BufferLoad, list[PrimExpr]] | None:
    """A load and its bounds checks, if `value` is that load or else the identity of `combine`."""
    guards = []
    if isinstance(value, tir.Call) and value.intrinsic == "if_then_else":
        condition, value, padding = value.args
        if not is_identity(padding, combine) or loads(condition):
            return None
        guards = conjuncts(condition)
    return (value, guards) if isinstance(value, tir.BufferLoad) else None


def as_window(stage: Stage) -> Window | None:
    """The stage as a window, if its last axis is the channel and the one before it the pixel."""
    if stage.init is None or len(stage.spatial) < 2 or stage.buffer.dtype == "bool":
        return None
    *_, pixel, channel = stage.spatial
    if isinstance(count := channel.dom.extent, tir.IntImm) and count.value < LEAST_CHANNELS:
        return None
    accumulation = as_accumulation(stage.store)
    assert accumulation is not None
    (combine, term), weight = accumulation, None
    if dtypes.is_half(stage.buffer.dtype) or not is_identity(stage.init.value, combine):
        return None
    if combine is tir.Add and isinstance(term, tir.Mul):
        factor = _without_cast(term.b)
        is_per_channel = uses(factor, {channel.var}) and not uses(factor, {pixel.var})
        if not isinstance(factor, tir.BufferLoad) or not is_per_channel:
            return None
        term, weight = term.a, factor
    if (found := guarded_load(_without_cast(term), combine)) is None:
        return None
    data, guards = found
    if is_gather([data, weight]):
        return None
    taps = {axis.var for axis in stage.reduced}
    spatial = {axis.var for axis in stage.spatial[:-1]}
    slides = any(uses(index, taps) and uses(index, spatial) for index in data.indices)
    if not slides or not uses(data.indices[-1], {channel.var}):
        return None
    return Window(combine, data, guards, weight)


def is_winograd(stage: Stage) -> bool:
    """Whether the stage is a convolution whose weights also hold Winograd's planes."""
    return "winograd" in stage.annotations


def convolves_in_place(stage: Stage) -> bool:
    """Whether the stage is a convolution that reads its images where they lie, with no padded copy.

    Its template needs them dense and finished, so its producers stay apart.
    """
    window = as_window(stage)
    return is_winograd(stage) or (window is not None and window.weight is not None)

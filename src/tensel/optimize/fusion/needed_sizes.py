"""What a schedule must know of a kernel's sizes to be fast. `generalization` abstracts the rest."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any

from tensel import tir
from tensel.ir.structural import exact_key
from tensel.ir.traversal import find_all
from tensel.optimize.fusion.kernel_calls import StagedFunction
from tensel.stages.contraction import nontrivial_axes, points
from tensel.tir.analysis import loads, variables
from tensel.tir.expr import Division, ExprLike, PrimExpr
from tensel.tir.stage import Stage

# A constant size up to this stays if it is summed over, as a filter's taps are, or is innermost.
_SHORT = 15
# A matmul's K stays at most the first of these that it is, so that no tile has to test whether K
# needs several calls of the micro-kernel, or several cache blocks.
_DEPTH_BOUNDS = 256, 2048
# From this K on, the tiles of a convolution take so long that its filter taps need not be constant.
_DEEP = 512
# An innermost size stays a known multiple of this if it is one, so that its vectors need no mask.
_WHOLE_VECTORS = 8
# The channels of a convolution that reads in place stay known to fill this many lanes, if they do.
_WIDEST_VECTOR = 16
# A dot-product instruction takes up to this many elements of K at once.
_GROUP = 4
# A stage with this many loads is an unrolled window, whose offsets should be constants.
_WINDOW_LOADS = 9


class Dimensions:
    """Groups the constant dimensions of buffers and the axes that are one size by construction.

    Sizes that are equal only by chance, such as a layer's input and output channels, stay apart.
    """

    def __init__(self, kernel: StagedFunction) -> None:
        self._parents: dict[Hashable, Hashable] = {}
        moving: list[Hashable] = []
        innermost: list[Hashable] = []
        summed: list[Hashable] = []
        for stage in kernel.stages:
            extents = {axis.var: axis.dom.extent for axis in nontrivial_axes(stage.axes)}
            moving += extents
            summed += (axis.var for axis in stage.reduced)
            accesses: list[Any] = [stage.store, *loads(stage.value)]
            for access in accesses:
                buffer = access.buffer
                innermost.append((buffer, buffer.ndim - 1))
                for position, index in enumerate(access.indices):
                    used = [var for var in variables(index) if var in extents]
                    if used and position < buffer.ndim - 1:
                        moving.append((buffer, position))
                    dim = buffer.shape[position]
                    is_whole = len(used) == 1 and not isinstance(index, tir.FloorMod)
                    if is_whole and exact_key(extents[used[0]]) == exact_key(dim):
                        self._parents[self.group_of(used[0])] = self.group_of((buffer, position))
        self._moving, self._innermost, self._summed = (
            set(map(self.group_of, each)) for each in (moving, innermost, summed)
        )
        widths = filter(None, map(_panel_width, kernel.stages)) if kernel.is_matmul else ()
        self._panel_width = min(widths, default=0)
        self.has_panels = self._panel_width > 0
        packed = (loads(each.value)[0].buffer for each in kernel.stages if _panel_width(each))
        self._panel_counts = {self.group_of((each, 0)) for each in packed if self.has_panels}
        depths = (points(stage.reduced) for stage in kernel.stages)
        self._is_deep = self.has_panels and any(
            isinstance(k, tir.IntImm) and k.value >= _DEEP for k in depths
        )
        self._has_plain_rows = all(map(_has_plain_rows, kernel.stages))
        has_window = any(len(loads(stage.value)) >= _WINDOW_LOADS for stage in kernel.stages)
        # With no packed weights, a matmul chooses how to read its operands by their constant sizes.
        self._keeps_all = not self.has_panels and (kernel.is_matmul or has_window)
        self._convolves_in_place = kernel.convolves_in_place
        is_float32 = all(buffer.dtype == "float32" for buffer in kernel.function.buffers)
        self._depth_multiple = 1 if is_float32 else _GROUP

    def group_of(self, place: Hashable) -> Hashable:
        """`place` is an axis's variable, or a buffer and the position of a dimension."""
        while (parent := self._parents.setdefault(place, place)) is not place and parent != place:
            place = parent
        return place

    def general(self, group: Hashable, size: int, hole: Callable[[int], PrimExpr]) -> ExprLike:
        """A constant size as it is, or in terms of a `hole` with a given value."""
        if size < (1 if group in self._panel_counts else 2) or self._keeps_all:
            return size
        if group not in self._moving:
            return size
        is_summed = group in self._summed
        if self._convolves_in_place and (is_summed or group in self._innermost):
            is_free = size >= _WIDEST_VECTOR and (not is_summed or group in self._innermost)
            unit = _WHOLE_VECTORS if size % _WHOLE_VECTORS == 0 else 1
            return tir.max(hole(size // unit), _WIDEST_VECTOR // unit) * unit if is_free else size
        if group not in self._innermost:
            return size if is_summed and size <= _SHORT and not self._is_deep else hole(size)
        if size < _WHOLE_VECTORS or (size <= _SHORT and not self.has_panels):
            return size
        if not self.has_panels:
            is_free = self._has_plain_rows and not is_summed and size % _WHOLE_VECTORS == 0
            return hole(size // _WHOLE_VECTORS) * _WHOLE_VECTORS if is_free else size
        units = (self._depth_multiple,) if is_summed else (self._panel_width, _WHOLE_VECTORS)
        unit = next((each for each in units if size % each == 0), 1)
        count = hole(size // unit)
        if is_summed and (bounds := [each for each in _DEPTH_BOUNDS if size <= each]):
            count = tir.min(count, bounds[0] // unit)
        return count * unit


def _panel_width(stage: Stage) -> int:
    """The columns in each panel of the packed weights that a stage reads, or 0 if it reads none."""
    remainders = find_all(stage.value, tir.FloorMod)
    if not isinstance(stage.value, tir.BufferLoad) or not remainders:
        return 0
    return max(each.b.value if isinstance(each.b, tir.IntImm) else 1 for each in remainders)


def _has_plain_rows(stage: Stage) -> bool:
    """Whether no proof that a row is contiguous, or that a check passes, can need its length."""
    last = (index for load in loads(stage.value) for index in load.indices[-1:])
    has_checks = any(call.intrinsic == "if_then_else" for call in find_all(stage.value, tir.Call))
    return not has_checks and all(isinstance(index, tir.Var | tir.IntImm) for index in last)


def opaque_formulas(kernel: StagedFunction, has_panels: bool) -> set[Hashable]:
    """The keys of the outer dimensions, such as `n * 60 + 1`, whose form no schedule needs.

    A convolution needs only to know which are equal. Any other kernel, and a reshape above all, may
    need to relate dimensions that share a symbol.
    """
    buffers = [*kernel.function.buffers, *(stage.buffer for stage in kernel.stages)]
    dims = {exact_key(d): d for x in buffers for d in x.shape if not isinstance(d, tir.IntImm)}
    others = (stage.value for stage in kernel.stages if not _panel_width(stage))
    if not has_panels or any(find_all(value, Division) for value in others):
        uses = Counter(var for dim in dims.values() for var in variables(dim))
        dims = {key: d for key, d in dims.items() if all(uses[var] == 1 for var in variables(d))}
    return dims.keys() - {
        exact_key(x.shape[-1]) for x in buffers if x.shape and not kernel.is_attention
    }

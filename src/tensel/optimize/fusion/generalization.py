"""Abstracts a kernel from its sizes and constants, so that kernels which differ in them are equal.

    y[(n + 1) // 2, 64] = x[(n + 1) // 2, 64] * 1.5      ->      y[a, b * 8] = x[a, b * 8] * c[()]

Each such place is a *hole*. The general kernel is right whatever is abstracted, because its caller
passes the original values. The rules here only keep what a schedule needs to know to be fast.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable
from typing import Any, NamedTuple

from tensel import tir
from tensel.arith import Analyzer
from tensel.ir.structural import exact_key
from tensel.ir.traversal import find_all, map_children
from tensel.optimize.fusion.kernel_calls import StagedFunction
from tensel.stages.contraction import nontrivial_axes
from tensel.tir.analysis import loads, variables
from tensel.tir.expr import Division, ExprLike, PrimExpr, as_expr
from tensel.tir.stage import Stage, function_of_nests

# A constant size up to this stays if it is summed over, as a filter's taps are, or is innermost.
_SHORT = 15
# A matmul's K stays at most the first of these that it is, so that no tile has to test whether K
# needs several calls of the micro-kernel, or several cache blocks.
_DEPTH_BOUNDS = 256, 2048
# An innermost size stays a known multiple of this if it is one, so that its vectors need no mask.
_WHOLE_VECTORS = 8
# A dot-product instruction takes up to this many elements of K at once.
_GROUP = 4
# A stage with this many loads is an unrolled window, whose offsets should be constants.
_WINDOW_LOADS = 9
# The operations that are costly to reason about. One over symbols alone becomes a symbol itself.
_ATOMS = Division, tir.Min, tir.Max, tir.Select


class Generalized(NamedTuple):
    """A general kernel. It takes the inputs, a tensor for each float, the output, and the sizes."""

    function: tir.PrimFunc
    # The values of the holes in the original kernel, in order.
    holes: list[PrimExpr]
    # The holes that are arguments of `function`, by their positions in `holes`.
    floats: list[int]
    sizes: list[int]


class _Dimensions:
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
                    if len(used) == 1 and exact_key(extents[used[0]]) == exact_key(dim):
                        self._parents[self.group_of(used[0])] = self.group_of((buffer, position))
        self._moving, self._innermost, self._summed = (
            set(map(self.group_of, each)) for each in (moving, innermost, summed)
        )
        widths = filter(None, map(_panel_width, kernel.stages)) if kernel.is_matmul else ()
        self._panel_width = min(widths, default=0)
        self.has_panels = self._panel_width > 0
        self._has_plain_rows = all(map(_has_plain_rows, kernel.stages))
        has_window = any(len(loads(stage.value)) >= _WINDOW_LOADS for stage in kernel.stages)
        # With no packed weights, a matmul chooses how to read its operands by their constant sizes.
        self._keeps_all = not self.has_panels and (kernel.is_matmul or has_window)
        is_float32 = all(buffer.dtype == "float32" for buffer in kernel.function.buffers)
        self._depth_multiple = 1 if is_float32 else _GROUP

    def group_of(self, place: Hashable) -> Hashable:
        """`place` is an axis's variable, or a buffer and the position of a dimension."""
        while (parent := self._parents.setdefault(place, place)) is not place and parent != place:
            place = parent
        return place

    def general(self, group: Hashable, size: int, hole: Callable[[int], PrimExpr]) -> ExprLike:
        """A constant size as it is, or in terms of a `hole` with a given value."""
        if size < 2 or group not in self._moving or self._keeps_all:
            return size
        is_summed = group in self._summed
        if group not in self._innermost:
            return size if is_summed and size <= _SHORT else hole(size)
        if size <= _SHORT:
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


class Generalizer:
    """Makes general forms of one kernel. They all have the same holes, in the same order."""

    def __init__(self, kernel: StagedFunction) -> None:
        self._kernel, self._dimensions = kernel, _Dimensions(kernel)
        function = kernel.function
        self._symbols = {*function.shape_vars, *find_all(function.arguments, tir.Var)}

    def generalized(self, kept: Container[int] = ()) -> Generalized:
        """The form whose holes are arguments, but for the constants at the positions `kept`."""
        self._kept, self._analyzer = kept, Analyzer()
        self._holes: list[PrimExpr] = []
        self._floats: dict[int, tir.Buffer] = {}
        self._sizes: dict[int, tir.Var] = {}
        self._known: dict[Hashable, PrimExpr] = {}
        self._buffers: dict[tir.Buffer, tir.Buffer] = {}
        *inputs, output = map(self._buffer, self._kernel.function.buffers)
        for stage in self._kernel.stages:  # First, as these show which sizes are not negative.
            self._buffer(stage.buffer)
        nests = [self._stage(stage).loop_nest() for stage in self._kernel.stages]
        arguments: list[Any] = [*inputs, *self._floats.values(), output, *self._sizes.values()]
        function = function_of_nests(arguments, nests).replace(attrs=self._kernel.function.attrs)
        return Generalized(function, self._holes, list(self._floats), list(self._sizes))

    def _hole(self, value: PrimExpr, is_size: bool = True) -> PrimExpr:
        position = len(self._holes)
        self._holes.append(value)
        if position in self._kept:
            return value
        if isinstance(value, tir.FloatImm):
            self._floats[position] = tir.Buffer([], value.dtype, f"constant{len(self._floats)}")
            return self._floats[position][()]
        name = value.name if isinstance(value, tir.Var) else f"size{len(self._sizes)}"
        self._sizes[position] = (tir.SizeVar if is_size else tir.Var)(name, value.dtype)
        return self._sizes[position]

    def _dimension(self, size: PrimExpr, place: Hashable) -> PrimExpr:
        """The size at a place of `_Dimensions`. An axis's extent, unlike a buffer's, may be < 0."""
        if not isinstance(size, tir.IntImm):
            general: PrimExpr = self._formula(size, is_size=not isinstance(place, tir.Var))
            return general
        group = self._dimensions.group_of(place)
        if ("group", group) not in self._known:
            found = self._dimensions.general(
                group, size.value, lambda value: self._hole(tir.IntImm(size.dtype, value))
            )
            self._known["group", group] = size if isinstance(found, int) else as_expr(found)
        return self._known["group", group]

    def _symbolic(self, value: PrimExpr, is_size: bool) -> PrimExpr:
        """A symbol, or a quotient or the like of symbols, as one variable and perhaps an offset."""
        if (key := exact_key(value)) not in self._known:
            shifted = self._as_shifted_quotient(value)
            if shifted is None:
                shifted = self._hole(value, is_size or self._analyzer.can_prove(value >= 0))
            self._known[key] = shifted
        return self._known[key]

    def _as_shifted_quotient(self, value: PrimExpr) -> PrimExpr | None:
        """`(n + 3) // 2` is `a + 1` if `a` is `(n + 1) // 2`. Bounds are proved from such facts."""
        if not isinstance(value, tir.FloorDiv):
            return None
        for position, var in self._sizes.items():
            other = self._holes[position]
            if isinstance(other, tir.FloorDiv) and exact_key(other.b) == exact_key(value.b):
                gap = self._analyzer.simplify(value - other)
                if isinstance(gap, tir.IntImm):
                    return var + gap
        return None

    def _formula(self, root: Any, is_size: bool = False, stage: Stage | None = None) -> Any:
        """`is_size` says that `root` is not negative. `stage` is given for that stage's store."""
        # The matmul template needs no constant for a stride, a padding or the start of a slice.
        is_affine = stage is not None and not find_all(stage.value, Division)
        has_free_offsets = is_affine and self._dimensions.has_panels
        done: dict[int, Any] = {}

        def visit(node: Any) -> Any:
            if id(node) not in done:
                done[id(node)] = general(node)
            return done[id(node)]

        def general(node: Any) -> Any:
            if isinstance(node, tir.Buffer):
                return self._buffer(node)
            if isinstance(node, tir.Var) and node not in self._symbols:
                return node
            if isinstance(node, tir.Var) or (
                isinstance(node, _ATOMS) and self._is_of_symbols(node)
            ):
                return self._symbolic(node, is_size and node is root)
            if stage is not None and isinstance(node, tir.LT) and isinstance(node.b, tir.IntImm):
                return tir.LT(visit(node.a), self._bound(node, stage))
            if isinstance(node, tir.Add | tir.Sub | tir.Mul | tir.Div | tir.GE):
                if node.dtype == "float32" and not self._kernel.is_attention:
                    return map_children(node, operand)
                if node.a.dtype == "int64" and has_free_offsets:
                    return map_children(node, operand)
            return map_children(node, visit)

        def operand(node: PrimExpr) -> Any:
            is_offset = isinstance(node, tir.IntImm) and node.value > 0
            return self._hole(node) if is_offset or isinstance(node, tir.FloatImm) else visit(node)

        return visit(root)

    def _is_of_symbols(self, node: PrimExpr) -> bool:
        """Whether the host can compute it before the call, without any chance of an error."""
        if node.dtype != "int64":
            return False
        divisors = (each.b for each in find_all(node, Division))
        is_safe = all(isinstance(each, tir.IntImm) and each.value > 0 for each in divisors)
        used = variables(node)
        is_arithmetic = not find_all(node, tir.Call) and not loads(node)
        return is_safe and is_arithmetic and bool(used) and self._symbols.issuperset(used)

    def _bound(self, check: tir.LT, stage: Stage) -> PrimExpr:
        """The constant of a bounds check, in terms of the dimension that the check guards."""
        used = variables(check.a)
        if len(used) != 1 or check.a.dtype != "int64" or loads(check.a):
            return check.b
        for load in loads(stage.value):
            for index, old, new in zip(
                load.indices, load.buffer.shape, self._buffer(load.buffer).shape, strict=True
            ):
                if isinstance(old, tir.IntImm) and variables(index) == used:
                    return new + (check.b - old)
        return check.b

    def _buffer(self, buffer: tir.Buffer) -> tir.Buffer:
        if buffer not in self._buffers:
            shape = [self._dimension(dim, (buffer, i)) for i, dim in enumerate(buffer.shape)]
            self._buffers[buffer] = buffer.replace(shape=shape)
        return self._buffers[buffer]

    def _stage(self, stage: Stage) -> Stage:
        axes = tuple(
            axis.replace(
                dom=tir.Range.from_min_extent(
                    self._formula(axis.dom.min), self._dimension(axis.dom.extent, axis.var)
                )
            )
            for axis in stage.axes
        )
        init = stage.init and self._formula(stage.init)
        return Stage(
            stage.name, axes, self._formula(stage.store, stage=stage), init, stage.annotations
        )

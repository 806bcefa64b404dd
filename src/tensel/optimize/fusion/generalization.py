"""Abstracts a kernel from its sizes and constants, so that kernels which differ in them are equal.

    y[(n + 1) // 2, 64] = x[(n + 1) // 2, 64] * 1.5      ->      y[a, b * 8] = x[a, b * 8] * c[()]

Each such place is a *hole*. The general kernel is right whatever is abstracted, because its caller
passes the original values. `needed_sizes` only keeps what a schedule needs to know to be fast.
"""

from __future__ import annotations

from collections.abc import Container, Hashable
from functools import partial
from typing import Any, NamedTuple

from tensel import tir
from tensel.arith import Analyzer
from tensel.ir.structural import exact_key
from tensel.ir.traversal import find_all, map_children
from tensel.optimize.fusion.kernel_calls import StagedFunction
from tensel.optimize.fusion.needed_sizes import Dimensions, opaque_formulas
from tensel.stages.inlining import only_moves
from tensel.tir.analysis import loads, variables
from tensel.tir.expr import BinaryOp, Division, PrimExpr, as_expr
from tensel.tir.stage import Stage, function_of_nests

# The operations that are costly to reason about. One over symbols alone becomes a symbol itself.
_ATOMS = Division, tir.Min, tir.Max, tir.Select
# The operations whose constant operands may be holes.
_ARITHMETIC = tir.Add, tir.Sub, tir.Mul, tir.Div, tir.GE


class Generalized(NamedTuple):
    """A general kernel. It takes the inputs, a tensor for each float, the output, and the sizes."""

    function: tir.PrimFunc
    # The values of the holes in the original kernel, in order.
    holes: list[PrimExpr]
    # The holes that are arguments of `function`, by their positions in `holes`.
    floats: list[int]
    sizes: list[int]


class _Formula(NamedTuple):
    """The state of one expression's translation."""

    # The expression itself, if it is known not to be negative.
    size: PrimExpr | None
    # The stage, if the expression is its store.
    stage: Stage | None
    # The operations whose integer constants become holes.
    integer_holes_in: tuple[type, ...]
    done: dict[int, Any]


class Generalizer:
    """Makes general forms of one kernel. They all have the same holes, in the same order."""

    def __init__(self, kernel: StagedFunction) -> None:
        self._kernel, self._dimensions = kernel, Dimensions(kernel)
        function = kernel.function
        self._symbols = {*function.shape_vars, *find_all(function.arguments, tir.Var)}
        self._opaque = opaque_formulas(kernel, self._dimensions.has_panels)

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
        """The size at a place of `Dimensions`. An axis's extent, unlike a buffer's, may be < 0."""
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
        if isinstance(root, tir.IntImm):
            return root
        with_holes: tuple[type, ...] = ()
        if stage is not None and not find_all(stage.value, Division):
            # The matmul template needs no constant for a stride, a padding or the start of a slice.
            if self._dimensions.has_panels:
                with_holes = _ARITHMETIC
            elif self._kernel.is_attention and only_moves(stage):
                with_holes = (tir.Add,)
        return self._visit(_Formula(root if is_size else None, stage, with_holes, {}), root)

    def _visit(self, formula: _Formula, node: Any) -> Any:
        if id(node) not in formula.done:
            formula.done[id(node)] = self._general(formula, node)
        return formula.done[id(node)]

    def _general(self, formula: _Formula, node: Any) -> Any:
        if isinstance(node, tir.Buffer):
            return self._buffer(node)
        if isinstance(node, tir.Var):
            return self._symbolic(node, node is formula.size) if node in self._symbols else node
        if isinstance(node, (BinaryOp, tir.Select)):
            is_opaque = bool(self._opaque) and exact_key(node) in self._opaque
            if (is_opaque or isinstance(node, _ATOMS)) and self._is_of_symbols(node):
                return self._symbolic(node, is_opaque or node is formula.size)
        if isinstance(node, tir.LT) and formula.stage and isinstance(node.b, tir.IntImm):
            return tir.LT(self._visit(formula, node.a), self._bound(node, formula.stage))
        has_holes = isinstance(node, _ARITHMETIC) and (
            (node.dtype == "float32" and not self._kernel.is_attention)
            or (node.a.dtype == "int64" and isinstance(node, formula.integer_holes_in))
        )
        return map_children(node, partial(self._operand if has_holes else self._visit, formula))

    def _operand(self, formula: _Formula, node: PrimExpr) -> Any:
        if isinstance(node, tir.FloatImm) or (isinstance(node, tir.IntImm) and node.value > 0):
            return self._hole(node)
        return self._visit(formula, node)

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
        if not used or check.a.dtype != "int64" or loads(check.a):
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

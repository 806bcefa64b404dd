"""A matmul's operand as a formula, and what is known of how it lies in memory."""

from __future__ import annotations

from collections.abc import Sequence

from tensel import tir
from tensel.backend.cuda.templates.tiles import per_run
from tensel.ir.traversal import substitute
from tensel.stages.contraction import (
    StridedAxes,
    analyzer_for,
    nontrivial_axes,
    runs_along,
    strided_axes,
)
from tensel.tir.analysis import uses
from tensel.tir.expr import PrimExpr, is_constant

Axes = Sequence[tir.IterVar]


def without_padding(formula: PrimExpr) -> tuple[PrimExpr, PrimExpr]:
    """A formula as the condition under which it is no zero of padding, and its value there."""
    match formula:
        case tir.Call(
            intrinsic="if_then_else",
            args=(condition, value, tir.IntImm(value=0) | tir.FloatImm(value=0)),
        ):
            return condition, value
    return tir.const(True, "bool"), formula


class Operand:
    """A matrix for each point of `batches`. Its tiles will have `dtype`.

    `outer` are the axes of the result's rows or columns, and `depths` those that are summed over.
    """

    def __init__(
        self,
        formula: PrimExpr,
        batches: Axes,
        outer: Axes,
        depths: Axes,
        dtype: str,
        is_depth_major: bool = False,
        aligned: tir.Var | None = None,
    ) -> None:
        """The tiles follow the order in memory, unless `is_depth_major` already fixes theirs.

        The size `aligned` is taken to be a positive number of whole runs.
        """
        whole_runs = (tir.SizeVar("runs", "int64") + 1) * per_run(dtype)
        self._formula, self._assumed = formula, {} if aligned is None else {aligned: whole_runs}
        self.batches, self.outer, self.depths, self.dtype = batches, outer, depths, dtype
        self.guard, self.value = without_padding(formula)
        self._axes = [*batches, *outer, *depths]
        self._analyzer = analyzer_for(self._axes)
        across = nontrivial_axes(outer)[-1:]
        is_outer_major = across and runs_along(self.value, across[0].var, self._analyzer)
        self.is_depth_major = is_depth_major or not is_outer_major
        # The variable along which a run of a tile lies, if the whole run is padding or none of it.
        self.run_var: tir.Var | None = None
        for axis in nontrivial_axes(depths if self.is_depth_major else outer)[-1:]:
            if self._is_aligned(axis.dom.extent) and not uses(self.guard, {axis.var}):
                self.run_var = axis.var

    def _is_aligned(self, count: PrimExpr) -> bool:
        return self._can_prove(count % per_run(self.dtype) == 0)

    def _can_prove(self, condition: PrimExpr) -> bool:
        return self._analyzer.can_prove(substitute(condition, self._assumed))

    def if_rows_are_aligned(self) -> tuple[Operand, PrimExpr]:
        """A copyable form of the operand, and the run-time test that its rows are aligned.

        If the alignment of a symbolic row length would change nothing, it gives `self` and true.
        """
        if not self.is_copyable and isinstance(self.value, tir.BufferLoad):
            length, axes = self.value.buffer.shape[-1], (self.batches, self.outer, self.depths)
            if isinstance(length, tir.Var):
                aligned = Operand(self._formula, *axes, self.dtype, aligned=length)
                if aligned.is_copyable:
                    return aligned, (length > 0) & (length % per_run(self.dtype) == 0)
        return self, tir.const(True, "bool")

    def _offset(self) -> PrimExpr:
        assert isinstance(self.value, tir.BufferLoad)
        return self._analyzer.simplify(self.value.buffer.offset_of(self.value.indices))

    @property
    def is_copyable(self) -> bool:
        """Whether each run is aligned and contiguous in memory, and needs no conversion."""
        is_plain = isinstance(self.value, tir.BufferLoad) and self.value.dtype == self.dtype
        if self.run_var is None or not is_plain:
            return False
        split = self._analyzer.split_linear(self._offset(), self.run_var)
        return split is not None and is_constant(split[0], 1) and self._is_aligned(split[1])

    def as_tensor(self) -> tuple[PrimExpr, list[StridedAxes]] | None:
        """The first element and the axes, the contiguous one first, of a plain strided operand."""
        if not self.is_copyable or not is_constant(self.guard, 1):
            return None
        offset, variables = self._offset(), {axis.var for axis in self._axes}
        groups = [self.depths, self.outer] if self.is_depth_major else [self.outer, self.depths]
        if uses(offset, {axis.var for axis in self.batches}):
            groups.append(self.batches)
        found = [strided_axes(self._analyzer, offset, list(axes), variables) for axes in groups]
        if any(len(each.axes) < len(axes) for each, axes in zip(found, groups, strict=True)):
            return None
        strides = [each.stride for each in found[1:]]
        if not all(self._is_aligned(s) and self._can_prove(s > 0) for s in strides):
            return None
        return substitute(self.value, dict.fromkeys(variables, tir.const(0, "int64"))), found

"""Runs matmuls with block-quantised weights on integer dot products, where rounding is allowed."""

from __future__ import annotations

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from tensel import relax, tir
from tensel.ir import dtype as dtypes
from tensel.ir.module import IRModule
from tensel.ir.span import merge_spans
from tensel.optimize.machine import Machine
from tensel.optimize.machine_pass import MachinePass
from tensel.optimize.precision.eligible_matmuls import MIN_DEPTH
from tensel.relax import op
from tensel.relax.op.definition import operator_of
from tensel.relax.op.linalg.packed_linear import PackedLinear
from tensel.relax.op.linalg.quantized_matmuls import BlockQuantizedLinear
from tensel.relax.rewriting.rewriter import Rewriter, dtype_of, with_span
from tensel.relax.struct_info import dims_of
from tensel.tir.op import product
from tensel.weights import panels
from tensel.weights.formats import FORMATS, affine_format_name, affine_rows

# Enough for queries, keys and values. More would keep many results in memory at once.
_MOST_MERGED = 3
# With fewer, rounding the input takes longer than the integer instructions save.
_LEAST_COLUMNS = 32


class _Linear(NamedTuple):
    """A binding of `block_quantized_linear` whose weights fit one of the packed formats."""

    var: relax.Var
    call: relax.Call
    format: str
    # The codes are (columns, depth), and the others (columns, blocks).
    codes: np.ndarray
    scales: np.ndarray
    zero_points: np.ndarray

    def packed(self, width: int) -> relax.Constant:
        format = FORMATS[self.format]
        rows = affine_rows(format, self.codes, self.scales, self.zero_points)
        shape = panels.packed_shape(format, len(rows), self.padded_depth, width)
        panels.pack(format, rows, matrix := np.empty(shape, np.uint32))
        return relax.Constant(matrix[None])

    @property
    def padded_depth(self) -> int:
        return int(self.scales.shape[1]) * FORMATS[self.format].size


def _as_linear(binding: relax.Binding, always_rounds: bool) -> _Linear | None:
    operator = operator_of(call := binding.value)
    if not isinstance(operator, BlockQuantizedLinear) or not isinstance(binding, relax.VarBinding):
        return None
    assert isinstance(call, relax.Call)
    x, *weights = call.args
    arrays = [each.array for each in weights if isinstance(each, relax.Constant)]
    if not (always_rounds or operator.may_round_input) or len(arrays) < len(weights):
        return None
    codes, scales, zero_points = arrays
    (columns, depth), dims = codes.shape, dims_of(x.struct_info)
    # The shape rule's check of a symbolic depth would be lost.
    if dtype_of(x) != "float32" or not dims or not isinstance(dims[-1], tir.IntImm):
        return None
    if not codes.dtype.name.startswith("uint") or columns < _LEAST_COLUMNS or depth < MIN_DEPTH:
        return None
    bits, size = dtypes.bits(codes.dtype.name), operator.block_size
    if size < 1 or scales.shape != (columns, -(-depth // size)):
        return None
    zero_points = np.broadcast_to(zero_points.astype(np.float32), scales.shape)
    is_centred = bool((zero_points == 2 ** (bits - 1)).all())
    floats = "float16" if is_centred and scales.dtype == np.float16 else "float32"
    format = affine_format_name(bits, size, floats, has_offset=not is_centred)
    if format not in FORMATS:
        return None
    return _Linear(binding.var, call, format, codes, scales, zero_points)


class _Packer(Rewriter):
    def __init__(self, mod: IRModule, width: int, always_rounds: bool) -> None:
        super().__init__(mod)
        self._width, self._always_rounds = width, always_rounds
        # For each binding to replace, all those that share its call.
        self._siblings: dict[relax.Var, list[_Linear]] = {}
        # For each binding whose call is emitted already, its part of the result.
        self._results: dict[relax.Var, relax.Expr] = {}

    def visit_binding_block(self, block: relax.BindingBlock) -> Any:
        by_input: dict[Any, list[_Linear]] = defaultdict(list)
        for binding in block.bindings:
            if linear := _as_linear(binding, self._always_rounds):
                # Outside a dataflow block, the input may change between two calls.
                is_pure = isinstance(block, relax.DataflowBlock)
                key = (linear.call.args[0], linear.padded_depth) if is_pure else linear.var
                if len(by_input[key]) == _MOST_MERGED:
                    del by_input[key]
                by_input[key].append(linear)
                self._siblings[linear.var] = by_input[key]
        return super().visit_binding_block(block)

    def visit_var_binding_(self, binding: relax.VarBinding) -> None:
        if binding.var not in self._siblings:
            super().visit_var_binding_(binding)
            return
        if binding.var not in self._results:
            self._emit_call(self._siblings[binding.var])
        result = with_span(self._results.pop(binding.var), binding.value.span)
        self.rebind(binding, self.builder_.normalize(result))

    def _emit_call(self, siblings: list[_Linear]) -> None:
        first = siblings[0]
        x, depth = self.visit_expr(first.call.args[0]), first.codes.shape[1]
        *batch, _ = dims_of(x.struct_info) or ()
        rows = op.reshape(x, relax.ShapeExpr([product(batch), depth]))
        if first.padded_depth > depth:
            rows = op.nn.pad(rows, [0, 0, 0, first.padded_depth - depth])
        columns = tuple(len(each.codes) for each in siblings)
        operator = PackedLinear(tuple(each.format for each in siblings), columns)
        call = operator.call(rows, relax.Tuple([each.packed(self._width) for each in siblings]))
        call = op.reshape(call, relax.ShapeExpr([*batch, sum(columns)]))
        span = merge_spans(each.call.span for each in siblings)
        joined, end = self.builder_.emit(with_span(call, span)), 0
        for each, count in zip(siblings, columns, strict=True):
            start, end = end, end + count
            own = op.strided_slice(joined, [-1], [start], [end]) if siblings[1:] else joined
            self._results[each.var] = own


class UsePackedLinear(MachinePass):
    """Packs the constant weights of each call that may round its input to 8 bits.

    q = R.block_quantized_linear(x, *wq)            qk = R.packed_linear(x, (packed_q, packed_k))
    k = R.block_quantized_linear(x, *wk)    ->      q, k = qk[..., :n], qk[..., n:]

    With `always_rounds`, every call may. The others, and all on a machine without fast integer
    instructions, are left to `KeepWeightsSmall`, which is exact.
    """

    def __init__(self, machine: Machine, always_rounds: bool) -> None:
        super().__init__(machine)
        self._always_rounds = always_rounds

    def transform(self, module: IRModule) -> IRModule:
        if not self.machine.has_fast_int8:
            return module
        width = panels.panel_width(self.machine.target)
        return _Packer(module, width, self._always_rounds).apply()

"""Keeps 16-bit and quantised weights in their stored size. Kernels widen them as they read."""

from __future__ import annotations

import dataclasses

import numpy as np

from tensel import relax
from tensel.ir import dtype as dtypes
from tensel.ir.module import IRModule
from tensel.optimize.machine import Machine
from tensel.optimize.machine_pass import MachinePass, MachineRewriter
from tensel.relax.dpl import is_const, is_op, wildcard
from tensel.relax.dpl.constructors import is_operator
from tensel.relax.dpl.match import Match
from tensel.relax.dpl.rules import rule
from tensel.relax.op.definition import operator_of
from tensel.relax.op.internal.packed_weights import DecodePanels, pack_codes, pack_panels
from tensel.relax.op.linalg.matmuls import Matmul
from tensel.relax.op.math.arithmetic import AsType
from tensel.relax.op.math.quantization import Dequantize
from tensel.relax.op.math.reductions import accumulator_of
from tensel.relax.op.movement.manipulate import PermuteDims, permute_dims
from tensel.relax.op.nn.convolution import Convolution
from tensel.relax.op.shape_rules import normalize_axis
from tensel.relax.rewriting.rewriter import dtype_of, rank_of

# The scales of smaller blocks would take as much room as the floats.
_MIN_BLOCK_SIZE = 4


def _is_float(call: relax.Call) -> bool:
    return dtypes.is_float(dtype_of(call))


_contraction = is_operator(Matmul, Convolution)(wildcard(), wildcard()).satisfies(_is_float)
_quantized_linear = is_op("relax.block_quantized_linear")(varg_default_wildcard=True)
_widened_table = is_operator(AsType, Dequantize)(is_const(), varg_default_wildcard=True)
_indices = wildcard()


class _Keeper(MachineRewriter):
    def __init__(self, mod: IRModule, machine: Machine) -> None:
        super().__init__(mod, machine)
        self._small_forms: dict[relax.Expr, relax.Expr | None] = {}

    @rule(_quantized_linear)
    def _decode_in_the_kernel(self, call: relax.Call, match: Match) -> relax.Expr:
        operator, (x, *weights) = match.operator(_quantized_linear), call.args
        arrays = [each.array for each in weights if isinstance(each, relax.Constant)]
        if len(arrays) == len(weights) and dtype_of(x):
            decoded = self._decoding_call(operator.dequantizer(dtype_of(x)), [1, 0], *arrays)
            if decoded is not None:
                return Matmul("").call(x, decoded)
        # Constant folding can then decode the weights once.
        parts: relax.Expr = operator.decompose(self.builder_, *call.args) if dtype_of(x) else call
        return parts

    @rule(_contraction)
    def _widen_in_the_kernel(self, value: relax.Call, match: Match) -> relax.Expr:
        operator: Matmul | Convolution = match.operator(_contraction)
        x, w = value.args
        if w not in self._small_forms:
            self._small_forms[w] = self._small_form(w)
        if (small := self._small_forms[w]) is None:
            return value
        if not isinstance(operator_of(small), DecodePanels):
            operator = dataclasses.replace(operator, out_dtype=dtype_of(value))
        # Each matmul gets its own copy of the decoding call, so that the call can fuse into it.
        return operator.call(x, small.replace() if isinstance(small, relax.Call) else small)

    @rule(is_op("relax.take")(_widened_table, _indices).satisfies(_is_float))
    def _widen_only_the_rows_taken(self, call: relax.Call, match: Match) -> relax.Expr | None:
        table, *parameters = match[_widened_table].args
        if not all(isinstance(x, relax.Constant) and x.array.size == 1 for x in parameters):
            return None
        rows = call.replace(args=[table, match[_indices]])
        widened: relax.Call = match.operator(_widened_table).call(rows, *parameters)
        return widened

    def _small_form(self, weights: relax.Expr) -> relax.Expr | None:
        """16-bit floats that widen to the weights, or a call that decodes the weights."""
        order, source = list(range(rank_of(weights))), self.source_of(weights)
        while isinstance(transpose := operator_of(source), PermuteDims):
            assert isinstance(source, relax.Call)
            order = [transpose.order(len(order))[axis] for axis in order]
            source = self.source_of(source.args[0])
        if not isinstance(source, relax.Call):
            return None
        arrays = [each.array for each in source.args if isinstance(each, relax.Constant)]
        match operator_of(source):
            case AsType("float32") if arrays and dtypes.is_half(arrays[0].dtype.name):
                return relax.Constant(arrays[0].transpose(order))
            case AsType("float32") if dtypes.is_half(dtype_of(half := source.args[0])):
                return half if order == sorted(order) else permute_dims(half, order)
            case Dequantize() as operator if len(arrays) == 3 and len(order) == 2:
                return self._decoding_call(operator, order, *arrays)
        return None

    def _decoding_call(
        self, operator: Dequantize, order: list[int], codes: np.ndarray, *parameters: np.ndarray
    ) -> relax.Call | None:
        """A call that decodes packed codes to the matrix with its axes in `order`, if one can."""
        dtype, codes = codes.dtype.name, codes.transpose(order)
        (rows, columns), bits = codes.shape, dtypes.bits(dtype)
        if not dtypes.is_integer(dtypes.widened(dtype)) or bits > 8 or not codes.size:
            return None
        block_size = operator.block_size or rows
        if any(each.size > 1 for each in parameters):
            is_along_depth = order[0] == normalize_axis(operator.axis, 2)
            if is_along_depth != bool(operator.block_size) or block_size < _MIN_BLOCK_SIZE:
                return None
        wide = accumulator_of(operator.out_dtype)  # The kernel decodes the codes to this dtype.
        if (layout := self.machine.panel_layout(wide, wide, wide, columns)) is None:
            return None
        width = layout.width

        def in_panels(parameter: np.ndarray) -> np.ndarray:
            oriented = parameter.transpose(order) if parameter.ndim == 2 else parameter.ravel()
            return pack_panels(np.broadcast_to(oriented, (-(-rows // block_size), columns)), width)

        scales, zero_points = parameters
        if zero_points.dtype == codes.dtype:
            codes, zero_points = _unsigned(codes), _unsigned(zero_points)
        elif dtypes.integer_range(dtype)[0] < 0:
            return None
        zero_points = in_panels(zero_points) if zero_points.size > 1 else zero_points.reshape(())
        panels = pack_panels(pack_codes(codes, bits), width), in_panels(scales), zero_points
        decode = DecodePanels(rows, columns, bits, block_size, operator.out_dtype)
        return decode.call(*map(relax.Constant, panels))


def _unsigned(codes: np.ndarray) -> np.ndarray:
    """The codes as uint8, counted from the least value of their dtype."""
    least = dtypes.integer_range(dtype := codes.dtype.name)[0]
    return np.asarray(codes.astype(dtypes.widened(dtype)).view(np.uint8) + np.uint8(-least))


class KeepWeightsSmall(MachinePass):
    """Applies to 16-bit floats and to quantised matrices, in matmuls and as embedding tables.

    y = R.matmul(x, R.astype(half, "float32"))  ->  y = R.matmul(x, half, "float32")
    y = R.matmul(x, R.dequantize(codes, s, z))  ->  y = R.matmul(x, R.decode_panels(packed, s, z))
    """

    rewriter = _Keeper

"""`precision="int8"`: quantises the matmuls and convolutions that have constant weights."""

from __future__ import annotations

import math
from functools import cache

import numpy as np

from tensel import relax, tir
from tensel.ir.expr import Op
from tensel.ir.module import IRModule
from tensel.optimize.machine import Machine
from tensel.optimize.machine_pass import MachinePass
from tensel.optimize.precision.eligible_matmuls import MIN_DEPTH, is_float_contraction
from tensel.optimize.precision.integer_matmul import MAX_EXACT_DEPTH, Codes, IntegerRewriter
from tensel.relax import op
from tensel.relax.dpl import is_const, is_op, wildcard
from tensel.relax.dpl.constructors import is_operator
from tensel.relax.dpl.match import Match
from tensel.relax.dpl.rules import rule
from tensel.relax.op.definition import operator_of
from tensel.relax.op.internal.quantize_rows import (
    ZERO_POINTS,
    QuantizeRows,
    rotated,
    rotation_steps,
)
from tensel.relax.op.math.arithmetic import Clip
from tensel.relax.op.math.quantization import MAX_CODE, MIN_SCALE
from tensel.relax.op.movement.manipulate import PermuteDims
from tensel.relax.op.nn.convolution import Convolution, Transposed
from tensel.relax.op.nn.pooling import MaxPool
from tensel.relax.rewriting.rewriter import dtype_of

# A convolution with fewer weights for each channel, or for each filter, saves less time than
# quantising its input takes.
_LEAST_WEIGHTS = 64
_ZERO = relax.const(0, "int8")

_x, _weights = wildcard(), is_const()
_matmul = is_op("relax.matmul")(_x, _weights)
_convolution = is_operator(Convolution)(_x, _weights)


class _Quantizer(IntegerRewriter):
    def __init__(self, mod: IRModule, machine: Machine) -> None:
        super().__init__(mod, machine)
        self._quantize_weights = cache(_quantize_weights)

    @rule(_matmul.satisfies(is_float_contraction))
    def _quantize_matmul(self, call: relax.Call, match: Match) -> relax.Expr | None:
        if not MIN_DEPTH <= (depth := match.array(_weights).shape[-2]) <= MAX_EXACT_DEPTH:
            return None
        steps, dtype = rotation_steps(depth), self.machine.int8_activation_dtype
        if (weights := self._quantize_weights(match[_weights], (-2,), steps)) is None:
            return None
        codes, scales = map(
            self.builder_.emit, self.builder_.emit(QuantizeRows(steps, dtype).call(match[_x]))
        )
        left = Codes(codes, relax.const(ZERO_POINTS[dtype], dtype))
        total = self.integer_contraction(match.operator(_matmul), left, Codes(weights[0], _ZERO))
        return _scaled(total, weights[1], scales, dtype_of(call))

    @rule(_convolution.satisfies(is_float_contraction))
    def _quantize_convolution(self, call: relax.Call, match: Match) -> relax.Expr | None:
        conv, (*taps, inputs, outputs) = match.operator(_convolution), match.array(_weights).shape
        if not conv.is_channels_last or conv.groups > 1 or isinstance(conv, Transposed):
            return None
        is_worth_it = min(inputs, outputs) * math.prod(taps) >= _LEAST_WEIGHTS
        if not is_worth_it or inputs < MIN_DEPTH or inputs * math.prod(taps) > MAX_EXACT_DEPTH:
            return None
        depth_axes = tuple(range(conv.rank + 1))
        if (weights := self._quantize_weights(match[_weights], depth_axes, 0)) is None:
            return None
        left, scales = self._quantize_images(match[_x], conv.rank)
        total = self.integer_contraction(conv, left, Codes(weights[0], _ZERO))
        return _scaled(total, weights[1], scales, dtype_of(call))

    def _quantize_images(self, x: relax.Expr, rank: int) -> tuple[Codes, relax.Expr]:
        """The codes, and one scale for each image, since a window adds up several pixels."""
        dtype, most = ("uint8", 2 * MAX_CODE + 1) if self._is_rectified(x) else ("int8", MAX_CODE)
        x = x if dtype_of(x) == "float32" else self.emit_folded(op.astype(x, "float32"))
        least, step, one = (relax.const(each, "float32") for each in (MIN_SCALE, 1 / most, 1))
        peaks = op.max(op.max(op.abs(x), range(1, rank + 1), True), -1, True)
        scales = self.emit_folded(op.maximum(op.multiply(peaks, step), least))
        codes = op.astype(op.round(op.multiply(x, op.divide(one, scales))), dtype)
        return Codes(self.emit_folded(codes), relax.const(0, dtype)), scales

    def _is_rectified(self, x: relax.Expr) -> bool:
        """Whether no element can be negative, so that the codes need no sign."""
        if not isinstance(source := self.source_of(x), relax.Call):
            return False
        if isinstance(operator := operator_of(source), MaxPool | PermuteDims):
            return self._is_rectified(source.args[0])
        if isinstance(operator, Clip) and isinstance(low := source.args[1], relax.PrimValue):
            return isinstance(low.value, tir.FloatImm | tir.IntImm) and low.value.value >= 0
        return source.op is Op.get("relax.nn.relu")


def _scaled(total: relax.Expr, columns: relax.Expr, rows: relax.Expr, dtype: str) -> relax.Expr:
    real = op.multiply(op.multiply(op.astype(total, "float32"), columns), rows)
    return real if dtype == "float32" else op.astype(real, dtype)


def _quantize_weights(
    constant: relax.Constant, depth_axes: tuple[int, ...], rotations: int
) -> tuple[relax.Constant, relax.Constant] | None:
    """The int8 codes and each column's scale, or None if a scaled sum could overflow."""
    with np.errstate(over="ignore", invalid="ignore"):
        weights = rotated(constant.array.astype(np.float32, copy=False), rotations, -2)
    peaks = np.maximum(
        weights.max(depth_axes, keepdims=True), -weights.min(depth_axes, keepdims=True)
    )
    depth = math.prod(weights.shape[axis] for axis in depth_axes)
    if not (peaks < np.finfo(np.float32).max / (2 * MAX_CODE * depth)).all():
        return None
    column_scales = np.maximum(peaks / MAX_CODE, MIN_SCALE)
    codes = weights / column_scales
    return relax.Constant(np.rint(codes, out=codes).astype(np.int8)), relax.Constant(column_scales)


class QuantizeToInt8(MachinePass):
    """Quantises constant weights by column, and inputs as the model runs: by row, or by image.

    y = R.matmul(x, w)    ->    y = R.matmul(x_codes, w_codes, "int32") * column_scales * row_scales
    """

    rewriter = _Quantizer

"""`precision="int8"`: quantises the matmuls of a float model that have constant weights."""

from __future__ import annotations

from functools import cache

import numpy as np

from tensel import relax
from tensel.ir.module import IRModule
from tensel.optimize.machine import Machine
from tensel.optimize.machine_pass import MachinePass
from tensel.optimize.precision.eligible_matmuls import MIN_DEPTH, is_float_contraction
from tensel.optimize.precision.integer_matmul import MAX_EXACT_DEPTH, Codes, IntegerRewriter
from tensel.relax import op
from tensel.relax.dpl import is_const, is_op, wildcard
from tensel.relax.dpl.match import Match
from tensel.relax.dpl.rules import rule
from tensel.relax.op.linalg.matmuls import Matmul
from tensel.relax.rewriting.rewriter import dtype_of

_MAX_CODE = 127
# The least scale, chosen so that its reciprocal is finite.
_MIN_SCALE = float(np.finfo(np.float32).tiny)

_x, _weights = wildcard(), is_const()
_matmul = is_op("relax.matmul")(_x, _weights)


class _Quantizer(IntegerRewriter):
    def __init__(self, mod: IRModule, machine: Machine) -> None:
        super().__init__(mod, machine)
        self._quantize_columns = cache(_quantize_columns)

    @rule(_matmul.satisfies(is_float_contraction))
    def _quantize(self, call: relax.Call, match: Match) -> relax.Expr | None:
        if not MIN_DEPTH <= match.array(_weights).shape[-2] <= MAX_EXACT_DEPTH:
            return None
        if (quantized := self._quantize_columns(match[_weights])) is None:
            return None
        real = self._quantized_matmul(match.operator(_matmul), match[_x], *quantized)
        return real if dtype_of(call) == "float32" else op.astype(real, dtype_of(call))

    def _quantized_matmul(
        self, operator: Matmul, x: relax.Expr, weights: relax.Expr, column_scales: relax.Expr
    ) -> relax.Expr:
        """Quantises each row of `x` at run time, and multiplies it by the weights' codes.

        A row that holds NaN or an infinity gets it as its scale, so it propagates to the results.
        """
        x = x if dtype_of(x) == "float32" else self.emit_folded(op.astype(x, "float32"))
        min_scale, inverse_max_code, one = (
            relax.const(v, "float32") for v in (_MIN_SCALE, 1 / _MAX_CODE, 1)
        )
        row_scales = self.emit_folded(
            op.maximum(op.multiply(op.max(op.abs(x), -1, True), inverse_max_code), min_scale)
        )
        codes = op.astype(op.round(op.multiply(x, op.divide(one, row_scales))), "int8")
        zero = relax.const(0, "int8")
        total = self.integer_contraction(
            operator, Codes(self.emit_folded(codes), zero), Codes(weights, zero)
        )
        return op.multiply(op.multiply(op.astype(total, "float32"), column_scales), row_scales)


def _quantize_columns(constant: relax.Constant) -> tuple[relax.Constant, relax.Constant] | None:
    """The int8 codes and each column's scale, or None if a scaled sum could overflow."""
    weights = constant.array.astype(np.float32, copy=False)
    peaks = np.maximum(weights.max(-2, keepdims=True), -weights.min(-2, keepdims=True))
    if not (peaks < np.finfo(np.float32).max / (_MAX_CODE * weights.shape[-2])).all():
        return None
    column_scales = np.maximum(peaks / _MAX_CODE, _MIN_SCALE)
    codes = weights / column_scales
    return relax.Constant(np.rint(codes, out=codes).astype(np.int8)), relax.Constant(column_scales)


class QuantizeToInt8(MachinePass):
    """Quantises a matmul symmetrically: its input by row, and its constant weights by column.

    y = R.matmul(x, w)    ->    y = R.matmul(x_codes, w_codes, "int32") * column_scales * row_scales
    """

    rewriter = _Quantizer

"""C's `fmod`, which is exact. On NVPTX, LLVM's `frem` rounds the quotient, and so is not."""

from __future__ import annotations

import math

from tensel.backend.llvm.elementary.floats import format_of
from tensel.backend.llvm.operands import Operands
from tensel.backend.llvm.text import constant, type_suffix, value_type
from tensel.ir import dtype as dtypes
from tensel.tir.expr import PrimExpr

# Long division, with nearly a significand's worth of quotient bits in each step. A step divides by
# |y| 2^k, with k >= 0 just large enough that a float holds the quotient's integer part. The rounded
# quotient is then right or 1 too large, and the FMA that gives the remainder is exact.
_FMOD = """define internal {float} @fmod.{suffix}({float} %x, {float} %y) #0 {{
start:
  %dividend = call {float} @llvm.fabs.{suffix}({float} %x)
  %divisor = call {float} @llvm.fabs.{suffix}({float} %y)
  %is_subnormal = fcmp olt {float} %divisor, {least_normal}
  %raised = fmul {float} %divisor, {radix}
  %normal = select i1 %is_subnormal, {float} %raised, {float} %divisor
  %normal_bits = bitcast {float} %normal to {int}
  %fraction = and {int} %normal_bits, {fraction_mask}
  %factor_bits = or {int} %fraction, {factor_exponent}
  %factor = bitcast {int} %factor_bits to {float}
  %is_finite = fcmp olt {float} %dividend, {infinity}
  %is_nonzero = fcmp ogt {float} %divisor, 0.0
  %is_defined = and i1 %is_finite, %is_nonzero
  %first = select i1 %is_defined, {float} %dividend, {float} {nan}
  br label %test
test:
  %rest = phi {float} [ %first, %start ], [ %next, %step ]
  %more = fcmp oge {float} %rest, %divisor
  br i1 %more, label %step, label %done
step:
  %rest_bits = bitcast {float} %rest to {int}
  %binade_bits = and {int} %rest_bits, {exponent_mask}
  %binade = bitcast {int} %binade_bits to {float}
  %shifted = fmul {float} %binade, %factor
  %is_multiple = fcmp ogt {float} %shifted, %divisor
  %multiple = select i1 %is_multiple, {float} %shifted, {float} %divisor
  %ratio = fdiv {float} %rest, %multiple
  %quotient = call {float} @llvm.trunc.{suffix}({float} %ratio)
  %negated = fneg {float} %quotient
  %left = call {float} @llvm.fma.{suffix}({float} %negated, {float} %multiple, {float} %rest)
  %overshot = fcmp olt {float} %left, 0.0
  %restored = fadd {float} %left, %multiple
  %next = select i1 %overshot, {float} %restored, {float} %left
  br label %test
done:
  %result = call {float} @llvm.copysign.{suffix}({float} %rest, {float} %x)
  ret {float} %result
}}"""


def call_fmod(writer: Operands, x: PrimExpr, y: PrimExpr) -> str:
    """Writes `fmod(x, y)` for two scalars of float32 or float64, and returns its operand."""
    form, kind, suffix = format_of(x), value_type(x.dtype), type_suffix(x.dtype)
    routine = _FMOD.format(
        float=kind,
        int=f"i{dtypes.bits(x.dtype)}",
        suffix=suffix,
        least_normal=constant(2.0 ** (1 - form.bias), x.dtype),
        radix=constant(2.0**form.fraction_bits, x.dtype),
        infinity=constant(math.inf, x.dtype),
        nan=constant(math.nan, x.dtype),
        fraction_mask=2**form.fraction_bits - 1,
        exponent_mask=(2 * form.bias + 1) << form.fraction_bits,
        # `%factor` is the significand of y times 2^(1 - fraction_bits).
        factor_exponent=(form.bias + 1 - form.fraction_bits) << form.fraction_bits,
    )
    writer.text.module.add(f"fmod.{suffix}", routine)
    return writer.text.pure(f"call {kind} @fmod.{suffix}({writer.typed(x)}, {writer.typed(y)})")

"""Translates `tir.dot_product`: to one instruction if the target has it, or else to multiplies."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tensel.backend.llvm.formulas import convert, reinterpret
from tensel.backend.llvm.text import value_type
from tensel.ir import dtype as dtypes
from tensel.target.dot_products import BFLOATS, BYTE_PAIRS, SHORTS, Dot, dot_instructions
from tensel.tir import op
from tensel.tir.expr import PrimExpr, Shuffle

if TYPE_CHECKING:
    from tensel.backend.llvm.arithmetic import Arithmetic


def dot_product(out: Arithmetic, total: PrimExpr, a: PrimExpr, b: PrimExpr) -> str:
    """Adds to each lane of `total` the dot product of `a` with that lane's group of `b`."""
    target = out.text.module.target
    length, period = dtypes.lanes(b.dtype), dtypes.lanes(a.dtype)
    group = length // dtypes.lanes(total.dtype)
    dot = Dot(*(dtypes.element(each.dtype) for each in (a, b, total)))
    intrinsic = dot_instructions(target).get(dot)
    is_one_vector = length * dtypes.bits(b.dtype) == target.vector_bits
    fills_lanes = group * dtypes.bits(b.dtype) == dtypes.bits(total.dtype)
    if not (intrinsic and is_one_vector and fills_lanes) or period * dtypes.bits(a.dtype) != 32:
        for part in reversed(range(group)):  # The order in which x86 adds floats.
            places = range(part, length, group)
            factors = Shuffle(a, [place % period for place in places]), Shuffle(b, places)
            total += convert(dot.total, factors[0]) * convert(dot.total, factors[1])
        return out.operand(total)
    words = op.reinterpret("uint32", a).astype(dtypes.with_lanes("uint32", target.lanes()))
    element = "bfloat" if dot == BFLOATS else f"i{dtypes.bits(a.dtype)}"
    vector, kind = f"<{length} x {element}>", value_type(total.dtype)
    typed = [
        f"{vector} {out.text.pure(f'bitcast {out.typed(each)} to {vector}')}"
        for each in (words, reinterpret(f"uint{dtypes.bits(b.dtype)}", b))
    ]
    # x86 takes the unsigned bytes first.
    operands = ", ".join(reversed(typed) if dot.right == "uint8" else typed)
    if dot in (SHORTS, BYTE_PAIRS):  # These have no operand for the running sum.
        products = out.text.pure(f"call {kind} @llvm.{intrinsic}({operands})")
        return out.operand(total + out.given(products, total.dtype))
    return out.text.pure(f"call {kind} @llvm.{intrinsic}({out.typed(total)}, {operands})")

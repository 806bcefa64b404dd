"""Rules that fold bitwise operations, or turn them into arithmetic that polynomials can express.

x << k = x * 2**k       x >> k = x // 2**k      x & (2**k - 1) = x % 2**k
x & 0 = 0               x | 0 = x ^ 0 = x       ~x = x ^ ones = ones - x
x & x = x | x = x       x ^ x = 0               x & ones = x,  x | ones = ones
"""

from __future__ import annotations

import operator

from tensel.ir import dtype as dtypes
from tensel.ir.structural import structural_equal
from tensel.tir.expr import Call, IntImm, PrimExpr

_LOGIC = {"bitwise_and": operator.and_, "bitwise_or": operator.or_, "bitwise_xor": operator.xor}


def as_arithmetic(call: Call) -> PrimExpr | None:
    """An equivalent of a scalar bitwise call without the intrinsic, or None if there is none."""
    name, dtype = call.intrinsic, call.dtype
    zero, ones = IntImm(dtype, 0), IntImm(dtype, dtypes.wrap(-1, dtype))
    if name == "bitwise_not":
        return ones - call.args[0]
    a, b = call.args
    if name not in _LOGIC:
        return _shift(name == "shift_left", a, b.value) if isinstance(b, IntImm) else None
    if isinstance(a, IntImm):
        a, b = b, a
    if not isinstance(b, IntImm):
        return (zero if name == "bitwise_xor" else a) if structural_equal(a, b) else None
    if isinstance(a, IntImm):
        return IntImm(dtype, _LOGIC[name](a.value, b.value))
    if b.value == 0:
        return zero if name == "bitwise_and" else a
    if b.value == ones.value:
        return {"bitwise_and": a, "bitwise_or": ones, "bitwise_xor": ones - a}[name]
    is_mask = 0 < b.value < dtypes.integer_range(dtype)[1] and (b.value + 1).bit_count() == 1
    return a % (b.value + 1) if name == "bitwise_and" and is_mask else None


def _shift(is_left: bool, a: PrimExpr, count: int) -> PrimExpr | None:
    """A count that is negative, or the width or more, shifts everything out."""
    bits = dtypes.bits(a.dtype)
    count = count if 0 <= count < bits else bits
    if isinstance(a, IntImm):
        shifted = a.value << count if is_left else a.value >> count
        return IntImm(a.dtype, dtypes.wrap(shifted, a.dtype))
    if 2**count <= dtypes.integer_range(a.dtype)[1]:
        scale = IntImm(a.dtype, 2**count)
        return a * scale if is_left else a // scale
    is_empty = count == bits and (is_left or not dtypes.is_signed(a.dtype))
    return IntImm(a.dtype, 0) if is_empty else None

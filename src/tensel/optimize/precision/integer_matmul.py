"""Emits matmuls and convolutions of 8-bit codes, in the dtypes that the target multiplies.

The zero points p and q are subtracted afterwards, which is exact even where int32 wraps:

    sum (a - p)(b - q) = sum ab - p sum (b - q) - q sum a
"""

from __future__ import annotations

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from tensel import relax
from tensel.optimize.machine_pass import MachineRewriter
from tensel.optimize.simplify.fold_constant import FoldingRewriter
from tensel.relax import op
from tensel.relax.op.linalg.matmuls import Matmul
from tensel.relax.op.math.arithmetic import Reinterpret
from tensel.relax.op.nn.convolution import Convolution
from tensel.relax.rewriting.rewriter import dtype_of, rank_of

BYTE_DTYPES = ("int8", "uint8")
# Up to this reduction depth, an int32 sum of products of codes less their zero points cannot wrap.
MAX_EXACT_DEPTH = 2**31 // 255**2


class Codes(NamedTuple):
    """Stands for `data - zero_point`. Both have one dtype, and the zero point broadcasts."""

    data: relax.Expr
    zero_point: relax.Expr


def is_zero(expr: relax.Expr) -> bool:
    return isinstance(expr, relax.Constant) and not expr.array.any()


class IntegerRewriter(MachineRewriter, FoldingRewriter):
    """The base of the passes that emit matmuls and convolutions of 8-bit codes."""

    def convert_codes(self, codes: Codes, dtype: str) -> Codes:
        """Codes of another dtype that have the same `data - zero_point`."""
        if dtype_of(codes.data) == dtype:
            return codes
        if dtype in BYTE_DTYPES:  # Flipping the top bit adds 128 or takes it away.
            top_bit = relax.const(128 if dtype == "int8" else -128, dtype_of(codes.data))
            flipped = (Reinterpret(dtype).call(op.bitwise_xor(x, top_bit)) for x in codes)
            return Codes(*map(self.emit_folded, flipped))
        return Codes(self._centered(codes, dtype), relax.const(0, dtype))

    def _centered(self, codes: Codes, dtype: str) -> relax.Expr:
        """`data - zero_point`, computed in `dtype`."""
        data, zero_point = (op.astype(each, dtype) for each in codes)
        return self.emit_folded(
            data if is_zero(codes.zero_point) else op.subtract(data, zero_point)
        )

    def integer_contraction(
        self, operator: Matmul | Convolution, left: Codes, right: Codes
    ) -> relax.Expr:
        """The matmul or convolution in int32. Zero points must be constant along the depth.

        A convolution must be channels-last, and if it is grouped its weights' zero point must be 0.
        """
        a, p = self.convert_codes(left, self.machine.int8_activation_dtype)
        b, q = self.convert_codes(right, "int8")
        operator = dataclasses.replace(operator, out_dtype="int32")
        depth_axes = [-2] if isinstance(operator, Matmul) else list(range(operator.rank + 1))
        if isinstance(operator, Convolution) and any(operator.padding) and not is_zero(p):
            a = self._padded(a, p, operator.padding)
            operator = dataclasses.replace(operator, padding=(0,) * len(operator.padding))
        total = self.emit_folded(operator.call(a, b))
        if not is_zero(p):
            sums = op.multiply(op.astype(p, "int32"), self._column_sums(Codes(b, q), depth_axes))
            total = self.emit_folded(op.subtract(total, sums))
        if not is_zero(q):
            sums = op.multiply(op.astype(q, "int32"), self._row_sums(operator, a, b))
            total = self.emit_folded(op.subtract(total, sums))
        return total

    def _padded(self, x: relax.Expr, fill: relax.Expr, padding: tuple[int, ...]) -> relax.Expr:
        """Pads with the zero point, which is the code of a real 0."""
        rank = len(padding) // 2
        widths = [0, 0, *(padding[axis + end] for axis in range(rank) for end in (0, rank)), 0, 0]
        if isinstance(fill, relax.Constant):
            return self.emit_folded(op.nn.pad(x, widths, pad_value=fill.array.item()))
        # `pad` needs a constant. XOR before and after turns its zeros into the zero point.
        return self.emit_folded(op.bitwise_xor(op.nn.pad(op.bitwise_xor(x, fill), widths), fill))

    def _column_sums(self, codes: Codes, depth_axes: list[int]) -> relax.Expr:
        """`sum (b - q)` along the reduction depth."""
        data, zero_point = codes
        if not isinstance(data, relax.Constant):
            return op.sum(self._centered(codes, "int32"), depth_axes, True)
        # Sum the bytes directly: constant folding would keep an int32 copy of the weights.
        sums = data.array.sum(tuple(depth_axes), np.int32, keepdims=True)
        count = relax.const(math.prod(data.array.shape[axis] for axis in depth_axes), "int32")
        return op.subtract(relax.Constant(sums), op.multiply(op.astype(zero_point, "int32"), count))

    def _row_sums(self, operator: Matmul | Convolution, a: relax.Expr, b: relax.Expr) -> relax.Expr:
        """`sum a` along the reduction depth. For a convolution, that is over each window."""
        if isinstance(operator, Matmul):
            return op.sum(op.astype(a, "int32"), -1, True)
        one_filter = op.strided_slice(b, [rank_of(b) - 1], [0], [1])
        return operator.call(a, op.ones_like(one_filter))

"""Local response normalisation (LRN): each element is scaled by its neighbouring channels."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from tensel import te, tir
from tensel.relax.op.definition import Operator
from tensel.relax.op.math.reductions import widened, widened_array, window_sum
from tensel.relax.op.shape_rules import ShapeRules, need_at_least, normalize_axis, replaced
from tensel.relax.struct_info import Dims, as_dims
from tensel.tir.expr import PrimExpr

# A window of up to this many channels is written out, so the operator needs no reduction.
_MOST_UNROLLED = 9


class LocalResponseNorm(Operator, name="local_response_norm"):
    """`x / (bias + alpha * m) ** beta`, where `m` is the mean square of a window of channels.

    Channels past the ends count as 0. An even window has one more after its centre than before.
    """

    axis: int
    size: int
    alpha: float
    beta: float
    bias: float

    like = 0
    domain = "floats"

    def check_shapes(self, rules: ShapeRules, x: te.Tensor) -> None:
        normalize_axis(self.axis, x.ndim)
        need_at_least("the size", self.size, 1)

    def _factor(self, base: PrimExpr) -> PrimExpr:
        if self.beta == 0.75:  # The usual value. Two square roots are cheaper than a power.
            return tir.rsqrt(base * tir.sqrt(base))
        return tir.pow(base, -self.beta)

    def compute(self, shape: Dims, x: te.Tensor) -> te.Tensor:
        axis = normalize_axis(self.axis, x.ndim)

        def square(i: Dims, k: PrimExpr) -> PrimExpr:
            channel = i[axis] + (k - (self.size - 1) // 2)
            is_inside = (channel >= 0) & (channel < shape[axis])
            value = widened(tir.if_then_else(is_inside, x[replaced(i, axis, channel)], 0))
            return value * value

        def total(*i: PrimExpr) -> PrimExpr:
            return window_sum(as_dims([self.size]), partial(square, i), _MOST_UNROLLED)

        totals = te.compute(shape, total, "squares")

        def at(*i: PrimExpr) -> PrimExpr:
            factor = self._factor(totals[i] * (self.alpha / self.size) + self.bias)
            return (widened(x[i]) * factor).astype(x.dtype)

        return te.compute(shape, at, "local_response_norm")

    def evaluate(self, x: np.ndarray) -> Any:
        x = widened_array(x).swapaxes(self.axis, -1)
        widths = [(0, 0)] * (x.ndim - 1) + [((self.size - 1) // 2, self.size // 2)]
        squares = np.pad(x * x, widths)
        totals = sum(squares[..., k : k + x.shape[-1]] for k in range(self.size))
        result = x / (self.bias + self.alpha / self.size * totals) ** self.beta
        return result.swapaxes(self.axis, -1)

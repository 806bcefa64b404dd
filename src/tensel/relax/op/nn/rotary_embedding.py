"""Rotary position embedding (RoPE): rotates pairs of features by angles that encode position."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensel import te, tir
from tensel.relax.op.definition import Operator
from tensel.relax.op.math.reductions import widened, widened_array
from tensel.relax.op.shape_rules import ShapeRules, broadcast_indices, need_rank
from tensel.relax.op.terms import Term, apply
from tensel.relax.struct_info import Dims
from tensel.tir.expr import PrimExpr


class RotaryEmbedding(Operator, name="rotary_embedding"):
    """Takes x (batch, head, position, feature), and cos and sin (batch, position, pair).

    With P pairs, pair `p` is the features `p` and `p + P`, or with `interleaved` the features `2p`
    and `2p + 1`. Features from `2P` on stay as they are.
    """

    interleaved: bool

    operands, like = ("tensor", "tensor", "tensor"), 0
    domain = "floats"

    def check_shapes(self, rules: ShapeRules, x: te.Tensor, *tables: te.Tensor) -> None:
        need_rank("the input of a rotation", x.shape, 4)
        batch, _, length, features = x.shape
        for table in tables:
            need_rank("the angles of a rotation", table.shape, 3)
            rules.broadcast_to(table.shape[:2], [batch, length])
        pairs = rules.equal(tables[0].shape[2], tables[1].shape[2], "the cosines and the sines")
        rules.require(2 * pairs <= features, "cannot rotate {} of {} features", 2 * pairs, features)

    def compute(self, shape: Dims, x: te.Tensor, cos: te.Tensor, sin: te.Tensor) -> te.Tensor:
        pairs = cos.shape[2]

        def at(b: PrimExpr, h: PrimExpr, t: PrimExpr, f: PrimExpr) -> PrimExpr:
            def rotate(pair: PrimExpr, partner: PrimExpr, sign: int) -> PrimExpr:
                c, s = (
                    widened(table[*broadcast_indices([b, t], table.shape[:2], shape[::2]), pair])
                    for table in (cos, sin)
                )
                own, other = widened(x[b, h, t, f]) * c, widened(x[b, h, t, partner]) * s
                return (own + other if sign > 0 else own - other).astype(x.dtype)

            if self.interleaved:
                first, second = rotate(f // 2, f + 1, -1), rotate(f // 2, f - 1, 1)
                rotated = tir.if_then_else(f % 2 == 0, first, second)
            else:
                first, second = rotate(f, f + pairs, -1), rotate(f - pairs, f - pairs, 1)
                rotated = tir.if_then_else(f < pairs, first, second)
            if ShapeRules().same(2 * pairs, shape[3]):
                return rotated
            return tir.if_then_else(f < 2 * pairs, rotated, x[b, h, t, f])

        return te.compute(shape, at, "rotated")

    def evaluate(self, *arrays: np.ndarray) -> Any:
        x, cos, sin = map(widened_array, arrays)
        pairs, cos, sin = cos.shape[2], cos[:, None], sin[:, None]
        if self.interleaved:
            first, second = slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2)
        else:
            first, second = slice(0, pairs), slice(pairs, 2 * pairs)
        result = x.copy()
        result[..., first] = x[..., first] * cos - x[..., second] * sin
        result[..., second] = x[..., second] * cos + x[..., first] * sin
        return result

    def gradient(self, g: Term, y: Term, x: Term, cos: Term, sin: Term) -> Any:
        return apply(self, g, cos, -sin)

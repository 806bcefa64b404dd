"""`nn.attention`: multi-head attention with TVM's layout and options."""

from __future__ import annotations

import math
from typing import Any, ClassVar

import numpy as np

from tensel import te, tir
from tensel.error import ModelError
from tensel.relax.expr import Call, Expr, const
from tensel.relax.op.adjoints import adjoints_of
from tensel.relax.op.definition import Operands, Operator, Shape, in_domain
from tensel.relax.op.math.arithmetic import add, multiply
from tensel.relax.op.math.reductions import accumulator_of, converted, widened, widened_array
from tensel.relax.op.nn.fused_attention import fused_attention
from tensel.relax.op.nn.kv_cache import MaskOutside
from tensel.relax.op.nn.softmax_matmul import attend
from tensel.relax.op.nn.softmaxes import Softmax
from tensel.relax.op.shape_rules import ShapeRules, among, broadcast_indices, need_rank, replaced
from tensel.relax.op.terms import Term, ops, typed_term
from tensel.relax.struct_info import Dims
from tensel.tir.expr import FloatImm, IntImm, PrimExpr, is_constant


class Attention(Operator, name="nn.attention"):
    """The query, key and value are (batch, position, head, feature)."""

    scale: float | None
    causal_mask: str | None
    window_size: int | None

    operands: ClassVar[Operands] = ("tensor", "tensor", "tensor")
    fixed_rank = 4

    def result_dtype(self, *operands: str) -> str:
        if self.causal_mask is not None:
            among("the causal mask", self.causal_mask, ("TopLeft", "BottomRight"))
        if self.window_size is not None and (self.causal_mask is None or self.window_size < 1):
            raise ModelError("a window needs a causal mask, and a positive size")
        return in_domain("floats", *operands)

    def result_shape(self, rules: ShapeRules, *args: te.Tensor) -> Shape:
        for x in args[:3]:
            need_rank("the query, key and value", x.shape, 4)
        query, key, value = (x.shape for x in args[:3])
        batch, keys, key_heads = rules.same_shape(key[:3], value[:3], "the key and the value")
        batch, heads = rules.equal(query[0], batch, "the batch sizes"), query[2]
        rules.equal(query[3], key[3], "the features of the query and the key")
        if not rules.same(heads, key_heads):
            divides = (key_heads > 0) & (heads % tir.max(key_heads, 1) == 0) | (heads == 0)
            rules.require(divides, "{} heads cannot share {} heads of keys", heads, key_heads)
        for bias in args[3:]:
            rules.broadcast_to(bias.shape, (batch, heads, query[1], keys))
        return batch, query[1], heads, value[3]

    def _is_visible(self, query: Any, key: Any, queries: Any, keys: Any) -> Any:
        """The causal mask and the window, on indices that are symbolic or NumPy arrays."""
        distance = query - key + (keys - queries if self.causal_mask == "BottomRight" else 0)
        if self.window_size is None:
            return distance >= 0
        return (distance >= 0) & (distance < self.window_size)

    def compute(self, shape: Dims, q: te.Tensor, k: te.Tensor, v: te.Tensor, *bias: Any) -> Any:
        (batch, queries, heads, _), (_, keys, key_heads, features) = shape, k.shape
        score_shape = batch, heads, queries, keys
        group_size = 1 if heads == key_heads else tir.max(heads // tir.max(key_heads, 1), 1)
        f, dtype = te.reduce_axis((0, features), "f"), q.dtype
        q, k, v = (converted(each, accumulator_of(dtype)) for each in (q, k, v))

        def dot(b: PrimExpr, h: PrimExpr, i: PrimExpr, j: PrimExpr) -> PrimExpr:
            return te.sum(q[b, i, h, f] * k[b, j, h // group_size, f], f)

        products = te.compute(score_shape, dot, "products")
        default_scale = tir.rsqrt(tir.max(features, 1).astype(products.dtype))

        def score(*at: PrimExpr) -> PrimExpr:
            value = products[at] * (default_scale if self.scale is None else self.scale)
            for each in bias:
                value += widened(each[broadcast_indices(at, each.shape, score_shape)])
            is_visible = self.causal_mask is None or self._is_visible(at[2], at[3], queries, keys)
            return tir.Select.of(is_visible, value, -math.inf)

        scores = te.compute(score_shape, score, "scores")
        attended = attend(scores, lambda b, h, t, j: v[b, t, h // group_size, j], shape[3])
        return te.compute(shape, lambda b, i, h, j: attended[b, h, i, j].astype(dtype), "attention")

    def evaluate(self, *arrays: np.ndarray) -> Any:
        q, k, v, *bias = map(widened_array, arrays)
        k, v = (np.repeat(x, q.shape[2] // max(x.shape[2], 1), 2) for x in (k, v))
        scale = max(q.shape[3], 1) ** -0.5 if self.scale is None else self.scale
        scores = np.einsum("bihf,bjhf->bhij", q, k) * scale + sum(bias)
        if self.causal_mask is not None:
            is_visible = self._is_visible(*np.indices(scores.shape[2:]), *scores.shape[2:])
            scores = np.where(is_visible, scores, -np.inf)
        return np.einsum("bhij,bjhf->bihf", Softmax(-1).evaluate(scores), v)

    def gradient(self, g: Term, y: Term, *operands: Term) -> Any:
        """That of `FusedAttention`, with an axis for the heads that share their keys."""
        q, k, v, *bias = leaves = [each.widened() for each in operands]
        (_, queries, heads, features), (_, keys, key_heads, _) = q.shape, k.shape
        is_shared = not ShapeRules().same(heads, key_heads)
        groups = key_heads, heads // tir.max(key_heads, 1) if is_shared else 1

        def grouped(x: Term) -> Term:
            """(batch, head, row, column), with the head axis split. A single head serves all."""
            if is_constant(x.shape[1], 1):
                return x.reshape([x.shape[0], 1, *x.shape[1:]])
            x = x.broadcast(replaced(x.shape, 1, heads))
            return x.reshape([x.shape[0], *groups, *x.shape[2:]])

        def modified(scores: Expr) -> Expr:
            default = ops.rsqrt(ops.from_scalars([tir.max(features, 1)], [], q.dtype)).expr
            scores = multiply(scores, default if self.scale is None else const(self.scale, q.dtype))
            for each in bias:
                scores = add(
                    scores, grouped(each.reshape([1] * (4 - each.ndim) + [*each.shape])).expr
                )
            if self.causal_mask is None:
                return scores
            shift = keys - queries if self.causal_mask == "BottomRight" else 0
            end = ops.arange(queries).reshape([queries, 1]) + (shift + 1)
            first = end - (self.window_size or keys + queries)
            return MaskOutside().call(scores, first.expr, end.expr)

        key, value = (
            ops.expand_dims(x, 2) for x in (k.permute([0, 2, 3, 1]), v.permute([0, 2, 1, 3]))
        )
        factors = grouped(q.permute([0, 2, 1, 3])).expr, key.expr, value.expr
        result = typed_term(fused_attention(*factors, modified))
        adjoint = g.widened().permute([0, 2, 1, 3]).reshape(result.shape)
        return adjoints_of(result, adjoint, leaves)


class AttentionBias(Attention, name="nn.attention_bias"):
    operands = ("tensor", "tensor", "tensor", "tensor")


def attention(
    query: Expr,
    key: Expr,
    value: Expr,
    bias: Expr | None = None,
    scale: float | FloatImm | None = None,
    causal_mask: str | None = None,
    window_size: int | IntImm | None = None,
) -> Call:
    """`softmax(query @ key.T * scale + bias) @ value`, on (batch, position, head, feature).

    Several heads of queries may share one of keys and values. The bias broadcasts to (batch, head,
    query, key), and the scale is `1 / sqrt(features)` unless given. A causal mask aligns the first
    query and key ("TopLeft") or the last ("BottomRight"); a window shows only the latest keys.
    """
    factor = None if scale is None else float(scale)
    options = factor, causal_mask, None if window_size is None else int(window_size)
    if bias is None:
        return Attention(*options).call(query, key, value)
    return AttentionBias(*options).call(query, key, value, bias)


attention_bias = attention

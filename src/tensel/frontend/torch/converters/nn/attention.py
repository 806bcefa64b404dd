"""Converters of PyTorch's scaled dot-product attention, which stays one operator."""

from __future__ import annotations

import math

from tensel import relax
from tensel.error import UnsupportedError
from tensel.frontend.building.axes import repeated_heads
from tensel.frontend.building.node import dtype_of, scalar, shape_of
from tensel.frontend.torch.site import Converter, Operand, Site
from tensel.relax import Expr, op
from tensel.relax.op.nn.fused_attention import fused_attention
from tensel.relax.op.nn.kv_cache import MaskOutside
from tensel.tir.expr import is_constant


def _repeat_for_query_heads(site: Site, x: Expr, query: Expr) -> Expr:
    """Keys or values whose heads broadcast against those of the queries."""
    if min(len(shape_of(x)), len(shape_of(query))) < 3:
        return x
    key_heads, heads = shape_of(x)[-3], shape_of(query)[-3]
    if site.rules.same(key_heads, heads) or is_constant(key_heads, 1) or is_constant(heads, 1):
        return x
    return repeated_heads(site, x, heads)


def _attention(
    site: Site,
    query: Expr,
    key: Expr,
    value: Expr,
    mask: Expr | None,
    dropout: float,
    is_causal: bool,
    *,
    scale: Operand | None,
    enable_gqa: bool = True,
) -> Expr:
    """`scaled_dot_product_attention`. A query whose keys are all masked gives zeros."""
    if dropout:
        raise UnsupportedError("attention with dropout")
    query, key, value = map(site.emit, (query, key, value))
    key, value = (_repeat_for_query_heads(site, x, query) for x in (key, value))
    rank, features = len(shape_of(key)), shape_of(query)[-1]
    if scale is None:
        scale = site.emit(op.rsqrt(site.operand(features, "float64")))
    # The scores need every batch axis of the result, also one that only the values have.
    score_batch = site.rules.broadcast(shape_of(query)[:-2], shape_of(key)[:-2])
    batch = site.rules.broadcast(score_batch, shape_of(value)[:-2])
    if len(batch) > len(score_batch) or not all(map(site.rules.same, batch, score_batch)):
        query = site.emit(op.broadcast_to(query, [*batch, *shape_of(query)[-2:]]))
    # Casts that come last fuse into the attention, whose kernel can then multiply 16-bit floats.
    transposed = op.permute_dims(key, [*range(rank - 2), -1, -2])
    query = site.wide(query)
    operands = query, site.wide(transposed), site.wide(value)
    factor, minus_infinity = site.wide(scale), scalar(-math.inf, query)
    queries, keys = shape_of(query)[-2], shape_of(key)[-2]

    def causal(scores: Expr) -> Expr:
        if not is_causal:
            return scores
        ends = op.expand_dims(op.arange(1, queries + 1, 1, "int64"), [1])
        return MaskOutside().call(scores, relax.const(0, "int64"), ends)

    if mask is None:
        return fused_attention(*operands, lambda raw: causal(op.multiply(raw, factor)))
    if dtype_of(mask) == "bool":
        mask = op.where(mask, scalar(0, query), minus_infinity)
    bias = site.wide(mask)
    if is_causal:
        score_shape = site.rules.broadcast(shape_of(bias), (queries, keys))
        bias = site.emit(causal(op.broadcast_to(bias, score_shape)))
    sees_no_key = op.equal(op.max(bias, [-1], True) if shape_of(bias) else bias, minus_infinity)
    # The weights of such a query would be NaN, which would reach the gradients of all keys.
    bias = site.emit(op.where(sees_no_key, scalar(0, query), bias))
    result = fused_attention(*operands, lambda raw: op.add(op.multiply(raw, factor), bias))
    return op.where(sees_no_key, scalar(0, query), result)


def _flash_attention(
    site: Site,
    query: Expr,
    key: Expr,
    value: Expr,
    dropout: float,
    is_causal: bool,
    *,
    attn_mask: Expr | None,
    scale: Operand | None,
) -> list[Expr]:
    return [_attention(site, query, key, value, attn_mask, dropout, is_causal, scale=scale)]


def _gpu_flash_attention(
    site: Site,
    query: Expr,
    key: Expr,
    value: Expr,
    dropout: float,
    is_causal: bool,
    *,
    scale: Operand | None,
) -> list[Expr]:
    """Unlike the others, this operator aligns a causal mask with the last query and key."""
    if is_causal and not site.rules.same(shape_of(query)[-2], shape_of(key)[-2]):
        raise UnsupportedError("causal flash attention whose queries and keys differ in number")
    return [_attention(site, query, key, value, None, dropout, is_causal, scale=scale)]


def _gpu_attention(
    site: Site,
    query: Expr,
    key: Expr,
    value: Expr,
    bias: Expr | None,
    _keeps_log_sum_exp: bool,
    dropout: float,
    is_causal: bool,
    *,
    scale: Operand | None,
) -> list[Expr]:
    return [_attention(site, query, key, value, bias, dropout, is_causal, scale=scale)]


CONVERTERS: dict[str, Converter] = {
    "_scaled_dot_product_cudnn_attention": _gpu_attention,
    "_scaled_dot_product_efficient_attention": _gpu_attention,
    "_scaled_dot_product_flash_attention": _gpu_flash_attention,
    "_scaled_dot_product_flash_attention_for_cpu": _flash_attention,
    "scaled_dot_product_attention": _attention,
}

"""ONNX Runtime's GroupQueryAttention, whose sequences differ in length, and RotaryEmbedding."""

from __future__ import annotations

from functools import partial

import onnx

from tensel import relax, tir
from tensel.error import ModelError
from tensel.frontend.building.axes import merge_heads, slice_axis, split_by_sizes, split_heads
from tensel.frontend.building.indices import require_non_negative
from tensel.frontend.building.node import (
    Converter,
    Node,
    cast,
    dimension,
    dtype_of,
    scalar,
    shape_of,
    widened,
)
from tensel.frontend.onnx.converters.attention import common_steps
from tensel.frontend.onnx.converters.nn.layers import rms_norm
from tensel.relax import Expr, ShapeExpr, op
from tensel.relax.op.nn.kv_cache import ExtendCache, MaskOutside
from tensel.relax.op.shape_rules import need_rank, normalize_axis, replaced
from tensel.relax.struct_info import as_dims
from tensel.tir.expr import ExprLike, PrimExpr

_ZERO, _ONE = (relax.const(number, "int64") for number in (0, 1))


def _rotated(node: Node, x: Expr, positions: Expr, cos: Expr, sin: Expr, interleaved: int) -> Expr:
    """Rotary embedding at `positions`. The tables are (position, rotated pair)."""
    cos, sin = (op.take(table, positions, 0) for table in (cos, sin))
    return common_steps.rotated(node, x, cos, sin, interleaved)


def _counting_from(first: Expr, count: PrimExpr) -> Expr:
    return op.add(first, op.expand_dims(op.arange(0, count, dtype="int64"), 0))


def _rotated_columns(node: Node, table: Expr, rotated: int, features: PrimExpr) -> Expr:
    """The columns of the first `rotated` features. A table may cover the whole head."""
    need_rank("a table of angles", shape := shape_of(table), 2)
    width, (rotated_width,) = 2 * shape[1], as_dims([rotated])
    fits = (rotated_width % 2 == 0) & (
        (width == rotated_width) | ((width == features) & (rotated_width < features))
    )
    message = "tables of {} columns cannot rotate {} of {} features"
    node.rules.require(fits, message, shape[1], rotated_width, features)
    return slice_axis(node, table, 1, 0, rotated // 2)


def _rotary_embedding(
    x: Expr,
    position_ids: Expr,
    cos: Expr,
    sin: Expr,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
    is_packed_batching: int = 0,
    node: Node,
) -> Expr:
    common_steps.refuse(scale=scale != 1, is_packed_batching=is_packed_batching)
    need_rank("cos_cache", table := shape_of(cos), 2)
    if is_joined := len(shape := shape_of(x)) == 3:
        whole_heads = None if rotary_embedding_dim else shape[2] // tir.max(2 * table[1], 1)
        x = split_heads(node, x, num_heads or whole_heads)
    need_rank("the input", shape_of(x), 4)
    if rotary_embedding_dim:
        cos, sin = (
            _rotated_columns(node, each, rotary_embedding_dim, shape_of(x)[3])
            for each in (cos, sin)
        )
    position_ids = require_non_negative(node, position_ids, "a position")
    if len(shape_of(position_ids)) < 2:
        first = op.reshape(cast(position_ids, "int64"), [1, 1])
        position_ids = _counting_from(first, shape_of(x)[2])
    result = cast(_rotated(node, x, position_ids, cos, sin, interleaved), dtype_of(x))
    return merge_heads(node, result) if is_joined else result


def _lengths(
    node: Node, last: Expr, total: PrimExpr, query: Expr, capacity: PrimExpr, new_keys: PrimExpr
) -> list[Expr]:
    """Each sequence's number of keys: in all, before its queries, and before its new keys.

    `last` is the input seqlens_k: the index of each sequence's last key. `total` bounds the numbers
    of keys, and `capacity` is the length of the past cache.
    """
    batch, _, queries, _ = shape_of(query)
    last = node.emit(op.reshape(last, ShapeExpr([batch])))
    least, most = (node.single(end(last), "seqlens_k") for end in (op.min, op.max))
    node.rules.require(least >= 0, "seqlens_k cannot hold {}", least)
    message = "seqlens_k holds {}, which is not below the total_sequence_length of {}"
    node.rules.require(most < total, message, most, total)
    node.rules.require(queries <= total, "{} tokens exceed the total of {}", queries, total)
    message = "seqlens_k holds {}, but there are only {} past and {} new keys"
    node.rules.require(most < capacity + new_keys, message, most, capacity, new_keys)
    key_counts = node.emit(op.add(common_steps.per_sequence(node, last, batch, "seqlens_k"), _ONE))
    earlier = (op.subtract(key_counts, dimension(count)) for count in (queries, new_keys))
    return [key_counts, *(node.emit(op.maximum(each, _ZERO)) for each in earlier)]


def _with_zero_key(node: Node, x: Expr, axis: int) -> Expr:
    """`x` with zeros appended along `axis`, for one more key."""
    shape = replaced(shape_of(x), normalize_axis(axis, len(shape_of(x))), 1)
    return node.emit(op.concat([x, op.zeros(shape, dtype_of(x))], axis))


def _group_query_attention(
    query: Expr,
    key: Expr | None = None,
    value: Expr | None = None,
    past_key: Expr | None = None,
    past_value: Expr | None = None,
    seqlens_k: Expr | None = None,
    total_sequence_length: Expr | None = None,
    cos: Expr | None = None,
    sin: Expr | None = None,
    position_ids: Expr | None = None,
    bias: Expr | None = None,
    head_sink: Expr | None = None,
    k_scale: Expr | None = None,
    v_scale: Expr | None = None,
    q_norm_weight: Expr | None = None,
    k_norm_weight: Expr | None = None,
    query_seqlens: Expr | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    causal: int = 1,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = 0,
    qk_output: int = 0,
    sliding_window_cache: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float | None = None,
    k_norm_epsilon: float | None = None,
    node: Node,
) -> list[Expr]:
    """The past cache may have spare capacity. The new one is as long, or grows to the total."""
    common_steps.refuse(
        k_scale=k_scale,
        v_scale=v_scale,
        k_quant_type=k_quant_type != "NONE",
        v_quant_type=v_quant_type != "NONE",
        query_seqlens=query_seqlens,
        qk_output=qk_output,
        sliding_window_cache=sliding_window_cache,
    )
    if seqlens_k is None or total_sequence_length is None:
        raise ModelError("needs seqlens_k and total_sequence_length")
    if (key is None) != (value is None) or (past_key is None) != (past_value is None):
        raise ModelError("keys and values must be given together")
    if (q_norm_weight is None) != (k_norm_weight is None):
        raise ModelError("q_norm_weight and k_norm_weight must be given together")
    if local_window_size != -1 and (local_window_size < 1 or not causal):
        raise ModelError("a window needs a causal mask, and a positive size")
    if kv_num_heads < 1 or num_heads % kv_num_heads:
        raise ModelError(f"{num_heads} heads cannot share {kv_num_heads} heads of keys")
    need_rank("the query", shape := shape_of(query), 3)
    counts = [num_heads, kv_num_heads, kv_num_heads]
    if key is None or value is None:
        widths = [shape[2] // max(sum(counts), 1) * count for count in counts]
        query, key, value = split_by_sizes(node, query, 2, widths, "a packed query")
    pairs = zip((query, key, value), counts, strict=True)
    query, key, value = (split_heads(node, x, count) for x, count in pairs)
    if q_norm_weight is not None and k_norm_weight is not None:
        normalized = partial(rms_norm, axis=-1, stash_type=onnx.TensorProto.FLOAT, node=node)
        query = normalized(query, q_norm_weight, epsilon=q_norm_epsilon or qk_norm_epsilon)
        key = normalized(key, k_norm_weight, epsilon=k_norm_epsilon or qk_norm_epsilon)
    (batch, _, queries, _), dtype = shape_of(query), dtype_of(query)
    new_keys = shape_of(key)[2]  # A layer that shares another's cache brings no keys.
    message = "{} queries cannot go with {} new keys"
    node.rules.require((new_keys == queries) | (new_keys == 0), message, queries, new_keys)
    if past_key is None or past_value is None:
        past_key, past_value = (slice_axis(node, x, 2, 0, 0) for x in (key, value))
    need_rank("past_key", shape_of(past_key), 4)
    capacity = node.rules.same_shape(shape_of(past_key), shape_of(past_value), "the caches")[2]
    total = node.size(node.single(total_sequence_length, "a total length").astype("int64"))
    key_counts, query_offsets, kept = _lengths(node, seqlens_k, total, query, capacity, new_keys)

    if do_rotary:
        if cos is None or sin is None:
            raise ModelError("do_rotary needs cos_cache and sin_cache")
        positions = node.emit(_positions(node, position_ids, query_offsets, queries, total))
        query = _rotated(node, query, positions, cos, sin, rotary_interleaved)
        positions = slice_axis(node, positions, 1, 0, new_keys)
        key = cast(_rotated(node, key, positions, cos, sin, rotary_interleaved), dtype)
    kept = op.reshape(kept, ShapeExpr([batch]))
    present = [
        node.emit(ExtendCache().call(past, new, kept, node.size(tir.max(capacity, total))))
        for past, new in ((past_key, key), (past_value, value))
    ]
    query = widened(node, query)
    key, value = (widened(node, slice_axis(node, x, 2, 0, total)) for x in present)
    common_steps.check_operands(node, query, key, value)
    # An attention sink is the score of one more key, whose value is 0.
    if has_sink := head_sink is not None or smooth_softmax == 1:
        key, value = (_with_zero_key(node, x, 2) for x in (key, value))
        bias = None if bias is None else _with_zero_key(node, bias, -1)

    # Heads that share keys are more rows of one matrix, so that the cache is read once for all.
    folded = node.rules.simplify([batch, kv_num_heads, num_heads // kv_num_heads * queries])

    def fold_heads(x: Expr, columns: ExprLike) -> Expr:
        each = op.broadcast_to(x, ShapeExpr([batch, num_heads, queries, columns]))
        return node.emit(op.reshape(each, ShapeExpr([*folded, columns])))

    factor = common_steps.score_scale(node, query, scale or None)
    bias = None if bias is None else fold_heads(bias, shape_of(key)[2])
    # Padding tokens see the keys that the last real token sees. If they saw none, they would give
    # NaN, which would reach the next layer's cache.
    own = op.add(common_steps.query_positions(node, queries, query_offsets), _ONE)
    end = fold_heads(op.minimum(own, key_counts) if causal else key_counts, 1)
    first = _ZERO if local_window_size < 0 else op.subtract(end, scalar(local_window_size, end))

    def modify(raw: Expr) -> Expr:
        scores = common_steps.soft_cap(op.multiply(raw, factor), softcap, query)
        scores = MaskOutside().call(common_steps.biased(scores, bias, query), first, end)
        if not has_sink:
            return scores
        sink: Expr = scalar(0.0, query)
        if head_sink is not None:
            sink = fold_heads(op.reshape(widened(node, head_sink), [num_heads, 1, 1]), 1)
        is_sink = op.equal(op.arange(0, total + 1, dtype="int64"), dimension(total))
        return op.where(is_sink, sink, scores)

    rows = fold_heads(query, shape_of(query)[3])
    result = cast(common_steps.attend(node, rows, key, value, modify), dtype)
    unfolded = ShapeExpr([batch, num_heads, queries, shape_of(value)[3]])
    return [merge_heads(node, op.reshape(result, unfolded)), *present]


def _positions(
    node: Node, given: Expr | None, query_offsets: Expr, queries: PrimExpr, total: PrimExpr
) -> Expr:
    """The new tokens' positions. For a first prompt, they count up from the first one given."""
    batch = shape_of(query_offsets)[0]
    if given is None:
        return _counting_from(op.reshape(query_offsets, ShapeExpr([batch, 1])), queries)
    need_rank("position_ids", shape := shape_of(given), 2)
    node.rules.equal(batch, shape[0], "the batch sizes of the query and position_ids")
    node.rules.require(queries <= shape[1], "{} tokens have only {} positions", queries, shape[1])
    counted = _counting_from(op.take(op.flatten(given), _ZERO, 0), queries)
    is_first = op.equal(dimension(queries), dimension(total))
    return require_non_negative(
        node, op.where(is_first, counted, slice_axis(node, given, 1, 0, queries)), "a position"
    )


CONVERTERS: dict[str, Converter] = {
    "com.microsoft.GroupQueryAttention": _group_query_attention,
    "com.microsoft.RotaryEmbedding": _rotary_embedding,
}

"""ONNX Runtime's Attention, QAttention and MultiHeadAttention, whose caches grow at each call."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tensel import relax
from tensel.error import ModelError, UnsupportedError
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
from tensel.frontend.onnx.converters.quantized.integer_matmuls import matmul_integer
from tensel.frontend.onnx.widening import wide_dtype
from tensel.relax import Expr, ShapeExpr, op
from tensel.relax.op.nn.kv_cache import MaskOutside
from tensel.relax.op.shape_rules import need_rank
from tensel.tir.expr import PrimExpr, is_constant
from tensel.tir.op import product

_DEFAULT_MASK_FILTER_VALUE = -10000.0


def _has_one_column(mask: Expr) -> bool:
    """A mask of one column lowers all scores of a query alike, which could only round them."""
    return len(shape := shape_of(mask)) == 2 and is_constant(shape[1], 1)


def _is_visible(node: Node, mask: Expr, batch: PrimExpr, keys: PrimExpr) -> Expr:
    """Which keys are visible, from a mask of 0 and 1, or each sequence's end and optional start."""
    shape = shape_of(mask)
    if len(shape) in (2, 3):
        return op.expand_dims(op.greater(mask, scalar(0, mask)), range(1, 5 - len(shape)))
    if len(shape) != 1:
        raise UnsupportedError(f"an attention mask of rank {len(shape)}")
    (count,), columns = shape, op.arange(0, keys, dtype="int64")
    is_valid = (count == batch) | (count == 2 * batch) | (count == 3 * batch + 2)
    node.rules.require(is_valid, "a mask of {} positions does not suit a batch of {}", count, batch)
    mask = require_non_negative(node, mask, "a position in the mask")
    ends = common_steps.per_sequence(node, slice_axis(node, mask, 0, 0, batch), batch, "the mask")
    if node.rules.same(count, batch):
        return op.less(columns, ends)
    tail = slice_axis(node, mask, 0, count - batch, count)
    starts = common_steps.per_sequence(node, tail, batch, "the mask")
    starts = op.multiply(starts, dimension((count == 2 * batch).astype("int64")))
    return op.logical_and(op.less_equal(starts, columns), op.less(columns, ends))


@dataclass(frozen=True)
class _Options:
    """The settings that the three operators share.

    A mask only adds `penalty` to a score, so a query with every key masked sees them all.
    """

    mask: Expr | None
    bias: Expr | None
    scale: float
    penalty: float
    is_causal: int
    # The outputs' dtype. The operands may have been widened from it.
    dtype: str


def _attend(node: Node, new: list[Expr], past: list[Expr | None], options: _Options) -> list[Expr]:
    """Attention on `new`: query, key and value. Gives the result, both caches and the scores."""
    dtype = options.dtype
    seen = present = common_steps.append_to_past(
        node, [node.emit(cast(x, dtype)) for x in new[1:]], past
    )
    if any(dtype_of(x) != dtype for x in new[1:]):  # Only what goes into the cache is rounded.
        cache = [None if x is None else widened(node, x) for x in past]
        seen = common_steps.append_to_past(node, [widened(node, x) for x in new[1:]], cache)
    query, key, value = (widened(node, x) for x in (new[0], *seen))
    common_steps.check_operands(node, query, key, value)
    factor = common_steps.score_scale(node, query, options.scale or None)
    (batch, _, queries, _), keys = shape_of(query), shape_of(key)[2]
    penalty = ends = None
    if options.mask is not None and not _has_one_column(options.mask):
        is_visible = _is_visible(node, options.mask, batch, keys)
        penalty = common_steps.mask_as_bias(is_visible, query, options.penalty)
    if options.is_causal:
        cached = keys - shape_of(new[1])[2]
        ends = common_steps.query_positions(node, queries, dimension(cached + 1))
        if not node.rules.same(cached + queries, keys):  # The last query sees every key.
            is_last = op.equal(ends, dimension(cached + queries))
            ends = op.where(is_last, dimension(keys), ends)

    def modify(raw: Expr) -> Expr:
        scores = common_steps.biased(op.multiply(raw, factor), options.bias, query)
        scores = common_steps.biased(scores, penalty, query)
        return scores if ends is None else MaskOutside().call(scores, relax.const(0, "int64"), ends)

    result = cast(common_steps.attend(node, query, key, value, modify), dtype)
    scores = op.astype(modify(common_steps.raw_scores(node, query, key)), dtype)
    return [merge_heads(node, result), *present, scores]


def _unstack(node: Node, x: Expr, axis: int, count: int, what: str) -> list[Expr]:
    need_rank(what, shape := shape_of(x), 5)
    node.rules.require(shape[axis] == count, f"{what} must hold {count}, not {{}}", shape[axis])
    return [node.emit(op.take(x, relax.const(i, "int64"), axis, "clip")) for i in range(count)]


def _self_attention(
    node: Node,
    projected: Expr,
    past: Expr | None,
    count: int,
    sizes: Sequence[int] | None,
    options: _Options,
) -> list[Expr]:
    """Attention on a projection that holds the query, key and value side by side."""
    need_rank("the input", shape := shape_of(projected), 3)
    widths = [shape[2] // 3] * 3 if sizes is None else node.dims(sizes, "qkv_hidden_sizes", 3)
    new = [split_heads(node, x, count) for x in split_by_sizes(node, projected, 2, widths, "QKV")]
    cached = [] if past is None else _unstack(node, past, 0, 2, "the past")
    result, key, value, _ = _attend(node, new, [*cached], options)
    return [result, op.stack([key, value], 0)]


def _attention(
    x: Expr,
    weights: Expr,
    bias: Expr | None = None,
    mask: Expr | None = None,
    past: Expr | None = None,
    attention_bias: Expr | None = None,
    past_sequence_length: Expr | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] | None = None,
    scale: float = 0.0,
    mask_filter_value: float = _DEFAULT_MASK_FILTER_VALUE,
    unidirectional: int = 0,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
    node: Node,
) -> list[Expr]:
    common_steps.refuse(
        do_rotary=do_rotary,
        past_present_share_buffer=past_present_share_buffer,
        past_sequence_length=past_sequence_length,
    )
    projected = common_steps.with_bias(node, node.emit(op.matmul(x, weights, wide_dtype(x))), bias)
    options = _Options(mask, attention_bias, scale, mask_filter_value, unidirectional, dtype_of(x))
    return _self_attention(node, projected, past, num_heads, qkv_hidden_sizes, options)


def _quantized_attention(
    x: Expr,
    weights: Expr,
    bias: Expr,
    input_scale: Expr,
    weight_scale: Expr,
    mask: Expr | None = None,
    input_zero: Expr | None = None,
    weight_zero: Expr | None = None,
    past: Expr | None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    mask_filter_value: float = _DEFAULT_MASK_FILTER_VALUE,
    unidirectional: int = 0,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
    node: Node,
) -> list[Expr]:
    """QAttention. Only its input projection is computed in integers."""
    common_steps.refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    sums = op.astype(matmul_integer(x, weights, input_zero, weight_zero, node=node), "float32")
    factor = op.multiply(widened(node, input_scale), widened(node, weight_scale))
    projected = common_steps.with_bias(node, node.emit(op.multiply(sums, factor)), bias)
    options = _Options(mask, None, scale, mask_filter_value, unidirectional, dtype_of(bias))
    return _self_attention(node, projected, past, num_heads, None, options)


def _multi_head_attention(
    query: Expr,
    key: Expr | None = None,
    value: Expr | None = None,
    bias: Expr | None = None,
    mask: Expr | None = None,
    attention_bias: Expr | None = None,
    past_key: Expr | None = None,
    past_value: Expr | None = None,
    past_sequence_length: Expr | None = None,
    cache_indirection: Expr | None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    mask_filter_value: float = _DEFAULT_MASK_FILTER_VALUE,
    unidirectional: int = 0,
    node: Node,
) -> list[Expr]:
    common_steps.refuse(
        past_sequence_length=past_sequence_length, cache_indirection=cache_indirection
    )

    def unpacked(x: Expr, count: int, what: str) -> list[Expr]:
        members, (*leading, width) = _unstack(node, x, 3, count, what), shape_of(x)
        joined = ShapeExpr([*leading[:2], leading[2] * width])
        return [node.emit(op.reshape(each, joined)) for each in members]

    if key is None:
        if value is not None:
            raise ModelError("a value needs a key")
        given = unpacked(query, 3, "a packed query")
    else:
        given = [query, *(unpacked(key, 2, "a packed key") if value is None else [key, value])]
    # Keys and values that are cut into heads come from a cache, and have their bias already.
    shapes = list(map(shape_of, given))
    need_rank("the query", shapes[0], 3)
    biases: Sequence[Expr | None] = [None] * 3
    if bias is not None:
        widths = [dims[1] * dims[3] if len(dims) == 4 else product(dims[2:]) for dims in shapes]
        biases = split_by_sizes(node, bias, -1, widths, "the bias")
    new = []
    for x, shift, dims in zip(given, biases, shapes, strict=True):
        if len(dims) != 4:
            shifted = x if shift is None else common_steps.with_bias(node, widened(node, x), shift)
            x = split_heads(node, shifted, num_heads)
        new.append(x)
    dtype = dtype_of(query)
    options = _Options(mask, attention_bias, scale, mask_filter_value, unidirectional, dtype)
    return _attend(node, new, [past_key, past_value], options)


CONVERTERS: dict[str, Converter] = {
    "com.microsoft.Attention": _attention,
    "com.microsoft.MultiHeadAttention": _multi_head_attention,
    "com.microsoft.QAttention": _quantized_attention,
}

"""ONNX's own attention and rotary embedding."""

from __future__ import annotations

import math

from tensel import relax
from tensel.error import ModelError
from tensel.frontend.building.axes import merge_heads, split_heads
from tensel.frontend.building.indices import require_non_negative, require_up_to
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
from tensel.frontend.onnx.files import dtype_of_code
from tensel.ir import dtype as dtypes
from tensel.relax import Expr, op
from tensel.relax.op.math.reductions import accumulator_of
from tensel.relax.op.nn.kv_cache import MaskOutside
from tensel.relax.op.shape_rules import among, need_at_least, need_rank
from tensel.tir.expr import PrimExpr

# A window that is wider than any sequence, and whose ends do not overflow.
_MAX_WINDOW = 1 << 60


def _mask_bias(node: Node, mask: Expr, keys: PrimExpr, like: Expr) -> Expr:
    """The mask as an additive bias. Keys past its end are hidden, even if its length is 1."""
    if dtype_of(mask) == "bool":
        bias = node.emit(common_steps.mask_as_bias(mask, like))
    else:
        bias = node.emit(cast(mask, dtype_of(like)))
    if not (shape := shape_of(bias)):
        return node.emit(op.broadcast_to(bias, [keys]))
    if node.rules.same(shape[-1], keys):
        return bias
    node.rules.require(shape[-1] <= keys, "a mask of {} is longer than {} keys", shape[-1], keys)
    rest = op.full([*shape[:-1], keys - shape[-1]], scalar(-math.inf, bias))
    return node.emit(op.concat([bias, rest], -1))


def _visible_band(node: Node, own: Expr, end: Expr, left: int, right: int) -> tuple[Expr, Expr]:
    """The first key that each query sees, and the one past its last.

    `own` holds the queries' positions among the keys, and `end` the number of valid keys.
    """
    first: Expr = relax.const(0, "int64")
    if left >= 0:
        first = op.maximum(op.subtract(own, scalar(min(left, _MAX_WINDOW), own)), first)
    if right >= 0:
        end = op.minimum(op.add(own, scalar(min(right, _MAX_WINDOW) + 1, own)), end)
    return node.emit(first), node.emit(end)


def _fully_masked_rows(
    node: Node, bias: Expr | None, band: tuple[Expr, Expr] | None
) -> Expr | None:
    """Which queries have every key masked. Testing the masks, not the result, keeps real NaNs."""
    if bias is None:
        return None if band is None else op.less_equal(band[1], band[0])
    if band is not None:
        shape = node.rules.broadcast(*map(shape_of, (bias, *band)))
        bias = node.emit(MaskOutside().call(op.broadcast_to(bias, shape), *band))
    return op.equal(op.max(bias, -1, True), scalar(-math.inf, bias))


def _attention(
    query: Expr,
    key: Expr,
    value: Expr,
    mask: Expr | None = None,
    past_key: Expr | None = None,
    past_value: Expr | None = None,
    lengths: Expr | None = None,
    *,
    is_causal: int,
    qk_matmul_output_mode: int,
    softcap: float,
    q_num_heads: int | None = None,
    kv_num_heads: int | None = None,
    scale: float | None = None,
    softmax_precision: int | None = None,
    left_window_size: int = -1,
    right_window_size: int = -1,
    node: Node,
) -> list[Expr]:
    among("qk_matmul_output_mode", qk_matmul_output_mode, range(4))
    need_at_least("the size of a window", min(left_window_size, right_window_size), -1)
    if lengths is not None and past_key is not None:
        raise ModelError("nonpad_kv_seqlen cannot go with past keys")
    if is_joined := len(shape_of(query)) == 3:
        query = split_heads(node, query, q_num_heads)
        key, value = (split_heads(node, x, kv_num_heads) for x in (key, value))
    key, value = common_steps.append_to_past(node, [key, value], [past_key, past_value])
    common_steps.check_operands(node, query, key, value)
    (batch, _, queries, _), dtype = shape_of(query), dtype_of(query)

    query, wide_key, wide_value = (widened(node, x) for x in (query, key, value))
    factor = common_steps.score_scale(node, query, scale)
    keys = shape_of(key)[2]
    bias = None if mask is None else _mask_bias(node, mask, keys, query)
    offset, end = dimension(0 if past_key is None else shape_of(past_key)[2]), dimension(keys)
    if lengths is not None:
        lengths = common_steps.per_sequence(node, lengths, batch, "nonpad_kv_seqlen")
        require_up_to(node, lengths, keys, "nonpad_kv_seqlen")
        offset, end = op.subtract(lengths, dimension(queries)), op.minimum(lengths, end)
    band, right = None, 0 if is_causal else right_window_size
    if lengths is not None or max(left_window_size, right) >= 0:
        own = common_steps.query_positions(node, queries, offset)
        band = _visible_band(node, own, end, left_window_size, right)

    def steps(raw: Expr) -> list[Expr]:
        """The scores after scaling, capping and masking. Each may be the node's fourth output."""
        scaled = op.multiply(raw, factor)
        capped = common_steps.soft_cap(scaled, softcap, query)
        biased = common_steps.biased(capped, bias, query)
        return [scaled, capped, biased if band is None else MaskOutside().call(biased, *band)]

    working = accumulator_of(dtype)
    precision = working if softmax_precision is None else dtype_of_code(softmax_precision)
    if not dtypes.is_float(precision):
        raise ModelError(f"softmax_precision must be a float type, not {precision}")
    if precision == dtype:
        precision = working  # A softmax of 16-bit floats is always computed in float32.
    # These calls cost nothing unless the fourth output or another precision needs them.
    scores = steps(common_steps.raw_scores(node, query, wide_key))
    weights = op.astype(op.nn.softmax(op.astype(scores[-1], precision)), working)
    if precision == working:
        result = common_steps.attend(node, query, wide_key, wide_value, lambda s: steps(s)[-1])
    else:
        result = common_steps.weighted_values(node, node.emit(weights), wide_value)
    result, weights = node.emit(cast(result, dtype)), op.astype(weights, dtype)
    if (is_fully_masked := _fully_masked_rows(node, bias, band)) is not None:
        result, weights = (
            op.where(is_fully_masked, scalar(0.0, result), x) for x in (result, weights)
        )
    qk_output = op.astype([*scores, weights][qk_matmul_output_mode], dtype)
    return [merge_heads(node, result) if is_joined else result, key, value, qk_output]


def _rotary_embedding(
    x: Expr,
    cos: Expr,
    sin: Expr,
    position_ids: Expr | None = None,
    *,
    interleaved: int,
    rotary_embedding_dim: int,
    num_heads: int | None = None,
    node: Node,
) -> Expr:
    if is_joined := len(shape_of(x)) == 3:
        x = split_heads(node, x, num_heads)
    need_rank("the input", shape_of(x), 4)
    need_rank("cos_cache", table := shape_of(cos), 3 if position_ids is None else 2)
    width = rotary_embedding_dim or shape_of(x)[3]
    node.rules.equal(width, 2 * table[-1], "the features to rotate and twice the angles")
    if position_ids is not None:
        at = require_non_negative(node, position_ids, "a position")
        cos, sin = (op.take(each, at, 0) for each in (cos, sin))
    result = cast(common_steps.rotated(node, x, cos, sin, interleaved), dtype_of(x))
    return merge_heads(node, result) if is_joined else result


CONVERTERS: dict[str, Converter] = {"Attention": _attention, "RotaryEmbedding": _rotary_embedding}

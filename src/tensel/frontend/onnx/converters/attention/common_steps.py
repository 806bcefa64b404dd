"""The steps that all attention converters share, on tensors of (batch, head, position, feature).

A converter describes its masks and scale as a function of the scores, and `attend` makes one
`fused_attention` of that. So `soft_cap` and `biased` only build calls, and emit nothing.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from tensel import tir
from tensel.error import ModelError, UnsupportedError
from tensel.frontend.building.axes import repeated_heads, reshaped
from tensel.frontend.building.formulas import add_terms
from tensel.frontend.building.node import Node, cast, dimension, dtype_of, scalar, shape_of, widened
from tensel.ir import dtype as dtypes
from tensel.relax import Expr, op
from tensel.relax.op.nn.fused_attention import fused_attention
from tensel.relax.op.nn.rotary_embedding import RotaryEmbedding
from tensel.relax.op.shape_rules import need_rank
from tensel.tir.expr import IntImm, PrimExpr


def refuse(**features: object) -> None:
    """Raises `UnsupportedError`, naming each input that is given and each nonzero attribute."""
    if names := [name for name, value in features.items() if isinstance(value, Expr) or value]:
        raise UnsupportedError(f"this operator with {' and '.join(names)}")


def append_to_past(node: Node, new: list[Expr], past: list[Expr | None]) -> list[Expr]:
    """The new keys and values, each appended to its cache if there is one."""
    cached = [each for each in past if each is not None]
    if not cached:
        return new
    if len(cached) < len(new):
        raise ModelError("past keys and past values must be given together")
    return [node.emit(op.concat(pair, 2)) for pair in zip(cached, new, strict=True)]


def check_operands(node: Node, query: Expr, key: Expr, value: Expr) -> None:
    q, k, v = map(shape_of, (query, key, value))
    for shape in q, k, v:
        need_rank("the query, key and value", shape, 4)
    node.rules.equal(q[0], k[0], "the batch sizes of the query and the key")
    node.rules.equal(q[3], k[3], "the features of the query and the key")
    node.rules.same_shape(k[:3], v[:3], "the key and the value")


def score_scale(node: Node, query: Expr, scale: float | None) -> Expr:
    """`scale`, by default `1 / sqrt(features)`, in the dtype of the query."""
    if scale is not None:
        return scalar(scale, query)
    if isinstance(features := shape_of(query)[3], IntImm):
        return scalar(max(features.value, 1) ** -0.5, query)
    count = node.emit(op.astype(dimension(tir.max(features, 1)), "float64"))
    return node.emit(op.astype(op.power(count, scalar(-0.5, count)), dtype_of(query)))


def _for_queries(node: Node, x: Expr, query: Expr) -> Expr:
    """Keys or values with the batch size and the heads of the queries."""
    (batch, heads, *_), (key_batch, key_heads, *rest) = shape_of(query), shape_of(x)
    if not node.rules.same(key_batch, batch):  # `check_operands` requires them to be equal.
        x = node.emit(reshaped(x, batch, key_heads, *rest))
    if node.rules.same(heads, key_heads):
        return x
    (group,) = node.rules.simplify([heads // tir.max(key_heads, 1)])
    message = "{} heads cannot share {} heads of keys"
    node.rules.require(group * key_heads == heads, message, heads, key_heads)
    return repeated_heads(node, x, heads)


def _transposed_key(node: Node, key: Expr, query: Expr) -> Expr:
    return op.permute_dims(_for_queries(node, key, query), [0, 1, 3, 2])


def attend(node: Node, query: Expr, key: Expr, value: Expr, modify: Callable[[Expr], Expr]) -> Expr:
    """`softmax(modify(query @ key.T)) @ value`, as one operator."""
    operands = _transposed_key(node, key, query), _for_queries(node, value, query)
    return node.emit(fused_attention(query, *operands, modify))


def raw_scores(node: Node, query: Expr, key: Expr) -> Expr:
    """`query @ key.T`, for a node that has the scores as an output."""
    return op.matmul(query, _transposed_key(node, key, query))


def weighted_values(node: Node, weights: Expr, value: Expr) -> Expr:
    """`weights @ value`, for a node that computes its softmax in another dtype."""
    return node.emit(op.matmul(weights, _for_queries(node, value, weights)))


def soft_cap(scores: Expr, softcap: float, like: Expr) -> Expr:
    """The scores, squeezed smoothly into (-softcap, softcap). `like` has their dtype."""
    if softcap <= 0:
        return scores
    squeezed = op.tanh(op.multiply(scores, scalar(1 / softcap, like)))
    return op.multiply(squeezed, scalar(softcap, like))


def biased(scores: Expr, bias: Expr | None, like: Expr) -> Expr:
    return scores if bias is None else op.add(scores, op.astype(bias, dtype_of(like)))


def with_bias(node: Node, x: Expr, bias: Expr | None) -> Expr:
    """The sum of a projection and its bias, which must broadcast to it."""
    return x if bias is None else add_terms(node, x, cast(node.emit(bias), dtype_of(x)))


def mask_as_bias(is_visible: Expr, like: Expr, penalty: float = -math.inf) -> Expr:
    """0 where a key is visible, and `penalty` elsewhere, in the dtype of `like`."""
    return op.where(is_visible, scalar(0.0, like), scalar(penalty, like))


def per_sequence(node: Node, vector: Expr, batch: PrimExpr, what: str) -> Expr:
    """An integer for each sequence of the batch, as int64 that broadcasts against the scores."""
    if not dtypes.is_integer(dtype := dtype_of(vector := node.emit(vector))):
        raise ModelError(f"expected integers for {what}, not {dtype}")
    node.rules.same_shape([batch], shape_of(vector), f"the batch and {what}")
    return node.emit(reshaped(cast(vector, "int64"), batch, 1, 1, 1))


def query_positions(node: Node, count: PrimExpr, first: Expr) -> Expr:
    """The position of each query among the keys, as a column."""
    return node.emit(op.add(op.expand_dims(op.arange(0, count, dtype="int64"), 1), first))


def rotated(node: Node, x: Expr, cos: Expr, sin: Expr, interleaved: int) -> Expr:
    """Rotates the leading features in pairs, by angles that are (batch, position, pair).

    16-bit floats come back as float32.
    """
    x, cos, sin = (widened(node, each) for each in (x, cos, sin))
    return node.emit(RotaryEmbedding(bool(interleaved)).call(x, cos, sin))

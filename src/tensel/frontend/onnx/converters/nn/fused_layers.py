"""The norms, activations and matmuls that ONNX Runtime's optimisers fuse into one node.

Each is taken apart again: Tensel's own fusion finds the kernels.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from tensel.error import ModelError
from tensel.frontend.building.axes import split_by_sizes
from tensel.frontend.building.formulas import add_terms, times
from tensel.frontend.building.indices import require_non_negative
from tensel.frontend.building.node import Converter, Node, cast, dtype_of, scalar, shape_of, widened
from tensel.frontend.building.recurrent_cells import Activation
from tensel.frontend.onnx.converters.nn import convolutions
from tensel.frontend.onnx.converters.nn.layers import gemm, layer_norm, normalized_axes, rms_norm
from tensel.frontend.onnx.converters.nn.named_activations import activation
from tensel.frontend.onnx.converters.tensors.activations import FORMULAS
from tensel.frontend.onnx.widening import rounded_once, wide_dtype
from tensel.relax import Expr, op
from tensel.relax.op.shape_rules import among, need_least_rank, need_rank


def _simplified_norm(
    x: Expr, scale: Expr, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1, node: Node
) -> list[Expr]:
    result = rms_norm(x, scale, axis=axis, epsilon=epsilon, stash_type=stash_type, node=node)
    if node.outputs == 1:
        return [result]
    wide = widened(node, x)
    mean_square = op.mean(op.square(wide), normalized_axes(x, axis), True)
    return [result, op.rsqrt(op.add(mean_square, scalar(epsilon, wide)))]


def _skip_norm(
    x: Expr,
    skip: Expr,
    gamma: Expr,
    beta: Expr | None = None,
    bias: Expr | None = None,
    *,
    epsilon: float = 1e-12,
    node: Node,
) -> list[Expr]:
    total = add_terms(node, x, bias, skip)
    return [*layer_norm(total, gamma, beta, epsilon=epsilon, node=node), total]


def _skip_simplified_norm(
    x: Expr,
    skip: Expr,
    gamma: Expr,
    bias: Expr | None = None,
    *,
    epsilon: float = 1e-12,
    node: Node,
) -> list[Expr | None]:
    total = add_terms(node, x, bias, skip)
    result, *inverse = _simplified_norm(total, gamma, epsilon=epsilon, node=node)
    return [result, None, *inverse, total]


def _embed(
    ids: Expr,
    segment_ids: Expr | None = None,
    words: Expr | None = None,
    positions: Expr | None = None,
    segments: Expr | None = None,
    gamma: Expr | None = None,
    beta: Expr | None = None,
    mask: Expr | None = None,
    position_ids: Expr | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
    node: Node,
) -> list[Expr]:
    """`mask_index_type` only tells ONNX Runtime whether the second output is wanted."""
    if words is None or positions is None or gamma is None:
        raise ModelError("needs embeddings of words and of positions, and gamma")
    if (segment_ids is None) != (segments is None):
        raise ModelError("segment_ids and segment_embedding must be given together")
    need_rank("input_ids", shape := shape_of(ids), 2)
    if position_ids is None:
        position_ids = op.arange(0, shape[1], dtype="int64")
    else:
        position_ids = require_non_negative(node, position_ids, "a position")
    lookups = [(words, require_non_negative(node, ids, "a word")), (positions, position_ids)]
    if segments is not None and segment_ids is not None:
        lookups.append((segments, require_non_negative(node, segment_ids, "a segment")))
    rows = [widened(node, op.take(table, at, 0)) for table, at in lookups]
    total, dtype = add_terms(node, *rows), dtype_of(words)
    lengths = op.zeros(shape[:1], "int32")
    if mask is not None:
        node.rules.same_shape(shape, shape_of(mask), "input_ids and the mask")
        lengths = op.sum(op.astype(op.equal(mask, scalar(1, mask)), "int32"), 1)
    result = node.emit(layer_norm(total, gamma, beta, epsilon=epsilon, node=node)[0])
    return [cast(result, dtype), lengths, cast(total, dtype)]


def _group_norm(
    x: Expr,
    gamma: Expr,
    beta: Expr,
    *,
    activation: int,
    groups: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
    node: Node,
) -> Expr:
    need_rank("the input", shape_of(x), 4)
    among("activation", activation, (0, 1))
    channels, axes = (3, [1, 2]) if channels_last else (1, [2, 3])
    gamma, beta = (node.emit(cast(each, dtype_of(x))) for each in (gamma, beta))
    result = op.nn.group_norm(x, gamma, beta, groups, channels, axes, epsilon)
    return op.nn.silu(result) if activation else result


def _after_bias(function: Activation, x: Expr, bias: Expr | None = None, *, node: Node) -> Expr:
    return function(add_terms(node, x, bias))


def _bias_split_gelu(x: Expr, bias: Expr, *, node: Node) -> Expr:
    need_rank("the input", shape := shape_of(x), 3)
    left, right = split_by_sizes(node, add_terms(node, x, bias), 2, [shape[2] // 2] * 2)
    return op.multiply(left, op.nn.gelu(right))


def _transposed_operand(x: Expr, transposes: int, transposes_batch: int) -> Expr:
    """An operand of FusedMatMul, after its `transBatch` and `trans` attributes."""
    order = list(range(len(shape_of(x))))
    if transposes_batch:
        need_least_rank("a tensor whose batch is transposed", shape_of(x), 3)
        order.insert(-1, order.pop(0))
    return op.permute_dims(x, order[:-2] + order[-2:][:: -1 if transposes else 1])


def _matmul(
    a: Expr,
    b: Expr,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
    node: Node,
) -> Expr:
    left = _transposed_operand(a, transA, transBatchA)
    right = _transposed_operand(b, transB, transBatchB)
    result = node.emit(op.matmul(left, right, wide_dtype(a)))
    return times(result, alpha)


def _activated(node: Node, x: Expr, name: str, values: Sequence[float | None]) -> Expr:
    """Applies the activation `name`, if there is one. `values` are its alpha and beta."""
    supplies = (iter([] if value is None else [value]) for value in [*values, None, None])
    return activation(name, *supplies)(node.emit(x)) if name else x


def _gemm(
    a: Expr,
    b: Expr,
    c: Expr | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    node: Node,
) -> Expr:
    result = gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB, node=node)
    second = activation_gamma if activation == "Selu" else activation_beta
    return _activated(node, result, activation, [activation_alpha, second])


def _conv(
    x: Expr,
    weight: Expr,
    bias: Expr | None = None,
    skip: Expr | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    group: int = 1,
    node: Node,
    **attributes: Any,
) -> Expr:
    result = convolutions.conv(x, weight, bias, group=group, node=node, **attributes)
    return _activated(node, add_terms(node, result, skip), activation, activation_params)


CONVERTERS: dict[str, Converter] = {
    "SimplifiedLayerNormalization": _simplified_norm,
    "com.microsoft.BiasAdd": rounded_once(
        lambda x, bias, skip, *, node: add_terms(node, x, bias, skip)
    ),
    "com.microsoft.BiasGelu": rounded_once(partial(_after_bias, op.nn.gelu)),
    "com.microsoft.BiasSplitGelu": rounded_once(_bias_split_gelu),
    "com.microsoft.EmbedLayerNormalization": _embed,
    "com.microsoft.FastGelu": rounded_once(partial(_after_bias, op.nn.gelu_tanh)),
    "com.microsoft.FusedConv": rounded_once(_conv, factors=2),
    "com.microsoft.FusedGemm": rounded_once(_gemm, factors=2),
    "com.microsoft.FusedMatMul": rounded_once(_matmul, factors=2),
    "com.microsoft.Gelu": op.nn.gelu,
    "com.microsoft.GroupNorm": rounded_once(_group_norm),
    "com.microsoft.QuickGelu": rounded_once(partial(FORMULAS["Swish"], alpha=1.702)),
    "com.microsoft.SkipLayerNormalization": rounded_once(_skip_norm, other_outputs=(1, 2)),
    "com.microsoft.SkipSimplifiedLayerNormalization": rounded_once(
        _skip_simplified_norm, other_outputs=(1, 2)
    ),
}

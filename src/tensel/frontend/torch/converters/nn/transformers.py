"""Converters of the fused operators that `torch.nn`'s transformer modules call at inference."""

from __future__ import annotations

import math
from typing import Any

from tensel.frontend.building.axes import merge_heads, split_heads
from tensel.frontend.building.node import shape_of
from tensel.frontend.torch.converters.nn.layers import linear
from tensel.frontend.torch.site import Converter, Site
from tensel.relax import Expr, op

# The `mask_type` of a key padding mask, which has one row for each sequence.
_KEY_PADDING_MASK = 1


def _multi_head(site: Site, query: Expr, key: Expr, value: Expr, *args: Any) -> list[Expr]:
    """Multi-head attention. The mask hides the positions where it is not zero."""
    width, heads, weight, bias, out_weight, out_bias, mask, _, averages, mask_type = args

    def projected(x: Expr, which: int) -> Expr:
        ends = [which * width], [(which + 1) * width]
        own = (site.emit(op.strided_slice(each, [0], *ends)) for each in (weight, bias))
        return split_heads(site, linear(site, x, *own), heads)

    queries, keys, values = map(projected, (query, key, value), range(3))
    logits = op.matmul(queries, op.permute_dims(keys, [0, 1, 3, 2]))
    scores = op.multiply(logits, site.wide((width // heads) ** -0.5))
    if mask is not None:
        is_hidden = site.operand(mask, "bool")
        if mask_type == _KEY_PADDING_MASK and len(shape_of(mask)) == 2:
            is_hidden = op.expand_dims(is_hidden, [1, 2])
        scores = op.add(scores, op.where(is_hidden, site.wide(-math.inf), site.wide(0)))
    probabilities = op.nn.softmax(scores)
    result = linear(site, merge_heads(site, op.matmul(probabilities, values)), out_weight, out_bias)
    return [result, op.mean(probabilities, [1]) if averages else probabilities]


def _encoder_layer(site: Site, x: Expr, *args: Any) -> Expr:
    attention = args[:6]
    uses_gelu, norm_first, eps = args[6:9]
    weights = list(map(site.wide, args[9:17]))
    mask, mask_type = args[17:]

    def attend(x: Expr) -> Expr:
        return _multi_head(site, x, x, x, *attention, mask, False, False, mask_type)[0]

    def feed(x: Expr) -> Expr:
        activation = op.nn.gelu if uses_gelu else op.nn.relu
        return linear(site, activation(linear(site, x, *weights[4:6])), *weights[6:])

    x = site.wide(x)
    for block, (gamma, beta) in (attend, weights[:2]), (feed, weights[2:4]):
        if norm_first:
            x = op.add(x, block(site.emit(op.nn.layer_norm(x, gamma, beta, [-1], eps))))
        else:
            x = op.nn.layer_norm(op.add(x, block(x)), gamma, beta, [-1], eps)
        x = site.emit(x)
    return x


CONVERTERS: dict[str, Converter] = {
    "_native_multi_head_attention": _multi_head,
    "_transformer_encoder_layer_fwd": _encoder_layer,
}

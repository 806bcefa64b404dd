"""Computes 3 by 3 convolutions by Winograd's algorithm, where that is faster."""

from __future__ import annotations

import math

import numpy as np

from tensel import relax
from tensel.optimize.machine_pass import MachinePass, MachineRewriter
from tensel.relax.dpl import is_op, wildcard
from tensel.relax.dpl.match import Match
from tensel.relax.dpl.rules import rule
from tensel.relax.expr import static_shape
from tensel.relax.op.internal.filter_importance import FilterImportance
from tensel.relax.op.internal.winograd import PackFilters, WinogradConvolution, pack_filters
from tensel.relax.struct_info import dims_of
from tensel.tir.expr import IntImm, PrimExpr

# Transforming the filters takes about as long as convolving 500 pixels directly.
_LEAST_PIXELS_TO_PACK = 2048
# For so many pairs of a channel and a filter, it takes only tens of microseconds.
_CHEAP_TO_PACK = 64 * 64

_x, _weights = wildcard(), wildcard().has_dtype("float32")
_convolution = is_op("relax.nn.conv2d")(_x, _weights).has_attr(
    {"strides": (1, 1), "dilation": (1, 1), "groups": 1, "out_dtype": ""}
)


class _Replacer(MachineRewriter):
    @rule(_convolution)
    def _winograd(self, call: relax.Call, match: Match) -> relax.Expr | None:
        conv, x, weights = match.operator(_convolution), match[_x], match[_weights]
        shape, dims = static_shape(dims_of(weights.struct_info) or ()), dims_of(call.struct_info)
        if not conv.is_channels_last or dims is None or not shape or shape[:2] != (3, 3):
            return None
        *_, channels, filters = shape
        pixels = None if (sizes := static_shape(dims[1:3])) is None else math.prod(sizes)
        if not self.machine.prefers_winograd(channels, filters, pixels):
            return None
        layout = self.machine.panel_layout("float32", "float32", "float32", filters)
        assert layout is not None
        if isinstance(weights, relax.Constant):
            if np.isnan(importance := FilterImportance().evaluate(weights.array)).any():
                return None
            packed: relax.Expr = relax.Constant(
                pack_filters(weights.array, importance, layout.width)
            )
        elif _repays_packing(channels * filters, dims[0], pixels):
            packed = PackFilters(layout.width).call(weights, FilterImportance().call(weights))
        else:
            return None
        return WinogradConvolution(conv.padding, filters).call(x, packed)


def _repays_packing(pairs: int, batch: PrimExpr, pixels: int | None) -> bool:
    """Whether the images are worth transforming the filters for, in each call."""
    if pixels is None:
        return pairs <= _CHEAP_TO_PACK
    return pixels * (batch.value if isinstance(batch, IntImm) else 1) >= _LEAST_PIXELS_TO_PACK


class UseWinograd(MachinePass):
    """Applies to channels-last convolutions with float32 weights and a stride of 1.

    y = R.nn.conv2d(x, w)       ->      y = R.winograd_convolution(x, taps and planes of w)
    """

    rewriter = _Replacer

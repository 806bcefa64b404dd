"""Computes 3 by 3 convolutions by Winograd's algorithm, where that is faster."""

from __future__ import annotations

import math

import numpy as np

from tensel import relax
from tensel.optimize.machine_pass import MachinePass, MachineRewriter
from tensel.relax.dpl import is_const, is_op, wildcard
from tensel.relax.dpl.match import Match
from tensel.relax.dpl.rules import rule
from tensel.relax.expr import static_shape
from tensel.relax.op.internal.winograd import WinogradConvolution, pack_filters
from tensel.relax.struct_info import dims_of

# With weights below this, the transforms overflow only where a pixel's sum of squares does too.
_MAX_WEIGHT = 1e9
# A filter ignores an input channel or a filter tap if its weights there are below this share of
# what their sizes elsewhere predict. In ResNet-50 the least share is 0.026.
_IGNORED_SHARE = 1e-3
# Trained networks have dead filters and channels, with this share of the largest norm or less.
_DEAD_SHARE = 1e-5


def _ignores_some_input(weights: np.ndarray) -> bool:
    """Whether a filter gives next to no weight to one input channel, or to one of its nine taps.

    Huge values there leave that filter's output small. The run-time guard weighs pixels by all
    filters, so it would take the output to be large, and allow rounding errors that swamp it.
    """
    squares = np.square(weights, dtype=np.float64).reshape(9, *weights.shape[2:])
    for energies in squares.sum(0), squares.sum(1):  # By channel and filter; by tap and filter.
        rows, columns = energies.sum(1, keepdims=True), energies.sum(0, keepdims=True)
        is_live = (rows > _DEAD_SHARE**2 * rows.max()) & (columns > _DEAD_SHARE**2 * columns.max())
        if (is_live & (energies * energies.sum() < _IGNORED_SHARE**2 * rows * columns)).any():
            return True
    taps = squares.sum((1, 2))
    return bool(taps.min() < _IGNORED_SHARE**2 * taps.max())


_x = wildcard()
_weights = is_const().has_dtype("float32").satisfies(lambda w: w.array.shape[:2] == (3, 3))
_convolution = is_op("relax.nn.conv2d")(_x, _weights).has_attr(
    {"strides": (1, 1), "dilation": (1, 1), "groups": 1, "out_dtype": ""}
)


class _Replacer(MachineRewriter):
    def _is_faster(self, call: relax.Call, weights: np.ndarray) -> bool:
        if (dims := dims_of(call.struct_info)) is None:
            return False
        pixels = None if (sizes := static_shape(dims[1:3])) is None else math.prod(sizes)
        return self.machine.prefers_winograd(weights.shape[2], weights.shape[3], pixels)

    @rule(_convolution)
    def _winograd(self, call: relax.Call, match: Match) -> relax.Expr | None:
        conv, x, weights = match.operator(_convolution), match[_x], match.array(_weights)
        if not conv.is_channels_last or not self._is_faster(call, weights):
            return None
        if not (abs(weights) < _MAX_WEIGHT).all() or _ignores_some_input(weights):
            return None
        filters = weights.shape[3]
        layout = self.machine.panel_layout("float32", "float32", "float32", filters)
        assert layout is not None
        packed = relax.Constant(pack_filters(weights, layout.width))
        return WinogradConvolution(conv.padding, filters).call(x, packed)


class UseWinograd(MachinePass):
    """Applies to channels-last convolutions with constant float32 weights and a stride of 1.

    y = R.nn.conv2d(x, w)       ->      y = R.winograd_convolution(x, taps and planes of w)
    """

    rewriter = _Replacer

"""Computes transposed convolutions as ordinary ones whose channels are then spread over pixels."""

from __future__ import annotations

import numpy as np

from tensel import relax
from tensel.relax import op
from tensel.relax.dpl import is_const, wildcard
from tensel.relax.dpl.constructors import is_operator
from tensel.relax.dpl.match import Match
from tensel.relax.dpl.rules import PatternRewriter, rule
from tensel.relax.op.nn.convolution import Transposed
from tensel.relax.rewriting.rewriter import RewritePass
from tensel.relax.struct_info import dims_of

_x, _weights = wildcard(), is_const()
_transposed = is_operator(Transposed)(_x, _weights)


def _by_phase(weights: np.ndarray, strides: tuple[int, ...], groups: int) -> np.ndarray:
    """The filters of the ordinary convolution, whose outputs are (groups, phases..., channels)."""
    *kernel, inputs, outputs = weights.shape
    rank = len(strides)
    split = [size for k, s in zip(kernel, strides, strict=True) for size in (k // s, s)]
    taps, phases = range(0, 2 * rank, 2), range(1, 2 * rank, 2)
    grouped = weights.reshape(*split, groups, inputs // groups, outputs)
    moved = grouped.transpose(*taps, -2, -3, *phases, -1)
    return np.flip(moved, tuple(range(rank))).reshape(*moved.shape[: rank + 1], -1)


class _Expander(PatternRewriter):
    @rule(_transposed)
    def _expand(self, call: relax.Call, match: Match) -> relax.Expr | None:
        conv, weights = match.operator(_transposed), match.array(_weights)
        rank, slides, result = conv.rank, conv.slides(), dims_of(call.struct_info)
        if not conv.is_channels_last or result is None or not weights.size:
            return None
        axes = list(zip(slides, weights.shape, conv.output_padding, strict=False))
        if any(s.dilation > 1 or k % s.stride or extra > s.after for s, k, extra in axes):
            return None
        # The whole windows that are cropped are not computed.
        before = [k // s.stride - 1 - s.before // s.stride for s, k, _ in axes]
        after = [k // s.stride - 1 - (s.after - extra) // s.stride for s, k, extra in axes]
        # The padding is multiplied by the weights, which must give 0.
        if min(before + after) < 0 or not np.isfinite(weights).all():
            return None
        convolve = (op.nn.conv1d, op.nn.conv2d, op.nn.conv3d)[rank - 1]
        layouts = conv.data_layout, conv.kernel_layout, conv.out_layout, conv.out_dtype or None
        filters = relax.Constant(_by_phase(weights, conv.strides, conv.groups))
        y = self.builder_.emit(
            convolve(match[_x], filters, 1, before + after, 1, conv.groups, *layouts)
        )
        batch, *sizes, _ = dims_of(y.struct_info) or ()
        split = op.reshape(y, [batch, *sizes, conv.groups, *conv.strides, weights.shape[-1]])
        order = [axis for each in range(1, rank + 1) for axis in (each, rank + 1 + each)]
        grown = [size * stride for size, stride in zip(sizes, conv.strides, strict=True)]
        whole = op.reshape(
            op.permute_dims(split, [0, *order, rank + 1, -1]), [batch, *grown, result[-1]]
        )
        starts = [slide.before % slide.stride for slide in slides]
        if not any(starts) and not any((s.after - extra) % s.stride for s, _, extra in axes):
            return whole
        ends = [start + size for start, size in zip(starts, result[1:-1], strict=True)]
        return op.strided_slice(whole, range(1, rank + 1), starts, ends, assume_inbound=True)


class ExpandTransposed(RewritePass):
    """Applies where the stride divides the filter. All phases of the stride are then one matmul.

    y = R.nn.conv1d_transpose(x, w, strides=2)  ->  both = R.nn.conv1d(x, even and odd taps of w)
                                                    y = R.reshape(both, (n, 2 * length, channels))
    """

    rewriter = _Expander

"""Converts convolutions, and the operators between them, to the channels-last layout (NHWC).

In that layout a convolution is a matmul whose rows are pixels, and other operators vectorise along
the channels. Each converted operator is followed by a transpose back to channels-first. The next
converted operator reads that transpose's operand, so only the transposes at the edges of the
network survive dead code elimination.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensel import relax, tir
from tensel.ir import dtype as dtypes
from tensel.ir.module import IRModule
from tensel.ir.traversal import find_all
from tensel.relax import op
from tensel.relax.analysis.variables import used_vars
from tensel.relax.dpl import is_tuple_get_item, wildcard
from tensel.relax.dpl.constructors import is_operator
from tensel.relax.dpl.match import Match
from tensel.relax.dpl.pattern import are_equal_dims
from tensel.relax.dpl.rules import PatternRewriter, rule
from tensel.relax.expr import static_shape
from tensel.relax.op.definition import operator_of
from tensel.relax.op.elementwise import Elementwise
from tensel.relax.op.grad.pools import PoolBackward
from tensel.relax.op.linalg.matmuls import Matmul
from tensel.relax.op.math.quantization import Affine
from tensel.relax.op.math.reductions import Reduction
from tensel.relax.op.movement.manipulate import Concat, PermuteDims
from tensel.relax.op.movement.slices import StridedSlice
from tensel.relax.op.movement.stack_and_repeat import CollapseSumTo, Flip
from tensel.relax.op.movement.views import View
from tensel.relax.op.nn.channel_norms import BatchNorm, InstanceNorm
from tensel.relax.op.nn.convolution import Convolution, Transposed
from tensel.relax.op.nn.local_response_norm import LocalResponseNorm
from tensel.relax.op.nn.padding import Pad
from tensel.relax.op.nn.sliding_windows import Spatial, spatial_letters
from tensel.relax.op.nn.standardization import Standardizing
from tensel.relax.op.shape_rules import normalize_axes
from tensel.relax.op.vision.resampling import Resample
from tensel.relax.rewriting.rewriter import RewritePass, dtype_of, rank_of
from tensel.relax.struct_info import dims_of

# The most terms of an output for which a convolution may stay channels-first.
_SHALLOW, _SHALLOW_WIDE, _SHALLOW_DEPTHWISE, _SHALLOW_POINTWISE = 15, 25, 32, 128
_MANY_CHANNELS, _MANY_PIXELS = 16, 1024

_x, _weights = wildcard(), wildcard()
_convolution = is_operator(Convolution)(_x, _weights)
_elementwise = is_operator(Elementwise)(varg_default_wildcard=True)

_tuple = wildcard().satisfies(lambda operand: isinstance(operand, relax.Tuple))
_concat = is_operator(Concat)(_tuple)
_slice = is_operator(StridedSlice)(_x, _tuple, varg_default_wildcard=True)

_batch_norm = is_operator(BatchNorm)(_x, varg_default_wildcard=True)
_collapse = is_operator(CollapseSumTo)(_x, wildcard())
_from_channels_last = is_operator(PermuteDims)(_x.satisfies(lambda x: rank_of(x) >= 0))

# A channel shuffle, as in ShuffleNet: split the channels into groups, transpose, and merge again.
_split_channels = is_operator(View)(_x, varg_default_wildcard=True)
_transpose_groups = is_operator(PermuteDims)(_split_channels)
_shuffle = is_operator(View)(_transpose_groups, varg_default_wildcard=True)

# The operators that work in either layout once their attributes are changed.
_with_axis_attributes = is_operator(
    Reduction, Flip, LocalResponseNorm, Affine, Resample, Pad, InstanceNorm, Spatial, Standardizing
)(_x, varg_default_wildcard=True)


def _to_channels_last(rank: int) -> list[int]:
    """The permutation from channels-first to channels-last."""
    return [0, *range(2, rank), 1]


def _to_channels_first(rank: int) -> list[int]:
    return [0, rank - 1, *range(1, rank - 1)]


def _new_axes(axes: Sequence[int], rank: int) -> tuple[int, ...]:
    """The positions in channels-last of these channels-first axes."""
    return tuple(map(_to_channels_last(rank).index, normalize_axes(axes, rank)))


def _have_known_ranks(operands: Sequence[relax.Expr]) -> bool:
    tensors = (x for x in operands if isinstance(x.struct_info, relax.TensorStructInfo))
    return all(rank_of(x) >= 0 for x in tensors)


def _new_attributes(call: relax.Call, rank: int) -> dict[str, Any] | None:
    """The attributes to change for a channels-last first operand, or None if none would do."""
    match operator := operator_of(call):
        case Reduction(axis=tuple() as axes, keepdims=keepdims) if keepdims or rank_of(call) <= 2:
            axes = _new_axes(axes, rank)
            if keepdims or set(axes).issuperset(range(1, rank - 1)):
                return {"axis": axes}
        case Flip(axis=int() as axis) | LocalResponseNorm(axis=axis):
            return {"axis": _new_axes([axis], rank)[0]}
        case Affine(block_size=0) if all(rank_of(each) == 0 for each in call.args[1:]):
            return {}
        case Affine(block_size=0, axis=axis) if -rank <= axis < rank:
            return {"axis": _new_axes([axis], rank)[0]}
        case Resample():
            return {"axes": _new_axes(operator.axes, rank)}
        case Pad(pad_width=widths):
            order = _to_channels_last(rank)
            return {"pad_width": tuple(widths[2 * axis + end] for axis in order for end in (0, 1))}
        case Standardizing(axes=axes):
            return {"axes": _new_axes(axes, rank)}
        case InstanceNorm():
            (channel_axis,) = _new_axes([operator.channel_axis], rank)
            return {"channel_axis": channel_axis, "axes": _new_axes(operator.axes, rank)}
        case Spatial() if not isinstance(operator, Convolution):
            space = spatial_letters(operator.rank)
            names = [name for name in vars(operator) if name.endswith("layout")]
            if {getattr(operator, name) for name in names} == {f"NC{space}"}:
                return dict.fromkeys(names, f"N{space}C")
    return None


def _leading_to_convolutions(module: IRModule) -> set[relax.Var]:
    """The variables from which a convolution's input is computed with no matmul in between."""
    found: set[relax.Var] = set()
    for binding in reversed(find_all(list(module.functions.values()), relax.VarBinding)):
        operator = operator_of(binding.value)
        is_between = binding.var in found and not isinstance(operator, Matmul)
        if is_between or isinstance(operator, Convolution):
            found.update(used_vars(binding.value))
    return found


def _is_shallow(conv: Convolution, x: relax.Expr, weights: relax.Expr) -> bool:
    """Whether each output has so few terms that a transpose would cost more than they do."""
    shape = static_shape(dims_of(weights.struct_info) or ())
    if not shape or not conv.is_channels_first or isinstance(conv, Transposed):
        return False
    # Threads share the channels of a channels-first depthwise convolution, so it needs many.
    is_depthwise = shape[1] == 1 and conv.groups >= _MANY_CHANNELS
    image = static_shape((dims_of(x.struct_info) or ())[2:])
    is_pointwise = math.prod(shape[2:]) == math.prod(conv.strides) == 1
    is_large = not image or math.prod(image) >= _MANY_PIXELS
    # Its patches are copied first, which few filters do not repay.
    dense = _SHALLOW_WIDE if shape[0] >= _MANY_CHANNELS else _SHALLOW
    dense = _SHALLOW_POINTWISE if is_pointwise and is_large else dense
    most = _SHALLOW_DEPTHWISE if is_depthwise else dense if conv.groups == 1 else 0
    return math.prod(shape[1:]) <= most


class _Converter(PatternRewriter):
    """Convolutions change layout if that pays. Other operators do if an operand already has."""

    def __init__(self, mod: IRModule) -> None:
        super().__init__(mod)
        # Each transpose back to channels-first that this pass has made, with its operand.
        self._transposes: dict[relax.Expr, relax.Expr] = {}
        self._convolved = _leading_to_convolutions(mod)
        self._is_convolved = True

    def visit_var_binding_(self, binding: relax.VarBinding) -> None:
        self._is_convolved = binding.var in self._convolved
        super().visit_var_binding_(binding)

    @rule(_convolution)
    def _convert_convolution(self, call: relax.Call, match: Match) -> relax.Expr | None:
        conv, x, weights = match.operator(_convolution), match[_x], match[_weights]
        space = spatial_letters(conv.rank)
        data_layout, kernel_layout = f"N{space}C", f"{space}IO"
        if conv.data_layout != f"NC{space}" or conv.out_layout != f"NC{space}":
            return None
        if sorted(conv.kernel_layout) != sorted(kernel_layout) or rank_of(weights) < 0:
            return None
        is_alone = self._converted(x) is None and not self._is_convolved
        if is_alone and _is_shallow(conv, x, weights) and not self._is_quantized(conv, x):
            return None
        x = self._converted(x) or op.permute_dims(x, _to_channels_last(conv.rank + 2))
        weights = op.permute_dims(weights, list(map(conv.kernel_layout.index, kernel_layout)))
        conv = dataclasses.replace(
            conv, data_layout=data_layout, kernel_layout=kernel_layout, out_layout=data_layout
        )
        return self._transposed_back(conv.call(x, weights), call)

    def _is_quantized(self, conv: Convolution, x: relax.Expr) -> bool:
        """Whether it may run on integer dot products, which need the channels last."""
        is_decoded = isinstance(operator_of(self.source_of(x)), Affine)
        return conv.groups == 1 and (is_decoded or not dtypes.is_float(dtype_of(x)))

    @rule(_elementwise)
    def _convert_elementwise(self, call: relax.Call, match: Match) -> relax.Expr | None:
        if (operands := self._convert_operands(call.args, rank_of(call))) is None:
            return None
        return self._transposed_back(match.operator(_elementwise).call(*operands), call)

    @rule(_concat)
    def _convert_concat(self, call: relax.Call, match: Match) -> relax.Expr | None:
        axis, rank = match.operator(_concat).axis, rank_of(call)
        if axis is None or (operands := self._convert_operands(match[_tuple].fields, rank)) is None:
            return None
        return self._transposed_back(op.concat(operands, *_new_axes([axis], rank)), call)

    @rule(_slice)
    def _convert_slice(self, call: relax.Call, match: Match) -> relax.Expr | None:
        x, fields = self._converted(match[_x]), match[_tuple].fields
        if x is None or not all(isinstance(each, relax.PrimValue) for each in fields):
            return None
        if (axes := static_shape(each.value for each in fields)) is None:
            return None
        new_axes = relax.Tuple(map(relax.PrimValue, _new_axes(axes, rank_of(x))))
        return self._transposed_back(match.operator(_slice).call(x, new_axes, *call.args[2:]), call)

    @rule(_with_axis_attributes)
    def _convert_attributes(self, call: relax.Call, match: Match) -> relax.Expr | None:
        operator, rank = match.operator(_with_axis_attributes), rank_of(match[_x])
        # The backward operators take a second image.
        images = call.args if isinstance(operator, PoolBackward | Standardizing) else call.args[:1]
        if (converted := self._convert_operands(images, rank)) is None:
            return None
        if not _have_known_ranks(call.args) or (attributes := _new_attributes(call, rank)) is None:
            return None
        operator = dataclasses.replace(operator, **attributes)
        return self._transposed_back(operator.call(*converted, *call.args[len(images) :]), call)

    @rule(is_tuple_get_item(_batch_norm))
    def _convert_batch_norm(self, item: relax.TupleGetItem, match: Match) -> relax.Expr | None:
        """Each of its results gets a call of its own, and a later pass merges them again."""
        norm, call = match.operator(_batch_norm), match[_batch_norm]
        if (x := self._converted(match[_x])) is None:
            return None
        moved = dataclasses.replace(norm, axis=_new_axes([norm.axis], rank_of(x))[0])
        result = relax.TupleGetItem(
            moved.call(x, *call.args[1:]).replace(span=call.span), item.index
        )
        return result if item.index else self._transposed_back(result, item)

    @rule(_collapse)
    def _convert_collapse(self, call: relax.Call, match: Match) -> relax.Expr | None:
        x, dims = self._converted(match[_x]), dims_of(call.struct_info)
        if x is None or dims is None or len(dims) != rank_of(x):
            return None
        shape = [dims[axis] for axis in _to_channels_last(len(dims))]
        return self._transposed_back(op.collapse_sum_to(x, shape), call)

    @rule(_from_channels_last)
    def _note_transpose(self, call: relax.Call, match: Match) -> None:
        """The gradient of a convolution is channels-last from the start, and so is what follows."""
        x = match[_x]
        order = match.operator(_from_channels_last).order(rank := rank_of(x))
        if rank > 2 and order == _to_channels_first(rank) and self._is_channels_last(x):
            self._transposes[call] = x

    def _is_channels_last(self, x: relax.Expr) -> bool:
        """Whether `x` is the result of a channels-last convolution, or a part of one.

        Where there are convolutions, a parameter counts too, such as an image that a forward pass
        has saved.
        """
        source = self.source_of(x)
        if isinstance(source, relax.Var):
            return bool(self._convolved) and rank_of(x) > 3
        if isinstance(source, relax.Call) and isinstance(operator_of(source), StridedSlice):
            source = self.source_of(source.args[0])
        operator = operator_of(source)
        return isinstance(operator, Convolution) and operator.is_channels_last

    @rule(_shuffle)
    def _shuffle_as_gather(self, call: relax.Call, match: Match) -> relax.Expr | None:
        """In channels-last, a channel shuffle is one `take` along the last axis."""
        tensors = match[_x], match[_split_channels], call
        before, split, after = (dims_of(each.struct_info) for each in tensors)
        if (x := self._converted(match[_x])) is None or not (before and split and after):
            return None
        # The channel axis must have become the axes `1:end`, and only those may be transposed.
        end = len(split) - len(before) + 2
        order = match.operator(_transpose_groups).order(len(split))
        groups = static_shape(split[1:end])
        other_axes = [0, *range(end, len(split))]
        if end < 3 or groups is None or any(order[axis] != axis for axis in other_axes):
            return None
        merged = split[0], tir.const(math.prod(groups), "int64"), *split[end:]
        if not are_equal_dims(merged, before) or not are_equal_dims(merged, after):
            return None
        channels = np.arange(math.prod(groups), dtype=np.int32).reshape(groups)
        shuffled = channels.transpose([axis - 1 for axis in order[1:end]]).ravel()
        return self._transposed_back(op.take(x, relax.Constant(shuffled), -1, "clip"), call)

    def _converted(self, expr: relax.Expr) -> relax.Expr | None:
        """The channels-last form of `expr`, if this pass has already computed one."""
        return self._transposes.get(self.source_of(expr))

    def _convert_operands(
        self, operands: Sequence[relax.Expr], rank: int
    ) -> list[relax.Expr] | None:
        """Operands that broadcast to `rank`, in channels-last. None unless one is so already."""
        first = next((each for each in operands if self._converted(each) is not None), None)
        if first is None or rank_of(first) != rank or not _have_known_ranks(operands):
            return None

        def convert(x: relax.Expr) -> relax.Expr:
            if not isinstance(x.struct_info, relax.TensorStructInfo) or rank_of(x) == 0:
                return x
            if rank_of(x) < rank:
                x = op.expand_dims(x, range(rank - rank_of(x)))
            return self._converted(x) or op.permute_dims(x, _to_channels_last(rank))

        return list(map(convert, operands))

    def _transposed_back(self, converted: relax.Expr, original: relax.Expr) -> relax.Expr:
        """Emits the channels-last call, and returns its result in the layout of `original`."""
        result, rank = self.builder_.emit(converted.replace(span=original.span)), rank_of(original)
        if rank_of(result) <= 2:  # With no spatial axis left, the two layouts are the same.
            return result
        transpose = op.permute_dims(result, _to_channels_first(rank))
        normalized = self.builder_.normalize(transpose.replace(span=original.span))
        self._transposes[normalized] = result
        return normalized


class ChannelsLast(RewritePass):
    """Converts each convolution, then each operator after one that works in either layout.

    a = R.nn.conv2d(x, w)               a = R.nn.conv2d(permute(x), permute(w), "NHWC", "HWIO")
    y = R.nn.relu(a)            ->      y = permute(R.nn.relu(a))
    """

    rewriter = _Converter

"""Algebraic rewrites that hold for every input, NaN and the infinities included."""

from __future__ import annotations

import numpy as np

from tensel import relax, tir
from tensel.ir import dtype as dtypes
from tensel.relax import op
from tensel.relax.dpl import DFPattern, is_const, is_op, is_tuple_get_item, wildcard
from tensel.relax.dpl.constructors import is_operator
from tensel.relax.dpl.match import Match
from tensel.relax.dpl.rules import PatternRewriter, rule
from tensel.relax.lattice import is_base_of
from tensel.relax.op.definition import definition_of
from tensel.relax.op.elementwise import Elementwise
from tensel.relax.op.image import Resize2D
from tensel.relax.op.movement.views import View
from tensel.relax.op.shape_rules import ShapeRules
from tensel.relax.op.vision.resampling import Resample
from tensel.relax.rewriting.rewriter import RewritePass, dtype_of, rank_of
from tensel.relax.struct_info import Dims, dims_of
from tensel.tir.expr import is_constant
from tensel.tir.op import product


def _is_number(*numbers: int) -> DFPattern:
    """A pattern for a constant of one element that equals one of `numbers`."""
    return is_const().satisfies(lambda c: c.array.size == 1 and c.array.item() in numbers)


def _has_finite_reciprocal(constant: relax.Constant) -> bool:
    array = constant.array
    return array.dtype == np.float32 and array.size == 1 and 1e-9 < abs(array.item()) < 1e9


def _can_replace(operand: relax.Expr, call: relax.Call) -> bool:
    """Whether the operand is known to have the call's shape and dtype."""
    info = call.struct_info
    is_known = dtype_of(call) and dims_of(info) is not None
    return bool(is_known) and is_base_of(info, operand.struct_info)


def _plainly_broadcasts(operand: relax.Expr, dims: Dims) -> bool:
    """Whether each of the operand's dimensions is the constant 1, or provably that of `dims`."""
    if (own := dims_of(operand.struct_info)) is None or len(own) > len(dims):
        return False
    pairs = zip(reversed(own), reversed(dims), strict=False)
    return all(is_constant(a, 1) or ShapeRules().same(a, b) for a, b in pairs)


_x = wildcard()
_broadcast = is_op("relax.broadcast_to")(_x, wildcard())
_exponent = _is_number(2, 3)
_divisor = is_const().satisfies(_has_finite_reciprocal)
_inner_transpose = is_op("relax.permute_dims")(_x)
_inner_view = is_operator(View)(_x, varg_default_wildcard=True)
_split = is_op("relax.split")(_x)
_resize = is_operator(Resample, Resize2D)(_x, varg_default_wildcard=True)
_FACTORS = 1, 2, 4, 8, 3, 16


class _Simplifier(PatternRewriter):
    @rule(is_operator(View)(_inner_view, varg_default_wildcard=True))
    def _view_of_a_view(self, call: relax.Call, match: Match) -> relax.Expr | None:
        """The inner view is dropped only if it is certain to keep the number of elements."""
        x = match[_x]
        before, between, after = (dims_of(e.struct_info) for e in (x, match[_inner_view], call))
        if before is None or between is None or after is None:
            return None
        if not ShapeRules().same(product(before), product(between)):
            return None
        return x if _can_replace(x, call) else op.reshape(x, relax.ShapeExpr(after))

    @rule(
        is_operator(View)(_x, varg_default_wildcard=True)
        | is_op("relax.astype")(_x)
        | is_op("relax.broadcast_to")(_x, wildcard())
        | _x * _is_number(1)
        | _x / _is_number(1)
        | is_op("relax.power")(_x, _is_number(1))
    )
    def _identity(self, call: relax.Call, match: Match) -> relax.Expr | None:
        return match[_x] if _can_replace(match[_x], call) else None

    @rule(is_operator(Elementwise)(varg_default_wildcard=True))
    def _broadcast_last(self, call: relax.Call, match: Match) -> relax.Expr | None:
        """Computes each distinct element once. A mask then stays as small as it was made."""
        operands = list(map(self._before_broadcast, call.args))
        if operands == list(call.args) or (dims := dims_of(call.struct_info)) is None:
            return None
        tensors = (x for x in call.args if isinstance(x.struct_info, relax.TensorStructInfo))
        if not all(_plainly_broadcasts(each, dims) for each in tensors):
            return None
        small = self.builder_.normalize(definition_of(call).call(*operands).replace(span=call.span))
        return small if _can_replace(small, call) else op.broadcast_to(small, relax.ShapeExpr(dims))

    @rule(is_op("relax.fused_attention")(varg_default_wildcard=True))
    def _attention_broadcasts_itself(self, call: relax.Call, match: Match) -> relax.Expr | None:
        *factors, extras = call.args
        result, key = dims_of(call.struct_info), dims_of(factors[1].struct_info)
        if not isinstance(extras, relax.Tuple) or not result or not key:
            return None
        scores = *result[:-1], key[-1]
        small = [
            self._before_broadcast(each) if _plainly_broadcasts(each, scores) else each
            for each in extras.fields
        ]
        if small == list(extras.fields):
            return None
        return call.replace(args=[*factors, relax.Tuple(small)])

    def _before_broadcast(self, expr: relax.Expr) -> relax.Expr:
        """The operand of a `broadcast_to` that cannot fail, or else `expr` itself."""
        if (match := self.match(_broadcast, expr)) is None:
            return expr
        x, dims = match[_x], dims_of(expr.struct_info)
        return x if dims is not None and _plainly_broadcasts(x, dims) else expr

    @rule(is_op("relax.power")(_x, _exponent))
    def _small_power(self, call: relax.Call, match: Match) -> relax.Expr | None:
        if not _can_replace(x := match[_x], call):
            return None
        if match.array(_exponent).item() == 2:
            return op.multiply(x, x)
        # A cube of 16-bit floats stays, because the square on the way would be rounded.
        return None if dtypes.is_half(dtype_of(x)) else op.multiply(op.multiply(x, x), x)

    @rule((is_op("relax.erf") | is_op("relax.tanh"))(_x / _divisor))
    def _division_in_gelu(self, call: relax.Call, match: Match) -> relax.Expr:
        """erf and tanh never magnify a relative error, so the reciprocal costs one rounding."""
        reciprocal = relax.Constant(1 / match.array(_divisor))
        return call.replace(args=[op.multiply(match[_x], reciprocal)])

    @rule(is_op("relax.permute_dims")(_inner_transpose | _x))
    def _transposes(self, call: relax.Call, match: Match) -> relax.Expr | None:
        x: relax.Expr = match[_x]
        if (rank := rank_of(x)) < 0:
            return None
        order = definition_of(call).order(rank)  # type: ignore[attr-defined]
        if is_nested := _inner_transpose in match:
            order = [match.operator(_inner_transpose).order(rank)[axis] for axis in order]
        if order == sorted(order):
            return x
        return op.permute_dims(x, order) if is_nested else None

    @rule(_resize)
    def _enlarging_as_repeat(self, call: relax.Call, match: Match) -> relax.Expr | None:
        """A resize looks up each position in a table, where a repeat only divides."""
        resize, x, scales = match.operator(_resize), match[_x], call.args[2:3]
        if isinstance(resize, Resize2D):
            if rank_of(x) != 4 or dtype_of(x) != dtype_of(call):  # A blocked layout has more axes.
                return None
            resize = resize.as_resample()
        before, after = dims_of(x.struct_info), dims_of(call.struct_info)
        if not resize.repeats_elements or before is None or after is None:
            return None
        rules = ShapeRules()
        result: relax.Expr = x
        for position, axis in enumerate(resize.axes):
            factors = (k for k in _FACTORS if rules.same(before[axis] * k, after[axis]))
            if (factor := next(factors, None)) is None:
                return None
            if not all(
                isinstance(s, relax.Constant) and s.array[position] == factor for s in scales
            ):
                return None
            result = op.repeat(result, factor, axis) if factor > 1 else result
        return result

    @rule(is_tuple_get_item(_split))
    def _part_of_a_split(self, item: relax.TupleGetItem, match: Match) -> relax.Expr | None:
        """A slice, unlike a split, can fuse into the kernel that reads it."""
        split, dims = match.operator(_split), dims_of(match[_x].struct_info)
        if dims is None or not isinstance(size := dims[split.axis], tir.IntImm):
            return None
        begin, end = split.ranges(size.value)[item.index]
        return op.strided_slice(match[_x], [split.axis], [begin], [min(end, size.value)])


class SimplifyAlgebra(RewritePass):
    """Removes identity operators, composes views and transposes, and expands small powers.

    A broadcast moves behind the elementwise operators that read it.

    a = R.astype(x, x.dtype)
    y = R.power(a, R.const(2.0))            ->      y = R.multiply(x, x)
    """

    rewriter = _Simplifier

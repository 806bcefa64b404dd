"""Moves a reshape from after a matmul to before it, so later operators fuse as the epilogue."""

from __future__ import annotations

from tensel import relax
from tensel.ir.structural import structural_equal
from tensel.relax import op
from tensel.relax.dpl import is_op, wildcard
from tensel.relax.dpl.constructors import is_operator
from tensel.relax.dpl.match import Match
from tensel.relax.dpl.rules import PatternRewriter, rule
from tensel.relax.op.elementwise import Elementwise
from tensel.relax.op.movement.views import View
from tensel.relax.op.shape_rules import ShapeRules
from tensel.relax.rewriting.rewriter import RewritePass, rank_of
from tensel.relax.struct_info import Dims, dims_of
from tensel.tir.op import product

# The most elementwise operators that may lie between the matmul and the reshape.
_MAX_BETWEEN = 4

_x, _matrix = wildcard(), wildcard().satisfies(lambda weights: rank_of(weights) == 2)
_matmul = is_op("relax.matmul")(_x, _matrix).used_at_most(1)
_elementwise = is_operator(Elementwise)(varg_default_wildcard=True).used_at_most(1)


class _Hoister(PatternRewriter):
    @rule(is_operator(View)(_x, varg_default_wildcard=True))
    def _reshape_of_leading_dims(self, call: relax.Call, match: Match) -> relax.Expr | None:
        before, after = dims_of(match[_x].struct_info), dims_of(call.struct_info)
        rules = ShapeRules()
        if not before or not after or not rules.same(before[-1], after[-1]):
            return None
        if not rules.same(product(before[:-1]), product(after[:-1])):
            return None
        return self._with_leading_dims(match[_x], after[:-1], _MAX_BETWEEN)

    def _with_leading_dims(
        self, expr: relax.Expr, leading_dims: Dims, steps_left: int
    ) -> relax.Call | None:
        """Recomputes `expr`, a matmul or its elementwise result, with other leading dimensions."""
        if match := self.match(_matmul, expr):
            if not (dims := dims_of(match[_x].struct_info)):
                return None
            reshaped = op.reshape(match[_x], relax.ShapeExpr([*leading_dims, dims[-1]]))
            matmul: relax.Call = match[_matmul]
            return matmul.replace(args=[reshaped, match[_matrix]])
        if not steps_left or not leading_dims or not (match := self.match(_elementwise, expr)):
            return None
        call: relax.Call = match[_elementwise]
        first, *others = call.args
        keeps_shape = structural_equal(dims_of(first.struct_info), dims_of(call.struct_info))
        if not keeps_shape or any(rank_of(each) > 1 for each in others):
            return None
        source = self._with_leading_dims(first, leading_dims, steps_left - 1)
        return source and call.replace(args=[source, *others])


class HoistReshapes(RewritePass):
    """Applies to a reshape that keeps the last axis, such as exporters put around ONNX's `Gemm`.

    a = R.add(R.matmul(x, w), bias)
    y = R.reshape(a, (n, m, 8))     ->      y = R.add(R.matmul(R.reshape(x, (n, m, 4)), w), bias)
    """

    rewriter = _Hoister

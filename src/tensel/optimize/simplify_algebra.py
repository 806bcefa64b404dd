"""Rewrites that hold for every input, NaN and the infinities included."""

from __future__ import annotations

from collections.abc import Callable

from tensel import relax
from tensel.ir.expr import Op
from tensel.optimize.rewriter import RewritePass, Rewriter
from tensel.relax import op
from tensel.relax.lattice import is_base_of
from tensel.relax.op.definition import OPERATORS, operator_of
from tensel.relax.op.manipulate import PermuteDims
from tensel.relax.op.views import View
from tensel.relax.struct_info import dims_of

Rule = Callable[[relax.Call, Rewriter], relax.Expr | None]


def _number(expr: relax.Expr) -> float | None:
    is_single = isinstance(expr, relax.Constant) and expr.array.size == 1
    return expr.array.item() if isinstance(expr, relax.Constant) and is_single else None


def _stands_for(operand: relax.Expr, call: relax.Call) -> bool:
    """Whether the operand is known to have the call's shape and dtype."""
    info = call.struct_info
    is_known = isinstance(info, relax.TensorStructInfo) and info.dtype and dims_of(info) is not None
    return bool(is_known) and is_base_of(info, operand.struct_info)


def _unchanged(call: relax.Call, rewriter: Rewriter) -> relax.Expr | None:
    """A view, a conversion or a broadcast to what the operand already is."""
    return call.args[0] if _stands_for(call.args[0], call) else None


def _by_one(call: relax.Call, rewriter: Rewriter) -> relax.Expr | None:
    return _unchanged(call, rewriter) if _number(call.args[1]) == 1 else None


def _small_power(call: relax.Call, rewriter: Rewriter) -> relax.Expr | None:
    x, exponent = call.args
    if _number(exponent) not in (1, 2, 3) or not _stands_for(x, call):
        return None
    return {1: x, 2: op.multiply(x, x), 3: op.multiply(op.multiply(x, x), x)}[
        int(_number(exponent) or 1)
    ]


def _permutation(call: relax.Call, rewriter: Rewriter) -> relax.Expr | None:
    x, outer = call.args[0], operator_of(call)
    assert isinstance(outer, PermuteDims)
    assert isinstance(x.struct_info, relax.TensorStructInfo)
    if (rank := x.struct_info.ndim) < 0:
        return None
    order, source = outer.order(rank), rewriter.source_of(x)
    if isinstance(source, relax.Call) and isinstance(inner := operator_of(source), PermuteDims):
        x, order = source.args[0], [inner.order(rank)[axis] for axis in order]
    if order == sorted(order):
        return x
    return None if x is call.args[0] else op.permute_dims(x, order)


_RULES: dict[str, Rule] = {
    **{name: _unchanged for name, kind in OPERATORS.items() if issubclass(kind, View)},
    "relax.astype": _unchanged,
    "relax.broadcast_to": _unchanged,
    "relax.multiply": _by_one,
    "relax.divide": _by_one,
    "relax.power": _small_power,
    "relax.permute_dims": _permutation,
}


class _Simplifier(Rewriter):
    def rewrite(self, value: relax.Expr) -> relax.Expr:
        if isinstance(value, relax.Call) and isinstance(value.op, Op) and value.op.name in _RULES:
            simpler = _RULES[value.op.name](value, self)
            return value if simpler is None else simpler
        return value


class SimplifyAlgebra(RewritePass):
    """Drops operators that change nothing, joins transposes, and turns small powers to products.

    a = R.astype(x, x.dtype)
    y = R.power(a, R.const(2.0))            ->      y = R.multiply(x, x)
    """

    rewriter = _Simplifier

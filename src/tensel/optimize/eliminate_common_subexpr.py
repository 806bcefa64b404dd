"""Computes each value once."""

from __future__ import annotations

from collections.abc import Hashable

from tensel import relax
from tensel.ir.structural import exact_key
from tensel.optimize.rewriter import RewritePass, Rewriter
from tensel.relax.inference import is_pure

# Constants up to this many elements compare by value, and larger ones by identity.
_SMALL = 256


def _key(expr: relax.Expr) -> Hashable:
    match expr:
        case relax.Call():
            return *map(_key, (expr.op, *expr.args)), exact_key((expr.attrs, expr.sinfo_args))
        case relax.Tuple():
            return tuple(map(_key, expr.fields))
        case relax.TupleGetItem():
            return _key(expr.tuple_value), expr.index
        case relax.Constant() if expr.array.size > _SMALL:
            return id(expr)
    return exact_key(expr)


class _Eliminator(Rewriter):
    _block: object = None

    def visit_binding_block(self, block: relax.BindingBlock) -> relax.BindingBlock:
        outer, self._block = self._block, block
        rewritten: relax.BindingBlock = super().visit_binding_block(block)
        self._block = outer
        return rewritten

    def rewrite(self, value: relax.Expr) -> relax.Expr:
        var, block = (
            self.seen.get(_key(value), (value, None)) if _is_reusable(value) else (value, None)
        )
        return value if isinstance(var, relax.DataflowVar) and block is not self._block else var

    def rebind(self, binding: relax.Binding, value: relax.Expr) -> None:
        super().rebind(binding, value)
        if _is_reusable(value):
            self.seen.setdefault(_key(value), (self.visit_expr(binding.var), self._block))


def _is_reusable(value: relax.Expr) -> bool:
    return isinstance(value, relax.TupleGetItem) or (
        isinstance(value, relax.Call) and is_pure(value)
    )


class EliminateCommonSubexpr(RewritePass):
    """Reuses the result of an earlier pure call with the same operands.

    a = R.exp(x)                            a = R.exp(x)
    b = R.exp(x)                    ->      y = R.add(a, a)
    y = R.add(a, b)
    """

    rewriter = _Eliminator

"""Turns the gradient of an attention into a loop over blocks of queries."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from tensel import relax, tir
from tensel.ir.module import IRModule
from tensel.ir.structural import exact_key
from tensel.relax.dpl.constructors import is_operator
from tensel.relax.dpl.match import Match
from tensel.relax.dpl.rules import PatternRewriter, rule
from tensel.relax.op.nn.fused_attention import AttentionGradient
from tensel.relax.op.shape_rules import ShapeRules, replaced
from tensel.relax.op.terms import Term, fields_of_tuple, ops, zeros_like
from tensel.relax.rewriting.rewriter import RewritePass, dtype_of
from tensel.relax.struct_info import dims_of
from tensel.tir.expr import PrimExpr, is_constant

# Each block adds to the whole gradients of the keys and the values. With this many queries, that
# is a small part of its work, and its scores take about as much memory as the keys and values do.
_QUERIES_PER_BLOCK = 128

_gradient = is_operator(AttentionGradient)(varg_default_wildcard=True)


def _has_rows(x: Term) -> bool:
    """Whether a tensor that broadcasts to the scores may differ from query to query."""
    return x.ndim >= 2 and not is_constant(x.shape[-2], 1)


def _parameters_like(terms: Sequence[Term]) -> list[Term]:
    """Parameters with a symbol of their own for each distinct dimension that is no constant."""
    symbols: dict[Hashable, PrimExpr] = {}

    def named(dim: PrimExpr) -> PrimExpr:
        fresh = dim if isinstance(dim, tir.IntImm) else tir.SizeVar(f"d{len(symbols)}", "int64")
        return symbols.setdefault(exact_key(dim), fresh)

    infos = (x.expr.struct_info.replace(shape=list(map(named, x.shape))) for x in terms)
    return [Term(relax.Var(f"x{position}", info)) for position, info in enumerate(infos)]


class _Blocker(PatternRewriter):
    def __init__(self, mod: IRModule) -> None:
        super().__init__(mod)
        self._loops: dict[Hashable, relax.GlobalVar] = {}

    @rule(_gradient)
    def _as_loop(self, call: relax.Call, match: Match) -> relax.Expr | None:
        operator, operands = (
            match.operator(_gradient),
            [*call.args[:4], *fields_of_tuple(call.args[4])],
        )
        if not all(dtype_of(x) and dims_of(x.struct_info) is not None for x in operands):
            return None
        g, query, key, value, *extras = map(Term, operands)
        queries = query.shape[-2]
        if ShapeRules().analyzer.can_prove(queries <= _QUERIES_PER_BLOCK):
            parts: relax.Expr = operator.decompose(None, *call.args)
            return parts
        extras = [
            x.broadcast(replaced(x.shape, x.ndim - 2, queries)) if _has_rows(x) else x
            for x in extras
        ]
        factors = query, key, value
        terms = [*(zeros_like(x.widened()) for x in factors), g, *factors, *extras]
        layers = exact_key((call.attrs, [x.expr.struct_info for x in terms]))
        if layers not in self._loops:
            self._loops[layers] = self._define_loop(operator, _parameters_like(terms))
        sums = self.builder_.emit(
            self._loops[layers](relax.ShapeExpr([0]), *(x.expr for x in terms))
        )
        pairs = zip(fields_of_tuple(sums), factors, strict=True)
        return relax.Tuple(Term(total).astype(x.dtype).expr for total, x in pairs)

    def _define_loop(self, operator: AttentionGradient, params: list[Term]) -> relax.GlobalVar:
        """Adds a function that adds the gradients from the query `first` on to the sums so far."""
        builder, first = self.builder_, tir.SizeVar("first", "int64")
        of_query, of_key, of_value, g, query, key, value, *extras = params
        variables: list[Any] = [relax.Var("first", relax.ShapeStructInfo([first]))]
        variables += (x.expr for x in params)
        result = relax.TupleStructInfo(x.expr.struct_info for x in params[:3])
        loop = builder.declare_func("attention_gradient", variables, result)
        queries = query.shape[-2]
        end = tir.min(first + _QUERIES_PER_BLOCK, queries)

        def rows(x: Term) -> Term:
            starts = replaced([0] * x.ndim, x.ndim - 2, first)
            return x.cropped(starts, replaced(x.shape, x.ndim - 2, tir.max(end - first, 0)))

        own = [rows(x) if _has_rows(x) else x for x in extras]
        parts = operator.forward.gradient_by_all_scores(rows(g), rows(query), key, value, own)
        sums = [
            ops.slice_scatter(of_query, parts[0].widened(), first, end, 1, -2),
            of_key + parts[1].widened(),
            of_value + parts[2].widened(),
        ]
        with builder._open_sequence(variables) as blocks:
            done = [builder.emit(x.expr) for x in sums]
            rest = loop(relax.ShapeExpr([end]), *done, *variables[4:])
            body = builder.emit(relax.If(relax.PrimValue(end == queries), relax.Tuple(done), rest))
        function = relax.Function(variables, relax.SeqExpr(blocks, body), result)
        builder.update_func(loop, builder.normalize(function))
        return loop


class BlockAttentionGradient(RewritePass):
    """The scores of only one block of queries exist at a time, so memory is linear in the length.

    dq, dk, dv = R.attention_gradient(g, q, k, v)   ->  for first in range(0, queries, 128):
                                                            scores = q[first : first + 128] @ k
                                                            dq[first : first + 128] = ...
                                                            dk += ...; dv += ...

    The loop is a function that calls itself last, and its steps are matmuls and a softmax.
    """

    rewriter = _Blocker

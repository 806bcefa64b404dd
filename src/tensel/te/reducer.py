"""`comm_reducer`: user-defined reductions, over one value or several at once, as for argmax."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tensel.error import ModelError
from tensel.ir.traversal import substitute
from tensel.te.reduction import Reduce, as_axes, is_value
from tensel.tir.buffer import Buffer
from tensel.tir.expr import Add, ExprLike, PrimExpr, Var, as_expr, promote
from tensel.tir.op import if_then_else
from tensel.tir.stage import loops_over
from tensel.tir.stmt import Block, BufferStore, IterVar, LetStmt, Stmt, sequence


@dataclass(frozen=True, eq=False)
class CustomReduce:
    """A user-defined reduction. One over n values reaches `te.compute` as a tuple of n copies."""

    combine: Callable[[Sequence[PrimExpr], Sequence[PrimExpr]], list[PrimExpr]]
    identities: list[PrimExpr]
    starts: list[PrimExpr]
    terms: list[PrimExpr]
    axis: tuple[IterVar, ...]

    def loop_nest(self, name: str, spatial: Sequence[IterVar], totals: Sequence[Buffer]) -> Stmt:
        """A loop nest that accumulates the terms into the buffers `totals`.

        The block binds its terms in leading `LetStmt`s. Its "identities" annotation tells schedules
        that the terms may be reordered, and gives `rfactor` the initial values.
        """
        index = [axis.var for axis in spatial]

        def store_totals(values: Sequence[PrimExpr]) -> Stmt:
            pairs = zip(totals, values, strict=True)
            return sequence(*(BufferStore(total, value, index) for total, value in pairs))

        terms = [Var("term", term.dtype) for term in self.terms]
        combined = self.combine([total[index] for total in totals], terms)
        results = [Var("combined", total.dtype) for total in totals]
        body = store_totals(results)
        for var, value in reversed([*zip(terms + results, self.terms + combined, strict=True)]):
            body = LetStmt(var, value.astype(var.dtype), body)
        init = store_totals(self.starts)
        axes = [*spatial, *self.axis]
        block = Block(
            axes, name_hint=name, body=body, init=init, annotations={"identities": self.identities}
        )
        return loops_over(substitute(block, {a.var: Var(f"v_{a.var.name}", a.dtype) for a in axes}))


def _is_sum(combine: Callable[..., list[PrimExpr]], identity: PrimExpr) -> bool:
    a, b = (Var(name, identity.dtype) for name in "ab")
    (combined,) = combine([a], [b])
    is_addition = isinstance(combined, Add) and {combined.a, combined.b} == {a, b}
    return is_addition and getattr(identity, "value", None) == 0


def comm_reducer(
    fcombine: Callable[[Any, Any], Any], fidentity: Callable[..., Any], name: str = "reduce"
) -> Callable[..., Any]:
    """Makes a function like `te.sum`. `fcombine` must be commutative and associative.

    `fidentity` gets the dtype of each value. With several values, both work on tuples. Given an
    expression in place of an axis, the function combines the two.
    """

    def reduce(expr: Any, axis: Any, where: ExprLike | None = None, init: Any = None) -> Any:
        if is_value(axis):
            return fcombine(*promote(expr, axis))
        is_tuple = isinstance(expr, tuple | list)

        def listed(values: Any, what: str) -> list[PrimExpr]:
            found = list(values) if isinstance(values, tuple | list) else [values]
            if len(found) != len(terms):
                raise ModelError(f"{name} reduces {len(terms)} values, but {what} has {len(found)}")
            return [as_expr(v).astype(term.dtype) for v, term in zip(found, terms, strict=True)]

        def combine(a: Sequence[PrimExpr], b: Sequence[PrimExpr]) -> list[PrimExpr]:
            return listed(fcombine(a, b) if is_tuple else fcombine(a[0], b[0]), "its result")

        terms = [as_expr(each) for each in (expr if is_tuple else [expr])]
        identities = listed(fidentity(*(term.dtype for term in terms)), "its identity")
        starts = identities if init is None else listed(init, "init")
        if where is not None:
            terms = [if_then_else(where, *pair) for pair in zip(terms, identities, strict=True)]
        if not is_tuple and _is_sum(combine, identities[0]):
            return Reduce(Add.symbol, axis, terms[0], starts[0])  # So it is as exact as `te.sum`.
        reduction = CustomReduce(combine, identities, starts, terms, as_axes(axis))
        return (reduction,) * len(terms) if is_tuple else reduction

    reduce.__name__ = name
    return reduce

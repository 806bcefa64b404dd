"""The recursive simplifier, which dispatches each node to the rules for its kind.

Conditions become assumptions for the operands that they guard. So in `if_then_else(i < 4, min(i,
7), 0)`, the `min` simplifies to `i`.
"""

from __future__ import annotations

from functools import reduce

from tensel.arith import congruence, floats, intervals, logic, vectors
from tensel.arith.algebra import Algebra
from tensel.arith.comparisons import Comparisons
from tensel.arith.congruence import ModularSet
from tensel.arith.draws import DrawMetError
from tensel.arith.integers import INTEGER_DTYPES, Integers
from tensel.arith.intervals import Interval
from tensel.arith.knowledge import Knowledge
from tensel.arith.prover import Prover
from tensel.ir import dtype as dtypes
from tensel.ir.node import Node
from tensel.ir.structural import exact_key, structural_equal
from tensel.ir.traversal import map_children, substitute, walk
from tensel.tir import op
from tensel.tir.analysis import terms_of, uses
from tensel.tir.buffer import BufferLoad
from tensel.tir.expr import (
    EQ,
    NE,
    And,
    BinaryOp,
    Broadcast,
    Call,
    Cast,
    Comparison,
    Division,
    FloatImm,
    IntImm,
    Let,
    Logical,
    Not,
    Or,
    PrimExpr,
    Select,
    Var,
    as_expr,
    const,
)

# The range and the divisibility of an integer. Other values have none.
_Summary = tuple[Interval, ModularSet] | None


class Simplifier:
    """Simplifies expressions. Raises `DrawMetError` at a random draw, with scopes unwound."""

    def __init__(self) -> None:
        self.known = Knowledge()
        prover = Prover(self.known)
        self.algebra = Algebra(self.known, prover)
        self.integers = Integers(self.algebra, self._simplify_parts)
        self._comparisons = Comparisons(self.algebra, prover, self.integers)

    def assume(self, condition: PrimExpr, truth: bool = True) -> None:
        match condition:
            case Comparison(a, b) if a.dtype in INTEGER_DTYPES:
                kind = type(condition)
                self._comparisons.assume(kind if truth else logic.NEGATION[kind], a, b)
            case Logical(a, b) if truth == isinstance(condition, And):
                self.assume(a, truth)
                self.assume(b, truth)
            case Not(a=a):
                self.assume(a, not truth)
            case PrimExpr(dtype="bool") if not isinstance(condition, IntImm):
                plain = self.simplify(condition)
                for form, holds in (plain, truth), (logic.negate(plain), not truth):
                    self.known.assume_truth(exact_key(form), form, holds)

    def prove(self, condition: PrimExpr) -> bool:
        """Whether `condition` provably holds. Faster than `simplify`, which also refutes."""
        if isinstance(condition, Comparison) and condition.a.dtype in INTEGER_DTYPES:
            return self._comparisons.prove(condition)
        if isinstance(condition, And):
            return self.prove(condition.a) and self.prove(condition.b)
        verdict = self.simplify(condition)
        return isinstance(verdict, IntImm) and verdict.value != 0

    def simplify(self, expr: PrimExpr) -> PrimExpr:
        if isinstance(expr, IntImm | FloatImm):
            return expr
        if (done := self.known.simplified.get(id(expr))) is None:
            is_integer = expr.dtype in INTEGER_DTYPES
            done = expr, self.integers.simplify(expr) if is_integer else self._simplify_parts(expr)
            self.known.simplified[id(expr)] = done
        return done[1]

    def _simplify_parts(self, expr: PrimExpr) -> PrimExpr:
        """Simplifies a node that is not integer arithmetic, and looks up assumed conditions."""
        simpler = self._rebuild(expr)
        if simpler.dtype == "bool" and self.known.truths:
            assumed = self.known.truths.get(exact_key(simpler))
            return simpler if assumed is None else const(assumed[1])
        return simpler

    def _rebuild(self, expr: PrimExpr) -> PrimExpr:
        is_scalar = dtypes.lanes(expr.dtype) == 1
        match expr:
            case Var():
                bound = self.known.values.get(expr)
                return expr if bound is None else self.simplify(bound)
            case Comparison() if expr.a.dtype in INTEGER_DTYPES:
                return self._comparisons.simplify(expr)
            case Logical() if is_scalar:
                return self._logical(type(expr), terms_of(type(expr), expr))
            case BinaryOp(a, b):
                return self._binary(type(expr), self.simplify(a), self.simplify(b))
            case Not(a=a):
                return logic.negate(self.simplify(a))
            case Cast(dtype=dtype, value=value):
                return self._cast(dtype, self.simplify(value))
            case (
                Select(condition=c, true_value=a, false_value=b)
                | Call(intrinsic="if_then_else", args=(c, a, b))
            ) if c.dtype == "bool":
                return self._conditional(self.simplify(c), a, b, is_lazy=isinstance(expr, Call))
            case Let():
                return self._let(expr)
            case Call(intrinsic="rand"):
                raise DrawMetError
        if as_expr(expr) is not expr:  # An axis stands for its variable.
            return self.simplify(as_expr(expr))
        expr = map_children(expr, self._child)
        return floats.function(expr) if isinstance(expr, Call) else expr

    def _child(self, child: Node) -> Node:
        return self.simplify(child) if isinstance(child, PrimExpr) else child

    def _binary(self, kind: type[BinaryOp], a: PrimExpr, b: PrimExpr) -> PrimExpr:
        if dtypes.lanes(a.dtype) > 1:
            return vectors.binary(kind, a, b, self.simplify)
        if dtypes.is_float(a.dtype):
            return floats.binary(kind, a, b)
        if a.dtype == "bool" and kind in (EQ, NE):
            for known, other in (a, b), (b, a):
                if isinstance(known, IntImm):
                    return other if known.value == (kind is EQ) else logic.negate(other)
            if structural_equal(a, b):
                return const(kind is EQ)
        return kind.of(a, b) if isinstance(a, IntImm) and isinstance(b, IntImm) else kind(a, b)

    def _cast(self, dtype: str, value: PrimExpr) -> PrimExpr:
        if isinstance(value, Broadcast):
            return Broadcast(self.simplify(Cast(dtypes.element(dtype), value.value)), value.lanes)
        if dtypes.lanes(dtype) > 1 or "handle" in (dtype, value.dtype):
            return Cast.of(dtype, value)
        if dtype == "bool" and value.dtype in INTEGER_DTYPES:
            verdict = self.simplify(value != 0)
            if isinstance(verdict, IntImm):
                return verdict
        cast = floats.cast(dtype, value)
        summary = self._summary(value) if dtype in INTEGER_DTYPES else None
        is_kept = summary and intervals.contains(dtypes.integer_range(dtype), summary[0])
        if is_kept and isinstance(cast, Cast):
            self._assume_summary(cast, summary)
        return cast

    def _logical(self, kind: type[Logical], terms: list[PrimExpr]) -> PrimExpr:
        """Simplifies an `and` or an `or` of `terms`.

        A term of an `and` matters only if the others are true, so it is simplified assuming that
        they are. For an `or`, they are assumed false. Thus `i < 4 and i < 8` becomes `i < 4`.
        """
        neutral = kind is And
        terms = [part for term in terms for part in terms_of(kind, self.simplify(term))]
        terms = logic.merge_comparisons(kind, terms)
        # Simplify each term under those before it, and then again in reverse order.
        for _ in range(2):
            kept: list[PrimExpr] = []
            with self.known.scope():
                for term in terms:
                    # All terms are evaluated, so one that may fail must not rely on the others.
                    if kept and not _may_fail(simpler := self.simplify(term)):
                        term = simpler
                    if not isinstance(term, IntImm):
                        kept.append(term)
                        self.assume(term, neutral)
                    elif term.value != neutral:
                        return term
            terms = kept[::-1]
        return reduce(kind.of, terms, const(neutral))

    def _conditional(
        self, condition: PrimExpr, a: PrimExpr, b: PrimExpr, is_lazy: bool
    ) -> PrimExpr:
        """Simplifies `a if condition else b`, each branch under its side of the condition.

        `is_lazy` means `if_then_else`, which evaluates one branch only, rather than `Select`.
        """
        if isinstance(condition, IntImm):
            return self.simplify(a if condition.value else b)
        values, summaries = [], []
        for branch, truth in (a, True), (b, False):
            with self.known.scope():
                self.assume(condition, truth)
                value = self.simplify(branch)
                summaries.append(self._summary(branch))
            # A `Select` evaluates both values, so a load must keep the index that makes it safe.
            values.append(self.simplify(branch) if not is_lazy and _may_fail(value) else value)
        if structural_equal(values[0], values[1]):
            return values[0]
        if structural_equal(a, b):
            return self.simplify(a)
        if a.dtype == "bool" and not (is_lazy and any(map(_may_fail, values))):
            sides = condition, logic.negate(condition)
            for this, other in (0, 1), (1, 0):
                if isinstance(known := values[this], IntImm):
                    kind, side = (Or, sides[this]) if known.value else (And, sides[other])
                    return self._logical(kind, [side, values[other]])
        choice = (op.if_then_else if is_lazy else Select.of)(condition, *values)
        if (first := summaries[0]) and (second := summaries[1]):
            either = intervals.union(first[0], second[0]), congruence.union(first[1], second[1])
            self._assume_summary(choice, either)
        return choice

    def _let(self, let: Let) -> PrimExpr:
        value = self.simplify(let.value)
        if isinstance(value, IntImm | FloatImm | Var):
            return self.simplify(substitute(let.body, {let.var: value}))
        with self.known.scope():
            self._assume_summary(let.var, self._summary(let.value))
            body, summary = self.simplify(let.body), self._summary(let.body)
        if not uses(body, {let.var}):
            return body
        self._assume_summary(simpler := Let(let.var, value, body), summary)
        return simpler

    def _summary(self, expr: PrimExpr) -> _Summary:
        if expr.dtype not in INTEGER_DTYPES:
            return None
        value = self.integers.value(expr)
        return self.known.interval(value), self.known.modular_set(value)

    def _assume_summary(self, leaf: PrimExpr, summary: _Summary) -> None:
        """Records the range and congruence of an expression that is opaque to polynomials."""
        if summary is not None:
            self.known.narrow(self.algebra.leaf(leaf), summary[0])
            self.known.restrict(self.algebra.leaf(leaf), summary[1])


def _may_fail(expr: PrimExpr) -> bool:
    """Whether `expr` loads, checks, calls a function, or divides by an integer that may be 0."""
    return any(
        isinstance(node, BufferLoad)
        or (isinstance(node, Call) and node.intrinsic in (None, "check_index"))
        or (
            isinstance(node, Division)
            and dtypes.is_integer(node.dtype)
            and not (isinstance(node.b, IntImm) and node.b.value)
        )
        for node in walk(expr)
    )

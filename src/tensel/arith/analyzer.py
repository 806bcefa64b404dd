"""The simplifier's interface: expressions in, expressions and verdicts out."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from typing import NamedTuple

from tensel.arith.algebra import Algebra
from tensel.arith.polynomial import ZERO, Factor, Polynomial
from tensel.arith.prover import Prover
from tensel.ir import dtype as dtypes
from tensel.ir.node import Node
from tensel.ir.traversal import map_children
from tensel.tir import op
from tensel.tir.analysis import uses
from tensel.tir.expr import (
    EQ,
    GE,
    GT,
    LE,
    LT,
    NE,
    Add,
    And,
    BinaryOp,
    Call,
    Cast,
    Comparison,
    Div,
    ExprLike,
    FloorDiv,
    FloorMod,
    IntImm,
    Let,
    Max,
    Min,
    Mod,
    Mul,
    Not,
    Or,
    PrimExpr,
    Select,
    Sub,
    Var,
    as_expr,
    const,
)
from tensel.tir.stmt import Range

_INDEX_DTYPES = ("int32", "int64")
_NEGATION: dict[type[Comparison], type[Comparison]] = {
    EQ: NE,
    NE: EQ,
    LT: GE,
    GE: LT,
    GT: LE,
    LE: GT,
}
_BUILDERS: dict[str, Callable[[PrimExpr, PrimExpr], PrimExpr]] = {
    "floordiv": FloorDiv,
    "floormod": FloorMod,
    "min": Min,
    "max": Max,
    "broadcast": op.broadcast_dim,
}


class ConstIntBound(NamedTuple):
    """Inclusive bounds. An end that is not known is the end of the dtype's range."""

    min_value: int
    max_value: int


class Analyzer:
    """Simplifies and decides int32 and int64 expressions, under what it has been told.

    They are taken for indices and dimensions: nothing overflows, and no divisor is 0.
    """

    def __init__(self) -> None:
        self._prover = Prover()
        self._algebra = Algebra(self._prover)
        self._values: dict[Var, Polynomial] = {}
        self._converted: dict[int, tuple[PrimExpr, Polynomial]] = {}
        self._expressions: dict[tuple[Factor, str], PrimExpr] = {}

    def bind(self, var: Var, expr: Range | ExprLike) -> None:
        """States that `var` lies in a range, or equals an expression."""
        if var.dtype not in _INDEX_DTYPES:
            return
        if not isinstance(expr, Range):
            self._values[var] = self._normal(as_expr(expr).astype(var.dtype))
            self._converted = {}
            return
        self.assume(expr.extent >= 1)
        self.assume(var >= expr.min)
        self.assume(var < expr.min + expr.extent)

    def assume(self, condition: PrimExpr) -> None:
        """States that `condition` holds."""
        match condition:
            case And(a, b):
                self.assume(a)
                self.assume(b)
            case Not(a=Or(a, b)):
                self.assume(Not(a) & Not(b))
            case Not(a=Comparison(a, b) as negated) if a.dtype in _INDEX_DTYPES:
                self.assume(_NEGATION[type(negated)](a, b))
            case NE(a, b) if a.dtype in _INDEX_DTYPES:
                for lesser, greater in (a, b), (b, a):
                    if self.can_prove(lesser <= greater):
                        self.assume(lesser < greater)
            case Comparison(a, _) if a.dtype in _INDEX_DTYPES:
                for fact in self._as_nonnegative(condition):
                    self._prover.assume_nonnegative(fact)
                self._converted = {}

    def assume_shape(self, dims: Iterable[PrimExpr]) -> None:
        """States that these are dimensions, and so are not negative."""
        for dim in dims:
            if not isinstance(dim, IntImm):
                self.assume(dim >= 0)

    @contextmanager
    def constraint_scope(self, constraint: ExprLike = True) -> Iterator[None]:
        """Assumes `constraint`; on leaving, forgets it and everything else stated inside."""
        knowledge, values = self._prover.knowledge.copy(), dict(self._values)
        try:
            self.assume(as_expr(constraint))
            yield
        finally:
            self._prover.restore(knowledge)
            self._values, self._converted = values, {}

    def simplify(self, expr: ExprLike) -> PrimExpr:
        """An expression of the same value and dtype, with its integer parts in normal form."""
        expr = as_expr(expr)
        if isinstance(expr, IntImm):
            return expr
        if expr.dtype in _INDEX_DTYPES:
            return self._expression(self._normal(expr), expr.dtype)
        if isinstance(expr, Comparison) and (verdict := self._compare(expr)) is not None:
            return const(verdict)
        return self._simplify_operands(expr)

    def decide(self, condition: ExprLike) -> bool | None:
        """True if `condition` must hold, False if it cannot, and None if that is not known."""
        verdict = self.simplify(condition)
        return bool(verdict.value) if isinstance(verdict, IntImm) else None

    def can_prove(self, condition: ExprLike) -> bool:
        return self.decide(condition) is True

    def can_prove_equal(self, lhs: ExprLike, rhs: ExprLike) -> bool:
        if lhs is rhs:
            return True
        return self.can_prove(EQ.of(lhs, rhs))

    def const_int_bound(self, expr: PrimExpr) -> ConstIntBound:
        least, greatest = dtypes.integer_range(expr.dtype)
        low, high = self._prover.interval(self._normal(expr))
        return ConstIntBound(int(max(low, least)), int(min(high, greatest)))

    def split_linear(self, expr: PrimExpr, var: Var) -> tuple[PrimExpr, PrimExpr] | None:
        """`(slope, rest)`, both free of `var`, such that `expr` is `slope * var + rest`."""
        split = self._normal(expr).linear_in(self._algebra.leaf(var))
        if split is None:
            return None
        slope, rest = (self._expression(part, expr.dtype) for part in split)
        return None if uses([slope, rest], {var}) else (slope, rest)

    def range_over(self, expr: PrimExpr, loops: Mapping[Var, Range]) -> Range | None:
        """A range that holds `expr` while the loops, outermost first, run through theirs."""
        low = high = expr
        for var, domain in reversed(list(loops.items())):
            first, last = domain.min, domain.min + domain.extent - 1
            ends = []
            for end, if_rising, if_falling in (low, first, last), (high, last, first):
                if (split := self.split_linear(end, var)) is None:
                    return None
                slope, rest = split
                if self.can_prove(slope >= 0):
                    ends.append(slope * if_rising + rest)
                elif self.can_prove(slope <= 0):
                    ends.append(slope * if_falling + rest)
                else:
                    return None
            low, high = ends
        return Range.from_min_extent(self.simplify(low), self.simplify(high - low + 1))

    def _simplify_operands(self, expr: PrimExpr) -> PrimExpr:
        match expr:
            case Select(condition=c, true_value=a, false_value=b):
                return self._choice(Select.of, c, a, b)
            case Call(intrinsic="if_then_else", args=(c, a, b)):
                return self._choice(op.if_then_else, c, a, b)
            case BinaryOp(a, b):
                return type(expr).of(self.simplify(a), self.simplify(b))
            case Not():
                return Not.of(self.simplify(expr.a))
            case Cast():
                return Cast.of(expr.dtype, self.simplify(expr.value))

        def visit(child: Node) -> Node:
            is_binder = isinstance(expr, Let) and child is expr.var
            return self.simplify(child) if isinstance(child, PrimExpr) and not is_binder else child

        return map_children(expr, visit)

    def _choice(
        self, build: Callable[..., PrimExpr], condition: PrimExpr, a: PrimExpr, b: PrimExpr
    ) -> PrimExpr:
        condition = self.simplify(condition)
        if isinstance(condition, IntImm):
            return self.simplify(a if condition.value else b)
        return build(condition, self.simplify(a), self.simplify(b))

    def _as_nonnegative(self, comparison: Comparison) -> list[Polynomial]:
        """Polynomials that are all non-negative exactly when the comparison, not `!=`, holds."""
        gap = self._algebra.recombine(self._convert(comparison.a) - self._convert(comparison.b))
        forms = {GE: [gap], GT: [gap - 1], LE: [-gap], LT: [-gap - 1], EQ: [gap, -gap]}
        return forms[type(comparison)]

    def _compare(self, comparison: Comparison) -> bool | None:
        if comparison.a.dtype not in _INDEX_DTYPES:
            return None
        if isinstance(comparison, NE):
            equal = self._compare(EQ(comparison.a, comparison.b))
            return None if equal is None else not equal
        goals = self._as_nonnegative(comparison)
        if all(self._prover.is_nonnegative(goal) for goal in goals):
            return True
        if any(self._prover.is_nonnegative(-goal - 1) for goal in goals):
            return False
        step = (goals[0] - goals[0].offset).content
        return False if isinstance(comparison, EQ) and step and goals[0].offset % step else None

    def _normal(self, expr: PrimExpr) -> Polynomial:
        return self._algebra.recombine(self._convert(expr))

    def _convert(self, expr: PrimExpr) -> Polynomial:
        if isinstance(expr, IntImm):
            return Polynomial.of(expr.value)
        if id(expr) not in self._converted:
            polynomial = self._translate(expr)
            if polynomial.lone_factor is not None:
                low, high = self._prover.interval(polynomial)
                if low == high and math.isfinite(low):
                    polynomial = Polynomial.of(int(low))
            self._converted[id(expr)] = expr, polynomial
        return self._converted[id(expr)][1]

    def _translate(self, expr: PrimExpr) -> Polynomial:
        algebra = self._algebra
        if expr.dtype not in _INDEX_DTYPES:
            return Polynomial.of(algebra.leaf(expr))
        match expr:
            case Var():
                return self._values.get(expr, Polynomial.of(algebra.leaf(expr)))
            case Add(a, b):
                return self._convert(a) + self._convert(b)
            case Sub(a, b):
                return self._convert(a) - self._convert(b)
            case Mul(a, b):
                return self._convert(a) * self._convert(b)
            case FloorDiv(a, b):
                return algebra.floordiv(self._normal(a), self._normal(b))
            case FloorMod(a, b):
                return algebra.floormod(self._normal(a), self._normal(b))
            case Div(a, b) | Mod(a, b) if self.can_prove((a >= 0) & (b >= 0)):
                return self._convert(a // b if isinstance(expr, Div) else a % b)
            case Min(a, b):
                return algebra.extremum("min", self._normal(a), self._normal(b))
            case Max(a, b):
                return algebra.extremum("max", self._normal(a), self._normal(b))
            case Call(intrinsic="broadcast_dim", args=(a, b)):
                return algebra.broadcast(self._normal(a), self._normal(b))
            case Cast(dtype="int64", value=PrimExpr(dtype="int32" | "int64") as value):
                return self._convert(value)
            case (
                Select(condition=c, true_value=a, false_value=b)
                | Call(intrinsic="if_then_else", args=(c, a, b))
            ) if (verdict := self.decide(c)) is not None:
                return self._convert(a if verdict else b)
        simpler = self._simplify_operands(expr)
        return Polynomial.of(
            simpler.value if isinstance(simpler, IntImm) else algebra.leaf(simpler)
        )

    def _expression(self, polynomial: Polynomial, dtype: str) -> PrimExpr:
        def literal(value: int) -> PrimExpr:
            return IntImm(dtype, dtypes.wrap(value, dtype))

        if polynomial == ZERO:
            return literal(0)
        terms = polynomial.sorted_terms()
        if terms[0][1] < 0 < polynomial.offset:
            terms.insert(0, terms.pop())
        total: PrimExpr | None = None
        for monomial, coefficient in terms:
            scale = literal(coefficient if total is None else abs(coefficient))
            term = reduce(Mul.of, [*(self._factor(f, dtype) for f in monomial), scale])
            total = term if total is None else total + term if coefficient > 0 else total - term
        assert total is not None
        return total

    def _factor(self, factor: Factor, dtype: str) -> PrimExpr:
        if (factor, dtype) not in self._expressions:
            if factor.leaf is not None:
                expr = factor.leaf.astype(dtype)
            else:
                operands = [self._expression(operand, dtype) for operand in factor.operands]
                expr = reduce(_BUILDERS[factor.kind], operands)
            self._expressions[factor, dtype] = expr
        return self._expressions[factor, dtype]

"""`Analyzer`, the public interface for simplifying expressions and proving conditions."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import ClassVar, NamedTuple, TypeVar

from tensel.arith import intervals, vectors
from tensel.arith.congruence import ModularSet, reduced
from tensel.arith.draws import DrawMetError, name_draws, repeats_a_draw
from tensel.arith.integers import INTEGER_DTYPES
from tensel.arith.polynomial import INDEX_DTYPES, Polynomial
from tensel.arith.recombine import recombine
from tensel.arith.simplifier import Simplifier
from tensel.error import ModelError
from tensel.ir import dtype as dtypes
from tensel.ir.node import Node
from tensel.ir.structural import structural_equal
from tensel.ir.traversal import map_children, substitute
from tensel.tir.analysis import has_random_draw, uses
from tensel.tir.expr import (
    EQ,
    BinaryOp,
    ExprLike,
    IntImm,
    Let,
    PrimExpr,
    SizeVar,
    Var,
    as_expr,
    bound_value,
)
from tensel.tir.stmt import Range

T = TypeVar("T")


class _Ends(NamedTuple):
    min_value: int
    max_value: int


class ConstIntBound(_Ends):
    """Inclusive bounds. `NEG_INF` and `POS_INF`, the ends of int64, stand for no bound."""

    NEG_INF: ClassVar[int] = -(2**63)
    POS_INF: ClassVar[int] = 2**63 - 1


class Analyzer:
    """Simplifies expressions and decides conditions, under the assumptions given to it.

    int32 and int64 values are treated as indices and dimensions, which never overflow. Other
    integer dtypes wrap. Divisors are assumed nonzero. A random draw equals nothing, not even
    itself.
    """

    def __init__(self) -> None:
        self._simplifier = Simplifier()
        self._known, self._integers = self._simplifier.known, self._simplifier.integers
        # Each assumption, with the variable that it is about, so that an override can drop some.
        self._assumptions: tuple[tuple[Var | None, Callable[[], None]], ...] = ()

    def bind(self, var: Var, expr: Range | ExprLike, allow_override: bool = False) -> None:
        """States that `var` lies in a range, or equals an expression.

        Assumptions accumulate. With `allow_override`, this one replaces those that earlier calls of
        `bind` and `update` made about `var`.
        """
        var = _variable(var)
        if isinstance(expr, Range):
            self._record(lambda: self._bind_range(var, expr), var, allow_override)
        else:
            value = expr.astype(var.dtype) if isinstance(expr, PrimExpr) else expr
            given = bound_value(var, value)
            self._record(lambda: self._bind_value(var, given), var, allow_override)

    def update(self, var: Var, info: ConstIntBound | ModularSet, override: bool = False) -> None:
        """States the bounds or the divisibility of `var`. `override` is as in `bind`."""
        var = _variable(var)
        if not isinstance(info, ConstIntBound | ModularSet):
            raise ModelError(f"expected a ConstIntBound or a ModularSet, not {type(info).__name__}")
        factor = self._simplifier.algebra.leaf(_integer(var))
        if isinstance(info, ModularSet):
            self._record(lambda: self._known.restrict(factor, reduced(*info)), var, override)
            return
        if info.min_value > info.max_value:
            raise ModelError(f"no value of {var.name} lies in {info}")
        # TVM writes the lower infinity as the negative of the upper.
        low = -math.inf if info.min_value <= -info.POS_INF else int(info.min_value)
        high = math.inf if info.max_value >= info.POS_INF else int(info.max_value)
        self._record(lambda: self._known.narrow(factor, (low, high)), var, override)

    def assume(self, condition: ExprLike) -> None:
        """States that `condition` holds."""
        if condition is not True:
            fact = as_expr(condition)
            self._record(lambda: self._query(self._simplifier.assume, fact))

    def assume_shape(self, dims: Iterable[PrimExpr]) -> None:
        """States that these are dimensions, and so are not negative."""
        for dim in dict.fromkeys(dim for dim in dims if not isinstance(dim, IntImm | SizeVar)):
            self.assume(dim >= 0)

    @contextmanager
    def constraint_scope(self, constraint: ExprLike = True) -> Iterator[None]:
        """Assumes `constraint`; on leaving, forgets it and everything else stated inside."""
        assumptions = self._assumptions
        try:
            with self._known.scope():
                self.assume(constraint)
                yield
        finally:
            self._assumptions = assumptions

    def simplify(self, expr: ExprLike, steps: int = 2) -> PrimExpr:
        """An expression of the same value and dtype, with its integer parts in normal form.

        `steps` is TVM's count of rounds, and changes nothing: there is one.
        """
        if isinstance(expr := as_expr(expr), IntImm):
            return expr
        try:
            return self._simplifier.simplify(expr)
        except DrawMetError:
            named, names = name_draws(expr)
        simpler = self._simplifier.simplify(named)
        if not repeats_a_draw(simpler, names):
            return substitute(simpler, names)

        # The result would evaluate a draw twice, so simplify only the operands.
        def visit(child: Node) -> Node:
            is_binder = isinstance(expr, Let) and child is expr.var
            return self.simplify(child) if isinstance(child, PrimExpr) and not is_binder else child

        if isinstance(expr, BinaryOp):
            return type(expr).of(self.simplify(expr.a), self.simplify(expr.b))
        return map_children(expr, visit)

    def rewrite_simplify(self, expr: ExprLike) -> PrimExpr:
        """TVM's name for one half of `simplify`. Here it does the whole."""
        return self.simplify(expr)

    def canonical_simplify(self, expr: ExprLike) -> PrimExpr:
        """TVM's name for the other half of `simplify`. Here it does the whole."""
        return self.simplify(expr)

    def decide(self, condition: ExprLike) -> bool | None:
        """True if `condition` must hold, False if it cannot, and None if that is not known."""
        verdict = self._query(self._simplifier.simplify, as_expr(condition))
        return bool(verdict.value) if isinstance(verdict, IntImm) else None

    def can_prove(self, condition: ExprLike) -> bool:
        """Whether `condition` provably holds. False means false or unknown."""
        return self._query(self._simplifier.prove, as_expr(condition))

    def can_prove_equal(self, lhs: ExprLike, rhs: ExprLike) -> bool:
        """Whether both have the same value. Floats and conditions must simplify alike."""
        if lhs is rhs:
            return isinstance(lhs, Var) or not has_random_draw(lhs)
        claim = EQ.of(lhs, rhs)
        if self.can_prove(claim):
            return True
        if not isinstance(claim, EQ) or claim.a.dtype in INTEGER_DTYPES or has_random_draw(claim):
            return False
        return structural_equal(self.simplify(claim.a), self.simplify(claim.b))

    def const_int_bound(self, expr: ExprLike) -> ConstIntBound:
        """Constant bounds of an integer, or of every lane of a vector."""
        expr = as_expr(expr)
        dtype = dtypes.element(expr.dtype)
        if dtype == expr.dtype:
            value = self._value(expr)
            low, high = self._known.best_interval(value)
            leaf = value.lone_factor.leaf if value.lone_factor else None
            if leaf is not None and (low, high) == intervals.ANYTHING:
                low, high = dtypes.integer_range(leaf.dtype)
        elif dtype in INDEX_DTYPES and (ends := vectors.ends(self.simplify(expr))):
            low, high = intervals.union(*map(self.const_int_bound, ends))
        else:
            low, high = dtypes.integer_range(_integer(Var("lane", dtype)).dtype)
        if dtype in INDEX_DTYPES:
            low, high = max(low, ConstIntBound.NEG_INF), min(high, ConstIntBound.POS_INF)
        return ConstIntBound(int(low), int(high))

    def modular_set(self, expr: ExprLike) -> ModularSet:
        """A `coeff` and a `base` such that the integer is `coeff * k + base` for some `k`."""
        return self._known.modular_set(self._value(as_expr(expr)))

    def split_linear(self, expr: PrimExpr, var: Var) -> tuple[PrimExpr, PrimExpr] | None:
        """`(slope, rest)`, both free of `var`, such that `expr` is `slope * var + rest`."""
        if expr.dtype not in INDEX_DTYPES:
            return None if uses(expr, {var}) or has_random_draw(expr) else (expr * 0, expr)
        try:
            split = self._integers.value(expr).linear_in(self._simplifier.algebra.leaf(var))
        except DrawMetError:
            return None
        if split is None:
            return None
        slope, rest = (self._integers.expression(part, expr.dtype) for part in split)
        return None if uses([slope, rest], {var}) else (slope, rest)

    def range_over(self, expr: PrimExpr, loops: Mapping[Var, Range]) -> Range | None:
        """A range that contains `expr` in every iteration of `loops`, given outermost first.

        None unless `expr` is linear in each loop variable, with a slope of known sign.
        """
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

    def _query(self, question: Callable[[PrimExpr], T], expr: PrimExpr) -> T:
        """`question(expr)`, retried with variables in place of the random draws if it has any."""
        try:
            return question(expr)
        except DrawMetError:
            return question(name_draws(expr)[0])

    def _value(self, expr: PrimExpr) -> Polynomial:
        return self._query(self._integers.value, _integer(expr))

    def _record(
        self, assumption: Callable[[], None], var: Var | None = None, override: bool = False
    ) -> None:
        """Applies an assumption and records it. An override first replays those not about `var`."""
        if override:
            self._assumptions = tuple(entry for entry in self._assumptions if entry[0] is not var)
            self._known.clear()
            for _, earlier in self._assumptions:
                earlier()
        assumption()
        self._assumptions += ((var, assumption),)

    def _bind_range(self, var: Var, domain: Range) -> None:
        if var.dtype in INTEGER_DTYPES:
            start, extent = self._value(domain.min), self._value(domain.extent)
            self._known.assume_nonnegative(extent - 1)
            offset = self._value(var) - start
            self._known.assume_nonnegative(offset)
            self._known.assume_nonnegative(recombine(self._simplifier.algebra, extent - offset - 1))

    def _bind_value(self, var: Var, value: PrimExpr) -> None:
        """Makes `var` simplify to `value`, unless that holds a random draw or `var` itself."""
        try:
            simpler = self._simplifier.simplify(value)
        except DrawMetError:
            return
        if not uses(simpler, {var}):
            self._known.assume_value(var, simpler)


def _variable(var: Var) -> Var:
    operand = as_expr(var)
    if not isinstance(operand, Var):
        raise ModelError(f"expected a variable, not {operand}")
    return operand


def _integer(expr: PrimExpr) -> PrimExpr:
    if expr.dtype not in INTEGER_DTYPES and expr.dtype != "bool":
        raise ModelError(f"bounds and divisibility are those of integers, not of {expr.dtype}")
    return expr

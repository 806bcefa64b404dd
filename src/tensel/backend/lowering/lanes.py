"""Translates the scalar body of a loop into vector code that runs several iterations at once.

    y[j] = x[j] * a         ->      y[ramp(j, 1, 8)] = x[ramp(j, 1, 8)] * broadcast(a, 8)

A condition that differs between lanes becomes a mask on the loads and stores under it.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from tensel import tir
from tensel.arith import Analyzer
from tensel.ir import dtype as dtypes
from tensel.target.target import CACHE_LINE
from tensel.tir.analysis import as_accumulation, identity_of, loads
from tensel.tir.buffer import BufferLoad
from tensel.tir.builder import NestBuilder
from tensel.tir.expr import (
    Add,
    BinaryOp,
    Broadcast,
    Call,
    Cast,
    Division,
    IntImm,
    Let,
    Mul,
    Not,
    PrimExpr,
    Ramp,
    Select,
    Shuffle,
    Sub,
    Var,
    is_constant,
    is_plainly_positive,
)
from tensel.tir.op import address_of, fold_lanes, prefetch
from tensel.tir.stmt import (
    BufferStore,
    Evaluate,
    For,
    ForKind,
    IfThenElse,
    LetStmt,
    SeqStmt,
    Stmt,
    sequence,
    statements,
)


class NoVectorForm(Exception):
    """Raised for code that cannot be vectorised. The loop then stays scalar."""


class PartialResults(NamedTuple):
    """The partial results of a reduction, one in each lane."""

    value: PrimExpr
    combine: type[BinaryOp]

    def assign(self, value: PrimExpr) -> Stmt:
        assert isinstance(self.value, BufferLoad)
        return BufferStore(self.value.buffer, value, self.value.indices)


def _is_vector(expr: PrimExpr) -> bool:
    return dtypes.lanes(expr.dtype) > 1


@dataclass
class Vectorizer:
    """Rewrites scalar code, given vector `values` for some variables. Uniform values stay scalar.

    `partials` maps each store that is a reduction to the vector that it accumulates into instead.
    """

    width: int
    values: dict[Var, PrimExpr]
    partials: dict[BufferStore, PartialResults]
    mask: PrimExpr | None = None
    # Under a condition every lane may be masked off, so even a scalar operation must not fault.
    may_mask_all: bool = False
    _translated: dict[int, PrimExpr] = field(default_factory=dict, init=False)

    def _masked_by(self, condition: PrimExpr) -> Vectorizer:
        mask = condition if self.mask is None else self.mask & condition
        return replace(self, mask=mask, may_mask_all=True)

    def _broadcast(self, expr: PrimExpr) -> PrimExpr:
        return expr if _is_vector(expr) else Broadcast(expr, self.width)

    def _bind_let(self, var: Var, value: PrimExpr) -> tuple[Var, Vectorizer]:
        """The new variable of a let, and the vectorizer for its body. A ramp is inlined there."""
        named = var.replace(dtype=value.dtype)
        seen = value if isinstance(value, Ramp) and not loads(value) else named
        return named, replace(self, values={**self.values, var: seen})

    def statement(self, stmt: Stmt) -> Stmt:
        match stmt:
            case BufferStore():
                return self._store(stmt)
            case SeqStmt():
                return _interleaved(sequence(*map(self.statement, stmt)))
            case LetStmt():
                value = self.expression(stmt.value)
                var, inner = self._bind_let(stmt.var, value)
                return LetStmt(var, value, inner.statement(stmt.body))
            case Evaluate(value=Call(intrinsic="check_index") as check):
                return Evaluate(self.expression(check))
            case Evaluate(value=Call(intrinsic="prefetch", args=(Call(args=(element,)),))):
                return self._prefetch(element)
            case IfThenElse():
                return self._branch(stmt)
            case For() if stmt.kind != ForKind.PARALLEL:
                start, extent = self.expression(stmt.min), self.expression(stmt.extent)
                if not _is_vector(start) and not _is_vector(extent):
                    return stmt.replace(min=start, extent=extent, body=self.statement(stmt.body))
        raise NoVectorForm

    def _store(self, store: BufferStore) -> Stmt:
        if store in self.partials:
            partial, accumulation = self.partials[store], as_accumulation(store)
            assert accumulation is not None
            term = self._broadcast(self.expression(accumulation.term))
            if self.mask is not None:
                term = Select(self.mask, term, identity_of(partial.combine, term.dtype))
            return partial.assign(partial.combine(term, partial.value))
        index = self.expression(store.indices[0])
        if not _is_vector(index) or store.predicate is not None:
            raise NoVectorForm
        return BufferStore(store.buffer, self.expression(store.value), [index], self.mask)

    def _prefetch(self, element: Any) -> Stmt:
        """Prefetches each cache line of a contiguous vector. Anything else is not worth it."""
        index = self.expression(element.indices[0])
        if not isinstance(index, Ramp) or not is_constant(index.stride, 1):
            return SeqStmt([])
        starts = range(0, self.width, CACHE_LINE // dtypes.itemsize(element.dtype))
        lines = (BufferLoad(element.buffer, [index.base + each]) for each in starts)
        return sequence(*(Evaluate(prefetch(address_of(each))) for each in lines))

    def _branch(self, branch: IfThenElse) -> Stmt:
        condition, other = self.expression(branch.condition), branch.else_case
        if not _is_vector(condition):
            otherwise = None if other is None else self.statement(other)
            return IfThenElse(condition, self.statement(branch.then_case), otherwise)
        chosen = Var("chosen", condition.dtype)
        parts = [self._masked_by(chosen).statement(branch.then_case)]
        if other is not None:
            parts.append(self._masked_by(Not(chosen)).statement(other))
        return LetStmt(chosen, condition, sequence(*parts))

    def expression(self, expr: PrimExpr) -> PrimExpr:
        if id(expr) not in self._translated:
            if _is_vector(expr):
                raise NoVectorForm
            self._translated[id(expr)] = self._translate(expr)
        return self._translated[id(expr)]

    def _translate(self, expr: PrimExpr) -> PrimExpr:
        match expr:
            case Var():
                return self.values.get(expr, expr)
            case BufferLoad():
                return self._load(expr)
            case BinaryOp():
                return self._binary(expr, self.expression(expr.a), self.expression(expr.b))
            case Cast():
                value = self.expression(expr.value)
                return Cast(dtypes.with_element(value.dtype, expr.dtype), value)
            case Not():
                return Not(self.expression(expr.a))
            case Select():
                test, a, b = self._same_width(expr.condition, expr.true_value, expr.false_value)
                return Select(test, a, b)
            case Let():
                value = self.expression(expr.value)
                var, inner = self._bind_let(expr.var, value)
                return Let(var, value, inner.expression(expr.body))
            case Call(intrinsic="if_then_else", args=(test, a, b)):
                if not _is_vector(condition := self.expression(test)):
                    return tir.if_then_else(condition, self.expression(a), self.expression(b))
                first = self._broadcast(self._masked_by(condition).expression(a))
                second = self._broadcast(self._masked_by(Not(condition)).expression(b))
                return Select(condition, first, second)
            case Call(intrinsic="check_index", args=(index, size, active, message)):
                index, size, active = map(self.expression, (index, size, active))
                if self.mask is not None and (self.may_mask_all or _is_vector(index)):
                    active = active & self.mask
                lanes = max(dtypes.lanes(each.dtype) for each in (index, size, active))
                dtype = dtypes.with_lanes(index.dtype, lanes)
                return Call(dtype, expr.op, [index.astype(dtype), size, active, message])
            case Call(intrinsic=None | "address_of" | "prefetch"):
                raise NoVectorForm
            case Call():
                args = self._same_width(*expr.args)
                dtype = dtypes.with_element(args[0].dtype, expr.dtype)
                return Call(dtype, expr.op, args)
        return expr

    def _same_width(self, *operands: PrimExpr) -> list[PrimExpr]:
        """The translated operands: all vectors if any is one, and otherwise all scalars."""
        parts = [self.expression(operand) for operand in operands]
        return [self._broadcast(part) for part in parts] if any(map(_is_vector, parts)) else parts

    def _binary(self, expr: BinaryOp, a: PrimExpr, b: PrimExpr) -> PrimExpr:
        kind = type(expr)
        if isinstance(expr, Division) and not dtypes.is_float(expr.dtype):
            may_fail = not is_plainly_positive(b) and (not isinstance(b, IntImm) or b.value == 0)
            if may_fail and (_is_vector(b) or self.may_mask_all):
                raise NoVectorForm
        if not _is_vector(a) and not _is_vector(b):
            return kind(a, b)
        # Linear integer arithmetic keeps a ramp a ramp, so that contiguous accesses are seen.
        linear = [_base_and_stride(a), _base_and_stride(b)]
        if linear[0] and linear[1] and dtypes.is_integer(expr.dtype):
            (p, dp), (q, dq) = linear[0], linear[1]
            if kind in (Add, Sub):
                return Ramp(kind.of(p, q), kind.of(dp, dq), self.width)
            if kind is Mul and not (_is_vector(a) and _is_vector(b)):
                return Ramp(p * q, dp * q + p * dq, self.width)
        return kind(self._broadcast(a), self._broadcast(b))

    def _load(self, load: BufferLoad) -> PrimExpr:
        if load.predicate is not None:
            raise NoVectorForm
        index = self.expression(load.indices[0])
        if not _is_vector(index):
            shared = BufferLoad(load.buffer, [index])
            if not self.may_mask_all or self.mask is None:
                return shared
            is_wanted = fold_lanes(self.mask, tir.Or)
            return tir.if_then_else(is_wanted, shared, tir.const(0, load.dtype))

        def at(position: PrimExpr) -> PrimExpr:
            return BufferLoad(load.buffer, [self._broadcast(position)], self.mask)

        if not isinstance(index, Ramp) or isinstance(index.stride, IntImm):
            return at(index)
        # A stride that is known only at run time is usually 1, or 0 for a broadcast. Testing for
        # that avoids a gather.
        other = at(index)
        if _is_zero_or_one(index.stride) and not self.may_mask_all:
            other = Broadcast(BufferLoad(load.buffer, [index.base]), self.width)
        return tir.if_then_else(index.stride == 1, at(Ramp(index.base, 1, self.width)), other)


def _interleaved(stmt: Stmt) -> Stmt:
    """Joins strided stores that together fill a range, such as those of x, y and z, into one."""
    parts: list[Any] = list(statements(stmt))
    if not parts or not all(isinstance(each, BufferStore) for each in parts):
        return stmt
    first, count = parts[0], len(parts)
    for position, part in enumerate(parts):
        index = part.indices[0]
        if not isinstance(index, Ramp) or not is_constant(index.stride, count):
            return stmt
        is_alike = part.buffer is first.buffer and part.predicate is first.predicate
        if not is_alike or loads([part.value, index], first.buffer):
            return stmt
        if not Analyzer().can_prove_equal(index.base, first.indices[0].base + position):
            return stmt
    nest, width, zero = NestBuilder(), first.indices[0].lanes, IntImm("int64", 0)
    joined = nest.allocate([count * width], first.buffer.dtype, "joined")
    for position, part in enumerate(parts):
        nest.store(joined, [Ramp(zero + position * width, 1, width)], part.value)
    lanes = range(count * width)
    value = Shuffle(
        joined[Ramp(zero, 1, len(lanes))], (i % count * width + i // count for i in lanes)
    )
    mask = first.predicate
    mask = None if mask is None else Shuffle(mask, (i // count for i in lanes))
    nest.emit(BufferStore(first.buffer, value, [Ramp(first.indices[0].base, 1, len(lanes))], mask))
    return nest.finish()


def _base_and_stride(expr: PrimExpr) -> tuple[PrimExpr, PrimExpr] | None:
    """The value in lane 0 and the step between lanes, for a ramp or a scalar."""
    if isinstance(expr, Ramp):
        return expr.base, expr.stride
    return None if _is_vector(expr) else (expr, tir.const(0, expr.dtype))


def _is_zero_or_one(stride: PrimExpr) -> bool:
    return isinstance(stride, Cast) and stride.value.dtype == "bool"

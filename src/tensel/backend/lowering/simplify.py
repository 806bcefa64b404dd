"""Simplifies indices, extents and conditions, using the ranges of the loops around them.

    for j in range(8):                              for j in range(8):
        y[(i * 8 + j) // 8] += x[j]         ->          y[i] += x[j]

The analyzer assumes that nothing overflows. That holds for indices and guards, but not for data
(`tir.data`), which may wrap. So arithmetic on data is left as written, and data inside an index is
hidden behind a variable while the index is simplified.

Each loop whose bounds are not data is annotated with "most_iterations", for `vectorize`.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from tensel import tir
from tensel.arith import Analyzer
from tensel.ir import summary
from tensel.ir.node import Node
from tensel.ir.structural import exact_key
from tensel.ir.traversal import map_children, rewrite, substitute
from tensel.tir.buffer import BufferLoad
from tensel.tir.data import DataTracker
from tensel.tir.expr import (
    Add,
    Call,
    Division,
    ExprLike,
    IntImm,
    Logical,
    Mul,
    PrimExpr,
    Ramp,
    Sub,
    Var,
    is_constant,
    is_plainly_positive,
)
from tensel.tir.gpu import is_bound
from tensel.tir.stmt import (
    BufferStore,
    For,
    IfThenElse,
    LetStmt,
    Range,
    SeqStmt,
    Stmt,
    sequence,
)


def simplify_indices(body: Stmt, dims: Iterable[PrimExpr], marks_divisors: bool = False) -> Stmt:
    """The simplified body. `dims` are assumed not to be negative.

    With `marks_divisors`, a divisor `n` that is proved positive becomes `max(n, 1)`. Later steps
    can then see that the division needs no check.
    """
    return _Simplifier(body, dims, marks_divisors).statement(body)


class _Simplifier:
    def __init__(self, body: Stmt, dims: Iterable[PrimExpr], marks_divisors: bool) -> None:
        self._marks_divisors = marks_divisors
        self._analyzer = Analyzer()
        self._analyzer.assume_shape(dims)
        self._is_data = DataTracker(body).contains_data
        # Each expression met under the current assumptions, with its simpler form. The taps of an
        # unrolled window repeat the same few.
        self._known: dict[Hashable, tuple[PrimExpr, PrimExpr]] = {}

    def index(self, expr: PrimExpr) -> PrimExpr:
        if isinstance(expr, Ramp):
            return Ramp(self.index(expr.base), self.index(expr.stride), expr.lanes)
        if not self._is_data(expr):
            return self._simplified(expr)
        if expr.dtype != "int64":
            return self.value(expr)
        hidden: dict[Var, PrimExpr] = {}

        def hide(node: Any) -> Any:
            if isinstance(node, Add | Sub | Mul):
                return None
            if not self._is_data(node):
                return node
            var = Var("data", "int64")
            hidden[var] = self.value(node)
            return var

        return substitute(self._analyzer.simplify(rewrite(expr, before=hide)), hidden)

    def value(self, expr: PrimExpr) -> PrimExpr:
        """Simplifies the indices and guards inside a value, and leaves its arithmetic alone."""

        def before(node: Node) -> Node | None:
            if isinstance(node, BufferLoad):
                indices = list(map(self.index, node.indices))
                return BufferLoad(node.buffer, indices, node.predicate, node.span)
            if isinstance(node, Call) and node.intrinsic == "if_then_else":
                condition, *values = node.args
                return tir.if_then_else(self.guard(condition), *map(self.value, values))
            return None

        return rewrite(expr, before=before, having=summary.LOAD | summary.CALL)

    def guard(self, condition: PrimExpr) -> PrimExpr:
        """Each term is simplified alone. To assume the others meanwhile would take far longer."""
        if isinstance(condition, Logical):
            return type(condition).of(self.guard(condition.a), self.guard(condition.b))
        return self.value(condition) if self._is_data(condition) else self._simplified(condition)

    def _simplified(self, expr: PrimExpr) -> PrimExpr:
        if (key := exact_key(expr)) not in self._known:
            simpler = self._analyzer.simplify(expr)
            if self._marks_divisors:
                simpler = rewrite(simpler, self._with_marked_divisor, having=summary.DIVISION)
            self._known[key] = expr, simpler
        return self._known[key][1]

    def _with_marked_divisor(self, node: Node) -> Node:
        if not isinstance(node, Division) or node.dtype != "int64" or is_plainly_positive(node.b):
            return node
        is_positive = self._analyzer.const_int_bound(node.b).min_value > 0
        return node.replace(b=tir.Max(node.b, 1)) if is_positive else node

    @contextmanager
    def _assuming(self, fact: ExprLike = True) -> Iterator[None]:
        outer, self._known = self._known, {}
        with self._analyzer.constraint_scope(fact):
            yield
        self._known = outer

    def statement(self, stmt: Stmt) -> Stmt:
        match stmt:
            case BufferStore():
                indices = list(map(self.index, stmt.indices))
                return stmt.replace(indices=indices, value=self.value(stmt.value))
            case For():
                return self._loop(stmt)
            case IfThenElse():
                return self._branch(stmt)
            case LetStmt() if not self._is_data(stmt.var) and stmt.var.dtype == "int64":
                value = self.index(stmt.value)
                if isinstance(value, IntImm | Var):
                    return self.statement(substitute(stmt.body, {stmt.var: value}))
                # Tell the analyzer only the bounds of the variable. An equation for each let would
                # slow down every proof that fails.
                low, high = self._analyzer.const_int_bound(value)
                bounds = []
                if low > -(2**62):
                    bounds.append(stmt.var >= low)
                if high < 2**62:
                    bounds.append(stmt.var <= high)
                with self._assuming(tir.all(*bounds)):
                    return stmt.replace(value=value, body=self.statement(stmt.body))
            case SeqStmt():
                return sequence(*map(self.statement, stmt))
        return map_children(stmt, self._child)

    def _child(self, child: Node) -> Node:
        if isinstance(child, Stmt):
            return self.statement(child)
        return self.value(child) if isinstance(child, PrimExpr) else child

    def _loop(self, loop: For) -> Stmt:
        start, extent = self.index(loop.min), self.index(loop.extent)
        if isinstance(extent, IntImm) and extent.value < 1:
            return SeqStmt([])
        if self._is_data(start) or self._is_data(extent):
            return loop.replace(min=start, extent=extent, body=self.statement(loop.body))
        if is_constant(extent, 1):
            body = self.statement(substitute(loop.body, {loop.loop_var: start}))
            # A loop over a GPU's blocks or threads also says where a kernel begins.
            return loop.replace(min=start, extent=extent, body=body) if is_bound(loop) else body
        with self._assuming():
            self._analyzer.bind(loop.loop_var, Range.from_min_extent(start, extent))
            body = self.statement(loop.body)
        most = self._analyzer.const_int_bound(extent).max_value
        annotations = {**loop.annotations, "most_iterations": most}
        return loop.replace(min=start, extent=extent, body=body, annotations=annotations)

    def _branch(self, branch: IfThenElse) -> Stmt:
        condition = self.guard(branch.condition)
        if isinstance(condition, IntImm):
            taken = branch.then_case if condition.value else branch.else_case
            return SeqStmt([]) if taken is None else self.statement(taken)
        is_data = self._is_data(condition)
        cases = []
        for case, fact in (branch.then_case, condition), (branch.else_case, tir.Not(condition)):
            if case is not None:
                with self._assuming(True if is_data else fact):
                    cases.append(self.statement(case))
        return IfThenElse(condition, cases[0], cases[1] if len(cases) > 1 else None)

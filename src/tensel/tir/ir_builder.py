"""TVM's imperative builder of statements, as a front to `NestBuilder`.

ib = ir_builder.create()
x, y = ib.buffer_ptr(source), ib.buffer_ptr(target)
with ib.for_range(0, n) as i:
    y[i] = x[i] + 1
body = ib.get()
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any

from tensel.error import ModelError
from tensel.tir.buffer import Buffer, BufferLoad
from tensel.tir.builder import NestBuilder
from tensel.tir.expr import ExprLike, PrimExpr, Var, as_expr
from tensel.tir.op import unravel
from tensel.tir.stmt import Allocate, Evaluate, For, ForKind, LetStmt, Range, Stmt

__all__ = ["BufferVar", "IRBuilder", "create"]

_LOOP_KINDS = {
    "serial": ForKind.SERIAL,
    "parallel": ForKind.PARALLEL,
    "vectorize": ForKind.VECTORIZED,
    "unroll": ForKind.UNROLLED,
}


class BufferVar:
    """A buffer whose elements can be assigned to. A single index counts in row-major order."""

    __iter__ = None

    def __init__(self, nest: NestBuilder, buffer: Buffer) -> None:
        self._nest, self._buffer = nest, buffer

    @property
    def dtype(self) -> str:
        return self._buffer.dtype

    def asobject(self) -> Buffer:
        return self._buffer

    def __getitem__(self, index: Any) -> PrimExpr:
        if not isinstance(index, tuple | list):
            index = unravel(as_expr(index), self._buffer.shape)
        return BufferLoad(self._buffer, index)

    def __setitem__(self, index: Any, value: ExprLike) -> None:
        self._nest.assign(self[index], value)


class IRBuilder:
    """Collects statements. Each loop or condition is a `with` block."""

    def __init__(self) -> None:
        self._nest = NestBuilder()

    def emit(self, stmt: Stmt | PrimExpr | Callable[[Stmt], Stmt]) -> None:
        """Adds a statement, or a function that wraps the rest of the current scope."""
        self._nest.emit(Evaluate(stmt) if isinstance(stmt, PrimExpr) else stmt)

    def for_range(
        self,
        begin: ExprLike,
        end: ExprLike,
        name: str = "i",
        dtype: str | None = None,
        kind: str = "serial",
    ) -> AbstractContextManager[Var]:
        """A loop whose variable has the dtype of its bounds, unless `dtype` is given."""
        if kind not in _LOOP_KINDS:
            raise ModelError(f"a loop is one of {', '.join(_LOOP_KINDS)}, not {kind!r}")
        domain = Range(begin, end)
        var = Var(name, dtype or domain.extent.dtype)
        return self._nest.scope(
            lambda body: For(var, domain.min, domain.extent, _LOOP_KINDS[kind], body), var
        )

    def while_loop(self, condition: PrimExpr) -> AbstractContextManager[None]:
        return self._nest.repeat_while(condition)

    def if_scope(self, cond: ExprLike) -> AbstractContextManager[None]:
        return self._nest.when(as_expr(cond))

    def else_scope(self) -> AbstractContextManager[None]:
        """The other branch of the `if_scope` just before."""
        return self._nest.otherwise()

    def new_scope(self) -> AbstractContextManager[None]:
        """A scope that ends the lifetime of what is allocated in it."""
        return self._nest.scope(lambda body: body, None)

    def let(self, var_name: str, value: ExprLike) -> Var:
        """Computes `value` once for the rest of the scope."""
        var = Var(var_name, as_expr(value).dtype)
        self.emit(lambda body: LetStmt(var, value, body))
        return var

    def allocate(
        self, dtype: str, shape: Iterable[ExprLike] | ExprLike, name: str = "buf", scope: str = ""
    ) -> BufferVar:
        """An uninitialised buffer for the rest of the scope."""
        buffer = Buffer(shape, dtype, name, storage_scope=scope or "global")
        self.emit(lambda body: Allocate(buffer, body))
        return self.buffer_ptr(buffer)

    def buffer_ptr(self, buf: Buffer) -> BufferVar:
        return BufferVar(self._nest, buf)

    def likely(self, expr: ExprLike) -> PrimExpr:
        """The condition itself: the hint is dropped."""
        return as_expr(expr)

    def get(self) -> Stmt:
        """The finished statement."""
        return self._nest.finish()


def create() -> IRBuilder:
    return IRBuilder()

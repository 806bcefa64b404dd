"""Writing loop nests in Python, with `with` for each level of nesting."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import TypeVar

from tensel.ir.attrs import AttrsLike
from tensel.tir.buffer import Buffer, BufferLoad
from tensel.tir.expr import ExprLike, IntImm, PrimExpr, Var, as_expr
from tensel.tir.stmt import (
    Allocate,
    AssertStmt,
    BufferStore,
    Evaluate,
    For,
    ForKind,
    IfThenElse,
    LetStmt,
    Stmt,
    While,
    sequence,
)

T = TypeVar("T")

# What a scope holds so far: statements, and declarations that will wrap whatever follows them.
Item = Stmt | Callable[[Stmt], Stmt]


class NestBuilder:
    """Builds a statement imperatively, with a `with` block for each loop or condition.

    nest = NestBuilder()
    with nest.loop(n, "i") as i:
        nest.store(y, [i], x[i] + 1)
    body = nest.finish()
    """

    def __init__(self) -> None:
        self._scopes: list[list[Item]] = [[]]

    def emit(self, item: Item) -> None:
        """Adds a statement, or a function that wraps the rest of the current scope."""
        self._scopes[-1].append(item)

    def store(self, buffer: Buffer, indices: Iterable[ExprLike], value: ExprLike) -> None:
        self.emit(BufferStore(buffer, value, indices))

    def assign(self, element: PrimExpr, value: ExprLike) -> None:
        """Stores `value` in the element that the load `element` reads."""
        assert isinstance(element, BufferLoad)
        self.store(element.buffer, element.indices, value)

    def evaluate(self, value: PrimExpr) -> None:
        self.emit(Evaluate(value))

    def let(self, name: str, value: ExprLike) -> PrimExpr:
        """Computes `value` once for the rest of the scope."""
        expr = as_expr(value, "int64")
        if isinstance(expr, IntImm | Var):
            return expr
        var = Var(name, expr.dtype)
        self.emit(lambda body: LetStmt(var, expr, body))
        return var

    def allocate(self, shape: Iterable[ExprLike], dtype: str, name: str) -> Buffer:
        """An uninitialised buffer for the rest of the scope."""
        buffer = Buffer([as_expr(dim, "int64") for dim in shape], dtype, name)
        self.emit(lambda body: Allocate(buffer, body))
        return buffer

    def require(self, condition: PrimExpr, message: str, *values: ExprLike) -> None:
        """Fails the call unless `condition` holds. `{0}` in the message is the first value."""
        self.emit(lambda body: AssertStmt(condition, message, body, values))

    @contextmanager
    def scope(self, wrap: Callable[[Stmt], Stmt], value: T) -> Iterator[T]:
        """Yields `value`, collects the statements of the `with` body, and emits `wrap(body)`."""
        self._scopes.append([])
        yield value
        body = self.finish()
        self.emit(wrap(body))

    def loop(
        self,
        extent: ExprLike,
        name: str,
        kind: ForKind = ForKind.SERIAL,
        annotations: AttrsLike = None,
    ) -> AbstractContextManager[Var]:
        var = Var(name, "int64")
        return self.scope(lambda body: For(var, 0, extent, kind, body, None, annotations), var)

    @contextmanager
    def grid(self, shape: Sequence[ExprLike]) -> Iterator[list[Var]]:
        """One serial loop for each dimension."""
        with ExitStack() as loops:
            yield [loops.enter_context(self.loop(n, f"i{axis}")) for axis, n in enumerate(shape)]

    @contextmanager
    def rows(self, shape: Sequence[ExprLike]) -> Iterator[list[Var]]:
        """A `grid` whose last loop is vectorised, so its iterations must be independent."""
        with self.grid(shape[:-1]) as outer, ExitStack() as loops:
            lanes = (self.loop(n, "lane", ForKind.VECTORIZED) for n in shape[-1:])
            yield [*outer, *map(loops.enter_context, lanes)]

    def when(self, condition: ExprLike) -> AbstractContextManager[None]:
        return self.scope(
            lambda body: body if condition is True else IfThenElse(condition, body), None
        )

    def otherwise(self) -> AbstractContextManager[None]:
        """The `else` branch of the `when` just before."""
        branch = self._scopes[-1].pop()
        assert isinstance(branch, IfThenElse)
        return self.scope(lambda body: branch.replace(else_case=body), None)

    def repeat_while(self, condition: PrimExpr) -> AbstractContextManager[None]:
        return self.scope(lambda body: While(condition, body), None)

    def finish(self) -> Stmt:
        """Closes the current scope and returns its statement."""
        return assemble(self._scopes.pop())


def assemble(items: Sequence[Item]) -> Stmt:
    """The statement of a scope, in which each declaration wraps the items after it."""

    def joined(backwards: list[Stmt]) -> Stmt:
        return backwards[0] if len(backwards) == 1 else sequence(*reversed(backwards))

    following: list[Stmt] = []
    for item in reversed(items):
        if isinstance(item, Stmt):
            following.append(item)
        else:
            following = [item(joined(following))]
    return joined(following)

"""Statements of the loop IR: loops, stores, and the blocks that schedules move around."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import Any, ClassVar

from tensel.error import ModelError
from tensel.ir import dtype as dtypes
from tensel.ir import summary
from tensel.ir.attrs import AttrsLike, DictAttrs, as_attrs
from tensel.ir.node import Node
from tensel.ir.span import Span
from tensel.tir.buffer import Buffer, element_access
from tensel.tir.expr import (
    Cast,
    ExprLike,
    PrimExpr,
    StringImm,
    Var,
    as_expr,
    bound_value,
    const,
    promote,
)


class Range(Node, key="ir.Range", marks=0):
    """The half-open range of integers `[min, min + extent)`."""

    min: PrimExpr
    extent: PrimExpr

    def __init__(
        self, begin: ExprLike, end: ExprLike | None = None, span: Span | None = None
    ) -> None:
        begin, end = promote(0, begin) if end is None else promote(begin, end)
        self._assign(min=begin, extent=end - begin, span=span)

    @classmethod
    def from_min_extent(
        cls, min_value: ExprLike, extent: ExprLike, span: Span | None = None
    ) -> Range:
        result = object.__new__(cls)
        min_value, extent = promote(min_value, extent)
        result._assign(min=min_value, extent=extent, span=span)
        return result

    @classmethod
    def _from_fields(cls, **fields: Any) -> Any:
        return cls.from_min_extent(fields["min"], fields["extent"], fields.get("span"))


class IterVar(PrimExpr, key="tir.IterVar", binds=("var",), exports=True):
    """An axis of a block or of a reduction. In an expression it stands for its variable."""

    # The values of `iter_type`, as in TVM. DataPar is a spatial axis, and CommReduce a reduction.
    DataPar: ClassVar[int] = 0
    CommReduce: ClassVar[int] = 2
    Ordered: ClassVar[int] = 3
    Opaque: ClassVar[int] = 4

    dom: Range
    var: Var
    iter_type: int

    def __init__(
        self,
        dom: Range | tuple[ExprLike, ExprLike],
        var: Var | str,
        iter_type: int,
        span: Span | None = None,
    ) -> None:
        dom = dom if isinstance(dom, Range) else Range(*dom)
        var = Var(var, dom.extent.dtype) if isinstance(var, str) else var
        self._assign(dom=dom, var=var, iter_type=iter_type, dtype=var.dtype, span=span)

    _is_axis = True

    def as_operand(self) -> Var:
        return self.var

    @property
    def is_reduction(self) -> bool:
        return self.iter_type == IterVar.CommReduce


class Stmt(Node, marks=0):
    """The base of all statements."""


def _condition(value: ExprLike) -> PrimExpr:
    value = as_expr(value)
    if value.dtype != "bool":
        raise ModelError(f"a condition must be a boolean, not {value.dtype}")
    return value


class BufferStore(Stmt, key="tir.BufferStore", marks=summary.STORE):
    """Writes an element, converted to the buffer's dtype, in the lanes that `predicate` allows."""

    buffer: Buffer
    value: PrimExpr
    indices: tuple[PrimExpr, ...]
    predicate: PrimExpr | None

    def __init__(
        self,
        buffer: Buffer,
        value: ExprLike,
        indices: Iterable[ExprLike],
        predicate: PrimExpr | None = None,
        span: Span | None = None,
    ) -> None:
        indices, dtype = element_access(buffer, indices)
        if isinstance(value, int | float) and dtypes.is_float(dtype):
            value = const(value, dtype)
        value = Cast.of(dtype, value)
        self._assign(buffer=buffer, value=value, indices=indices, predicate=predicate, span=span)


class ForKind(IntEnum):
    """How a loop runs. Parallel and vectorised loops promise that their iterations commute."""

    SERIAL = 0
    PARALLEL = 1
    VECTORIZED = 2
    UNROLLED = 3
    THREAD_BINDING = 4


class For(Stmt, key="tir.For", binds=("loop_var",), marks=summary.LOOP):
    """Runs `body` for each of `extent` values from `min`; not at all if `extent` is below 1."""

    loop_var: Var
    min: PrimExpr
    extent: PrimExpr
    kind: ForKind
    body: Stmt
    thread_binding: str | None
    annotations: DictAttrs

    def __init__(
        self,
        loop_var: Var,
        min: ExprLike,
        extent: ExprLike,
        kind: int,
        body: Stmt,
        thread_binding: str | None = None,
        annotations: AttrsLike = None,
        span: Span | None = None,
    ) -> None:
        bounds = [as_expr(min), as_expr(extent)]
        if not all(dtypes.is_integer(part.dtype) for part in [loop_var, *bounds]):
            raise ModelError(f"the loop over {loop_var.name} needs integer bounds")
        self._assign(
            loop_var=loop_var,
            min=bounds[0].astype(loop_var.dtype),
            extent=bounds[1].astype(loop_var.dtype),
            kind=ForKind(kind),
            body=body,
            thread_binding=thread_binding,
            annotations=as_attrs(annotations),
            span=span,
        )

    @property
    def domain(self) -> Range:
        return Range.from_min_extent(self.min, self.extent)


class While(Stmt, key="tir.While"):
    condition: PrimExpr
    body: Stmt

    def __init__(self, condition: ExprLike, body: Stmt, span: Span | None = None) -> None:
        self._assign(condition=_condition(condition), body=body, span=span)


class IfThenElse(Stmt, key="tir.IfThenElse"):
    condition: PrimExpr
    then_case: Stmt
    else_case: Stmt | None

    def __init__(
        self,
        condition: ExprLike,
        then_case: Stmt,
        else_case: Stmt | None = None,
        span: Span | None = None,
    ) -> None:
        self._assign(
            condition=_condition(condition), then_case=then_case, else_case=else_case, span=span
        )


class SeqStmt(Stmt, key="tir.SeqStmt"):
    """Statements in order. Nested sequences are flattened; an empty one does nothing."""

    seq: tuple[Stmt, ...]

    def __init__(self, seq: Iterable[Stmt], span: Span | None = None) -> None:
        self._assign(seq=tuple(part for stmt in seq for part in statements(stmt)), span=span)

    def __getitem__(self, index: int) -> Stmt:
        return self.seq[index]

    def __iter__(self) -> Iterator[Stmt]:
        return iter(self.seq)

    def __len__(self) -> int:
        return len(self.seq)


def statements(stmt: Stmt) -> tuple[Stmt, ...]:
    """`stmt` as a flat sequence."""
    return stmt.seq if isinstance(stmt, SeqStmt) else (stmt,)


def sequence(*parts: Stmt) -> Stmt:
    """The statements in order, without a `SeqStmt` around a single one."""
    flat = SeqStmt(parts)
    return flat[0] if len(flat) == 1 else flat


class LetStmt(Stmt, key="tir.LetStmt", binds=("var",)):
    """Computes `value` once, and binds it to `var` in `body`."""

    var: Var
    value: PrimExpr
    body: Stmt

    def __init__(self, var: Var, value: ExprLike, body: Stmt, span: Span | None = None) -> None:
        self._assign(var=var, value=bound_value(var, value), body=body, span=span)


class AssertStmt(Stmt, key="tir.AssertStmt"):
    """Fails the call unless `condition` holds.

    With `values`, which are integers, `{0}`, `{1}`, ... in the message stand for them.
    """

    condition: PrimExpr
    message: StringImm
    body: Stmt
    values: tuple[PrimExpr, ...]

    def __init__(
        self,
        condition: ExprLike,
        message: StringImm | str,
        body: Stmt,
        values: Iterable[ExprLike] = (),
        span: Span | None = None,
    ) -> None:
        self._assign(
            condition=_condition(condition),
            message=StringImm(message) if isinstance(message, str) else message,
            body=body,
            values=tuple(as_expr(value) for value in values),
            span=span,
        )


class Allocate(Stmt, key="tir.Allocate", binds=("buffer",)):
    """Provides an uninitialised buffer for the time that `body` runs."""

    buffer: Buffer
    body: Stmt

    def __init__(self, buffer: Buffer, body: Stmt, span: Span | None = None) -> None:
        self._assign(buffer=buffer, body=body, span=span)


class Evaluate(Stmt, key="tir.Evaluate"):
    """Computes a value for its effect."""

    value: PrimExpr

    def __init__(self, value: ExprLike, span: Span | None = None) -> None:
        self._assign(value=as_expr(value), span=span)


class Block(Stmt, key="tir.Block", binds=("iter_vars", "alloc_buffers"), hints=("name_hint",)):
    """A computation over its own axes, independent of the loops that run it.

    Instances that differ in a spatial axis are independent. `init` runs once for each spatial
    point, before the reduction over the other axes, even when that reduction is empty.

    Read and write regions are always derived from the body, so they cannot be stale. The
    constructor accepts TVM's `reads` and `writes` and ignores them.
    """

    iter_vars: tuple[IterVar, ...]
    alloc_buffers: tuple[Buffer, ...]
    name_hint: str
    init: Stmt | None
    body: Stmt
    annotations: DictAttrs

    def __init__(
        self,
        iter_vars: Iterable[IterVar],
        reads: object = None,
        writes: object = None,
        name_hint: str = "",
        body: Stmt | None = None,
        init: Stmt | None = None,
        alloc_buffers: Iterable[Buffer] | None = None,
        *,
        annotations: AttrsLike = None,
        span: Span | None = None,
    ) -> None:
        self._assign(
            iter_vars=tuple(iter_vars),
            alloc_buffers=tuple(alloc_buffers or ()),
            name_hint=name_hint,
            init=init,
            body=SeqStmt([]) if body is None else body,
            annotations=as_attrs(annotations),
            span=span,
        )

    @property
    def spatial_axes(self) -> list[IterVar]:
        """The axes that the block does not reduce over."""
        return [axis for axis in self.iter_vars if not axis.is_reduction]


class BlockRealize(Stmt, key="tir.BlockRealize"):
    """Runs one instance of a block, with a value for each axis, if `predicate` holds."""

    iter_values: tuple[PrimExpr, ...]
    predicate: PrimExpr
    block: Block

    def __init__(
        self,
        iter_values: Iterable[ExprLike],
        predicate: ExprLike,
        block: Block,
        span: Span | None = None,
    ) -> None:
        values = tuple(iter_values)
        if len(values) != len(block.iter_vars):
            raise ModelError(
                f"block {block.name_hint!r} has {len(block.iter_vars)} axes, not {len(values)}"
            )
        values = tuple(Cast.of(a.dtype, v) for a, v in zip(block.iter_vars, values, strict=True))
        self._assign(iter_values=values, predicate=_condition(predicate), block=block, span=span)

    @property
    def bindings(self) -> dict[Var, PrimExpr]:
        """The value of each axis variable."""
        return {a.var: v for a, v in zip(self.block.iter_vars, self.iter_values, strict=True)}

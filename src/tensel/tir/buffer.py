"""Buffers: the multidimensional arrays that loop functions read and write."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Self, cast

from tensel.error import ModelError
from tensel.importing.lazy import lazy_attribute
from tensel.ir import dtype as dtypes
from tensel.ir import summary
from tensel.ir.node import Node
from tensel.ir.span import Span
from tensel.tir.expr import ExprLike, PrimExpr, Var, as_expr


class Buffer(Node, key="tir.Buffer", hints=("name",), variable=True, marks=0):
    """An array, row-major unless it has `strides`, which count elements."""

    shape: tuple[PrimExpr, ...]
    dtype: str
    name: str
    strides: tuple[PrimExpr, ...]
    storage_scope: str

    def __init__(
        self,
        shape: Iterable[ExprLike] | ExprLike,
        dtype: str = "float32",
        name: str = "buffer",
        strides: Iterable[ExprLike] = (),
        storage_scope: str = "global",
        span: Span | None = None,
    ) -> None:
        shape = _indices(shape if isinstance(shape, Iterable) else [shape], name)
        strides = _indices(strides, name)
        if strides and len(strides) != len(shape):
            raise ModelError(f"{name} has {len(shape)} dimensions but {len(strides)} strides")
        self._assign(
            shape=shape,
            dtype=dtypes.canonical(dtype),
            name=name,
            strides=strides,
            storage_scope=storage_scope,
            span=span,
        )

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def scope(self) -> str:
        return self.storage_scope

    @lazy_attribute
    def data(self) -> Var:
        """The handle that stands for this buffer among a function's parameters."""
        return Var(self.name, "handle")

    def __getitem__(self, indices: Any) -> PrimExpr:
        return BufferLoad(self, indices if isinstance(indices, tuple | list) else [indices])

    # Indexing builds expressions and never raises IndexError, so iteration would not end.
    __iter__ = None

    def offset_of(self, indices: Iterable[ExprLike]) -> PrimExpr:
        """The flat offset of an element, counted in elements, as int64."""
        offset = as_expr(0, "int64")
        for axis, index in enumerate(indices):
            if self.strides:
                offset += self.strides[axis].astype("int64") * index
            else:
                offset = offset * self.shape[axis] + index
        return offset


def decl_buffer(
    shape: Iterable[ExprLike] | ExprLike,
    dtype: str | None = None,
    name: str = "buffer",
    *,
    strides: Iterable[ExprLike] | None = None,
    scope: str = "global",
) -> Buffer:
    """A new buffer, float32 unless told otherwise."""
    return Buffer(shape, dtype or "float32", name, strides or (), scope or "global")


def _indices(values: Iterable[ExprLike], name: str) -> tuple[PrimExpr, ...]:
    indices = tuple(as_expr(value) for value in values)
    for index in indices:
        if not dtypes.is_integer(index.dtype):
            raise ModelError(f"dimensions and indices of {name} are integers, not {index.dtype}")
    return indices


def index_dtype(dim: PrimExpr) -> str | None:
    """The dtype that a Python integer takes when it indexes `dim`, if not the usual one."""
    return "int64" if dim.dtype == "int64" else None


def element_access(buffer: Buffer, indices: Iterable[ExprLike]) -> tuple[tuple[PrimExpr, ...], str]:
    """Checked indices into `buffer`, and the dtype they select: a vector index selects a vector."""
    given = tuple(indices)
    if len(given) != buffer.ndim:
        raise ModelError(f"{buffer.name} has {buffer.ndim} dimensions, not {len(given)}")
    for index in given:
        if not isinstance(index, PrimExpr) or index.dtype != "int64" or index._is_axis:
            break
    else:  # The usual case needs no conversion.
        return cast("tuple[PrimExpr, ...]", given), dtypes.element(buffer.dtype)
    checked = _indices(map(as_expr, given, map(index_dtype, buffer.shape)), buffer.name)
    lanes = max((dtypes.lanes(index.dtype) for index in checked), default=1)
    return checked, dtypes.with_lanes(buffer.dtype, lanes)


class BufferLoad(PrimExpr, key="tir.BufferLoad", marks=summary.LOAD):
    """An element of a buffer. Lanes that `predicate` turns off read nothing and give 0."""

    buffer: Buffer
    indices: tuple[PrimExpr, ...]
    predicate: PrimExpr | None

    def __init__(
        self,
        buffer: Buffer,
        indices: Iterable[ExprLike],
        predicate: PrimExpr | None = None,
        span: Span | None = None,
    ) -> None:
        indices, dtype = element_access(buffer, indices)
        self._assign(buffer=buffer, indices=indices, predicate=predicate, dtype=dtype, span=span)

    def _find_children(self) -> tuple[Node, ...]:
        found = self.buffer, *self.indices
        return found if self.predicate is None else (*found, self.predicate)

    def _with_children(self, children: list[Any]) -> Self:
        predicate = None if self.predicate is None else children.pop()
        return type(self)(children[0], children[1:], predicate, self.span)

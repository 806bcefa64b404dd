"""Static types: struct info without its dimensions and values."""

from __future__ import annotations

from tensel.ir import dtype as dtypes
from tensel.ir.span import Span
from tensel.ir.type import Type


class ObjectType(Type, key="relax.ObjectType"):
    def __init__(self, span: Span | None = None) -> None:
        self._assign(span=span)


class PackedFuncType(Type, key="relax.PackedFuncType"):
    def __init__(self, span: Span | None = None) -> None:
        self._assign(span=span)


class ShapeType(Type, key="relax.ShapeType"):
    ndim: int

    def __init__(self, ndim: int = -1, span: Span | None = None) -> None:
        self._assign(ndim=ndim, span=span)


class TensorType(Type, key="relax.DynTensorType"):
    ndim: int
    dtype: str

    def __init__(self, ndim: int = -1, dtype: str = "float32", span: Span | None = None) -> None:
        self._assign(ndim=ndim, dtype=dtypes.canonical(dtype), span=span)

"""Static types, as in TVM's interface: struct info without its dimensions and values."""

from __future__ import annotations

from tensel.ir import dtype as dtypes
from tensel.ir.expr import StructInfo
from tensel.ir.span import Span
from tensel.ir.type import FuncType, PrimType, TupleType, Type
from tensel.relax import struct_info as infos


class ObjectType(Type, key="relax.ObjectType"):
    """The type of any value."""


class PackedFuncType(Type, key="relax.PackedFuncType"):
    """The type of an external function, whose parameters are unknown."""


class ShapeType(Type, key="relax.ShapeType"):
    ndim: int

    def __init__(self, ndim: int = -1, span: Span | None = None) -> None:
        self._assign(ndim=ndim, span=span)


class TensorType(Type, key="relax.DynTensorType"):
    ndim: int
    dtype: str

    def __init__(self, ndim: int = -1, dtype: str = "float32", span: Span | None = None) -> None:
        self._assign(ndim=ndim, dtype=dtypes.canonical(dtype), span=span)


def get_static_type(sinfo: StructInfo) -> Type:
    """The type of the values that struct info describes."""
    match sinfo:
        case infos.PrimStructInfo():
            return PrimType(sinfo.dtype)
        case infos.ShapeStructInfo():
            return ShapeType(sinfo.ndim)
        case infos.TensorStructInfo():
            return TensorType(sinfo.ndim, sinfo.dtype)
        case infos.TupleStructInfo():
            return TupleType(map(get_static_type, sinfo.fields))
        case infos.FuncStructInfo(params=tuple() as params):
            return FuncType(map(get_static_type, params), get_static_type(sinfo.ret))
        case infos.FuncStructInfo():
            return PackedFuncType()
    return ObjectType()

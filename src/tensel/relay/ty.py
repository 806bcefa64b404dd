"""Relay's types. The types that modules and the other IRs also need come from `tensel.ir`."""

from __future__ import annotations

import typing
from collections.abc import Iterable

from tensel.arith import Analyzer
from tensel.error import ModelError
from tensel.importing.facades import defined_names
from tensel.ir import dtype as dtypes
from tensel.ir.expr import EnvFunc
from tensel.ir.node import Node
from tensel.ir.span import Span
from tensel.ir.traversal import walk
from tensel.ir.type import FuncType, GlobalTypeVar, TupleType, Type, TypeCall, TypeKind, TypeVar
from tensel.tir.expr import BinaryOp, ExprLike, IntImm, PrimExpr, as_expr


class Any(PrimExpr, key="tir.Any"):
    """A dimension that is known only at run time. Two of them need not be the same size."""

    def __init__(self, span: Span | None = None) -> None:
        self._assign(dtype="int64", span=span)


def _dimension(value: ExprLike) -> PrimExpr:
    dim = as_expr(value, "int64")
    if not dtypes.is_integer(dim.dtype) or isinstance(value, float):
        raise ModelError(f"a dimension must be an integer, not {value!r}")
    if isinstance(dim, BinaryOp):  # In normal form, so that `n + n` and `n * 2` are one type.
        dim = Analyzer().simplify(dim)
    if not isinstance(dim, IntImm):
        return dim
    if dim.value < 0:
        raise ModelError(f"a dimension cannot be {dim.value}: relay.Any() is an unknown one")
    return dim.astype("int64")


class TensorType(Type, key="relay.TensorType"):
    """A tensor of known rank and dtype.

    A dimension is an int64 literal, `Any`, or an expression over symbols of any integer dtype.
    """

    shape: tuple[PrimExpr, ...]
    dtype: str

    def __init__(
        self, shape: Iterable[ExprLike], dtype: typing.Any = "float32", span: Span | None = None
    ) -> None:
        if not isinstance(shape, Iterable) or isinstance(shape, str):
            raise ModelError(f"a shape is a list of dimensions, not {type(shape).__name__}")
        dtype = "bool" if isinstance(dtype, str) and dtype == "uint1" else dtype  # As in TVM.
        self._assign(shape=tuple(map(_dimension, shape)), dtype=dtypes.canonical(dtype), span=span)

    @property
    def concrete_shape(self) -> tuple[int, ...]:
        """The shape as integers, which all its dimensions must be."""
        sizes = tuple(dim.value for dim in self.shape if isinstance(dim, IntImm))
        if len(sizes) != len(self.shape):
            raise ModelError(f"{self} has a dimension that is not a number")
        return sizes


class IncompleteType(Type, key="ir.IncompleteType", variable=True):
    """A unification variable: a type that inference has yet to find."""

    kind: TypeKind

    def __init__(self, kind: TypeKind = TypeKind.Type, span: Span | None = None) -> None:
        self._assign(kind=TypeKind(kind), span=span)


class RefType(Type, key="relay.RefType"):
    """The type of a mutable cell that holds values of the type `value`."""

    value: Type

    def __init__(self, value: Type, span: Span | None = None) -> None:
        self._assign(value=value, span=span)


RelayRefType = RefType


class TypeConstraint(Type):
    """A condition that a signature puts on its types."""


class TypeRelation(TypeConstraint, key="ir.TypeRelation"):
    """Requires the relation `func` to hold of `args`. The first `num_inputs` decide the rest."""

    func: EnvFunc | None
    args: tuple[Type, ...]
    num_inputs: int
    attrs: Node | None

    def __init__(
        self,
        func: EnvFunc | None,
        args: Iterable[Type],
        num_inputs: int,
        attrs: Node | None = None,
        span: Span | None = None,
    ) -> None:
        self._assign(func=func, args=tuple(args), num_inputs=num_inputs, attrs=attrs, span=span)


def ShapeVar(name: str) -> TypeVar:
    """A type variable that stands for a shape."""
    return TypeVar(name, TypeKind.ShapeVar)


def scalar_type(dtype: str) -> TensorType:
    """A tensor of rank 0."""
    return TensorType((), dtype)


def is_dynamic(tensor_type: Type) -> bool:
    """Whether a type has a dimension that is `Any`."""
    return any(isinstance(part, Any) for part in walk(tensor_type))


__all__ = ["FuncType", "GlobalTypeVar", "TupleType", "Type", "TypeCall", "TypeKind", "TypeVar"]
__all__ += defined_names(globals())

"""Struct info: the graph IR's types, which say what is known of a value before it is computed.

Any part may be unknown: a tensor's dtype is then "", its rank -1 and its shape None. A dimension is
a scalar expression over symbolic variables (*symbols*), as in `(n, n * 4)`. A symbol is defined
where it first stands alone in a parameter or a `match_cast`. `lattice.py` compares struct info.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from tensel.error import ModelError
from tensel.ir import dtype as dtypes
from tensel.ir.expr import EnvFunc, RelaxExpr, StructInfo, VDevice
from tensel.ir.span import Span
from tensel.tir.buffer import Buffer
from tensel.tir.expr import ExprLike, IntImm, PrimExpr, as_expr
from tensel.tir.function import PrimFunc

UNKNOWN_RANK = -1

Dims = tuple[PrimExpr, ...]
Info = TypeVar("Info", bound=StructInfo)


def as_dims(values: Iterable[ExprLike]) -> Dims:
    """Dimensions as int64 expressions. Literals are converted; anything else must be int64."""
    if not isinstance(values, (tuple, list, Iterable)):  # The last check alone would be slow.
        raise ModelError(f"a shape is a list of dimensions, not {type(values).__name__}")
    dims = []
    for value in values:
        if (dim := as_expr(value, "int64")).dtype != "int64":
            if not isinstance(dim, IntImm):
                raise ModelError(f"a dimension must be int64, not {dim.dtype}")
            dim = dim.astype("int64")
        dims.append(dim)
    return tuple(dims)


def _rank(ndim: int, shape: object) -> int:
    if ndim < UNKNOWN_RANK:
        raise ModelError(f"ndim cannot be {ndim}")
    if shape is not None and ndim != UNKNOWN_RANK:
        raise ModelError("give either a shape or ndim, not both")
    return int(ndim)


class ObjectStructInfo(StructInfo, key="relax.ObjectStructInfo"):
    """Any value at all: the top of the lattice."""


class PrimStructInfo(StructInfo, key="relax.PrimStructInfo"):
    """A scalar of a known dtype, and perhaps a known value."""

    dtype: str
    value: PrimExpr | None

    def __init__(
        self, dtype: str | None = None, value: ExprLike | None = None, span: Span | None = None
    ) -> None:
        if isinstance(dtype, PrimExpr | int | float):
            raise ModelError("the first argument of PrimStructInfo is a dtype: pass value=...")
        if isinstance(dtype, list | tuple):
            raise ModelError(f"expected a dtype, not {dtype!r}")
        if value is None and dtype is None:
            raise ModelError("PrimStructInfo needs a dtype or a value")
        known = None if value is None else as_expr(value, dtype or "int64")
        name = known.dtype if dtype is None and known is not None else dtypes.canonical(dtype)
        if known is not None and known.dtype != name:
            raise ModelError(f"the value is {known.dtype}, but the dtype given is {name}")
        self._assign(dtype=name, value=known, span=span)


class ShapeStructInfo(StructInfo, key="relax.ShapeStructInfo"):
    """A shape: a tuple of dimensions, with perhaps a known length and known values."""

    values: Dims | None
    ndim: int

    def __init__(
        self,
        values: Iterable[ExprLike] | None = None,
        ndim: int = UNKNOWN_RANK,
        span: Span | None = None,
    ) -> None:
        ndim = _rank(ndim, values)
        dims = None if values is None else as_dims(values)
        self._assign(values=dims, ndim=ndim if dims is None else len(dims), span=span)

    @classmethod
    def _from_fields(cls, **fields: Any) -> Any:
        return cls(**fields if fields["values"] is None else fields | {"ndim": UNKNOWN_RANK})

    def is_unknown_ndim(self) -> bool:
        return self.ndim == UNKNOWN_RANK


class ShapeExpr(RelaxExpr, key="relax.expr.ShapeExpr", marks=0):
    """A shape with explicit dimensions. It is an expression, and a tensor's usual `shape`."""

    values: Dims

    def __init__(self, values: Iterable[ExprLike], span: Span | None = None) -> None:
        info = ShapeStructInfo(values)
        self._assign(values=info.values, struct_info_=info, span=span)

    def __getitem__(self, index: Any) -> Any:
        return self.values[index]

    def __iter__(self) -> Iterator[PrimExpr]:
        return iter(self.values)

    def __len__(self) -> int:
        return len(self.values)


class TensorStructInfo(StructInfo, key="relax.TensorStructInfo"):
    """A tensor. Its shape is a `ShapeExpr`, a variable that holds a shape, or None."""

    shape: RelaxExpr | None
    dtype: str
    vdevice: VDevice | None
    ndim: int

    def __init__(
        self,
        shape: RelaxExpr | Iterable[ExprLike] | None = None,
        dtype: str | None = "float32",
        vdevice: VDevice | None = None,
        ndim: int = UNKNOWN_RANK,
        span: Span | None = None,
    ) -> None:
        ndim = _rank(ndim, shape)
        if shape is not None:
            shape = shape if isinstance(shape, RelaxExpr) else ShapeExpr(shape)
            is_leaf = isinstance(shape, ShapeExpr) or shape._is_variable
            if not is_leaf or not isinstance(shape.struct_info_, ShapeStructInfo):
                raise ModelError("a tensor's shape is a ShapeExpr or a variable that holds a shape")
            ndim = shape.struct_info_.ndim
        dtype = dtypes.canonical(dtype)
        self._assign(shape=shape, dtype=dtype, vdevice=vdevice, ndim=ndim, span=span)

    @classmethod
    def _from_fields(cls, **fields: Any) -> Any:
        return cls(**fields if fields["shape"] is None else fields | {"ndim": UNKNOWN_RANK})

    def is_unknown_ndim(self) -> bool:
        return self.ndim == UNKNOWN_RANK

    def is_unknown_dtype(self) -> bool:
        return not self.dtype

    def get_shape(self) -> Dims | None:
        """The dimensions, if they are known."""
        return None if self.shape is None else dims_of(self.shape.struct_info)


class TupleStructInfo(StructInfo, key="relax.TupleStructInfo"):
    fields: tuple[StructInfo, ...]

    def __init__(self, fields: Iterable[StructInfo], span: Span | None = None) -> None:
        if not isinstance(fields, Iterable):
            raise ModelError(f"the fields of a tuple are a list, not {type(fields).__name__}")
        self._assign(fields=tuple(map(as_struct_info, fields)), span=span)


class FuncStructInfo(StructInfo, key="relax.FuncStructInfo", patterns=("params",)):
    """A function's signature.

    An opaque function has None for `params`, and may have a `derive_func` that computes the struct
    info of each call's result.
    """

    params: tuple[StructInfo, ...] | None
    ret: StructInfo
    derive_func: EnvFunc | None
    purity: bool

    def __init__(
        self,
        params: Iterable[StructInfo] | None,
        ret: StructInfo,
        purity: bool = True,
        span: Span | None = None,
        *,
        derive_func: EnvFunc | None = None,
    ) -> None:
        if not isinstance(params, Iterable | None):
            raise ModelError(f"the parameters are a list, not {type(params).__name__}")
        if derive_func is not None and params is not None:
            raise ModelError("only an opaque function can have a derive function")
        self._assign(
            params=None if params is None else tuple(map(as_struct_info, params)),
            ret=as_struct_info(ret),
            derive_func=derive_func,
            purity=bool(purity),
            span=span,
        )

    @staticmethod
    def opaque_func(
        *,
        ret: StructInfo | None = None,
        derive_func: EnvFunc | str | None = None,
        purity: bool = False,
        span: Span | None = None,
    ) -> FuncStructInfo:
        """A function that takes anything. Give at most one of `ret` and `derive_func`."""
        if ret is not None and derive_func is not None:
            raise ModelError("give an opaque function either ret or derive_func, not both")
        derive = EnvFunc.get(derive_func) if isinstance(derive_func, str) else derive_func
        return FuncStructInfo(None, ret or ObjectStructInfo(), purity, span, derive_func=derive)

    def is_opaque(self) -> bool:
        return self.params is None


def as_struct_info(value: Any) -> StructInfo:
    """`value`, checked to be struct info. A constructor, such as a bare `R.Tensor`, is called."""
    info = value() if callable(value) and not isinstance(value, RelaxExpr) else value
    if not isinstance(info, StructInfo):
        raise ModelError(f"expected struct info, not {type(value).__name__}")
    return info


def dims_of(info: StructInfo) -> Dims | None:
    """The dimensions of a tensor or the values of a shape, if they are known."""
    if isinstance(info, TensorStructInfo):
        return info.get_shape()
    return info.values if isinstance(info, ShapeStructInfo) else None


def prim_func_struct_info(function: PrimFunc) -> FuncStructInfo:
    """A loop function's signature in the graph: impure, with its outputs as parameters."""
    params: list[StructInfo] = []
    for argument in function.arguments:
        if isinstance(argument, Buffer):
            shape = [dim.astype("int64") for dim in argument.shape]
            params.append(TensorStructInfo(shape, argument.dtype))
        elif argument.dtype == "handle":
            params.append(ObjectStructInfo())
        else:
            params.append(PrimStructInfo(value=argument))
    return FuncStructInfo(params, TupleStructInfo([]), purity=False)


def get_struct_info(expr: RelaxExpr) -> StructInfo:
    """The struct info of an expression, which must have one."""
    return expr.struct_info


def match_struct_info(expr: RelaxExpr, kind: type[Info]) -> Info | None:
    """The struct info of an expression, if it has one of this kind."""
    return expr.struct_info_ if isinstance(expr.struct_info_, kind) else None


def has_void_struct_info(expr: RelaxExpr) -> bool:
    """Whether the expression is known to give the empty tuple."""
    return isinstance(expr.struct_info_, TupleStructInfo) and not expr.struct_info_.fields


def update_struct_info(expr: RelaxExpr, struct_info: StructInfo) -> None:
    """Gives struct info to an expression that has none yet."""
    if expr.struct_info_ is not None:
        raise ModelError(f"this {type(expr).__name__} already has struct info, which cannot change")
    expr._assign(struct_info_=as_struct_info(struct_info))

"""Tensors that are inputs, or are defined by a formula for each element."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, cast

from tensel.error import ModelError
from tensel.ir.attrs import AttrsLike, DictAttrs, as_attrs
from tensel.ir.traversal import find_all
from tensel.te.reducer import CustomReduce
from tensel.te.reduction import Reduce
from tensel.tir.analysis import loads
from tensel.tir.buffer import Buffer
from tensel.tir.expr import ExprLike, PrimExpr, SizeVar, Var, as_expr
from tensel.tir.stmt import IterVar, Range, Stmt

Shape = Iterable[ExprLike] | ExprLike


class ComputeOp(NamedTuple):
    """The definition of a tensor: its element at `axis` is `value`."""

    axis: tuple[IterVar, ...]
    value: PrimExpr
    attrs: DictAttrs

    @property
    def reduce_axis(self) -> tuple[IterVar, ...]:
        return self.value.axis if isinstance(self.value, Reduce) else ()

    @property
    def input_tensors(self) -> list[Tensor]:
        return _tensors_read(self.value)


class ExternOp(NamedTuple):
    """The definition of some tensors by a statement that writes them."""

    input_tensors: list[Tensor]
    outputs: list[Tensor]
    body: Stmt


class Tensor(Buffer, key="te.Tensor", derived=("op",)):
    """A buffer that knows how it is computed. `op` is None for an input."""

    op: ComputeOp | ExternOp | None = None

    def __call__(self, *indices: ExprLike) -> PrimExpr:
        return self[indices]


class Uniform(Tensor, key="te.Uniform", derived=("value",)):
    """A tensor with one known value everywhere. It needs no memory."""

    value: PrimExpr

    @staticmethod
    def of(shape: Shape, value: PrimExpr) -> Uniform:
        tensor = Uniform(shape, value.dtype, "uniform")
        tensor._assign(value=value)
        return tensor

    def __getitem__(self, indices: Any) -> PrimExpr:
        return self.value


def var(name: str = "tindex", dtype: str = "int32") -> Var:
    """A symbolic dimension."""
    return Var(name, dtype)


def size_var(name: str = "size", dtype: str = "int32") -> SizeVar:
    """A symbolic dimension that is known not to be negative."""
    return SizeVar(name, dtype)


def placeholder(shape: Shape, dtype: str | None = None, name: str = "placeholder") -> Tensor:
    """An input tensor, float32 unless told otherwise."""
    return Tensor(shape, dtype or "float32", name)


def compute(
    shape: Shape,
    fcompute: Callable[..., Any],
    name: str = "compute",
    *,
    attrs: AttrsLike = None,
) -> Tensor:
    """A tensor whose element at `(i, j, ...)` is `fcompute(i, j, ...)`.

    If that gives a tuple, the result is a tuple of tensors.
    """
    dims = Buffer(shape, name=name).shape
    names = _axis_names(fcompute, len(dims), name)
    axis = tuple(IterVar(Range(d), n, IterVar.DataPar) for d, n in zip(dims, names, strict=True))
    result = fcompute(*(each.var for each in axis))
    is_tuple = isinstance(result, tuple | list)
    values = list(result) if is_tuple else [result]
    names = [f"{name}_v{index}" for index in range(len(values))] if is_tuple else [name]
    if not any(isinstance(value, CustomReduce) for value in values):
        tensors = [
            _computed(axis, as_expr(v), n, attrs) for v, n in zip(values, names, strict=True)
        ]
    elif values == [values[0]] * len(getattr(values[0], "terms", ())):
        rule = values[0]  # One user-defined reduction, repeated once for each of its values.
        tensors = [Tensor(dims, t.dtype, n) for t, n in zip(rule.terms, names, strict=True)]
        _define(tensors, rule.loop_nest(name, axis, tensors))
    else:
        raise ModelError(f"a reduction must be the whole of {name}, with all its values")
    return cast(Tensor, tuple(tensors)) if is_tuple else tensors[0]


def _computed(axis: tuple[IterVar, ...], value: PrimExpr, name: str, attrs: AttrsLike) -> Tensor:
    dims = [each.dom.extent for each in axis]
    if any(reduction is not value for reduction in find_all(value, Reduce)):
        raise ModelError(f"a reduction must be the whole of {name}: give it a compute of its own")
    tensor = Tensor(dims, value.dtype, name)
    tensor._assign(op=ComputeOp(axis, value, as_attrs(attrs)))
    return tensor


def extern(
    outputs: Iterable[tuple[Shape, str]], write: Callable[..., Stmt], name: str
) -> list[Tensor]:
    """Tensors, each a shape and a dtype, that the statement `write(*tensors)` fills.

    Use this for computations that have no formula per element. The statement is neither fused nor
    scheduled, and declares its scratch buffers with `Allocate`.
    """
    tensors = [Tensor(shape, dtype, name) for shape, dtype in outputs]
    _define(tensors, write(*tensors))
    return tensors


def _define(tensors: list[Tensor], body: Stmt) -> None:
    """Makes `body` the definition of `tensors`. The other tensors that it loads are the inputs."""
    op = ExternOp([each for each in _tensors_read(body) if each not in tensors], tensors, body)
    for tensor in tensors:
        tensor._assign(op=op)


def _tensors_read(root: PrimExpr | Stmt) -> list[Tensor]:
    buffers = dict.fromkeys(load.buffer for load in loads(root))
    return [buffer for buffer in buffers if isinstance(buffer, Tensor)]


def _axis_names(fcompute: Callable[..., ExprLike], rank: int, name: str) -> list[str]:
    signature = inspect.signature(fcompute)
    try:
        given = signature.bind(*range(rank)).arguments
    except TypeError:
        raise ModelError(f"{name} has {rank} dimensions, but its function is {signature}") from None
    names = [parameter for parameter, value in given.items() if isinstance(value, int)]
    return names + [f"i{axis}" for axis in range(len(names), rank)]

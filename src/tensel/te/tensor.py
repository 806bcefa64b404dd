"""Tensors that are inputs, or are defined by a formula for each element."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn, cast

import numpy as np

from tensel.error import ModelError
from tensel.importing.lazy import upward
from tensel.ir import dtype as dtypes
from tensel.ir.attrs import AttrsLike, DictAttrs, as_attrs
from tensel.ir.traversal import find_all, post_order
from tensel.te.reducer import CustomReduce
from tensel.te.reduction import Reduce
from tensel.tir.analysis import loads
from tensel.tir.buffer import Buffer, BufferLoad
from tensel.tir.expr import ExprLike, PrimExpr, SizeVar, Var, as_expr
from tensel.tir.stmt import AssertStmt, IterVar, Range, Stmt

Shape = Iterable[ExprLike] | ExprLike


class ComputeOp(NamedTuple):
    """The definition of a tensor: its element at `axis` is `value`."""

    axis: tuple[IterVar, ...]
    value: PrimExpr
    attrs: DictAttrs

    @property
    def body(self) -> list[PrimExpr]:
        return [self.value]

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

    @staticmethod
    def of(outputs: list[Tensor], body: Stmt) -> ExternOp:
        """The other tensors that `body` loads are the inputs."""
        return ExternOp([x for x in _tensors_read(body) if x not in outputs], outputs, body)


def _operator(name: str, reflected: bool = False) -> Callable[[Tensor, Any], Tensor]:
    """The method for a Python operator, which calls the function of `topi` with this name."""

    def method(self: Tensor, other: Any) -> Tensor:
        if not isinstance(other, Tensor | PrimExpr | int | float | np.number | np.bool_):
            return NotImplemented  # type: ignore[no-any-return]
        function = getattr(upward("te.Tensor.operators"), name)
        return cast(Tensor, function(other, self) if reflected else function(self, other))

    return method


def _with_reflected(name: str) -> tuple[Callable[[Tensor, Any], Tensor], ...]:
    return _operator(name), _operator(name, reflected=True)


class Tensor(Buffer, key="te.Tensor", derived=("op", "checks")):
    """A buffer that knows how it is computed. `op` is None for an input.

    Python's operators work on all elements, with broadcasting, except that `==` compares identity.
    """

    op: ComputeOp | ExternOp | None = None
    # Conditions on sizes that must hold before the tensor is computed. Their bodies are empty.
    checks: tuple[AssertStmt, ...] = ()

    # NumPy scalars on the left must defer to the reflected operators here.
    __array_ufunc__ = None

    __add__, __radd__ = _with_reflected("add")
    __sub__, __rsub__ = _with_reflected("subtract")
    __mul__, __rmul__ = _with_reflected("multiply")
    __truediv__, __rtruediv__ = _with_reflected("divide")
    __floordiv__, __rfloordiv__ = _with_reflected("floor_divide")
    __mod__, __rmod__ = _with_reflected("floor_mod")
    __pow__, __rpow__ = _with_reflected("power")
    __and__, __rand__ = _with_reflected("bitwise_and")
    __or__, __ror__ = _with_reflected("bitwise_or")
    __xor__, __rxor__ = _with_reflected("bitwise_xor")
    __lshift__, __rlshift__ = _with_reflected("left_shift")
    __rshift__, __rrshift__ = _with_reflected("right_shift")
    __lt__, __gt__ = _with_reflected("less")
    __le__, __ge__ = _with_reflected("less_equal")
    equal = _operator("equal")

    def __neg__(self) -> Tensor:
        return cast(Tensor, upward("te.Tensor.operators").negative(self))

    def __invert__(self) -> Tensor:
        return cast(Tensor, upward("te.Tensor.operators").bitwise_not(self))

    def astype(self, dtype: str) -> Tensor:
        if dtypes.canonical(dtype) == self.dtype:
            return self
        return cast(Tensor, upward("te.Tensor.operators").cast(self, dtype))

    def __getitem__(self, indices: Any) -> PrimExpr:
        """An element. Fewer indices than dimensions give a slice, so `x[i][j]` is `x[i, j]`."""
        given = indices if isinstance(indices, tuple | list) else [indices]
        if len(given) < self.ndim:
            return cast(PrimExpr, TensorSlice(self, tuple(given)))
        return BufferLoad(self, given)

    def __call__(self, *indices: ExprLike) -> PrimExpr:
        return BufferLoad(self, indices)


@dataclass(frozen=True, eq=False)
class TensorSlice:
    """A tensor with its leading indices. It becomes an expression once it has them all."""

    tensor: Tensor
    indices: tuple[ExprLike, ...]

    __iter__ = None

    def __getitem__(self, indices: Any) -> PrimExpr:
        more = indices if isinstance(indices, tuple | list) else [indices]
        return self.tensor[*self.indices, *more]

    def _too_few_indices(self, *_: Any) -> NoReturn:
        name, rank = self.tensor.name, self.tensor.ndim
        raise ModelError(f"{name} has {rank} dimensions, not {len(self.indices)}")

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _too_few_indices
    __truediv__ = __rtruediv__ = __neg__ = __lt__ = __gt__ = astype = _too_few_indices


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

    def __call__(self, *indices: ExprLike) -> PrimExpr:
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
    tag: str = "",
    attrs: AttrsLike = None,
    varargs_names: Sequence[str] = (),
) -> Tensor:
    """A tensor whose element at `(i, j, ...)` is `fcompute(i, j, ...)`.

    If that gives a tuple, the result is a tuple of tensors. `varargs_names` name the axes that
    `fcompute` takes as `*args`. `tag` has no effect, as fusion decides from the formula.
    """
    dims = Buffer(shape, name=name).shape
    names = _axis_names(fcompute, len(dims), name)
    names[len(names) - len(varargs_names or ()) :] = varargs_names or ()
    axis = tuple(IterVar(Range(d), n, IterVar.DataPar) for d, n in zip(dims, names, strict=True))
    result = fcompute(*(each.var for each in axis))
    is_tuple = isinstance(result, tuple | list)
    values = list(result) if is_tuple else [result]
    values = [v.tensor(*v.indices) if isinstance(v, TensorSlice) else v for v in values]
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
    op = ExternOp.of(tensors, body)
    for tensor in tensors:
        tensor._assign(op=op)


def copy(tensor: Tensor) -> Tensor:
    return compute(tensor.shape, lambda *index: tensor[index], "copy")


def producers_first(outputs: Iterable[Tensor]) -> list[Tensor]:
    """`outputs` and all the tensors that they depend on, in topological order."""
    ordered: dict[Tensor, None] = {}
    for tensor in post_order(list(outputs), lambda x: x.op.input_tensors if x.op else ()):
        defined_together = tensor.op.outputs if isinstance(tensor.op, ExternOp) else [tensor]
        ordered.update(dict.fromkeys(defined_together))
    return list(ordered)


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

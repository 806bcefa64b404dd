"""The values that a module's methods compute with. Each wraps an expression of the graph IR."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any

import numpy as np

from tensel import relax, runtime, tir
from tensel.error import ArgumentError, ModelError
from tensel.importing.lazy import lazy_attribute
from tensel.ir import dtype as dtypes
from tensel.relax import op
from tensel.relax.signature import describe
from tensel.relax.struct_info import dims_of
from tensel.runtime.values import dlpack, marshal

IntExpr = int | tir.PrimExpr
# A string is the name of a symbolic size.
Dim = int | str | tir.PrimExpr

_default_dtype = "float32"


def get_default_dtype() -> str:
    """The dtype of parameters and caches that are made without one."""
    return _default_dtype


def set_default_dtype(dtype: str) -> None:
    """Changes the dtype of parameters and caches that are made without one from now on."""
    global _default_dtype
    _default_dtype = dtypes.canonical(dtype)


@cache
def symbol(name: str) -> tir.Var:
    """The symbolic size of this name, in all shapes. Each exported function gets its own copy."""
    return tir.Var(name, "int64")


def as_dim(dim: Dim) -> IntExpr:
    """A dimension as a Python integer if it is a number, and otherwise as an expression."""
    if isinstance(dim, str):
        return symbol(dim)
    if isinstance(dim, tir.IntImm | int | np.integer):
        if int(dim) < 0:
            raise ModelError(f"a dimension cannot be negative, but got {int(dim)}")
        return int(dim)
    if not isinstance(dim, tir.PrimExpr):
        raise ModelError(f"a dimension is an integer, a name or an expression, not {dim!r}")
    return dim


def as_array(data: Any, dtype: str = "") -> np.ndarray:
    """An array that shares the memory of an array or tensor, which must have any given dtype."""
    if getattr(data, "requires_grad", False):
        data = data.detach()
    if dlpack.is_on_gpu(data):
        return np.asarray(runtime.tensor(data))
    wanted = runtime.TensorSpec("", dtypes.canonical(dtype), None)
    array: np.ndarray = marshal.conform(data, wanted, "the data")
    return array


def current_builder() -> relax.BlockBuilder:
    if (builder := relax.BlockBuilder.current()) is None:
        raise ModelError("nn's operators work only inside a method that export_tvm or jit calls")
    return builder


def emit(expr: relax.Expr, name: str) -> relax.Var:
    """Binds an expression to a variable with an unused name."""
    builder = current_builder()
    return builder.emit(expr, builder.get_unique_name(name.replace(".", "_")))


def wrap_nested(expr: relax.Expr, name: str) -> Any:
    """Emits a graph expression. Gives a `Tensor`, or a tuple of them for a tuple."""
    var = expr if isinstance(expr, relax.DataflowVar) else emit(expr, name)
    if isinstance(info := var.struct_info, relax.TupleStructInfo):
        return tuple(wrap_nested(var[i], f"{name}.{i}") for i in range(len(info.fields)))
    return Tensor(_expr=var)


def unwrap(value: Any) -> Any:
    """`value` with each `Tensor` and `Object` in it, however nested, as its graph expression."""
    if isinstance(value, Tensor | Object):
        return value._expr
    if isinstance(value, tuple | list):
        return (list if isinstance(value, list) else tuple)(map(unwrap, value))
    if isinstance(value, Mapping):
        return {key: unwrap(item) for key, item in value.items()}
    return value


def as_tensor(value: Any, dtype: str) -> Tensor:
    """`value` if it is a `Tensor`. A number or a symbolic size becomes a scalar of this dtype."""
    if isinstance(value, Tensor):
        return value
    if isinstance(value, tir.IntImm | tir.FloatImm):
        value = value.value
    if isinstance(value, tir.PrimExpr):
        scalar: Tensor = wrap_nested(op.from_scalars([value], (), dtype), "scalar")
        return scalar
    if not isinstance(value, int | float | np.number | np.bool_):
        raise ModelError(f"expected an nn.Tensor or a number, not {type(value).__name__}")
    if dtypes.is_integer(dtype) and not float(value).is_integer():
        raise ModelError(f"{value} is not an integer: convert the {dtype} tensor with astype")
    return Tensor.from_scalar(value, dtype)


def binary(operator: Callable[..., relax.Call], a: Any, b: Any, name: str) -> Tensor:
    """Emits an operator on two tensors, or on a tensor and a number that takes its dtype."""
    if not isinstance(typed := a if isinstance(a, Tensor) else b, Tensor):
        raise ModelError(f"{name} needs an nn.Tensor, not {type(a).__name__}")
    operands = (as_tensor(each, typed.dtype)._expr for each in (a, b))
    result: Tensor = wrap_nested(operator(*operands), name)
    return result


def _method(
    operator: Callable[..., relax.Call], name: str, reflected: bool = False
) -> Callable[[Tensor, Any], Tensor]:
    def method(self: Tensor, other: Any) -> Tensor:
        a, b = (other, self) if reflected else (self, other)
        return binary(operator, a, b, name)

    return method


class Tensor:
    """A tensor of a known dtype and rank, whose sizes may be symbolic. It holds no data."""

    _expr: relax.Expr

    def __init__(self, *, _expr: relax.Expr) -> None:
        info = _expr.struct_info
        if not isinstance(info, relax.TensorStructInfo) or dims_of(info) is None or not info.dtype:
            raise ModelError(f"an nn.Tensor needs a shape and a dtype, but got {describe(info)}")
        self._expr = _expr

    @staticmethod
    def from_const(data: Any) -> Tensor:
        """A constant. As in `relax.const`, 64-bit data narrows to 32 bits."""
        return Tensor(_expr=relax.const(data))

    @staticmethod
    def from_scalar(data: Any, dtype: str) -> Tensor:
        return Tensor(_expr=relax.const(data, dtype))

    @staticmethod
    def from_struct_info(struct_info: relax.TensorStructInfo, name: str = "tensor") -> Tensor:
        return Tensor(_expr=relax.Var(name, struct_info))

    @staticmethod
    def placeholder(shape: Iterable[Dim], dtype: str, name: str = "tensor") -> Tensor:
        """A tensor that only stands for its shape and dtype, such as the `out` of `extern`."""
        return Tensor.from_struct_info(relax.TensorStructInfo(map(as_dim, shape), dtype), name)

    @property
    def shape(self) -> list[IntExpr]:
        return [as_dim(dim) for dim in dims_of(self._expr.struct_info) or ()]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> str:
        info = self._expr.struct_info
        assert isinstance(info, relax.TensorStructInfo)
        return info.dtype

    def __repr__(self) -> str:
        return f'Tensor([{", ".join(map(str, self.shape))}], "{self.dtype}")'

    __array_ufunc__ = None  # So `np.float32(2) * x` reaches `__rmul__`.

    __add__ = __radd__ = _method(op.add, "add")
    __mul__ = __rmul__ = _method(op.multiply, "mul")
    __sub__, __rsub__ = _method(op.subtract, "subtract"), _method(op.subtract, "subtract", True)
    __truediv__, __rtruediv__ = _method(op.divide, "divide"), _method(op.divide, "divide", True)
    __lt__, __le__ = _method(op.less, "less"), _method(op.less_equal, "less_equal")
    __gt__, __ge__ = _method(op.greater, "greater"), _method(op.greater_equal, "greater_equal")
    __matmul__ = _method(op.matmul, "matmul")
    maximum, minimum = _method(op.maximum, "maximum"), _method(op.minimum, "minimum")

    def __eq__(self, other: object) -> Any:
        return self._compared(op.equal, other, self is other)

    def __ne__(self, other: object) -> Any:
        return self._compared(op.not_equal, other, self is not other)

    __hash__ = object.__hash__

    def _compared(self, operator: Callable[..., relax.Call], other: object, plainly: bool) -> Any:
        """Elementwise while a method is exported. Otherwise tensors are compared `plainly`."""
        is_operand = isinstance(other, Tensor | int | float | np.number | tir.PrimExpr)
        if not is_operand or relax.BlockBuilder.current() is None:
            return plainly
        return binary(operator, self, other, operator.__name__)

    def __bool__(self) -> bool:
        """True, as any object is, so that `if self.bias:` works. A condition has no value yet."""
        if self.dtype == "bool":
            raise ModelError("a tensor has no truth value while a model is exported: use nn.where")
        return True

    def __neg__(self) -> Tensor:
        return emit_tensor(op.negative(self._expr), "neg")

    def astype(self, dtype: str) -> Tensor:
        return self if dtype == self.dtype else emit_tensor(op.astype(self._expr, dtype), "astype")

    def reshape(self, *shape: IntExpr) -> Tensor:
        return emit_tensor(op.reshape(self._expr, shape), "reshape")

    def permute_dims(self, *axes: int) -> Tensor:
        return emit_tensor(op.permute_dims(self._expr, axes or None), "permute_dims")

    def repeat(self, repeats: int, axis: int | None = None) -> Tensor:
        return emit_tensor(op.repeat(self._expr, repeats, axis), "repeat")


def emit_tensor(expr: relax.Expr, name: str) -> Tensor:
    return Tensor(_expr=emit(expr, name))


class Parameter(Tensor):
    """A weight: a tensor that becomes an input of each exported function.

    `data` is its value, which only `jit` needs. `attrs` is free for the user's own notes.
    """

    def __init__(self, shape: Iterable[Dim], dtype: str | None = None) -> None:
        self._shape = [as_dim(dim) for dim in shape]
        self._dtype = str(dtype) if isinstance(dtype, str) else dtypes.canonical(dtype)
        self._dtype = self._dtype or get_default_dtype()
        self._data: runtime.Tensor | None = None
        self.attrs: dict[str, Any] = {}

    @lazy_attribute
    def _expr(self) -> relax.Expr:
        """While a method is exported, the exporter puts that function's variable here."""
        return relax.Var("param", relax.TensorStructInfo(self._shape, self._dtype))

    @property
    def shape(self) -> list[IntExpr]:
        return super().shape if "_expr" in vars(self) else list(self._shape)

    @property
    def dtype(self) -> str:
        return self._dtype

    @property
    def data(self) -> runtime.Tensor | None:
        """It may be set to a NumPy array or a tensor of PyTorch, whose memory it then shares."""
        return self._data

    @data.setter
    def data(self, data: Any) -> None:
        self._data = self.checked(data)

    def checked(self, data: Any) -> runtime.Tensor | None:
        """`data` as a value for this parameter, or an error if its shape or dtype differs."""
        if data is None:
            return None
        array = runtime.Tensor(as_array(data, self._dtype))
        sizes = zip(self._shape, array.shape, strict=False)
        if array.ndim != self.ndim or any(isinstance(dim, int) and dim != n for dim, n in sizes):
            raise ArgumentError(f"expected {self!r}, but got the shape {list(array.shape)}")
        return array

    def to(self, dtype: str | None = None) -> None:
        """Changes the dtype. That must come before the data, which is never converted."""
        if dtype is None or dtype == self._dtype:
            return
        if self._data is not None:
            raise ArgumentError("a parameter that has data cannot change its dtype")
        self._dtype = dtypes.canonical(dtype)
        vars(self).pop("_expr", None)


class Object:
    """The base of opaque values that methods take and return, such as a cache of the user's own."""

    def __init__(self, *, _expr: relax.Expr, _name: str) -> None:
        self._expr = _expr if isinstance(_expr, relax.Var) else emit(_expr, _name)
        if not isinstance(info := self._expr.struct_info, relax.ObjectStructInfo):
            raise ModelError(f"an nn.Object wraps an object, not {describe(info)}")

"""Elementwise operators, reductions, scans and sorting.

One operand of a binary operator may be a number, which takes the dtype of the other.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from tensel import relax
from tensel.error import ModelError
from tensel.frontend.nn.tensor import Tensor, binary, emit_tensor, wrap_nested
from tensel.relax import op

__all__ = [
    "add",
    "argsort",
    "astype",
    "cumsum",
    "divide",
    "equal",
    "exp",
    "floor",
    "gelu",
    "greater",
    "greater_equal",
    "less",
    "less_equal",
    "log",
    "matmul",
    "max",
    "maximum",
    "min",
    "minimum",
    "multiply",
    "negative",
    "not_equal",
    "prelu",
    "relu",
    "relu6",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "sort",
    "sqrt",
    "square",
    "subtract",
    "sum",
    "tanh",
    "topk",
    "where",
]

Axes = int | Sequence[int] | None
Operand = Tensor | float


class _Unary(Protocol):
    def __call__(self, x: Tensor, name: str = ...) -> Tensor: ...


class _Binary(Protocol):
    def __call__(self, a: Operand, b: Operand, name: str = ...) -> Tensor: ...


class _Reduction(Protocol):
    def __call__(
        self, x: Tensor, axis: Axes = ..., keepdims: bool = ..., name: str = ...
    ) -> Tensor: ...


def _named_after(operator: Callable[..., relax.Call], function: Any) -> None:
    function.__name__ = function.__qualname__ = operator.__name__
    function.__doc__ = operator.__doc__


def _unary(operator: Callable[..., relax.Call]) -> _Unary:
    def function(x: Tensor, name: str = operator.__name__) -> Tensor:
        return emit_tensor(operator(x._expr), name)

    _named_after(operator, function)
    return function


def _binary(operator: Callable[..., relax.Call], default_name: str = "") -> _Binary:
    def function(a: Operand, b: Operand, name: str = default_name or operator.__name__) -> Tensor:
        return binary(operator, a, b, name)

    _named_after(operator, function)
    return function


def _reduction(operator: Callable[..., relax.Call]) -> _Reduction:
    def function(
        x: Tensor, axis: Axes = None, keepdims: bool = False, name: str = operator.__name__
    ) -> Tensor:
        return emit_tensor(operator(x._expr, axis, keepdims), name)

    _named_after(operator, function)
    return function


negative = _unary(op.negative)
square = _unary(op.square)
sqrt = _unary(op.sqrt)
exp = _unary(op.exp)
log = _unary(op.log)
floor = _unary(op.floor)
sigmoid = _unary(op.sigmoid)
tanh = _unary(op.tanh)
relu = _unary(op.nn.relu)
relu6 = _unary(op.nn.relu6)
silu = _unary(op.nn.silu)

add = _binary(op.add)
subtract = _binary(op.subtract)
multiply = _binary(op.multiply, "mul")
divide = _binary(op.divide)
less = _binary(op.less)
less_equal = _binary(op.less_equal)
greater = _binary(op.greater)
greater_equal = _binary(op.greater_equal)
equal = _binary(op.equal)
not_equal = _binary(op.not_equal)

sum = _reduction(op.sum)
max = _reduction(op.max)
min = _reduction(op.min)


def maximum(x1: Operand, x2: Operand, name: str = "maximum") -> Tensor:
    return binary(op.maximum, x1, x2, name)


def minimum(x1: Operand, x2: Operand, name: str = "minimum") -> Tensor:
    return binary(op.minimum, x1, x2, name)


def astype(x: Tensor, dtype: str, name: str = "astype") -> Tensor:
    return x if x.dtype == dtype else emit_tensor(op.astype(x._expr, dtype), name)


def where(condition: Tensor, x1: Operand, x2: Operand, name: str = "where") -> Tensor:
    """`x1` where the condition is not zero, and `x2` elsewhere."""
    mask = astype(condition, "bool")._expr
    return binary(lambda a, b: op.where(mask, a, b), x1, x2, name)


def gelu(x: Tensor, approximate: str | None = None, name: str = "gelu") -> Tensor:
    if approximate not in (None, "none", "tanh"):
        raise ModelError(f"approximate must be None or 'tanh', not {approximate!r}")
    return emit_tensor((op.nn.gelu_tanh if approximate == "tanh" else op.nn.gelu)(x._expr), name)


def softplus(
    x: Tensor, beta: float = 1.0, threshold: float = 20.0, name: str = "softplus"
) -> Tensor:
    return emit_tensor(op.nn.softplus(x._expr, beta, threshold), name)


def prelu(x: Tensor, alpha: Tensor, name: str = "prelu") -> Tensor:
    """`x` where it is positive, and elsewhere `x` times the `alpha` of its channel on axis 1."""
    return emit_tensor(op.nn.prelu(x._expr, alpha._expr), name)


def softmax(x: Tensor, axis: int = -1, name: str = "softmax") -> Tensor:
    return emit_tensor(op.nn.softmax(x._expr, axis), name)


def matmul(a: Tensor, b: Tensor, out_dtype: str | None = None, name: str = "matmul") -> Tensor:
    return emit_tensor(op.matmul(a._expr, b._expr, out_dtype), name)


def cumsum(
    data: Tensor,
    axis: int | None = None,
    dtype: str | None = None,
    exclusive: bool | None = None,
    name: str = "cumsum",
) -> Tensor:
    return emit_tensor(op.cumsum(data._expr, axis, dtype, bool(exclusive)), name)


def sort(x: Tensor, axis: int = -1, descending: bool = False, name: str = "sort") -> Tensor:
    return emit_tensor(op.sort(x._expr, axis, descending), name)


def argsort(
    data: Tensor,
    axis: int = -1,
    descending: bool = False,
    dtype: str = "int32",
    name: str = "argsort",
) -> Tensor:
    return emit_tensor(op.argsort(data._expr, axis, descending, dtype), name)


def topk(
    data: Tensor,
    k: int = 1,
    axis: int = -1,
    ret_type: str = "both",
    largest: bool = True,
    dtype: str = "int32",
    name: str = "topk",
) -> Any:
    """The `k` largest "values", their "indices", or "both"."""
    return wrap_nested(op.topk(data._expr, k, axis, ret_type, largest, dtype), name)

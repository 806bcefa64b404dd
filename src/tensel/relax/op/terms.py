"""The notation of gradient rules.

A `Term` is a graph tensor that is not emitted yet, but knows its shape and takes Python's
arithmetic. `ops` has the functions of `relax.op` on terms. A rule thus reads as its formula, and a
gradient that nobody wants is never emitted:

    gradient=lambda g, y, x: g * ops.cos(x)

The *adjoint* `g` of a value is the gradient of the loss with respect to it. That of a tuple is a
list, and None stands for zeros.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any

from tensel import tir
from tensel.error import ModelError
from tensel.importing.lazy import upward
from tensel.ir import dtype as dtypes
from tensel.ir.traversal import post_order
from tensel.relax.expr import (
    Call,
    Constant,
    Expr,
    PrimValue,
    Tuple,
    TupleGetItem,
    const,
    static_shape,
)
from tensel.relax.op.definition import Definition, Operator, definition_of, evaluate, fields_of
from tensel.relax.op.shape_rules import ShapeRules
from tensel.relax.signature import describe
from tensel.relax.struct_info import (
    Dims,
    PrimStructInfo,
    ShapeExpr,
    ShapeStructInfo,
    TensorStructInfo,
    TupleStructInfo,
    as_dims,
    dims_of,
    update_struct_info,
)
from tensel.tir.expr import ExprLike


class _Namespace:
    """A module of `relax.op`, looked up at each use: the operators' gradients need each other."""

    def __init__(self, *path: str) -> None:
        self._path = path

    def __getattr__(self, name: str) -> Any:
        return _Namespace(*self._path, name)

    def __call__(self, *args: Any, **options: Any) -> Any:
        function = reduce(getattr, self._path, upward("Operator.gradient"))
        return _with_tensor_operands(function(*map(as_expression, args), **options))


ops: Any = _Namespace()


def _binary(name: str, is_reflected: bool = False) -> Callable[[Term, Any], Term]:
    def method(self: Term, other: Any) -> Term:
        result: Term = getattr(ops, name)(*((other, self) if is_reflected else (self, other)))
        return result

    return method


class Term:
    """A graph tensor with a known dtype and dimensions. Its expression may be nested."""

    def __init__(self, expr: Expr) -> None:
        info = expr.struct_info
        if not isinstance(info, TensorStructInfo) or not info.dtype or dims_of(info) is None:
            raise ModelError(
                f"a gradient needs the dtype and the dimensions of {describe(info)}: "
                "name them with match_cast"
            )
        self.expr, self.dtype, self.ndim = expr, info.dtype, info.ndim
        self.shape: Dims = dims_of(info) or ()

    __add__, __radd__ = _binary("add"), _binary("add", True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", True)
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")
    __and__, __matmul__ = _binary("logical_and"), _binary("matmul")

    def __neg__(self) -> Term:
        return self._then("negative")

    def _then(self, name: str, *args: Any) -> Term:
        result: Term = getattr(ops, name)(self, *args)
        return result

    def has_shape(self, shape: Sequence[ExprLike]) -> bool:
        return len(shape) == self.ndim and all(map(ShapeRules().same, self.shape, as_dims(shape)))

    def astype(self, dtype: str) -> Term:
        return self if dtype == self.dtype else self._then("astype", dtype)

    def widened(self) -> Term:
        """In float32, if it is a 16-bit float."""
        return self.astype("float32") if dtypes.is_half(self.dtype) else self

    def reshape(self, shape: Sequence[ExprLike]) -> Term:
        """Unlike in `relax.op.reshape`, a dimension of 0 means 0."""
        return self if self.has_shape(shape) else self._then("reshape", ShapeExpr(shape))

    def permute(self, order: Iterable[int]) -> Term:
        axes = list(order)
        return self if axes == sorted(axes) else self._then("permute_dims", axes)

    def transposed(self) -> Term:
        """With the last two axes swapped."""
        return self.permute([*range(self.ndim - 2), self.ndim - 1, self.ndim - 2])

    def broadcast(self, shape: Sequence[ExprLike]) -> Term:
        return self if self.has_shape(shape) else self._then("broadcast_to", shape)

    def collapsed(self, shape: Sequence[ExprLike]) -> Term:
        """Summed over the axes along which `shape` broadcasts: the gradient of a broadcast."""
        return self if self.has_shape(shape) else self._then("collapse_sum_to", shape)

    def cropped(self, starts: Sequence[ExprLike], shape: Sequence[ExprLike]) -> Term:
        """The part of this shape that begins at `starts`. It must lie inside."""
        if self.has_shape(shape):
            return self
        begins, sizes = as_dims(starts), as_dims(shape)
        axes = [a for a in range(self.ndim) if not ShapeRules().same(sizes[a], self.shape[a])]
        bounds = [begins[a] for a in axes], [begins[a] + sizes[a] for a in axes]
        return self._then("strided_slice", axes, *bounds, None, True)


def apply(operator: Definition, *operands: Any) -> Any:
    """A call of an operator that has no function in `relax.op`."""
    return _with_tensor_operands(operator.call(*map(as_expression, operands)))


def zeros_like(x: Term) -> Term:
    zeros: Term = ops.zeros(x.shape, x.dtype)
    return zeros


def or_zeros(adjoint: Any, value: Any) -> Any:
    """The adjoint of a term or of a list of them, with zeros in place of each None."""
    if isinstance(value, list):
        return list(map(or_zeros, adjoint or [None] * len(value), value))
    return zeros_like(value) if adjoint is None else adjoint


def as_expression(value: Any) -> Any:
    """A term as its expression, and a list of terms as a tuple. Anything else stays."""
    if isinstance(value, list) and any(isinstance(each, Term | list) for each in value):
        return Tuple(map(as_expression, value))
    return value.expr if isinstance(value, Term) else value


def as_operand(expr: Expr) -> Any:
    """An expression as a rule takes it: a term, dimensions, a scalar, or a list for a tuple."""
    match info := expr.struct_info:
        case TupleStructInfo():
            return list(map(as_operand, fields_of_tuple(expr)))
        case ShapeStructInfo():
            return dims_of(info)
        case PrimStructInfo():
            return info.value
    return Term(expr)


def fields_of_tuple(expr: Expr) -> Sequence[Expr]:
    if isinstance(expr, Tuple):
        return expr.fields
    return [TupleGetItem(expr, index) for index in range(len(fields_of(expr.struct_info)))]


def is_differentiable(info: Any) -> bool:
    """Whether a value with this struct info has a tensor that may hold floats."""
    if isinstance(info, TupleStructInfo):
        return any(map(is_differentiable, info.fields))
    return isinstance(info, TensorStructInfo) and (not info.dtype or dtypes.is_float(info.dtype))


def _with_tensor_operands(call: Call) -> Any:
    """The call as an operand. A number in a tensor's place gets the dtype of the last tensor."""
    operator, args = definition_of(call), list(call.args)
    assert isinstance(operator, Operator)
    places = [at for at, kind in enumerate(operator.operands[: len(args)]) if kind == "tensor"]
    numbers = {at: arg.value for at in places if isinstance(arg := args[at], PrimValue)}
    for at, number in numbers.items():
        dtype = Term(with_struct_info(args[max(set(places).difference(numbers))])).dtype
        if isinstance(number, tir.IntImm | tir.FloatImm):
            args[at] = const(number.value, dtype)
        else:
            args[at] = ops.from_scalars([number], (), dtype).expr
    return as_operand(with_struct_info(call.replace(args=args) if numbers else call))


def operands_of(expr: Expr) -> Sequence[Expr]:
    match expr:
        case Call():
            return expr.args
        case Tuple():
            return expr.fields
        case TupleGetItem():
            return [expr.tuple_value]
    return ()


def with_struct_info(root: Expr) -> Expr:
    """Gives struct info to a nested expression of operators, and to all its parts."""
    for expr in post_order(root, lambda each: () if each.struct_info_ else operands_of(each)):
        if expr.struct_info_ is None:
            is_call = isinstance(expr, Call)
            info = definition_of(expr).infer(expr, None) if is_call else expr.replace().struct_info
            update_struct_info(expr, info)
    return root


def typed_term(expr: Expr) -> Term:
    """A nested expression of operators as a term."""
    return Term(with_struct_info(expr))


def value_of(expr: Expr) -> Any:
    """The NumPy meaning of a nested expression of operators on constants."""
    match expr:
        case Constant():
            return expr.array
        case Tuple():
            return list(map(value_of, expr.fields))
        case TupleGetItem():
            return value_of(expr.tuple_value)[expr.index]
        case ShapeExpr():
            return static_shape(expr)
        case PrimValue(value=tir.IntImm() | tir.FloatImm() as number):
            return number.value
    assert isinstance(expr, Call)
    operator: Any = definition_of(expr)
    arrays = evaluate(operator, list(map(value_of, expr.args)), expr.struct_info)
    return arrays if isinstance(expr.struct_info, TupleStructInfo) else arrays[0]

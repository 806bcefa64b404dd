"""Constant folding of small tensors at import, so that arithmetic on shapes needs no kernel.

    s = Shape(x)                       # x has the shape (n, 3)
    y = Reshape(z, Mul(s, [2, 1]))     ->     y = reshape(z, (n * 2, 3))

The elements may be symbolic. A tensor whose elements are known is a `Constant`, or a call of
`from_scalars` that is not bound yet. The builder binds that call only if the tensor is used as
data.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import reduce
from typing import Any

import numpy as np

from tensel import tir
from tensel.ir import dtype as dtypes
from tensel.ir.node import Node
from tensel.ir.span import Span
from tensel.ir.traversal import children, find_all
from tensel.relax import Call, Constant, Expr, PrimValue, ShapeExpr, TensorStructInfo, Tuple, op
from tensel.relax.expr import static_shape
from tensel.relax.op.definition import Operator, evaluate, operator_of
from tensel.relax.op.elementwise import Elementwise
from tensel.relax.op.math import reductions
from tensel.relax.op.movement import creation, indexing, manipulate, slices
from tensel.relax.op.shape_rules import ShapeRules
from tensel.relax.struct_info import update_struct_info
from tensel.tir.expr import Division, FloatImm, IntImm, PrimExpr

# The largest tensor that is folded. A shape has one entry for each axis, and a list of pads has
# two, so anything much larger is data.
MOST_ELEMENTS = 64
# The most IR nodes in one symbolic element. Each reuse of a value can double the size, so long
# chains of arithmetic are left to kernels.
_LARGEST_EXPRESSION = 128
# The simplifier assumes that these dtypes do not overflow. A larger constant factor suggests a
# hash, which must wrap, so it is left to a kernel.
_LARGEST_FACTORS = {"int32": 1 << 20, "int64": 1 << 31}

# These operators only move the elements of their first operand, so NumPy can evaluate them on
# arrays of symbolic expressions.
_MOVES = (
    indexing.Take,
    manipulate.BroadcastTo,
    manipulate.Concat,
    manipulate.PermuteDims,
    manipulate.Tile,
    slices.StridedSlice,
)
_COMBINERS: dict[type[Operator], Any] = {
    reductions.Sum: tir.Add.of,
    reductions.Prod: tir.Mul.of,
    reductions.Max: tir.max,
    reductions.Min: tir.min,
}


def tensor_of(
    values: Iterable[PrimExpr], shape: Iterable[int], dtype: str, span: Span | None
) -> Expr:
    """A known tensor with these elements: a `Constant` if all of them are numbers."""
    values, shape = list(values), list(shape)
    typed = (value.astype(dtype) for value in values)
    numbers = [value.value for value in typed if isinstance(value, IntImm | FloatImm)]
    if len(numbers) == len(values):
        return Constant(np.array(numbers, dtypes.to_numpy(dtype)).reshape(shape))
    call = op.from_scalars(values, shape, dtype).replace(span=span)
    update_struct_info(call, TensorStructInfo(shape, dtype))
    return call


def elements(tensor: Expr) -> np.ndarray | None:
    """An array of the tensor's elements as scalar expressions, or None if they are not known."""
    if isinstance(tensor, Constant):
        values = [tir.const(number, tensor.array.dtype.name) for number in tensor.array.flat]
        return _objects(values, tensor.array.shape)
    if isinstance(tensor, Call) and tensor.op is creation.FromScalars.op:
        scalars, shape = tensor.args
        assert isinstance(scalars, Tuple)
        known = [each.value for each in scalars.fields if isinstance(each, PrimValue)]
        return _objects(known, _number_operand(shape))
    return None


def _objects(values: Iterable[PrimExpr], shape: tuple[int, ...]) -> np.ndarray:
    return np.fromiter(values, object).reshape(shape)


def _number_operand(operand: Expr) -> Any:
    """An operand as an operator's NumPy evaluation takes it, or None if it is symbolic."""
    match operand:
        case Constant():
            return operand.array
        case ShapeExpr():
            return static_shape(operand)
        case PrimValue(value=IntImm(value=number) | FloatImm(value=number)):
            return number
        case Tuple():
            fields = list(map(_number_operand, operand.fields))
            return None if any(field is None for field in fields) else fields
    return None


def _symbolic_operand(operand: Expr) -> Any:
    if isinstance(operand, Tuple):
        return list(map(elements, operand.fields))
    return elements(operand)


def _without_int32_cast(value: PrimExpr) -> PrimExpr:
    """Drops a cast from int64 to int32. Exporters apply it to dimensions, which do not wrap."""
    match value:
        case tir.Cast(dtype="int32", value=PrimExpr(dtype="int64") as wide):
            return wide
    return value


def _node_count(node: Node) -> int:
    return 1 + sum(map(_node_count, children(node)))


def _may_wrap(product: tir.Mul, dtype: str) -> bool:
    largest = _LARGEST_FACTORS.get(dtype, math.inf)
    return any(isinstance(x, IntImm) and abs(x.value) > largest for x in (product.a, product.b))


def fold(call: Call, rules: ShapeRules) -> Expr | None:
    """The result of a call if its operands are known and it is small, and otherwise None.

    `rules` receives the conditions that the result relies on, such as a divisor that is not 0.
    """
    leaves = [x for arg in call.args for x in (arg.fields if isinstance(arg, Tuple) else [arg])]
    is_known = all(isinstance(x, Constant | Call | PrimValue | ShapeExpr) for x in leaves)
    operator = operator_of(call) if is_known else None
    if not isinstance(operator, Operator):
        return None
    info = operator.outcome(call).result
    if not isinstance(info, TensorStructInfo) or (dims := info.get_shape()) is None:
        return None
    if (shape := static_shape(dims)) is None or math.prod(shape) > MOST_ELEMENTS:
        return None
    numbers = list(map(_number_operand, call.args))
    if all(number is not None for number in numbers):
        return Constant(evaluate(operator, numbers, info)[0])
    reads_data = any(isinstance(x, Constant) and x.array.size > MOST_ELEMENTS for x in leaves)
    if dtypes.is_narrow(info.dtype) or reads_data:
        return None
    if (result := _evaluate_symbolically(operator, call.args, numbers[1:])) is None:
        return None
    values = list(map(_without_int32_cast, np.asarray(result, object).flat))
    if any(_node_count(value) > _LARGEST_EXPRESSION for value in values):
        return None
    simple = list(map(rules.analyzer.simplify, values))
    if any(_may_wrap(each, info.dtype) for each in find_all([values, simple], tir.Mul)):
        return None
    for division in find_all(values, Division):
        if dtypes.is_integer(division.dtype):
            rules.require(division.b != 0, "integer division by zero")
    return tensor_of(simple, shape, info.dtype, call.span)


def _evaluate_symbolically(operator: Operator, args: tuple[Expr, ...], rest: list[Any]) -> Any:
    """Evaluates an operator on symbolic elements, or returns None if it cannot.

    `rest` holds the operands after the first as `_number_operand` gives them.
    """
    if isinstance(operator, Elementwise):
        arrays = list(map(_symbolic_operand, args))
        if any(array is None for array in arrays):
            return None
        return np.frompyfunc(operator.element, len(args), 1)(*arrays)
    if any(number is None for number in rest):
        return None
    if operator.is_view or isinstance(operator, _MOVES):
        return operator.evaluate(_symbolic_operand(args[0]), *rest)
    if isinstance(operator, reductions.Reduction) and type(operator) in _COMBINERS:
        array = _symbolic_operand(args[0])
        if len(operator.axes(array.ndim)) == array.ndim:
            return reduce(_COMBINERS[type(operator)], array.flat)
    return None

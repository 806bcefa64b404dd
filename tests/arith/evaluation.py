"""The value of a scalar expression at a point, worked out without the analyzer."""

import math
import operator

import numpy as np

from tensel import tir
from tensel.ir import dtype as dtypes
from tensel.tir.expr import BinaryOp, Comparison

LARGEST_INDEX = {"int32": 2**24, "int64": 2**48}
FLOAT_OPERATORS = {
    tir.Add: np.add,
    tir.Sub: np.subtract,
    tir.Mul: np.multiply,
    tir.Div: np.divide,
    tir.Mod: np.fmod,
    tir.Min: np.minimum,
    tir.Max: np.maximum,
}
BITWISE = {
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_not": operator.invert,
}


def evaluate(expr, point, strict=True):
    """Raises `ArithmeticError` where native code fails; if `strict`, also outside the assumptions.

    `point` maps variables to values, buffers to lists, and "draws" to an iterator.
    """
    with np.errstate(all="ignore"):
        return _evaluate(expr, point, strict)


def _evaluate(expr, point, strict):
    def value(part):
        return _evaluate(part, point, strict)

    def result(number):
        if dtypes.is_float(expr.dtype):
            return dtypes.to_numpy(expr.dtype).type(number)
        is_computed = strict and not isinstance(expr, tir.IntImm)
        if is_computed and abs(number) > LARGEST_INDEX.get(expr.dtype, math.inf):
            raise ArithmeticError("an index comes near to overflow")
        return dtypes.wrap(int(number), expr.dtype)

    match expr:
        case tir.IntImm(value=number) | tir.FloatImm(value=number):
            return result(number)
        case tir.Var():
            return result(point[expr])
        case tir.Not(a):
            return 1 - value(a)
        case tir.Select(condition, a, b):
            return (value(b), value(a))[value(condition)]
        case tir.Let(var, bound, body):
            return _evaluate(body, {**point, var: value(bound)}, strict)
        case tir.BufferLoad(buffer, [index]):
            if not 0 <= (at := value(index)) < len(point[buffer]):
                raise ArithmeticError("a load outside its buffer")
            return point[buffer][at]
        case tir.Cast(dtype, source):
            return result(_cast(value(source), dtype))
        case BinaryOp(a, b) if dtypes.is_float(a.dtype) and not isinstance(expr, Comparison):
            return result(FLOAT_OPERATORS[type(expr)](value(a), value(b)))
        case BinaryOp(a, b):
            return result(type(expr).evaluate(value(a), value(b)))
        case tir.Call(intrinsic="if_then_else", args=[condition, a, b]):
            return value(a if value(condition) else b)
        case tir.Call(intrinsic="rand"):
            return result(next(point["draws"]))
    args = [value(arg) for arg in expr.args]
    if strict and expr.intrinsic == "broadcast_dim" and min(args) < 0:
        raise ArithmeticError("a negative dimension")
    return result(_intrinsic(expr.intrinsic, expr.dtype, *args))


def _cast(number, dtype):
    if dtype == "bool":
        return number != 0
    if dtypes.is_float(dtype):
        is_integer = isinstance(number, int)
        return np.array(number).astype(dtype)[()] if is_integer else float(number)
    if isinstance(number, int):
        return dtypes.wrap(number, dtype)
    low, high = dtypes.integer_range(dtype)
    return 0 if math.isnan(number) else int(min(max(float(number), low), high))


def _intrinsic(name, dtype, *args):
    if name in BITWISE:
        return dtypes.wrap(BITWISE[name](*args), dtype)
    if name.startswith("shift"):
        a, count = args
        if not 0 <= count < dtypes.bits(dtype):
            return 0 if name == "shift_left" else -(a < 0)
        return a << count if name == "shift_left" else a >> count
    if name == "broadcast_dim":
        return min(args) and max(args)
    return getattr(np, {"round": "rint"}.get(name, name))(*args)

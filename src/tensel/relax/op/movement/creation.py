"""Operators that make a tensor from scalars and shapes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from tensel import te, tir
from tensel.error import ModelError
from tensel.ir import dtype as dtypes
from tensel.relax.expr import Call, Expr, PrimValue, to_expr
from tensel.relax.op.definition import Operands, Operator, Shape, in_domain
from tensel.relax.op.math.arithmetic import AsType, where
from tensel.relax.op.shape_rules import ShapeRules, as_shape, need_rank
from tensel.relax.op.terms import Term, ops
from tensel.relax.struct_info import Dims, PrimStructInfo
from tensel.tir.expr import ExprLike, FloatImm, PrimExpr
from tensel.tir.op import product, ravel

ShapeLike = Expr | Iterable[ExprLike]


class Full(Operator, name="full"):
    dtype: str

    operands: ClassVar[Operands] = ("shape", "tensor")
    like = 0

    def result_dtype(self, *operands: str) -> str:
        return self.dtype or operands[0]

    def check_shapes(self, rules: ShapeRules, _: Any, fill_value: te.Tensor) -> None:
        need_rank("the fill value", fill_value.shape, 0)

    def compute(self, shape: Dims, like: Any, fill_value: te.Tensor) -> te.Tensor:
        dtype = self.dtype or (like if isinstance(like, te.Tensor) else fill_value).dtype
        return te.compute(shape, lambda *i: fill_value[()].astype(dtype), "full")

    def evaluate(self, shape: Any, fill_value: np.ndarray) -> Any:
        return np.full(shape, AsType(self.dtype).evaluate(fill_value) if self.dtype else fill_value)

    def gradient(self, g: Term, y: Term, like: Any, fill_value: Term) -> Any:
        return None, ops.sum(g)


def full(shape: ShapeLike, fill_value: Expr, dtype: str | None = None) -> Call:
    """A tensor filled with the scalar tensor `fill_value`, in its dtype unless one is given."""
    return Full(dtypes.canonical(dtype)).call(as_shape(shape), fill_value)


class FullLike(Full, name="full_like"):
    operands = ("tensor", "tensor")

    def evaluate(self, x: np.ndarray, fill_value: np.ndarray) -> Any:
        return Full(self.dtype or x.dtype.name).evaluate(x.shape, fill_value)


def full_like(x: Expr, fill_value: Expr, dtype: str | None = None) -> Call:
    """A tensor filled with the scalar tensor `fill_value`, in the shape of `x`.

    It has the dtype of `x` unless one is given.
    """
    return FullLike(dtypes.canonical(dtype)).call(x, fill_value)


def masked_fill(x: Expr, mask: Expr, value: Expr) -> Call:
    """`x` with the scalar tensor `value` wherever `mask` is true. It builds a call of `where`."""
    return where(mask, full_like(x, value), x)


class Filled(Operator):
    """A tensor filled with `number`. The operand is its shape, or a tensor of that shape."""

    dtype: str

    like = 0
    number: ClassVar[int]

    def result_dtype(self, *operands: str) -> str:
        if not self.dtype and not operands:
            raise ModelError("needs a dtype")
        return self.dtype or operands[0]

    def compute(self, shape: Dims, like: Any) -> te.Tensor:
        return te.compute(
            shape, lambda *i: tir.const(self.number, self.dtype or like.dtype), "full"
        )

    def evaluate(self, like: np.ndarray | tuple[int, ...]) -> Any:
        return np.full(like.shape if isinstance(like, np.ndarray) else like, self.number)

    def gradient(self, g: Term, y: Term, like: Any) -> Any:
        return None


class Zeros(Filled, name="zeros"):
    operands, number = ("shape",), 0


class Ones(Filled, name="ones"):
    operands, number = ("shape",), 1


class ZerosLike(Filled, name="zeros_like"):
    number = 0


class OnesLike(Filled, name="ones_like"):
    number = 1


def zeros(shape: ShapeLike, dtype: str) -> Call:
    """A tensor of zeros."""
    return Zeros(dtypes.canonical(dtype)).call(as_shape(shape))


def ones(shape: ShapeLike, dtype: str) -> Call:
    """A tensor of ones."""
    return Ones(dtypes.canonical(dtype)).call(as_shape(shape))


def zeros_like(x: Expr, dtype: str | None = None) -> Call:
    """Zeros in the shape of `x`, and in its dtype unless one is given."""
    return ZerosLike(dtypes.canonical(dtype)).call(x)


def ones_like(x: Expr, dtype: str | None = None) -> Call:
    """Ones in the shape of `x`, and in its dtype unless one is given."""
    return OnesLike(dtypes.canonical(dtype)).call(x)


class Arange(Operator, name="arange"):
    """The length and values are computed in int64 for integer operands, otherwise in float64."""

    dtype: str

    operands = ("prim", "prim", "prim")

    def result_dtype(self, *operands: str) -> str:
        return in_domain("numbers", self.dtype)

    def _widened(self, *values: PrimExpr) -> list[PrimExpr]:
        wide = "float64" if any(dtypes.is_float(value.dtype) for value in values) else "int64"
        return [value.astype(wide) for value in values]

    def result_shape(self, rules: ShapeRules, *args: PrimExpr) -> Shape:
        start, end, step = self._widened(*args)
        rules.require(
            step.astype("bool") if isinstance(step, FloatImm) else step != 0, "the step cannot be 0"
        )
        if step.dtype == "int64":
            gap = tir.Select.of(step > 0, end - start, start - end)
            return [tir.max(tir.ceildiv(gap, tir.abs(step)), 0)]
        if isinstance(start, FloatImm) and isinstance(end, FloatImm) and isinstance(step, FloatImm):
            count = (end.value - start.value) / step.value
            if not count < 2**63:
                raise ModelError(f"there is no range from {start.value} to {end.value}")
            return [math.ceil(max(count, 0))]
        return [tir.max(tir.ceil((end - start) / step).astype("int64"), 0)]

    def compute(self, shape: Dims, *args: PrimExpr) -> te.Tensor:
        start, _, step = self._widened(*args)
        return te.compute(shape, lambda i: (start + i * step).astype(self.dtype), "arange")

    def evaluate(self, start: float, end: float, step: float) -> Any:
        count = max(math.ceil((end - start) / step), 0)
        if all(isinstance(each, int | np.integer) for each in (start, end, step)):
            count = len(range(int(start), int(end), int(step)))
        return AsType(self.dtype).evaluate(start + np.arange(count) * step)


def arange(
    start: ExprLike | PrimValue,
    end: ExprLike | PrimValue | None = None,
    step: ExprLike | PrimValue = 1,
    dtype: str | None = None,
) -> Call:
    """The vector `start`, `start + step`, ... that stops before `end`. `arange(n)` starts at 0.

    Unless `dtype` is given, it is int64 if all operands are integers, and float32 otherwise.
    """
    operands = [to_expr(each) for each in ((0, start, step) if end is None else (start, end, step))]
    infos = (each.struct_info_ for each in operands)
    floats = any(isinstance(i, PrimStructInfo) and dtypes.is_float(i.dtype) for i in infos)
    return Arange(dtypes.canonical(dtype or ("float32" if floats else "int64"))).call(*operands)


class FromScalars(Operator, name="from_scalars"):
    """A small tensor from scalar expressions in row-major order. It turns dimensions into data."""

    dtype: str

    operands, like = ("prims", "shape"), 1

    def result_dtype(self, *operands: str) -> str:
        return self.dtype

    def check_shapes(self, rules: ShapeRules, values: Sequence[PrimExpr], shape: Dims) -> None:
        rules.equal(len(values), product(shape), "the numbers of elements")

    def compute(self, shape: Dims, values: Sequence[PrimExpr], _: Dims) -> te.Tensor:
        def at(*index: PrimExpr) -> PrimExpr:
            chosen = values[0].astype(self.dtype) if values else tir.const(0, self.dtype)
            for position, value in enumerate(values[1:], 1):
                is_here = ravel(index, shape) == position
                chosen = tir.Select.of(is_here, value.astype(self.dtype), chosen)
            return chosen

        return te.compute(shape, at, "scalars")

    def evaluate(self, values: Sequence[float], shape: tuple[int, ...]) -> Any:
        return np.array([AsType(self.dtype).evaluate(np.array(v)) for v in values]).reshape(shape)


def from_scalars(values: Expr | Iterable[ExprLike], shape: ShapeLike, dtype: str) -> Call:
    """A tensor whose elements are `values`, which may be symbolic."""
    fields = values if isinstance(values, Expr) else list(values)
    return FromScalars(dtypes.canonical(dtype)).call(fields, as_shape(shape))


class ShapeToTensor(Operator, name="shape_to_tensor"):
    operands = ("shape",)
    fixed_dtype = "int64"
    fixed_rank = 1

    def result_shape(self, rules: ShapeRules, dims: Dims) -> Shape:
        return [len(dims)]

    def compute(self, shape: Dims, dims: Dims) -> te.Tensor:
        return FromScalars("int64").compute(shape, dims, shape)

    def evaluate(self, dims: tuple[int, ...]) -> Any:
        return np.array(dims, np.int64)


def shape_to_tensor(expr: Expr) -> Call:
    """The sizes of a shape, as a vector of int64."""
    return ShapeToTensor().call(as_shape(expr))

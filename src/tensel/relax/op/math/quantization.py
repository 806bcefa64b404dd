"""Affine quantisation: a real number is `(code - zero_point) * scale`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensel import te, tir
from tensel.error import ModelError
from tensel.ir import dtype as dtypes
from tensel.relax.expr import Call, Expr
from tensel.relax.op.definition import Operator, in_domain
from tensel.relax.op.math.arithmetic import AsType
from tensel.relax.op.shape_rules import (
    ShapeRules,
    broadcast_indices,
    need_at_least,
    normalize_axis,
    replaced,
)
from tensel.relax.struct_info import Dims
from tensel.tir.expr import PrimExpr, is_constant

# For inputs that are rounded to 8 bits as a model runs: the largest code, and the least scale,
# which is chosen so that its reciprocal is finite.
MAX_CODE, MIN_SCALE = 127, float(np.finfo(np.float32).tiny)


class Affine(Operator):
    """Operands: the data, the scale and the zero point.

    The scale and the zero point are each a single value (per tensor) or a vector along `axis` (per
    channel). With a `block_size` they have the data's rank instead, and each of their values serves
    that many consecutive elements along `axis`.
    """

    axis: int
    out_dtype: str
    block_size: int

    operands, like = ("tensor", "tensor", "tensor"), 0

    def element(self, x: PrimExpr, scale: PrimExpr, zero_point: PrimExpr) -> PrimExpr:
        raise NotImplementedError

    def _for_parameter(self, items: Sequence[Any], in_blocks: Any) -> tuple[Any, ...]:
        """Maps the data's shape or index to a parameter's. `in_blocks` maps the blocked axis."""
        axis = normalize_axis(self.axis, len(items))
        return replaced(items, axis, in_blocks(items[axis])) if self.block_size else (items[axis],)

    def _full_shape(self, shape: Dims) -> Dims:
        """The shape of a parameter that does not broadcast, for data of `shape`."""
        return self._for_parameter(shape, lambda size: tir.ceildiv(size, self.block_size))

    def check_shapes(self, rules: ShapeRules, x: te.Tensor, *parameters: te.Tensor) -> None:
        need_at_least("the block size", self.block_size, 0)
        for name, each in zip(("scale", "zero point"), parameters, strict=True):
            if _is_single(each):
                continue
            full = self._full_shape(x.shape)
            if each.ndim != len(full):
                raise ModelError(f"the {name} must have rank 0 or {len(full)}, not {each.ndim}")
            for dim, wanted in zip(each.shape, full, strict=True):
                message = f"the {name} has {{}} values where the data needs {{}}"
                rules.require((dim == wanted) | (dim == 1), message, dim, wanted)

    def compute(self, shape: Dims, x: te.Tensor, *parameters: te.Tensor) -> te.Tensor:
        def read(parameter: te.Tensor, index: Dims) -> PrimExpr:
            if _is_single(parameter):
                return parameter[[0] * parameter.ndim]
            place = self._for_parameter(index, lambda i: i // self.block_size)
            return parameter[broadcast_indices(place, parameter.shape, self._full_shape(shape))]

        def at(*index: PrimExpr) -> PrimExpr:
            return self.element(x[index], *(read(each, index) for each in parameters))

        return te.compute(shape, at, self.op.name.rpartition(".")[2])

    def _broadcastable(self, parameter: np.ndarray, x: np.ndarray, dtype: str) -> Any:
        """A parameter in `dtype`, reshaped or repeated so that it broadcasts against the data."""
        parameter = np.asarray(AsType(dtype).evaluate(parameter))
        if parameter.size == 1:
            return parameter.reshape(())
        axis = normalize_axis(self.axis, x.ndim)
        if not self.block_size:
            return parameter.reshape(replaced([1] * x.ndim, axis, len(parameter)))
        return parameter.take(np.arange(x.shape[axis]) // self.block_size, axis, mode="clip")


def _is_single(parameter: te.Tensor) -> bool:
    return all(is_constant(dim, 1) for dim in parameter.shape)


class Quantize(Affine, name="quantize"):
    saturate: bool

    def result_dtype(self, *operands: str) -> str:
        in_domain("floats", operands[0])
        is_integer = dtypes.is_integer(self.out_dtype) and dtypes.bits(self.out_dtype) <= 32
        if not (is_integer or dtypes.is_narrow(self.out_dtype)):
            raise ModelError(f"cannot quantize to {self.out_dtype or 'an unknown dtype'}")
        return self.out_dtype

    @property
    def _has_integer_codes(self) -> bool:
        return dtypes.is_integer(dtypes.widened(self.out_dtype))

    def _sum_dtype(self, dtype: str) -> str:
        """A float dtype in which adding the zero point is exact, whenever the sum is in range."""
        return "float64" if dtype == "float64" or dtypes.bits(self.out_dtype) > 16 else "float32"

    def _bounds(self) -> tuple[float, float]:
        if self._has_integer_codes:
            return dtypes.integer_range(self.out_dtype)
        info = dtypes.float_info(self.out_dtype)
        return (float(info.min), float(info.max)) if self.saturate else (-np.inf, np.inf)

    def element(self, x: PrimExpr, scale: PrimExpr, zero_point: PrimExpr) -> PrimExpr:
        wide = self._sum_dtype(x.dtype)
        low, high = self._bounds()
        ratio = (x / scale.astype(x.dtype)).astype(wide)
        code = (tir.round(ratio) if self._has_integer_codes else ratio) + zero_point.astype(wide)
        if dtypes.is_narrow(self.out_dtype):  # Casts to other dtypes saturate by themselves.
            code = tir.min(tir.max(code, low), high)
        return code.astype(self.out_dtype)

    def evaluate(self, x: np.ndarray, scale: np.ndarray, zero_point: np.ndarray) -> Any:
        wide = self._sum_dtype(x.dtype.name)
        ratio = (x / self._broadcastable(scale, x, x.dtype.name)).astype(wide)
        rounded = np.rint(ratio) if self._has_integer_codes else ratio
        code = rounded + self._broadcastable(zero_point, x, wide)
        return AsType(self.out_dtype).evaluate(np.clip(code, *self._bounds()))


def quantize(
    data: Expr,
    scale: Expr,
    zero_point: Expr,
    axis: int = -1,
    out_dtype: str = "int8",
    block_size: int = 0,
    saturate: bool = True,
) -> Call:
    """`round(data / scale) + zero_point`, with ties to even, clamped to the range of `out_dtype`.

    The scale and the zero point are each a scalar or a vector along `axis`. With a `block_size`
    they have the data's rank, and each value serves that many elements along `axis`.

    The division is in the dtype of `data`. A narrow float, such as float8, is rounded once, after
    the addition, and overflows as in `astype` unless `saturate` is set.
    """
    operator = Quantize(int(axis), dtypes.canonical(out_dtype), int(block_size), bool(saturate))
    return operator.call(data, scale, zero_point)


class Dequantize(Affine, name="dequantize"):
    def result_dtype(self, *operands: str) -> str:
        if not dtypes.is_float(self.out_dtype):
            raise ModelError(f"cannot dequantize to {self.out_dtype or 'an unknown dtype'}")
        return self.out_dtype

    @property
    def _wide(self) -> str:
        return "float64" if self.out_dtype == "float64" else "float32"

    def element(self, x: PrimExpr, scale: PrimExpr, zero_point: PrimExpr) -> PrimExpr:
        x, scale, zero_point = (each.astype(self._wide) for each in (x, scale, zero_point))
        return ((x - zero_point) * scale).astype(self.out_dtype)

    def evaluate(self, x: np.ndarray, scale: np.ndarray, zero_point: np.ndarray) -> Any:
        offsets = AsType(self._wide).evaluate(x) - self._broadcastable(zero_point, x, self._wide)
        return offsets * self._broadcastable(scale, x, self._wide)


def dequantize(
    data: Expr,
    scale: Expr,
    zero_point: Expr,
    axis: int = -1,
    out_dtype: str = "float32",
    block_size: int = 0,
) -> Call:
    """`(data - zero_point) * scale`, with the scale and the zero point shaped as for `quantize`.

    The arithmetic is in float32, or in float64 if that is `out_dtype`.
    """
    operator = Dequantize(int(axis), dtypes.canonical(out_dtype), int(block_size))
    return operator.call(data, scale, zero_point)

"""Operators that resample images."""

from __future__ import annotations

from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

import numpy as np

from tensel import te, tir
from tensel.error import ModelError
from tensel.ir import dtype as dtypes
from tensel.relax.expr import Call, Expr
from tensel.relax.op.arithmetic import AsType
from tensel.relax.op.elementwise import in_domain
from tensel.relax.op.layout import Layout, filler, filler_array
from tensel.relax.op.shape_rules import ShapeRules, among, as_shape, replaced
from tensel.relax.op.windows import Spatial
from tensel.relax.struct_info import Dims
from tensel.tir.expr import ExprLike, PrimExpr

__all__ = ["resize2d"]

# The formulas below serve both meanings: `f` is one of these, and all numbers are float64.
_TIR = SimpleNamespace(floor=tir.floor, ceil=tir.ceil, abs=tir.abs, where=tir.Select.of)

_TAPS = {"nearest_neighbor": 1, "linear": 2, "cubic": 4}

# Where position `i` of `new` lies among `old`. Each divides last, so that ties are exact.
_COORDINATES: dict[str, Any] = {
    "half_pixel": lambda f, i, old, new: (i + 0.5) * old / new - 0.5,
    "pytorch_half_pixel": lambda f, i, old, new: f.where(new > 1, (i + 0.5) * old / new - 0.5, 0.0),
    "tf_half_pixel_for_nn": lambda f, i, old, new: (i + 0.5) * old / new,
    "asymmetric": lambda f, i, old, new: i * old / new,
    "align_corners": lambda f, i, old, new: f.where(new > 1, i * (old - 1) / (new - 1), 0.0),
    "tf_crop_and_resize": lambda f, i, old, new: f.where(
        new > 1, i * (old - 1) / (new - 1), (old - 1) / 2
    ),
}

_ROUNDINGS: dict[str, Any] = {
    "round": lambda f, x: f.floor(x + 0.5),
    "round_prefer_ceil": lambda f, x: f.floor(x + 0.5),
    "round_prefer_floor": lambda f, x: f.ceil(x - 0.5),
    "floor": lambda f, x: f.floor(x),
    "ceil": lambda f, x: f.ceil(x),
}


class Resize2D(Spatial, name="image.resize2d"):
    """Resamples the rows, then the columns. Taps outside the image read its edge."""

    roi: tuple[float, ...]
    layout: str
    method: str
    coordinate_transformation_mode: str
    rounding_method: str
    cubic_alpha: float
    cubic_exclude: int
    extrapolation_value: float
    out_dtype: str

    operands, rank = ("tensor", "shape"), 2

    def layouts(self) -> list[Layout]:
        return [self.image_layout(self.layout)] * 2

    def result_dtype(self, *operands: str) -> str:
        among("the mode", self.coordinate_transformation_mode, _COORDINATES)
        among("the rounding method", self.rounding_method, _ROUNDINGS)
        is_copy = _TAPS[among("the method", self.method, _TAPS)] == 1
        return self.out_dtype or in_domain("any" if is_copy else "numbers", *operands)

    def plain_shape(self, rules: ShapeRules, *shapes: Dims) -> Dims:
        shape, size = shapes
        if len(size) != 2 or len(self.roi) != 4:
            raise ModelError("needs a size of 2 numbers and a region of 4")
        for old, new in zip(shape[2:], size, strict=True):
            rules.require((old > 0) | (new == 0), "cannot resize an empty axis to {}", new)
        return shape[:2] + size

    @property
    def _crops(self) -> bool:
        return self.coordinate_transformation_mode == "tf_crop_and_resize"

    def _coordinate(self, f: Any, axis: int, i: Any, old: Any, new: Any) -> Any:
        x = _COORDINATES[self.coordinate_transformation_mode](f, i, old, new)
        start, end = self.roi[axis - 2], self.roi[axis]
        return start * (old - 1) + x * (end - start) if self._crops else x

    def _tap(self, f: Any, x: Any, tap: Any, old: Any) -> tuple[Any, Any]:
        """The position and the weight of one tap for the coordinate `x`."""
        if (taps := _TAPS[self.method]) == 1:
            return _ROUNDINGS[self.rounding_method](f, x), None
        position = f.floor(x) + (tap - (taps // 2 - 1))
        d, a = f.abs(x - position), self.cubic_alpha
        if taps == 2:
            return position, 1 - d
        weight = f.where(
            d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a
        )
        is_inside = (position >= 0) & (position < old)
        return position, f.where(is_inside, weight, 0.0) if self.cubic_exclude else weight

    def _resample(self, x: te.Tensor, axis: int, size: PrimExpr, dtype: str) -> te.Tensor:
        old, new, taps = x.shape[axis].astype("float64"), size.astype("float64"), _TAPS[self.method]
        shape, k = replaced(x.shape, axis, size), te.reduce_axis((tir.const(0, "int64"), taps), "k")

        def where(i: PrimExpr) -> Any:
            return self._coordinate(_TIR, axis, i.astype("float64"), old, new)

        def tap(i: PrimExpr, t: PrimExpr) -> tuple[Any, Any]:
            return self._tap(_TIR, coordinates[i], t.astype("float64"), old)

        def read(i: Dims, t: Any) -> PrimExpr:
            index = tir.max(tir.min(positions[i[axis], t], x.shape[axis] - 1), 0)
            return x[replaced(i, axis, index)].astype(dtype)

        coordinates = te.compute([size], where, "coordinates")
        positions = te.compute([size, taps], lambda i, t: tap(i, t)[0].astype("int64"), "positions")
        if taps == 1:
            return te.compute(shape, lambda *i: read(i, 0), "resized")
        totals = te.compute([size], lambda i: te.sum(tap(i, k.var)[1], k), "totals")
        weights = te.compute(
            [size, taps], lambda i, t: (tap(i, t)[1] / totals[i]).astype(dtype), "weights"
        )
        return te.compute(shape, lambda *i: te.sum(read(i, k) * weights[i[axis], k], k), "resized")

    def _working_dtype(self, result: str) -> str:
        """Integers are mixed in float64, and rounded to the nearest at the end."""
        if _TAPS[self.method] == 1:
            return result
        return "float32" if dtypes.is_float(result) and result != "float64" else "float64"

    def _is_outside(self, f: Any, index: Any, old: Any, new: Any) -> Any:
        found = list(map(self._coordinate, (f, f), (2, 3), index, old, new))
        return (found[0] < 0) | (found[0] > old[0] - 1) | (found[1] < 0) | (found[1] > old[1] - 1)

    def plain_compute(self, shape: Dims, x: te.Tensor, _: Dims) -> te.Tensor:
        dtype = self.result_dtype(x.dtype)
        working = self._working_dtype(dtype)
        resized = self._resample(self._resample(x, 2, shape[2], working), 3, shape[3], working)

        def at(*i: PrimExpr) -> PrimExpr:
            value = (resized[i] if dtypes.is_float(dtype) else tir.round(resized[i])).astype(dtype)
            if not self._crops:
                return value
            parts = ([n.astype("float64") for n in each[2:]] for each in (i, x.shape, shape))
            fill = filler(self.extrapolation_value, dtype)
            return tir.Select.of(self._is_outside(_TIR, *parts), fill, value)

        return te.compute(shape, at, "resize")

    def plain_evaluate(self, x: np.ndarray, size: tuple[int, ...]) -> Any:
        dtype, taps = self.out_dtype or x.dtype.name, np.arange(_TAPS[self.method])
        olds, news = np.array([x.shape[2:], size], np.float64)
        x = x.astype(np.float64) if len(taps) > 1 else AsType(dtype).evaluate(x)
        for axis, old, new in zip((2, 3), olds, news, strict=True):
            found = self._coordinate(np, axis, np.arange(new)[:, None], old, new)
            positions, weights = self._tap(np, found, taps, old)
            x = x.swapaxes(axis, 3)[..., np.clip(positions, 0, old - 1).astype(np.int64)]
            x = x[..., 0] if weights is None else (x * weights).sum(-1) / weights.sum(-1)
            x = x.swapaxes(axis, 3)
        x = AsType(dtype).evaluate(x if dtypes.is_float(dtype) or len(taps) == 1 else np.rint(x))
        is_outside = self._crops and self._is_outside(np, np.indices(size), olds, news)
        return np.where(is_outside, filler_array((), self.extrapolation_value, dtype), x)


def resize2d(
    data: Expr,
    size: Expr | ExprLike | Iterable[ExprLike],
    roi: float | Iterable[float] | None = None,
    layout: str = "NCHW",
    method: str = "linear",
    coordinate_transformation_mode: str = "half_pixel",
    rounding_method: str = "round",
    cubic_alpha: float = -0.75,
    cubic_exclude: int = 0,
    extrapolation_value: float = 0.0,
    out_dtype: str | None = None,
) -> Call:
    """Resamples to a height and a width, by "nearest_neighbor", "linear" or "cubic".

    The modes are those of ONNX's Resize. Only "tf_crop_and_resize" uses the region `roi`, which is
    top, left, bottom and right as fractions, and gives `extrapolation_value` outside the image.
    """
    if not isinstance(size, Expr):
        dims = list(size) if isinstance(size, Iterable) else [size]
        size = as_shape(dims * 2 if len(dims) == 1 else dims)
    region = tuple(map(float, roi if isinstance(roi, Iterable) else [roi or 0] * 4))
    mode = coordinate_transformation_mode
    rounding = rounding_method or ("round" if mode == "align_corners" else "floor")
    numbers = float(cubic_alpha), int(cubic_exclude), float(extrapolation_value)
    operator = Resize2D(
        region, layout, method, mode, rounding, *numbers, dtypes.canonical(out_dtype)
    )
    return operator.call(data, size)

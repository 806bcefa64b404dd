"""The public operators of `relax.op.image`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from tensel import te
from tensel.error import ModelError
from tensel.ir import dtype as dtypes
from tensel.relax.expr import Call, Expr, const
from tensel.relax.op.movement.layouts import Layout
from tensel.relax.op.nn.sliding_windows import Spatial
from tensel.relax.op.shape_rules import ShapeRules, among, as_shape
from tensel.relax.op.terms import Term, ops
from tensel.relax.op.vision.resampling import Resample
from tensel.relax.struct_info import Dims
from tensel.tir.expr import ExprLike

__all__ = ["resize2d"]

_METHODS = {"nearest_neighbor": "nearest", "linear": "linear", "cubic": "cubic"}


class Resize2D(Spatial, name="image.resize2d"):
    """`Resample` for the height and the width of an image in some layout."""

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

    def _axis_letters(self) -> str:
        """The layout without its blocks. `Resample` takes any axes, so that order can stay."""
        return "".join(filter(str.isupper, self.image_layout(self.layout).text))

    def layouts(self) -> list[Layout]:
        return [Layout(self.layout, self._axis_letters())] * 2

    def as_resample(self) -> Resample:
        method = _METHODS[among("the method", self.method, _METHODS)]
        return Resample(
            tuple(map(self._axis_letters().index, "HW")),
            method,
            self.coordinate_transformation_mode,
            self.rounding_method,
            self.cubic_alpha,
            exclude_outside=method == "cubic" and bool(self.cubic_exclude),
            extrapolation_value=self.extrapolation_value,
        )

    def result_dtype(self, *operands: str) -> str:
        dtype = self.as_resample().result_dtype("" if self.out_dtype else operands[0])
        return self.out_dtype or dtype

    def plain_shape(self, rules: ShapeRules, *shapes: Dims) -> Dims:
        shape, size = shapes
        if len(size) != 2 or len(self.roi) != 4:
            raise ModelError("needs a size of 2 numbers and a region of 4")
        return self.as_resample().result_shape(rules, te.Tensor(shape), size)

    def plain_compute(self, shape: Dims, x: te.Tensor, size: Dims) -> te.Tensor:
        return self.as_resample().resampled(x, self.result_dtype(x.dtype), size, None, self.roi)

    def plain_evaluate(self, x: np.ndarray, size: tuple[int, ...]) -> Any:
        dtype = self.result_dtype(x.dtype.name)
        return self.as_resample().resampled_array(x, dtype, size, None, self.roi)

    def gradient(self, g: Term, y: Term, x: Term, size: Dims) -> Any:
        layout, _ = self.layouts()
        image, crop = layout.unpack_term(x), []
        if self.coordinate_transformation_mode == "tf_crop_and_resize":
            scales = ops.from_scalars(size, [2], "float64") / ops.from_scalars(
                [image.shape[axis] for axis in self.as_resample().axes], [2], "float64"
            )
            crop = [scales, Term(const(self.roi, "float64"))]
        plain = self.as_resample().gradient(layout.unpack_term(g), y, image, size, *crop)
        return layout.pack_term(plain)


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
    """Resizes images to `size`, a height and a width, or one number for both.

    `method` is "nearest_neighbor", "linear" or "cubic". The coordinate transformation modes are
    those of ONNX's Resize, and `rounding_method` picks the nearest neighbour. `cubic_alpha` is the
    cubic kernel's coefficient; with `cubic_exclude`, pixels outside the image get no weight.

    Only "tf_crop_and_resize" uses the region `roi`, which is top, left, bottom and right as
    fractions. That mode gives `extrapolation_value` outside the image.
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

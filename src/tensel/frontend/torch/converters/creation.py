"""Converters of the operators that make tensors from numbers and shapes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensel.frontend.building.node import shape_of
from tensel.frontend.torch.site import Converter, Operand, Site, Size
from tensel.relax import Expr, op


def _full(site: Site, shape: Sequence[Size], value: Operand) -> Expr:
    return op.full(shape, op.reshape(site.operand(value), []))


def _arange(site: Site, start: Any, end: Any, step: Any) -> Expr:
    bounds = start, end, step
    if not any(isinstance(x, float | Expr) or getattr(x, "dtype", "") == "float64" for x in bounds):
        return op.arange(start, end, step, "int64")
    first, last, stride = (site.operand(each, "float64") for each in bounds)
    if (shape := site.stated_shape) is None:
        steps = op.ceil(op.divide(op.subtract(last, first), stride))
        shape = (site.single(site.operand(steps, "int64"), "a length"),)
    return op.add(first, op.multiply(op.arange(0, shape[0], 1, "float64"), stride))


def _hamming(
    site: Site, length: Size, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46
) -> Expr:
    return op.hamming_window(length, periodic, alpha, beta, site.working)


CONVERTERS: dict[str, Converter] = {
    "_efficientzerotensor": lambda site, shape: _full(site, shape, 0),
    "arange.start_step": _arange,
    # The contents of an `empty` tensor are unspecified, so zeros will do.
    "empty.memory_format": lambda site, shape: _full(site, shape, 0),
    "empty_permuted": lambda site, shape, order: _full(site, shape, 0),
    "empty_strided": lambda site, shape, strides: _full(site, shape, 0),
    "fill": lambda site, x, value: _full(site, shape_of(x), value),
    "full.default": _full,
    "full_like": lambda site, x, value: _full(site, shape_of(x), value),
    "hamming_window": _hamming,
    "scalar_tensor": lambda site, value: site.operand(value),
}

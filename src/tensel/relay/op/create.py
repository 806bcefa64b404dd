"""Operators that make a tensor from scalars and shapes, or that are given a shape."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tensel import relax
from tensel.ir import dtype as dtypes
from tensel.relax import op as R
from tensel.relax.op.shape_rules import need_rank
from tensel.relay.expr import Call, Expr, const
from tensel.relay.op.elementwise import as_dtype, unary
from tensel.relay.op.record import Attrs, Sizes
from tensel.relay.op.table import CallSite, dtype_of, operator, rank_of, register, unwrap_constant
from tensel.tir.expr import ExprLike
from tensel.tir.op import product

Shape = int | Iterable[ExprLike] | Expr


class InitOpAttrs(Attrs):
    shape: Sizes | None = None
    dtype: str = ""


def _shape_operator(
    name: str, count: int, formula: Callable[..., relax.Expr]
) -> Callable[..., Call]:
    """Registers an operator that takes `count` tensors and a shape, and its "dyn." variant.

    The first has the shape as an attribute, and the second as a last operand. The returned function
    builds whichever suits the shape that it is given.
    """

    def static(site: CallSite, attrs: InitOpAttrs, *tensors: relax.Expr) -> Any:
        return formula(*tensors, site.shape(attrs.shape or ()), attrs.dtype)

    def dynamic(site: CallSite, attrs: InitOpAttrs, *tensors: relax.Expr) -> Any:
        return formula(*tensors[:-1], site.shape(site.symbols_for(tensors[-1])), attrs.dtype)

    fixed = register(name, InitOpAttrs, count)(static)
    computed = register(f"dyn.{name}", InitOpAttrs, count + 1)(dynamic)

    def build(*tensors: Expr, shape: Shape, dtype: str = "") -> Call:
        if isinstance(dims := unwrap_constant(shape), Expr):
            return computed(*tensors, dims, dtype=dtype)
        return fixed(*tensors, shape=dims, dtype=dtype)

    return build


_zeros, _ones = _shape_operator("zeros", 0, R.zeros), _shape_operator("ones", 0, R.ones)
_full = _shape_operator("full", 1, lambda value, shape, dtype: R.full(shape, value, dtype))
_broadcast_to = _shape_operator("broadcast_to", 1, lambda x, shape, _: R.broadcast_to(x, shape))
_collapse_sum_to = _shape_operator(
    "collapse_sum_to", 1, lambda x, shape, _: R.collapse_sum_to(x, shape)
)

zeros_like = unary("zeros_like", R.zeros_like)
ones_like = unary("ones_like", R.ones_like)


def zeros(shape: Shape, dtype: str) -> Call:
    """A tensor of zeros."""
    return _zeros(shape=shape, dtype=dtype)


def ones(shape: Shape, dtype: str) -> Call:
    """A tensor of ones."""
    return _ones(shape=shape, dtype=dtype)


def full(fill_value: Expr, shape: Shape = (), dtype: str = "") -> Call:
    """One scalar everywhere, in its own dtype unless one is given."""
    return _full(fill_value, shape=shape, dtype=dtype)


def broadcast_to(data: Expr, shape: Shape) -> Call:
    """Repeats `data` along its dimensions of 1, and along new leading ones, to fill a shape."""
    return _broadcast_to(data, shape=shape)


def collapse_sum_to(data: Expr, shape: Shape) -> Call:
    """Sums over the axes along which a tensor of that shape would broadcast to `data`."""
    return _collapse_sum_to(data, shape=shape)


@operator("full_like")
def full_like(site: CallSite, data: relax.Expr, fill_value: relax.Expr) -> Any:
    """One scalar, in the shape and dtype of `data`."""
    return R.full_like(data, fill_value)


class ArangeAttrs(Attrs):
    start: int | float = 0
    stop: int | float = 0
    step: int | float = 1
    dtype: str = "float32"


@register("arange", ArangeAttrs, arity=0)
def _arange(site: CallSite, attrs: ArangeAttrs) -> Any:
    return R.arange(attrs.start, attrs.stop, attrs.step, attrs.dtype)


@register("dyn.arange", ArangeAttrs, arity=3)
def _dynamic_arange(site: CallSite, attrs: ArangeAttrs, *bounds: relax.Expr) -> Any:
    wide = "float64" if any(dtypes.is_float(dtype_of(each)) for each in bounds) else "int64"
    start, stop, step = (R.reshape(as_dtype(each, wide), site.shape([])) for each in bounds)
    count = R.negative(R.floor_divide(R.subtract(start, stop), step))
    if wide == "float64":
        count = R.astype(R.ceil(R.divide(R.subtract(stop, start), step)), "int64")
    count = R.expand_dims(R.maximum(count, relax.const(0, "int64")), 0)
    (size,) = site.symbols_for(site.emit(count))
    return R.astype(R.add(start, R.multiply(R.arange(size, dtype=wide), step)), attrs.dtype)


def arange(
    start: float | Expr,
    stop: float | Expr | None = None,
    step: float | Expr | None = None,
    dtype: str = "float32",
) -> Call:
    """`start`, `start + step`, ... without `stop`. With one bound, counts from 0 up to it."""
    given = (0, start) if stop is None else (start, stop)
    bounds = [unwrap_constant(each) for each in (*given, 1 if step is None else step)]
    if not any(isinstance(each, Expr) for each in bounds):
        return _arange(start=bounds[0], stop=bounds[1], step=bounds[2], dtype=dtype)
    scalars = (x if isinstance(x, Expr) else const(x, np.asarray(x).dtype.name) for x in bounds)
    return _dynamic_arange(*scalars, dtype=dtype)


@operator("one_hot", "OneHotAttrs")
def one_hot(
    site: CallSite,
    indices: relax.Expr,
    on_value: relax.Expr,
    off_value: relax.Expr,
    depth: int,
    axis: int = -1,
    dtype: str = "float32",
) -> Any:
    """A new axis of size `depth`, with `on_value` at each index and `off_value` elsewhere."""
    for value in on_value, off_value:
        need_rank("each value", site.dims(value), 0)
    is_on = R.one_hot(indices, relax.PrimValue(1), relax.PrimValue(0), depth, axis)
    return R.where(R.astype(is_on, "bool"), as_dtype(on_value, dtype), as_dtype(off_value, dtype))


@operator("shape_of", "ShapeOfAttrs")
def shape_of(site: CallSite, data: relax.Expr, dtype: str = "int32") -> Any:
    """The dimensions, as a vector."""
    return R.from_scalars(site.dims(data), [rank_of(data)], dtype)


@operator("ndarray_size", "NdarraySizeAttrs")
def ndarray_size(site: CallSite, data: relax.Expr, dtype: str = "int32") -> Any:
    """The number of elements, as a scalar."""
    return R.from_scalars([product(site.dims(data))], [], dtype)

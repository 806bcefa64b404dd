"""Operators that cut a tensor along its axes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import pairwise, zip_longest
from typing import Any

from tensel import relax, tir
from tensel.error import ModelError
from tensel.relax import op as R
from tensel.relax.op.shape_rules import normalize_axes, normalize_axis
from tensel.relay.expr import Call, Expr, const
from tensel.relay.op.op_attrs import SplitAttrs, StridedSliceAttrs
from tensel.relay.op.record import Ints
from tensel.relay.op.table import CallSite, length_of, operator, rank_of, register, unwrap_constant
from tensel.tir.expr import PrimExpr
from tensel.tir.op import product

Bounds = Iterable[int | None] | Expr

# A slice bound that is larger than any dimension, and small enough to add to one without overflow.
_BEYOND_END = 2**60


def _section_count(attrs: SplitAttrs) -> int:
    given = attrs.indices_or_sections
    return int(given) if isinstance(given, int) else len(given) + 1


@operator("split", SplitAttrs, outputs=_section_count)
def split(site: CallSite, data: relax.Expr, indices_or_sections: int | Ints, axis: int = 0) -> Any:
    """Splits along an axis: into a number of equal parts, or at increasing indices."""
    axis, given = normalize_axis(axis, rank_of(data)), indices_or_sections
    size = site.dims(data)[axis]
    points: Sequence[Any]
    if isinstance(given, int):
        site.require(size % given == 0, f"{given} sections do not divide a dimension of {{}}", size)
        points = [size // given * section for section in range(given + 1)]
    else:
        for last in given[-1:]:
            site.require(size > last, f"the cut point {last} is outside a dimension of {{}}", size)
        points = [0, *given, size]
    ranges = pairwise(site.shape(points).values)
    return [R.strided_slice(data, [axis], [a], [b], assume_inbound=True) for a, b in ranges]


def _clamped_bound(index: int, size: PrimExpr, stride: int) -> PrimExpr:
    """The index that a bound means, once it is wrapped and clamped as in a Python slice."""
    index, back = max(-_BEYOND_END, min(index, _BEYOND_END)), int(stride < 0)
    return tir.max(size + index, -back) if index < 0 else tir.min(size - back, index)


def _python_slice(
    site: CallSite,
    mode: str,
    size: PrimExpr,
    begin: int | None,
    end: int | None,
    stride: int | None,
) -> tuple[int, int, int]:
    """Relay's bounds for one axis as the start, stop and step of a Python slice."""
    if mode == "size":
        begin = begin or 0
        is_rest = end is None or end < 0 or begin < 0 <= begin + end
        return begin, _BEYOND_END if is_rest else min(begin + (end or 0), _BEYOND_END), 1
    stride = stride or 1
    beyond = _BEYOND_END if stride > 0 else -_BEYOND_END
    if begin is not None and end is not None:
        first, last = _clamped_bound(begin, size, stride), _clamped_bound(end, size, stride)
        # Two bounds of the same sign that are in order stay in order for any size, so need no
        # check.
        if (begin < 0) != (end < 0) or (end - begin) * stride < 0:
            message = f"{begin}:{end} runs against the stride {stride} in a dimension of {{}}"
            site.require(first <= last if stride > 0 else last <= first, message, size)
    return -beyond if begin is None else begin, beyond if end is None else end, stride


@register("strided_slice", StridedSliceAttrs, arity=1)
def _strided_slice(site: CallSite, attrs: StridedSliceAttrs, x: relax.Expr) -> Any:
    dims = site.dims(x)
    axes = range(len(dims)) if attrs.axes is None else normalize_axes(attrs.axes, len(dims))
    strides = attrs.strides or () if attrs.slice_mode == "end" else ()
    # Drop the default strides of `(1,)`, which would count as one range too many for a scalar.
    bounds = list(zip_longest(attrs.begin, attrs.end, () if strides == (1,) else strides))
    if len(bounds) > len(axes):
        raise ModelError(f"{len(bounds)} ranges are too many for {len(axes)} axes")
    cuts = [
        (axis, *_python_slice(site, attrs.slice_mode, dims[axis], *each))
        for axis, each in zip(axes, bounds, strict=False)
    ]
    columns: Any = zip(*cuts, strict=True)
    return R.strided_slice(x, *columns) if cuts else x


@register("dyn.strided_slice", StridedSliceAttrs, arity=4)
def _dynamic_strided_slice(
    site: CallSite,
    attrs: StridedSliceAttrs,
    x: relax.Expr,
    begin: relax.Expr,
    end: relax.Expr,
    strides: relax.Expr,
) -> Any:
    rank = rank_of(x)
    zero, beyond = relax.const(0, "int64"), relax.const(_BEYOND_END, "int64")

    def padded(vector: relax.Expr, fill: relax.Expr) -> relax.Expr:
        if (count := length_of(vector)) > rank:
            raise ModelError(f"{count} ranges are too many for {rank} axes")
        rest = R.strided_slice(R.broadcast_to(fill, [rank]), [0], [count], [rank])
        return R.concat([R.astype(vector, "int64"), rest])

    if attrs.slice_mode == "size":
        begin, lengths = padded(begin, zero), padded(end, beyond)
        end, strides = R.add(begin, R.minimum(lengths, beyond)), R.ones([rank], "int64")
        wraps = R.logical_and(R.less(begin, zero), R.greater_equal(end, zero))
        end = R.where(R.logical_or(R.less(lengths, zero), wraps), beyond, end)
    else:
        strides = padded(strides, relax.const(1, "int64"))
        last = R.multiply(R.sign(strides), beyond)
        begin, end = padded(begin, R.negative(last)), padded(end, last)
    return site.with_symbolic_shape(R.dynamic_strided_slice(x, begin, end, strides))


def strided_slice(
    data: Expr,
    begin: Bounds,
    end: Bounds,
    strides: Bounds | None = None,
    axes: Iterable[int] | None = None,
    slice_mode: str = "end",
) -> Call:
    """`data[begin:end:stride]` along the first axes, or those given. Short lists take the rest.

    Bounds wrap and clamp as in Python, but a constant range that runs against its stride is an
    error. In mode "size", `end` holds lengths, negative for the rest, and strides are ignored.
    """
    bounds = [unwrap_constant(each) for each in (begin, end, [1] if strides is None else strides)]
    if not any(isinstance(each, Expr) for each in bounds):
        fields = dict(zip(("begin", "end", "strides"), bounds, strict=True))
        return _strided_slice(data, **fields, slice_mode=slice_mode, axes=axes)
    if axes is not None:
        raise ModelError("strided_slice: bounds that are computed cannot be given with axes")
    vectors = (each if isinstance(each, Expr) else const(each, "int64") for each in bounds)
    return _dynamic_strided_slice(data, *vectors, begin=(), end=(), slice_mode=slice_mode)


@operator("slice_like", "SliceLikeAttrs")
def slice_like(
    site: CallSite, data: relax.Expr, shape_like: relax.Expr, axes: Ints | None = None
) -> Any:
    """Crops `data` to the dimensions of `shape_like`, along the given axes or all shared ones."""
    rank, others = rank_of(data), site.dims(shape_like)
    cropped = range(min(rank, len(others))) if axes is None else normalize_axes(axes, rank)
    ends = [others[normalize_axis(axis, len(others))] for axis in cropped]
    return R.strided_slice(data, cropped, [0] * len(ends), ends, assume_inbound=True)


@register("strided_set", None, arity=5)
def _strided_set(site: CallSite, _: None, x: relax.Expr, v: relax.Expr, *bounds: relax.Expr) -> Any:
    dims = site.dims(x)
    positions = site.emit(R.reshape(R.arange(product(dims)), site.shape(dims)))
    slicing = StridedSliceAttrs(begin=(), end=())
    targets = _dynamic_strided_slice.translation(site, slicing, positions, *bounds)
    shape = site.shape(
        site.same_shape(site.dims(v), site.dims(targets), "the values and the slice")
    )
    rows = R.flatten(x), R.flatten(R.reshape(targets, shape)), R.flatten(R.reshape(v, shape))
    return R.reshape(R.scatter_elements(*rows), site.shape(dims))


def strided_set(
    data: Expr, v: Expr, begin: Bounds, end: Bounds, strides: Bounds | None = None
) -> Call:
    """A copy of `data` with `v` in place of `data[begin:end:stride]`."""
    bounds = begin, end, [1] if strides is None else strides
    return _strided_set(data, v, *(x if isinstance(x, Expr) else const(x, "int64") for x in bounds))

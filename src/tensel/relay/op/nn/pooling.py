"""Max, average, adaptive and global pooling over one, two and three axes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensel import relax, tir
from tensel.error import ModelError
from tensel.relax import op as R
from tensel.relay.expr import Call
from tensel.relay.op.positions import as_scalar
from tensel.relay.op.record import Attrs, Ints
from tensel.relay.op.table import CallSite, operator
from tensel.relay.op.windows import WindowAttrs, axis_letters, spatial_axes


class PoolAttrs(WindowAttrs, abstract=True):
    always_shown = ("pool_size",)

    pool_size: Ints = (1,)
    strides: Ints = (1,)
    dilation: Ints = (1,)
    padding: Ints = (0,)
    layout: str
    out_layout: str = ""
    ceil_mode: bool = False


class AvgPoolAttrs(PoolAttrs, abstract=True):
    count_include_pad: bool = False


class MaxPool1DAttrs(PoolAttrs):
    rank, layout = 1, "NCW"


class MaxPool2DAttrs(PoolAttrs):
    rank, layout = 2, "NCHW"


class MaxPool3DAttrs(PoolAttrs):
    rank, layout = 3, "NCDHW"


class AvgPool1DAttrs(AvgPoolAttrs):
    rank, layout = 1, "NCW"


class AvgPool2DAttrs(AvgPoolAttrs):
    rank, layout = 2, "NCHW"


class AvgPool3DAttrs(AvgPoolAttrs):
    rank, layout = 3, "NCDHW"


class AdaptivePoolAttrs(Attrs):
    output_size: Ints | None = None
    layout: str = "NCHW"
    out_layout: str = ""


class GlobalPool2DAttrs(Attrs):
    layout: str = "NCHW"
    out_layout: str = ""


def _pool(name: str, record: type[PoolAttrs]) -> Callable[..., Call]:
    @operator(f"nn.{name}", record)
    def pool(site: CallSite, data: relax.Expr, attrs: PoolAttrs) -> Any:
        """The greatest element of each window, or for `avg_pool` its mean."""
        return getattr(R.nn, name)(data, **attrs)

    return pool


def _adaptive_pool(kind: str, rank: int) -> Callable[..., Call]:
    @operator(f"nn.adaptive_{kind}_pool{rank}d", AdaptivePoolAttrs)
    def pool(
        site: CallSite,
        data: relax.Expr,
        output_size: Ints | None = None,
        layout: str = "NC" + spatial_axes(rank),
        out_layout: str = "",
    ) -> Any:
        """Pools over windows chosen to give `output_size`, by default the input's size."""
        if kind == "max":
            axes = _pooled_axes(site, data, layout, out_layout, rank)
            return _adaptive_max(site, data, axes, output_size or ())
        formula = getattr(R.nn, f"adaptive_avg_pool{rank}d")
        return formula(data, output_size=output_size or None, layout=layout, out_layout=out_layout)

    return pool


def _adaptive_max(site: CallSite, data: relax.Expr, axes: Ints, counts: Ints) -> relax.Expr:
    """Gathers the windows along one axis after the other, and takes the greatest of each."""
    dims = site.dims(data)
    if len(counts) not in (0, 1, len(axes)) or min(counts, default=1) < 1:
        raise ModelError(f"needs {len(axes)} positive output sizes, not {list(counts)}")
    for axis, count in zip(axes, counts * len(axes), strict=False):
        size, parts = as_scalar(dims[axis]), as_scalar(count)
        site.require(dims[axis] > 0, "cannot pool a dimension of {}", dims[axis])
        cuts = R.multiply(R.expand_dims(R.arange(count), 1), size)
        lasts = R.floor_divide(R.add(cuts, R.subtract(size, as_scalar(1))), parts)
        # A short window repeats its last element, so that all windows have the same length.
        (longest,) = site.simplify([tir.min((dims[axis] + 2 * count - 2) // count, dims[axis])])
        taps = R.minimum(R.add(R.floor_divide(cuts, parts), R.arange(longest)), lasts)
        data = R.max(R.take(data, taps, axis, "clip"), axis + 1)
    return data


def _pooled_axes(site: CallSite, data: relax.Expr, layout: str, out_layout: str, rank: int) -> Ints:
    letters, wanted = axis_letters(layout, site.dims(data)), spatial_axes(rank)
    if sorted(each for each in letters if each.upper() in wanted) != list(wanted):
        raise ModelError(f"the layout {layout} must have {' and '.join(wanted)}, each in one piece")
    if out_layout not in ("", layout):
        raise ModelError("the result must keep the data's layout")
    return tuple(map(letters.index, wanted))


def _global_pool(name: str, rank: int, formula: Callable[..., relax.Expr]) -> Callable[..., Call]:
    @operator(f"nn.{name}{rank}d", GlobalPool2DAttrs)
    def pool(
        site: CallSite,
        data: relax.Expr,
        layout: str = "NC" + spatial_axes(rank),
        out_layout: str = "",
    ) -> Any:
        """One window over all the spatial axes, which leaves each with a size of 1."""
        axes = _pooled_axes(site, data, layout, out_layout, rank)
        return formula(data, sorted(axes), keepdims=True)

    return pool


max_pool1d = _pool("max_pool1d", MaxPool1DAttrs)
max_pool2d = _pool("max_pool2d", MaxPool2DAttrs)
max_pool3d = _pool("max_pool3d", MaxPool3DAttrs)
avg_pool1d = _pool("avg_pool1d", AvgPool1DAttrs)
avg_pool2d = _pool("avg_pool2d", AvgPool2DAttrs)
avg_pool3d = _pool("avg_pool3d", AvgPool3DAttrs)
adaptive_avg_pool1d = _adaptive_pool("avg", 1)
adaptive_avg_pool2d = _adaptive_pool("avg", 2)
adaptive_avg_pool3d = _adaptive_pool("avg", 3)
adaptive_max_pool1d = _adaptive_pool("max", 1)
adaptive_max_pool2d = _adaptive_pool("max", 2)
adaptive_max_pool3d = _adaptive_pool("max", 3)
global_max_pool1d = _global_pool("global_max_pool", 1, R.max)
global_max_pool2d = _global_pool("global_max_pool", 2, R.max)
global_max_pool3d = _global_pool("global_max_pool", 3, R.max)
global_avg_pool1d = _global_pool("global_avg_pool", 1, R.mean)
global_avg_pool2d = _global_pool("global_avg_pool", 2, R.mean)
global_avg_pool3d = _global_pool("global_avg_pool", 3, R.mean)

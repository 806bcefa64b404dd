"""Max, average, adaptive and global pooling over one, two and three axes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensel import relax
from tensel.error import ModelError
from tensel.relax import op as R
from tensel.relay.expr import Call
from tensel.relay.op.nn.windows import WindowAttrs, axis_letters, spatial_axes
from tensel.relay.op.record import Attrs, Ints
from tensel.relay.op.table import CallSite, operator


class PoolAttrs(WindowAttrs, abstract=True):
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


def _adaptive_avg_pool(rank: int) -> Callable[..., Call]:
    @operator(f"nn.adaptive_avg_pool{rank}d", AdaptivePoolAttrs)
    def pool(
        site: CallSite,
        data: relax.Expr,
        output_size: Ints | None = None,
        layout: str = "NC" + spatial_axes(rank),
        out_layout: str = "",
    ) -> Any:
        """Averages over windows chosen to give `output_size`, by default the input's size."""
        formula = getattr(R.nn, f"adaptive_avg_pool{rank}d")
        return formula(data, output_size=output_size or None, layout=layout, out_layout=out_layout)

    return pool


def _global_pool(name: str, formula: Callable[..., relax.Expr]) -> Callable[..., Call]:
    @operator(f"nn.{name}", GlobalPool2DAttrs)
    def pool(site: CallSite, data: relax.Expr, layout: str = "NCHW", out_layout: str = "") -> Any:
        """One window over the whole image, which leaves a height and a width of 1."""
        letters = axis_letters(layout, site.dims(data))
        if sorted(each for each in letters if each in "HWhw") != ["H", "W"]:
            raise ModelError(f"the layout {layout} must have H and W, each in one piece")
        if out_layout not in ("", layout):
            raise ModelError("the result must keep the data's layout")
        return formula(data, sorted(map(letters.index, "HW")), keepdims=True)

    return pool


max_pool1d = _pool("max_pool1d", MaxPool1DAttrs)
max_pool2d = _pool("max_pool2d", MaxPool2DAttrs)
max_pool3d = _pool("max_pool3d", MaxPool3DAttrs)
avg_pool1d = _pool("avg_pool1d", AvgPool1DAttrs)
avg_pool2d = _pool("avg_pool2d", AvgPool2DAttrs)
avg_pool3d = _pool("avg_pool3d", AvgPool3DAttrs)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = map(_adaptive_avg_pool, (1, 2, 3))
global_max_pool2d = _global_pool("global_max_pool2d", R.max)
global_avg_pool2d = _global_pool("global_avg_pool2d", R.mean)

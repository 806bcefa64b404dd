"""Max, average, adaptive and global pooling over one, two and three axes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensel import relax
from tensel.error import ModelError
from tensel.relax import op as R
from tensel.relay.expr import Call, Expr
from tensel.relay.op.nn.windows import Window, WindowAttrs, axis_letters, spatial_axes
from tensel.relay.op.record import Attrs, Ints
from tensel.relay.op.table import CallSite, Operator, operator, register


class PoolAttrs(WindowAttrs, abstract=True):
    pool_size: Ints = (1,)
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


def _register(name: str, record: type[Attrs]) -> Operator:
    """Registers an operator that the graph has under the same name, with the same attributes."""
    pool = getattr(R.nn, name)
    return register(f"nn.{name}", record, arity=1)(lambda site, attrs, x: pool(x, **attrs))


def _max_pool(record: type[PoolAttrs]) -> Callable[..., Call]:
    entry = _register(name := f"max_pool{record.rank}d", record)

    def build(
        data: Expr,
        pool_size: Window = 1,
        strides: Window = 1,
        dilation: Window = 1,
        padding: Window = 0,
        layout: str = record.layout,
        out_layout: str = "",
        ceil_mode: bool = False,
    ) -> Call:
        """The greatest element of each window."""
        return entry(data, **record.fields_from(locals()))

    build.__name__ = name
    return build


def _avg_pool(record: type[PoolAttrs]) -> Callable[..., Call]:
    entry = _register(name := f"avg_pool{record.rank}d", record)

    def build(
        data: Expr,
        pool_size: Window = 1,
        strides: Window = 1,
        dilation: Window = 1,
        padding: Window = 0,
        layout: str = record.layout,
        out_layout: str = "",
        ceil_mode: bool = False,
        count_include_pad: bool = False,
    ) -> Call:
        """The mean of each window."""
        return entry(data, **record.fields_from(locals()))

    build.__name__ = name
    return build


def _adaptive_avg_pool(rank: int) -> Callable[..., Call]:
    entry = _register(name := f"adaptive_avg_pool{rank}d", AdaptivePoolAttrs)

    def build(
        data: Expr,
        output_size: Window | None = None,
        layout: str = "NC" + spatial_axes(rank),
        out_layout: str = "",
    ) -> Call:
        """Averages over windows chosen to give `output_size`, by default the input's size."""
        size = None if output_size in ([], ()) else output_size
        return entry(data, output_size=size, layout=layout, out_layout=out_layout)

    build.__name__ = name
    return build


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


max_pool1d, max_pool2d, max_pool3d = map(
    _max_pool, (MaxPool1DAttrs, MaxPool2DAttrs, MaxPool3DAttrs)
)
avg_pool1d, avg_pool2d, avg_pool3d = map(
    _avg_pool, (AvgPool1DAttrs, AvgPool2DAttrs, AvgPool3DAttrs)
)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = map(_adaptive_avg_pool, (1, 2, 3))
global_max_pool2d = _global_pool("global_max_pool2d", R.max)
global_avg_pool2d = _global_pool("global_avg_pool2d", R.mean)

"""The "dyn." variants of operators whose attributes may also be computed at run time."""

from __future__ import annotations

from typing import Any

from tensel import relax
from tensel.error import ModelError
from tensel.relax import op as R
from tensel.relax.op.movement.dynamic_pad import Reframe
from tensel.relax.op.shape_rules import among, need_least_rank, normalize_axis

# Importing these registers the operators that have variants here.
from tensel.relay.op import create, image, manipulate, nn, search, sparse, views  # noqa: F401
from tensel.relay.op.elementwise import as_dtype
from tensel.relay.op.positions import as_scalar, positions_along
from tensel.relay.op.table import OPERATORS, CallSite, dtype_of, dynamic_variant, length_of, rank_of
from tensel.relay.op.windows import axis_letters


def _scalar(site: CallSite, value: relax.Expr, dtype: str = "int64") -> relax.Expr:
    """A tensor of one element, with rank 0."""
    return R.reshape(as_dtype(value, dtype), site.shape([]))


def _size(site: CallSite, value: relax.Expr) -> Any:
    """A new symbolic dimension for a scalar."""
    return site.symbols_for(site.emit(R.expand_dims(value, 0)))[0]


def _static(site: CallSite, name: str, attrs: Any, *args: relax.Expr) -> Any:
    return OPERATORS[name].translation(site, attrs, *args)


@dynamic_variant("tile", reps=())
def _tile(site: CallSite, attrs: Any, x: relax.Expr, reps: relax.Expr) -> Any:
    dims, counts = site.dims(x), site.symbols_for(reps)
    rank = max(len(dims), len(counts))
    sizes, repeats = ([1] * (rank - len(each)) + list(each) for each in (dims, counts))
    pairs = list(zip(repeats, sizes, strict=True))
    single = R.reshape(x, site.shape([n for size in sizes for n in (1, size)]))
    copies = R.broadcast_to(single, site.shape([n for pair in pairs for n in pair]))
    return R.reshape(copies, site.shape([count * size for count, size in pairs]))


@dynamic_variant("one_hot", depth=0)
def _one_hot(site: CallSite, attrs: Any, indices: relax.Expr, *scalars: relax.Expr) -> Any:
    on, off = (_scalar(site, value, attrs.dtype) for value in scalars[:2])
    dims = list(site.dims(indices))
    axis = normalize_axis(attrs.axis, len(dims) + 1)
    dims.insert(axis, _size(site, _scalar(site, scalars[2])))
    wanted = R.expand_dims(as_dtype(indices, "int64"), axis)
    return R.where(R.equal(wanted, positions_along(site, tuple(dims), axis)), on, off)


@dynamic_variant("trilu", k=0)
def _trilu(site: CallSite, attrs: Any, x: relax.Expr, k: relax.Expr) -> Any:
    need_least_rank("the data", dims := site.dims(x), 2)
    offsets = R.subtract(R.arange(dims[-1]), R.expand_dims(R.arange(dims[-2]), 1))
    is_kept = (R.greater_equal if attrs.upper else R.less_equal)(offsets, _scalar(site, k))
    return R.where(is_kept, x, relax.const(0, dtype_of(x)))


@dynamic_variant("topk", k=0)
def _topk(site: CallSite, attrs: Any, x: relax.Expr, k: relax.Expr) -> Any:
    axis, wanted = normalize_axis(attrs.axis, rank_of(x)), _scalar(site, k)
    size = as_scalar(site.dims(x)[axis])
    count = _size(site, R.where(R.less(wanted, as_scalar(1)), size, wanted))
    parts = [
        R.strided_slice(whole, [axis], [0], [count], assume_inbound=True)
        for whole in site.tensors(site.emit(_static(site, "topk", attrs, x)))
    ]
    return parts if attrs.ret_type == "both" else parts[0]


@dynamic_variant("sparse_to_dense", output_shape=())
def _sparse_to_dense(site: CallSite, attrs: Any, *args: relax.Expr) -> Any:
    attrs = attrs.replace(output_shape=site.symbols_for(args[-1]))
    return _static(site, "sparse_to_dense", attrs, *args[:-1])


@dynamic_variant("expand_dims", axis=0)
def _expand_dims(site: CallSite, attrs: Any, x: relax.Expr, axis: relax.Expr) -> Any:
    rank, added = rank_of(x), attrs.num_newaxis
    # Looking the axis up counts a negative one from the end, and refuses one out of range.
    first, places = R.take(R.arange(rank + 1), _scalar(site, axis)), R.arange(rank + added)
    later = R.subtract(places, as_scalar(added))
    sources = R.where(
        R.less(places, first), places, R.where(R.less(later, first), as_scalar(rank), later)
    )
    sizes = R.take(R.from_scalars([*site.dims(x), 1], [rank + 1], "int64"), sources)
    return R.reshape(x, site.shape(site.symbols_for(site.emit(sizes))))


@dynamic_variant("squeeze", axis=None)
def _squeeze(site: CallSite, attrs: Any, x: relax.Expr, axes: relax.Expr) -> Any:
    rank, count = rank_of(x), length_of(axes)
    if count > rank:
        raise ModelError(f"cannot drop {count} axes of {rank}")
    is_dropped = R.scatter_elements(R.zeros([rank], "int8"), axes, R.ones([count], "int8"))
    kept = R.strided_slice(R.argsort(is_dropped, dtype="int64"), [0], [0], [rank - count])
    sizes = R.take(R.from_scalars(site.dims(x), [rank], "int64"), kept)
    return R.reshape(x, site.shape(site.symbols_for(site.emit(sizes))))


@dynamic_variant("nn.pad", pad_width=())
def _pad(site: CallSite, attrs: Any, x: relax.Expr, value: relax.Expr, widths: relax.Expr) -> Any:
    among("pad_mode, with computed widths,", attrs.pad_mode, ("constant",))
    dims = site.dims(x)
    site.same_shape([len(dims), 2], site.dims(widths), "the axes and pad_width")
    margins = site.symbols_for(site.emit(R.reshape(widths, [2 * len(dims)])))
    starts, ends = margins[::2], margins[1::2]
    shape = site.shape([sum(sizes) for sizes in zip(starts, dims, ends, strict=True)])
    return Reframe().call(x, _scalar(site, value, dtype_of(x)), shape, list(starts))


@dynamic_variant("image.resize2d", size=())
def _resize2d(site: CallSite, attrs: Any, x: relax.Expr, size: relax.Expr) -> Any:
    return _static(site, "image.resize2d", attrs.replace(size=site.symbols_for(size)), x)


def _scaled(site: CallSite, x: relax.Expr, layout: str, **scales: relax.Expr) -> dict[str, Any]:
    """The size of the axis with each letter, times its scale and rounded."""
    dims, sizes = site.dims(x), {}
    for letter, scale in scales.items():
        axis = axis_letters(layout, dims).index(among("a scaled axis", letter, layout))
        exact = R.multiply(
            R.from_scalars([dims[axis]], [], "float64"), _scalar(site, scale, "float64")
        )
        sizes[letter] = _size(site, R.astype(R.add(exact, relax.const(0.5, "float64")), "int64"))
    return sizes


@dynamic_variant("nn.upsampling", scale_h=1, scale_w=1)
def _upsampling(site: CallSite, attrs: Any, x: relax.Expr, h: relax.Expr, w: relax.Expr) -> Any:
    sizes = _scaled(site, x, attrs.layout, H=h, W=w)
    sampling = (
        attrs.method.removeprefix("bi"),
        "align_corners" if attrs.align_corners else "asymmetric",
    )
    return image.resampled(site, x, attrs.layout, sizes, *sampling, cubic_alpha=-0.5)


@dynamic_variant("nn.upsampling3d", scale_d=1, scale_h=1, scale_w=1)
def _upsampling3d(site: CallSite, attrs: Any, x: relax.Expr, *scales: relax.Expr) -> Any:
    sizes = _scaled(site, x, attrs.layout, **dict(zip("DHW", scales, strict=True)))
    sampling = attrs.method.removeprefix("tri"), attrs.coordinate_transformation_mode
    return image.resampled(site, x, attrs.layout, sizes, *sampling)

"""Reductions over the given axes, or with `exclude` over all the other axes."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from tensel import relax
from tensel.error import ModelError
from tensel.relax import op as R
from tensel.relax.op.definition import common_dtype
from tensel.relax.op.math.reductions import accumulator_of
from tensel.relax.op.shape_rules import normalize_axes
from tensel.relay.expr import Call, Expr, Tuple, TupleWrapper
from tensel.relay.op.create import zeros_like
from tensel.relay.op.elementwise import add, as_dtype, exp, isfinite, log, sqrt, subtract, where
from tensel.relay.op.record import Attrs, Ints
from tensel.relay.op.table import CallSite, dtype_of, operator, rank_of, register
from tensel.tir.op import product

Axes = int | Iterable[int] | None


class ReduceAttrs(Attrs):
    axis: Ints | None = None
    keepdims: bool = False
    exclude: bool = False

    def reduced(self, rank: int) -> list[int]:
        """The axes to reduce, in order. With no `axis`, all of them, even with `exclude`."""
        named = normalize_axes(self.axis or (), rank)
        return [axis for axis in range(rank) if not named or (axis in named) != self.exclude]


def _reduction(name: str, formula: Callable[..., relax.Expr], doc: str) -> Callable[..., Call]:
    def translation(site: CallSite, data: relax.Expr, attrs: ReduceAttrs) -> Any:
        if name in ("all", "any") and dtype_of(data) != "bool":
            raise ModelError(f"needs booleans, not {dtype_of(data)}")
        return formula(data, attrs.reduced(rank_of(data)), attrs.keepdims)

    translation.__doc__ = doc
    return operator(name, ReduceAttrs)(translation)


sum = _reduction("sum", R.sum, "The sum.")
prod = _reduction("prod", R.prod, "The product.")
mean = _reduction("mean", R.mean, "The mean. That of integers rounds toward zero.")
max = _reduction("max", R.max, "The greatest value, or NaN if any is.")
min = _reduction("min", R.min, "The least value, or NaN if any is.")
all = _reduction("all", R.min, "Whether every boolean holds.")
any = _reduction("any", R.max, "Whether some boolean holds.")


class ArgReduceAttrs(ReduceAttrs):
    select_last_index: bool = False


def _arg_reduction(name: str, formula: Callable[..., relax.Expr], doc: str) -> Callable[..., Call]:
    """Registers `argmax` or `argmin`. The reduced axes are flattened into one to be searched."""

    def translation(site: CallSite, data: relax.Expr, attrs: ArgReduceAttrs) -> Any:
        dims = site.dims(data)
        axes = attrs.reduced(len(dims))
        kept = [a for a in range(len(dims)) if a not in axes]
        count = product(dims[a] for a in axes)
        rows = R.reshape(
            R.permute_dims(data, kept + axes), site.shape([*(dims[a] for a in kept), count])
        )
        found = formula(R.flip(rows, -1) if attrs.select_last_index else rows, -1)
        if attrs.select_last_index:
            found = R.subtract(R.from_scalars([count - 1], [], "int64"), found)
        return R.astype(R.expand_dims(found, axes) if attrs.keepdims else found, "int32")

    translation.__doc__ = f"{doc}, counted in row-major order, as int32."
    return operator(name, ArgReduceAttrs)(translation)


argmax = _arg_reduction("argmax", R.argmax, "Where the first, or last, greatest value lies")
argmin = _arg_reduction("argmin", R.argmin, "Where the first, or last, least value lies")


class VarianceAttrs(ReduceAttrs):
    unbiased: bool = False


@register("variance", VarianceAttrs, arity=2)
def _variance(site: CallSite, attrs: VarianceAttrs, x: relax.Expr, center: relax.Expr) -> Any:
    dims, dtype = site.dims(x), dtype_of(x)
    axes = attrs.reduced(len(dims))
    site.broadcast_to(site.dims(center), dims)
    wide = accumulator_of(common_dtype(dtype, dtype_of(center)))
    deviation = R.subtract(as_dtype(x, wide), as_dtype(center, wide))
    count = R.from_scalars([product(dims[a] for a in axes) - int(attrs.unbiased)], [], wide)
    total = R.sum(R.square(deviation), axes, attrs.keepdims)
    return as_dtype(site.emit(R.divide(total, count)), dtype)


def variance(
    data: Expr,
    axis: Axes = None,
    keepdims: bool = False,
    exclude: bool = False,
    unbiased: bool = False,
    with_mean: Expr | None = None,
) -> Call:
    """The mean squared deviation from the mean. With `unbiased`, the divisor is `n - 1`."""
    center = mean(data, axis, True, exclude) if with_mean is None else with_mean
    return _variance(data, center, axis=axis, keepdims=keepdims, exclude=exclude, unbiased=unbiased)


def std(
    data: Expr,
    axis: Axes = None,
    keepdims: bool = False,
    exclude: bool = False,
    unbiased: bool = False,
) -> Call:
    """The square root of the variance."""
    return sqrt(variance(data, axis, keepdims, exclude, unbiased))


def mean_variance(
    data: Expr,
    axis: Axes = None,
    keepdims: bool = False,
    exclude: bool = False,
    unbiased: bool = False,
) -> TupleWrapper:
    """The mean and the variance."""
    spread = variance(data, axis, keepdims, exclude, unbiased)
    return TupleWrapper(Tuple([mean(data, axis, keepdims, exclude), spread]), 2)


def mean_std(
    data: Expr, axis: Axes = None, keepdims: bool = False, exclude: bool = False
) -> TupleWrapper:
    """The mean and the standard deviation."""
    parts = (each(data, axis, keepdims, exclude) for each in (mean, std))
    return TupleWrapper(Tuple(parts), 2)


def logsumexp(data: Expr, axis: Axes = None, keepdims: bool = False) -> Call:
    """`log(sum(exp(data)))`, without overflow."""

    def shift(keep: bool) -> Any:
        peak = max(data, axis, keep)
        return where(isfinite(peak), peak, zeros_like(peak))

    return add(log(sum(exp(subtract(data, shift(True))), axis, keepdims)), shift(keepdims))

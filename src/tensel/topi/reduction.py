"""Reductions, scans and sorting."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tensel import te
from tensel.relax import Expr, ShapeExpr, op
from tensel.relax.op.definition import known_dims
from tensel.relax.op.movement.views import Reshape
from tensel.relax.op.shape_rules import as_axes, normalize_axes
from tensel.tir.expr import ExprLike
from tensel.tir.op import product
from tensel.topi.tracing import apply, apply_all

Axes = int | Sequence[int] | None


def _reduction(build: Callable[..., Expr], name: str, dtype: str | None = None) -> Any:
    def function(data: te.Tensor, axis: Axes = None, keepdims: bool = False) -> te.Tensor:
        operand = data.astype(dtype or data.dtype)
        return apply(f"{data.name}_red", build, operand, axis, bool(keepdims))

    function.__name__, function.__doc__ = name, f"The `{name}` over some axes, or over all."
    return function


sum = _reduction(op.sum, "sum")
prod = _reduction(op.prod, "prod")
max = _reduction(op.max, "max")
min = _reduction(op.min, "min")
all = _reduction(op.min, "all", "bool")
any = _reduction(op.max, "any", "bool")


def _position(build: Callable[..., Expr]) -> Any:
    def position(x: Expr, axis: Axes, keepdims: bool, finds_last: bool) -> Expr:
        dims = known_dims(x)
        axes = (
            range(len(dims)) if axis is None else sorted(normalize_axes(as_axes(axis), len(dims)))
        )
        others = [each for each in range(len(dims)) if each not in axes]
        count = product(dims[each] for each in axes)
        if [*others, *axes] != list(range(len(dims))):
            x = op.permute_dims(x, [*others, *axes])
        if len(axes) != 1:
            x = Reshape().call(x, ShapeExpr([*(dims[each] for each in others), count]))
        found = build(op.flip(x, -1) if finds_last else x, -1)
        if finds_last:
            found = op.subtract(op.from_scalars([count - 1], [], "int64"), found)
        return op.astype(op.expand_dims(found, axes) if keepdims else found, "int32")

    def function(
        data: te.Tensor, axis: Axes = None, keepdims: bool = False, select_last_index: bool = False
    ) -> te.Tensor:
        """The int32 position of the extreme element. Several axes count as one, row-major."""
        return apply(f"{data.name}_red", position, data, axis, keepdims, select_last_index)

    function.__name__ = build.__name__
    return function


argmax = _position(op.argmax)
argmin = _position(op.argmin)


def collapse_sum(data: te.Tensor, target_shape: Sequence[ExprLike]) -> te.Tensor:
    """Sums over the axes along which `target_shape` would be broadcast to the shape of `data`."""
    return apply(f"{data.name}_red", op.collapse_sum_to, data, target_shape)


def cumsum(
    data: te.Tensor, axis: int | None = None, dtype: str | None = None, exclusive: Any = None
) -> te.Tensor:
    return apply("cumsum", op.cumsum, data, axis, dtype or None, bool(exclusive))


def cumprod(
    data: te.Tensor, axis: int | None = None, dtype: str | None = None, exclusive: Any = None
) -> te.Tensor:
    return apply("cumprod", op.cumprod, data, axis, dtype or None, bool(exclusive))


def sort(data: te.Tensor, axis: int = -1, is_ascend: Any = True) -> te.Tensor:
    return apply("sort", op.sort, data, axis, not is_ascend)


def argsort(
    data: te.Tensor, *, axis: int = -1, is_ascend: Any = True, dtype: str = "float32"
) -> te.Tensor:
    return apply("argsort", op.argsort, data, axis, not is_ascend, "int64").astype(dtype)


def topk(
    data: te.Tensor,
    k: int = 1,
    axis: int = -1,
    ret_type: str = "both",
    is_ascend: Any = False,
    dtype: str = "int64",
) -> Any:
    """The "values" or "indices" of the `k` greatest elements, or a list of "both"."""
    results = apply_all("topk", op.topk, data, k, axis, ret_type, not is_ascend, dtype)
    return results if ret_type == "both" else results[0]

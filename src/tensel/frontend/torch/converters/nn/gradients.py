"""Converters of backward operators. Each differentiates the forward converter by the table."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tensel.frontend.building.node import dtype_of, shape_of
from tensel.frontend.torch.converters import padding
from tensel.frontend.torch.converters.nn import pools
from tensel.frontend.torch.converters.nn.convolutions import convolution
from tensel.frontend.torch.site import Converter, Site, Size
from tensel.relax import Expr, ShapeExpr, op
from tensel.relax.op.adjoints import pullback
from tensel.tir.op import product


def adjoints(
    site: Site,
    forward: Callable[..., Expr],
    operands: Sequence[Any],
    adjoint: Expr,
    wanted: Sequence[int | None],
) -> list[Any]:
    """The adjoints of the operands at the positions `wanted`, from that of `forward(*operands)`.

    What `forward` emits is dead code, but for what the gradients read of it.
    """
    # New variables keep the operands apart, even if two are one tensor.
    own = [site.builder.emit(x) if isinstance(x, Expr) else x for x in operands]
    leaves, result = [x for x in own if isinstance(x, Expr)], site.emit(forward(*own))
    adjoint = site.operand(adjoint, dtype_of(result))
    shares = pullback(result, adjoint, leaves, site.builder.lookup_binding)
    found = {x: op.zeros_like(x) if y is None else y for x, y in zip(leaves, shares, strict=True)}
    return [None if at is None else site.builder.emit(found[own[at]]) for at in wanted]


def backward_converter(forward: Converter) -> Converter:
    """For a backward operator that takes the adjoint, and then the arguments of the forward one."""

    def convert(site: Site, adjoint: Expr, *args: Any) -> Any:
        return adjoints(site, partial(forward, site), args, adjoint, [0])[0]

    return convert


def _backward_of(
    site: Site, forward: Any, wanted: Sequence[int | None], adjoint: Expr, *operands: Any
) -> list[Any]:
    """See `whole_gradients`."""
    return adjoints(site, lambda *own: forward(*own)[0], operands, adjoint, wanted)


def _adaptive_average_backward(rank: int) -> Converter:
    convert = backward_converter(pools.CONVERTERS[f"_adaptive_avg_pool{rank}d"])
    return lambda site, adjoint, x: convert(site, adjoint, x, shape_of(adjoint)[-rank:])


def _max_pool_backward(rank: int) -> Converter:
    """For indices that may come from anywhere. `whole_gradients` takes those of a pool."""

    def flat(images: Expr) -> Expr:
        shape = shape_of(images)
        return op.reshape(images, ShapeExpr([*shape[:-rank], product(shape[-rank:])]))

    def convert(site: Site, adjoint: Expr, x: Expr, *args: Any) -> Expr:
        zeros = op.zeros_like(flat(x), site.working)
        totals = op.scatter_elements(zeros, flat(args[-1]), flat(site.wide(adjoint)), -1, "add")
        return op.reshape(totals, ShapeExpr(shape_of(x)))

    return convert


def _convolution_backward(site: Site, adjoint: Expr, x: Expr, weight: Expr, *args: Any) -> Any:
    """The gradients of the input, the weight and the bias, with None for those not wanted."""
    _, *settings, mask = args
    wanted = [position if mask[position] else None for position in range(2)]
    found = adjoints(
        site, partial(convolution, site), [x, weight, None, *settings], adjoint, wanted
    )
    return [
        *found,
        op.sum(site.wide(adjoint), [0, *range(2, len(shape_of(x)))]) if mask[2] else None,
    ]


def _nll_loss_backward(
    site: Site,
    adjoint: Expr,
    x: Expr,
    targets: Expr,
    weights: Expr | None,
    reduction: int,
    ignore_index: Size,
    total_weight: Expr,
) -> Expr:
    """Reductions 0, 1 and 2 are none, the mean and the sum."""
    adjoint, (ignored,) = site.wide(adjoint), site.fixed([ignore_index], "ignored classes")
    if len(shape_of(x)) == 1:
        targets, adjoint = op.reshape(targets, []), op.reshape(adjoint, [])
    if reduction == 1:
        adjoint = op.divide(adjoint, site.wide(total_weight))
    weights = None if weights is None else site.wide(weights)
    kind = "sum" if reduction else "none"
    return op.grad.nll_loss_backward(adjoint, site.wide(x), targets, weights, kind, ignored)


CONVERTERS: dict[str, Converter] = {
    "nll_loss2d_backward": _nll_loss_backward,
    "nll_loss_backward": _nll_loss_backward,
    "convolution_backward": _convolution_backward,
    "operator.backward_of": _backward_of,
}
for _rank in 2, 3:
    CONVERTERS[f"_adaptive_avg_pool{_rank}d_backward"] = _adaptive_average_backward(_rank)
    CONVERTERS[f"avg_pool{_rank}d_backward"] = backward_converter(
        pools.CONVERTERS[f"avg_pool{_rank}d"]
    )
    CONVERTERS[f"adaptive_max_pool{_rank}d_backward"] = _max_pool_backward(_rank)
    CONVERTERS[f"fractional_max_pool{_rank}d_backward"] = _max_pool_backward(_rank)
    CONVERTERS[f"max_pool{_rank}d_with_indices_backward"] = _max_pool_backward(_rank)
for _name, _pad in padding.CONVERTERS.items():
    if _name != "constant_pad_nd":
        CONVERTERS[f"{_name}_backward"] = backward_converter(_pad)

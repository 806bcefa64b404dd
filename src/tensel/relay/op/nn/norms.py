"""Normalisation layers. Their scales and shifts are vectors along `axis`."""

from __future__ import annotations

from typing import Any

from tensel import relax
from tensel.relax import op as R
from tensel.relax.op.nn.local_response_norm import LocalResponseNorm
from tensel.relax.op.shape_rules import normalize_axis
from tensel.relay.op.nn.matmuls import along_axis
from tensel.relay.op.record import Ints
from tensel.relay.op.table import CallSite, dtype_of, operator, rank_of


def _spatial_axes(data: relax.Expr, channel_axis: int) -> list[int]:
    """The axes that are neither the batch nor the channels."""
    rank = rank_of(data)
    return [axis for axis in range(1, rank) if axis != normalize_axis(channel_axis, rank)]


@operator("nn.batch_norm", "BatchNormAttrs", along_axis, outputs=lambda attrs: 3)
def batch_norm(
    site: CallSite,
    data: relax.Expr,
    gamma: relax.Expr,
    beta: relax.Expr,
    moving_mean: relax.Expr,
    moving_var: relax.Expr,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Any:
    """Normalises by the moving mean and variance. Returns the result and those two, unchanged."""
    operands = data, gamma, beta, moving_mean, moving_var
    return R.nn.batch_norm(*operands, axis, epsilon, center, scale, training=False)


@operator("nn.layer_norm", "LayerNormAttrs", along_axis)
def layer_norm(
    site: CallSite,
    data: relax.Expr,
    gamma: relax.Expr,
    beta: relax.Expr,
    axis: int = -1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Any:
    """Mean 0 and variance 1 along an axis, then a scale and a shift."""
    return R.nn.layer_norm(data, gamma, beta, axis, epsilon, center, scale)


@operator("nn.instance_norm", "InstanceNormAttrs", along_axis)
def instance_norm(
    site: CallSite,
    data: relax.Expr,
    gamma: relax.Expr,
    beta: relax.Expr,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Any:
    """Mean 0 and variance 1 in each channel of each example, then a scale and a shift."""
    axes = _spatial_axes(data, axis)
    return R.nn.instance_norm(data, gamma, beta, axis, axes, epsilon, center, scale)


@operator("nn.group_norm", "GroupNormAttrs", along_axis)
def group_norm(
    site: CallSite,
    data: relax.Expr,
    gamma: relax.Expr,
    beta: relax.Expr,
    num_groups: int,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Any:
    """Like `instance_norm`, with one mean and variance for each group of channels."""
    axes = _spatial_axes(data, axis)
    return R.nn.group_norm(data, gamma, beta, num_groups, axis, axes, epsilon, center, scale)


@operator("nn.l2_normalize", "L2NormalizeAttrs")
def l2_normalize(site: CallSite, data: relax.Expr, eps: float, axis: Ints | None = None) -> Any:
    """`data / sqrt(max(sum(data ** 2), eps))`, summing over some axes or all."""
    squares = R.sum(R.square(data), axis, keepdims=True)
    return R.divide(data, R.sqrt(R.maximum(squares, relax.const(eps, dtype_of(data)))))


@operator("nn.lrn", "LRNAttrs")
def lrn(
    site: CallSite,
    data: relax.Expr,
    size: int = 5,
    axis: int = 1,
    bias: float = 2,
    alpha: float = 0.00001,
    beta: float = 0.75,
) -> Any:
    """`data / (bias + alpha * m) ** beta`, where `m` is the mean square of `size` channels."""
    return LocalResponseNorm(axis, size, alpha, beta, bias).call(data)

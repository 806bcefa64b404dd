"""Converters of the normalisations of images: batch, instance, group, mean-variance and LRN."""

from __future__ import annotations

from collections.abc import Sequence

from tensel import tir
from tensel.error import ModelError
from tensel.frontend.building.node import (
    Converter,
    Node,
    cast,
    dimension,
    dtype_of,
    scalar,
    shape_of,
)
from tensel.frontend.onnx.converters.nn.sliding_windows import per_channel, spatial_axes
from tensel.frontend.onnx.files import dtype_of_code
from tensel.frontend.onnx.widening import rounded_once
from tensel.relax import Expr, op
from tensel.relax.op.nn.local_response_norm import LocalResponseNorm


def _batch_norm(
    x: Expr,
    *given: Expr,
    epsilon: float,
    momentum: float,
    spatial: int = 1,
    training_mode: int = 0,
    node: Node,
) -> list[Expr]:
    """Becomes `x * factor + shift`, where both operands fold if the statistics are constant.

    Before opset 14, several outputs mean training mode, and the last two are the batch's own
    statistics. If `spatial` is 0, each element of an image has its own statistics.
    """
    wide = "float64" if "float64" in map(dtype_of, (x, *given)) else "float32"
    data, scale, bias, *moving = (node.emit(cast(each, wide)) for each in (x, *given))
    if len(shape_of(x)) == 1:
        data = node.emit(op.expand_dims(data, 1))
    shape = shape_of(data)
    for each in given:
        wanted = shape[1:2] if spatial else shape[1:]
        node.rules.same_shape(wanted, shape_of(each), "the channels and the weights")

    def broadcast(vector: Expr) -> Expr:
        return per_channel(node.emit(vector), shape, node) if spatial else vector

    (mean, variance), updated_statistics = moving, []
    if training_mode or (node.opset < 14 and node.outputs > 1):
        axes = [0, *range(2, len(shape))] if spatial else [0]
        mean, variance = op.mean(data, axes), op.variance(data, axes)
        for old, new, like in zip(moving, (mean, variance), given[2:], strict=True):
            kept = op.multiply(old, scalar(momentum, data))
            total = op.add(kept, op.multiply(new, scalar(1 - momentum, data)))
            updated_statistics.append(cast(node.emit(total), dtype_of(like)))
        updated_statistics += [cast(node.emit(each), dtype_of(x)) for each in (mean, variance)]
        # Nothing folds in training mode, and subtracting a large mean first is more accurate.
        data, mean = node.emit(op.subtract(data, broadcast(mean))), scalar(0, data)
    factor = op.divide(scale, op.sqrt(op.add(variance, scalar(epsilon, data))))
    shift = op.subtract(bias, op.multiply(mean, factor))
    result = op.add(op.multiply(data, broadcast(factor)), broadcast(shift))
    result = op.squeeze(result, 1) if len(shape_of(x)) == 1 else result
    return [cast(node.emit(result), dtype_of(x)), *updated_statistics]


def _instance_norm(x: Expr, scale: Expr, bias: Expr, *, epsilon: float) -> Expr:
    return op.nn.instance_norm(x, scale, bias, 1, spatial_axes(x), epsilon)


def _group_norm(
    x: Expr,
    scale: Expr,
    bias: Expr,
    *,
    epsilon: float,
    num_groups: int,
    stash_type: int = 1,
    node: Node,
) -> Expr:
    """Before opset 21 there is a scale and a bias for each group, not for each channel."""
    shape, dtype = shape_of(x), dtype_of(x)
    if len(shape) < 2 or num_groups < 1:
        raise ModelError(f"cannot make {num_groups} groups in a tensor of rank {len(shape)}")
    # Statistics are never kept in less than float32, nor in less than the data.
    wide = "float64" if dtype_of_code(stash_type) == "float64" else dtype
    weights = [cast(each, wide) for each in (scale, bias)]
    if node.opset < 21:
        for each in scale, bias:
            node.rules.same_shape([num_groups], shape_of(each), "the groups and weights")
        groups = op.floor_divide(op.arange(shape[1]), dimension(tir.max(shape[1] // num_groups, 1)))
        weights = [op.take(each, groups, 0, "clip") for each in weights]
    axes = range(2, len(shape))
    result = op.nn.group_norm(cast(x, wide), weights[0], weights[1], num_groups, 1, axes, epsilon)
    return cast(node.emit(result), dtype)


def _mean_variance_norm(x: Expr, *, axes: Sequence[int], epsilon: float = 1e-9) -> Expr:
    """Subtracts the mean before squaring.

    The function body of older opsets subtracts two squares, which cancel when the mean is large.
    """
    centered = op.subtract(x, op.mean(x, axes or None, True))
    deviation = op.sqrt(op.mean(op.square(centered), axes or None, True))
    return op.divide(centered, op.add(deviation, scalar(epsilon, x)))


def _lrn(x: Expr, *, alpha: float, beta: float, bias: float, size: int) -> Expr:
    return LocalResponseNorm(1, size, alpha, beta, bias).call(x)


CONVERTERS: dict[str, Converter] = {
    "BatchNormalization": _batch_norm,
    "InstanceNormalization": _instance_norm,
    "GroupNormalization": _group_norm,
    "LRN": _lrn,
    "MeanVarianceNormalization": rounded_once(_mean_variance_norm),
}

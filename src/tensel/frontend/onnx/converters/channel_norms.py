"""Normalisations with a scale and a shift for each channel."""

from __future__ import annotations

from tensel.frontend.onnx.converters.windows import per_channel, spatial_axes
from tensel.frontend.onnx.node import Converter, Node, cast, dtype_of, scalar, shape_of
from tensel.relax import Expr, op


def _batch_norm(
    x: Expr,
    *given: Expr,
    epsilon: float,
    momentum: float,
    spatial: int = 1,
    training_mode: int = 0,
    node: Node,
) -> list[Expr]:
    """One multiplication and one addition, whose operands fold where the statistics are constant.

    Before opset 14 it is in training if it has several outputs. Without `spatial`, each element of
    an image has statistics of its own.
    """
    wide = "float64" if "float64" in map(dtype_of, (x, *given)) else "float32"
    data, scale, bias, *moving = (node.emit(cast(each, wide)) for each in (x, *given))
    if len(shape_of(x)) == 1:
        data = node.emit(op.expand_dims(data, 1))
    shape = shape_of(data)
    for each in given:
        wanted = shape[1:2] if spatial else shape[1:]
        node.rules.same_shape(wanted, shape_of(each), "the channels and the weights")

    def spread(vector: Expr) -> Expr:
        return per_channel(node.emit(vector), shape, node) if spatial else vector

    (mean, variance), moved = moving, []
    if training_mode or (node.opset < 14 and node.outputs > 1):
        axes = [0, *range(2, len(shape))] if spatial else [0]
        mean, variance = op.mean(data, axes), op.variance(data, axes)
        for old, new, like in zip(moving, (mean, variance), given[2:], strict=True):
            kept = op.multiply(old, scalar(momentum, data))
            total = op.add(kept, op.multiply(new, scalar(1 - momentum, data)))
            moved.append(cast(node.emit(total), dtype_of(like)))
    factor = op.divide(scale, op.sqrt(op.add(variance, scalar(epsilon, data))))
    shift = op.subtract(bias, op.multiply(mean, factor))
    result = op.add(op.multiply(data, spread(factor)), spread(shift))
    result = op.squeeze(result, 1) if len(shape_of(x)) == 1 else result
    return [cast(node.emit(result), dtype_of(x)), *moved]


def _instance_norm(x: Expr, scale: Expr, bias: Expr, *, epsilon: float) -> Expr:
    return op.nn.instance_norm(x, scale, bias, 1, spatial_axes(x), epsilon)


CONVERTERS: dict[str, Converter] = {
    "BatchNormalization": _batch_norm,
    "InstanceNormalization": _instance_norm,
}

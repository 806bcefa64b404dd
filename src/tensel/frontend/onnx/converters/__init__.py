"""The converter of each operator. Outside ONNX's own domain, its name starts with the domain."""

from tensel.frontend.onnx.converters import (
    activations,
    channel_norms,
    constants,
    control_flow,
    convolutions,
    elementwise,
    layers,
    movement,
    padding,
    pools,
    reductions,
    reshaping,
    sequences,
)
from tensel.frontend.onnx.node import Converter

CONVERTERS: dict[str, Converter] = {
    **activations.CONVERTERS,
    **channel_norms.CONVERTERS,
    **constants.CONVERTERS,
    **control_flow.CONVERTERS,
    **convolutions.CONVERTERS,
    **elementwise.CONVERTERS,
    **layers.CONVERTERS,
    **movement.CONVERTERS,
    **padding.CONVERTERS,
    **pools.CONVERTERS,
    **reductions.CONVERTERS,
    **reshaping.CONVERTERS,
    **sequences.CONVERTERS,
}

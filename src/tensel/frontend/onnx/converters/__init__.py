"""The converter of each operator in ONNX's default domain."""

from tensel.frontend.onnx.converters import (
    activations,
    channel_norms,
    constants,
    convolutions,
    elementwise,
    layers,
    movement,
    padding,
    pools,
    reductions,
    reshaping,
)
from tensel.frontend.onnx.node import Converter

CONVERTERS: dict[str, Converter] = {
    **activations.CONVERTERS,
    **channel_norms.CONVERTERS,
    **constants.CONVERTERS,
    **convolutions.CONVERTERS,
    **elementwise.CONVERTERS,
    **layers.CONVERTERS,
    **movement.CONVERTERS,
    **padding.CONVERTERS,
    **pools.CONVERTERS,
    **reductions.CONVERTERS,
    **reshaping.CONVERTERS,
}

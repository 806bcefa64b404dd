"""The converter of each operator in ONNX's default domain."""

from tensel.frontend.onnx.converters import (
    activations,
    constants,
    elementwise,
    layers,
    movement,
    reductions,
    reshaping,
)
from tensel.frontend.onnx.node import Converter

CONVERTERS: dict[str, Converter] = {
    **activations.CONVERTERS,
    **constants.CONVERTERS,
    **elementwise.CONVERTERS,
    **layers.CONVERTERS,
    **movement.CONVERTERS,
    **reductions.CONVERTERS,
    **reshaping.CONVERTERS,
}

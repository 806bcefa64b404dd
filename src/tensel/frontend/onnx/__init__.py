"""The ONNX importer. The package is also a backend in the sense of `onnx.backend`."""

from tensel.frontend.onnx.backend import (
    is_compatible,
    prepare,
    run_model,
    run_node,
    supports_device,
)
from tensel.frontend.onnx.custom import register_converter
from tensel.frontend.onnx.importer import from_onnx

__all__ = [
    "from_onnx",
    "is_compatible",
    "prepare",
    "register_converter",
    "run_model",
    "run_node",
    "supports_device",
]

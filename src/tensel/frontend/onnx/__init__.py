"""The ONNX importer."""

from tensel.frontend.onnx.custom import register_converter
from tensel.frontend.onnx.importer import from_onnx

__all__ = ["from_onnx", "register_converter"]

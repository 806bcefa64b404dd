"""TVM's name for the ONNX importer."""

from tensel.frontend.onnx import from_onnx

__all__ = ["from_onnx"]

"""The path at which programs written for TVM find the importer of ONNX models."""

from tensel.importing.lazy import lazy_exports

__all__ = ["from_onnx"]  # noqa: F822 - an upward name

__getattr__ = lazy_exports(__name__)

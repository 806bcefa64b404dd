"""Importers: models of other frameworks as modules of graph functions."""

from tensel.frontend.onnx import from_onnx

__all__ = ["from_onnx"]

"""Importers, which translate the models of other frameworks into modules of graph functions.

`onnx` and `torch` are the importers, and `building` holds what they share. With `nn`, a model is
written as Python classes instead.
"""

from typing import TYPE_CHECKING

from tensel.importing.lazy import lazy_exports

if TYPE_CHECKING:
    from tensel.frontend.onnx import from_onnx

__all__ = ["from_onnx"]

# Loaded on first use, because importing onnx or torch is slow, and torch may not be installed.
__getattr__ = lazy_exports(
    __name__,
    {
        "from_exported_program": "tensel.frontend.torch:from_exported_program",
        "from_onnx": "tensel.frontend.onnx:from_onnx",
        "nn": "tensel.frontend.nn",
        "onnx": "tensel.frontend.onnx",
        "torch": "tensel.frontend.torch",
    },
)

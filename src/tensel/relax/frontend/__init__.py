"""TVM's names for the importers."""

from tensel._lazy import lazy_exports

__getattr__ = lazy_exports(
    __name__,
    {
        "from_onnx": "tensel.frontend:from_onnx",
        "onnx": "tensel.relax.frontend.onnx",
        "torch": "tensel.relax.frontend.torch",
    },
)

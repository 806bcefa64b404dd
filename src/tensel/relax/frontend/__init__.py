"""TVM's names for the importers and for `nn`, and what they share."""

from tensel.importing.lazy import lazy_exports
from tensel.relax.frontend.common import detach_params as detach_params

__getattr__ = lazy_exports(
    __name__, {name: f"{__name__}.{name}" for name in ("nn", "onnx", "torch")}
)

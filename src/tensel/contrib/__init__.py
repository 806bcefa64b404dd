"""The parts of TVM's `contrib` that programs use around building and running."""

from tensel.contrib import utils
from tensel.importing import lazy

__all__ = ["utils"]

__getattr__ = lazy.lazy_exports(__name__, {"graph_executor": "tensel.contrib.graph_executor"})

"""The parts of TVM's `contrib` that programs use around building and running."""

from tensel.contrib import utils

__all__ = ["utils"]

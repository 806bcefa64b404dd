"""TVM's name for the PyTorch importer."""

from tensel.frontend.torch import from_exported_program

__all__ = ["from_exported_program"]

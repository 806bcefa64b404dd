"""The PyTorch importer. Importing this package imports torch."""

from tensel.frontend.torch.exported import from_exported_program

__all__ = ["from_exported_program"]

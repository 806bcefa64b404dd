"""Re-exports under TVM's module path `base`."""

from tensel.error import TVMError

__all__ = ["TVMError"]

"""Re-exports under TVM 0.19's module path `_ffi.base`."""

from tensel.error import TVMError as TVMError

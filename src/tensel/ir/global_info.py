"""Re-exports under TVM's module path `ir.global_info`."""

from tensel.ir.expr import DummyGlobalInfo, VDevice

__all__ = ["DummyGlobalInfo", "VDevice"]

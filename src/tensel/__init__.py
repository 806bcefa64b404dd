"""Tensel compiles tensor programs to native code that takes any size.

The compiler is imported at first use, so a process that only runs code never pays for it.
"""

from typing import TYPE_CHECKING

from tensel._lazy import lazy_exports
from tensel.error import TenselError, TVMError

if TYPE_CHECKING:
    from tensel.driver import compile
    from tensel.ir import IRModule

__all__ = ["IRModule", "TVMError", "TenselError", "compile"]

_PACKAGES = ("arith", "frontend", "ir", "relax", "runtime", "target", "te", "tir", "transform")

__getattr__ = lazy_exports(
    __name__,
    {
        "IRModule": "tensel.ir:IRModule",
        "compile": "tensel.driver:compile",
        **{name: f"tensel.{name}" for name in _PACKAGES},
    },
)
